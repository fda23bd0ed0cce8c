"""What a running turn reports. Views, the store and tracing all listen to these."""

from dataclasses import dataclass
from typing import Any

from abreast.core.calls import Call, Result


@dataclass(slots=True)
class TextDelta:
    text: str


@dataclass(slots=True)
class Replied:
    """The model's reply has ended, well or badly. No side effect starts before the listeners have returned."""

    messages: list[dict[str, Any]]
    """The assistant's part of `turn.messages`."""
    calls: list[Call]


@dataclass(slots=True)
class CallStarted:
    """Sent just before the tool's function is entered."""

    call: Call
    at: float


@dataclass(slots=True)
class CallProgress:
    call: Call
    message: str


@dataclass(slots=True)
class CallFinished:
    """Sent once for each call, whether or not it ran. The turn's budget may yet cut the result."""

    call: Call
    result: Result


@dataclass(slots=True)
class CallDiscarded:
    """The final reply differs from what was streamed: forget this call, and any result that it had."""

    call: Call


Event = TextDelta | Replied | CallStarted | CallProgress | CallFinished | CallDiscarded
