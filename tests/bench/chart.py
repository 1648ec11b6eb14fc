"""The results as an SVG: a bar for each row that has a target, scaled so that targets line up."""

from collections.abc import Sequence
from html import escape

from results import Row, quantity

WIDTH, TOP, STEP = 940, 96, 36
BARS_START, TARGET_AT, BARS_END = 400, 640, 760

# The chart brings its own background, so it reads on any page whichever scheme the viewer prefers.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 16px; font-weight: 600 }
.value { font-weight: 600 }
.note { font-size: 11px; fill: #59636e }
.met { fill: #2f7fd1 }
.missed { fill: #d9730d }
.target { stroke: #1f2328; stroke-dasharray: 4 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .target { stroke: #f0f6fc }
}
"""


def draw(rows: Sequence[Row]) -> str:
    # The many rows about scaling would dwarf the rest.
    rows = [row for row in rows if (row.at_most or row.at_least) and "10x" not in row.title]
    height = TOP + STEP * len(rows) + 12
    title = "kpm against its targets"
    legend = "Shorter is better. A bar is the median's cost, as a part of what its target allows."
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>',
        f"<title>{escape(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        _text(20, 32, "title", title),
        _text(20, 52, "note", legend),
        _text(TARGET_AT - 16, TOP - 14, "note", "target"),
        *(part for number, row in enumerate(rows) for part in _bar(row, TOP + STEP * number)),
        f'<path class="target" d="M{TARGET_AT} {TOP - 8}V{height - 16}"/>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def _bar(row: Row, top: int) -> list[str]:
    cost = row.value / row.at_most if row.at_most else (row.at_least or 0) / max(row.value, 1e-9)
    length = max(cost * (TARGET_AT - BARS_START), 1)
    end = min(BARS_START + length, BARS_END)
    # A bar that runs off the scale ends in a point.
    tip = "l8 8l-8 8" if end == BARS_END else "v16"
    figures = [row.figure, row.peer] if row.peer else []
    detail = "; ".join(f"{each.label}: {quantity(each.median, each.unit)}" for each in figures)
    verdict = "met" if row.met else "missed"
    return [
        _text(20, top + (11 if detail else 17), "", row.title),
        _text(20, top + 25, "note", detail),
        f'<path class="{verdict}" d="M{BARS_START} {top + 4}H{end:.1f}{tip}H{BARS_START}z"/>',
        _text(BARS_END + 20, top + 11, "value", row.show(row.value)),
        _text(BARS_END + 20, top + 25, "note", f"{verdict}: {row.target}"),
    ]


def _text(x: int, y: int, style: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" class="{style}">{escape(words)}</text>'
