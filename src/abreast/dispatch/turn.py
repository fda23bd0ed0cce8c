"""A running turn: the model's reply comes in, and messages for the history go out."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from dataclasses import replace
from typing import Any

from abreast import wire
from abreast.core.calls import Call, Result, Usage
from abreast.core.errors import ProviderError
from abreast.core.events import Event, Replied, TextDelta
from abreast.dispatch.admission import Admitted
from abreast.dispatch.batches import Step, Unpacked, Unpacker
from abreast.dispatch.budget import Budget, fit
from abreast.dispatch.executor import Executor
from abreast.dispatch.hooks import withheld
from abreast.dispatch.linking import admit_link
from abreast.dispatch.outputs import describe_error
from abreast.dispatch.previews import well_formed
from abreast.dispatch.scope import Scope
from abreast.dispatch.streams import Events, close, drain
from abreast.dispatch.threads import in_thread
from abreast.dispatch.waits import Wait
from abreast.wire.reply import FormatName, Message, Reply, StopReason

CLEAN_UP_SECONDS = 0.5
"""How long a turn waits for the async tools that it has cancelled."""

_BAD_ENDINGS = {
    "length": "the reply was cut off by the token limit, so none of its side effects ran. Ask again, for less at once",
    "refusal": "the reply ended in a refusal, so none of its side effects ran",
    "error": "the reply broke off or failed, so none of its side effects ran. Ask again",
}


class Turn:
    """Await it for its results, iterate it for its events, or stop it."""

    def __init__(
        self,
        scope: Scope,
        source: Reply | Events,
        format: FormatName | None,
        on_event: Callable[[Event], None] | None,
        known: Mapping[int, Result] | None,
    ) -> None:
        self.results: list[Result] = []
        """One for each call, in order, once the turn is over."""
        self.notes: list[str] = []
        """Text to go out with the last result. A listener may add to it."""
        self.elapsed = 0.0
        self.done = False
        self._scope = scope
        self._dispatcher = scope.dispatcher
        self._listener = on_event
        self._executor = Executor(scope, self._emit, self._conclude, known)
        self._whole = source if isinstance(source, Reply) else None
        self._assembler = None if self._whole else wire.Assembler(format)
        self._streamed: list[tuple[object, ...]] = []
        self._unpacked: Unpacked | None = None
        self._answers: list[Message] = []
        self._events: list[Event] = []
        self._changed = asyncio.Event()
        self._over = asyncio.Event()
        self._failure: BaseException | None = None
        self._stopping = self._taking_reply = self._reading = False
        self._alive: asyncio.Future[None] = scope.loop.create_future()
        """The reader waits on it to the end, so that a loop that shuts down, cancelling every task, stops the turn."""
        scope.fail = self._fail
        self._reader = scope.loop.create_task(self._read(source))
        scope.own(self._reader)

    @property
    def budget(self) -> Budget:
        """A listener may replace it, until the last call has finished."""
        return self._scope.budget

    @budget.setter
    def budget(self, budget: Budget) -> None:
        self._scope.budget = budget

    @property
    def reply(self) -> Reply | None:
        """The model's reply, once it has ended."""
        return self._unpacked.reply if self._unpacked else None

    @property
    def calls(self) -> list[Call]:
        return [slot.call for slot in self._executor.slots]

    @property
    def text(self) -> str:
        return self.reply.text if self.reply else "".join(e.text for e in self._events if isinstance(e, TextDelta))

    @property
    def usage(self) -> Usage:
        return self.reply.usage if self.reply else Usage()

    @property
    def stop_reason(self) -> StopReason | None:
        return "stopped" if self._stopping else self.reply.stop_reason if self.reply else None

    @property
    def error(self) -> str | None:
        return self.reply.error if self.reply else None

    @property
    def messages(self) -> list[Message]:
        """The assistant's message, then the results. Whenever it is read, it is a history that the provider accepts."""
        if self._unpacked is None:
            return []
        if self.done:
            return self._unpacked.reply.messages + self._answers
        text = "No result yet when this was recorded. The call may have run."
        so_far = [s.result or Result(s.call.id, s.call.name, "interrupted", text) for s in self._executor.slots]
        return self._unpacked.reply.messages + self._render(so_far)[1]

    def waits(self, position: int) -> list[Wait]:
        """The earlier calls that a call had to wait for, and why."""
        return self._executor.ordering.waits(position)

    def stop(self) -> None:
        """Start nothing more, keep the finished results, and give up the rest. Any thread may call it."""
        if self.done or self._stopping:
            return
        self._executor.start_nothing_more()
        if asyncio._get_running_loop() is not self._scope.loop:
            self._scope.inbox.post(self.stop)
            return
        self._stopping = True
        if self._reading:
            self._reader.cancel()
        if not self._taking_reply:
            self._wind_down()

    def __await__(self) -> Generator[Any, None, Turn]:
        return self._wait().__await__()

    async def __aiter__(self) -> AsyncIterator[Event]:
        seen = 0
        while seen < len(self._events) or not self.done:
            if seen < len(self._events):
                seen += 1
                yield self._events[seen - 1]
            else:
                self._changed.clear()
                await self._stop_if_cancelled(self._changed)
        await self

    async def _wait(self) -> Turn:
        await self._stop_if_cancelled(self._over)
        await self._clean_up()
        if self._failure:
            raise self._failure
        return self

    async def _stop_if_cancelled(self, event: asyncio.Event) -> None:
        try:
            await event.wait()
        except asyncio.CancelledError:
            self.stop()
            await self._clean_up()
            raise

    async def _clean_up(self) -> None:
        deadline = self._scope.loop.time() + CLEAN_UP_SECONDS
        while (tasks := {t for t in self._scope.tasks if not t.done()}) and self._scope.loop.time() < deadline:
            await asyncio.wait(tasks, timeout=deadline - self._scope.loop.time())

    async def _read(self, source: Reply | Events) -> None:
        try:
            await self._take_in(source)
            self._take_reply()
            await self._alive
        except asyncio.CancelledError:
            self.stop()
            raise
        except Exception as error:
            self._fail(error)

    async def _take_in(self, source: Reply | Events) -> None:
        toolbox, unread = self._dispatcher.toolbox, None if isinstance(source, Reply) else source
        self._reading = not self._stopping
        try:
            if self._reading and not toolbox.loaded:
                await asyncio.wrap_future(in_thread(lambda: toolbox.tools))
            if self._reading and unread is not None:
                events, unread = unread, None
                try:
                    await drain(events, self._take_event, self._scope.inbox)
                except Exception as error:
                    self._failure = self._failure or error
        finally:
            if unread is not None:
                await close(unread)

    def _take_event(self, event: Any) -> None:
        assert self._assembler is not None
        for piece in () if self._stopping else self._assembler.feed(event):
            if self._stopping:
                return
            if isinstance(piece, str):
                self._emit(TextDelta(piece))
            elif self._assembler.format:
                self._take_call(piece, self._assembler.format)

    def _take_call(self, call: Call, format: FormatName) -> None:
        try:
            for step in self._dispatcher.unpacker.steps(call, format, len(self._streamed)):
                if not self._stopping:
                    self._streamed.append(_identity(step))
                    self._submit(step)
            self._executor.pump()
        except Exception as error:
            self._fail(error)

    def _submit(self, step: Step) -> None:
        prepared = None
        if self._stopping and not self._dispatcher.toolbox.loaded:
            prepared = Admitted(step.call, None, {})
        elif step.link:
            prepared = admit_link(step.call, step.link, self._executor)
        self._executor.submit(step.call, prepared, step.convoy)

    def _take_reply(self) -> None:
        if self._unpacked or self._taking_reply:
            return
        self._taking_reply = True
        error = describe_error(self._failure) if self._failure else None
        reply = self._assembler.finish(error) if self._assembler else self._whole
        assert reply is not None
        if self._whole and reply.text:
            self._emit(TextDelta(reply.text))
        if reply.stop_reason == "error" and not (reply.calls or self._stopping or self._failure):
            # With no result to carry the news, a loop would take the reply for a final answer.
            self._failure = ProviderError(f"The model's reply failed: {reply.error or 'it broke off'}")
        unpacker = self._dispatcher.unpacker
        if not self._dispatcher.toolbox.loaded:  # Stopped while its servers start.
            unpacker = Unpacker(self._dispatcher.toolbox.without_sources(), self._dispatcher.max_batch)
        unpacked = unpacker.unpack(reply)
        self._reconcile(unpacked.steps)
        self._unpacked = unpacked
        self._emit(Replied(unpacked.reply.messages, self.calls))
        self._taking_reply = False
        if self._stopping:
            self._wind_down()
        else:
            self._executor.open(None if reply.ended_properly and not error else _bad_ending(reply))

    def _reconcile(self, steps: list[Step]) -> None:
        """Keep the streamed calls that the final reply bears out, and submit the rest afresh."""
        kept = 0
        for streamed, step, slot in zip(self._streamed, steps, self._executor.slots, strict=False):
            if streamed != _identity(step):
                break
            slot.call.id = step.call.id
            if slot.result:
                slot.result.id = slot.call.id
            kept += 1
        for slot in self._executor.slots[kept : kept + 1] + self._executor.slots[kept - 1 : kept]:
            if slot.convoy and len(self._streamed) > kept:
                kept = min(kept, slot.convoy.first)  # A convoy is kept whole or not at all.
        self._executor.retract(kept)
        for step in steps[kept:]:
            self._submit(step)

    def _wind_down(self) -> None:
        try:
            if self._unpacked is None:
                return self._take_reply()
        except Exception as error:
            self._failure = self._failure or error
        self._executor.stop()
        return self._conclude()

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping = self._taking_reply = False
        self.stop()

    def _conclude(self) -> None:
        if self.done or self._executor.unfinished:
            return
        self.results = [slot.result for slot in self._executor.slots if slot.result]
        try:
            if self.results and self._unpacked:
                self._answer()
        except Exception as error:
            self._failure = self._failure or error
            self._unpacked = None  # No messages at all are a valid history. Calls without results are not.
        self.done = True
        self._scope.deadlines.close()
        self._scope.fail = None
        self._executor.close()
        self.elapsed = self._scope.loop.time() - self._scope.began
        if not self._alive.done():
            self._alive.set_result(None)
        self._over.set()
        self._changed.set()

    def _answer(self) -> None:
        try:
            for notices in self._dispatcher.toolbox.notifiers:
                self.notes += notices(self._scope.conversation)
            self.results, self._answers = self._render(self.results)
        except Exception as error:
            self._failure = self._failure or error
            self.notes.clear()
            self._answers = self._render([withheld(result, "it could not be sent") for result in self.results])[1]

    def _render(self, results: list[Result]) -> tuple[list[Result], list[Message]]:
        assert self._unpacked is not None
        notes = well_formed("".join(f"\n\n[{note}]" for note in self.notes))
        reserve = len(notes) + self._unpacked.heading_room()
        fitted = fit(results, self.budget, self._dispatcher.spills, self._scope.conversation, reserve)
        if notes and fitted:
            fitted = [*fitted[:-1], replace(fitted[-1], text=fitted[-1].text + notes)]
        reply = self._unpacked.reply
        return fitted, wire.render(reply, self._unpacked.answers(fitted)) if reply.messages and fitted else []

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        if not self._changed.is_set():
            self._changed.set()
        if self._listener:
            try:
                self._listener(event)
            except (Exception, asyncio.CancelledError) as error:
                self._listener = None
                self._failure = self._failure or error
                self.stop()
        if self._alive.cancelled():
            self.stop()


def _identity(step: Step) -> tuple[object, ...]:
    return step.call.name, repr(step.call.arguments), step.call.problem, step.link, step.convoy is None


def _bad_ending(reply: Reply) -> str:
    return _BAD_ENDINGS.get(reply.stop_reason, _BAD_ENDINGS["error"])
