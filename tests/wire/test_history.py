"""Pairing and repair. The scripted model's own rules, which share no code with the wire, judge what is valid."""

import copy
import json
import random
import re
from itertools import chain

import anthropic
import pytest
from google.genai import types
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from abreast import Dispatcher, repair, testing, tool, wire
from abreast.core.calls import Image, Result
from abreast.core.errors import InputError
from abreast.testing import Refused, Say, Use, check_history
from abreast.wire.formats.content import NO_RESULT
from abreast.wire.history import read_history
from abreast.wire.repair import repair_with_changes
from tests.wire.support import answered, reply_of

every_format = pytest.mark.parametrize("format", wire.FORMATS)
BLOCKS = {"anthropic": "content", "bedrock": "content", "gemini": "parts"}


def turn(format, label, ids, **say):
    """The assistant's messages and the results. The call with the argument n is answered by the text <n>."""
    calls = [Use("f", {"n": f"{label}.{at}"}, id=id) for at, id in enumerate(ids)]
    reply = reply_of(testing.response(format, Say(calls=calls, **say)))
    history = answered(reply, lambda call: f"<{call.arguments['n']}>")[1:]
    return history[: len(reply.messages)], history[len(reply.messages) :]


def apart(format, messages):
    """One message for each result."""
    key = BLOCKS.get(format)
    return [{**message, key: [block]} for message in messages for block in message[key]] if key else messages


def pairs(messages):
    turns = read_history(messages).turns
    return {c.arguments["n"]: r and r.text for t in turns for c, r in zip(t.calls, t.results, strict=True)}


def user(format, text="go"):
    return wire.user_message(format, text)


def damaged_history(format, rng):
    """A history with damage of every kind, and the calls that must still find their own result."""
    history, owed, late = [user(format)], set(), []
    for label in range(rng.randint(1, 5)):
        repeats = rng.random() < 0.3
        ids = [f"{'same' if repeats else label}_{at}" for at in range(rng.randint(1, 4))]
        asked, results = turn(format, label, ids, text=rng.choice(["", "So."]))
        odd_id = rng.choice([None] * 6 + ["shared", "", "a.b/c" * 20])
        if odd_id is not None:
            odd_id = odd_id and f"{odd_id}{label}"
            asked, results = json.loads(re.sub(r'"(same|\d)_\d"', f'"{odd_id}"', json.dumps([asked, results])))
        harm = rng.choice(["none", "apart", "interrupted"] + ["shuffled", "lost"] * (odd_id is None))
        # Only an id of its own shows whom a far or repeated result belongs to.
        if odd_id is None and not repeats and rng.random() < 0.5:
            harm = rng.choice(["late", "early", "orphaned", "doubled"])
        names = [f"{label}.{at}" for at in range(len(ids))]
        results = results if harm == "none" else apart(format, results)
        if harm == "shuffled":
            rng.shuffle(results)
        elif harm == "lost":
            del results[(at := rng.randrange(len(results)))], names[at]
        elif harm == "doubled":
            results.append(copy.deepcopy(rng.choice(results)))
        elif harm == "interrupted":
            results.insert(rng.randrange(len(results)), user(format, "wait"))
        elif harm == "late":
            late.append(results.pop())
        elif harm == "early":
            history.append(results.pop())
        elif harm == "orphaned":
            asked, names = [], []
        history += asked + results + [user(format)] * (rng.random() < 0.3)
        owed.update(names)
    return history + late, owed


@every_format
def test_any_damaged_history_repairs_to_a_valid_one_with_no_result_lost(format):
    rng, refused = random.Random(format), 0
    for _ in range(400):
        history, owed = damaged_history(format, rng)
        before = copy.deepcopy(history)
        mended, changes = repair_with_changes(history)
        assert history == before
        check_history(format, mended)
        assert set(re.findall(r"<\d\.\d>", str(mended))) == set(re.findall(r"<\d\.\d>", str(history)))
        assert pairs(mended) == {n: f"<{n}>" if n in owed else NO_RESULT for n in pairs(history)}
        assert repair_with_changes(mended) == (mended, [])
        assert bool(changes) == (mended != history)
        try:
            check_history(format, history)
        except Refused:
            refused += 1
    assert refused > 200


@every_format
def test_a_valid_history_comes_back_as_the_same_objects(format):
    history = [user(format)]
    for label in range(3):
        history += chain(*turn(format, label, [None, None], text="So.", reasoning="Hm."))
    assert all(ours is theirs for ours, theirs in zip(repair(history), history, strict=True))


