"""Which result answers which call. Every pass over a history starts here, so all of them pair alike."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from abreast.core.errors import InputError
from abreast.wire.data import SHAPE_ERRORS, Data, describe, plain
from abreast.wire.formats import format_named
from abreast.wire.formats.base import Format, Role
from abreast.wire.identity import aliases
from abreast.wire.recognition import agreed_format, format_of_message
from abreast.wire.reply import FormatName, Message

NO_RESULT = "No result was recorded; it may have run. Check its effects before you repeat it."


@dataclass(slots=True, eq=False)
class Answer:
    """A result where it was found."""

    at: int
    block: Data
    holder: Data
    ids: list[str]
    slot: "Slot | None" = None
    redundant: bool = False
    """It is an exact copy of another, or a mere note of absence that a real result has overtaken."""


@dataclass(slots=True, eq=False)
class Slot:
    """A call where it was found."""

    at: int
    holder: Data
    answer: Answer | None = None


@dataclass(slots=True)
class Span:
    """The messages of one turn: the assistant's consecutive ones, or any other one."""

    role: Role
    start: int
    end: int
    slots: list[Slot] = field(default_factory=list)


class Pairing:
    """A result answers the latest earlier turn that used its id, or failing that the first later one.

    Within a turn, calls that share an id take their results in order. Calls without ids pair by name.
    """

    def __init__(self, messages: Sequence[Any], format: FormatName | None) -> None:
        if not isinstance(messages, list | tuple):
            raise InputError(f"Expected a history, which is a list of messages, but got a {type(messages).__name__}.")
        copies = [_as_message(message, at) for at, message in enumerate(messages)]
        found = agreed_format(map(format_of_message, copies), format and format_named(format).name, "history")
        self.format: Format = format_named(found or _format_of_text(copies))
        self.messages = [self.format.normalised(message) for message in copies]
        """Plain copies, which the caller may change."""
        self.roles = [self.format.role(message) for message in self.messages]
        self.answers: dict[int, list[Answer]] = {}
        """By the position of their message."""
        self._find_answers()
        self.spans = list(self._spans())
        self._waiting: dict[object, deque[Slot]] = {}
        self._latest: dict[object, Slot] = {}
        self._pair()

    def _find_answers(self) -> None:
        format = self.format
        running: set[str] = set()
        for at, message in enumerate(self.messages):
            if self.roles[at] not in ("user", "tool"):
                continue
            for block in format.blocks(message):
                if (holder := format.result_of(block)) is None:
                    continue
                ids = aliases(holder, format.result_id_key)
                if not running.isdisjoint(ids):  # the further results of an asynchronous call may lie anywhere
                    continue
                if holder.get("status") == "running":
                    running.update(ids)
                self.answers.setdefault(at, []).append(Answer(at, block, holder, ids))

    def _spans(self) -> Iterator[Span]:
        at, roles = 0, self.roles
        while at < len(roles):
            start, at = at, at + 1
            if roles[start] != "assistant":
                yield Span(roles[start], start, at)
                continue
            while at < len(roles) and roles[at] == "assistant":
                at += 1
            yield from self._turns_in(start, at)

    def _turns_in(self, start: int, end: int) -> Iterator[Span]:
        """Consecutive assistant messages are one turn that was taken apart, or several whose results are lost."""
        format, messages = self.format, self.messages
        slots = [Slot(at, holder) for at in range(start, end) for holder in format.calls_in([messages[at]])]
        if format.name == "openai-responses" or not slots or end - start == 1:
            yield Span("assistant", start, end, slots)
            return
        first, last = slots[0].at, slots[-1].at
        joined = self._answered_together(slots, end) and all(map(format.can_join, messages[first + 1 : last + 1]))
        span = Span("assistant", start, start)
        for slot in slots:
            if span.slots and not joined and slot.at >= span.end:
                yield span
                span = Span("assistant", span.end, span.end)
            span.slots.append(slot)
            span.end = slot.at + 1
        yield span
        if span.end < end:
            yield Span("assistant", span.end, end)

    def _answered_together(self, slots: list[Slot], at: int) -> bool:
        """Whether more results follow than the last message alone has calls."""
        results = 0
        while at < len(self.roles) and self.roles[at] != "assistant":
            results, at = results + len(self.answers.get(at, ())), at + 1
        return results > sum(slot.at == slots[-1].at for slot in slots)

    def _pair(self) -> None:
        early: dict[object, deque[Answer]] = {}
        for span in self.spans:
            self._expect(span.slots)
            answers = self.answers.get(span.start, ())
            for answer in sorted(answers, key=lambda answer: not answer.ids) if len(answers) > 1 else answers:
                if not self._claim(answer):
                    for key in self._keys_of_answer(answer):
                        early.setdefault(key, deque()).append(answer)
        for span in self.spans if early else ():
            for slot in span.slots:
                for key in self._keys_of_slot(slot):
                    queue = early.get(key)
                    while slot.answer is None and queue and queue[0].at < slot.at:
                        if (answer := queue.popleft()).slot is None:
                            slot.answer, answer.slot = answer, slot

    def _expect(self, slots: list[Slot]) -> None:
        waiting: dict[object, deque[Slot]] = {}
        for slot in slots:
            for key in self._keys_of_slot(slot):
                if key in waiting:
                    waiting[key].append(slot)
                else:
                    waiting[key] = deque((slot,))
        if slots:
            self._waiting.pop(None, None)
            self._waiting.update(waiting)

    def _keys_of_slot(self, slot: Slot) -> list[object]:
        ids = aliases(slot.holder, self.format.id_key)
        name = str(self.format.function_of(slot.holder).get("name"))
        # A result without an id may answer any call of its name, and one with an unknown id only a call without.
        return [*ids, ("any", name), None] if ids else [("any", name), ("bare", name), None]

    def _keys_of_answer(self, answer: Answer) -> list[object]:
        name = answer.holder.get("name")
        if not answer.ids:
            return [("any", str(name)) if name else None]
        return [*answer.ids, ("bare", str(name))] if name else list(answer.ids)

    def _claim(self, answer: Answer) -> bool:
        keys = self._keys_of_answer(answer)
        for key in keys:
            queue = self._waiting.get(key)
            while queue:
                self._latest[key] = slot = queue.popleft()
                if slot.answer is None:
                    slot.answer, answer.slot = answer, slot
                    return True
            if queue is not None and answer.ids and key in answer.ids:
                return self._supersede(self._latest[key], answer)
        return False

    def _supersede(self, slot: Slot, answer: Answer) -> bool:
        """A second result for one call counts only if the first was a note of absence."""
        first = slot.answer
        assert first is not None
        earlier, later = self.format.read_result(first.holder), self.format.read_result(answer.holder)
        if later == earlier or later[0] == NO_RESULT:
            answer.redundant = True
        elif earlier[0] == NO_RESULT:
            first.slot, first.redundant = None, True
            slot.answer, answer.slot = answer, slot
        return answer.redundant or first.redundant


def _as_message(message: Any, at: int) -> Message:
    data = plain(message)
    if isinstance(data, dict) and not data.keys().isdisjoint(("role", "type", "parts")):
        return data
    if isinstance(data, str):  # Gemini's SDK takes a string for a user's message
        return {"role": "user", "parts": [{"text": data}]}
    raise InputError(f"Item {at} of the history is not a message: expected an object with a role or a type.")


def _format_of_text(messages: list[Message]) -> FormatName:
    return "anthropic" if any(isinstance(message.get("content"), list) for message in messages) else "openai-chat"


@contextmanager
def reading_history() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except SHAPE_ERRORS as error:
        cause = describe(error)
        raise InputError(f"A message of the history is malformed ({cause}). Expected a provider's format.") from error
