"""One turn of a run: the dispatcher runs it, and this keeps its record."""

import time
from typing import Any

from abreast.agent import recovery
from abreast.agent.encoding import pack
from abreast.agent.events import TurnEnded, TurnStarted
from abreast.agent.failures import ModelError
from abreast.agent.prompt import BYTES_PER_TOKEN
from abreast.agent.run import Step
from abreast.agent.sitting import Sitting
from abreast.core.calls import Call, Result
from abreast.core.errors import ProviderError
from abreast.core.events import CallDiscarded, CallFinished, CallStarted, Event, Replied
from abreast.dispatch.turn import Turn
from abreast.wire.reply import Reply

REMIND_AFTER = 3
"""Turns in a row that each made a single read."""

REMINDER = "Your last turns each made one read. Ask for all the reads that do not depend on each other in one turn."
LAST_TURN = "Your next turn is your last. Call {name} in it, with what you have, and say what is missing."


async def ask(sitting: Sitting, forced: str | None) -> Reply:
    """Send the history, and run the reply's calls. Raises `ModelError` only if no side effect has run."""
    sitting.check()
    sitting.emit(TurnStarted(sitting.run.turn_count + 1))
    return await _Recorder(sitting, None).play(sitting.send(sitting.prompt, forced))


async def finish(sitting: Sitting, step: Step) -> None:
    """Run what a crash left of a turn."""
    reply = recovery.reply_of(sitting.run, step, sitting.agent.dispatcher)
    sitting.emit(TurnStarted(sitting.run.turn_count, step))
    sitting.check()
    await _Recorder(sitting, step).play(reply, recovery.known_results(step))


class _Recorder:
    def __init__(self, sitting: Sitting, resumed: Step | None) -> None:
        self._sitting = sitting
        self._step = resumed
        """Set once the reply is in the history."""
        self._is_resumed = resumed is not None
        self._early: dict[int, tuple[Call, Result]] = {}
        self._at = time.time()

    async def play(self, source: Any, known: dict[int, Result] | None = None) -> Reply:
        sitting, run = self._sitting, self._sitting.run
        turn = self._turn = sitting.turn = sitting.agent.dispatcher.start(
            source, conversation=run.id, format=run.format, budget=sitting.budget(), on_event=self._hear, known=known
        )
        # After the turn's own clock starts, so that no side effect seems to begin before the reply ends.
        self._began = time.monotonic()
        try:
            await turn
        except ModelError:
            if self._step is None:  # Otherwise the connection broke after the whole reply had come.
                raise
        except ProviderError:
            if turn.stop_reason != "error":
                raise
        finally:
            sitting.turn = None
            if self._step:
                self._close(turn, self._step)
            del self._turn  # It holds this listener, and a wide turn is too much to leave to the collector.
        sitting.check()
        if turn.reply is None or turn.reply.stop_reason == "error":
            raise sitting.agent.model.explain(turn.error or "it broke off")
        return turn.reply

    def _hear(self, event: Event) -> None:
        """The journal comes first, so a side effect is in the store before it starts and before its end is shown."""
        step = self._step
        if isinstance(event, CallFinished):
            if step is None:
                self._early[event.call.position] = event.call, event.result
            else:
                self._land(step, event.call, event.result)
        elif isinstance(event, CallStarted):
            if step and not event.call.effects.safe:
                self._sitting.journal.begun(step, event.call)
        elif isinstance(event, CallDiscarded):
            self._early.pop(event.call.position, None)
        elif isinstance(event, Replied) and not self._is_resumed and self._turn.reply:
            self._take(self._turn.reply, event.calls)
        self._sitting.emit(event)

    def _take(self, reply: Reply, calls: list[Call]) -> None:
        sitting = self._sitting
        if reply.stop_reason in ("error", "refusal", "stopped"):
            # Only reads can have run, so the history loses nothing by leaving the reply out.
            return sitting.replied(sitting.prompt, reply)
        step = self._step = Step("reply", reply.text, pack(reply.messages), at=self._at, calls=calls)
        step.stop_reason = reply.stop_reason
        step.model_seconds = step.seconds = time.monotonic() - self._began
        sitting.meter.turns += 1
        sitting.replied(sitting.prompt, reply, step)
        self._turn.budget = sitting.budget()
        for call, result in self._early.values():
            self._land(step, call, result)
        return None

    def _land(self, step: Step, call: Call, result: Result) -> None:
        if call.position in step.results:
            return
        if call.position not in step.begun:
            step.calls[call.position] = call
        self._sitting.journal.landed(step, step.calls[call.position], result)
        if len(step.results) == len(step.calls):
            self._add_note(step)

    def _add_note(self, step: Step) -> None:
        sitting, answer = self._sitting, self._sitting.agent.answer
        if answer:
            if answer.call_in(step):
                return
            characters = min(sum(len(result.text) for result in step.results.values()), self._turn.budget.per_turn)
            if sitting.meter.allows_only_one_more(sitting.prompt.tokens + int(characters / BYTES_PER_TOKEN)):
                sitting.must_answer = True
                self._turn.notes.append(LAST_TURN.format(name=answer.tool.name))
                return
        if sitting.agent.guidance and _single_reads(sitting.run.steps) == REMIND_AFTER:
            self._turn.notes.append(REMINDER)

    def _close(self, turn: Turn, step: Step) -> None:
        sitting = self._sitting
        if step.calls and turn.reply and len(turn.results) == len(step.calls):
            for call, result in zip(turn.calls, turn.results, strict=True):
                self._land(step, call, result)  # Those that ended after a listener had failed.
            step.results = dict(enumerate(turn.results))
            step.packed_results = pack(turn.messages[len(turn.reply.messages) :])
            step.seconds = step.one_by_one if self._is_resumed else turn.elapsed
            sitting.prompt.add_results(step)
            sitting.journal.answered(step)
        if not step.unfinished:
            sitting.emit(TurnEnded(sitting.run.turn_count, step))


def _single_reads(steps: list[Step]) -> int:
    """How many of the latest turns each made just one read, counted no further than the reminder needs."""
    count = 0
    for step in reversed(steps):
        if step.kind != "expense":
            if count > REMIND_AFTER or len(step.calls) != 1 or not step.calls[0].effects.safe:
                break
            count += 1
    return count
