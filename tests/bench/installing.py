"""Locked installs against uv's, from one nginx."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import library
import uv_peer
from context import H100, Bench
from library import PACKAGE
from process import Command, Failure, Outcome
from proxy import proxy, round_trips
from results import Figure, Row, cores, memory, seconds
from rounds import interleave
from servers import Server, nginx

ROUND_TRIP_SECONDS = 0.05


@contextmanager
def site(bench: Bench) -> Iterator[Server]:
    folder = bench.scratch()
    (folder / "registry").symlink_to(library.registry(bench))
    (folder / uv_peer.WHEEL).symlink_to(uv_peer.wheel(bench))
    with nginx(bench, folder) as server:
        yield server


@dataclass(frozen=True)
class Rivals:
    """A locked project for each of kpm and uv."""

    bench: Bench
    url: str
    project: Path

    @staticmethod
    def at(bench: Bench, url: str) -> "Rivals":
        return Rivals(bench, url, bench.locked_project(f"{url}/registry", PACKAGE, H100))

    def kpm(self, home: Path) -> Command:
        return self.bench.kpm(home, self.project, "install", "--locked")

    def uv(self, folder: Path) -> Command:
        return uv_peer.locked_install(self.bench, folder, f"{self.url}/{uv_peer.WHEEL}")

    def cold_kpm(self, *, memory: bool = False) -> Outcome:
        return self.kpm(self.bench.scratch()).run(memory=memory)

    def cold_kpm_and_load(self, threads: int) -> Outcome:
        home = self.bench.scratch()
        installed = self.kpm(home).run()
        loaded = self.bench.loader(home, self.project, "all", PACKAGE, H100, str(threads)).run()
        if int(loaded.stdout) != sum(file["size"] for file in library.exported(self.bench)):
            raise Failure("the loader did not load every module")
        return Outcome(installed.seconds + loaded.seconds, 0, loaded.stdout)

    def cold_uv(self) -> Outcome:
        folder = self.bench.scratch()
        outcome = self.uv(folder).run()
        uv_peer.check_installed(self.bench, folder)
        # Before the kernel spends the next case's time on writing it to disk.
        shutil.rmtree(folder)
        return outcome


def cold(bench: Bench) -> Iterator[Row]:
    """a cold locked install against uv's, then loading every module, and its memory"""
    with site(bench) as server:
        rivals = Rivals.at(bench, server.url)
        uv, alone, one_thread, all_threads, watched = interleave(
            bench.rounds(7),
            rivals.cold_uv,
            rivals.cold_kpm,
            partial(rivals.cold_kpm_and_load, 1),
            partial(rivals.cold_kpm_and_load, cores()),
            partial(rivals.cold_kpm, memory=True),
            warm_up=True,
        )
    peer = seconds("uv", uv)
    yield Row("cuBLAS kernels: cold locked install", seconds("kpm", alone), peer, at_most=0.25)
    title = "cuBLAS kernels: install and load everything"
    yield Row(title, seconds("kpm", one_thread), peer, at_most=0.8)
    yield Row(f"{title} on {cores()} threads", seconds("kpm", all_threads), peer)
    yield Row("cuBLAS kernels: peak memory of install", memory("kpm", watched), at_most=96e6)


def nothing_to_do(bench: Bench) -> Iterator[Row]:
    """an install with nothing to do, against uv's"""
    with site(bench) as server:
        rivals = Rivals.at(bench, server.url)
        commands = rivals.kpm(bench.scratch()), rivals.uv(bench.scratch())
        # The warm-up is what installs.
        kpm, uv = interleave(bench.rounds(31), *(each.run for each in commands), warm_up=True)
    yield Row("cuBLAS kernels: install with nothing to do", seconds("kpm", kpm), seconds("uv", uv), at_most=0.75)


def distant(bench: Bench) -> Iterator[Row]:
    """a cold locked install with 50 ms added to each round trip, and how many are sequential"""
    with site(bench) as server, proxy(server, ROUND_TRIP_SECONDS) as slow:
        rivals = Rivals.at(bench, slow.url)
        chains = []

        def counted_kpm() -> Outcome:
            slow.take()
            outcome = rivals.cold_kpm()
            chains.append(round_trips(slow.take()))
            return outcome

        kpm, uv = interleave(bench.rounds(5), counted_kpm, rivals.cold_uv)
    yield Row("cuBLAS kernels: cold install, 50 ms away", seconds("kpm", kpm), seconds("uv", uv))
    yield Row("cuBLAS kernels: its sequential round trips", Figure("kpm", "", chains), at_most=4)
