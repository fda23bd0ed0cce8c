"""A model's reply, in terms that are the same for every provider."""

from dataclasses import dataclass, field
from typing import Any, Literal

from abreast.core.calls import Call, Usage

FormatName = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]
Message = dict[str, Any]

StopReason = Literal["end", "tool_calls", "pause", "length", "refusal", "error", "stopped"]
"""`pause`: send the history again to go on. `error`: broken off, failed or disowned. `stopped`: by the caller."""


@dataclass(slots=True)
class Reply:
    format: FormatName
    messages: list[Message]
    """The assistant's part of the history, ready to send back. Empty if nothing that can be replayed arrived."""
    calls: list[Call]
    """The calls that the client must answer, in order, with unique ids that match `messages`."""
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    stop_reason: StopReason = "end"
    error: str | None = None
    """What went wrong, in the provider's words where it gave any."""
    model: str | None = None
    server_held: bool = False
    """The server keeps its own copy of the reply, and expects results for the calls as it made them."""

    @property
    def ended_properly(self) -> bool:
        """Only then may a side effect run."""
        return self.stop_reason in ("end", "tool_calls", "pause")
