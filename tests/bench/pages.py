"""Writing the figures into docs/reference/performance.md and the README."""

import re
from collections.abc import Sequence
from pathlib import Path

from context import ROOT
from results import Row, quantity

HEADLINES = (
    "torch: download",
    "torch: cold locked install",
    "torch: the same, over 100 MB/s and 50 ms",
    "torch: upgrade from 2.15.0",
    "cuBLAS kernels: download",
)


def table(rows: Sequence[Row], *, with_targets: bool) -> str:
    lines = [["Measure", "kpm", "Against", "Ratio", "Target"], ["---", "--:", "--:", "--:", "--:"]]
    for row in rows:
        peer = f"{row.peer.label}, {quantity(row.peer.median, row.peer.unit)}" if row.peer else ""
        ratio = row.show(row.value) if row.peer else ""
        target = row.target.removeprefix("at most ") + (", **missed**" if row.met is False else "")
        lines.append([row.title, quantity(row.figure.median, row.figure.unit), peer, ratio, target])
    return "".join(f"| {' | '.join(line if with_targets else line[:-1])} |\n" for line in lines)


def replace(page: Path, figures: str) -> None:
    between = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"\n{figures}\n", page.read_text("utf-8")), "utf-8")


def write(rows: Sequence[Row], machine: str, picture: str, absent: Sequence[str]) -> None:
    # Of the many rows about growth, only the steepest and any that miss are worth their space.
    growth = [row for row in rows if "10x" in row.title]
    steepest = sorted(growth, key=lambda row: row.value)[-3:]
    shown = [row for row in rows if row not in growth or row in steepest or row.met is False]
    figures = f"On {machine}:\n\n{table(shown, with_targets=True)}"
    if growth:
        figures += f"\nOf {len(growth)} measures at ten times the input, those not shown grow less.\n"
    if absent:
        figures += f"\nNot run for this table: {', '.join(f'`{name}`' for name in absent)}.\n"
    replace(ROOT / "docs/reference/performance.md", figures)
    (ROOT / "docs/reference/performance.svg").write_text(picture, "utf-8")
    headlines = [row for row in rows if row.title in HEADLINES]
    replace(ROOT / "README.md", table(headlines, with_targets=False))