@every_format
async def test_batches_of_1_to_64_deliver_every_result_keyed_on_either_id(format):
    @tool(read_only=True)
    async def f(n: str):
        return f"<{n}>"

    dispatcher = Dispatcher([f])
    for size in range(1, 65):
        calls = [Use("f", {"n": str(at)}, id=f"call_{at}") for at in range(size)]
        expected = {str(at): f"<{at}>" for at in range(size)}
        for source in (testing.events, testing.response):
            history = [user(format), *(await dispatcher.run(source(format, calls))).messages]
            assert [result.text for result in check_history(format, history)[-1].results] == list(expected.values())
        for spelling in ("call_{}", "fc_{}", "call_{0}|fc_{0}"):
            keyed = with_two_ids(format, history, spelling)
            assert pairs(keyed) == expected == pairs(repair(keyed))
            assert re.findall(r"<\d+>", str(repair(keyed))) == list(expected.values())
            assert not re.search(r"(_id|Id|'id)': '[^']*fc_", str(repair(keyed)[-1]))


def with_two_ids(format, history, spelling):
    """Each call also goes by fc_N, and the results use the given spelling."""
    history = copy.deepcopy(history)

    def visit(value, is_result):
        for key, item in list(value.items()) if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                visit(item, is_result)
            elif match := re.fullmatch(r"call_(\d+)", str(item)):
                other = "id" if key == "call_id" else "call_id"
                value.update({key: spelling.format(match[1])} if is_result else {other: f"fc_{match[1]}"})

    for message in history:
        visit(message, bool(re.search(r"<\d+>", str(message))))
    return history


@every_format
def test_each_result_stays_with_its_own_turn_when_ids_repeat(format):
    first, second = turn(format, 1, ["sh_1"]), turn(format, 2, ["sh_1"])
    whole = [user(format), *chain(*first), *chain(*second)]
    assert pairs(whole) == pairs(repair(whole)) == {"1.0": "<1.0>", "2.0": "<2.0>"}
    assert (repair(whole) == whole) == (format not in ("anthropic", "bedrock"))
    assert pairs([user(format), *first[0], user(format), *chain(*second)]) == {"1.0": None, "2.0": "<2.0>"}


@every_format
def test_a_real_result_replaces_the_note_that_there_was_none(format):
    asked, results = turn(format, 1, ["x"])
    mended, changes = repair_with_changes([user(format), *asked])
    assert [change.kind for change in changes] == ["answered"] and "it may have run" in str(mended)
    assert repair(mended + results) == [user(format), *asked, *results]


@every_format
def test_a_second_different_result_is_kept_as_text(format):
    asked, results = turn(format, 1, ["x"])
    mended = repair([user(format), *asked, *results, *turn(format, 2, ["x"])[1]])
    assert pairs(mended) == {"1.0": "<1.0>"} and "<2.0>" in read_history(mended).turns[-1].text


@every_format
def test_a_result_without_a_call_keeps_its_image(format):
    reply = reply_of(testing.response(format, [Use("f")]))
    results = wire.render(reply, [Result("x", "f", "ok", "seen", files=(Image(b"pixels"),))])
    mended = repair([user(format), *results])
    check_history(format, mended)
    assert "seen" in str(mended) and "cGl4ZWxz" in wire.dumps(mended)


@pytest.mark.parametrize("format", ["anthropic", "bedrock", "gemini", "openai-chat"])
def test_a_turn_that_was_taken_apart_is_joined(format):
    (message,), results = turn(format, 1, ["x", "y"])
    key = BLOCKS.get(format, "tool_calls")
    halves = [{**message, key: [block]} for block in message[key]]
    assert repair([user(format), *halves, *apart(format, results)]) == [user(format), message, *results]


@every_format
def test_results_are_put_in_the_order_of_their_calls(format):
    asked, results = turn(format, 1, ["x", "y", "z"])
    key = BLOCKS.get(format)
    backwards = [{**results[0], key: results[0][key][::-1]}] if key else results[::-1]
    assert repair([user(format), *asked, *backwards]) == [user(format), *asked, *results]
    signed = [user(format), *asked, *backwards, *chain(*turn(format, 2, ["w"], reasoning="Hm."))]
    assert (repair(signed) == signed) == (format in ("anthropic", "bedrock"))


@every_format
def test_an_earlier_result_sent_again_does_not_answer_a_turn_that_reuses_its_id(format):
    first, second = turn(format, 1, ["sh_1"]), turn(format, 2, ["sh_1"])
    history = [user(format), *chain(*first), *second[0], *first[1], *second[1]]
    assert pairs(history) == pairs(repair(history)) == {"1.0": "<1.0>", "2.0": "<2.0>"}


@pytest.mark.parametrize("format", ["openai-chat", "gemini"])
def test_a_late_result_finds_its_turn_by_name_when_the_id_was_reused(format):
    first, second = turn(format, 1, ["x"]), json.loads(json.dumps(turn(format, 2, ["x"])).replace('"f"', '"g"'))
    late = [{**first[1][0], "name": "f"}] if format == "openai-chat" else first[1]
    history = [user(format), *first[0], user(format), *second[0], *late, *second[1]]
    assert pairs(history) == pairs(repair(history)) == {"1.0": "<1.0>", "2.0": "<2.0>"}


@pytest.mark.parametrize("id", ["call_1__thought__" + "s" * 300, f"functions.{'f' * 60}:0"], ids=["signed", "kimi"])
def test_a_long_id_that_carries_meaning_is_kept(id):
    history = [user("openai-chat"), *chain(*turn("openai-chat", 1, [id]))]
    assert id in str(history) and repair(history) == history


