"""Results, tool declarations, batches and saved files."""

import json
import re
import struct
from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import Budget, Dispatcher, testing, tool, wire
from abreast.core.calls import Call, File, Image, Result
from abreast.core.errors import InputError
from abreast.dispatch.spills import Spills
from abreast.testing import Say, Use, check_history
from tests.wire.support import answered, read_again, reply_of

every_format = pytest.mark.parametrize("format", wire.FORMATS)
LEGAL = dict.fromkeys(wire.FORMATS, r"[A-Za-z0-9_-]{1,64}")
LEGAL |= {"anthropic": r"[A-Za-z0-9_-]{1,128}", "gemini": r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"}
BATCH = Say("So.", [Use("tool_call", {"calls": []}), Use("last", {"n": 9})], reasoning="Hm.")


def rendered(format, result, **reply_fields):
    reply = reply_of(testing.response(format, [Use("f")]))
    for name, value in reply_fields.items():
        setattr(reply, name, value)
    messages = wire.render(reply, [result])
    check_history(format, [wire.user_message(format, "go"), *reply.messages, *messages])
    return messages


@pytest.mark.parametrize("format", ["anthropic", "gemini", "bedrock"])
def test_one_message_holds_all_results(format):
    assert len(answered(reply_of(testing.response(format, [Use("f"), Use("f")])))) == 3


@every_format
@pytest.mark.parametrize("status", ["ok", "error", "skipped"])
@pytest.mark.parametrize("text", ["", " \n", "a\udc80"])
def test_blank_and_ill_formed_results_are_accepted(format, status, text):
    sent = json.dumps(rendered(format, Result("x", "f", status, text)), ensure_ascii=False).encode().decode()
    assert "no output" in sent or "a\ufffd" in sent


@every_format
@pytest.mark.parametrize(
    ("media_type", "size", "why"), [("application/zip", 1, "does not take it"), ("image/png", 14_000_001, "at most")]
)
def test_a_file_that_the_provider_would_refuse_is_named_instead(format, media_type, size, why):
    sent = wire.dumps(rendered(format, Result("x", "f", "ok", "", files=(File(bytes(size), media_type, "mine"),))))
    assert "mine" in sent and why in sent and len(sent) < 1000


def png(height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1440, height)


def jpeg(height):
    return b"\xff\xd8\xff\xe0\0\4ab\xff\xc2" + struct.pack(">HBHH", 11, 8, height, 1440)


@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
@pytest.mark.parametrize("image", [png, jpeg])
@pytest.mark.parametrize("height", [8000, 8001])
def test_a_screenshot_that_is_too_tall_is_named_instead(format, image, height):
    sent = wire.dumps(rendered(format, Result("x", "f", "ok", "", files=(Image(image(height)),))))
    assert ("8,000 pixels" in sent, '"source"' in sent) == (height > 8000, height <= 8000)


@every_format
def test_an_image_goes_under_the_type_that_its_bytes_show(format):
    sent = wire.dumps(rendered(format, Result("x", "f", "ok", "", files=(Image(jpeg(1)),))))
    assert "jpeg" in sent and "png" not in sent


@every_format
@pytest.mark.parametrize(
    ("media_type", "size", "fit"), [("image/png", 3, 20), ("application/pdf", 3, 5), ("image/png", 3_000_000, 4)]
)
def test_a_turn_sends_only_so_many_files(format, media_type, size, fit):
    reply = reply_of(testing.response(format, [Use("f")] * 24))
    result = Result("x", "f", "ok", "", files=(File(b"xyz".ljust(size), media_type),))
    sent = wire.dumps(wire.render(reply, [result] * 24))
    assert (sent.count("eHl6"), sent.count("no room for it")) == (fit, 24 - fit)


@every_format
async def test_notes_on_files_count_toward_the_budget(format, tmp_path):
    @tool(read_only=True)
    async def f():
        return ["x" * 1000, *[File(b"x", "application/" + "y" * 99, "z" * 99)] * 1000]

    dispatcher = Dispatcher([f], budget=Budget(1000, 1500), spills=Spills(tmp_path))
    turn = await dispatcher.run(testing.response(format, [Use("f")] * 2))
    texts = [
        result.text for result in check_history(format, [wire.user_message(format, "go"), *turn.messages])[-1].results
    ]
    assert sum(map(len, texts)) <= 1500 and all("Nor are 999 more" in text for text in texts)


def test_files_go_where_the_model_takes_them():
    result = Result("x", "f", "ok", "", files=(Image(b"x"),))
    assert [message["role"] for message in rendered("openai-chat", result)] == ["tool", "user"]
    (message,) = rendered("openai-chat", result, model="mistral-small-latest")
    assert "not shown" in message["content"]
    assert "parts" in rendered("gemini", result, model="gemini-3-pro")[0]["parts"][0]["functionResponse"]
    assert "inlineData" in rendered("gemini", result, model="gemini-2.5-pro")[1]["parts"][1]


@every_format
@given(st.sets(st.text("a_.1é/ ", min_size=1, max_size=4) | st.integers(60, 140).map("a".__mul__), max_size=8))
def test_names_map_there_and_back_without_collisions(format, names):
    names |= set(map(wire.Names(format, names).to_wire, names))
    mapping = wire.Names(format, names)
    for name in names:
        assert re.fullmatch(LEGAL[format], mapping.to_wire(name))
        assert mapping.from_wire(mapping.to_wire(name)) == name
        assert mapping.to_wire(name) == name or not re.fullmatch(LEGAL[format], name)
    declared = wire.dumps(wire.schemas(format, [(name, "", {}) for name in names]))
    assert set(re.findall('"name": "(.*?)"', declared)) == set(map(mapping.to_wire, names))


@every_format
def test_a_name_that_the_model_made_up_is_legal_in_the_history(format):
    reply = reply_of(testing.response(format, [Use("no such/tool")]))
    assert reply.calls[0].name == "no such/tool"
    assert re.fullmatch(LEGAL[format], read_again(reply).calls[0].name)


def test_a_schema_is_one_plain_object_at_the_top():
    branches = [{"properties": {"a": {"const": 1}, "b": {"type": "array"}}, "required": ["b"]}, {"$ref": "#/$defs/c"}]
    schema = {"$schema": "x", "oneOf": branches, "$defs": {"c": {"properties": {"a": {"const": 2}}}}}
    before = json.dumps(schema)
    declared = wire.schemas("anthropic", [("f", "", schema)])[0]["input_schema"]
    assert declared.keys() == {"type", "properties", "$defs"} and json.dumps(schema) == before
    assert declared["properties"] == {"a": {"anyOf": [{"const": 1}, {"const": 2}]}, "b": {"type": "array", "items": {}}}


@every_format
def test_children_replace_their_parent_in_place(format):
    reply = reply_of(testing.response(format, BATCH))
    reply.server_held = False
    before = json.dumps(reply.messages)
    children = [Call(wire.child_id(format, reply.calls[0].id, n, {"n": n}), "f", {"n": n}) for n in range(3)]
    assert wire.can_split(reply, 0)
    divided = wire.split(reply, {0: children})
    assert [call.arguments["n"] for call in divided.calls] == [0, 1, 2, 9]
    assert read_again(divided).calls == divided.calls and json.dumps(reply.messages) == before
    assert check_history(format, answered(divided))[1].thoughts == check_history(format, answered(reply))[1].thoughts


def test_child_ids_are_stable_and_legal_for_mistral():
    ids = [wire.child_id("openai-chat", "x", at, {}) for at in (0, 1, 0)]
    assert ids[0] == ids[2] != ids[1] and all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)


