"""Importing and packing the library, against zstd on the same distinct bytes."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import library
import pins
from context import Bench
from library import PACKAGE, VERSION
from process import Command, Outcome
from results import Figure, Row, cores, memory, seconds
from rounds import interleave


def distinct_variants(bench: Bench) -> Path:
    """One file of every distinct variant, decompressed, in the release's order."""

    def make(new: Path) -> None:
        registry = library.registry(bench)
        (envelope,) = (registry / f"packages/{PACKAGE}/releases").iterdir()
        tables = pins.tables(envelope.read_bytes())
        variants = (each for table in tables for each in pins.variants(bench, registry, table))
        frames = defaultdict(list)
        for variant in {variant.digest: variant for variant in variants}.values():
            frames[variant.frame].append(variant)
        with (new / "variants").open("wb") as file:
            for frame, held in frames.items():
                plain = memoryview(pins.decoded(bench, registry, frame))
                file.writelines(plain[each.offset : each.offset + each.length] for each in held)

    return bench.cached("distinct", make) / "variants"


def import_and_pack(bench: Bench) -> Iterator[Row]:
    """import and pack against zstd -9, and their memory"""
    plain, options = distinct_variants(bench), ("-9", f"-T{cores()}")

    def kpm() -> list[Outcome]:
        folder = bench.scratch()
        steps = (
            library.importing(bench, library.wheel(bench), VERSION, folder / "package"),
            bench.author(folder / "package", "pack"),
        )
        outcomes = [step.run(memory=True) for step in steps]
        shutil.rmtree(folder)
        return outcomes

    def zstd() -> list[Outcome]:
        folder = bench.scratch()
        outcome = Command([bench.tool("ZSTD"), *options, plain, "-o", "packed.zst"], folder).run()
        shutil.rmtree(folder)
        return [outcome]

    for file in plain, library.wheel(bench):
        read_into_page_cache(file)
    ours, theirs = interleave(bench.rounds(1), kpm, zstd)
    _, packs = zip(*ours, strict=True)
    both = Figure("kpm", "s", [sum(step.seconds for step in steps) for steps in ours])
    peer = seconds(f"zstd {' '.join(options)}", (outcome for (outcome,) in theirs))
    yield Row("cuBLAS kernels: import and pack", both, peer, at_most=1.5)
    yield Row("cuBLAS kernels: peak memory of pack", memory("kpm", packs), at_most=512e6)


def read_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
