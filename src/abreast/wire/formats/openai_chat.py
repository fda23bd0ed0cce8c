"""OpenAI Chat Completions, and the servers that are compatible with it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from abreast.core.calls import Call, File, Result, Usage
from abreast.core.errors import InputError
from abreast.wire.data import Data, base64, clean, count, error_text, to_json, without_nulls
from abreast.wire.formats.base import Format
from abreast.wire.formats.content import shown, text_and_rest
from abreast.wire.formats.files import IMAGES_AND_PDF, PDF, FileRules
from abreast.wire.recognition import is_choice
from abreast.wire.reply import Message, Reply, StopReason

# Servers send these with a message, and some refuse to take them back.
_OUTPUT_ONLY = ("annotations", "channel", "executed_tools", "index", "logprobs", "parsed", "provider_metadata")
# Files follow the results in a user message. Mistral refuses one there, and DeepSeek takes only text.
_TAKES_NO_FILES = re.compile("[sx]tral|deepseek", re.IGNORECASE)


class OpenAIChat(Format):
    name = "openai-chat"
    stop_reasons: ClassVar[Mapping[Any, StopReason]] = {
        **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token"), "end"),
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
        **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "length"),
        **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive"), "refusal"),
    }
    blocks_key = "tool_calls"
    result_id_key = "tool_call_id"
    arguments_key = "arguments"
    arguments_as_text = True
    groups_results = False
    legal_id = re.compile(r".{1,64}|functions\..*|.*__thought__.*", re.DOTALL)  # see is_bound

    def unpack(self, response: Data) -> Reply:
        choice = _choice_of(response)
        message = without_nulls(choice.get("message") or {})
        if "function_call" in message:
            raise InputError("The reply uses the retired function_call field. Send tools=, not functions=.")
        # Some servers give no reason with a whole response.
        stop = choice.get("finish_reason") or ("stop" if choice.get("message") and "unfinished" not in choice else "")
        reply = self.start_reply(self.true_stop(stop, choice))
        if error := response.get("error") or choice.get("error"):
            reply.stop_reason, reply.error = "error", error_text(error)
        elif refusal := message.get("refusal"):
            reply.stop_reason, reply.error = "refusal", error_text(refusal)
            message["content"] = message.get("content") or refusal
        if message.get("content") or message.get("tool_calls") or message.get("audio"):
            reply.messages.append(_as_input(message))
        reply.model = response.get("model")
        reply.usage = openai_usage(response.get("usage"), "prompt_tokens", "completion_tokens")
        return reply

    def true_stop(self, stop: str, choice: Data) -> str:
        """OpenRouter may say `tool_calls` where the reason that it passes on from the provider is a bad end."""
        native = str(choice.get("native_finish_reason")).lower()
        return native if self.stop_reasons.get(native) in ("length", "refusal") else stop.lower()

    def may_be_cut(self, holder: Data, last: bool, reply: Reply) -> bool:
        # vLLM gives "{}" for a call that ran out of tokens.
        emptied = last and reply.stop_reason == "length" and self.function_of(holder).get("arguments") == "{}"
        return emptied or super().may_be_cut(holder, last, reply)

    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        return [{"type": "function", "function": {**head, "parameters": schema}} for head, schema in declarations]

    def attachments(self, reply: Reply, results: Sequence[Result], blocks: list[Data]) -> list[Data]:
        parts = []
        for call, result in zip(reply.calls, results, strict=True):
            if result.files:
                parts += [self.text_block(f"Attached to the result of call {call.id}:"), *map(_file_part, result.files)]
        return parts

    def file_rules(self, model: str) -> FileRules:
        return FileRules(frozenset() if _TAKES_NO_FILES.search(model) else IMAGES_AND_PDF)

    def result_block(self, holder: Data, result: Result) -> Data:
        return {"role": "tool", "tool_call_id": holder["id"], "content": shown(result)}

    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        function = {"name": call.name, "arguments": to_json(call.arguments)}
        signature = {"extra_content": parent["extra_content"]} if first and "extra_content" in parent else {}
        return {"id": call.id, "type": "function", "function": function, **signature}

    def is_bound(self, reply: Reply, block: Data, later: list[Data]) -> bool:
        # Kimi reads the tool's name from the id, and gateways tie a signature to the id or hide one in it.
        id, details = block["id"], reply.messages[0].get("reasoning_details") or ()
        return id.startswith("functions.") or "__thought__" in id or any(part.get("id") == id for part in details)

    def blocks(self, message: Message) -> list[Data]:
        return [message] if message.get("role") == "tool" else super().blocks(message)

    def with_blocks(self, message: Message, blocks: list[Data]) -> list[Message]:
        return blocks if message.get("role") == "tool" else super().with_blocks(message, blocks)

    def without_blanks(self, message: Message, last: bool) -> Message | None:
        if message.get("content") is None and not any(map(message.get, ("tool_calls", "function_call", "audio"))):
            return message if message.get("refusal") else None
        if message.get("tool_calls") == []:
            return {key: value for key, value in message.items() if key != "tool_calls"}
        return message

    def can_join(self, message: Message) -> bool:
        return not any(value for key, value in message.items() if key not in ("role", "tool_calls"))

    def call_of(self, block: Data) -> Data | None:
        return block

    def function_of(self, holder: Data) -> Data:
        # Some logs keep the name and arguments beside the id.
        function: Data = holder.get("function") or holder.get("custom") or holder
        return function

    def result_of(self, block: Data) -> Data | None:
        return block if block.get("role") == "tool" else None

    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        text, rest = text_and_rest(holder.get("content"))
        return text, False, rest


def _choice_of(response: Data) -> Data:
    if "choices" in response:
        return next(iter(response["choices"] or ()), {})
    if is_choice(response):
        return response
    # Some logs keep the reason in the message.
    return {"finish_reason": response.pop("finish_reason", None), "message": response}


def _as_input(message: Data) -> Message:
    for key in _OUTPUT_ONLY:
        message.pop(key, None)
    if "audio" in message:
        message["audio"] = {"id": message["audio"].get("id")}
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [_call_as_input(without_nulls(call)) for call in calls]
    message["role"] = "assistant"
    message.setdefault("content", None)
    return message


def _call_as_input(call: Data) -> Data:
    call.pop("index", None)
    if "custom" in call:
        call["type"] = "custom"
        return call
    call["type"] = "function"
    if not call.get("function"):
        call["function"] = {"name": call.pop("name", None), "arguments": call.pop("arguments", "")}
    call["function"].pop("parsed_arguments", None)
    return call


def openai_usage(usage: Any, input: str, output: str) -> Usage:
    if not usage:
        return Usage()
    tokens, details = count(usage, input), f"{input}_details"
    return Usage(
        tokens,
        max(count(usage, output), count(usage, "total_tokens") - tokens),  # xAI and Gemini count reasoning apart
        count(usage, details, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cached_tokens")
        or count(usage, "cache_read_input_tokens"),
        count(usage, details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
    )


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64(file.data)}"


def _file_part(file: File) -> Data:
    if file.media_type == PDF:
        return {"type": "file", "file": {"filename": clean(file.name), "file_data": data_url(file)}}
    return {"type": "image_url", "image_url": {"url": data_url(file)}}
