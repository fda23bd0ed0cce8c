import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from abreast import Dispatcher, Effects, Tool, current_call, tool
from tests.dispatch.support import reply, spans, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time

ADD = ("add", {"id": 1})


async def together(dispatcher, *responses):
    return await asyncio.gather(*(dispatcher.run(response) for response in responses))


@on_virtual_time
async def test_named_resources_are_ordered_across_turns_and_barriers_are_not(shop):
    calls = [("anything", {"seconds": 9}), ADD, ADD, ("get", {"id": 1}), ("add", {"id": 2}), ("anything", {})]
    turns = await together(Dispatcher(shop.tools), *map(reply, calls))
    assert [spans(turn)[0][0] for turn in turns] == [0, 0, 1, 2, 0, 0]
    assert shop.orders == {"1": 2, "2": 1}


@on_virtual_time
async def test_no_claim_is_held_during_an_approval_or_a_stream(shop):
    async def approve(call):
        await asyncio.sleep(call.arguments.get("seconds", 0))
        return True

    slow_answer, slow_stream = reply(("add", {"id": 1, "seconds": 9})), stream(ADD, gap=0.25)
    turns = await together(Dispatcher(shop.tools, approve=approve), slow_answer, slow_stream, reply(ADD))
    assert [spans(turn)[0][0] for turn in turns] == [9, 1, 0]


@on_virtual_time
async def test_a_tools_limit_holds_across_turns():
    @tool(read_only=True, max_concurrency=2)
    async def fetch():
        await asyncio.sleep(1)

    turns = await together(Dispatcher([fetch]), *[reply(("fetch", {}), ("fetch", {}))] * 3)
    assert sorted(start for turn in turns for start, _ in spans(turn)) == [0, 0, 1, 1, 2, 2]


@on_virtual_time
async def test_a_tool_may_dispatch_on_what_it_holds_while_others_queue(shop):
    @tool(writes="orders", max_concurrency=1)
    async def outer(depth: int):
        await asyncio.sleep(1)
        return statuses(await dispatcher.run(reply(("outer", {"depth": depth - 1}) if depth else ADD, ADD)))

    dispatcher = Dispatcher([outer, shop.tools], max_concurrency=1)
    turns = await together(dispatcher, reply(("outer", {"depth": 2})), reply(ADD))
    assert [turn.results[0].text for turn in turns] == ['["ok", "ok"]', "5"]


@on_virtual_time
async def test_nested_calls_that_need_each_others_claims_do_not_deadlock(shop):
    @tool(writes="orders/{mine}")
    async def reach(mine: int, theirs: int):
        await asyncio.sleep(1)
        return statuses(await dispatcher.run(reply(("add", {"id": theirs}))))[0]

    dispatcher = Dispatcher([reach, shop.tools], timeout=None)
    turns = await together(dispatcher, *(reply(("reach", {"mine": a, "theirs": b})) for a, b in [(1, 2), (2, 1)]))
    assert sorted(turn.results[0].text for turn in turns) == ["ok", "skipped"]


def test_threads_share_one_dispatcher_without_losing_an_update():
    count = 0

    @tool(writes="count")
    def increment():
        nonlocal count
        before = count
        time.sleep(0.0005)
        count = before + 1

    dispatcher = Dispatcher([increment])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(dispatcher.run_sync, [reply(*[("increment", {})] * 5)] * 24))
    assert count == 120


def test_blocking_tools_nest_deeper_than_any_pool():
    @tool(writes="db")
    def descend(depth: int):
        return dispatcher.run_sync(reply(("descend", {"depth": depth - 1}))).results[0].text if depth else "bottom"

    dispatcher = Dispatcher([descend])
    assert dispatcher.run_sync(reply(("descend", {"depth": 70}))).results[0].text == "bottom"


@on_virtual_time
async def test_lingering_work_skips_conflicting_side_effects_until_released(shop):
    releases = []

    @tool
    async def build():
        releases.append(current_call().linger("job 1", Effects(writes=("orders/1",))))

    dispatcher = Dispatcher([build, shop.tools])
    turn = await dispatcher.run(reply(("build", {}), ("get", {"id": 1}), ADD, ("add", {"id": 2})))
    assert statuses(turn) == ["ok", "ok", "skipped", "ok"]
    assert "job 1" in turn.results[2].text
    releases[0]()
    assert statuses(await dispatcher.run(reply(ADD))) == ["ok"]


@on_virtual_time
async def test_stopping_one_turn_does_not_cost_another_its_queued_call(shop):
    dispatcher = Dispatcher(shop.tools)
    stopped, queued = (dispatcher.start(reply(("add", {"id": 1, "seconds": 5}))) for _ in range(2))
    await asyncio.sleep(1)
    stopped.stop()
    assert (statuses(await queued), spans(queued)) == (["ok"], [(1, 6)])


@pytest.mark.parametrize(("clean_up", "status"), [(0.1, "ok"), (99, "skipped")])
@on_virtual_time
async def test_a_timed_out_task_has_a_moment_to_give_up_its_place(clean_up, status):
    @tool(read_only=True, max_concurrency=1, timeout=2)
    async def scarce(seconds: float):
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            await asyncio.sleep(clean_up)

    turn = await Dispatcher(scarce).run(reply(("scarce", {"seconds": 9}), ("scarce", {"seconds": 1})))
    assert statuses(turn) == ["error", status]


@on_virtual_time
async def test_calls_past_their_tools_limit_keep_no_lane_from_others(shop):
    scarce = Tool("scarce", "", {}, shop.total.function, read_only=True, max_concurrency=1)
    turn = await Dispatcher([scarce, shop.get], max_concurrency=2).run(reply(*[("scarce", {})] * 3, ("get", {"id": 1})))
    assert [start for start, _ in spans(turn)] == [0, 1, 2, 0]


@pytest.mark.parametrize("options", [{"writes": "orders/1"}, {"read_only": True, "max_concurrency": 1}])
@on_virtual_time
async def test_many_waiters_are_served_in_order_and_not_all_looked_at_each_time(shop, monkeypatch, options):
    dispatcher = Dispatcher(Tool("one", "", {}, shop.total.function, **options))
    decide = Mock(wraps=dispatcher.shared._decide)
    monkeypatch.setattr(dispatcher.shared, "_decide", decide)
    turns = await asyncio.gather(*(dispatcher.run(reply(("one", {}))) for _ in range(200)))
    assert [spans(turn)[0][0] for turn in turns] == list(range(200))
    assert decide.call_count < 3 * 200
