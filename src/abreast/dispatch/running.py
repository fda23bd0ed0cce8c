"""One call's run: in a task or on a thread, with its timeout and retries."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Callable
from contextvars import Context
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

    async def in_task(self, function: Callable[..., Awaitable[Any]], arguments: Arguments) -> None:
        if self._take_permit():
            await self._await(partial(function, **arguments))

    async def _await(self, begin: Callable[[], Awaitable[Any]]) -> None:
        try:
            output, crashed = output_of(await begin()), False
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # A tool's own CancelledError or SystemExit fails only its call.
            output, crashed = _failure(error)
        finally:
            self._end()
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
        self.task = asyncio.get_running_loop().create_task(self._await(lambda: awaitable), context=context)
        self.task.add_done_callback(lambda task: self._end())
        if self.given_up:
            self.task.cancel()


def _failure(error: BaseException) -> tuple[Output, bool]:
    crashed = not isinstance(error, ToolError)
    if crashed:
        _log.debug("A tool raised", exc_info=error)
    return failure_of(error), crashed


class Run:
    """Calls `done` once with the outcome, unless it is stopped first. `left_running` gets each attempt given up."""

    __slots__ = (
        "_arguments",
        "_attempt",
        "_context",
        "_done",
        "_function",
        "_inbox",
        "_is_async",
        "_left_running",
        "_loop",
        "_retries",
        "_timeout",
        "_timer",
        "_tries",
        "_writes",
    )  # fmt: skip

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        *,
        is_async: bool,
        context: Context,
        inbox: Inbox,
        timeout: float,
        retries: int,
        writes: bool,
        done: Callable[[Output], None],
        left_running: Callable[[Attempt], None],
    ) -> None:
        self._function = function
        self._is_async = is_async
        self._arguments = arguments
        self._context = context
        self._inbox = inbox
        self._timeout = timeout
        self._retries = retries
        self._writes = writes
        self._done = done
        self._left_running = left_running
        self._loop = asyncio.get_running_loop()
        self._tries = 0
        self._timer: asyncio.TimerHandle | None = None
        self._attempt: Attempt | None = None
        self._try()

    def stop(self) -> bool:
        """Give up. Returns whether the tool had been entered."""
        if self._timer:
            self._timer.cancel()
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return True
        entered = attempt.give_up()
        if attempt.task or not attempt.ended:
            self._left_running(attempt)
        return entered or self._tries > 1

    def _try(self) -> None:
        self._tries += 1
        attempt = self._attempt = Attempt(self._landed)
        context = self._context.copy() if self._retries else self._context
        function = self._function
        if self._is_async:
            attempt.task = self._loop.create_task(attempt.in_task(function, self._arguments), context=context)
        else:
            workers.submit(partial(attempt.on_thread, function, self._arguments, context, self._inbox))
        if self._timeout < math.inf:
            self._timer = self._loop.call_later(self._timeout, self._time_out)

    def _time_out(self) -> None:
        attempt = self._attempt
        self._inbox.deliver()  # A result that is already on its way is not late.
        if attempt is not self._attempt:
            return
        self.stop()
        text = f"Timed out after {self._timeout:g} s."
        if self._writes:
            text += " It may have taken effect, or may yet: check before trying again."
        self._landed(Output(text, "interrupted" if self._writes else "error", lingers=self._writes), True)

    def _landed(self, output: Output, crashed: bool) -> None:
        if self._timer:
            self._timer.cancel()
        self._attempt = None
        if crashed and self._tries <= self._retries:
            self._timer = self._loop.call_later(_FIRST_RETRY_SECONDS * 2 ** (self._tries - 1), self._try)
        else:
            self._done(output)
