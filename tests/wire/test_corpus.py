"""Real responses of twelve providers and of a local llama.cpp."""

import json
from base64 import b64decode

import anthropic
import httpx2
import openai
import pytest
from botocore.eventstream import EventStreamBuffer
from google.genai import types

from abreast import Dispatcher, Tool, wire
from abreast.core.errors import InputError
from abreast.wire.history import read_history
from abreast.wire.repair import repair_with_changes
from tests.wire.support import answered, assemble, read_again, redivided, reply_of

CITIES = [{"id": None, "name": "get_weather", "arguments": {"city": city}} for city in ("Paris", "Tokyo", "Lima")]
LOCAL = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}


@pytest.fixture(scope="module")
def index(shared):
    folder = shared / "corpus" / "streams"
    rows = [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]
    for row in rows:
        row["data"] = (folder / row["response"]).read_bytes()
        row["next"] = row["next_request"] and json.loads((folder / row["next_request"]).read_bytes())
        row["wire"] = row["wire"].removesuffix("-converse")
    return rows


@pytest.fixture(scope="module")
def rows(index, shared):
    rows = [row for row in index if row["wire"] != "ollama-native"]
    for name, format in LOCAL.items():
        data = (shared / "local-model" / f"{name}.response.sse").read_bytes()
        rows.append({"response": name, "wire": format, "data": data, "calls": CITIES, "encoding": "sse", "next": None})
    assert len(rows) == 193
    return rows


def check_calls(calls, row):
    assert len(calls) == len(row["calls"]), row["response"]
    for call, expected in zip(calls, row["calls"], strict=True):
        assert (call.name, call.problem) == (expected["name"], None), row["response"]
        assert expected["id"] in (None, "", call.id), row["response"]
        assert expected["arguments"] in (None, call.arguments), row["response"]


def history_in(request):
    return request.get("messages") or request.get("contents") or request["input"]


def test_every_response_gives_its_calls_and_reads_back_the_same(rows):
    for row in rows:
        response = wire.recorded(row["data"])
        reply = reply_of(response)
        assert (reply.format, reply.stop_reason) == (row["wire"], "tool_calls"), row["response"]
        check_calls(reply.calls, row)
        assert read_again(reply).calls == reply.calls
        assert response == wire.recorded(row["data"]), "the response was changed"
        assert repair_with_changes(json.loads(json.dumps(answered(reply))))[1] == []


@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
def test_calls_come_early_however_their_text_is_divided(rows, size):
    for row in rows:
        if events := wire.events_of(wire.recorded(row["data"])):
            reply, early, text = assemble(redivided(events, size))
            check_calls(reply.calls, row)
            assert (early, text) == (reply.calls, reply.text), row["response"]


def served(row, size):
    """The recorded body as its SDK gives it, when the network delivers it `size` bytes at a time."""
    data, stream = row["data"], row["encoding"] == "sse"

    def respond(request):
        pieces = (data[at : at + size] for at in range(0, len(data), size))
        kind = "text/event-stream" if stream else "application/json"
        return httpx2.Response(200, headers={"content-type": kind}, content=pieces)

    options = {"api_key": "none", "http_client": httpx2.Client(transport=httpx2.MockTransport(respond))}
    if row["wire"] == "anthropic":
        return anthropic.Anthropic(**options).messages.create(model="m", max_tokens=9, messages=[], stream=stream)
    if row["wire"] == "openai-chat":
        return openai.OpenAI(**options).chat.completions.create(model="m", messages=[], stream=stream)
    return openai.OpenAI(**options).responses.create(model="m", input=[], stream=stream)


@pytest.mark.parametrize("size", [3, 1000])
def test_sdk_objects_give_what_plain_data_gives_at_any_chunking_of_bytes(rows, size):
    for row in rows:
        if row["wire"] in LOCAL.values() and row["encoding"] in ("sse", "json"):
            assert reply_of(served(row, size)) == reply_of(wire.recorded(row["data"])), row["response"]


def test_gemini_sdk_objects_and_their_dumps_give_what_plain_data_gives(rows):
    for row in rows:
        if row["wire"] == "gemini" and b'"finishReason": 1' not in row["data"]:
            response = wire.recorded(row["data"])
            chunks = response if isinstance(response, list) else [response]
            objects = [types.GenerateContentResponse._from_response(response=chunk, kwargs={}) for chunk in chunks]
            expected = reply_of(response)
            for form in (objects, [chunk.model_dump() for chunk in objects]):
                reply = reply_of(form if isinstance(response, list) else form[0])
                assert (reply.calls, reply.usage) == (expected.calls, expected.usage), row["response"]
                assert types.Content(**reply.messages[0]) == types.Content(**expected.messages[0])


