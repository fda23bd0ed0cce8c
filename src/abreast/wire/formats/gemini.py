"""Gemini generateContent. Messages are REST data (camelCase, bytes in base64), which the SDK takes too."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from abreast.core.calls import Call, File, Result, Usage
from abreast.wire.data import Data, base64, count, error_text, plain, to_json
from abreast.wire.formats.base import Format, Role
from abreast.wire.formats.content import shown
from abreast.wire.formats.files import PDF, FileRules
from abreast.wire.reply import Message, Reply, StopReason

MAX_IMAGE_BYTES = 7_000_000

_MEDIA_TYPES = frozenset({"image/png", "image/jpeg", "image/webp", PDF, "text/plain"})
_USERS_OWN = ("args", "response", "partMetadata")
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")


class Gemini(Format):
    name = "gemini"
    # Clients may ask for enums as numbers.
    stop_reasons: ClassVar[Mapping[Any, StopReason]] = {
        **dict.fromkeys(("STOP", 1), "end"),
        **dict.fromkeys(("MAX_TOKENS", "CONTINUATION", 2), "length"),
        **dict.fromkeys((*_REFUSALS, "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", 3, 4), "refusal"),
    }
    blocks_key = "parts"
    result_id_key = "id"
    arguments_key = "args"
    name_limit = 128
    illegal_in_name = re.compile(r"^[^A-Za-z_]|[^A-Za-z0-9_.:-]")
    legal_id = re.compile(r".+", re.DOTALL)
    ids_optional = True

    def unpack(self, response: Data) -> Reply:
        response = rest_form(response)
        bare = "parts" in response or "role" in response
        candidate = {"content": response} if bare else next(iter(response.get("candidates", ())), {})
        reply = self.start_reply(candidate.get("finishReason", "STOP" if candidate else ""))
        if blocked := response.get("promptFeedback", {}).get("blockReason"):
            reply.stop_reason, reply.error = "refusal", f"The prompt was blocked for the reason {blocked!r}."
        elif reply.error and "finishMessage" in candidate:
            reply.error += f" {error_text(candidate['finishMessage'])}"
        parts = [part for part in candidate.get("content", {}).get("parts", ()) if part and not _is_empty_text(part)]
        if not all(part.get("thought") or part.get("text") == "" for part in parts):
            reply.messages.append({"role": "model", "parts": parts})
        reply.model = response.get("modelVersion")
        usage = response.get("usageMetadata")
        reply.usage = Usage(
            count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount"),
            count(usage, "cachedContentTokenCount"),
        )
        return reply

    def read(self, response: Any) -> Reply:
        reply = super().read(response)
        for holder in self.calls_in(reply.messages):
            holder.pop("willContinue", None)
            holder.pop("partialArgs", None)
        return reply

    def may_be_cut(self, holder: Data, last: bool, reply: Reply) -> bool:
        return False  # a call arrives whole, or says that it will continue

    def is_marked_cut(self, holder: Data) -> bool:
        return bool(holder.get("willContinue") or holder.get("partialArgs"))

    def tools(self, declarations: list[tuple[Data, Data]]) -> list[Data]:
        functions = [{**head, "parametersJsonSchema": schema} for head, schema in declarations]
        return [{"functionDeclarations": functions}] if functions else []

    def attachments(self, reply: Reply, results: Sequence[Result], blocks: list[Data]) -> list[Data]:
        if not re.search(r"gemini-[12]\b", reply.model or ""):  # only these take no files inside a result
            return []
        parts = [part for block in blocks for part in block["functionResponse"].pop("parts", ())]
        return [{"text": "Attached to the results above:"}, *parts] if parts else []

    def file_rules(self, model: str) -> FileRules:
        return FileRules(_MEDIA_TYPES, MAX_IMAGE_BYTES)

    def result_block(self, holder: Data, result: Result) -> Data:
        text, files = shown(result), result.files
        answer: Data = {"id": holder["id"]} if holder.get("id") else {}
        answer["name"] = holder.get("name")
        answer["response"] = {"output" if result.status == "ok" else "error": text}
        if files:
            answer["parts"] = list(map(_file_part, files))
        return {"functionResponse": answer}

    def call_block(self, call: Call, parent: Data, first: bool) -> Data:
        id = {"id": call.id} if parent["functionCall"].get("id") else {}
        # The signature of a set of calls lies on the first of them.
        return {**(parent if first else {}), "functionCall": {**id, "name": call.name, "args": plain(call.arguments)}}

    def normalised(self, message: Message) -> Message:
        message = dict(rest_form(message))
        if "parts" in message:
            parts = message["parts"] if isinstance(message["parts"], list) else [message["parts"]]
            message["parts"] = [{"text": part} if isinstance(part, str) else part for part in parts]
        return message

    def role(self, message: Message) -> Role:
        return "assistant" if message.get("role") in ("model", "assistant") else "user"

    def without_blanks(self, message: Message, last: bool) -> Message | None:
        return message if message.get("parts") else None

    def call_of(self, block: Data) -> Data | None:
        return block.get("functionCall")

    def result_of(self, block: Data) -> Data | None:
        return block.get("functionResponse")

    def read_result(self, holder: Data) -> tuple[str, bool, list[Data]]:
        response = holder.get("response", {})
        failed = isinstance(response, dict) and bool(response.get("error"))
        if isinstance(response, dict) and len(response) == 1:
            response = next((response[key] for key in ("output", "error", "result") if key in response), response)
        return response if isinstance(response, str) else to_json(response), failed, holder.get("parts", [])

    def text_of(self, message: Message) -> str:
        return "".join(part.get("text", "") for part in self.blocks(message) if not part.get("thought"))

    def text_block(self, text: str) -> Data:
        return {"text": text}

    def user_blocks(self, blocks: list[Data]) -> Message:
        return {"role": "user", "parts": blocks}

    def user_message(self, text: str) -> Message:
        return self.user_blocks([{"text": text}])


def rest_form(value: Any) -> Any:
    """The SDK's spelling (snake_case, nulls, bytes) as that of the REST API. Arguments and results stay as they are."""
    if isinstance(value, dict):
        data = {}
        for key, item in value.items():
            if "_" in key:
                key = _camel(key)
            if item is not None:
                data[key] = item if type(item) is str or key in _USERS_OWN else rest_form(item)
        return data
    if isinstance(value, list):
        return [rest_form(item) for item in value]
    return base64(value) if isinstance(value, bytes) else value


@lru_cache(maxsize=512)
def _camel(key: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), key)


def _is_empty_text(part: Data) -> bool:
    return part.get("text") == "" and "thoughtSignature" not in part


def _file_part(file: File) -> Data:
    return {"inlineData": {"mimeType": file.media_type, "data": base64(file.data)}}
