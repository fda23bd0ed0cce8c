"""From whatever a provider's client returned to a Reply."""

from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping
from itertools import islice
from typing import Any

from abreast.core.errors import InputError
from abreast.wire.data import SHAPE_ERRORS, Data, clean, describe, error_text, is_model, plain
from abreast.wire.formats import FORMATS, format_named
from abreast.wire.recognition import agreed_format, format_of_event, format_of_message, format_of_response, is_event
from abreast.wire.reply import FormatName, Reply
from abreast.wire.streams.anthropic import AnthropicStream
from abreast.wire.streams.base import Pieces, Stream
from abreast.wire.streams.bedrock import BedrockStream
from abreast.wire.streams.gemini import GeminiStream
from abreast.wire.streams.openai_chat import OpenAIChatStream
from abreast.wire.streams.openai_responses import OpenAIResponsesStream

EXPECTED = f"Expected a model's response, assistant message or stream, in one of the formats {', '.join(FORMATS)}"

_STREAMS: dict[FormatName, type[Stream]] = {
    "openai-chat": OpenAIChatStream,
    "openai-responses": OpenAIResponsesStream,
    "anthropic": AnthropicStream,
    "gemini": GeminiStream,
    "bedrock": BedrockStream,
}
# The SDKs' stream helpers add events that carry a snapshot of all so far. Copying each would take quadratic time.
_HELPER_EVENTS = frozenset(
    {"text", "citation", "thinking", "signature", "input_json", "compaction"}
    | {
        f"{subject}.{step}"
        for subject in ("content", "refusal", "tool_calls.function.arguments", "logprobs.content", "logprobs.refusal")
        for step in ("delta", "done")
    }
)


def events_of(response: Any) -> Iterable[Any] | AsyncIterable[Any] | None:
    """The events, if the response is a stream. Nothing is consumed."""
    if isinstance(response, Mapping):
        stream = response.get("stream")  # boto3
        return stream if isinstance(stream, Iterable | AsyncIterable) and not isinstance(stream, str) else None
    if isinstance(response, list | tuple):
        return response if any(map(_is_streamed, islice(response, 16))) else None
    if is_model(response) or isinstance(response, str | bytes | bytearray | Awaitable):
        return None
    return response if isinstance(response, Iterable | AsyncIterable) else None


def _is_streamed(item: Any) -> bool:
    event = _event_data(item)
    return event is not None and (format_of_event(event) is not None or _error_in(event) is not None)


def _event_data(event: Any) -> Data | None:
    if type(event) is dict:
        data = event.get("chunk") if event.get("type") == "chunk" else event
    else:
        kind = getattr(event, "__dict__", {}).get("type")
        if isinstance(kind, str) and kind in _HELPER_EVENTS:
            return None
        data = plain(event.chunk if kind == "chunk" else event)
    return data if type(data) is dict else None


def _error_in(data: Data) -> str | None:
    kind = data.get("type")
    if kind == "error" or (kind is None and (data.get("error") or data.get("object") == "error")):
        return error_text(data.get("error") or data)
    return None


def _failed(format: FormatName | None, error: str) -> Reply:
    return Reply(format or "openai-chat", [], [], stop_reason="error", error=error)


def _with_error(reply: Reply, error: str | None) -> Reply:
    if error is not None:
        reply.stop_reason, reply.error = "error", error
    return reply


def read(response: Any, format: FormatName | None = None) -> Reply:
    """Read a whole response, an assistant message or a list of Responses items. The response is left unchanged."""
    if format is not None:
        format_named(format)
    try:
        data = plain(response)
        found = _format_of(data, format)
        error = _error_in(data) if isinstance(data, dict) else None
        if found is not None:
            return _with_error(format_named(found).read(data), error)
        if error:
            return _failed(format, error)
    except InputError:
        raise
    except SHAPE_ERRORS as error:
        raise InputError(f"{EXPECTED}, but this one is malformed ({describe(error)}).") from error
    raise InputError(f"{EXPECTED}, but got {_what_is(response)}.")


def _format_of(data: Any, given: FormatName | None) -> FormatName | None:
    if isinstance(data, list):
        responses = format_named("openai-responses")
        is_output = data and all(isinstance(item, dict) and responses.role(item) == "assistant" for item in data)
        if is_output and all("type" in item and format_of_message(item) in (None, responses.name) for item in data):
            found = [format_of_message(item) for item in data]
            return agreed_format(found, given, "response") if any(found) else None
        return None
    if not isinstance(data, dict) or is_event(data) or data.get("role") not in (None, "assistant", "model"):
        return None
    if format := format_of_response(data):
        return agreed_format([format], given, "response")
    if "role" not in data:
        return None
    if given == "gemini" and data.get("content"):
        raise InputError("The message is not in the format gemini, as it has no parts. Name its format, or none.")
    return given or ("anthropic" if isinstance(data.get("content"), list) else "openai-chat")


def _what_is(response: Any) -> str:
    if isinstance(response, Awaitable):
        return "an awaitable. Await it first"
    if hasattr(response, "__enter__") or hasattr(response, "__aenter__"):
        return f"a {type(response).__name__}. Enter it with `with` first, and pass the stream"
    if isinstance(response, dict):
        if is_event(response):
            return "one event of a stream. Pass the whole stream"
        return f"an object with the keys {ascii(list(islice(response, 6)))[:120]}"
    if isinstance(response, list) and any(isinstance(item, dict) and "role" in item for item in response):
        return "a list of messages. Pass only the assistant's last one"
    return f"a value of the type {type(response).__name__}"


class Assembler:
    """Turns a stream's events into text and calls as they come, and into a Reply at any moment."""

    def __init__(self, format: FormatName | None = None) -> None:
        self._format = format if format is None else format_named(format).name
        self._stream: Stream | None = None
        self._error: str | None = None

    @property
    def format(self) -> FormatName | None:
        """The stream's format, once an event has shown it."""
        return self._stream.format.name if self._stream else None

    @property
    def started(self) -> bool:
        """Whether any event was recognised, be it only an error."""
        return self._stream is not None or self._error is not None

    def feed(self, event: Any) -> Pieces:
        """Text deltas, and each call once, in order, as soon as its arguments are whole. Unknown events are ignored."""
        if self._error is not None:
            return ()
        try:
            data = _event_data(event)
            if data is None:
                return ()
            if self._stream is None and (found := format_of_event(data)):
                agreed_format([found], self._format, "stream")
                self._stream = _STREAMS[found](format_named(found))
            if "error" in data or data.get("type") == "error" or data.get("object") == "error":
                self._error = _error_in(data)
            if self._stream is None or self._error is not None:
                return ()
            pieces = self._stream.feed(data)
            self._error = self._stream.error
        except InputError:
            raise
        except SHAPE_ERRORS as error:
            # Part of a call may be lost, so nothing that follows can be trusted.
            self._error = f"The stream held a malformed event ({describe(error)})."
            return ()
        return pieces

    def finish(self, error: str | None = None) -> Reply:
        """The reply so far, with messages that can be sent back. Its calls are the final word."""
        error = self._error or (error if error is None else clean(error))
        if self._stream is None:
            return _failed(self._format, error or f"{EXPECTED}, but the stream held no event of these.")
        format = self._stream.format
        try:
            reply = format.read(plain(self._stream.response()))
        except InputError as refused:
            return _failed(format.name, str(refused))
        except SHAPE_ERRORS as malformed:
            return _failed(format.name, error or f"The stream was malformed ({describe(malformed)}).")
        return _with_error(reply, error)