@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
def test_a_call_before_a_signature_is_not_split(format):
    reply = reply_of(testing.response(format, BATCH))
    blocks = reply.messages[0]["content"]
    blocks.insert(-1, blocks[0])
    assert [wire.can_split(reply, at) for at in (0, 1)] == [False, True]


@pytest.mark.parametrize("state", [{"store": True}, {"previous_response_id": "r"}, {"conversation": {"id": "c"}}])
def test_a_call_that_the_server_holds_is_not_split(state):
    response = {**testing.response("openai-responses", BATCH), "store": False}
    assert wire.can_split(wire.read(response), 0) and not wire.can_split(wire.read(response | state), 0)


def test_a_call_whose_id_means_something_to_kimi_is_not_split():
    assert not wire.can_split(reply_of(testing.response("openai-chat", [Use("f", id="functions.f:0")])), 0)


@every_format
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(format, encoding, newline):
    say = Say("é\u2028\x85", [Use("f", {"a": "é\u2028"})])
    events, response = testing.events(format, say), testing.response(format, say)
    lines = [json.dumps(event, ensure_ascii=False) for event in events]
    files = [
        (json.dumps(response, indent=2), response),
        (json.dumps(events, indent=2), events),
        ("\n".join(lines) + "\n\n", events),
        (": comment\n\n" + "".join(f"event: x\ndata: {line}\n\n" for line in lines) + "data: [DONE]\n", events),
        ("HTTP/1.1 200 OK\n\n" + "\n".join(f"data:{line}" for line in lines), events),
    ]
    for text, expected in files:
        assert wire.recorded(text.replace("\n", newline).encode(encoding)) == expected


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b" \n", "is empty"),
        (b"Dear model,", "neither JSON"),
        (b'{"a": "\xe9"}', "Save the file as UTF-8"),
        (b'{"choices": [', "JSON is broken"),
        (b'{"choices": []}\n{"choices": [],}', "JSON is broken.*line 2"),
        (b"[" * 100_000, "too deep"),
        (b"data: {\n\ndata: {}\n\n", "Event 1"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_file_that_is_no_response_names_the_cause(data, words):
    with pytest.raises(InputError, match=words):
        wire.recorded(data)


def test_an_aws_exception_fails_the_reply_and_a_damaged_frame_is_refused():
    headers, body = b"\x0f:exception-type\x07\x00\x13throttlingException", b'{"message": "Slow down."}'
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + crc32(prelude).to_bytes(4) + headers + body
    frame += crc32(frame).to_bytes(4)
    assert reply_of(wire.recorded(frame)).error == "throttlingException: Slow down."
    with pytest.raises(InputError, match="damaged at byte 0"):
        wire.recorded(frame.replace(b"Slow", b"Fast"))
