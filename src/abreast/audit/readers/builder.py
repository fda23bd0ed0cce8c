"""What the readers share: rows in, turns out."""

import json
from datetime import UTC, datetime
from typing import Any

from abreast.audit.log import Log, LoggedCall, LoggedTurn
from abreast.core.calls import Arguments

Row = dict[str, Any]

REPEATED = "repeated rows"
SUB_AGENT = "sub-agent rows"
UNKNOWN = "rows of unknown kinds"
UNREADABLE = "unreadable lines"
_MAX_TOKENS = 10**9


class Builder:
    """A reader calls `at` for each row, then says what the row holds."""

    def __init__(self, file: str, agent: str) -> None:
        self.log = Log(file, agent)
        self.cwd = ""
        self.open: LoggedTurn | None = None
        """The turn that the model is still writing."""
        self.calls: dict[str, LoggedCall] = {}
        self.now: float | None = None
        self._place = 0
        self._asked: float | None = None
        self._prompts: list[str] = []
        self._context: list[str] = []
        self._rows: set[object] = set()

    def at(self, place: int, timestamp: object) -> None:
        self._place = place
        self.now = seconds_of(timestamp)

    def repeats(self, identity: object) -> bool:
        """Whether a row with this identity came before, as it does in a resumed log."""
        if identity in self._rows:
            self.log.set_aside[REPEATED] += 1
            return True
        self._rows.add(identity)
        return False

    def prompt(self, text: str) -> None:
        self._prompts.append(text)
        self.open, self._asked = None, self.now

    def context(self, text: str) -> None:
        self._context.append(text)

    def turn(self) -> LoggedTurn:
        """The open turn or a new one, which lasts until this row at least."""
        if self.open is None:
            prompt = "\n".join(self._prompts) if self._prompts else None
            self.open = LoggedTurn(self._place, prompt, "\n".join(self._context), began=self._asked)
            self.log.turns.append(self.open)
            self._prompts, self._context = [], []
        self.open.ended = self._asked = self.now
        return self.open

    def call(self, call_id: object, name: object, arguments: object) -> None:
        call = LoggedCall(str(name), arguments_of(arguments), str(call_id), self.cwd, self.now)
        self.turn().calls.append(call)
        self.calls[call.id] = call

    def result(self, call_id: object, text: str, failed: bool) -> LoggedCall | None:
        """Gives the call that this answers, if it is the first answer to one."""
        call = self.calls.get(str(call_id))
        if call is None or call.result is not None:
            self.log.set_aside["results without calls" if call is None else REPEATED] += 1
            return None
        call.result, call.failed, call.ended = text, failed, self.now
        self._asked = self.now
        return call


def seconds_of(timestamp: object) -> float | None:
    try:
        moment = datetime.fromisoformat(str(timestamp))
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def arguments_of(value: object) -> Arguments:
    """Arguments as a dict. Free text, such as a patch or a script, goes under `input`."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            return {"input": value}
    if isinstance(value, dict):
        return value
    return {"input": value} if value else {}


def text_of(content: object) -> str:
    """The text of a string or a list of content blocks."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or f"[{content.get('type', 'data')}]")
    return ""


def tokens(usage: Row, name: str) -> int:
    value = usage.get(name)
    return value if isinstance(value, int) and 0 <= value < _MAX_TOKENS else 0
