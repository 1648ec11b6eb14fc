"""Builds the wheel with maturin, and adds the `kpm` executable to its scripts.

KPM_BUILD_PROFILE  the Cargo profile of both builds, `release` by default
KPM_BUILD_COMMAND  a `kpm` that is built already
"""

import base64
import hashlib
import importlib
import json
import os
import subprocess
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# By name, so that checking types does not need maturin.
maturin = importlib.import_module("maturin")

build_sdist = maturin.build_sdist


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    profile = os.environ.get("KPM_BUILD_PROFILE") or "release"
    command = Path(os.environ.get("KPM_BUILD_COMMAND") or _build_command(profile))
    arguments = [*maturin.get_maturin_pep517_args(config_settings), "--profile", profile]
    settings = {"maturin.build-args": arguments}
    name: str = maturin.build_wheel(wheel_directory, settings, metadata_directory)
    _add_script(Path(wheel_directory, name), command)
    return name


def _build_command(profile: str) -> str:
    build = ["cargo", "build", "--locked", "--workspace", "--bin", "kpm", "--profile", profile]
    output = subprocess.check_output([*build, "--message-format=json-render-diagnostics"])
    messages = map(json.loads, output.splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))


def _add_script(wheel: Path, command: Path) -> None:
    contents = command.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
    stem = "-".join(wheel.name.split("-")[:2])
    script = zipfile.ZipInfo(f"{stem}.data/scripts/kpm{'.exe' if os.name == 'nt' else ''}")
    script.external_attr = 0o100755 << 16
    staged = wheel.with_suffix(".staged")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(staged, "w") as new:
        new.writestr(script, contents, zipfile.ZIP_DEFLATED)
        for member in old.infolist():
            data = old.read(member)
            if member.filename == f"{stem}.dist-info/RECORD":
                data = f"{script.filename},sha256={digest},{len(contents)}\n".encode() + data
            new.writestr(member, data)
    staged.replace(wheel)
