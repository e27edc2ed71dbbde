"""Draws the rows of bench.json that have a baseline, as bars on a logarithmic axis."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Entry = Mapping[str, Any]

SERIES = {"ramet": ("Ramet", "#1a7f37"), "baseline": ("Baseline", "#8c959f")}
SERIES["floor"] = ("Floor", "#54aeff")
LEFT, SPAN, WIDTH = 170, 540, 790
TOP, BAR, GAP = 44, 11, 10


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def shapes(entries: Sequence[Entry], height: int) -> Iterator[str]:
    figures = [entry[key] for entry in entries for key in SERIES if key in entry]
    decades = max(math.ceil(math.log10(max(figures))), 1)
    yield box(0, 0, WIDTH, height, "#fff")
    for decade in range(decades + 1):
        x = LEFT + SPAN * decade / decades
        yield box(x, TOP - 4, 1, height - TOP, "#eaeef2")
        yield text(x, TOP - 8, f"{10**decade:,}", "middle", 10)
    for place, (key, (name, colour)) in enumerate(SERIES.items()):
        if any(key in entry for entry in entries):
            yield box(LEFT + 100 * place, 8, BAR, BAR, colour)
            yield text(LEFT + 100 * place + BAR + 5, 18, name)
    yield text(WIDTH - 8, 18, "Medians. Shorter is better", "end")

    y = TOP
    for entry in entries:
        yield text(LEFT - 8, y + BAR + 4, entry["name"], "end")
        for key in (key for key in SERIES if key in entry):
            length = 1 + SPAN * math.log10(max(entry[key], 1)) / decades
            yield box(LEFT, y, length, BAR - 1, SERIES[key][1])
            figure = f"{entry[key]:,.{int(entry[key] < 100)}f} {entry['unit']}"
            yield text(LEFT + length + 4, y + BAR - 2, figure, size=10)
            y += BAR
        y += GAP


def draw(results: Path, chart: Path) -> None:
    entries = [e for e in json.loads(results.read_text()) if not e["name"].endswith("_command")]
    height = TOP + sum(GAP + BAR * len(SERIES.keys() & entry) for entry in entries)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    lines = [f'{head} font-family="sans-serif" fill="#1f2328">', *shapes(entries, height), "</svg>"]
    chart.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
