"""The server's side of each wire format."""

from typing import Protocol

from abreast.core.errors import InputError
from abreast.testing.formats import anthropic, bedrock, gemini, openai_chat, openai_responses
from abreast.testing.history import Prompt
from abreast.testing.script import Draft, Fail, Json, Stream


class Format(Protocol):
    PATH: str
    """A pattern for the end of the URL's path. It may capture `model` and `stream`."""
    HISTORY: str
    """The field of a request that holds the history."""

    def read(self, body: Json, served: bool) -> Prompt:
        """Raises Refused as the provider would. Without `served`, the body holds the history alone."""

    def whole(self, reply: Draft) -> Json: ...

    def stream(self, reply: Draft, body: Json) -> Stream:
        """Events and pauses, up to the point where a reply that fails would do so."""

    def ending(self, reply: Draft, body: Json) -> list[Json]: ...

    def frame(self, event: Json) -> bytes: ...

    def error(self, fail: Fail) -> Json: ...


FORMATS: dict[str, Format] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "bedrock": bedrock,
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"{name!r} is not a format. Use one of: {', '.join(FORMATS)}.")
    return FORMATS[name]
