"""One process's work on one job: a heartbeat, and lanes that each run one branch after another."""

import asyncio
import itertools
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from abreast.agent.failures import ModelError
from abreast.agent.model import Model
from abreast.dispatch.dispatcher import Dispatcher
from abreast.fanout.branch import Branch, Runner
from abreast.fanout.clerk import Clerk
from abreast.fanout.job import Job
from abreast.fanout.ledger import CapReachedError
from abreast.fanout.rows import Row
from abreast.fanout.state import MAX_MODEL_FAILURES, JobState
from abreast.fanout.template import Template

HEARTBEAT = 0.2
"""Seconds. It is also how soon a process learns of a deadline, a stop, or room under the cap."""

OnRow = Callable[[Row], object]


class Shift:
    """A launcher's shift stands back while any worker is on the job, and steps in when none is."""

    def __init__(
        self,
        job: Job,
        model: Model,
        dispatcher: Dispatcher,
        *,
        name: str = "",
        is_worker: bool = False,
        on_row: OnRow | None = None,
    ) -> None:
        self._runner = Runner(model, dispatcher, job.spec.caps, job.spec.system)
        job.spec.check(self._runner)
        self.job = job
        self.name = name + os.urandom(6).hex()
        self.over = asyncio.Event()
        """Set when the round has ended, or this shift is leaving."""
        self._is_worker = is_worker
        self._on_row = on_row
        self._template = Template(job.spec.prompt)
        self._round = job.state.round
        self._clerk = Clerk(job, self._observe)
        self._branches: dict[Branch, int] = {}
        self._keys = itertools.count()
        self._beaten = asyncio.Event()
        self._lanes: set[asyncio.Task[None]] = set()

    async def run(self, lanes: int = 0) -> None:
        """Work until it is over. Whatever is running when it is cancelled is left for others."""
        try:
            await self._beat()
            for _ in range(lanes):
                self.add_lane()
            while not self.over.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT):
                        await self.over.wait()
                for lane in [lane for lane in self._lanes if lane.done()]:
                    self._lanes.remove(lane)
                    lane.result()
                if not self.over.is_set():
                    await self._beat()
        finally:
            self.over.set()
            self._beaten.set()
            for branch in self._branches:
                branch.stop("its process was stopped")
            ends = await asyncio.gather(*self._lanes, return_exceptions=True)
            if not self._clerk.failure:
                await self._clerk.change(lambda state, now: state.dismiss(self.name))
        if error := next(filter(None, ends), None):
            raise error

    def add_lane(self, seconds: float = math.inf) -> asyncio.Task[None]:
        """After `seconds`, the lane starts no more branches."""
        lane = asyncio.create_task(self._lane(asyncio.get_running_loop().time() + seconds))
        self._lanes.add(lane)
        return lane

    async def _beat(self) -> None:
        await self._clerk.change(lambda state, now: state.beat(self.name, self._is_worker, now, self.job.spec.lease))
        self._beaten.set()
        self._beaten = asyncio.Event()

    def _observe(self, state: JobState) -> None:
        if state.ended is not None or state.round != self._round:
            self.over.set()
        for branch, number in self._branches.items():
            if not state.holds(self.name, number):
                del self._branches[branch]  # So that its row is dropped, even if the item comes back to us.
                branch.stop("it was taken over")
                return self._observe(state)
            if state.halted and state.closed:
                branch.stop(state.closed)
        return None

    async def _lane(self, until: float) -> None:
        loop, claimed = asyncio.get_running_loop(), None
        while not self.over.is_set() and (claimed or loop.time() < until):
            if claimed is None and (claimed := await self._clerk.change(self._claim)) is None:
                if not self.over.is_set():
                    await self._beaten.wait()
                continue
            if self.over.is_set():
                return
            number, item = claimed
            row, error = await self._branch(number, item)
            claimed = None
            if row:
                # One transaction ends an item and starts the next, so that a lane is never idle for a poll.
                end = partial(self._end, row, error, loop.time() < until)
                is_recorded, claimed = await self._clerk.change(end)
                if is_recorded and self._on_row:
                    self._on_row(row)

    async def _branch(self, number: int, item: Any) -> tuple[Row | None, Exception | None]:
        if self._template.is_blank(item):
            return Row(number, item, "aborted", "the cells that the prompt names are empty"), None
        branch = Branch(self._runner, self._clerk, f"{self.name}:{next(self._keys)}")
        self._branches[branch] = number
        self._observe(self.job.state)
        try:
            row = await branch.run(number, item, self._template.fill(item))
        finally:
            is_ours = self._branches.pop(branch, None) is not None
        is_abandoned = self.over.is_set() and row.status == "aborted"
        return (row if is_ours and not is_abandoned else None), branch.error

    def _claim(self, state: JobState, now: float) -> tuple[int, Any] | None:
        if self.over.is_set() or (state.has_workers and not self._is_worker):
            return None
        return self.job.claim(state, self.name)

    def _end(
        self, row: Row, error: Exception | None, goes_on: bool, state: JobState, now: float
    ) -> tuple[bool, tuple[int, Any] | None]:
        """Only an item's present holder may record its row, so a worker that was given up for dead adds none."""
        if is_ours := state.holds(self.name, row.number):
            state.crew[self.name].running.remove(row.number)
            self.job.record(state, row)
        if isinstance(error, CapReachedError):
            state.close(str(error))
        elif isinstance(error, ModelError) and error.status != 400 and not row.turns:
            state.model_failures += 1
            if state.model_failures >= MAX_MODEL_FAILURES:
                state.close(f"{MAX_MODEL_FAILURES} branches in a row got no reply. {error}")
        elif row.turns:
            state.model_failures = 0
        return is_ours, self._claim(state, now) if goes_on else None
