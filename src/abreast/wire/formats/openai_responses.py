"""OpenAI Responses. Each item of the output is one message of the history."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from abreast.core.calls import Call, File, Result
from abreast.wire.data import Data, clean, error_text, to_json, without_nulls
from abreast.wire.formats.base import Format, Role
from abreast.wire.formats.built_in import answers_owed
from abreast.wire.formats.content import shown, text_and_rest
from abreast.wire.formats.files import IMAGES_AND_PDF, PDF, FileRules
from abreast.wire.formats.openai_chat import data_url, openai_usage
from abreast.wire.reply import Message, Reply, StopReason

CALLS = ("function_call", "custom_tool_call")
RESULTS = ("function_call_output", "custom_tool_call_output")


class OpenAIResponses(Format):
    name = "openai-responses"
    stop_reasons: ClassVar[Mapping[Any, StopReason]] = {
        "completed": "end",
        "max_output_tokens": "length",
        "max_tokens": "length",
        "content_filter": "refusal",
    }
    id_key = result_id_key = "call_id"
    arguments_key = "arguments"
    arguments_as_text = True
    groups_results = False
    itemised = True

    def unpack(self, response: Any) -> Reply:
        if isinstance(response, list):
            response = {"output": response}
        elif "output" not in response and response.get("object") != "response":
            response = {"output": [response]}
        reason = (response.get("incomplete_details") or {}).get("reason")
        status = response.get("status")
        reply = self.start_reply(reason or ("completed" if status is None else status))
        items = [_as_input(item) for item in response.get("output") or ()]
        if error := response.get("error"):
            reply.stop_reason, reply.error = "error", error_text(error)
        elif refusal := refusal_in(items):
            reply.stop_reason, reply.error = "refusal", error_text(refusal)
        reply.messages = _replayable(items, reply)
        reply.model = response.get("model")
        reply.usage = openai_usage(response.get("usage"), "input_tokens", "output_tokens")
        # Whether the next request will name this response cannot be known, only whether it may.
        reply.server_held = any(response.get(key) for key in ("store", "previous_response_id", "conversation"))
        return reply

    def may_be_cut(self, holder: Data, last: bool, reply: Reply) -> bool:
        if holder["type"] == "custom_tool_call":
            return holder.get("status") == "in_progress" or holder is reply.messages[-1]
        emptied = reply.stop_reason == "length" and holder is reply.messages[-1] and holder.get("arguments") == "{}"
        return emptied or super().may_be_cut(holder, last, reply)

    def is_marked_cut(self, holder: Data) -> bool:
        status = holder.get("status")
        return status == "incomplete" or (status == "in_progress" and holder.get("arguments") == "")

    def read(self, response: Any) -> Reply:
        reply = super().read(response)
        for holder, call in zip(self.calls_in(reply.messages), reply.calls, strict=True):
            if holder.get("status") == "in_progress":
                holder["status"] = "incomplete" if call.problem else "completed"
        return reply

    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        # Strict is the default here, and would make every optional argument required.
        return [{"type": "function", **head, "parameters": schema, "strict": False} for head, schema in declarations]

    def file_rules(self, model: str) -> FileRules:
        return FileRules(IMAGES_AND_PDF)

    def result_block(self, holder: Data, result: Result) -> Data:
        text, files = shown(result), result.files
        output = [self.text_block(text), *map(_file_part, files)] if files else text
        block = {"type": f"{holder['type']}_output", "call_id": holder["call_id"], "output": output}
        if holder.get("caller"):
            block["caller"] = holder["caller"]
        return block

    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        # Reasoning must be followed by the item that it led to, so the first child takes the parent's item id.
        item_id = {"id": parent["id"]} if first and "id" in parent else {}
        arguments = to_json(call.arguments)
        return {"type": "function_call", **item_id, "call_id": call.id, "name": call.name, "arguments": arguments}

    def is_bound(self, reply: Reply, block: Data, later: list[Data]) -> bool:
        return bool(block.get("async")) or block.get("caller", {}).get("type", "direct") != "direct"

    def role(self, message: Message) -> Role:
        if "role" in message:
            return super().role(message)
        kind = message.get("type") or ""
        from_server = message.get("execution") == "server" or kind == "program_output"
        return "tool" if kind.endswith(("_output", "_response")) and not from_server else "assistant"

    def blocks(self, message: Message) -> list[Data]:
        return [message]

    def with_blocks(self, message: Message, blocks: list[Data]) -> list[Message]:
        return blocks

    def without_blanks(self, message: Message, last: bool) -> Message | None:
        return None if last and message.get("type") == "reasoning" else message

    def owed(self, messages: Sequence[Message]) -> dict[int, Message]:
        return answers_owed(messages)

    def call_of(self, block: Data) -> Data | None:
        return block if block.get("type") in CALLS else None

    def result_of(self, block: Data) -> Data | None:
        return block if block.get("type") in RESULTS else None

    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        text, rest = text_and_rest(holder.get("output"))
        return text, False, rest

    def text_of(self, message: Message) -> str:
        return super().text_of(message) if "role" in message else ""

    def text_block(self, text: str) -> Data:
        return {"type": "input_text", "text": text}


def _as_input(item: Data) -> Data:
    kind = item.get("type")
    if kind not in ("message", "reasoning", *CALLS):
        return item
    item = without_nulls(item)
    item.pop("parsed_arguments", None)
    if kind == "message" and isinstance(item.get("content"), list):
        item["content"] = [without_nulls(part) for part in item["content"]]
    return item


def refusal_in(items: list[Data]) -> str:
    parts = (part for item in items if item.get("type") == "message" for part in text_and_rest(item.get("content"))[1])
    return " ".join(part.get("refusal") or "Refused." for part in parts if part.get("type") == "refusal")


def _replayable(items: list[Data], reply: Reply) -> list[Data]:
    """Without unfinished items, other than calls and text, and without reasoning that leads to nothing."""
    kept: list[Data] = []
    followed = False
    for item in reversed(items):
        kind = item.get("type")
        if kind == "reasoning":
            keep = followed
        elif kind == "message":
            keep = followed = bool(item.get("content"))
        else:
            unfinished = item.get("status") in ("in_progress", "searching", "generating", "interpreting")
            keep = followed = kind in CALLS or reply.ended_properly or not unfinished
        if keep:
            kept.append(item)
    return kept[::-1]


def _file_part(file: File) -> Data:
    if file.media_type == PDF:
        return {"type": "input_file", "filename": clean(file.name), "file_data": data_url(file)}
    return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
