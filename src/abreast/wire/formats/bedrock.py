"""Amazon Bedrock Converse. Binary fields are bytes, as boto3 gives and takes them."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from abreast.core.calls import Call, File, Result, Usage
from abreast.wire.data import Data, count, plain, to_json
from abreast.wire.formats.base import Format
from abreast.wire.formats.content import blankness, replayable, shown, text_and_rest
from abreast.wire.formats.files import IMAGES, PDF, FileRules
from abreast.wire.identity import digest
from abreast.wire.reply import Message, Reply, StopReason

MAX_IMAGE_BYTES = 3_750_000
MAX_DOCUMENT_BYTES = 4_500_000
MAX_PIXELS = 8000

_DOCUMENTS = {
    PDF: "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}
_MEDIA_TYPES = IMAGES.union(_DOCUMENTS)


class Bedrock(Format):
    name = "bedrock"
    stop_reasons: ClassVar[Mapping[Any, StopReason]] = {
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
        **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), "refusal"),
    }
    id_key = result_id_key = "toolUseId"
    legal_id = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
    ids_unique_in_history = True
    roles_alternate = True

    def unpack(self, response: Data) -> Reply:
        reply = self.start_reply(response.get("stopReason", "end_turn"))
        message = response["output"].get("message", {}) if "output" in response else response
        content = message.get("content") or []
        blocks = [self.text_block(content)] if isinstance(content, str) else content
        if not reply.ended_properly:
            blocks = _without_unanswered_server_calls(blocks)
        if blocks := replayable(blocks, reply, [_kind(block) for block in blocks]):
            reply.messages.append({"role": "assistant", "content": blocks})
        usage = response.get("usage")
        read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
        reply.usage = Usage(count(usage, "inputTokens") + read + written, count(usage, "outputTokens"), read, written)
        return reply

    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        return [{"toolSpec": {**head, "inputSchema": {"json": schema}}} for head, schema in declarations]

    def file_rules(self, model: str) -> FileRules:
        return FileRules(_MEDIA_TYPES, MAX_IMAGE_BYTES, MAX_DOCUMENT_BYTES, MAX_PIXELS)

    def result_block(self, holder: Data, result: Result) -> Data:
        id = holder["toolUseId"]
        text, files = shown(result), result.files
        content = [{"text": text}, *(_file_block(file, id, at) for at, file in enumerate(files))]
        status = {} if result.status == "ok" else {"status": "error"}
        return {"toolResult": {"toolUseId": id, "content": content, **status}}

    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": plain(call.arguments)}}

    def is_bound(self, reply: Reply, block: Data, later: list[Data]) -> bool:
        return any(map(self.seals_history, later))

    def seals_history(self, block: Data) -> bool:
        return "reasoningContent" in block

    def call_of(self, block: Data) -> Data | None:
        holder: Data | None = block.get("toolUse")
        return None if holder is None or holder.get("type") == "server_tool_use" else holder

    def result_of(self, block: Data) -> Data | None:
        return block.get("toolResult")

    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        parts = [to_json(part["json"]) if "json" in part else part for part in holder.get("content") or ()]
        text, rest = text_and_rest(parts)
        return text, holder.get("status") == "error", rest

    def text_of(self, message: Message) -> str:
        cited = (block.get("citationsContent", {}).get("content") or [block] for block in self.blocks(message))
        return "".join(part.get("text", "") for parts in cited for part in parts)

    def text_block(self, text: str) -> Data:
        return {"text": text}

    def user_message(self, text: str) -> Message:
        return self.user_blocks([{"text": text}])


def _kind(block: Data) -> str:
    return blankness(block["text"]) if "text" in block else "thinking" if "reasoningContent" in block else ""


def _without_unanswered_server_calls(blocks: list[Data]) -> list[Data]:
    answered = {block["toolResult"].get("toolUseId") for block in blocks if "toolResult" in block}
    return [
        block
        for block in blocks
        if block.get("toolUse", {}).get("type") != "server_tool_use" or block["toolUse"].get("toolUseId") in answered
    ]


def _file_block(file: File, call_id: str, position: int) -> Data:
    source = {"bytes": file.data}
    if file.media_type in IMAGES:
        return {"image": {"format": file.media_type.removeprefix("image/"), "source": source}}
    # A document's name must be unique in the conversation, and made of few kinds of character.
    name = " ".join([*re.findall("[A-Za-z0-9]+", file.name[:100]), digest(6, call_id, position)])
    return {"document": {"format": _DOCUMENTS[file.media_type], "name": name, "source": source}}
