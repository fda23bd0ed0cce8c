"""OpenAI Chat Completions, with `reasoning_content` as DeepSeek and Kimi have it."""

from abreast.testing.formats.framing import server_sent
from abreast.testing.history import Answer, Entry, Prompt, files_in, text_of
from abreast.testing.rules import offered, require, require_pairs, require_pattern, require_reasoning
from abreast.testing.script import Draft, Fail, Json, Stream, Use, pieces

PATH = r"/chat/completions"
HISTORY = "messages"
TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"

frame = server_sent


def read(body: Json, served: bool) -> Prompt:
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    require(body.get("tools") or "parallel_tool_calls" not in body, "'parallel_tool_calls' needs 'tools'.")
    functions = [tool["function"] for tool in body.get("tools") or ()]
    tools = offered([(tool["name"], tool.get("parameters", {})) for tool in functions], TOOL_NAME)
    prompt = Prompt("", tools, [])
    previous = None
    for message in body[HISTORY]:
        role, content = message["role"], message.get("content")
        if role == "tool":
            require(content is not None and not files_in(content), "A tool message's content must be text.")
            if previous != "tool":
                prompt.history.append(Entry("user"))
            prompt.history[-1].results.append(Answer(message["tool_call_id"], text_of(content)))
        elif role == "assistant":
            prompt.history.append(_assistant(message))
        elif role in ("system", "developer") and not prompt.history:
            prompt.system += text_of(content)
        else:
            require(role in ("user", "system", "developer"), f"Invalid role {role!r}.")
            prompt.history.append(Entry("user", text_of(content)))
        previous = role
    require_pairs(
        prompt.history,
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'",
        "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'",
    )
    require_reasoning(prompt, served, "The `reasoning_content` must be passed back with its tool calls.")
    return prompt


def _assistant(message: Json) -> Entry:
    require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
    said = any(message.get(key) is not None for key in ("content", "tool_calls", "refusal"))
    require(said, "An assistant message needs 'content' or 'tool_calls'.")
    entry = Entry("assistant", text_of(message.get("content")))
    if reasoning := message.get("reasoning_content"):
        entry.thoughts.append((reasoning, ""))
    for call in message.get("tool_calls") or ():
        require_pattern(call["id"], r".{1,40}", "tool call id")
        if call["type"] == "custom":
            name, arguments = call["custom"]["name"], call["custom"]["input"]
        else:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
        require_pattern(name, TOOL_NAME, "tool name")
        require(isinstance(arguments, str), "A tool call's 'arguments' must be a string.")
        entry.calls.append(Use(name, arguments, call["id"]))
    return entry


def whole(reply: Draft) -> Json:
    say = reply.say
    message: Json = {"role": "assistant", "content": say.text or (None if say.calls else "")}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.calls:
        message["tool_calls"] = [_call(call, call.source) for call in say.calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return _envelope(reply, "chat.completion", choices=[choice], usage=_usage(reply))


def stream(reply: Draft, body: Json) -> Stream:
    yield _chunk(reply, {"role": "assistant"})
    yield from (_chunk(reply, {"reasoning_content": piece}) for piece in pieces(reply.say.reasoning))
    yield from (_chunk(reply, {"content": piece}) for piece in pieces(reply.say.text))
    for index, call in enumerate(reply.say.calls):
        yield _chunk(reply, {"tool_calls": [{"index": index, **_call(call, "")}]})
        yield call.delay
        for piece in pieces(call.source):
            yield _chunk(reply, {"tool_calls": [{"index": index, "function": {"arguments": piece}}]})


def ending(reply: Draft, body: Json) -> list[Json]:
    if reply.say.end == "error":
        return [error(Fail())]
    events = [_chunk(reply, {}, _finish_reason(reply))]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(_envelope(reply, "chat.completion.chunk", choices=[], usage=_usage(reply)))
    return events


def error(fail: Fail) -> Json:
    kind = "server_error" if fail.status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(fail.status)
    message = fail.message
    if fail.overflow:
        code, message = "context_length_exceeded", "Your input exceeds the context window of this model."
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _call(call: Use, arguments: str) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _chunk(reply: Draft, delta: Json, finish_reason: str | None = None) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return _envelope(reply, "chat.completion.chunk", choices=[choice])


def _envelope(reply: Draft, kind: str, **fields: object) -> Json:
    return {"id": f"chatcmpl-{reply.id}", "object": kind, "created": 1, "model": reply.model, **fields}


def _finish_reason(reply: Draft) -> str:
    proper = "tool_calls" if reply.say.calls else "stop"
    return {"length": "length", "refusal": "content_filter"}.get(reply.say.end, proper)


def _usage(reply: Draft) -> Json:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
    }
