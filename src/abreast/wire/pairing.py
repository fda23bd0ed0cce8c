"""Which result answers which call. Every pass over a history starts here, so all of them pair alike."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from abreast.core.errors import InputError
from abreast.wire.data import SHAPE_ERRORS, Data, describe, plain
from abreast.wire.formats import format_named
from abreast.wire.formats.base import Format, Role
from abreast.wire.formats.content import NO_RESULT
from abreast.wire.identity import aliases
from abreast.wire.recognition import agreed_format, format_of_message
from abreast.wire.reply import FormatName, Message

_CHAT_PARTS = ("image_url", "input_audio", "file", "refusal")


@dataclass(slots=True, eq=False)
class Answer:
    """A result where it was found."""

    at: int
    block: Data
    holder: Data
    ids: list[str]
    slot: Slot | None = None
    redundant: bool = False
    """It is an exact copy of another, or a mere note of absence that a real result has overtaken."""


@dataclass(slots=True, eq=False)
class Slot:
    """A call where it was found."""

    at: int
    holder: Data
    answer: Answer | None = None
    namesake: Slot | None = None
    """The latest call of an earlier turn that had the same id."""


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
        self._by_position: list[object] = []
        """The keys that hold only until the next turn with calls."""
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
        if not slots or end - start == 1:
            yield Span("assistant", start, end, slots)
            return
        turns = self._turns_by_ids(slots, end) if format.itemised else self._turns_of_messages(slots, end)
        for turn in turns:
            stop = end if format.itemised and turn is turns[-1] else turn[-1].at + 1
            yield Span("assistant", start, stop, turn)
            start = stop
        if start < end:
            yield Span("assistant", start, end)

    def _turns_of_messages(self, slots: list[Slot], end: int) -> list[list[Slot]]:
        """One turn, if more results follow than the last message alone has calls, and their ids agree."""
        turns = [list(group) for _, group in groupby(slots, lambda slot: slot.at)]
        joinable = all(map(self.format.can_join, self.messages[slots[0].at + 1 : slots[-1].at + 1]))
        together = len(self._answers_from(end)) > len(turns[-1]) and len(self._turns_by_ids(slots, end)) == 1
        return [slots] if joinable and together else turns

    def _turns_by_ids(self, slots: list[Slot], end: int) -> list[list[Slot]]:
        """One turn, unless an id comes round again and no more than one result bears it."""
        results = Counter(id for answer in self._answers_from(end) for id in answer.ids)
        turns: list[list[Slot]] = [[]]
        seen: set[str] = set()
        for slot in slots:
            ids = aliases(slot.holder, self.format.id_key)
            if any(id in seen and results[id] <= 1 for id in ids):
                turns.append([])
                seen.clear()
            turns[-1].append(slot)
            seen.update(ids)
        return turns

    def _answers_from(self, at: int) -> list[Answer]:
        """The results before the assistant next speaks."""
        answers: list[Answer] = []
        while at < len(self.roles) and self.roles[at] != "assistant":
            answers += self.answers.get(at, ())
            at += 1
        return answers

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
        if not slots:
            return
        for key in self._by_position:
            del self._waiting[key]
        waiting: dict[object, deque[Slot]] = {}
        for slot in slots:
            keys = self._keys_of_slot(slot)
            if isinstance(keys[0], str) and (earlier := self._waiting.get(keys[0])) is not None:
                slot.namesake = earlier[-1] if earlier else self._latest[keys[0]]
            for key in keys:
                if key in waiting:
                    waiting[key].append(slot)
                else:
                    waiting[key] = deque((slot,))
        self._waiting.update(waiting)
        self._by_position = [key for key in waiting if isinstance(key, tuple) and key[0] != "name"]

    def _keys_of_slot(self, slot: Slot) -> list[object]:
        ids = aliases(slot.holder, self.format.id_key)
        name = str(self.format.function_of(slot.holder).get("name"))
        without_id = [] if slot.holder.get(self.format.id_key) else [("no id", name), ("no id",)]
        return [*ids, *without_id, ("name", name), ("any",)]

    def _keys_of_answer(self, answer: Answer) -> list[object]:
        """A result without an id prefers a call without one. One with an unknown id can answer only such a call."""
        name = answer.holder.get("name")
        if not answer.ids:
            return [("no id", str(name)), ("name", str(name))] if name else [("no id",), ("any",)]
        return [*answer.ids, ("no id", str(name))] if name else list(answer.ids)

    def _claim(self, answer: Answer) -> bool:
        keys = self._keys_of_answer(answer)
        for key in keys:
            queue = self._waiting.get(key)
            if queue and (earlier := self._named_instead(queue[0], answer)):
                earlier.answer, answer.slot = answer, earlier
                return True
            while queue:
                self._latest[key] = slot = queue.popleft()
                if slot.answer is None:
                    slot.answer, answer.slot = answer, slot
                    return True
            if queue is not None and answer.ids and key in answer.ids:
                return self._supersede(self._latest[key], answer)
        return False

    def _named_instead(self, slot: Slot, answer: Answer) -> Slot | None:
        """The earlier, unanswered call with this one's id, if the result bears the name of that one alone."""
        earlier, name = slot.namesake, answer.holder.get("name")
        if not (earlier and name and answer.ids) or earlier.answer:
            return None
        function_of = self.format.function_of
        return (
            earlier if function_of(earlier.holder).get("name") == name != function_of(slot.holder).get("name") else None
        )

    def _supersede(self, slot: Slot, answer: Answer) -> bool:
        """A second result for one call counts only if the first was a note of absence, or an earlier turn's again."""
        first = slot.answer
        assert first is not None
        earlier, later = self.format.read_result(first.holder), self.format.read_result(answer.holder)
        old = slot.namesake and slot.namesake.answer
        if later == earlier or later[0] == NO_RESULT:
            answer.redundant = True
        elif earlier[0] == NO_RESULT or (old and earlier == self.format.read_result(old.holder)):
            first.slot, first.redundant = None, earlier[0] == NO_RESULT
            slot.answer, answer.slot = answer, slot
        return answer.redundant or answer.slot is slot


def _as_message(message: Any, at: int) -> Message:
    data = plain(message)
    if isinstance(data, dict) and not data.keys().isdisjoint(("role", "type", "parts")):
        return data
    if isinstance(data, str):  # Gemini's SDK takes a string for a user's message
        return {"role": "user", "parts": [{"text": data}]}
    raise InputError(f"Item {at} of the history is not a message: expected an object with a role or a type.")


def _format_of_text(messages: list[Message]) -> FormatName:
    """Chat takes every history of plain text that Anthropic does, and more."""
    blocks = [block for message in messages if isinstance(content := message.get("content"), list) for block in content]
    only_chat = any(message.get("role") in ("system", "developer") or len(message) > 2 for message in messages) or any(
        isinstance(block, dict) and block.get("type") in _CHAT_PARTS for block in blocks
    )
    return "anthropic" if blocks and not only_chat else "openai-chat"


@contextmanager
def reading_history() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except SHAPE_ERRORS as error:
        cause = describe(error)
        raise InputError(f"A message of the history is malformed ({cause}). Expected a provider's format.") from error
