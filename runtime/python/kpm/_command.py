"""Runs the `kpm` command that came with this module."""

import os
import sys
from collections.abc import Sequence

from ._errors import (
    ArgumentError,
    Error,
    IntegrityError,
    NotFoundError,
    NothingFitsError,
)

_BY_EXIT_CODE = {2: ArgumentError, 3: NothingFitsError, 4: IntegrityError}


def executable() -> str:
    import sysconfig

    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # Where `pip install --target` puts it, then any prefix, then this interpreter's own folders.
    folders = [os.path.join(site, "bin"), os.path.normpath(os.path.join(site, "../../../bin"))]
    for kind in ("prefix", "user"):
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(kind)))
    for folder in folders:
        if os.path.isfile(path := os.path.join(folder, "kpm" + sysconfig.get_config_var("EXE"))):
            return path
    raise NotFoundError(
        f"the `kpm` command is in none of {', '.join(folders)}\nhint: install kpm's wheel again"
    )


def install(
    *packages: str | os.PathLike[str],
    profile: str | Sequence[str] = (),
    project: str | os.PathLike[str] | None = None,
) -> None:
    """Runs `kpm install` for this interpreter, in `project` or else the current folder."""
    import importlib
    import subprocess

    profiles = [profile] if isinstance(profile, str) else profile
    command = [executable(), "install", f"--python={sys.executable}"]
    command += [f"--profile={name}" for name in profiles]
    command += ["--", *(os.fspath(package) for package in packages)]
    done = subprocess.run(
        command, cwd=project, check=False, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise _BY_EXIT_CODE.get(done.returncode, Error)(done.stderr.strip().removeprefix("error: "))
    # A notebook shows Python's streams, and not the process's.
    sys.stderr.write(done.stderr)
    sys.stdout.write(done.stdout)
    importlib.invalidate_caches()
