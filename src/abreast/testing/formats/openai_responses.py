"""OpenAI Responses. The server stores nothing, so each request carries its whole history."""

from itertools import pairwise

from abreast.testing.formats import openai_chat
from abreast.testing.formats.framing import server_sent
from abreast.testing.history import Answer, Entry, Prompt, files_in, text_of
from abreast.testing.rules import offered, require, require_genuine, require_pattern, require_unique
from abreast.testing.script import Draft, Fail, Json, Stream, Use, pieces
from abreast.testing.signatures import marked_prefix

PATH = r"/responses"
HISTORY = "input"

frame = server_sent
error = openai_chat.error


def read(body: Json, served: bool) -> Prompt:
    require(not body.get("previous_response_id"), "Previous response not found: the scripted model stores none.")
    items = [{"role": "user", "content": body[HISTORY]}] if isinstance(body[HISTORY], str) else body[HISTORY]
    functions = [tool for tool in body.get("tools") or () if tool["type"] == "function"]
    tools = offered([(tool["name"], tool.get("parameters", {})) for tool in functions], openai_chat.TOOL_NAME)
    prompt = Prompt(body.get("instructions") or "", tools, [])
    require_unique((item["id"] for item in items if item.get("id")), "Item ids")
    for item, following in pairwise([*items, {"role": "user"}]):
        if item.get("role") in ("system", "developer") and not prompt.history:
            prompt.system += text_of(item["content"])
            continue
        if not _from_model(item):
            _add_input(prompt.history, item)
            continue
        if not prompt.history or prompt.history[-1].role == "user":
            prompt.history.append(Entry("assistant"))
        _add_output(prompt.history[-1], item, served)
        followed = item.get("type") != "reasoning" or _from_model(following)
        require(followed, "An item of type 'reasoning' was provided without its required following item.")
    _require_pairs(prompt.history)
    return prompt


def _from_model(item: Json) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    return not item["type"].endswith(("_call_output", "_response"))


def _add_input(history: list[Entry], item: Json) -> None:
    if item.get("type") not in ("function_call_output", "custom_tool_call_output"):
        history.append(Entry("user", text_of(item.get("content"))))
        return
    if not history or not history[-1].results:
        history.append(Entry("user"))
    history[-1].results.append(Answer(item["call_id"], text_of(item["output"]), files=files_in(item["output"])))


def _add_output(entry: Entry, item: Json, served: bool) -> None:
    kind = item.get("type", "message")
    if kind == "message":
        entry.text += text_of(item["content"])
    elif kind == "reasoning":
        entry.thoughts.append((text_of(item["summary"]), item.get("encrypted_content") or ""))
        if served or item.get("encrypted_content"):
            require_genuine(*entry.thoughts[-1], served)
    elif kind in ("function_call", "custom_tool_call"):
        require_pattern(item["call_id"], r".{1,64}", "call_id")
        require_pattern(item["name"], openai_chat.TOOL_NAME, "tool name")
        arguments = item["arguments" if kind == "function_call" else "input"]
        require(isinstance(arguments, str), "A function call's 'arguments' must be a string.")
        reasoned = entry.thoughts or not marked_prefix(item.get("id") or "")
        require(reasoned, "An item of type 'function_call' was provided without its required 'reasoning' item.")
        entry.calls.append(Use(item["name"], arguments, item["call_id"]))


def _require_pairs(history: list[Entry]) -> None:
    """An output may come at any point after its call."""
    unanswered: set[str | None] = set()
    for entry in history:
        for call in entry.calls:
            require(call.id not in unanswered, f"Duplicate call_id {call.id}.")
            unanswered.add(call.id)
        for result in entry.results:
            require(result.id in unanswered, f"No tool call found for function call output with call_id {result.id}.")
            unanswered.remove(result.id)
    require(not unanswered, f"No tool output found for function call {', '.join(sorted(map(str, unanswered)))}.")


def whole(reply: Draft) -> Json:
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.say.end)
    usage = reply.usage
    return _response(reply, "incomplete" if reason else "completed") | {
        "output": _items(reply),
        "incomplete_details": {"reason": reason} if reason else None,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def stream(reply: Draft, body: Json) -> Stream:
    number = 0
    for event in _events(reply):
        if isinstance(event, dict):
            event["sequence_number"], number = number, number + 1
        yield event


def ending(reply: Draft, body: Json) -> list[Json]:
    failure = {"error": {"code": "server_error", "message": Fail().message}}
    response = _response(reply, "failed") | failure if reply.say.end == "error" else whole(reply)
    number = sum(isinstance(event, dict) for event in _events(reply))
    return [{"type": f"response.{response['status']}", "response": response, "sequence_number": number}]


def _events(reply: Draft) -> Stream:
    yield {"type": "response.created", "response": _response(reply, "in_progress")}
    calls = iter(reply.say.calls)
    for index, item in enumerate(_items(reply)):
        added = {"type": "response.output_item.added", "output_index": index}
        where = {"item_id": item["id"], "output_index": index}
        if item["type"] == "reasoning":
            yield added | {"item": {"type": "reasoning", "id": item["id"], "summary": []}}
        elif item["type"] == "message":
            yield added | {"item": item | {"content": [], "status": "in_progress"}}
            yield from _text_events(item["content"][0], where | {"content_index": 0})
        else:
            yield added | {"item": item | {"arguments": "", "status": "in_progress"}}
            yield next(calls).delay
            for piece in pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **where}
            yield {"type": "response.function_call_arguments.done", "arguments": item["arguments"], **where}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _text_events(part: Json, where: Json) -> Stream:
    yield {"type": "response.content_part.added", "part": part | {"text": ""}, **where}
    for piece in pieces(part["text"]):
        yield {"type": "response.output_text.delta", "delta": piece, "logprobs": [], **where}
    yield {"type": "response.output_text.done", "text": part["text"], "logprobs": [], **where}
    yield {"type": "response.content_part.done", "part": part, **where}


def _items(reply: Draft) -> list[Json]:
    say = reply.say
    items: list[Json] = []
    if say.reasoning:
        item = {"type": "reasoning", "id": f"rs_{reply.id}", "encrypted_content": reply.signature}
        items.append(item | {"summary": [{"type": "summary_text", "text": say.reasoning}]})
    if say.text or not say.calls:
        item = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed"}
        items.append(item | {"content": [{"type": "output_text", "text": say.text, "annotations": []}]})
    for index, call in enumerate(say.calls):
        item = {"type": "function_call", "id": f"fc_{reply.id}{index}_{call.id}", "status": "completed"}
        items.append(item | {"call_id": call.id, "name": call.name, "arguments": call.source})
    if say.end == "length":
        items[-1]["status"] = "incomplete"
    return items


def _response(reply: Draft, status: str) -> Json:
    return {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": status,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
