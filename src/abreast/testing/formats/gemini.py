"""Gemini generateContent. Like the real API, it takes field names in camel case or snake case."""

import base64
import json
import re
from itertools import pairwise
from typing import Any

from abreast.testing.formats.framing import server_sent
from abreast.testing.history import Answer, Entry, Prompt, text_of
from abreast.testing.rules import offered, require, require_unique
from abreast.testing.script import Draft, Fail, Json, Stream, Use, pieces
from abreast.testing.signatures import is_scripted, marked_prefix

PATH = r"/models/(?P<model>[^:]+):(?:generateContent|(?P<stream>streamGenerateContent))"
HISTORY = "contents"

frame = server_sent

_UNSIGNED = "skip_thought_signature_validator"
_PLACEHOLDERS = (_UNSIGNED, base64.b64encode(_UNSIGNED.encode()).decode())
_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def read(body: Json, served: bool) -> Prompt:
    declared = [each for tool in body.get("tools") or () for each in _field(tool, "functionDeclarations") or ()]
    tools = offered(
        [(each["name"], _field(each, "parametersJsonSchema") or each.get("parameters", {})) for each in declared],
        r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}",
    )
    history = [_entry(content, served) for content in body[HISTORY]]
    for before, entry in pairwise([Entry("user"), *history, Entry("user")]):
        _require_responses(before.calls, entry.results)
    _require_signatures(history)
    return Prompt(text_of((_field(body, "systemInstruction") or {}).get("parts")), tools, history)


def _field(data: Json, name: str) -> Any:
    return data[name] if name in data else data.get(re.sub(r"([A-Z])", r"_\1", name).lower())


def _entry(content: Json, served: bool) -> Entry:
    require(content.get("role", "user") in ("user", "model"), "Please use a valid role: user, model.")
    require(content.get("parts"), "contents.parts must not be empty.")
    entry = Entry("assistant" if content.get("role") == "model" else "user")
    for part in content["parts"]:
        signature = _field(part, "thoughtSignature")
        if signature and served:
            require(is_scripted(signature) or signature in _PLACEHOLDERS, "Corrupted thought signature.")
        if call := _field(part, "functionCall"):
            if signature and not entry.calls:
                entry.thoughts.append(("", signature))
            require(isinstance(call.get("args") or {}, dict), "function_call.args must be an object.")
            entry.calls.append(Use(call["name"], call.get("args") or {}, call.get("id") or ""))
        elif result := _field(part, "functionResponse"):
            entry.results.append(_answer(result))
        elif not part.get("thought"):
            entry.text += part.get("text") or ""
    return entry


def _answer(result: Json) -> Answer:
    response = result["response"]
    require(isinstance(response, dict), "function_response.response must be an object.")
    value = response.get("error", response.get("output", response))
    text = value if isinstance(value, str) else json.dumps(value)
    return Answer(result.get("id") or "", text, "error" in response, result["name"], len(result.get("parts") or ()))


def _require_responses(calls: list[Use], results: list[Answer]) -> None:
    require(
        len(calls) == len(results),
        "Please ensure that the number of function response parts is equal to the number of function call parts "
        "of the function call turn.",
    )
    require_unique((call.id for call in calls if call.id), "Function call ids")
    asked, answered = [(call.id, call.name) for call in calls], [(result.id, result.name) for result in results]
    # Only ids can pair responses that are out of order.
    paired = asked == answered or (all(call.id for call in calls) and set(asked) == set(answered))
    require(paired, "Each function response must echo the name and id of its function call.")


def _require_signatures(history: list[Entry]) -> None:
    """Since the user last spoke, the first call of each signed reply must carry the signature."""
    for entry in reversed(history):
        if entry.role == "user" and not entry.results:
            return
        if entry.calls and marked_prefix(entry.calls[0].id or ""):
            require(entry.thoughts, "Function call is missing a thought_signature in functionCall parts.")


def whole(reply: Draft) -> Json:
    return _response(reply, _parts(reply), finished=True)


def stream(reply: Draft, body: Json) -> Stream:
    calls = iter(reply.say.calls)
    for part in _parts(reply):
        if "functionCall" in part:
            yield next(calls).delay
            yield _response(reply, [part])
        elif "thoughtSignature" in part:
            yield _response(reply, [part])
        else:
            yield from (_response(reply, [part | {"text": piece}]) for piece in pieces(part["text"]))


def ending(reply: Draft, body: Json) -> list[Json]:
    return [error(Fail()) if reply.say.end == "error" else _response(reply, [{"text": ""}], finished=True)]


def error(fail: Fail) -> Json:
    message = "The input token count exceeds the maximum number of tokens allowed." if fail.overflow else fail.message
    return {"error": {"code": fail.status, "message": message, "status": _ERRORS.get(fail.status, "INTERNAL")}}


def _parts(reply: Draft) -> list[Json]:
    say = reply.say
    # Calls arrive whole or not at all.
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.parsed} | ({"id": call.id} if call.id else {})}
        for call in (say.calls[:-1] if say.end == "length" else say.calls)
    ]
    text: list[Json] = [{"text": say.text}] if say.text else []
    if not say.reasoning:
        return text + calls
    for part in (calls or text)[:1]:
        part["thoughtSignature"] = reply.signature
    return [{"text": say.reasoning, "thought": True}, *text, *calls]


def _response(reply: Draft, parts: list[Json], finished: bool = False) -> Json:
    candidate: Json = {"content": {"role": "model", "parts": parts}, "index": 0}
    response: Json = {"candidates": [candidate], "modelVersion": reply.model, "responseId": reply.id}
    if finished:
        candidate["finishReason"] = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.say.end, "STOP")
        response["usageMetadata"] = {
            "promptTokenCount": reply.usage.input_tokens,
            "cachedContentTokenCount": reply.usage.cache_read_tokens,
            "candidatesTokenCount": reply.usage.output_tokens,
            "totalTokenCount": reply.usage.total_tokens,
        }
    return response
