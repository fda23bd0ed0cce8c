"""Draws the README's chart from the last run of bench.dispatch: each runtime's fastest setting that was right."""

import json
from html import escape
from pathlib import Path

from bench.dispatch import WORKLOADS
from bench.harness import RESULTS
from bench.peers.peer import PEERS

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "comparison.svg"
RUNTIMES = ["abreast", *PEERS]
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT, TOP = 3, 300, 150, 34
LABEL_WIDTH, BAR_ROOM, ROW = 92, 140, 18


def fastest_right(figures: list[dict], title: str) -> dict[str, float | None]:
    right = [figure for figure in figures if figure["section"].startswith(title) and not figure["wrong"]]
    return {
        name: min((f["value"] for f in right if f["name"] in (name, f"{name}, default", f"{name}, safe")), default=None)
        for name in RUNTIMES
    }


def panel(number: int, title: str, times: dict[str, float | None]) -> str:
    longest = max(time or 0 for time in times.values())
    parts = [f'<text y="12" font-weight="600">{escape(title)}</text>']
    for row, (name, time) in enumerate(times.items()):
        y, width = 22 + row * ROW, (time or 0) / longest * BAR_ROOM
        colour = "#0969da" if name == "abreast" else "#afb8c1"
        parts += [
            f'<text y="{y + 11}">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.0f}" height="13" rx="2" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 5:.0f}" y="{y + 11}">{f"{time:,.0f}" if time else "wrong"}</text>',
        ]
    x, y = 16 + number % COLUMNS * PANEL_WIDTH, TOP + number // COLUMNS * PANEL_HEIGHT
    return f'<g transform="translate({x} {y})">{"".join(parts)}</g>'


def draw() -> None:
    figures = json.loads((RESULTS / "dispatch.json").read_text())
    panels = [panel(number, title, fastest_right(figures, title)) for number, title in enumerate(WORKLOADS)]
    width, height = COLUMNS * PANEL_WIDTH, TOP + -(-len(panels) // COLUMNS) * PANEL_HEIGHT
    caption = "Milliseconds for one turn, on each runtime's fastest setting that gave the right outcome"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif"',
        'font-size="12" fill="#1f2328"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="16" y="20" fill="#59636e">{caption}</text>',
        *panels,
        "</svg>\n",
    ]
    PICTURE.write_text("\n".join(lines))
