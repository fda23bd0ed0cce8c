"""One call's run: in a task or on a thread, with its timeout and retries."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from abreast.core.calls import Arguments, Output
from abreast.core.errors import ToolError
from abreast.dispatch.outputs import failure_of, output_of
from abreast.dispatch.threads import Inbox, workers

_FIRST_RETRY_SECONDS = 0.1
_log = logging.getLogger("abreast")


class Attempt:
    """One entry into a tool's function. Once given up, it reports nothing but its end."""

    __slots__ = ("_at_end", "_permit", "ended", "given_up", "report", "task")

    def __init__(self, report: Callable[[Output, bool], None]) -> None:
        self.report = report
        self.task: asyncio.Task[None] | None = None
        self.given_up = self.ended = False
        self._permit = [True]
        self._at_end: Callable[[], None] | None = None

    def _take_permit(self) -> bool:
        """The worker and whoever gives up both try; popping is atomic, so exactly one succeeds."""
        try:
            return self._permit.pop()
        except IndexError:
            return False

    def give_up(self) -> bool:
        """Returns whether the function had been entered."""
        self.given_up = True
        if self.task:
            self.task.cancel()
        if self._take_permit():
            self.ended = True
            return False
        return True

    def when_ended(self, callback: Callable[[], None]) -> None:
        """The callback may come from any thread, and twice."""
        self._at_end = callback
        if self.ended:
            callback()

    def _end(self) -> None:
        self.ended = True
        if self._at_end:
            self._at_end()

    def _land(self, output: Output, crashed: bool) -> None:
        if not self.given_up:
            self.report(output, crashed)

    async def in_task(self, function: Callable[..., Awaitable[Any]], arguments: Arguments, new: bool = True) -> None:
        if new and not self._take_permit():
            return
        try:
            output, crashed = output_of(await function(**arguments)), False
        except KeyboardInterrupt, GeneratorExit:
            raise
        except BaseException as error:  # A tool's own CancelledError or SystemExit fails only its call.
            output, crashed = _failure(error)
        finally:
            self._end()
        if not self.given_up:
            self.task = None  # Frees it without the cycle collector.
        self._land(output, crashed)

    def on_thread(self, function: Callable[..., Any], arguments: Arguments, context: Context, inbox: Inbox) -> None:
        if not self._take_permit():
            return
        try:
            value = context.run(function, **arguments)
            if not isinstance(value, str) and inspect.isawaitable(value):
                inbox.post(partial(self._follow, value, context))
                return
            output, crashed = output_of(value), False
        except BaseException as error:
            output, crashed = _failure(error)
        inbox.post(partial(self._land, output, crashed))
        self._end()

    def _follow(self, awaitable: Awaitable[Any], context: Context) -> None:
        """A plain function, such as a lambda, has returned something to await."""
        self.task = asyncio.get_running_loop().create_task(self.in_task(lambda: awaitable, {}, False), context=context)
        self.task.add_done_callback(lambda task: self._end())
        if self.given_up:
            self.task.cancel()


def _failure(error: BaseException) -> tuple[Output, bool]:
    crashed = not isinstance(error, ToolError)
    if crashed:
        _log.debug("A tool raised", exc_info=error)
    return failure_of(error), crashed


class Deadlines:
    """A turn's timeouts, on one timer: nearly all calls end in time, and a timer each would cost more than the call."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._due: dict[Run, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def set(self, run: Run, seconds: float) -> None:
        due = self._due[run] = self._loop.time() + seconds
        if due < self._next:
            self._arm(due)

    def clear(self, run: Run) -> None:
        self._due.pop(run, None)

    def close(self) -> None:
        self._arm(math.inf)

    def _arm(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next = due
        self._timer = self._loop.call_at(due, self._ring, due) if due < math.inf else None

    def _ring(self, due: float) -> None:
        now = max(due, self._loop.time())
        for run in list(self._due):
            if self._due.get(run, math.inf) <= now:
                del self._due[run]
                run.time_is_up()
        self._arm(min(self._due.values(), default=math.inf))


@dataclass(slots=True, eq=False)
class Run:
    """Calls `done` once with the outcome, unless it is stopped first. `left_running` gets each attempt given up."""

    function: Callable[..., Any]
    arguments: Arguments
    is_async: bool
    context: Context
    inbox: Inbox
    deadlines: Deadlines
    timeout: float
    retries: int
    writes: bool
    limited: bool
    """Its tool has a limit, which a retry would pass while the attempt before it still runs."""
    done: Callable[[Output], None]
    left_running: Callable[[Attempt], None]
    _tries: int = 0
    _attempt: Attempt | None = None
    _timed_out: Attempt | None = None

    def begin(self) -> None:
        self._tries += 1
        attempt = self._attempt = Attempt(self._landed)
        context = self.context.copy() if self.retries else self.context
        if self.is_async:
            attempt.task = self.inbox.loop.create_task(attempt.in_task(self.function, self.arguments), context=context)
        else:
            workers.submit(partial(attempt.on_thread, self.function, self.arguments, context, self.inbox))
        self.deadlines.set(self, self.timeout)

    def stop(self) -> bool:
        """Give up. Returns whether the tool had been entered."""
        self.deadlines.clear(self)
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return True
        entered = attempt.give_up()
        if attempt.task or not attempt.ended:
            self.left_running(attempt)
        return entered or self._tries > 1

    def time_is_up(self) -> None:
        attempt = self._attempt
        text = f"Timed out after {self.timeout:g} s."
        if attempt is None:  # The pause before a retry has passed.
            if self.limited and self._timed_out and not self._timed_out.ended:
                return self.done(Output(text, "error"))
            return self.begin()
        self.inbox.deliver()  # A result that is already on its way is not late.
        if attempt is not self._attempt:
            return None
        self.stop()
        self._timed_out = attempt
        if self.writes:
            text += " It may have taken effect, or may yet: check before trying again."
        return self._landed(Output(text, "interrupted" if self.writes else "error", lingers=self.writes), True)

    def _landed(self, output: Output, crashed: bool) -> None:
        self._attempt = None
        if crashed and self._tries <= self.retries:
            self.deadlines.set(self, _FIRST_RETRY_SECONDS * 2 ** (self._tries - 1))
        else:
            self.deadlines.clear(self)
            self.done(output)
