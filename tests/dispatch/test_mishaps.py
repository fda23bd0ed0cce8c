"""Mistakes in the user's own code, and endings at awkward moments."""

import asyncio
import os
import threading
from contextvars import ContextVar

import pytest

from abreast import Call, Deny, Dispatcher, Effects, Image, Output, Tool, current_call, tool
from abreast.core.events import CallFinished, CallProgress
from abreast.dispatch.ordering import Ordering
from abreast.testing import check_history
from tests.dispatch.support import call_chunk, reply, statuses, stream
from tests.dispatch.virtual_time import on_virtual_time


def accepted(turn):
    check_history("openai-chat", [{"role": "user", "content": "go"}, *turn.messages])
    return statuses(turn)


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def raise_unprintable():
    raise UnprintableError


@pytest.mark.parametrize(
    ("function", "options", "status"),
    [
        (lambda: "hi", {"effects": lambda arguments: None}, "error"),
        (lambda: "hi", {"effects": lambda arguments: Effects(reads=["a"], writes="b")}, "ok"),
        (lambda: "hi", {"reads": "file:~\0"}, "ok"),
        (lambda: "hi", {"permission": lambda arguments: "ask first"}, "denied"),
        (lambda: Output({"not": "text"}), {}, "ok"),
        (lambda: Image("aGk="), {}, "error"),
        (UnprintableError, {}, "ok"),
        (raise_unprintable, {}, "error"),
    ],
)
async def test_a_mistake_in_a_tool_harms_only_its_call(shop, function, options, status):
    get = ("get", {"id": 1, "seconds": 0})
    turn = await Dispatcher([Tool("odd", "", {}, function, **options), shop.tools]).run(reply(get, ("odd", {}), get))
    assert accepted(turn) == ["ok", status, "ok"]


async def test_a_denial_with_no_reason_still_denies(shop):
    turn = await Dispatcher(shop.tools, pre_tool_call=lambda call: Deny("")).run(reply(("add", {"id": 1})))
    assert statuses(turn) == ["denied"]


def test_a_path_is_usable_when_the_working_directory_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.rmdir(tmp_path)
    assert statuses(Dispatcher(Tool("t", "", {}, lambda: "", reads="file:a")).run_sync(reply(("t", {})))) == ["ok"]


@pytest.mark.parametrize("source", [reply, stream])
@pytest.mark.parametrize("method", ["add", "obstacle", "end"])
@on_virtual_time
async def test_an_unforeseen_error_ends_the_turn_instead_of_hanging_it(shop, monkeypatch, source, method):
    monkeypatch.setattr(Ordering, method, lambda *args: 1 / 0)
    turn = Dispatcher(shop.tools).start(source(("get", {"id": 1}), ("add", {"id": 1})))
    with pytest.raises(ZeroDivisionError):
        await turn
    assert len(accepted(turn)) == len(turn.calls) > 0
    assert shop.orders == {}


@on_virtual_time
async def test_a_result_that_cannot_be_sent_still_leaves_a_history(shop):
    odd = Tool("odd", "", {}, shop.anything.function)
    odd.notices = lambda conversation: 1 / 0
    turn = Dispatcher(odd).start(reply(("odd", {})))
    with pytest.raises(ZeroDivisionError):
        await turn
    assert accepted(turn) == ["ok"] and "ended ok" in turn.messages[1]["content"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_checks_see_the_turns_context_whichever_tool_ran_before(blocking):
    tenant, seen = ContextVar("tenant", default=None), []

    def meddle():
        tenant.set("another")

    async def meddle_in_task():
        meddle()

    tenant.set("ours")
    first = Tool("first", "", {}, meddle if blocking else meddle_in_task)
    second = Tool("second", "", {}, meddle, permission=lambda arguments: seen.append(tenant.get()))
    await Dispatcher([first, second]).run(reply(("first", {}), ("second", {})))
    assert seen == ["ours"]


async def test_progress_comes_before_the_result():
    async def busy():
        current_call().progress("nearly")

    events = [type(event) async for event in Dispatcher(busy).start(reply(("busy", {})))]
    assert events[-2:] == [CallProgress, CallFinished]


async def test_nothing_starts_once_another_thread_has_called_stop(shop):
    async def stop_from_a_thread():
        thread = threading.Thread(target=turn.stop)
        thread.start()
        thread.join()

    started = []
    turn = Dispatcher([stop_from_a_thread, shop.tools]).start(
        reply(("stop_from_a_thread", {}), ("add", {"id": 1})),
        on_event=lambda event: started.append(type(event).__name__),
    )
    assert statuses(await turn) == ["ok", "skipped"]
    assert started.count("CallStarted") == 1


async def test_a_stream_is_closed_though_the_turn_stops_before_reading_it(shop):
    events = (call_chunk(0, "get", {"id": 1}) for _ in range(1))
    turn = Dispatcher(shop.tools).start(events)
    turn.stop()
    await turn
    assert list(events) == []


async def test_stop_does_not_wait_for_a_server_to_start():
    asked, up = threading.Event(), threading.Event()

    class Server:
        def current_tools(self):
            assert threading.current_thread() is not threading.main_thread()
            asked.set()
            up.wait()
            return ()

    turn = Dispatcher(Server()).start(reply(("mcp__desk__file", {})))
    await asyncio.to_thread(asked.wait)
    turn.stop()
    assert accepted(await turn) == ["skipped"]
    up.set()


def test_a_loop_that_shuts_down_stops_its_turn_and_frees_its_claims(shop):
    dispatcher = Dispatcher(shop.tools)

    async def walk_away():
        turn = dispatcher.start(reply(("add", {"id": 1, "seconds": 99}), ("get", {"id": 1, "seconds": 99})))
        while not shop.ran:
            await asyncio.sleep(0)
        return turn

    assert accepted(asyncio.run(walk_away()))[1] == "skipped"
    assert statuses(dispatcher.run_sync(reply(("add", {"id": 1, "seconds": 0})))) == ["ok"]


def test_an_interrupt_inside_a_tool_leaves_nothing_for_the_next_run(shop):
    @tool(writes="orders/1")
    async def interrupted():
        raise KeyboardInterrupt

    dispatcher = Dispatcher([interrupted, shop.tools])
    with pytest.raises(KeyboardInterrupt) as caught:
        dispatcher.run_sync(reply(("interrupted", {}), ("anything", {})))
    assert accepted(caught.value.turn) == ["interrupted", "skipped"]
    assert statuses(dispatcher.run_sync([Call("1", "add", {"id": 1, "seconds": 0})])) == ["ok"]


def test_arguments_nested_past_all_reason_fail_their_call(shop):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    calls = [Call("1", "get", {"id": deep}), Call("2", "get", {"id": 1, "seconds": 0})]
    assert statuses(Dispatcher(shop.tools, pre_tool_call=lambda call: None).run_sync(calls)) == ["error", "ok"]
