"""Opening a project and loading one module, against reading and hashing it as a plain file."""

from collections.abc import Iterator

import library
from context import H100, Bench
from library import PACKAGE
from process import Failure
from results import Figure, Row, seconds
from rounds import interleave

#: For opening a project and verifying its signatures.
ALLOWANCE_SECONDS = 0.003


def one_module(bench: Bench) -> Iterator[Row]:
    """opening the project and loading one module, against hashing it as a plain file"""
    home, project = bench.scratch(), bench.new_project(library.registry(bench), PACKAGE, H100)
    bench.kpm(home, project, "install", "--profile", H100).run()
    files = sorted(library.exported(bench), key=lambda file: (file["size"], file["module"]))
    for which, file, at_most in ("median", files[len(files) // 2], 3), ("largest", files[-1], None):
        load = bench.loader(home, project, "one", PACKAGE, H100, file["module"])
        floor = bench.loader(home, project, "file", file["path"])
        loads, floors = interleave(bench.rounds(31), load.run, floor.run, warm_up=True)
        if {int(loads[0].stdout), int(floors[0].stdout)} != {file["size"]}:
            raise Failure(f"the loader did not load all of `{file['module']}`")
        peer = Figure("a plain file + 3 ms", "s", [it.seconds + ALLOWANCE_SECONDS for it in floors])
        title = f"cuBLAS kernels: open and load the {which} module"
        yield Row(title, seconds("kpm", loads), peer, at_most=at_most)
