"""What a script can make the model do."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from abreast.core.calls import Usage
from abreast.testing.signatures import UNBOUND, mark, sign

Json = dict[str, Any]
Pause = float | Callable[[], object]
"""Seconds to sleep, or a function that blocks, such as the `wait` of a `threading.Event`."""
Stream = Iterator[Json | Pause]
End = Literal["stop", "length", "refusal", "error", "broken"]

CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Use:
    """One tool call."""

    name: str
    arguments: Json | str = field(default_factory=dict)
    """A string is sent as it is, so it may be malformed."""
    id: str | None = None
    """By default, a unique one. Gemini leaves out an empty one."""
    delay: Pause = 0.0
    """Spent between the call's name and its arguments."""

    @property
    def source(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def parsed(self) -> Any:
        """The arguments for formats that carry an object, where malformed ones arrive empty."""
        try:
            return json.loads(self.source)
        except ValueError:
            return {}


@dataclass(frozen=True)
class Say:
    """One reply: reasoning, then text, then calls."""

    text: str = ""
    calls: Sequence[Use] = ()
    reasoning: str = ""
    """Signed. Later requests must replay it as the provider demands."""
    usage: Usage | None = None
    """By default, a token for every four characters."""
    delay: Pause = 0.0
    """Time to first token."""
    end_delay: Pause = 0.0
    """Spent between the last call and the end of the reply."""
    end: End = "stop"
    """`length` cuts the last call's arguments in half, `error` fails in band, `broken` drops the connection."""

    @property
    def pauses(self) -> list[Pause]:
        return [self.delay, *(call.delay for call in self.calls), self.end_delay]


@dataclass(frozen=True)
class Fail:
    """An HTTP error, in the provider's shape."""

    status: int = 500
    message: str = "The server had an error."
    retry_after: float | None = None
    overflow: bool = False
    """Use the provider's own words for a prompt that exceeds the context window."""

    @classmethod
    def context_overflow(cls) -> Fail:
        return cls(400, overflow=True)


Step = Say | Fail | str | Use | Sequence[Use]
"""A string stands for a reply of text, and calls for a reply of just those."""


@dataclass(frozen=True)
class Draft:
    """A reply with nothing left to decide, ready for a format to write."""

    say: Say
    usage: Usage
    signature: str
    model: str
    id: str


def as_reply(step: Step) -> Say | Fail:
    if isinstance(step, Say | Fail):
        return step
    if isinstance(step, str):
        return Say(step)
    calls = [step] if isinstance(step, Use) else step
    if not isinstance(calls, Sequence) or not all(isinstance(call, Use) for call in calls):
        raise TypeError(f"A script gave {step!r:.80}. Give a Say, a Fail, a string, or one or more Use.")
    return Say(calls=calls)


def draft(say: Say, model: str = "scripted", prefix: str = UNBOUND, input_tokens: int = 0) -> Draft:
    suffix = mark(prefix) if say.reasoning else ""
    calls = [replace(call, id=f"call_{_unique()}{suffix}") if call.id is None else call for call in say.calls]
    if say.end == "length" and calls:
        source = calls[-1].source
        calls[-1] = replace(calls[-1], arguments=source[: len(source) // 2])
    written = len(say.reasoning) + len(say.text) + sum(len(call.name) + len(call.source) for call in calls)
    usage = say.usage or Usage(input_tokens, written // CHARACTERS_PER_TOKEN + 1)
    return Draft(replace(say, calls=calls), usage, sign(say.reasoning, prefix), model, _unique())


def pieces(text: str) -> list[str]:
    """A text as up to three stream deltas."""
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def _unique() -> str:
    return uuid.uuid4().hex[-14:]
