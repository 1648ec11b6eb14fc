"""How many bytes an H100 downloads, as a share of the wheel."""

import json
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import library
import pins
from context import H100, Bench
from library import OLDER_VERSION, PACKAGE, VERSION
from process import Failure
from proxy import downloaded, proxy
from results import Figure, Row, cores
from servers import nginx


def share(bench: Bench, title: str, size: int, at_most: float | None = None) -> Row:
    wheel = Figure("the wheel", "B", [library.wheel(bench).stat().st_size])
    return Row(title, Figure("kpm", "B", [size]), wheel, at_most=at_most, share=True)


def first_install(bench: Bench, registry: Path) -> int:
    """The bytes of an install with no lockfile, which also reads the indexes."""
    with nginx(bench, registry) as server, proxy(server) as counter:
        project = bench.new_project(counter.url, PACKAGE, H100)
        counter.take()
        bench.kpm(bench.scratch(), project, "install", "--profile", H100).run()
        return downloaded(counter.take())


def default_level(bench: Bench) -> Iterator[Row]:
    """bytes that an H100 downloads of cuBLAS's kernels"""
    size = first_install(bench, library.registry(bench))
    yield share(bench, "cuBLAS kernels: download", size, at_most=0.08)


def highest_level(bench: Bench) -> Iterator[Row]:
    """the same at level 19, packing only the H100's tables"""
    registry = library.registry(bench)
    tables = pins.pinned_tables(bench.locked_project(registry, PACKAGE, H100), PACKAGE, registry)
    frames = pins.frame_bytes(tables)
    metadata = first_install(bench, registry) - frames
    smallest = repacked_size(bench, tables, "h100-level-19", "--level", "19")
    yield share(bench, "cuBLAS kernels: the same, at level 19", metadata + smallest, at_most=0.065)


def repacked_size(bench: Bench, tables: list[pins.Table], name: str, *options: str) -> int:
    """The bytes of frames when each table is packed as a package, which keeps its frames apart."""
    registry = library.registry(bench)
    files = {file["module"]: str(file["path"]) for file in library.exported(bench)}

    def pack(table: pins.Table, archive: Path) -> None:
        source = bench.scratch()
        manifest = [f'[package]\nname = "{PACKAGE}"\nversion = "{VERSION}"']
        manifest.append('allow = ["source", "paths", "debug-info", "embedded-ir"]')
        for number, variant in enumerate(pins.variants(bench, registry, table)):
            (source / f"{number}.cubin").hardlink_to(files[variant.module])
            manifest.append(f'[modules.{json.dumps(variant.module)}]\nfiles = ["{number}.cubin"]')
        (source / "kpm.toml").write_text("\n".join(manifest))
        bench.author(source, "pack", "--output", archive, *options).run()

    def make(new: Path) -> None:
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(pack, tables, (new / f"{number}.kpkg" for number in range(len(tables)))))

    envelopes = map(envelope_of, bench.cached(name, make).iterdir())
    return pins.frame_bytes(table for envelope in envelopes for table in pins.tables(envelope))


def envelope_of(archive: Path) -> bytes:
    with tarfile.open(archive) as members:
        envelope = members.extractfile("release.json")
        if envelope is None:
            raise Failure(f"{archive} has no release")
        return envelope.read()


def upgrade(bench: Bench) -> Iterator[Row]:
    """bytes that an H100 downloads to move to a newer cuBLAS"""
    for older, newer, at_most in bench.library.upgrades:
        wheels = bench.tool(older), bench.tool(newer)
        title = "cuBLAS kernels: upgrade from {} to {}".format(*(it.name.split("-")[1] for it in wheels))
        whole = Figure("the wheel", "B", [wheels[1].stat().st_size])
        size = Figure("kpm", "B", [upgrade_size(bench, *wheels)])
        yield Row(title, size, whole, at_most=at_most, share=True)


def upgrade_size(bench: Bench, old_wheel: Path, new_wheel: Path) -> int:
    before = library.imported(bench, old_wheel, OLDER_VERSION)
    older = library.packed(bench, f"archive-{before.name}", before)
    after = library.imported(bench, new_wheel)
    newer = library.packed(bench, f"based-{after.name}", after, "--base", older)
    registry, home = bench.scratch(), bench.scratch()
    bench.new_registry(registry, older)
    with nginx(bench, registry) as server, proxy(server) as counter:
        project = bench.new_project(counter.url, PACKAGE, H100)
        bench.kpm(home, project, "install", "--profile", H100).run()
        bench.author(registry, "publish", newer, "--registry", registry).run()
        counter.take()
        # Updating moves the lockfile, and installing fetches the code.
        bench.kpm(home, project, "update").run()
        bench.kpm(home, project, "install", "--locked", "--profile", H100).run()
        size = downloaded(counter.take())
    if pins.locked(project, PACKAGE)["version"] != VERSION:
        raise Failure("`kpm update` did not move to the new version")
    return size