def test_aws_frames_are_read_as_botocore_reads_them_byte_by_byte(rows):
    for row in (row for row in rows if row["encoding"] == "eventstream"):
        buffer, events = EventStreamBuffer(), []
        for byte in row["data"]:
            buffer.add_data(bytes([byte]))
            events += [{message.headers[":event-type"]: json.loads(message.payload)} for message in buffer]
        assert wire.recorded(row["data"]) == events


def test_a_stream_cut_at_any_byte_gives_no_wrong_call(rows):
    for row in (row for row in rows if row["encoding"] != "json"):
        data = row["data"]
        whole = reply_of(wire.recorded(data))
        for end in range(len(data) // 13, len(data), len(data) // 13):
            try:
                reply = reply_of(wire.recorded(data[:end]))
            except InputError:  # not even one event is whole
                continue
            for call, expected in zip(reply.calls, whole.calls, strict=False):
                assert call.problem or call == expected, (row["response"], end)
            if reply.ended_properly:
                assert reply.calls == whole.calls, (row["response"], end)
            assert repair_with_changes(answered(reply))[1] == []


def signatures(value, path=""):
    """Each signature, with where it lies and what it is on."""
    if isinstance(value, list):
        return [found for item in value for found in signatures(item, path)]
    found = []
    for key, item in value.items() if isinstance(value, dict) else ():
        if item and key in ("thoughtSignature", "thought_signature"):
            found.append(
                (
                    b64decode(item.replace("-", "+").replace("_", "/") + "=="),
                    str(value.get("functionCall", {}).get("name")),
                )
            )
        elif item and (key in ("signature", "encrypted_content") or (key, path) == ("data", "reasoning_details")):
            found.append((item, value.get("thinking") or value.get("text")))
        else:
            found += signatures(item, key)
    return found


def test_our_messages_match_each_recorded_follow_up(rows):
    compared = signed = 0
    for row in (row for row in rows if row["next"]):
        reply = reply_of(wire.recorded(row["data"]))
        recorded = history_in(row["next"])
        names = [call.name for call in reply.calls]
        theirs = [turn for turn in read_history(recorded).turns if [call.name for call in turn.calls] == names][-1]
        history = answered(reply)
        ours = read_history(history).turns[-1]
        name = row["response"]
        assert [call.name for call in ours.calls] == names, name
        assert all(ours.results) and all(theirs.results), name
        if row["wire"] != "gemini":  # Gemini's clients often replace ids, and one client prefixes them
            ids = zip(ours.results, theirs.results, strict=True)
            assert all(other.id.endswith(result.id) for result, other in ids), name
        # Some clients copy a signature onto every call. Ours lies only where it came.
        expected = signatures(recorded[theirs.start : theirs.end])
        expected = [found for at, found in enumerate(expected) if found[0] not in dict(expected[:at])]
        if expected:
            assert signatures(reply.messages) == expected, name
        for key in ("reasoning_content", "reasoning"):
            if (text := recorded[theirs.start].get(key)) and key in reply.messages[0]:
                assert reply.messages[0][key] == text, name
        compared, signed = compared + 1, signed + bool(expected)
    assert compared >= 160 and signed >= 45


def test_repair_leaves_every_accepted_request_alone(rows):
    for row in (row for row in rows if row["next"]):
        assert repair_with_changes(history_in(row["next"])) == (history_in(row["next"]), []), row["response"]


async def test_every_response_is_dispatched_on_stand_in_tools(rows):
    for row in rows:
        names = {call["name"] for call in row["calls"]}
        tools = [Tool(name, "", {"type": "object"}, lambda **arguments: json.dumps(arguments)) for name in names]
        turn = await Dispatcher(tools).run(wire.recorded(row["data"]))
        check_calls(turn.calls, row)
        delivered = read_history(turn.messages).turns[0].results
        assert [json.loads(result.text) for result in delivered] == [call.arguments for call in turn.calls]


def test_partial_args_build_nested_arguments(rows):
    calls = [
        call for row in rows if b"partialArgs" in row["data"] for call in reply_of(wire.recorded(row["data"])).calls
    ]
    assert all(call.arguments for call in calls if call.name != "read_theme")
    recipe = next(call for call in calls if call.name == "cookRecipe").arguments["recipe"]
    assert recipe["ingredients"][0] == {"amount": "16 oz", "name": "Lasagna noodles"}
    assert len(recipe["ingredients"]) == 10


def test_a_local_model_that_runs_out_of_tokens(shared):
    reply = reply_of(wire.recorded((shared / "local-model" / "chat-cut-off.response.sse").read_bytes()))
    assert reply.stop_reason == "length"
    assert [call.problem is None for call in reply.calls] == [True, False]


def test_ollamas_native_api_points_to_v1(index):
    rows = [row for row in index if row["wire"] == "ollama-native"]
    assert rows
    for row in rows:
        with pytest.raises(InputError, match="/v1"):
            reply_of(wire.recorded(row["data"]))
