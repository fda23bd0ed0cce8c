"""Takes each of a turn's calls from its arrival to its one result."""

import asyncio
import copy
import heapq
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from abreast.core.calls import Call, Output, Result
from abreast.core.events import CallDiscarded, CallFinished, CallProgress, CallStarted, Event
from abreast.core.schedule import Claim
from abreast.dispatch import hooks
from abreast.dispatch.admission import Admitted, admit, denied, not_run, only_reads, skipped
from abreast.dispatch.context import CURRENT, CallContext
from abreast.dispatch.convoys import Convoy
from abreast.dispatch.ordering import Ordering
from abreast.dispatch.running import Attempt, Run
from abreast.dispatch.scope import Scope, Slot
from abreast.dispatch.shared import Lingering, Ticket

_STOPPED = "the turn was stopped"
_WIND_DOWN_SECONDS = 0.25
"""How long other calls wait for a cancelled task before they are skipped. A turn's clean-up outlasts it."""


class Executor:
    """A state machine driven by callbacks on one loop. Until `open` is called, only safe reads start."""

    def __init__(
        self,
        scope: Scope,
        emit: Callable[[Event], None] | None,
        on_idle: Callable[[], None],
        known: Mapping[int, Result] | None = None,
        reads_only: bool = False,
    ) -> None:
        self.scope = scope
        self.ordering = Ordering()
        self.slots: list[Slot] = []
        self.children: list[Executor] = []
        self.unfinished = 0
        self.stopped = False
        self._dispatcher = scope.dispatcher
        self._emit = emit
        self._on_idle = on_idle
        self._known = known or {}
        self._reads_only = reads_only
        self._context = copy_context()
        outer = CURRENT.get()
        self._ancestors = outer.tickets if outer else ()
        self._scheduled = 0
        self._ready: list[int] = []
        self._held: list[int] | None = []
        self._bar: str | None = None
        self._pumping = False
        self._watchers: dict[int, list[asyncio.Future[Result]]] = {}

    def submit(self, call: Call, prepared: Admitted | None = None, convoy: Convoy | None = None) -> None:
        """Add the turn's next call. Follow one or more of these with `pump`."""
        call.position, call.conversation = len(self.slots), self.scope.conversation
        slot = Slot(call, prepared or self._admit(call), prepared is not None, convoy)
        self.slots.append(slot)
        self.unfinished += 1
        hook = self._dispatcher.pre_tool_call
        if hook and not (self.stopped or prepared or slot.admitted.refusal or call.position in self._known):
            call.arguments = copy.deepcopy(call.arguments)
            self._when_answered(slot, hooks.consult(hook, call), self._screened)
        else:
            self._settle(slot)

    def open(self, bar: str | None = None) -> None:
        """The reply has ended. With `bar`, a reason why it ended badly, only safe reads will run."""
        self._bar = bar
        self._enqueue(self._held or ())
        self._held = None
        self.pump()

    def retract(self, first: int) -> None:
        """Forget the calls from this position on. Only possible before `open`."""
        gone = self.slots[first:]
        del self.slots[first:]
        for slot in gone:
            self.unfinished -= slot.result is None
            self._halt(slot)
            slot.result = Result(slot.call.id, slot.call.name, "skipped", "")
            if self._emit:
                self._emit(CallDiscarded(slot.call))
        self.ordering.forget(slot.call.position for slot in gone)
        self._scheduled = min(self._scheduled, first)
        self._held = [position for position in self._held or () if position < first]
        self._ready = sorted(position for position in self._ready if position < first)

    def start_nothing_more(self) -> None:
        """Any thread may call it."""
        self.stopped = True
        for child in self.children:
            child.stopped = True

    def stop(self) -> None:
        """Give every unfinished call its result now."""
        self.start_nothing_more()
        self.scope.inbox.deliver()
        for child in self.children:
            child.stop()
        for slot in self.slots:
            if slot.result is not None:
                continue
            entered = self._halt(slot)
            if known := self._known.get(slot.call.position):
                result = known
            elif slot.unscreened:
                result = hooks.withheld(slot.unscreened, f"{_STOPPED} before post_tool_call had passed it")
            elif entered:
                text = f"Interrupted: {_STOPPED} while this call ran."
                warning = " It may have taken effect: check before trying again." if slot.call.effects.writes else ""
                result = self._result(slot, Output(text + warning, "interrupted"))
            else:
                result = self._result(slot, slot.admitted.refusal or skipped(self._bar or _STOPPED))
            self._finish(slot, result)

    def close(self) -> None:
        """Let go of the turn, so that its memory is freed as soon as its user is done with it."""
        self._emit, self._on_idle = None, lambda: None
        self.scope.lanes.close()

    async def result_of(self, position: int) -> Result:
        if (result := self.slots[position].result) is not None:
            return result
        future: asyncio.Future[Result] = self.scope.loop.create_future()
        self._watchers.setdefault(position, []).append(future)
        return await future

    def pump(self) -> None:
        """Take every call as far as it can go now."""
        if self._pumping:
            return
        self._pumping = True
        lanes = self.scope.lanes
        try:
            while True:
                if self._ready and not self.stopped:
                    self._advance(self.slots[heapq.heappop(self._ready)])
                elif lanes.queue and lanes.free:
                    if place := lanes.next():
                        _, _, executor, slot = place
                        executor._claim(slot, executor.ordering.claim(slot.call.position))
                else:
                    break
        finally:
            self._pumping = False
        if not self.unfinished and self._held is None:
            self._on_idle()

    def _resume(self, step: Callable[..., None], *args: Any) -> None:
        """The way in for every callback, which may come in a tool's context or in none."""
        run = self._context.copy().run
        try:
            run(step, *args)
            run(self.pump)
        except Exception as error:
            if self.scope.fail:
                self.scope.fail(error)

    def _enqueue(self, positions: Sequence[int]) -> None:
        for position in positions:
            heapq.heappush(self._ready, position)

    def _when_answered(self, slot: Slot, answer: Any, then: Callable[[Slot, Any], None]) -> None:
        if not hooks.is_pending(answer):
            return then(slot, answer)

        def answered(task: asyncio.Task[Any]) -> None:
            outcome = asyncio.CancelledError() if task.cancelled() else task.exception() or task.result()
            if slot.result is None:
                slot.pending = None
                self._resume(then, slot, outcome)

        coroutine = answer if asyncio.iscoroutine(answer) else _awaited(answer)
        slot.pending = self.scope.loop.create_task(coroutine, context=self._context.copy())
        slot.pending.add_done_callback(answered)
        if slot.result is not None:  # The hook itself has stopped the turn.
            slot.pending.cancel()
        return self.scope.own(slot.pending)

    def _admit(self, call: Call) -> Admitted:
        dispatcher = self._dispatcher
        admitted = admit(call, dispatcher.toolbox)
        if dispatcher.pre_tool_call or dispatcher.approve or dispatcher.post_tool_call or dispatcher.divert:
            admitted.show_as_validated()
        return admitted

    def _screened(self, slot: Slot, verdict: object) -> None:
        if why := hooks.denial(verdict):
            slot.admitted.refuse(denied(why))
        else:
            if isinstance(verdict, dict):
                slot.call.arguments = verdict
            slot.admitted = self._admit(slot.call)  # The hook may have edited them in place.
        self._settle(slot)

    def _settle(self, slot: Slot) -> None:
        """Calls join the schedule in order, so none passes one whose effects are not yet known."""
        slot.settled = True
        while self._scheduled < len(self.slots) and (slot := self.slots[self._scheduled]).settled and not self.stopped:
            self._scheduled += 1
            if self.ordering.add(slot.call, slot.admitted.assess, slot.convoy.first if slot.convoy else None):
                heapq.heappush(self._ready, slot.call.position)

    def _advance(self, slot: Slot) -> None:
        """The calls that this one depends on have ended. Answer it, hold it, ask about it, or queue it."""
        call, dispatcher = slot.call, self._dispatcher
        if self._known and call.position in self._known:
            return self._finish(slot, self._known[call.position])
        call.ask = None if slot.prepared else slot.admitted.ask(bool(self.scope.approvals), dispatcher.allow_tools)
        if self._held is not None and not (call.effects.safe and call.ask is None):
            return self._held.append(call.position)
        if answer := self._answer_without_running(slot):
            return self._finish(slot, self._result(slot, answer))
        approvals = self.scope.approvals
        if call.ask and approvals and call.ask != slot.approved and not approvals.granted(call):
            return self._when_answered(slot, approvals.refusal(call, self._needing_approval), self._decided)
        if slot.convoy:
            return self._gather(slot, slot.convoy)
        if slot.prepared:
            return self._claim(slot, self.ordering.claim(call.position))
        return self.scope.lanes.join(self, slot)

    def _answer_without_running(self, slot: Slot) -> Output | None:
        call, divert = slot.call, self._dispatcher.divert
        if slot.admitted.refusal:
            return slot.admitted.refusal
        if self._bar and (call.ask or not call.effects.safe):
            return skipped(self._bar)
        if self._reads_only and not call.effects.safe:
            return not_run(only_reads(call))
        if obstacle := self.ordering.obstacle(call.position):
            return skipped(obstacle)
        if divert and not slot.prepared and (answer := hooks.consult(divert, call)):
            return answer if isinstance(answer, Output) else denied(f"divert gave {answer!r}")
        if call.ask and not self.scope.approvals:
            remedy = f" To allow it: {call.ask.remedy}" if call.ask.remedy else ""
            return denied(f"it needs approval because {call.ask.reason}, and there is nobody to ask.{remedy}")
        return None

    def _needing_approval(self) -> list[Call]:
        waiting = [s for s in self.slots[: self._scheduled] if s.result is None and s.started is None]
        waiting = [s for s in waiting if not (s.prepared or s.call.position in self._known)]
        for slot in waiting:
            slot.call.ask = slot.call.ask or slot.admitted.ask(True, self._dispatcher.allow_tools)
        return [s.call for s in waiting if s.call.ask and not self.ordering.obstacle(s.call.position)]

    def _decided(self, slot: Slot, refusal: str | BaseException | None) -> None:
        if refusal is not None:
            return self._finish(slot, self._result(slot, denied(str(refusal) or "the question was cancelled")))
        slot.approved = slot.call.ask
        return self._enqueue(self.ordering.refresh(slot.call.position))

    def _gather(self, slot: Slot, convoy: Convoy) -> None:
        if not convoy.hear_from(slot):
            return
        for member in list(convoy.aboard):
            if obstacle := self.ordering.obstacle(member.call.position):
                convoy.aboard.remove(member)
                self._finish(member, self._result(member, skipped(obstacle)))
        claims = [self.ordering.claim(member.call.position) for member in convoy.aboard]
        if claims and not self.stopped:
            reads, writes = (key for c in claims for key in c.reads), (key for c in claims for key in c.writes)
            self._claim(convoy.aboard[0], Claim(reads, writes))

    def _claim(self, slot: Slot, claim: Claim) -> None:
        tool = slot.admitted.tool
        assert tool is not None
        slot.ticket = Ticket(slot.call, claim, tool.pool, tool.max_concurrency, self._ancestors, self._wake)
        if self._dispatcher.shared.acquire(slot.ticket):
            self._start_all(slot, slot.ticket)
            self.pump()

    def _wake(self, ticket: Ticket) -> None:
        self.scope.inbox.post(partial(self._resume, self._claimed_late, ticket))

    def _claimed_late(self, ticket: Ticket) -> None:
        """Another turn has had its go, and may have changed what this call's paths mean."""
        slot = self.slots[ticket.call.position] if ticket.call.position < len(self.slots) else None
        if slot is None or slot.ticket is not ticket or self.stopped:
            return
        if slot.convoy:
            self._start_all(slot, ticket)
            return
        position = slot.call.position
        ready = self.ordering.refresh(position)
        ask = slot.admitted.ask(bool(self.scope.approvals), self._dispatcher.allow_tools)
        same = self.ordering.claim(position) is ticket.claim and ask == slot.call.ask
        if same and position in ready and not slot.admitted.refusal:
            ready.remove(position)
            self._start(slot, ticket)
        else:
            self._let_go(slot)
        self._enqueue(ready)

    def _start_all(self, slot: Slot, ticket: Ticket) -> None:
        for member in slot.convoy.aboard if slot.convoy else (slot,):
            if not self.stopped:
                self._start(member, ticket)

    def _start(self, slot: Slot, ticket: Ticket) -> None:
        call, tool, dispatcher = slot.call, slot.admitted.tool, self._dispatcher
        assert tool is not None
        if ticket.refusal:
            return self._finish(slot, self._result(slot, skipped(ticket.refusal)))
        slot.started = self.scope.loop.time() - self.scope.began
        if self._emit:
            self._emit(CallStarted(call, slot.started))
            if self.stopped:
                return None
        context = self._context.copy()
        tickets = (*self._ancestors, ticket)
        context.run(CURRENT.set, CallContext(call, dispatcher, self.scope.budget, tickets, self._report))
        retries = dispatcher.retries if tool.retries is None else tool.retries
        slot.run = Run(
            partial(slot.convoy.ride, slot, self.scope) if slot.convoy else tool.function,
            {} if slot.convoy else slot.admitted.arguments,
            tool.is_async or slot.convoy is not None,
            context,
            self.scope.inbox,
            self.scope.deadlines,
            tool.timeout or dispatcher.timeout,
            retries if call.effects.safe and not slot.convoy else 0,
            bool(call.effects.writes),
            bool(tool.max_concurrency),
            partial(self._resume, self._ran, slot),
            partial(self._left_running, ticket),
        )
        return slot.run.begin()

    def _report(self, call: Call, message: str) -> None:
        if asyncio._get_running_loop() is not self.scope.loop:
            self.scope.inbox.post(partial(self._report, call, message))
        elif self._emit and any(s.call is call and s.run for s in self.slots[call.position : call.position + 1]):
            self._emit(CallProgress(call, message))

    def _left_running(self, ticket: Ticket, attempt: Attempt) -> None:
        if attempt.task:
            self.scope.own(attempt.task)
        call = ticket.call
        if not attempt.ended and (call.effects.writes or ticket.limit):
            work = Lingering(f"an earlier call to {call.name}", ticket.claim, call.conversation, ticket.pool)
            work.winding_down = attempt.task is not None
            attempt.when_ended(self._dispatcher.shared.linger(work))
            if attempt.task:
                self.scope.loop.call_later(_WIND_DOWN_SECONDS, self._dispatcher.shared.stop_waiting_for, work)

    def _ran(self, slot: Slot, output: Output) -> None:
        slot.run = None
        self._let_go(slot)
        result = self._result(slot, output)
        hook = self._dispatcher.post_tool_call
        if hook and not slot.prepared:
            slot.unscreened = result
            answer = hooks.consult(hook, slot.call, (shown := replace(result)))
            self._when_answered(slot, answer, partial(self._revised, result, shown))
        else:
            self._finish(slot, result)

    def _revised(self, result: Result, shown: Result, slot: Slot, revision: object) -> None:
        self._finish(slot, hooks.revised(result, shown if revision is None else revision))

    def _result(self, slot: Slot, output: Output) -> Result:
        call, now = slot.call, self.scope.loop.time() - self.scope.began
        started = now if slot.started is None or output.status == "skipped" else slot.started
        return Result(
            call.id, call.name, output.status, output.text, started, now,
            output.files, output.value, output.overflow, output.lingers,
        )  # fmt: skip

    def _finish(self, slot: Slot, result: Result) -> None:
        if slot.result is not None:
            return
        slot.result = result
        self.unfinished -= 1
        self._let_go(slot)
        position = slot.call.position
        if not self.stopped:
            self._enqueue(self.ordering.end(position, result.status, result.lingers))
        if self._watchers:
            for future in self._watchers.pop(position, ()):
                if not future.done():
                    future.set_result(result)
        if self._emit:
            self._emit(CallFinished(slot.call, result))
        if slot.convoy:
            self._gather(slot, slot.convoy)

    def _halt(self, slot: Slot) -> bool:
        """Give up whatever is going on for a call. Returns whether its tool had been entered."""
        if slot.pending:
            slot.pending.cancel()
        run, slot.run = slot.run, None
        entered = run is not None and run.stop()
        self._let_go(slot)
        return entered

    def _let_go(self, slot: Slot) -> None:
        if slot.ticket:
            self._dispatcher.shared.release(slot.ticket)
            slot.ticket = None
        if slot.lane:
            self.scope.lanes.leave(slot)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
