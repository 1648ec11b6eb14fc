"""How the cost of using a registry grows from 1,000 releases to 10,000."""

import http.client
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from context import H100, NAMESPACE, ROOT, Bench
from process import Command, Failure, Outcome, private_memory
from results import Row, memory, seconds
from rounds import interleave
from servers import HOST, kpm_serve

CUBIN = ROOT / "tests/fixtures/nvidia/cuda12.9/kernels.sm_90.cubin"
PACKAGE = f"{NAMESPACE}/p0"
PAGES = ("/", "/?q=p0", f"/p/{PACKAGE}", f"/p/{PACKAGE}/1.0.0/versions")


@dataclass(frozen=True)
class Shape:
    title: str
    #: Packages, and versions of each, in the small registry and in the large one.
    sizes: tuple[tuple[int, int], tuple[int, int]]


SPREAD = Shape("spread", ((40, 25), (100, 100)))
ONE_PACKAGE = Shape("one package", ((1, 1000), (1, 10_000)))
ONE_NAMESPACE = Shape("one version each", ((1000, 1), (10_000, 1)))
TRIAL = Shape("a trial", ((2, 5), (10, 10)))


def archive(bench: Bench, version: str) -> Path:
    folder = bench.scratch()
    shutil.copy(CUBIN, folder)
    package = f'[package]\nname = "{PACKAGE}"\nversion = "{version}"\n'
    (folder / "kpm.toml").write_text(f'{package}[modules.kernels]\nfiles = ["{CUBIN.name}"]\n')
    bench.author(folder, "pack", "--output", "release.kpkg").run()
    return folder / "release.kpkg"


def registry(bench: Bench, packages: int, versions: int) -> Path:
    """A copy to publish to. Writers replace files and never change one, so links will do."""

    def make(new: Path) -> None:
        bench.new_registry(new, archive(bench, "1.0.0"))
        words = (new, bench.author(new).env["KPM_HOME"], str(packages), str(versions))
        Command([bench.binaries / "examples/bench-crowd", *words], new).run()

    original = bench.cached(f"releases-{packages}x{versions}", make)
    return Path(shutil.copytree(original, bench.scratch() / "registry", copy_function=os.link))


class Growth:
    """The two registries of a shape. Each method is one case, given either of them."""

    def __init__(self, bench: Bench, shape: Shape) -> None:
        self.bench, self.shape = bench, TRIAL if bench.quick else shape
        self.registries = [registry(bench, *size) for size in self.shape.sizes]
        self.versions = (f"2.{minor}.0" for minor in itertools.count())

    def compare(
        self, title: str, cases: list[Callable[[], Outcome]], rounds: int, at_most: float | None
    ) -> Iterator[Row]:
        small, large = interleave(self.bench.rounds(rounds), *cases, warm_up=rounds > 1)
        few, many = (f"{packages * versions:,}" for packages, versions in self.shape.sizes)
        title = f"10x the releases ({self.shape.title}): {title}"
        yield Row(title, seconds(many, large), seconds(few, small), at_most=at_most)
        if small[0].memory:
            yield Row(f"{title}, memory", memory(many, large), memory(few, small), at_most=at_most)

    def on_each(self, case: Callable[[Path], Outcome]) -> list[Callable[[], Outcome]]:
        return [partial(case, folder) for folder in self.registries]

    def publish(self, location: str | Path, tokens: str = "") -> Outcome:
        release = archive(self.bench, next(self.versions))
        command = self.bench.author(release.parent, "publish", release, "--registry", location)
        return Command(command.words, command.cwd, {**command.env, "KPM_TOKENS": tokens}).run()

    def install(self, project: Path) -> Outcome:
        return self.bench.kpm(self.bench.scratch(), project, "install", "--locked").run()

    def search(self, folder: Path) -> Outcome:
        home = self.bench.scratch()
        found = self.bench.kpm(home, home, "search", "p0", "--registry", folder).run(memory=True)
        if PACKAGE not in found.stdout:
            raise Failure(f"a search of {folder} did not find {PACKAGE}")
        return found

    def mirror(self, folder: Path) -> Outcome:
        home = self.bench.scratch()
        return self.bench.kpm(home, home, "mirror", folder, "copy").run(memory=True)

    def browse(self, folder: Path) -> Outcome:
        """From starting a server until it has given each page once."""
        started = time.perf_counter()
        with (
            kpm_serve(self.bench, folder) as server,
            closing(http.client.HTTPConnection(HOST, server.port, timeout=600)) as browser,
        ):
            for path in PAGES:
                browser.request("GET", path)
                answer = browser.getresponse()
                if PACKAGE.encode() not in answer.read() or answer.status != 200:
                    raise Failure(f"the page {path} of {folder} does not show {PACKAGE}")
            return Outcome(time.perf_counter() - started, private_memory(server.pid), "")

    def rows(self) -> Iterator[Row]:
        bench = self.bench
        with ExitStack() as servers:
            installs: list[Callable[[], Outcome]] = []
            uploads: list[Callable[[], Outcome]] = []
            for folder in self.registries:
                url = servers.enter_context(kpm_serve(bench, folder)).url
                installs.append(partial(self.install, bench.locked_project(url, PACKAGE, H100)))
                name = f"ci-{time.time_ns()}"
                rights = ("--registry", folder, "--publish", NAMESPACE)
                token = bench.author(folder, "token", "create", name, *rights).run().stdout
                uploads.append(partial(self.publish, url, f"{url}={token.strip()}"))
            yield from self.compare("locked install", installs, 9, at_most=2)
            yield from self.compare("publish to a server", uploads, 9, None)
        yield from self.compare("publish to a folder", self.on_each(self.publish), 9, None)
        yield from self.compare("start, and browse", self.on_each(self.browse), 3, at_most=12)
        yield from self.compare("search", self.on_each(self.search), 3, at_most=12)


def releases(bench: Bench) -> Iterator[Row]:
    """a registry of 10,000 releases, as 100 versions of 100 packages, against one of 1,000"""
    growth = Growth(bench, SPREAD)
    yield from growth.rows()
    yield from growth.compare("mirror", growth.on_each(growth.mirror), 1, at_most=12)


def lopsided(bench: Bench) -> Iterator[Row]:
    """the same, with every release in one package, and with each in a package of its own"""
    for shape in (ONE_PACKAGE, ONE_NAMESPACE):
        yield from Growth(bench, shape).rows()
