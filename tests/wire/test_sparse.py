"""Replies with the fewest fields, as mocks and small servers write them."""

from dataclasses import make_dataclass

import pytest

from abreast import Dispatcher, repair, tool

A = '{"path": "a"}'
CALL = {"id": "c", "function": {"name": "write", "arguments": A}}
MESSAGE = {"tool_calls": [CALL]}
ITEM = {"type": "function_call", "call_id": "c", "name": "write", "arguments": A}
USE = {"type": "tool_use", "id": "c", "name": "write", "input": {"path": "a"}}
BEDROCK = {
    "output": {"message": {"content": [{"toolUse": {"toolUseId": "c", "name": "write", "input": {"path": "a"}}}]}}
}
CONTENT = {"parts": [{"functionCall": {"name": "write", "args": {"path": "a"}}}]}
ERROR = {"error": {"message": "Overloaded."}}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def added(**fields):
    return event("output_item.added", item={**ITEM, "arguments": "", **fields})


def arguments(**keys):
    return event("function_call_arguments.delta", delta=A, **keys)


def gemini(*reasons):
    return [{"candidates": [{"content": CONTENT}]}, *({"candidates": [{"finishReason": why}]} for why in reasons)]


DONE, COMPLETED = event("output_item.done", item=ITEM), event("completed")
PROPER = {
    "message": MESSAGE,
    "dataclass": make_dataclass("Message", ["tool_calls"])([CALL]),
    "choice": {"message": MESSAGE, "finish_reason": "stop"},
    "one whole chunk": [{"choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}]}],
    "message after deltas": [
        {"choices": [{"delta": MESSAGE}]},
        {"choices": [{"message": MESSAGE, "finish_reason": "stop"}]},
    ],
    "items": [ITEM],
    "bare ends": [event("created"), DONE, COMPLETED],
    "arguments with no key": [added(), arguments(), COMPLETED],
    "arguments by call id": [added(), arguments(call_id="c"), COMPLETED],
    "arguments under a new item id": [added(id="1"), arguments(item_id="2"), COMPLETED],
    "anthropic": {"content": [USE]},
    "anthropic events": [
        {"type": "message_start"},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "So."}},
        {"type": "content_block_start", "index": 1, "content_block": {**USE, "input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": A}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
    "bedrock": BEDROCK,
    "gemini": CONTENT,
    "gemini resumed": gemini("CONTINUATION", "STOP"),
}
IMPROPER = {
    "reason in the message": {**MESSAGE, "finish_reason": "length"},
    "native reason": {"choices": [{"message": MESSAGE, "finish_reason": "stop", "native_finish_reason": "MAX_TOKENS"}]},
    "native reason streamed": [
        {"choices": [{"delta": MESSAGE, "finish_reason": "stop", "native_finish_reason": "length"}]}
    ],
    "usage without an end": [{"choices": [{"delta": MESSAGE}]}, {"choices": [], "usage": {"prompt_tokens": 1}}],
    "arguments that fit two calls": [added(), added(call_id="d"), arguments(), COMPLETED],
    "arguments that never came": [added(status="in_progress"), COMPLETED],
    "refusal in deltas": [DONE, event("refusal.delta", delta="No."), COMPLETED],
    "gemini stop after safety": gemini("SAFETY", "STOP"),
    "gemini stop after length": gemini("MAX_TOKENS", "STOP"),
    "error beside anthropic": {"content": [USE], **ERROR},
    "error beside bedrock": BEDROCK | ERROR,
    "error beside gemini": gemini()[0] | ERROR,
}


async def written_by(response):
    written = []

    @tool(writes="{path}")
    async def write(path: str = "default"):
        written.append(path)

    turn = await Dispatcher([write]).run(response)
    assert turn.results and repair(turn.messages) == turn.messages
    return written


@pytest.mark.parametrize("name", PROPER)
async def test_a_call_runs_once_on_its_own_arguments(name):
    assert await written_by(PROPER[name]) == ["a"]


@pytest.mark.parametrize("name", IMPROPER)
async def test_any_sign_of_a_bad_end_stops_a_side_effect(name):
    assert await written_by(IMPROPER[name]) == []


async def test_late_arguments_of_a_closed_call_do_not_go_to_an_open_one():
    again = event("function_call_arguments.done", call_id="c", arguments=A)
    second = event("function_call_arguments.delta", call_id="d", delta='{"path": "b"}')
    assert await written_by([DONE, added(call_id="d"), again, second, COMPLETED]) == ["a", "b"]
