"""Adds to a run's record, and to the store if there is one, in the order that makes a crash safe."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from abreast.agent import entries
from abreast.agent.run import Run, Step
from abreast.agent.store import Store, StoreError
from abreast.core.calls import Call, Result


class Journal:
    def __init__(self, run: Run, store: Store | None) -> None:
        self._run = run
        self._store = store
        self._unwritten: list[entries.Entry] = []
        self._turn = Step("reply")
        self._landed: list[int] = []
        """Positions in `_turn` whose results are not yet in an entry."""
        self._flush_due = False

    def open(self, task: Step, keys: Sequence[str]) -> None:
        self._run.add(task)
        if self._store:
            self._store.create(self._run, [entries.prefix_entry(self._run), entries.step_entry(task)], keys)

    def reopen(self) -> None:
        if self._store:
            self._store.describe(self._run)

    def add(self, step: Step) -> None:
        self._run.add(step)
        if self._store:
            self._write(entries.step_entry(step))

    def begun(self, step: Step, call: Call) -> None:
        """A side effect may start once this returns: no crash can then make it look as if it had not."""
        if self._store:
            self._write(entries.begun_entry(call), to_disk=True)
        step.begun.add(call.position)

    def landed(self, step: Step, call: Call, result: Result) -> None:
        step.results[call.position] = result
        if not self._store:
            return
        self._turn = step
        self._landed.append(call.position)
        if call.position in step.begun:
            self._write()
        elif not self._flush_due and len(step.results) < len(step.calls):
            # Reads that land in one pass of the event loop share a transaction, and the last goes with `answered`.
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def answered(self, step: Step) -> None:
        if self._store:
            self._write(entries.answered_entry(step))

    def close(self) -> None:
        if self._store and self._run.steps:
            try:
                self._write()
            finally:
                self._store.release(self._run)

    def _flush(self) -> None:
        self._flush_due = False
        with suppress(StoreError):  # They stay unwritten, so the next write tries again, and raises.
            self._write()

    def _write(self, *more: entries.Entry, to_disk: bool = False) -> None:
        if self._landed:
            self._unwritten.append(entries.results_entry(self._turn, self._landed))
            self._landed = []
        self._unwritten += more
        if self._store and self._unwritten:
            self._store.append(self._run.id, self._unwritten, to_disk=to_disk)
            self._unwritten = []
