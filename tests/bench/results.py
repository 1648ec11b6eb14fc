"""Figures and their targets: as a table for people, and as JSON that measures merge into."""

import json
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from process import Outcome

Unit = Literal["s", "B", "B/s", "/s", ""]


@dataclass(frozen=True)
class Figure:
    #: Whose it is, such as "uv".
    label: str
    unit: Unit
    samples: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        scale, unit = _scale(self.median, self.unit)
        low, high = _digits(min(self.samples) / scale), _digits(max(self.samples) / scale)
        spread = "" if low == high else f" ({low}-{high})"
        return f"{_digits(self.median / scale)}{unit}{spread}"


def seconds(label: str, outcomes: Iterable[Outcome]) -> Figure:
    return Figure(label, "s", [outcome.seconds for outcome in outcomes])


def memory(label: str, outcomes: Iterable[Outcome]) -> Figure:
    return Figure(label, "B", [outcome.memory for outcome in outcomes])


@dataclass(frozen=True)
class Row:
    """Its value and target are a ratio of medians or, with no peer, in the figure's unit."""

    title: str
    figure: Figure
    peer: Figure | None = None
    at_most: float | None = None
    at_least: float | None = None
    #: Show the ratio as a percentage.
    share: bool = False

    @property
    def value(self) -> float:
        return self.figure.median / (self.peer.median if self.peer else 1)

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least

    @property
    def target(self) -> str:
        if self.at_most is not None:
            return f"at most {self.show(self.at_most)}"
        return "" if self.at_least is None else f"at least {self.show(self.at_least)}"

    def show(self, value: float) -> str:
        if self.peer is None:
            return quantity(value, self.figure.unit)
        return f"{_digits(value * 100)}%" if self.share else f"{_digits(value)}x"


def quantity(value: float, unit: Unit) -> str:
    return str(Figure("", unit, [value]))


def _scale(value: float, unit: Unit) -> tuple[float, str]:
    if unit == "s":
        return (1, " s") if value >= 1 else (1e-3, " ms") if value >= 1e-3 else (1e-6, " µs")
    if unit in ("B", "B/s"):
        prefixes = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
        scale, prefix = next((pair for pair in prefixes if value >= pair[0]), (1, ""))
        return scale, f" {prefix}{unit}"
    return 1, unit


def _digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def table(rows: Sequence[Row]) -> str:
    """Markdown, which reads as well in a terminal."""
    lines = [["Measure", "Median (min-max)", "Against", "Ratio", "Target", "Verdict"]]
    for row in rows:
        peer = f"{row.peer.label}: {row.peer}" if row.peer else ""
        ratio = row.show(row.value) if row.peer else ""
        verdict = {True: "met", False: "MISSED", None: ""}[row.met]
        figure = f"{row.figure.label}: {row.figure}"
        lines.append([row.title, figure, peer, ratio, row.target, verdict])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def save(path: Path, measure: str, rows: Sequence[Row], build_id: str) -> None:
    """Replaces one measure, and keeps the others. One that has no rows is dropped."""
    saved = _read(path)
    saved.pop(measure, None)
    if rows:
        described = [{**asdict(row), "value": row.value, "met": row.met} for row in rows]
        saved[measure] = {"kpm": build_id, "machine": machine(), "rows": described}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps(saved, indent=1) + "\n")
    path.with_suffix(".new").replace(path)


def load(path: Path) -> dict[str, list[Row]]:
    def row(saved: dict[str, Any]) -> Row:
        figure, peer = Figure(**saved["figure"]), saved["peer"] and Figure(**saved["peer"])
        return Row(
            saved["title"], figure, peer, saved["at_most"], saved["at_least"], saved["share"]
        )

    return {name: list(map(row, measure["rows"])) for name, measure in _read(path).items()}


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def cores() -> int:
    return len(os.sched_getaffinity(0))


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{cores()} cores of {model[1] if model else platform.machine()}"
