"""Mend a history so that its provider accepts it, without losing a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from abreast.core.calls import Result
from abreast.wire.arguments import is_stand_in, read_arguments, stand_in
from abreast.wire.data import Data, scrub
from abreast.wire.formats.base import FREEFORM
from abreast.wire.formats.content import NO_RESULT
from abreast.wire.identity import unique_id
from abreast.wire.pairing import Answer, Pairing, Slot, Span, reading_history
from abreast.wire.reply import FormatName, Message

ChangeKind = Literal["answered", "moved", "joined", "renamed", "rekeyed", "quoted", "removed", "cleaned"]


@dataclass(slots=True, frozen=True)
class Change:
    kind: ChangeKind
    message: int
    """The position of the message in the history that was given."""
    description: str

    def __str__(self) -> str:
        return f"message {self.message}: {self.description}"


def repair(messages: Sequence[Any], format: FormatName | None = None) -> list[Any]:
    """A history that the provider accepts. Messages that need no change are the very objects that were given."""
    return repair_with_changes(messages, format)[0]


def repair_with_changes(messages: Sequence[Any], format: FormatName | None = None) -> tuple[list[Any], list[Change]]:
    """The mended history, and what was changed. No changes means that it is as it was."""
    with reading_history():
        return _Repair(messages, Pairing(messages, format)).run()


class _Repair:
    def __init__(self, originals: Sequence[Any], pairing: Pairing) -> None:
        self._originals = originals
        self._pairing = pairing
        self._format = pairing.format
        self._changes: list[Change] = []
        self._touched: set[int] = set()
        self._blank: set[int] = set()
        self._staying: set[Answer] = set()
        self._quotes: list[Data] = []
        """Results without a call. They wait for the end of a run of results, which nothing may interrupt."""
        self._out: list[tuple[Message, int | None]] = []
        """Each message, and its position in the original if it is unchanged."""
        self._seam = False
        """Whether a message was added or removed just before the next one."""

    def run(self) -> tuple[list[Any], list[Change]]:
        for at, message in enumerate(self._pairing.messages):
            if scrub(message):
                self._note("cleaned", at, "replaced halves of surrogate pairs, which are not valid text")
        taken: set[str] = set()
        for span in self._pairing.spans:
            if span.role == "assistant":
                self._remove_blanks(span)
                self._mend_ids(span, taken if self._format.ids_unique_in_history else set())
                self._mend_arguments(span)
        owed = self._format.owed(self._pairing.messages)
        for span in self._pairing.spans:
            if span.role != "tool":
                self._emit_quotes()
            if span.role == "assistant":
                self._emit_turn(span)
                for at in filter(owed.__contains__, range(span.start, span.end)) if owed else ():
                    self._note("answered", at, f"added the missing {owed[at]['type']}", touches=False)
                    self._emit(owed[at], None)
            else:
                self._emit_other(span.start)
        self._emit_quotes()
        messages = [message if at is None else self._originals[at] for message, at in self._out]
        return messages, sorted(self._changes, key=lambda change: change.message)

    def _note(self, kind: ChangeKind, at: int, description: str, *, touches: bool = True) -> None:
        self._changes.append(Change(kind, at, description))
        if touches:
            self._touched.add(at)

    def _label(self, slot: Slot) -> str:
        id = slot.holder.get(self._format.id_key)
        return f"call {self._format.function_of(slot.holder).get('name')!a}" + (f" ({id!a})" if id else "")

    def _remove_blanks(self, span: Span) -> None:
        messages, last = self._pairing.messages, True
        for at in reversed(range(span.start, span.end)):
            message = self._format.without_blanks(messages[at], last)
            if message is None:
                self._blank.add(at)
                self._note("removed", at, "removed an assistant message that says nothing")
                continue
            if message is not messages[at]:
                messages[at] = message
                self._note("cleaned", at, "removed an empty part")
            last = False

    def _mend_ids(self, span: Span, taken: set[str]) -> None:
        format = self._format
        for slot in span.slots:
            id = given = slot.holder.get(format.id_key)
            if given or not format.ids_optional:
                legal = isinstance(given, str) and format.legal_id.fullmatch(given)
                id = unique_id(format.name, given if legal else None, taken, given, slot.at)
                if id != given:
                    cause = "repeated" if legal else "not legal" if given else "missing"
                    self._note("renamed", slot.at, f"gave {self._label(slot)} the id {id!a}, as its own was {cause}")
                    slot.holder[format.id_key] = id
            if slot.answer:
                self._rekey(slot, slot.answer, id)

    def _mend_arguments(self, span: Span) -> None:
        """A crash leaves half a call, which many servers refuse. Where a result follows, the history was accepted."""
        for slot in span.slots:
            if slot.answer is None:
                function = self._format.function_of(slot.holder)
                raw = function.get(self._format.arguments_key)
                if slot.holder.get("type") not in FREEFORM and not _is_async(slot) and (why := _fault_of(raw)):
                    self._format.write_arguments(function, stand_in(raw, why))
                    self._note("cleaned", slot.at, f"set aside the broken arguments of {self._label(slot)}")

    def _rekey(self, slot: Slot, answer: Answer, id: str | None) -> None:
        key = self._format.result_id_key
        wanted: Data = {key: id} if id else {}
        if self._format.ids_optional:
            wanted["name"] = slot.holder.get("name")
        if any(answer.holder.get(name) != value for name, value in wanted.items()):
            answer.holder.update(wanted)
            self._note("rekeyed", answer.at, f"tied a result to {self._label(slot)}")

    def _emit_turn(self, span: Span) -> None:
        format, messages = self._format, self._pairing.messages
        first = span.slots[0].at if span.slots and not format.itemised else span.end
        for at in range(span.start, min(first, span.end - 1)):
            self._emit(messages[at], at)
        if first < span.end - 1:
            kept = (messages[at] for at in range(first, span.end) if at not in self._blank)
            blocks = [block for message in kept for block in self._content(message)]
            self._note("joined", first, f"joined {span.end - first} messages that are one turn of the assistant's")
            self._emit({**messages[first], format.blocks_key: blocks}, None)
        else:
            self._emit(messages[span.end - 1], span.end - 1)
        # The result of an asynchronous call may come in any later request.
        self._staying.update(slot.answer for slot in span.slots if slot.answer and _is_async(slot))
        slots = [slot for slot in span.slots if not _is_async(slot)]
        answers = [slot.answer for slot in slots if slot.answer]
        if len(answers) == len(slots) and self._in_place(span, answers):
            self._staying.update(answers)
            return
        for message in format.result_messages([self._answer(slot) for slot in slots]):
            self._emit(message, None)
        if answers and not self._in_place(span, answers):
            description = f"put the {len(answers)} result(s) of this turn together, in order, straight after it"
            self._note("moved", span.end - 1, description, touches=False)

    def _content(self, message: Message) -> list[Data]:
        content = message.get(self._format.blocks_key)
        return [self._format.text_block(content)] if content and isinstance(content, str) else content or []

    def _answer(self, slot: Slot) -> Data:
        if slot.answer:
            return slot.answer.block
        self._note("answered", slot.at, f"answered {self._label(slot)}: no result was recorded", touches=False)
        return self._format.result_block(slot.holder, Result("", "", "interrupted", NO_RESULT))

    def _in_place(self, span: Span, answers: list[Answer]) -> bool:
        """Whether these results lie straight after their turn, and in its order, as some servers pair by position."""
        if not answers:
            return True
        pairing, end = self._pairing, span.end
        if not self._format.groups_results:
            while end < len(pairing.roles) and pairing.roles[end] == "tool":
                end += 1
            return _rising([span.end - 1, *(answer.at for answer in answers), end])
        if any(answer.at != end for answer in answers):
            return False
        blocks = self._format.blocks(pairing.messages[end])
        place = {id(block): at for at, block in enumerate(blocks)}
        places = [place[id(answer.block)] for answer in answers]
        if not _rising(places) and end > self._last_sealed:
            return False
        return self._format.ids_optional or all(map(self._format.result_of, blocks[: max(places)]))

    @cached_property
    def _last_sealed(self) -> int:
        """Up to this message, a mere change of order would void a signature."""
        format, messages = self._format, self._pairing.messages
        sealed = (at for at, message in enumerate(messages) if any(map(format.seals_history, format.blocks(message))))
        return max(sealed, default=-1)

    def _emit_other(self, at: int) -> None:
        message = self._pairing.messages[at]
        leaving = [answer for answer in self._pairing.answers.get(at, ()) if answer not in self._staying]
        if not leaving:
            self._emit(message, at)
            return
        for answer in leaving:
            if answer.slot is None:
                self._set_aside(answer)
        gone = {id(answer.block) for answer in leaving}
        blocks = [block for block in self._format.blocks(message) if id(block) not in gone]
        for rest in self._format.with_blocks(message, blocks):
            self._emit(rest, None)
        self._seam = True

    def _set_aside(self, answer: Answer) -> None:
        names = " ".join(ascii(name) for name in (answer.holder.get("name"), *answer.ids[:1]) if name) or "a tool"
        if answer.redundant:
            self._note("removed", answer.at, f"removed a redundant copy of the result for {names}")
            return
        text, failed, media = self._format.read_result(answer.holder)
        heading = f"[Tool {'error' if failed else 'output'} for {names}, which answers no call. It is not the user's.]"
        self._quotes += [self._format.text_block(f"{heading}\n{text}"), *media]
        self._note("quoted", answer.at, f"kept the result for {names}, which answers no call, as text")

    def _emit_quotes(self) -> None:
        if self._quotes:
            scrub(self._quotes)
            self._emit(self._format.user_blocks(self._quotes), None)
            self._quotes = []

    def _emit(self, message: Message, at: int | None) -> None:
        if at in self._blank:
            self._seam = True
            return
        at_seam, self._seam = self._seam or at is None, at is None
        last = self._out[-1][0] if self._out else None
        if at_seam and last and self._format.roles_alternate and last.get("role") == message.get("role"):
            blocks = self._content(last)
            blocks += self._content(message)
            self._out[-1] = ({**last, self._format.blocks_key: blocks}, None)
        else:
            self._out.append((message, None if at in self._touched else at))


def _fault_of(raw: object) -> str | None:
    return read_arguments(raw)[1] if isinstance(raw, str) and not is_stand_in(raw) else None


def _rising(places: list[int]) -> bool:
    return all(earlier < later for earlier, later in pairwise(places))


def _is_async(slot: Slot) -> bool:
    return bool(slot.holder.get("async")) and (slot.answer is None or slot.answer.at > slot.at)
