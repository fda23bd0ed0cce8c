"""Draws a turn as text: a bar for each call, what it waited for, and the time against one by one."""

import json
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from abreast.core.calls import Call
from abreast.core.text import columns, counted, safe_line

_STYLES = {"dim": "2", "bold": "1", "ok": "32", "running": "36", "error": "31", "denied": "33", "interrupted": "35"}
_LONGEST_LABEL = 40
_ROOM_FOR_NOTES = 40


class Bar(NamedTuple):
    """One row. Times are in seconds. The text may come from anywhere: drawing makes it safe."""

    position: int
    label: str
    status: str
    """A result's status, or `running`."""
    started: float
    finished: float
    note: str = ""


def label_of(call: Call) -> str:
    """The tool's name and its arguments, with short ones first so that a file's content does not hide its path."""
    words = [
        value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
        for value in call.arguments.values()
    ]
    words.sort(key=lambda word: len(word) > 2 * _LONGEST_LABEL or "\n" in word)
    return " ".join([call.name, *(word[:400] for word in words)])


def draw(bars: Sequence[Bar], width: int = 100, *, color: bool = False, span: float | None = None) -> list[str]:
    """Lines of at most `width` columns. `span` is the time that the full width stands for, to compare two drawings."""
    if not bars:
        return []
    span = span or max(bar.finished for bar in bars) or 1.0
    digits = len(str(max(bar.position for bar in bars)))
    tails = [f"{seconds(bar.finished - bar.started) if _ran(bar) else '':>7} {bar.status}" for bar in bars]
    tail_width = max(map(len, tails))
    room = max(width - digits - tail_width - 3, 2)
    longest = max(columns(safe_line(bar.label, _LONGEST_LABEL)) for bar in bars)
    label_width = min(longest, room * 3 // 5)
    room -= label_width
    beside = room >= _ROOM_FOR_NOTES + 30
    track_width = min(room - _ROOM_FOR_NOTES if beside else room, 40)
    lines = []
    for bar, tail in zip(bars, tails, strict=True):
        label = safe_line(bar.label, label_width)
        label += " " * (label_width - columns(label))
        track = _track(bar, span, track_width, color)
        line = f"{bar.position:>{digits}} {label} {track} {paint(tail, bar.status, color)}"
        note = safe_line(bar.note, 400)
        if note and beside and columns(note) <= room - track_width - 2:
            lines.append(f"{line}{' ' * (tail_width - len(tail))}  {paint(note, 'dim', color)}")
        else:
            lines += [line, *(paint(part, "dim", color) for part in wrap(note, width, digits + 3))]
    return lines


def _ran(bar: Bar) -> bool:
    return bar.status not in ("denied", "skipped")


def _track(bar: Bar, span: float, width: int, color: bool) -> str:
    """Dots while the call waited, then a block while it ran."""
    start = min(int(bar.started / span * width), width - 1)
    end = min(max(round(bar.finished / span * width), start + 1), width)
    if not _ran(bar):
        return paint("·" * start, "dim", color) + " " * (width - start)
    return paint("·" * start, "dim", color) + paint("■" * (end - start), bar.status, color) + " " * (width - end)


def summary(bars: Sequence[Bar]) -> str:
    """The time from the first start to the last end, against the sum of the calls' own times.

    The sum is an upper bound: calls that compete for the CPU each take longer side by side.
    """
    ran = [bar for bar in bars if _ran(bar)]
    if not ran:
        return f"{counted(len(bars), 'call')}, none run"
    took = max(bar.finished for bar in ran) - min(bar.started for bar in ran)
    total = math.fsum(bar.finished - bar.started for bar in ran)
    line = f"{counted(len(bars), 'call')} in {seconds(took)}"
    return f"{line}; one by one up to {seconds(total)} ({total / took:.1f}x)" if total > took * 1.05 > 0 else line


def seconds(value: float) -> str:
    if value < 0.0995:
        return f"{value * 1000:.0f} ms"
    return f"{value:.2f} s" if value < 99.995 else f"{value:.0f} s"


def wrap(line: str, width: int, indent: int = 0) -> list[str]:
    """A safe line as several, none of it lost."""
    if not line.isascii() and columns(line) > len(line):
        width = indent + (width - indent) // 2
    margin = " " * indent
    return textwrap.wrap(
        line, max(width, indent + 4), initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def paint(text: str, style: str, color: bool) -> str:
    """`style` is `dim`, `bold` or a status."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if color and text and style in _STYLES else text
