"""A run in progress, as its caller holds it."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from abreast.agent.encoding import pack
from abreast.agent.events import AgentEvent
from abreast.agent.failures import ModelError
from abreast.agent.journal import Journal
from abreast.agent.limits import Meter
from abreast.agent.loop import drive
from abreast.agent.run import Run, RunStatus, Step
from abreast.agent.sitting import Sitting
from abreast.agent.tracing import Spans
from abreast.core.calls import Usage
from abreast.core.errors import AbreastError
from abreast.dispatch.threads import in_thread
lazy from abreast.agent.agent import Agent

Listener = Callable[[AgentEvent], None]

_CURRENT: ContextVar[ActiveRun | None] = ContextVar("abreast.current_run", default=None)


def current_run() -> ActiveRun | None:
    """Inside a tool or a hook: the run that it is serving, if an agent is."""
    return _CURRENT.get()


class ActiveRun:
    """Await it for its `Run`, iterate it for its events, or stop it. `run` can be read at any time."""

    def __init__(self, agent: Agent, run: Run, message: str | None, meter: Meter, on_event: Listener | None) -> None:
        self.agent = agent
        self.run = run
        run.status, run.error, run.output = "running", None, None
        self._meter = meter
        self._listener = on_event
        self._journal = Journal(run, agent.store)
        self._spans = Spans.if_wanted(agent.model, run)
        self._sitting: Sitting | None = None
        self._stopped_as: RunStatus | None = None
        self._failure: Exception | None = None
        self._unread: deque[AgentEvent] | None = deque()
        self._changed = asyncio.Event()
        self._has_begun = self._is_iterated = False
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(self._main(message))
        self._task.add_done_callback(lambda _: self._changed.set())

    def stop(self, status: RunStatus = "stopped") -> None:
        """End now, keeping what has finished and giving every call a result. Any thread may call it."""
        if self._stopped_as or self._task.done():
            return
        if asyncio._get_running_loop() is not self._loop:
            self._loop.call_soon_threadsafe(self.stop, status)
            return
        self._stopped_as = status
        if self._sitting:
            self._sitting.stopping = True
        if self._sitting and self._sitting.turn:
            self._sitting.turn.stop()
        elif self._has_begun and asyncio.current_task() is not self._task:
            self._task.cancel()

    def charge(self, usage: Usage, cost: float | None) -> None:
        """Add a sub-agent's spending to this run's bill and limits. Call it on the run's event loop."""
        if self._sitting and not self._task.done():
            self._sitting.add(Step("expense", usage=usage, cost=cost))

    async def billed(self) -> None:
        """Wait until `allowance` is exact: a read may start in mid-reply, before that reply's cost is known."""
        if self._sitting and min(self.allowance()) < math.inf:
            await self._sitting.billed.wait()

    def allowance(self) -> tuple[float, float]:
        """The tokens and dollars that this sitting may still spend. Infinite where it has no limit."""
        return self._meter.allowance()

    def __await__(self) -> Generator[Any, None, Run]:
        if not self._is_iterated:
            self._unread = None  # Nobody will read the events, so none is kept.
        return self._wait().__await__()

    def __aiter__(self) -> AsyncIterator[AgentEvent]:
        self._is_iterated = True
        return self._events()

    async def _events(self) -> AsyncIterator[AgentEvent]:
        unread = self._unread = self._unread or deque()
        while unread or not self._task.done():
            if unread:
                yield unread.popleft()
            else:
                await self._change()
        await self._wait()

    async def _wait(self) -> Run:
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await self._wind_down()
            raise
        self._task.result()
        if self._failure:
            raise self._failure
        return self.run

    async def _change(self) -> None:
        self._changed.clear()
        try:
            await self._changed.wait()
        except asyncio.CancelledError:
            await self._wind_down()
            raise

    async def _wind_down(self) -> None:
        self.stop()
        await asyncio.wait([self._task])

    def _emit(self, event: AgentEvent) -> None:
        if self._spans:
            self._spans.hear(event)
        if self._unread is not None:
            self._unread.append(event)
            self._changed.set()
        if self._listener:
            try:
                self._listener(event)
            except Exception as error:
                self._listener, self._failure = None, self._failure or error
                self.stop()

    async def _main(self, message: str | None) -> None:
        self._has_begun = True
        _CURRENT.set(self)
        seconds = self._meter.limits.seconds
        timer = self._loop.call_later(seconds, self.stop, "timeout") if seconds else None
        with self._spans.sitting() if self._spans else nullcontext():
            try:
                self._sitting = await self._sit_down()
                self._sitting.stopping = self._stopped_as is not None
                self.run.status = await drive(self._sitting, message)
            except asyncio.CancelledError:
                self.run.status = self._stopped_as or "stopped"
            except Exception as error:
                self._failure = self._failure or error
            finally:
                if timer:
                    timer.cancel()
                self._stopped_as = self._stopped_as or "stopped"  # So that nothing cancels the task as it ends.
                self._sitting = None  # Its copy of the history is freed now, though the caller may keep this.
                self._get_up()

    async def _sit_down(self) -> Sitting:
        agent, run = self.agent, self.run
        if not agent.dispatcher.toolbox.loaded:
            await asyncio.wrap_future(in_thread(lambda: agent.dispatcher.tools))
        if run.steps:
            self._journal.reopen()
        else:
            run.system, run.tools = agent.system, agent.schemas
            self._journal.open(Step("user", run.task, pack([agent.model.user_message(run.task)])), agent.model.keys)
        return Sitting(agent, run, self._journal, self._meter, self._emit, self._spans)

    def _get_up(self) -> None:
        self._note_failure()
        try:
            self._journal.close()
        except AbreastError as error:
            self._failure = self._failure or error
            self._note_failure()

    def _note_failure(self) -> None:
        if (error := self._failure) is not None:
            self.run.status = "failed"
            self.run.error = str(error) if isinstance(error, AbreastError) else repr(error)
            if isinstance(error, ModelError):
                error.run = self.run
