"""Anthropic Messages."""

from itertools import groupby

from abreast.testing.formats.framing import server_sent
from abreast.testing.history import Answer, Entry, Prompt, files_in, text_of
from abreast.testing.rules import (
    offered,
    require,
    require_bound_thinking,
    require_pairs,
    require_pattern,
    require_unique,
)
from abreast.testing.script import Draft, Fail, Json, Stream, Use, pieces

PATH = r"/messages"
HISTORY = "messages"

frame = server_sent

_MAX_CACHE_BREAKPOINTS = 4
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(body: Json, served: bool) -> Prompt:
    require(not served or "max_tokens" in body, "max_tokens: Field required")
    declared = [tool for tool in body.get("tools") or () if "name" in tool and not tool.get("defer_loading")]
    tools = offered([(tool["name"], tool.get("input_schema", {})) for tool in declared], r"[A-Za-z0-9_-]{1,128}")
    # The API joins consecutive messages from one side.
    sides = [
        (role, [block for message in messages for block in _blocks(message["content"])])
        for role, messages in groupby(body[HISTORY], lambda message: message["role"])
    ]
    prompt = Prompt(text_of(body.get("system")), tools, [_entry(role, blocks) for role, blocks in sides])
    cacheable = [*declared, *_blocks(body.get("system") or " "), *(block for _, blocks in sides for block in blocks)]
    breakpoints = sum(bool(block.get("cache_control")) for block in cacheable)
    require(breakpoints <= _MAX_CACHE_BREAKPOINTS, "A maximum of 4 blocks with cache_control may be provided.")
    require_unique((call.id for entry in prompt.history for call in entry.calls), "`tool_use` ids")
    require_pairs(
        prompt.history,
        "`tool_use` ids were found without `tool_result` blocks immediately after",
        "unexpected `tool_use_id` found in `tool_result` blocks",
    )
    require_bound_thinking(prompt, served)
    return prompt


def _blocks(content: str | list[Json]) -> list[Json]:
    require(content, "All messages must have non-empty content.")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _entry(role: str, blocks: list[Json]) -> Entry:
    require(role in ("user", "assistant", "system"), f"Unexpected role {role!r}.")
    entry = Entry("assistant" if role == "assistant" else "user")
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            require(block["text"], "Text content blocks must be non-empty.")
            entry.text += block["text"]
        elif block["type"] == "thinking":
            entry.thoughts.append((block["thinking"], block.get("signature") or ""))
        elif block["type"] == "tool_use":
            require_pattern(block["id"], r"[A-Za-z0-9_-]+", "tool_use id")
            require(role == "assistant", "`tool_use` blocks can only be in assistant messages.")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
            entry.calls.append(Use(block["name"], block["input"], block["id"]))
        elif block["type"] == "tool_result":
            require(role == "user" and index == len(entry.results), "`tool_result` blocks must open a user message.")
            content, failed = block.get("content"), bool(block.get("is_error"))
            require(content or not failed, "tool_result: content cannot be empty if `is_error` is true")
            entry.results.append(Answer(block["tool_use_id"], text_of(content), failed, files=files_in(content)))
    return entry


def whole(reply: Draft) -> Json:
    say, usage = reply.say, reply.usage
    content: list[Json] = []
    if say.reasoning:
        content.append({"type": "thinking", "thinking": say.reasoning, "signature": reply.signature})
    if say.text:
        content.append({"type": "text", "text": say.text})
    content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed} for call in say.calls]
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": _stop_reason(reply),
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        },
    }


def stream(reply: Draft, body: Json) -> Stream:
    message = whole(reply)
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    calls = iter(reply.say.calls)
    for index, block in enumerate(message["content"]):
        kind, start = block["type"], {"type": "content_block_start", "index": index}
        if kind == "tool_use":
            call = next(calls)
            yield start | {"content_block": block | {"input": {}}}
            yield call.delay
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(call.source)]
        else:
            yield start | {"content_block": dict.fromkeys(block, "") | {"type": kind}}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": reply.signature})
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}


def ending(reply: Draft, body: Json) -> list[Json]:
    if reply.say.end == "error":
        return [error(Fail(529, "Overloaded"))]
    delta = {"stop_reason": _stop_reason(reply), "stop_sequence": None}
    usage = {"output_tokens": reply.usage.output_tokens}
    return [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def error(fail: Fail) -> Json:
    message = "prompt is too long: it exceeds the maximum" if fail.overflow else fail.message
    return {"type": "error", "error": {"type": _ERRORS.get(fail.status, "api_error"), "message": message}}


def _stop_reason(reply: Draft) -> str:
    proper = "tool_use" if reply.say.calls else "end_turn"
    return {"length": "max_tokens", "refusal": "refusal"}.get(reply.say.end, proper)
