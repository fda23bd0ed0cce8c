"""Each rule refuses a history that breaks it, and only that."""

import json
import urllib.error
import urllib.request

import pytest

from abreast.core.errors import InputError
from abreast.testing import Fail, Refused, Say, ScriptedModel, Use, check_history, events, response

FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]


def assistant(format, reply):
    match format:
        case "openai-chat":
            return [reply["choices"][0]["message"]]
        case "openai-responses":
            return reply["output"]
        case "anthropic":
            return [{"role": "assistant", "content": reply["content"]}]
        case "gemini":
            return [reply["candidates"][0]["content"]]
    return [reply["output"]["message"]]


def results(format, ids):
    match format:
        case "openai-chat":
            return [{"role": "tool", "tool_call_id": id, "content": "ok"} for id in ids]
        case "openai-responses":
            return [{"type": "function_call_output", "call_id": id, "output": "ok"} for id in ids]
        case "anthropic":
            return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": id} for id in ids]}]
        case "gemini":
            parts = [{"functionResponse": {"id": id, "name": "f", "response": {}}} for id in ids]
            return [{"role": "user", "parts": parts}]
    return [{"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": []}} for id in ids]}]


def turn(format, asked, answered):
    return assistant(format, response(format, [Use("f", id=id) for id in asked])) + results(format, answered)


def signed_turn(format):
    messages = assistant(format, response(format, Say(calls=[Use("f")], reasoning="hmm")))
    id = "call_" + json.dumps(messages).rpartition('"call_')[2].partition('"')[0]
    return messages + results(format, [id])


@pytest.mark.parametrize("format", FORMATS)
def test_paired_calls_are_accepted(format):
    asked, answered = check_history(format, turn(format, "ab", "ab"))
    assert [call.id for call in asked.calls] == [result.id for result in answered.results] == ["a", "b"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("asked", "answered"), [("ab", "a"), ("a", "ab"), ("a", "b"), ("aa", "aa"), ("ab", "abb")])
def test_unpaired_calls_are_refused(format, asked, answered):
    with pytest.raises(Refused):
        check_history(format, turn(format, asked, answered))


@pytest.mark.parametrize(
    ("format", "id"),
    [("openai-chat", "x" * 41), ("openai-responses", "x" * 65), ("anthropic", "a.b"), ("bedrock", "a/")],
)
def test_ids_follow_the_providers_pattern(format, id):
    with pytest.raises(Refused, match="pattern"):
        check_history(format, turn(format, [id], [id]))


@pytest.mark.parametrize("format", FORMATS)
def test_reasoning_must_be_replayed(format):
    messages = signed_turn(format)
    check_history(format, messages)
    match format:
        case "openai-chat":
            del messages[0]["reasoning_content"]
        case "openai-responses":
            del messages[0]
        case "gemini":
            del messages[0]["parts"][1]["thoughtSignature"]
        case _:
            del messages[0]["content"][0]
    with pytest.raises(Refused, match=r"reasoning|thinking|signature"):
        check_history(format, messages)


@pytest.mark.parametrize("format", ["openai-responses", "anthropic", "bedrock"])
def test_reasoning_must_not_change(format):
    with pytest.raises(Refused, match="modified"):
        check_history(format, json.loads(json.dumps(signed_turn(format)).replace("hmm", "hum")))


def post(model, **body):
    request = urllib.request.Request(f"{model.url}/v1/messages", json.dumps({"max_tokens": 9, **body}).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def test_thinking_is_bound_to_its_prefix():
    with ScriptedModel([Say(calls=[Use("f")], reasoning="hmm"), "same", "compacted"]) as model:
        start = [{"role": "user", "content": "go"}]
        content = post(model, system="A", messages=start)["content"]
        answer = results("anthropic", [content[1]["id"]])
        kept, dropped = ([*start, {"role": "assistant", "content": c}, *answer] for c in (content, content[1:]))
        post(model, system="A", messages=kept)
        post(model, system="B", messages=dropped)
        for system, messages in [("B", kept), ("A", dropped)]:
            with pytest.raises(urllib.error.HTTPError, match="400"):
                post(model, system=system, messages=messages)
    assert "different conversation" in model.refusals[0]
    assert "must be sent back" in model.refusals[1]


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [], "tools": [{"name": "a.b"}]},
        {"messages": [], "tools": [{"name": "a"}, {"name": "a"}]},
        {"messages": [{"role": "user"}]},
        {"messages": 7},
    ],
)
def test_a_malformed_request_gets_a_400(body):
    with ScriptedModel(["unused"]) as model, pytest.raises(urllib.error.HTTPError, match="400"):
        post(model, **body)
    assert len(model.refusals) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_a_reply_cut_by_length_loses_the_end_of_its_last_call(format):
    sent = json.dumps(events(format, Say(calls=[Use("f", {"a": "x" * 40 + "Z"})], end="length")))
    assert "Z" not in sent
    assert "length" in sent or "max_" in sent.lower()


def test_mistakes_name_the_remedy():
    with pytest.raises(InputError, match="Use one of: openai-chat"):
        response("openai", "hi")
    with pytest.raises(InputError, match="ScriptedModel"):
        events("gemini", Fail())
    with pytest.raises(TypeError, match="Give a Say"):
        response("gemini", None)
