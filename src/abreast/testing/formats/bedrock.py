"""Amazon Bedrock Converse. Events have the shape that boto3 gives them."""

from itertools import pairwise

from abreast.testing.formats.framing import aws_message
from abreast.testing.history import Answer, Entry, Prompt, files_in, text_of
from abreast.testing.rules import offered, require, require_bound_thinking, require_pairs, require_pattern
from abreast.testing.script import Draft, Fail, Json, Stream, Use, pieces

PATH = r"/model/(?P<model>.+)/converse(?P<stream>-stream)?"
HISTORY = "messages"

_TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"
_ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def read(body: Json, served: bool) -> Prompt:
    specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool]
    tools = offered([(spec["name"], spec["inputSchema"]["json"]) for spec in specs], _TOOL_NAME)
    history = [_entry(message) for message in body[HISTORY]]
    if served:
        require(history and history[0].role == "user", "A conversation must start with a user message.")
        configured = tools or not any(entry.calls for entry in history)
        require(configured, "The toolConfig field must be defined when using toolUse and toolResult content blocks.")
    require(
        not any(one.role == other.role == "assistant" for one, other in pairwise(history)),
        "A conversation must alternate between user and assistant roles.",
    )
    require_pairs(
        history,
        "Expected toolResult blocks in the next message for the following Ids",
        "The toolResult blocks exceed the toolUse blocks of the previous turn",
    )
    prompt = Prompt(text_of(body.get("system")), tools, history)
    require_bound_thinking(prompt, served)
    return prompt


def _entry(message: Json) -> Entry:
    require(message["role"] in ("user", "assistant"), f"Unexpected role {message['role']!r}.")
    require(message["content"], "The content field in a Message object is empty.")
    entry = Entry(message["role"])
    for block in message["content"]:
        if "text" in block:
            require(block["text"].strip(), "The text field in a ContentBlock object is blank.")
            entry.text += block["text"]
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            if "signature" in thought or thought["text"]:
                entry.thoughts.append((thought["text"], thought.get("signature", "")))
        elif (use := block.get("toolUse")) and use.get("type") != "server_tool_use":
            require_pattern(use["toolUseId"], r"[A-Za-z0-9_.:-]{1,64}", "toolUseId")
            require_pattern(use["name"], _TOOL_NAME, "tool name")
            require(isinstance(use["input"], dict), "The format of toolUse.input is invalid. Provide a json object.")
            entry.calls.append(Use(use["name"], use["input"], use["toolUseId"]))
        elif (result := block.get("toolResult")) and entry.role == "user":
            content, failed = result["content"], result.get("status") == "error"
            require(text_of(content) or not failed, "A toolResult's content cannot be empty when status is error.")
            entry.results.append(Answer(result["toolUseId"], text_of(content), failed, files=files_in(content)))
    return entry


def whole(reply: Draft) -> Json:
    say = reply.say
    content: list[Json] = []
    if say.reasoning:
        content.append({"reasoningContent": {"reasoningText": {"text": say.reasoning, "signature": reply.signature}}})
    if say.text:
        content.append({"text": say.text})
    content += [{"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.parsed}} for call in say.calls]
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": _stop_reason(reply), **_metadata(reply)}


def stream(reply: Draft, body: Json) -> Stream:
    yield {"messageStart": {"role": "assistant"}}
    calls = iter(reply.say.calls)
    deltas: list[Json]
    for index, block in enumerate(whole(reply)["output"]["message"]["content"]):
        where = {"contentBlockIndex": index}
        if "toolUse" in block:
            call = next(calls)
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call.id, "name": call.name}}, **where}}
            yield call.delay
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(call.source)]
        elif "text" in block:
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        else:
            deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(reply.say.reasoning)]
            deltas.append({"reasoningContent": {"signature": reply.signature}})
        yield from ({"contentBlockDelta": {"delta": delta, **where}} for delta in deltas)
        yield {"contentBlockStop": where}


def ending(reply: Draft, body: Json) -> list[Json]:
    if reply.say.end == "error":
        return [{"internalServerException": {"message": Fail().message}}]
    return [{"messageStop": {"stopReason": _stop_reason(reply)}}, {"metadata": _metadata(reply)}]


def frame(event: Json) -> bytes:
    [(name, payload)] = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    return aws_message({f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}, payload)


def error(fail: Fail) -> Json:
    message = "Input is too long for requested model." if fail.overflow else fail.message
    return {"__type": _ERRORS.get(fail.status, "InternalServerException"), "message": message}


def _stop_reason(reply: Draft) -> str:
    proper = "tool_use" if reply.say.calls else "end_turn"
    return {"length": "max_tokens", "refusal": "content_filtered"}.get(reply.say.end, proper)


def _metadata(reply: Draft) -> Json:
    usage = reply.usage
    return {
        "usage": {
            "inputTokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.total_tokens,
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheWriteInputTokens": usage.cache_write_tokens,
        },
        "metrics": {"latencyMs": 0},
    }
