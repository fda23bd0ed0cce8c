"""Timers, and figures printed beside their targets."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RESULTS = Path(__file__).parent / "results"

_figures: list[dict] = []
_section = ""


@dataclass
class Timing:
    """Seconds. CPU time covers every thread of this process."""

    wall: float = 0.0
    cpu: float = 0.0


@contextmanager
def timed() -> Iterator[Timing]:
    timing, wall, cpu = Timing(), time.perf_counter(), time.process_time()
    yield timing
    timing.wall, timing.cpu = time.perf_counter() - wall, time.process_time() - cpu


def median_of(repeats: int, work: Callable[[], object]) -> Timing:
    timings = []
    for _ in range(repeats):
        with timed() as timing:
            work()
        timings.append(timing)
    return Timing(statistics.median(t.wall for t in timings), statistics.median(t.cpu for t in timings))


def heading(title: str) -> None:
    global _section
    _section = title
    print(f"\n{title}", flush=True)


def figure(
    name: str,
    value: float,
    unit: str = "",
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    wrong: str = "",
) -> bool:
    """Print a figure and say whether it stands. `wrong` describes a wrong outcome, which voids it."""
    met = not wrong and (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    bounds = {"at most": at_most, "at least": at_least}
    target = ", ".join(f"{words} {_number(bound)}" for words, bound in bounds.items() if bound is not None)
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    flag = f"WRONG: {wrong}" if wrong else ""
    print(f"  {name:<52} {_number(value):>9} {unit:<6} {verdict} {flag}".rstrip(), flush=True)
    _figures.append({"section": _section, "name": name, "value": value, "unit": unit, "target": target})
    _figures[-1] |= {"met": met, "wrong": wrong}
    return met


def save(topic: str) -> None:
    """Write the figures printed since the last save to bench/results/<topic>.json."""
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{topic}.json").write_text(json.dumps(_figures, indent=1) + "\n")
    _figures.clear()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
