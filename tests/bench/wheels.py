"""Whole libraries: torch against uv, zstd and cp, and upgrades against zstd's own patches."""

import hashlib
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from context import NAMESPACE, Bench
from packing import read_into_page_cache
from process import Command, Failure, Outcome
from proxy import downloaded, proxy
from results import Figure, Row, cores, memory, seconds
from rounds import interleave
from servers import nginx

PACKAGE = f"{NAMESPACE}/wheel"
H100 = "h100@13.0"
ALLOWED = ("source", "paths", "debug-info", "private-key", "unreadable")
#: Smaller files are joined for zstd, which would otherwise start ten thousand times.
OWN_PATCH_BYTES = 4 << 20


def torch(bench: Bench) -> Path:
    return bench.tool("BITSANDBYTES" if bench.quick else "TORCH")


def publishing(bench: Bench, wheel: Path, registry: Path) -> Command:
    words = ("--name", PACKAGE, *(f"--allow={it}" for it in ALLOWED))
    return bench.author(registry, "publish", wheel, "--registry", registry, *words)


def registry_of(bench: Bench, wheel: Path) -> Path:
    def make(new: Path) -> None:
        bench.new_registry(new)
        publishing(bench, wheel, new).run()

    return bench.cached(f"registry-{wheel.stem}", make)


def venv(bench: Bench) -> Path:
    folder = bench.scratch()
    Command([sys.executable, "-m", "venv", "--without-pip", folder], folder).run()
    return folder


@dataclass(frozen=True)
class Rivals:
    """A locked project for each of kpm and uv. `cache` is kpm's home, or uv's cache."""

    bench: Bench
    project: Path

    @staticmethod
    def at(bench: Bench, url: str, wheel: Path) -> "Rivals":
        project = bench.locked_project(f"{url}/registry", PACKAGE, H100)
        name, version, *_ = wheel.name.split("-")
        with wheel.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        (project / "pylock.toml").write_text(f"""
            lock-version = "1.0"
            created-by = "tests/bench"
            [[packages]]
            name = "{name}"
            version = "{version}"
            wheels = [{{ url = "{url}/{wheel.name}", hashes = {{ sha256 = "{digest}" }} }}]""")
        return Rivals(bench, project)

    def install(self, who: str, cache: Path | None = None, *, memory: bool = False) -> Outcome:
        place, used = venv(self.bench), cache or self.bench.scratch()
        command = self.bench.kpm(used, self.project, "install", "--locked", "--python", place)
        if who == "uv":
            options = ("--no-config", "--cache-dir", used, "--python", place, "-r", "pylock.toml")
            command = Command([self.bench.tool("UV"), "pip", "install", *options], self.project)
        outcome = command.run(memory=memory)
        if not list(place.glob("lib/*/site-packages/*.dist-info")):
            raise Failure(f"{who} installed nothing")
        # Before the kernel spends the next case's time on writing them to disk.
        for folder in [place] if cache else [place, used]:
            shutil.rmtree(folder)
        return outcome

    def race(self, title: str, rounds: int, at_most: float, *, is_warm: bool = False) -> Row:
        caches = {who: self.bench.scratch() if is_warm else None for who in ("kpm", "uv")}
        cases = (partial(self.install, *each) for each in caches.items())
        ours, theirs = interleave(self.bench.rounds(rounds), *cases, warm_up=is_warm)
        return Row(title, seconds("kpm", ours), seconds("uv", theirs), at_most=at_most)


def install(bench: Bench) -> Iterator[Row]:
    """torch's download, and installing it against uv: cold, far away, and a second time"""
    wheel, site = torch(bench), bench.scratch()
    (site / "registry").symlink_to(registry_of(bench, wheel))
    (site / wheel.name).symlink_to(wheel)
    with nginx(bench, site) as server:
        with proxy(server) as counter:
            Rivals.at(bench, counter.url, wheel).install("kpm")
            size = Figure("kpm", "B", [downloaded(counter.take())])
        whole = Figure("the wheel", "B", [wheel.stat().st_size])
        yield Row("torch: download", size, whole, at_most=0.35, share=True)
        near = Rivals.at(bench, server.url, wheel)
        yield near.race("torch: cold locked install", 3, 0.7)
        with proxy(server, 0.05, bytes_per_second=100e6) as slow:
            far = Rivals.at(bench, slow.url, wheel)
            yield far.race("torch: the same, over 100 MB/s and 50 ms", 3, 0.45)
        yield near.race("torch: a second environment", 5, 1, is_warm=True)
        peak = memory("kpm", [near.install("kpm", memory=True)])
        yield Row("torch: peak memory of install", peak, at_most=256e6)


