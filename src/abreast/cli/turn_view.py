"""Shows a turn: live bars while it runs, and its timeline once it is over."""

import asyncio
import heapq
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from abreast.cli.screen import Screen
from abreast.core.calls import Call, Result
from abreast.core.effects import FILE
from abreast.core.events import CallDiscarded, CallFinished, CallProgress, CallStarted, Replied
from abreast.core.text import counted, safe_line
from abreast.dispatch.ordering import Ordering, Wait
from abreast.dispatch.timeline import Bar, draw, label_of, paint, summary, wrap

MAX_ROWS = 200
"""A timeline draws this many calls, those that did not end well first, and counts the rest."""

_FRAME_SECONDS = 0.1
_LIVE_ROWS = 16

Outcome = tuple[Call, Result]
Waits = Callable[[int], list[Wait]]


def relative(text: str, root: Path | None) -> str:
    """The text, with each path in it that lies in the workspace written from there."""
    if root is None or root == root.parent or str(root) not in text:
        return text
    inside = rf"(?<![\w./-]){re.escape(str(root))}(?:({re.escape(os.sep)})(?=\S)|(?=$|[\s,;`]))"
    return re.sub(inside, lambda match: "" if match[1] else ".", text)


def resource(name: str, root: Path) -> str:
    """A resource's name, with a file in the workspace named from there."""
    if not name.startswith(FILE):
        return name.removeprefix("\0")  # What keeps the dispatcher's own names apart from users'.
    path = Path(os.path.abspath(name.removeprefix(FILE)))
    return f"{FILE}{path.relative_to(root) if path.is_relative_to(root) else path}"


def waits_among(calls: Sequence[Call]) -> Waits:
    """What the calls of a finished turn waited for, worked out again from their effects."""
    ordering = Ordering()
    for call in calls:
        ordering.add(call)
    return ordering.waits


def timeline(
    outcomes: Sequence[Outcome], waits: Waits, root: Path | None, width: int, color: bool, span: float | None = None
) -> list[str]:
    """A bar for each call with the reason for its wait or its failure, then the summary."""
    results = {call.position: result for call, result in outcomes}
    shown = heapq.nsmallest(MAX_ROWS, outcomes, key=lambda outcome: outcome[1].status == "ok")
    bars = [
        _bar(call, result, relative(label_of(call), root), relative(_note(call, result, waits, results), root))
        for call, result in sorted(shown, key=lambda outcome: outcome[0].position)
    ]
    lines = draw(bars, width, color=color, span=span)
    if hidden := len(outcomes) - len(shown):
        lines.append(f"and {counted(hidden, 'more call')}")
    total = summary([_bar(call, result) for call, result in outcomes])
    return lines + [paint(line, "dim", color) for line in wrap(total, width)]


def _bar(call: Call, result: Result, label: str = "", note: str = "") -> Bar:
    return Bar(call.position, label, result.status, result.started, result.finished, note)


def _note(call: Call, result: Result, waits: Waits, results: dict[int, Result]) -> str:
    if result.status != "ok":
        return safe_line(" ".join(result.text[:1000].split()), 160)
    earlier = [wait for wait in waits(call.position) if wait.position in results]
    if not earlier:
        return ""
    last = max(earlier, key=lambda wait: results[wait.position].finished)
    return f"waited for {last.position}: {last.reason}"


class LiveBars:
    """Listens to a turn's events, and keeps its bars moving on a terminal."""

    def __init__(self, screen: Screen, root: Path) -> None:
        self._screen = screen
        self._root = root
        self._calls: dict[int, Call] = {}
        self._bars: dict[int, Bar] = {}
        self._origin = self._began = time.monotonic()
        self._frame: asyncio.TimerHandle | None = None

    def reset(self) -> None:
        self._calls.clear()
        self._bars.clear()
        self._origin = self._began = time.monotonic()
        self._screen.clear()

    def __call__(self, event: object) -> None:
        match event:
            case CallStarted(call, at):
                self._origin = time.monotonic() - at
                self._calls[call.position] = call
                self._bars[call.position] = Bar(call.position, "", "running", at, at)
            case CallProgress(call, message) if call.position in self._bars:
                self._bars[call.position] = self._bars[call.position]._replace(note=message[:100])
            case CallFinished(call, result):
                self._calls[call.position] = call
                self._bars[call.position] = _bar(call, result)
            case CallDiscarded(call):
                self._calls.pop(call.position, None)
                self._bars.pop(call.position, None)
            case Replied(_, calls):
                self._calls = {call.position: call for call in calls}

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._screen.live:
            self._tick()
        try:
            yield
        finally:
            if self._frame:
                self._frame.cancel()
            self._screen.clear()

    def _tick(self) -> None:
        self._frame = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._tick)
        self._screen.redraw(self._lines())

    def _lines(self) -> list[str]:
        width, color, now = self._screen.width - 1, self._screen.color, time.monotonic()
        running = sum(bar.status == "running" for bar in self._bars.values())
        waiting = len(self._calls) - len(self._bars)
        doing = f"{running} running, {waiting} waiting" if running or waiting else "waiting for the model"
        shown = heapq.nsmallest(_LIVE_ROWS, self._bars.values(), lambda bar: (bar.status != "running", -bar.finished))
        bars = [
            bar._replace(
                label=relative(label_of(self._calls[bar.position]), self._root),
                finished=now - self._origin if bar.status == "running" else bar.finished,
            )
            for bar in sorted(shown)
        ]
        status = safe_line(f"{doing}, {now - self._began:.0f} s. Ctrl-C stops.", width)
        return [*draw(bars, width, color=color), paint(status, "dim", color)]
