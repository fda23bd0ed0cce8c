import asyncio

import pytest

from abreast import Dispatcher, Result
from abreast.core.errors import InputError, ProviderError
from abreast.core.events import CallFinished, CallStarted, Replied, TextDelta
from tests.dispatch.support import call_chunk, chunk, reply, spans, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time

GET, ADD, GET_2, ADD_2 = ("get", {"id": 1}), ("add", {"id": 1}), ("get", {"id": 2}), ("add", {"id": 2})
BARRIER, TOTAL = ("anything", {}), ("total", {})
FAILING_ADD = ("add", {"id": 1, "fail": True})


@pytest.mark.parametrize(
    ("calls", "starts"),
    [
        ([GET, GET, GET_2, TOTAL], [0, 0, 0, 0]),
        ([GET, ADD, GET, ADD_2, GET_2], [0, 1, 2, 0, 1]),
        ([ADD, ADD_2, TOTAL, GET, ADD], [0, 0, 1, 1, 2]),
        ([GET, GET_2, BARRIER, GET, BARRIER, BARRIER], [0, 0, 1, 2, 3, 4]),
        ([("add", {"id": 17}), ("get", {"id": "17"}), ("get", {"id": 170})], [0, 1, 0]),
        ([GET, ("gett", {}), ("add", "{"), GET_2], [0, 0, 0, 0]),
    ],
)
@on_virtual_time
async def test_a_call_waits_for_its_conflicts_and_nothing_else(shop, calls, starts):
    turn = await Dispatcher(shop.tools).run(reply(*calls))
    assert [start for start, _ in spans(turn)] == starts


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([FAILING_ADD, ADD, GET, ADD_2, BARRIER], ["error", "skipped", "ok", "ok", "skipped"]),
        ([("get", {"id": 1, "fail": True}), ADD], ["error", "ok"]),
        ([("anything", {"fail": True}), ADD], ["error", "ok"]),
        ([("add", {"id": 1, "seconds": "soon"}), ADD, ADD_2], ["error", "skipped", "ok"]),
        ([("add", '{"id": '), ADD_2, BARRIER], ["error", "ok", "skipped"]),
        ([("add", {}), ADD_2, BARRIER], ["error", "ok", "skipped"]),
    ],
)
@on_virtual_time
async def test_failure_follows_dependencies(shop, calls, expected):
    turn = await Dispatcher(shop.tools).run(reply(*calls))
    assert statuses(turn) == expected
    assert all("add (id c0)" in result.text for result in turn.results if result.status == "skipped")


@on_virtual_time
async def test_reads_start_mid_stream_and_side_effects_at_its_end(shop):
    turn = await Dispatcher(shop.tools).run(stream(GET, ADD_2, GET, GET_2))
    assert spans(turn) == [(1, 2), (5, 6), (3, 4), (6, 7)]


@pytest.mark.parametrize("finish", ["length", "content_filter", None])
@on_virtual_time
async def test_no_side_effect_follows_a_bad_ending(shop, finish):
    turn = await Dispatcher(shop.tools).run(stream(GET, BARRIER, ADD, finish=finish))
    assert statuses(turn) == ["ok", "skipped", "skipped"]
    assert shop.ran == ["get 1"]


@on_virtual_time
async def test_a_stream_that_raises_leaves_valid_messages(shop):
    with pytest.raises(ConnectionError) as caught:
        await Dispatcher(shop.tools).run(stream(GET, ADD, finish=ConnectionError("reset")))
    assert statuses(caught.value.turn) == ["ok", "skipped"]
    assert [message["role"] for message in caught.value.turn.messages] == ["assistant", "tool", "tool"]


async def test_a_broken_reply_with_no_calls_is_not_taken_for_an_answer(shop):
    with pytest.raises(ProviderError):
        await Dispatcher(shop.tools).run([chunk({"content": "The total is"})])


@on_virtual_time
async def test_an_early_result_is_discarded_when_the_arguments_turn_out_different(shop):
    async def events():
        yield call_chunk(0, *GET)
        await asyncio.sleep(5)
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": ', "seconds": 2}'}}]})
        yield chunk({}, "tool_calls")

    turn = await Dispatcher(shop.tools).run(events())
    assert shop.ran == ["get 1"]
    assert statuses(turn) == ["error"]


@on_virtual_time
async def test_the_concurrency_limit_serves_calls_in_order(shop):
    turn = await Dispatcher(shop.tools, max_concurrency=2).run(reply(*[GET] * 5))
    assert [start for start, _ in spans(turn)] == [0, 0, 1, 1, 2]


@on_virtual_time
async def test_events_come_in_order_and_the_reply_precedes_side_effects(shop):
    turn = Dispatcher(shop.tools).start(reply(ADD) | {"content": "On it."})
    assert [type(event) async for event in turn] == [TextDelta, Replied, CallStarted, CallFinished]
    assert turn.text == "On it."


@pytest.mark.parametrize("failing_on", [Replied, CallStarted])
@on_virtual_time
async def test_a_listener_that_raises_prevents_side_effects(shop, failing_on):
    def store(event):
        if isinstance(event, failing_on):
            raise OSError("disk full")

    turn = Dispatcher(shop.tools).start(reply(ADD, ADD_2), on_event=store)
    with pytest.raises(OSError, match="disk full"):
        await turn
    assert (shop.ran, statuses(turn)) == ([], ["skipped", "skipped"])


@on_virtual_time
async def test_known_results_do_not_run_again_and_still_count(shop):
    known = {0: Result("c0", "add", "ok", "1"), 1: Result("c1", "add", "interrupted", "unknown")}
    turn = await Dispatcher(shop.tools).run(reply(ADD, ADD_2, ADD, ADD_2), known=known)
    assert statuses(turn) == ["ok", "interrupted", "ok", "skipped"]
    assert shop.ran == ["add 1"]


def test_plan_says_what_waits_for_what(shop):
    planned = Dispatcher(shop.tools).plan(reply(ADD, GET_2, GET, ("mystery", {}), GET))
    assert [[wait.position for wait in item.waits] for item in planned] == [[], [], [0], [0, 1, 2], [0, 3]]
    assert planned[2].waits[0].reason == "both touch orders/1"
    assert shop.ran == []


def test_a_plan_with_too_many_waits_is_refused(shop):
    with pytest.raises(InputError, match="5,000,000 waits"):
        Dispatcher(shop.tools).plan(reply(*[ADD] * 3163))
