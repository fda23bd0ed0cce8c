"""Anthropic Messages."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from abreast.core.calls import Call, File, Result, Usage
from abreast.wire.data import Data, base64, count, error_text, plain, without_nulls
from abreast.wire.formats.base import Format
from abreast.wire.formats.content import blankness, replayable, shown, text_and_rest
from abreast.wire.formats.files import IMAGES_AND_PDF, PDF, FileRules
from abreast.wire.reply import Reply, StopReason

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64
MAX_PIXELS = 8000

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_DISOWNED = "The model that made this call then declined the request, so it did not run. Send it again if it is needed."


class Anthropic(Format):
    name = "anthropic"
    stop_reasons: ClassVar[Mapping[Any, StopReason]] = {
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
        **dict.fromkeys(("pause_turn", "compaction"), "pause"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
        "refusal": "refusal",
    }
    result_id_key = "tool_use_id"
    name_limit = 128
    legal_id = re.compile(r"[A-Za-z0-9_-]+")
    ids_unique_in_history = True
    roles_alternate = True

    def unpack(self, response: Data) -> Reply:
        reply = self.start_reply(response.get("stop_reason", "end_turn"))
        if reply.error and (explanation := (response.get("stop_details") or {}).get("explanation")):
            reply.error = error_text(explanation)
        content = response.get("content") or []
        blocks = [self.text_block(content)] if isinstance(content, str) else [_as_input(block) for block in content]
        if not reply.ended_properly:
            blocks = _without_unanswered_server_calls(blocks)
        if blocks := replayable(blocks, reply, [_kind(block) for block in blocks]):
            reply.messages.append({"role": "assistant", "content": blocks})
        reply.model = response.get("model")
        usage = response.get("usage")
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        reply.usage = Usage(count(usage, "input_tokens") + read + written, count(usage, "output_tokens"), read, written)
        return reply

    def read(self, response: Any) -> Reply:
        reply = super().read(response)
        made = disowned = 0
        for block in reply.messages[0]["content"] if reply.calls else ():
            kind = block.get("type")
            made += kind == "tool_use"
            if kind == "fallback":
                disowned = made
        for call in reply.calls[:disowned]:
            call.problem = call.problem or _DISOWNED
        return reply

    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        return [{**head, "input_schema": schema} for head, schema in declarations]

    def file_rules(self, model: str) -> FileRules:
        return FileRules(IMAGES_AND_PDF, MAX_IMAGE_BYTES, max_pixels=MAX_PIXELS)

    def result_block(self, holder: Data, result: Result) -> Data:
        text, files = shown(result), result.files
        content = [self.text_block(text), *map(_file_block, files)] if files else text
        block = {"type": "tool_result", "tool_use_id": holder["id"], "content": content}
        if result.status != "ok":
            block["is_error"] = True
        if holder.get("toolset_name"):
            block["toolset_name"] = holder["toolset_name"]
        return block

    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": plain(call.arguments)}

    def is_bound(self, reply: Reply, block: Data, later: list[Data]) -> bool:
        # Code on the server waits for the call that it made.
        from_code = block.get("caller", {}).get("type", "direct") != "direct"
        return from_code or any(map(self.seals_history, later))

    def seals_history(self, block: Data) -> bool:
        return block.get("type") in _THINKING

    def call_of(self, block: Data) -> Data | None:
        return block if block.get("type") == "tool_use" else None

    def result_of(self, block: Data) -> Data | None:
        return block if block.get("type") == "tool_result" else None

    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        text, rest = text_and_rest(holder.get("content"))
        media = [block for block in rest if block.get("type") != "tool_reference"]
        references = [f"Found the tool {block['tool_name']}." for block in rest if "tool_name" in block]
        failed = bool(holder.get("is_error")) or holder.get("status") == "error"
        return "\n".join(filter(None, [text, *references])), failed, media


def _as_input(block: Data) -> Data:
    if block.get("type") not in ("text", "tool_use", "server_tool_use"):
        return block
    block.pop("parsed_output", None)
    return without_nulls(block)


def _kind(block: Data) -> str:
    kind = block.get("type")
    return blankness(block.get("text", "")) if kind == "text" else "thinking" if kind in _THINKING else ""


def _without_unanswered_server_calls(blocks: list[Data]) -> list[Data]:
    answered = {block.get("tool_use_id") or (block.get("caller") or {}).get("tool_id") for block in blocks}
    return [block for block in blocks if block.get("type") not in SERVER_CALLS or block.get("id") in answered]


def _file_block(file: File) -> Data:
    source = {"type": "base64", "media_type": file.media_type, "data": base64(file.data)}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}