def unpacked(bench: Bench, wheel: Path) -> Path:
    def make(new: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(new)

    return bench.cached(f"unpacked-{wheel.stem}", make)


def slim_copy(bench: Bench, wheel: Path) -> tuple[Path, Outcome]:
    """Slimming renames, so a copy of hard links leaves the original as it was."""
    folder = bench.scratch() / "site"
    shutil.copytree(unpacked(bench, wheel), folder, copy_function=os.link)
    os.sync()
    return folder, bench.kpm(folder.parent, folder.parent, "slim", folder, "-p", H100).run()


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def slim(bench: Bench) -> Iterator[Row]:
    """slimming an environment with torch, against copying the files that change"""
    original, (slimmed, _) = unpacked(bench, torch(bench)), slim_copy(bench, torch(bench))
    changed = [it.relative_to(slimmed) for it in files_in(slimmed) if it.stat().st_nlink == 1]
    changed = [original / path for path in changed if (original / path).exists()]
    ours, theirs = interleave(
        bench.rounds(3),
        lambda: slim_copy(bench, torch(bench))[1],
        lambda: Command(["cp", "-r", *changed, bench.scratch()], original).run(),
    )
    yield Row("torch: slim an environment", seconds("kpm", ours), seconds("cp", theirs), at_most=1.5)


def join(files: list[Path], output: Path) -> Path:
    with output.open("wb") as joined:
        for path in files:
            with path.open("rb") as file:
                shutil.copyfileobj(file, joined)
    return output


def publish(bench: Bench) -> Iterator[Row]:
    """publishing torch, against zstd -9 of its files"""
    wheel, folder, options = torch(bench), bench.scratch(), ("-9", f"-T{cores()}")
    plain = join(files_in(unpacked(bench, wheel)), folder / "plain")
    read_into_page_cache(wheel)

    def kpm() -> Outcome:
        bench.new_registry(registry := bench.scratch())
        return publishing(bench, wheel, registry).run(memory=True)

    zstd = Command([bench.tool("ZSTD"), *options, "--force", plain], folder)
    ours, theirs = interleave(bench.rounds(1), kpm, zstd.run)
    peer = seconds(f"zstd {' '.join(options)}", theirs)
    yield Row("torch: publish", seconds("kpm", ours), peer, at_most=2)
    yield Row("torch: peak memory of publish", memory("kpm", ours), at_most=1e9)


def patched_by_zstd(bench: Bench, older: Path, newer: Path) -> int:
    def make(new: Path) -> None:
        before, after = (slim_copy(bench, wheel)[0] for wheel in (older, newer))
        large = [it.relative_to(after) for it in files_in(after) if it.stat().st_size > OWN_PATCH_BYTES]
        large = [path for path in large if (before / path).exists()]
        pairs = [(before / path, after / path) for path in large]
        old_rest, new_rest = (
            join([it for it in files_in(top) if it.relative_to(top) not in large], top.parent / "rest")
            for top in (before, after)
        )

        def size(pair: tuple[Path, Path]) -> int:
            words = ("-19", "--quiet", f"--patch-from={pair[0]}", pair[1], "-o", "patch")
            Command([bench.tool("ZSTD"), *words], folder := bench.scratch()).run()
            return (folder / "patch").stat().st_size

        pairs = sorted([*pairs, (old_rest, new_rest)], key=lambda pair: -pair[1].stat().st_size)
        with ThreadPoolExecutor(cores()) as pool:
            (new / "size").write_text(str(sum(pool.map(size, pairs))))

    return int((bench.cached(f"zstd-patches-{newer.stem}", make) / "size").read_text())


def upgrades(bench: Bench) -> Iterator[Row]:
    """bytes that an upgrade of bitsandbytes or torch fetches, against zstd -19 --patch-from"""
    for name in ("BITSANDBYTES", "TORCH")[: 1 if bench.quick else 2]:
        older, newer = bench.tool(f"OLDER_{name}"), bench.tool(name)
        peer = Figure("zstd -19", "B", [patched_by_zstd(bench, older, newer)])
        registry, home, place = bench.scratch(), bench.scratch(), venv(bench)
        shutil.copytree(registry_of(bench, older), registry, dirs_exist_ok=True, copy_function=os.link)
        with nginx(bench, registry) as server, proxy(server) as counter:
            project = bench.locked_project(counter.url, PACKAGE, H100)
            installing = bench.kpm(home, project, "install", "--locked", "--python", place)
            installing.run()
            published = publishing(bench, newer, registry).run(memory=True)
            counter.take()
            bench.kpm(home, project, "update").run()
            installed = installing.run(memory=True)
            size = Figure("kpm", "B", [downloaded(counter.take())])
        project_name, version, *_ = newer.name.split("-")
        if not list(place.glob(f"lib/*/site-packages/*-{version}.dist-info")):
            raise Failure("the upgrade did not install the new version")
        yield Row(f"{project_name}: upgrade from {older.name.split('-')[1]}", size, peer, at_most=1.3)
        if name == "TORCH":
            for step, outcome, limit in ("install", installed, 256e6), ("publish", published, 1e9):
                yield Row(f"torch: {step} that upgrade", seconds("kpm", [outcome]))
                yield Row("torch: its peak memory", memory("kpm", [outcome]), at_most=limit)


def growth(bench: Bench) -> Iterator[Row]:
    """publishing and installing a wheel of ten times the files and bytes"""

    def costs(count: int) -> list[Outcome]:
        wheel, registry = bench.scratch() / "many-1.0-py3-none-any.whl", bench.scratch()
        with zipfile.ZipFile(wheel, "w") as archive:
            for number in range(count):
                text = hashlib.shake_128(str(number).encode()).hexdigest(10_000)
                archive.writestr(f"many/{number // 100}/{number}.txt", text)
            archive.writestr("many-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: many\nVersion: 1.0\n")
            archive.writestr("many-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            names = [*archive.namelist(), "many-1.0.dist-info/RECORD"]
            archive.writestr(names[-1], "".join(f"{name},,\n" for name in names))
        bench.new_registry(registry)
        published = publishing(bench, wheel, registry).run(memory=True)
        rivals = Rivals(bench, bench.locked_project(registry, PACKAGE, H100))
        return [published, rivals.install("kpm", memory=True)]

    count = 200 if bench.quick else 2000
    for step, small, large in zip(("publish", "install"), costs(count), costs(10 * count), strict=True):
        for what, figure in ("time", seconds), ("memory", memory):
            title = f"10x the files and bytes of a wheel: {what} to {step}"
            yield Row(title, figure("kpm", [large]), figure(f"{count:,} files", [small]), at_most=10)