@pytest.mark.parametrize(
    "message", [{"role": "assistant", "content": None, "refusal": "No."}, {"role": "system", "content": "Be brief."}]
)
def test_chat_without_calls_is_not_taken_for_anthropic(message):
    history = [
        message,
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": ""},
    ]
    assert repair(history) == history


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses"])
def test_half_a_call_is_set_aside_unless_it_was_answered(format):
    asked, results = json.loads(json.dumps(turn(format, 1, ["x"])).replace('1.0\\"}', ""))
    assert repair(asked + results) == asked + results
    message = repair(asked)[0]
    function = message["tool_calls"][0]["function"] if format == "openai-chat" else message
    assert json.loads(function["arguments"]).keys() == {"_not_run", "_received"}


@pytest.mark.parametrize(
    "kind", ["shell_call", "apply_patch_call", "computer_call", "tool_search_call", "mcp_approval_request"]
)
def test_a_built_in_request_that_was_left_open_is_answered(kind):
    (call,), results = turn("openai-responses", 1, ["x"])
    request = {"type": kind, "id": "item", "call_id": "y", "execution": "client"}
    mended = repair([call, request, *results])
    assert mended[:2] == [call, request] and mended[3:] == results
    TypeAdapter(ResponseInputItemParam).validate_python(mended[2])
    assert mended[2].get("call_id", "y") == "y" and mended[2].get("approval_request_id", "item") == "item"
    assert repair_with_changes(mended) == (mended, [])
    assert len(repair([*mended, request])) == 6


def test_a_shell_call_that_the_server_runs_gets_no_answer():
    history = [{"type": "shell_call", "call_id": "y", "environment": {"type": "container_reference"}}]
    assert repair(history) == history


def test_gemini_without_ids_pairs_by_name_then_position():
    calls = [{"function_call": {"name": name, "args": {"n": n}}} for name, n in ("fa", "gb", "fc")]
    results = [{"function_response": {"name": name, "response": {"output": n}}} for name, n in ("gb", "fa", "fc")]
    history = ["go", types.Content(role="model", parts=calls), {"role": "user", "parts": results}]
    assert pairs(history) == {"a": "a", "b": "b", "c": "c"}
    assert [part["functionResponse"]["response"]["output"] for part in repair(history)[2]["parts"]] == list("abc")


def test_sdk_blocks_inside_a_plain_message_are_read():
    message = anthropic.types.Message(**testing.response("anthropic", [Use("f", {"n": "a"})]))
    history = [user("anthropic"), {"role": "assistant", "content": message.content}]
    assert repair(history)[1] is history[1] and pairs(repair(history)) == {"a": NO_RESULT}


def test_asynchronous_calls_may_be_answered_later():
    asked, (results,) = turn("anthropic", 1, ["x"])
    running = {"role": "user", "content": [{**results["content"][0], "status": "running"}]}
    history = [user("anthropic"), *asked, running, {"role": "assistant", "content": "Waiting."}, results]
    assert repair(history) == history
    (call,), results = turn("openai-responses", 1, ["x"])
    history = [user("openai-responses"), {**call, "async": True}, user("openai-responses")]
    assert repair(history) == history and repair(history + results) == history + results


@pytest.mark.parametrize(
    ("format", "blank"),
    [
        ("openai-chat", {"role": "assistant", "content": None, "tool_calls": []}),
        ("openai-responses", {"type": "reasoning", "id": "rs_1", "summary": []}),
        ("anthropic", {"role": "assistant", "content": [{"type": "text", "text": ""}]}),
        ("gemini", {"role": "model", "parts": []}),
        ("bedrock", {"role": "assistant", "content": [{"text": ""}]}),
    ],
)
def test_what_a_broken_reply_left_behind_is_removed(format, blank):
    asked, results = turn(format, 1, ["x"])
    sound = [user(format), *asked, *results]
    assert repair([*sound, blank]) == sound == repair([user(format), *asked, blank, *results])


def test_a_lone_surrogate_in_a_history_is_replaced():
    assert repair([{"role": "user", "content": "a\udc80"}]) == [{"role": "user", "content": "a\ufffd"}]


@every_format
def test_turns_cover_the_history(format):
    history = [user(format), *chain(*turn(format, 1, ["x", "y"], text="So.", reasoning="Hm.")), user(format, "more")]
    turns = read_history(history).turns
    assert [(turn.role, turn.text) for turn in turns] == [("user", "go"), ("assistant", "So."), ("user", "more")]
    assert [message for turn in turns for message in history[turn.start : turn.end]] == history


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ({"role": "user"}, "list of messages"),
        ([3], "Item 0"),
        ([{"role": "assistant", "tool_calls": [3]}], "malformed"),
        ([{"role": "tool"}, {"role": "model", "parts": []}], "mixes the formats"),
    ],
)
def test_what_is_no_history_gets_one_line(history, words):
    with pytest.raises(InputError, match=words):
        repair(history)
