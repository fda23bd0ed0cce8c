import asyncio
import os
import signal
import threading

import pytest

from abreast import Dispatcher, tool
from tests.dispatch.support import call_chunk, reply, spans, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time

CALLS = [("add", {"id": 1}), ("add", {"id": 2, "seconds": 99}), ("get", {"id": 2})]


@on_virtual_time
async def test_stop_keeps_what_finished_and_returns_at_once(shop):
    turn = Dispatcher(shop.tools).start(reply(*CALLS))
    await asyncio.sleep(2)
    turn.stop()
    await turn
    assert statuses(turn) == ["ok", "interrupted", "skipped"]
    assert (turn.stop_reason, asyncio.get_running_loop().time()) == ("stopped", 2)


@on_virtual_time
async def test_stop_before_anything_began(shop):
    turn = Dispatcher(shop.tools).start(reply(*CALLS))
    turn.stop()
    assert statuses(await turn) == ["skipped"] * 3
    assert shop.ran == []


@pytest.mark.parametrize("iterate", [False, True])
@on_virtual_time
async def test_cancellation_leaves_messages_and_no_task(shop, iterate):
    turn = Dispatcher(shop.tools).start(reply(*CALLS))
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(2):
            [event async for event in turn] if iterate else await turn
    assert statuses(turn) == ["ok", "interrupted", "skipped"]
    assert [message.get("tool_call_id") for message in turn.messages] == [None, "c0", "c1", "c2"]
    assert len(asyncio.all_tasks()) == 1


@on_virtual_time
async def test_messages_are_valid_while_the_turn_runs(shop):
    turn = Dispatcher(shop.tools).start(reply(*CALLS))
    await asyncio.sleep(2)
    assert ["may have run" in message["content"] for message in turn.messages[1:]] == [False, True, True]
    assert statuses(await turn) == ["ok"] * 3


@on_virtual_time
async def test_stop_mid_stream_closes_the_stream(shop):
    events = stream(("get", {"id": 1}), *CALLS, gap=2)
    turn = Dispatcher(shop.tools).start(events)
    await asyncio.sleep(5)
    turn.stop()
    assert statuses(await turn) == ["ok", "skipped"]
    assert events.ag_frame is None


@on_virtual_time
async def test_what_depends_on_a_timed_out_write_is_skipped(shop):
    turn = await Dispatcher(shop.tools, timeout=5).run(reply(*CALLS, ("get", {"id": 1})))
    assert statuses(turn) == ["ok", "interrupted", "skipped", "ok"]
    assert "may still be running" in turn.results[2].text


async def test_a_thread_that_outlives_its_timeout_is_never_raced_by_a_later_turn(shop):
    release = threading.Event()

    @tool(writes="orders/1", timeout=0.05)
    def slow():
        release.wait()

    dispatcher = Dispatcher([slow, shop.tools])
    assert statuses(await dispatcher.run(reply(("slow", {})))) == ["interrupted"]
    reads = reply(("get", {"id": 1, "seconds": 0}), ("get", {"id": 2, "seconds": 0}))
    assert statuses(await dispatcher.run(reads)) == ["skipped", "ok"]
    release.set()
    while statuses(await dispatcher.run(reads)) != ["ok", "ok"]:
        await asyncio.sleep(0.01)


@on_virtual_time
async def test_only_reads_are_retried(shop):
    calls = [("get", {"id": 1, "fail": True}), ("add", {"id": 2, "fail": True}), ("anything", {"fail": True})]
    turn = await Dispatcher(shop.tools, retries=2).run(reply(*calls[:2]))
    await Dispatcher(shop.tools, retries=2).run(reply(calls[2]))
    assert sorted(shop.ran) == ["add 2", "anything", "get 1", "get 1", "get 1"]
    assert spans(turn)[0] == (0, 3.3)


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, StopIteration])
async def test_odd_exceptions_fail_only_their_call(error):
    @tool(read_only=True)
    async def in_task():
        raise error

    @tool(read_only=True)
    def on_thread():
        raise error

    def fine():
        return "fine"

    turn = await Dispatcher([in_task, on_thread, fine]).run(reply(("in_task", {}), ("on_thread", {}), ("fine", {})))
    assert statuses(turn) == ["error", "error", "ok"]


def test_ctrl_c_in_run_sync_loses_no_result():
    @tool
    def quick():
        return "landed"

    @tool
    async def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.Event().wait()

    with pytest.raises(KeyboardInterrupt) as caught:
        Dispatcher([quick, interrupt]).run_sync(reply(("quick", {}), ("interrupt", {}), ("quick", {})))
    assert statuses(caught.value.turn) == ["ok", "interrupted", "skipped"]


def test_a_blocking_stream_starts_reads_early():
    started = threading.Event()

    @tool(read_only=True)
    def look():
        started.set()

    def events():
        yield call_chunk(0, "look", {})
        assert started.wait(30)

    assert statuses(Dispatcher([look]).run_sync(events())) == ["ok"]
