"""Makes a process's changes to a job, on one thread and in batches."""

import asyncio
from collections.abc import Callable
from typing import Any

from abreast.dispatch.threads import in_thread
from abreast.fanout.job import Job
from abreast.fanout.ledger import Ledger
from abreast.fanout.state import JobState

type Change[T] = Callable[[JobState, float], T]


class Clerk:
    """Changes that arrive while one transaction runs share the next, so a busy process needs no more of them."""

    def __init__(self, job: Job, observe: Callable[[JobState], None]) -> None:
        self.queue = asyncio.Lock()
        self.failure: Exception | None = None
        """Once a transaction has failed, this process cannot tell what it holds, and makes no more."""
        self._job = job
        self._observe = observe
        self._waiting: list[tuple[Change[Any], asyncio.Future[Any] | None]] = []
        self._is_due = False
        self._writer: asyncio.Task[None] | None = None

    async def change[T](self, change: Change[T]) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        self._is_due = True
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return await done

    async def enter[T](self, entry: Callable[[Ledger, float], T]) -> T:
        return await self.change(lambda state, now: entry(state.ledger, now))

    def note(self, entry: Callable[[Ledger, float], object]) -> None:
        self._waiting.append((lambda state, now: entry(state.ledger, now), None))

    async def _write(self) -> None:
        while self._is_due:
            batch, self._waiting, self._is_due = self._waiting, [], False
            answers: list[Any] = []
            if not self.failure:
                try:
                    answers = await asyncio.wrap_future(in_thread(self._commit, [change for change, _ in batch]))
                    self._observe(self._job.state)
                except Exception as error:
                    self.failure = error
            for place, (_, done) in enumerate(batch):
                if done is None or done.done():
                    continue
                if self.failure:
                    done.set_exception(self.failure)
                else:
                    done.set_result(answers[place])

    def _commit(self, changes: list[Change[Any]]) -> list[Any]:
        with self._job.changing() as (state, now):
            return [change(state, now) for change in changes]
