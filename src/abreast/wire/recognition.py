"""Which format a response, a message or an event is in, from its shape alone."""

from collections.abc import Iterable
from typing import Any

from abreast.core.errors import InputError
from abreast.wire.data import Data
from abreast.wire.reply import FormatName

_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_", "ping")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")
_BEDROCK_EVENTS = frozenset(
    {"messageStart", "messageStop", "contentBlockStart", "contentBlockDelta", "contentBlockStop"}
)
_BEDROCK_BLOCKS = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "image", "document"})
_GEMINI_FIELDS = frozenset({"candidates", "promptFeedback", "prompt_feedback", "usageMetadata", "usage_metadata"})
_RESPONSES_ITEMS = ("_call", "_call_output", "reasoning", "item_reference", "mcp_list_tools", "mcp_approval_request")


def format_of_event(event: Data) -> FormatName | None:
    kind = event.get("type")
    if "choices" in event:
        return "openai-chat"
    if isinstance(kind, str):
        if kind.startswith("response."):
            return "openai-responses"
        return "anthropic" if kind.startswith(_ANTHROPIC_EVENTS) else None
    if not _GEMINI_FIELDS.isdisjoint(event):
        return "gemini"
    if not _BEDROCK_EVENTS.isdisjoint(event) or any(str(key).endswith("Exception") for key in event):
        return "bedrock"
    refuse_ollama(event)
    return None


def is_event(data: Data) -> bool:
    """Whether this is one event of a stream. A chunk of Gemini's is also a response, so it does not count."""
    format = format_of_event(data)
    if format == "openai-chat":
        choices = data["choices"] if isinstance(data["choices"], list) else ()
        return any(isinstance(choice, dict) and "delta" in choice and "message" not in choice for choice in choices)
    return format not in (None, "gemini")


def format_of_response(response: Data) -> FormatName | None:
    """The format of a response or message. None if it is neither, or text that several formats would take."""
    if "choices" in response or is_choice(response):
        return "openai-chat"
    if isinstance(output := response.get("output"), dict) and "message" in output:
        return "bedrock"
    if response.get("object") == "response" or (isinstance(output, list) and "call_id" not in response):
        return "openai-responses"
    if not _GEMINI_FIELDS.isdisjoint(response):
        return "gemini"
    refuse_ollama(response)
    return format_of_message(response) or ("anthropic" if "stop_reason" in response and "content" in response else None)


def is_choice(data: Data) -> bool:
    return "finish_reason" in data and "message" in data


def format_of_message(message: Data) -> FormatName | None:
    if "parts" in message:
        return "gemini"
    if message.get("tool_calls") or message.get("role") == "tool" or message.get("function_call"):
        return "openai-chat"
    kind = message.get("type")
    if isinstance(kind, str) and kind.endswith(_RESPONSES_ITEMS):
        return "openai-responses"
    content = message.get("content")
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and (format := _format_of_block(block)):
            return format
    return None


def _format_of_block(block: Data) -> FormatName | None:
    kind = block.get("type")
    if kind is None:
        return None if _BEDROCK_BLOCKS.isdisjoint(block) else "bedrock"
    if kind in _ANTHROPIC_BLOCKS or (kind == "thinking" and isinstance(block.get("thinking"), str)):
        return "anthropic"
    return "openai-responses" if kind in ("output_text", "input_text", "input_image", "input_file") else None


def agreed_format(found: Iterable[FormatName | None], given: Any, what: str) -> FormatName | None:
    """The one format that was found or given. Reading data as another format would lose its calls in silence."""
    formats = sorted({format for format in found if format})
    if len(formats) > 1:
        raise InputError(f"The {what} mixes the formats {' and '.join(formats)}. Convert it to one of them.")
    if formats and given and formats != [given]:
        raise InputError(f"The {what} is in the format {formats[0]}, not {given}. Name that format, or none.")
    return formats[0] if formats else given or None


def refuse_ollama(data: Data) -> None:
    if "done" in data and ("message" in data or "response" in data):
        raise InputError(
            "This comes from Ollama's native API, which is not supported. "
            "Use its OpenAI-compatible endpoint, such as http://localhost:11434/v1, with the format openai-chat."
        )
