"""Any history, in any format, as turns of text, calls and their results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from abreast.core.calls import Call, Result
from abreast.wire.formats.base import Format
from abreast.wire.formats.content import NO_RESULT
from abreast.wire.pairing import Answer, Pairing, reading_history
from abreast.wire.reply import FormatName


@dataclass(slots=True)
class HistoryTurn:
    """What the system or the user said in one message, or what the assistant said and called in one reply."""

    role: Literal["system", "user", "assistant"]
    start: int
    end: int
    """`messages[start:end]` holds it, with the messages straight after it that hold only results."""
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    """Their ids are unique within the turn."""
    results: list[Result | None] = field(default_factory=list)
    """One for each call, wherever it lay: `error` if the format flags it so, and None if there is none."""


@dataclass(slots=True)
class History:
    format: FormatName
    turns: list[HistoryTurn]
    strays: list[Result]
    """Results that answer no call."""


def read_history(messages: Sequence[Any], format: FormatName | None = None) -> History:
    """Read plain messages or SDK objects, damaged or not, in linear time."""
    with reading_history():
        pairing = Pairing(messages, format)
        return History(pairing.format.name, _turns(pairing), _strays(pairing))


def _turns(pairing: Pairing) -> list[HistoryTurn]:
    format = pairing.format
    turns: list[HistoryTurn] = []
    for span in pairing.spans:
        messages = pairing.messages[span.start : span.end]
        if span.role == "tool" or len(pairing.answers.get(span.start, ())) == len(format.blocks(messages[0])) > 0:
            if turns:
                turns[-1].end = span.end
            continue
        turn = HistoryTurn(span.role, span.start, span.end, "".join(map(format.text_of, messages)))
        taken: set[str] = set()
        for position, slot in enumerate(span.slots):
            call = format.call_in(slot.holder, position, taken, slot.at)
            turn.calls.append(call)
            turn.results.append(_result(format, slot.answer, call.id, call.name) if slot.answer else None)
        turns.append(turn)
    return turns


def _strays(pairing: Pairing) -> list[Result]:
    return [
        _result(pairing.format, answer, answer.ids[0] if answer.ids else "", answer.holder.get("name") or "")
        for answers in pairing.answers.values()
        for answer in answers
        if answer.slot is None and not answer.redundant
    ]


def _result(format: Format, answer: Answer, id: str, name: str) -> Result:
    text, failed, _ = format.read_result(answer.holder)
    return Result(id, name, "interrupted" if text == NO_RESULT else "error" if failed else "ok", text)
