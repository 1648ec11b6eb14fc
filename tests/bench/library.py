"""The real library, as a package folder, an archive and a registry. Each is prepared once."""

import json
from pathlib import Path
from typing import Any

from context import H100, NAMESPACE, Bench
from process import Command

PACKAGE = f"{NAMESPACE}/library"
VERSION = "1.0.1"
OLDER_VERSION = "1.0.0"


def wheel(bench: Bench) -> Path:
    return bench.tool(bench.library.wheel)


def importing(bench: Bench, source: Path, version: str, folder: Path) -> Command:
    words = ("--name", PACKAGE, "--version", version, "--output", folder)
    return bench.author(folder.parent, "import", source, *words)


def imported(bench: Bench, source: Path | None = None, version: str = VERSION) -> Path:
    source = source or wheel(bench)
    name = f"imported-{source.name.split('-')[1]}-as-{version}"
    return bench.cached(name, lambda new: importing(bench, source, version, new).run())


def packed(bench: Bench, name: str, source: Path, *options: str | Path) -> Path:
    def make(new: Path) -> None:
        bench.author(source, "pack", "--output", new / "release.kpkg", *options).run()

    return bench.cached(name, make) / "release.kpkg"


def archive(bench: Bench) -> Path:
    return packed(bench, "archive", imported(bench))


def registry(bench: Bench) -> Path:
    return bench.cached("registry", lambda new: bench.new_registry(new, archive(bench)))


def exported(bench: Bench) -> list[dict[str, Any]]:
    """What `kpm export` says of each module that an H100 gets, with a full `path`."""

    def make(new: Path) -> None:
        home, project = bench.scratch(), bench.new_project(registry(bench), PACKAGE, H100)
        bench.kpm(home, project, "install", "--profile", H100).run()
        report = bench.kpm(home, project, "export", new, "--profile", H100, "--json").run()
        (new / "export.json").write_text(report.stdout)

    folder = bench.cached("exported", make)
    files = json.loads((folder / "export.json").read_text())["files"]
    return [{**file, "path": folder / file["path"]} for file in files]
