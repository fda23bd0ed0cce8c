"""What a framework's run did, drawn as the dispatcher's own turns are."""

import shutil
from contextvars import ContextVar
from typing import Self

from abreast.adapters.batch import Batch
from abreast.dispatch.timeline import Bar, draw, label_of, summary

RECORDING: ContextVar[tuple[Timeline, ...]] = ContextVar("abreast.timelines", default=())


class Timeline:
    """Records the turns of the runs that start inside its `with` block, and no others. Print it to see them."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []

    def __enter__(self) -> Self:
        self._token = RECORDING.set((*RECORDING.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        RECORDING.reset(self._token)

    @property
    def turns(self) -> list[list[Bar]]:
        """For each turn, a bar for each call that has ended. Times are seconds since the turn's first call."""
        return [bars for batch in self.batches if (bars := _bars(batch))]

    def __str__(self) -> str:
        width = shutil.get_terminal_size().columns
        return "\n\n".join("\n".join([*draw(bars, width), summary(bars)]) for bars in self.turns) or "No calls."


def _bars(batch: Batch) -> list[Bar]:
    with batch.lock:
        spans = [(e, e.started or e.finished, e.finished) for e in batch.entries if e.finished is not None]
        began = min((started for _, started, _ in spans), default=0.0)
        bars = []
        for entry, started, finished in spans:
            position = entry.call.position
            waits = batch.ordering.waits(position) if batch.ordering else []
            note = f"waits for {waits[-1].position}: {waits[-1].reason}" if waits else ""
            bars.append(Bar(position, label_of(entry.call), entry.fate or "", started - began, finished - began, note))
    return bars
