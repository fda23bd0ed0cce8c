"""Streams as servers really send them, and as they break."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import Dispatcher, testing, tool, wire
from abreast.core.calls import Call, Usage
from abreast.core.errors import InputError
from abreast.testing import Say, Use, check_history
from abreast.wire.arguments import CUT_OFF, MAX_ARGUMENT_DEPTH, NAMELESS, Draft
from tests.wire.support import answered, assemble, chunk, delta, read_again, redivided, reply_of

every_format = pytest.mark.parametrize("format", wire.FORMATS)
A, B, END = '{"path": "a"}', '{"path": "b"}', chunk(finish="tool_calls")
SAY = Say("Hello.", [Use("read", {"path": "a"}), Use("write", {"path": 'é"}\\'})], reasoning="Think.")


@pytest.fixture
def desk():
    done = []

    @tool(reads="{path}")
    async def read(path: str):
        return f"read {path}"

    @tool(writes="{path}")
    async def write(path: str):
        done.append(path)
        return f"wrote {path}"

    return Dispatcher([read, write]), done


def sketch(reply):
    return [(call.name, call.problem or call.arguments.get("path")) for call in reply.calls]


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([delta(0, "x", "f", A), delta(0, "y", "f", B)], id="index 0 for all"),
        pytest.param([delta(None, "x", "f", A), delta(None, "y", "f", B)], id="no index"),
        pytest.param([delta(None, "", "f", A), delta(None, "", "f", B)], id="no index and no id"),
        pytest.param([delta(0, "x", "f", A), delta(1, "x", "f", B)], id="one id"),
        pytest.param([delta(0, "x", "f", A), delta(0, "x", "f"), delta(0, arguments=B)], id="one id and one index"),
        pytest.param([delta(0, "x", "f", A), delta(0, "x", "f", A), delta(1, "y", "f", B)], id="sent again"),
        pytest.param([delta(0, "x", "f", A[:4]), delta(0, "x", "f", A[4:]), delta(1, "y", "f", B)], id="name repeats"),
        pytest.param([delta(0, "x", "f", A[:4]), delta(0, "z", None, A[4:]), delta(1, "y", "f", B)], id="id varies"),
        pytest.param([delta(0, "x", None, A), delta(0, None, "f"), delta(1, "y", "f", B)], id="name comes last"),
        pytest.param([delta(0, "x", "f", {"path": "a"}), delta(1, "y", "f", {"path": "b"})], id="objects"),
        pytest.param(
            [delta(0, "x", "f"), delta(1, "y", "f"), delta(1, arguments=B), delta(0, arguments=A)], id="interleaved"
        ),
        pytest.param(
            [delta(0, "x", "f"), delta(0, "y", "f"), delta(0, "x", None, A), delta(0, "y", None, B)],
            id="interleaved by id",
        ),
    ],
)
def test_chat_servers_mark_a_new_call_in_many_ways(deltas):
    for events in ([*map(chunk, deltas), END], [chunk(*deltas, finish="tool_calls")], [chunk(*deltas, finish="stop")]):
        reply, early, _ = assemble(events)
        assert (sketch(reply), reply.stop_reason) == ([("f", "a"), ("f", "b")], "tool_calls")
        assert early == reply.calls
        check_history("openai-chat", answered(reply))


def test_a_second_call_with_no_id_and_no_name_is_reported():
    reply = reply_of([chunk(delta(0, "x", "f", A)), chunk(delta(0, arguments=B)), END])
    assert sketch(reply) == [("f", "a"), ("unnamed", NAMELESS)]
    assert read_again(reply).calls == reply.calls
    check_history("openai-chat", answered(reply))


def test_arguments_after_an_empty_object_are_not_guessed_at():
    (call,) = reply_of([chunk(delta(0, "x", "f", "{}")), chunk(delta(0, arguments=B)), END]).calls
    assert "not valid JSON" in call.problem


async def test_a_write_that_ends_mid_string_does_not_run_whatever_the_finish_reason(desk):
    dispatcher, done = desk
    turn = await dispatcher.run([chunk(delta(0, "x", "write", A), delta(1, "y", "write", B[:-2])), END])
    assert done == ["a"]
    assert turn.results[1].status == "error" and "cut off" in turn.results[1].text
    await dispatcher.run(turn.messages[0])
    assert done == ["a", "a"], "nor when the message is read again"


async def test_an_early_read_is_discarded_if_the_final_arguments_differ(desk):
    events = testing.events("openai-responses", [Use("read", {"path": "a"})])
    events[-1] = json.loads(json.dumps(events[-1]))
    events[-1]["response"]["output"][0]["arguments"] = B
    assert assemble(events)[1][0].arguments == {"path": "a"}
    assert [result.text for result in (await desk[0].run(events)).results] == ["read b"]


@every_format
@pytest.mark.parametrize(("end", "reason"), [("error", "error"), ("refusal", "refusal"), ("length", "length")])
async def test_a_whole_write_does_not_run_if_the_reply_ends_badly(desk, format, end, reason):
    dispatcher, done = desk
    say = Say(calls=[Use("write", {"path": "a"}), Use("write", {"path": "b"})], end=end)
    for response in [testing.events(format, say)] + ([] if end == "error" else [testing.response(format, say)]):
        turn = await dispatcher.run(response)
        assert (turn.stop_reason, turn.results[0].status, done) == (reason, "skipped", [])
        check_history(format, [wire.user_message(format, "go"), *turn.messages])


@every_format
def test_a_stream_stopped_after_any_event_leaves_a_history_that_is_accepted(format):
    events = list(redivided(testing.events(format, SAY), 3))
    whole = reply_of(events)
    assert (whole.text, sketch(whole)) == ("Hello.", [("read", "a"), ("write", 'é"}\\')])
    for end in range(len(events)):
        reply = assemble(events[:end])[0]
        assert not reply.ended_properly or reply.calls == whole.calls
        assert all(call.problem or call == whole.calls[call.position] for call in reply.calls)
        if reply.messages:
            check_history(format, [*answered(reply), wire.user_message(format, "go on")])
            assert read_again(reply).calls == reply.calls


@pytest.mark.parametrize("format", [format for format in wire.FORMATS if format != "gemini"])
def test_a_call_comes_with_the_event_that_closes_its_json(format):
    assembler = wire.Assembler()
    for event in redivided(testing.events(format, [Use("read", {"path": "a"}), Use("read", {"path": "b"})]), 1):
        calls = [piece for piece in assembler.feed(event) if isinstance(piece, Call)]
        assert len(calls) == ('"}"' in json.dumps(event) and len(json.dumps(event)) < 250 and "done" not in str(event))


@every_format
@pytest.mark.parametrize("stream", [testing.response, testing.events])
def test_usage_is_counted_alike(format, stream):
    usage = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=60)
    assert reply_of(stream(format, Say("Hi.", usage=usage))).usage == usage


def test_reasoning_that_is_counted_apart_is_output():
    usage = {"prompt_tokens": 288, "completion_tokens": 27, "total_tokens": 628}
    assert reply_of([chunk(content="a", finish="stop"), {"choices": [], "usage": usage}]).usage == Usage(288, 340)


def test_only_a_closing_usage_chunk_stands_in_for_a_finish_reason():
    usage = {"usage": {"prompt_tokens": 1}}
    call, closing = chunk(delta(0, "x", "f", A)), {**chunk(content=""), **usage}
    assert reply_of([call, closing]).stop_reason == "tool_calls"
    assert reply_of([call, {"choices": [], **usage}]).stop_reason == "error"
    assert reply_of([{**call, **usage}]).stop_reason == "error"
    assert reply_of([{**call, **usage}, closing]).stop_reason == "error"
    assert reply_of([chunk(delta(0, "x", "f", A[:3])), closing]).stop_reason == "error"


@every_format
def test_unknown_events_are_ignored(format):
    events = testing.events(format, SAY)
    noisy = [item for event in events for item in ({"type": "novel", "novel": 1}, {"novel": {}}, None, event)]
    assert assemble(noisy) == assemble(events)


@every_format
@pytest.mark.parametrize("stream", [testing.response, testing.events])
async def test_two_calls_that_share_an_id_both_run(desk, format, stream):
    turn = await desk[0].run(stream(format, [Use("write", {"path": path}, id="x") for path in "ab"]))
    assert desk[1] == ["a", "b"]
    assert turn.results[0].id == "x" != turn.results[1].id
    assert len(check_history(format, [wire.user_message(format, "go"), *turn.messages])[-1].results) == 2


@pytest.mark.parametrize(
    "text",
    [
        *("{'a': 1}", '{"a": 1,}', '{"a": NaN}', '{"a": 1e999}', '{"a": "x\ny"}', '{"a": 1} {"a": 2}', "[1]", '"{}"'),
        *('{"a": "\\ud800"}', '{"a": "\ud800"}', '{"a": ' + "1" * 5000 + "}", '{"a": 1', "```json\n{}\n```"),
        *('{"a":' * depth + "1" + "}" * depth for depth in (MAX_ARGUMENT_DEPTH + 1, 5000)),
    ],
    ids=lambda text: ascii(text[:20]),
)
@pytest.mark.parametrize("format", [format for format in wire.FORMATS if format != "gemini"])
def test_arguments_are_never_mended(format, text):
    events = testing.events(format, [Use("f", "@"), Use("f", A)])
    reply = reply_of(json.loads(json.dumps(events).replace('"@"', json.dumps(text))))
    assert reply.calls[0].problem and reply.calls[0].arguments == {}
    assert reply.calls[1].arguments == {"path": "a"}
    assert read_again(reply).calls == reply.calls
    check_history(format, answered(reply))
    json.dumps(reply.messages, ensure_ascii=False, allow_nan=False).encode()


def test_a_character_may_be_parted_between_deltas():
    halves = [chunk(delta(0, "x", "f", '{"path": "\ud83d'), content="\ud83d"), chunk(delta(0, arguments='\ude00"}'))]
    reply = reply_of([*halves, chunk(content="\ude00 \ud83d"), END])
    assert (sketch(reply), reply.text) == ([("f", "😀")], "😀 \ufffd")


json_values = st.recursive(
    st.none() | st.integers() | st.text('{}[]"\\ a\né'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('{}"\\a'), inner, max_size=3),
)


@given(st.dictionaries(st.text('{}"\\a'), json_values, max_size=3), st.integers(1, 9), st.sampled_from([None, 1]))
def test_a_draft_is_whole_at_its_last_character_and_no_sooner(arguments, size, indent):
    text, draft = json.dumps(arguments, indent=indent), Draft("x", "f")
    for at in range(0, len(text), size):
        assert not draft.whole
        draft.add(text[at : at + size])
    assert draft.whole


def claude(*blocks, stop="tool_use"):
    return {"type": "message", "role": "assistant", "content": list(blocks), "stop_reason": stop}


def use(id, **more):
    return {"type": "tool_use", "id": id, "name": "write", "input": {"path": id}, **more}


@pytest.mark.parametrize("stop", ["max_tokens", "server_timeout", "schema_enforcement_failed", "novel", None])
def test_the_last_call_of_an_unfinished_message_may_have_lost_keys(stop):
    reply = wire.read(claude(use("a"), use("b"), stop=stop))
    assert sketch(reply) == [("write", "a"), ("write", CUT_OFF)] and not reply.ended_properly


@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
def test_a_closed_block_without_arguments_is_whole_only_if_the_model_goes_on(format):
    calls = [Use("f", ""), Use("f", "")]
    assert sketch(reply_of(testing.events(format, Say(calls=calls)))) == [("f", None), ("f", None)]
    assert sketch(reply_of(testing.events(format, Say(calls=calls, end="length")))) == [("f", None), ("f", CUT_OFF)]


async def test_calls_of_a_model_that_then_declined_do_not_run(desk):
    blocks = [use("a"), {"type": "fallback", "from": {"model": "x"}, "to": {"model": "y"}}, use("b")]
    turn = await desk[0].run(claude(*blocks))
    assert desk[1] == ["b"] and turn.messages[0]["content"] == blocks


def test_calls_that_the_provider_runs_and_unknown_blocks_go_back_untouched():
    search = [use("s", type="server_tool_use"), {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}]
    blocks = [*search, use("m", type="mcp_tool_use"), {"type": "novel", "x": None}, use("a", novel=1)]
    items = [{"type": kind, "call_id": kind, "name": "write", "x": None} for kind in ("mcp_call", "clock_call")]
    server = [{"toolUse": {"toolUseId": "s", "name": "write", "input": {}, "type": "server_tool_use"}}]
    parts = [{"toolCall": {"id": "s", "args": {"a_b": 1}}}, {"toolResponse": {"id": "s"}}]
    assert wire.read(claude(*blocks)).messages[0]["content"] == blocks
    assert [call.id for call in wire.read(claude(*blocks)).calls] == ["a"]
    for message in (items, {"role": "assistant", "content": server}, {"role": "model", "parts": parts}):
        reply = wire.read(message)
        assert reply.calls == [] and message in (reply.messages, reply.messages[0])


def test_a_server_call_is_dropped_if_the_reply_broke_off_before_its_result():
    blocks = [{"type": "text", "text": "Looking."}, use("s", type="server_tool_use")]
    assert wire.read(claude(*blocks, stop="pause_turn")).messages[0]["content"] == blocks
    assert wire.read(claude(*blocks, stop=None)).messages[0]["content"] == blocks[:1]


def test_changing_arguments_does_not_change_the_history():
    reply = wire.read(claude(use("a", input={"paths": ["a"]})))
    reply.calls[0].arguments["paths"].append("b")
    assert reply.messages[0]["content"][0]["input"] == {"paths": ["a"]}


def test_reasoning_then_all_calls_then_all_results():
    thinking = [chunk(reasoning_content="Two ", channel="analysis"), chunk(reasoning_content="files.")]
    history = answered(reply_of([*thinking, chunk(delta(0, "x", "f", A)), chunk(delta(1, "y", "f", B)), END]))
    assert history[1].keys() == {"role", "content", "reasoning_content", "tool_calls"}
    assert history[1]["reasoning_content"] == "Two files." and len(history[1]["tool_calls"]) == 2
    assert [message["tool_call_id"] for message in history[2:]] == ["x", "y"]


def test_a_signature_in_a_delta_of_its_own_stays_on_its_call():
    signature = {"google": {"thought_signature": "c2ln"}}
    deltas = [delta(None, "x", "f", A), {"extra_content": signature}, delta(None, "y", "f", B)]
    calls = reply_of([*map(chunk, deltas), chunk(finish="stop")]).messages[0]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [signature, None]


def test_mistrals_thinking_is_kept_and_is_not_text():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    reply, _, text = assemble([chunk(content=""), *[chunk(content=[thought])] * 2, chunk(content="Yes", finish="stop")])
    assert text == reply.text == "Yes"
    assert [len(part.get("thinking", ())) for part in reply.messages[0]["content"]] == [2, 0]


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


def test_gemini_signs_only_the_first_call_and_made_up_ids_stay_off_the_wire():
    call = {"functionCall": {"name": "f", "args": {"file_path": "a"}}}
    signed = {**call, "thoughtSignature": "c2ln"}
    reply = reply_of([gemini(signed), gemini(call), gemini({"text": ""}, finishReason="STOP")])
    assert reply.messages == [{"role": "model", "parts": [signed, call]}]
    assert reply.calls[0].id != reply.calls[1].id and read_again(reply).calls == reply.calls
    assert [part["functionResponse"].keys() for part in answered(reply)[2]["parts"]] == [{"name", "response"}] * 2


def partial(*pieces, end=True):
    parts = [{"name": "f", "willContinue": True}, *({"partialArgs": [p], "willContinue": True} for p in pieces)]
    chunks = [gemini({"functionCall": part}) for part in parts + [{}] * end]
    return reply_of([*chunks, gemini(finishReason="STOP")]).calls[0]


def test_partial_args_take_every_kind_of_value_and_path():
    call = partial(
        {"jsonPath": "$.a[0]", "numberValue": 3.0},
        {"jsonPath": "$.a[1].b", "boolValue": False},
        {"jsonPath": "$['it\\'s.\"x\"']", "nullValue": None},
        {"jsonPath": '$["s"]', "stringValue": "x", "willContinue": True},
        {"jsonPath": '$["s"]', "stringValue": "y"},
    )
    assert json.dumps(call.arguments) == json.dumps({"a": [3, {"b": False}], 'it\'s."x"': None, "s": "xy"})


def test_partial_args_that_stop_short_or_do_not_fit_never_run():
    assert partial({"jsonPath": "$.a", "stringValue": "x"}, end=False).problem == CUT_OFF
    assert partial({"jsonPath": "$.a", "stringValue": "x", "willContinue": True}).problem
    for path in ("$.a[999999999]", "$", "a", "$[0]", "$.a[", "$" + ".a" * 5000):
        assert partial({"jsonPath": path, "numberValue": 1}).problem


def test_free_text_in_a_chat_stream_is_whole_only_at_a_proper_end():
    pieces = [{"id": "x", "custom": {"name": "f", "input": "a }"}}, {"custom": {"input": " b"}}]
    events = [chunk({"index": 0, **piece}) for piece in pieces]
    reply, early, _ = assemble([*events, END])
    assert early == reply.calls == [Call("x", "f", {"input": "a } b"})]
    assert sketch(reply_of(events)) == sketch(read_again(reply_of(events))) == [("f", CUT_OFF)]


def test_free_text_calls_are_answered_in_kind():
    reply = wire.read([{"type": "custom_tool_call", "call_id": "x", "name": "f", "input": "a b", "caller": {"a": 1}}])
    assert reply.calls[0].arguments == {"input": "a b"}
    expected = {"type": "custom_tool_call_output", "call_id": "x", "output": "result 0", "caller": {"a": 1}}
    assert answered(reply)[-1] == expected


@pytest.mark.parametrize(
    "response",
    [
        {"error": {"message": "Over\nloaded"}},
        {"type": "error", "error": {"message": "Over loaded"}},
        {"choices": [], "error": {"message": "Over loaded"}},
        {"object": "response", "status": "failed", "error": {"message": "Over loaded"}, "output": []},
        [{"error": {"message": "Over loaded"}}],
        [chunk(content="a"), {**chunk(finish="error"), "error": {"message": "Over loaded"}}],
    ],
)
def test_an_error_inside_a_200_is_a_failed_reply(response):
    reply = reply_of(response)
    assert (reply.stop_reason, reply.error) == ("error", "Over loaded")


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ({"name": "package"}, "the keys"),
        ("text", "type str"),
        ([], "type list"),
        ({"role": "user", "content": "hi"}, "Expected a model's response"),
        ([{"role": "user", "content": "hi"}], "list of messages"),
        (chunk(content="a"), "one event"),
        ({"choices": 3}, "malformed"),
        ({"role": "assistant", "function_call": {"name": "f"}}, "tools="),
    ],
)
def test_what_is_no_response_gets_one_line(response, words):
    with pytest.raises(InputError, match=words) as caught:
        reply_of(response)
    assert "\n" not in str(caught.value)


def test_a_reply_is_never_read_as_another_format():
    with pytest.raises(InputError, match="format anthropic, not openai-chat"):
        wire.read(claude(use("a")), "openai-chat")
    with pytest.raises(InputError, match="format openai-chat, not gemini"):
        wire.Assembler("gemini").feed(END)
    with pytest.raises(InputError, match="Did you mean anthropic"):
        wire.read(claude(), "antropic")
