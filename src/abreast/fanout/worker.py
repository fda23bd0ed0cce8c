"""A process that works on whatever jobs are open in a store."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, partial

from abreast.agent.model import Model
from abreast.core.errors import AbreastError
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.threads import in_thread
from abreast.fanout.database import Location, open_database
from abreast.fanout.job import Job
from abreast.fanout.shift import OnRow, Shift
from abreast.fanout.state import JobState
lazy from abreast.fanout.placement import Placement

LANE_SECONDS = 30.0
"""After this long a lane goes to the back of the queue, so that other jobs and new workers get their share."""

_LOOK_EVERY = 0.25
_RETRY_AFTER = 5.0

Equip = Callable[[Job], AbstractContextManager[tuple[Model, Dispatcher]]]
"""Gives the model and the tools for a job, or raises `AbreastError`."""


async def _off_loop[T](work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_thread(work))


class Worker:
    """`capacity` is the most branches on this worker at once."""

    def __init__(
        self,
        store: Location,
        equip: Equip,
        *,
        capacity: int,
        say: Callable[[str], None],
        on_row: OnRow | None = None,
    ) -> None:
        self._store = store
        self._database = open_database(store)
        self._equip = equip
        self._capacity = capacity
        self._say = say
        self._on_row = on_row
        self._name = os.urandom(6).hex()
        self._engagements: dict[str, asyncio.Task[None]] = {}
        self._shifts: dict[str, Shift] = {}
        self._complaints: dict[str, str] = {}
        self._passed_over: set[str] = set()

    async def run(self, *, until_idle: bool = False) -> int:
        """Work until cancelled. With `until_idle`, return how many jobs are open once it can serve none of them."""
        await _off_loop(self._open_jobs)  # So that a wrong store is reported before DBOS retries it.
        start = partial(Placement, self._database, self._name, self._capacity, self._lane, asyncio.get_running_loop())
        placement = await _off_loop(start)
        self._say(f"Waiting for jobs in {self._database.name}.")
        try:
            while True:
                try:
                    jobs = await _off_loop(self._open_jobs)
                    if until_idle and not jobs.keys() - self._passed_over - self._complaints.keys():
                        return len(jobs.keys() - self._passed_over)
                    self._engage_in(jobs)
                    await _off_loop(partial(placement.tend, self._lanes_wanted(), cache(self._living)))
                    self._complaints.pop("", None)
                except Exception as error:  # The database may come back, and a worker is meant to be left alone.
                    self._complain("", str(error) if isinstance(error, AbreastError) else type(error).__name__)
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            for task in self._engagements.values():
                task.cancel()
            await asyncio.gather(*self._engagements.values(), return_exceptions=True)
            await _off_loop(placement.close)
            self._database.close()

    def _open_jobs(self) -> dict[str, None]:
        return dict.fromkeys(id for (id,) in self._database.run("SELECT job FROM fanout_states WHERE is_open = 1"))

    def _living(self, id: str) -> set[str]:
        """A shift's name starts with its worker's."""
        states = self._database.run("SELECT state FROM fanout_states WHERE job = ? AND is_open = 1", id)
        return {name[: len(self._name)] for (text,) in states for name in JobState.from_json(text).crew}

    def _lanes_wanted(self) -> dict[str, int]:
        jobs = [shift.job for shift in self._shifts.values()]
        return {job.id: min(job.spec.caps.concurrency, job.state.unfinished) for job in jobs}

    def _engage_in(self, jobs: dict[str, None]) -> None:
        self._engagements = {id: task for id, task in self._engagements.items() if not task.done()}
        self._passed_over.intersection_update(jobs)
        for id in jobs:
            if id not in self._engagements and id not in self._passed_over:
                self._engagements[id] = asyncio.create_task(self._engage(id))

    async def _engage(self, id: str) -> None:
        try:
            with ExitStack() as stack:
                job = stack.enter_context(await _off_loop(partial(Job.open, id, self._store)))
                if not job.spec.for_workers:
                    return self._passed_over.add(id)
                model, dispatcher = await _off_loop(partial(stack.enter_context, self._equip(job)))
                make = partial(Shift, job, model, dispatcher, name=self._name, is_worker=True, on_row=self._on_row)
                shift = self._shifts[id] = await _off_loop(make)
                stack.callback(self._shifts.pop, id)
                self._complaints.pop(id, None)
                self._say(f"Working on job {id}.")
                await shift.run()
        except Exception as error:
            self._complain(id, f"Cannot work on job {id}. {error}")
            await asyncio.sleep(_RETRY_AFTER)
        return None

    def _complain(self, about: str, complaint: str) -> None:
        if self._complaints.get(about) != complaint:
            self._say(complaint)
        self._complaints[about] = complaint

    async def _lane(self, id: str) -> None:
        """A lane that this worker cannot run yet ends after a moment, and is then placed anew."""
        if (shift := self._shifts.get(id)) and not shift.over.is_set():
            with suppress(Exception):  # The shift reports it.
                await shift.add_lane(LANE_SECONDS)
        elif id in self._engagements:
            await asyncio.sleep(_LOOK_EVERY)
