"""Helpers that the wire's tests share."""

import copy

from abreast import wire
from abreast.core.calls import Call, Result


def assemble(events, error=None):
    """The reply, the calls that came early, and the text that was streamed."""
    assembler = wire.Assembler()
    pieces = [piece for event in events for piece in assembler.feed(event)]
    early = [piece for piece in pieces if isinstance(piece, Call)]
    return assembler.finish(error), early, "".join(piece for piece in pieces if isinstance(piece, str))


def reply_of(response):
    events = wire.events_of(response)
    return wire.read(response) if events is None else assemble(events)[0]


def read_again(reply):
    return wire.read(reply.messages if reply.format == "openai-responses" else reply.messages[0], reply.format)


def answered(reply, text=lambda call: f"result {call.position}"):
    """A whole history: a question, the reply, and a result for each call."""
    results = [Result(call.id, call.name, "ok", text(call)) for call in reply.calls]
    return [wire.user_message(reply.format, "go"), *reply.messages, *wire.render(reply, results)]


def chunk(*calls, finish=None, **delta):
    delta = {**delta, "tool_calls": list(calls)} if calls else delta
    return {"id": "r", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def delta(index=0, id=None, name=None, arguments="", **more):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}


def redivided(events, size):
    """The same stream with its argument text in pieces of `size` characters."""
    for event in events:
        kind = event.get("type")
        if kind == "response.function_call_arguments.delta":
            yield from _in_pieces(event, ["delta"], size)
        elif kind == "content_block_delta" and "partial_json" in event["delta"]:
            yield from _in_pieces(event, ["delta", "partial_json"], size)
        elif "toolUse" in event.get("contentBlockDelta", {}).get("delta", {}):
            yield from _in_pieces(event, ["contentBlockDelta", "delta", "toolUse", "input"], size)
        elif event.get("choices") and event["choices"][0]["delta"].get("tool_calls"):
            yield from _chat_in_pieces(event, size)
        else:
            yield event


def _in_pieces(event, path, size):
    holder = event = copy.deepcopy(event)
    for key in path[:-1]:
        holder = holder[key]
    text = holder[path[-1]]
    for at in range(0, len(text), size):
        holder[path[-1]] = text[at : at + size]
        yield copy.deepcopy(event)


def _chat_in_pieces(event, size):
    event = copy.deepcopy(event)
    calls = event["choices"][0]["delta"].pop("tool_calls")
    finish = event["choices"][0].pop("finish_reason", None)
    yield event
    for call in calls:
        text = call["function"].pop("arguments", None) or ""
        yield chunk(call)
        for at in range(0, len(text), size):
            yield chunk(delta(call.get("index"), arguments=text[at : at + size]))
    yield chunk(finish=finish)
