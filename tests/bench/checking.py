"""Checking an environment with torch and its NVIDIA wheels, against reading its files."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from context import Bench
from process import Command, Failure
from results import Figure, Row, seconds
from rounds import interleave

TORCH = "torch==2.16.0"
QUICK = "nvidia-curand-cu12==10.3.10.19"
PROFILES = ["t4", "a100", "rtx4090", "h100", "b200", "rtx5090"]


def environment(bench: Bench) -> Path:
    def make(new: Path) -> None:
        install = ["pip", "install", "--quiet", "--no-cache", "--python", sys.executable]
        wanted = QUICK if bench.quick else TORCH
        subprocess.run([bench.tool("UV"), *install, "--target", new, wanted], check=True)

    return bench.cached("environment", make)


def peak_resident_bytes(command: Command) -> int:
    """With the pages of mapped files, which are most of what this command touches."""
    child = command.start(subprocess.DEVNULL, subprocess.DEVNULL)
    _, _, usage = os.wait4(child.pid, 0)
    child.returncode = 0
    return usage.ru_maxrss * 1024


def check_environment(bench: Bench) -> Iterator[Row]:
    """check an environment with torch, against reading its files"""
    folder, home = environment(bench), bench.scratch()
    profiles = [f"--profile={name}@13.5" for name in PROFILES]
    check = bench.kpm(home, home, "check", folder, "--json", *profiles)
    read = Command(["sh", "-c", "find . -type f -exec cat {} + >/dev/null"], folder)
    ours, theirs = interleave(bench.rounds(5), check.run, read.run, warm_up=True)
    if not json.loads(ours[0].stdout)["libraries"]:
        raise Failure("`kpm check` found no library")
    yield Row("Check an environment", seconds("kpm", ours), seconds("cat", theirs), at_most=2)
    peak = Figure("kpm", "B", [peak_resident_bytes(check)])
    yield Row("Peak memory: check", peak, at_most=256e6)
