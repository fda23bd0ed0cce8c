import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from abreast import Agent, Dispatcher, Image, tool
from abreast.agent import Limits, Model, current_run
from abreast.agent.events import TurnEnded, TurnStarted
from abreast.agent.turns import REMINDER
from abreast.core.calls import Usage
from abreast.core.events import CallFinished, CallStarted, TextDelta
from abreast.testing import Fail, Say, ScriptedModel, Use, check_history
from tests.agent.desk import Desk, get, put, serving


async def test_a_whole_run_with_a_base_url_and_no_key(format):
    script = [
        Say("Looking.", [get("a"), put("b"), get("b")], reasoning="hm"),
        Say("", [get("c")], reasoning="so"),
        "ok",
    ]
    desk = Desk()
    with ScriptedModel(script) as server:
        run = await Agent(f"{format}:m", desk.dispatcher(), base_url=server.url, system="Be brief.").run("Go")
    assert (run.status, run.output, run.turn_count, run.call_count) == ("done", "ok", 3, 4)
    assert [result.text for result in server.requests[1].results] == ["value of a", "wrote b", "value of b"]
    assert server.requests[0].system == f"Be brief.\n\n{Dispatcher.guidance}"
    assert server.refusals == []
    assert json.loads(json.dumps(run.as_json())).keys() == {"id", "status", "output", "usage"}


def test_run_sync_again_and_from_threads(format):
    with serving(lambda r: r.results[0].text if r.turn else get(r.user_text), format) as (agent, _, _):
        assert [agent.run_sync(key).output for key in "ab"] == ["value of a", "value of b"]
        with ThreadPoolExecutor(3) as pool:
            assert [run.output for run in pool.map(agent.run_sync, "xyz")] == [f"value of {key}" for key in "xyz"]


def test_one_agent_serves_successive_event_loops(format):
    with serving(lambda r: "hi", format) as (agent, _, _):
        assert [asyncio.run(agent.run("Go")).output for _ in range(2)] == ["hi", "hi"]


async def test_usage_is_counted_alike(format):
    used = Usage(1000, 50, 600, 0 if format == "gemini" else 100)
    with serving([Say("", [get("a")], usage=used), Say("ok", usage=used)], format) as (agent, _, _):
        run = await agent.run("Go")
    assert run.usage == used + used
    assert run.cost is None


async def test_events_stream_and_a_read_starts_before_the_reply_ends(format):
    started = threading.Event()
    script = [Say("Hi", [get("a"), get("b")], end_delay=lambda: started.wait(20)), "ok"]
    with serving(script, format) as (agent, _, _):
        kinds, active = [], agent.start("Go")
        async for event in active:
            kinds.append(type(event))
            if isinstance(event, CallStarted):
                assert started.is_set() or not active.run.turns
                started.set()
    assert kinds[:2] == [TurnStarted, TextDelta]
    assert (kinds.count(CallFinished), kinds.count(TurnEnded), active.run.status) == (2, 2, "done")


async def test_follow_up(format):
    with serving([get("a"), "first", "second"], format) as (agent, server, _):
        run = await agent.resume(await agent.run("Go"), "And?")
        assert (run.output, server.requests[-1].user_texts) == ("second", ["Go", "And?"])
        assert (await agent.resume(run)).output == "second"
        assert len(server.requests) == 3


async def test_stop_keeps_results_and_can_be_followed_up(format):
    with serving([[put("a"), put("hang"), get("hang")], "ok"], format) as (agent, server, desk):
        active = agent.start("Go")
        await desk.hanging.wait()
        active.stop()
        run = await active
        assert run.status == "stopped"
        assert [result.status for _, result in run.turns[0].outcomes] == ["ok", "interrupted", "skipped"]
        assert (await agent.resume(run, "Leave it.")).output == "ok"
    assert desk.writes == ["a", "hang"]
    assert [entry.role for entry in server.requests[-1].history][-2:] == ["assistant", "user"]


async def test_cancelling_the_caller_stops_the_run():
    with serving([put("hang")]) as (agent, _, desk):
        active = agent.start("Go")
        waiter = asyncio.ensure_future(active)
        await desk.hanging.wait()
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
    assert active.run.status == "stopped"
    check_history("openai-chat", active.run.messages)


async def test_stop_in_mid_reply_runs_no_side_effect(format):
    release = threading.Event()
    with serving([Say("", [get("a"), put("b")], end_delay=release.wait), "ok"], format) as (agent, _, desk):
        active = agent.start("Go", on_event=lambda event: isinstance(event, CallFinished) and active.stop())
        run = await active
        release.set()
        assert (run.status, run.turns, desk.writes) == ("stopped", [], [])
        assert (await agent.resume(run)).output == "ok"


async def test_stop_before_anything_and_during_a_wait():
    with serving([Fail(429, retry_after=500), "ok"]) as (agent, server, _):
        active = agent.start("Go")
        active.stop()
        assert ((await active).status, server.requests) == ("stopped", [])
        active = agent.start(resume=active.run)
        async for event in active:
            if hasattr(event, "delay"):
                await asyncio.to_thread(active.stop)
        assert active.run.status == "stopped"
        assert (await agent.resume(active.run)).output == "ok"


async def test_a_listener_that_raises_stops_the_run_and_loses_nothing():
    def listener(event):
        if isinstance(event, CallFinished):
            raise KeyError("mine")

    with serving([[put("a"), put("a")]]) as (agent, _, desk):
        active = agent.start("Go", on_event=listener)
        with pytest.raises(KeyError):
            await active
    assert [result.status for _, result in active.run.turns[0].outcomes] == ["ok", "skipped"]
    assert (active.run.status, desk.writes) == ("failed", ["a"])


@pytest.mark.parametrize("guidance", [True, False])
async def test_one_reminder_after_single_reads(guidance):
    script = [get("a"), put("a"), get("a"), get("b"), get("c"), get("d"), get("e"), "ok"]
    with serving(script, guidance=guidance) as (agent, server, _):
        await agent.run("Go")
    reminded = [request.turn for request in server.requests[1:] if REMINDER in request.results[-1].text]
    assert reminded == ([5] if guidance else [])
    assert bool(server.requests[0].system) == guidance


async def test_a_cut_off_reply_ends_clearly_and_can_go_on(format):
    with serving([Say("", [put("a"), put("b")], end="length"), Say("Half", end="length"), "rest"], format) as (
        agent,
        _,
        desk,
    ):
        run = await agent.run("Go")
        assert (run.status, run.output, desk.writes) == ("length", "Half", [])
        assert (await agent.resume(run)).output == "rest"


async def test_replies_that_are_always_cut_off_do_not_loop():
    with serving(lambda r: Say("", [put("a")], end="length")) as (agent, server, _):
        assert ((await agent.run("Go")).status, len(server.requests)) == ("length", 3)


async def test_a_refusal_runs_nothing_and_stays_out_of_the_history(format):
    with serving([Say("No.", [put("a")], end="refusal"), "ok"], format) as (agent, _, desk):
        run = await agent.run("Go")
        assert (run.status, run.turns, desk.writes) == ("refused", [], [])
        assert (await agent.resume(run, "Then just say ok.")).output == "ok"


async def test_an_empty_reply_can_be_followed_up(format):
    with serving([Say(""), "ok"], format) as (agent, _, _):
        run = await agent.run("Go")
        assert (run.status, run.output) == ("done", "")
        assert (await agent.resume(run, "Well?")).output == "ok"


async def test_images_and_broken_text_reach_the_model(format):
    @tool(read_only=True)
    def look():
        return ["a \udc80 b", Image(b"\x89PNG" * 300_000)]

    with ScriptedModel([Use("look"), "ok"]) as server:
        run = await Agent(Model(f"{format}:m", base_url=server.url, context_window=20_000), [look]).run("Go \ud83d")
    assert (run.output, server.refusals) == ("ok", [])
    assert b"iVBOR4lQTkeJUE5H" in server.requests[1].raw


async def test_clarify_is_offered_only_with_someone_to_ask_and_runs_alone():
    order = []

    def ask(question, choices):
        order.append((question, list(desk.reads)))
        return choices[0] if choices else None

    calls = [
        get("a"),
        Use("clarify", {"question": "1?", "choices": ["x"]}),
        Use("clarify", {"question": "2?"}),
        get("b"),
    ]
    with serving([calls, "ok"], ask=ask) as (agent, server, desk):
        await agent.run("Go")
    assert order == [("1?", ["a"]), ("2?", ["a"])]
    assert server.requests[1].results[1].text == "x"
    assert "no answer" in server.requests[1].results[2].text
    with serving(["ok"]) as (agent, server, _):
        await agent.run("Go")
    assert "clarify" not in server.requests[0].tools


async def test_a_tool_can_charge_its_run():
    @tool
    async def delegate():
        tokens, dollars = current_run().allowance()
        assert (0 < tokens < 4000, dollars) == (True, float("inf"))
        current_run().charge(Usage(5000, 0), 0.5)

    with ScriptedModel([Use("delegate"), "ok"]) as server:
        agent = Agent("openai-chat:m", [delegate], base_url=server.url, limits=Limits(tokens=4000))
        run = await agent.run("Go")
    assert (run.status, run.usage.input_tokens > 5000) == ("max_tokens", True)


async def test_300_turns():
    with serving(lambda r: get(str(r.turn)) if r.turn < 300 else "ok") as (agent, _, desk):
        assert ((await agent.run("Go")).status, len(desk.reads)) == ("done", 300)


class Verdict(BaseModel):
    score: int


def answer(**arguments):
    return Use("final_answer", arguments)


async def test_a_typed_answer_is_checked_and_asked_for(format):
    with serving(["It is 3.", answer(score="many"), answer(score=3)], format, output=Verdict) as (agent, server, _):
        run = await agent.run("Go")
    assert (run.status, run.output, run.as_json()["output"]) == ("done", Verdict(score=3), {"score": 3})
    assert server.requests[1].user_text == "Call final_answer to finish."
    assert "score" in server.requests[2].results[0].text


async def test_an_answer_that_is_not_an_object():
    with serving([answer(answer=[{"score": 1}])], output=list[Verdict]) as (agent, _, _):
        assert (await agent.run("Go")).output == [Verdict(score=1)]


async def test_an_answer_beside_a_failed_call_does_not_stand():
    with serving([[put("bad"), answer(score=1)], answer(score=0)], output=Verdict) as (agent, _, _):
        assert (await agent.run("Go")).output == Verdict(score=0)


async def test_a_model_that_never_answers():
    with serving(lambda r: "No tool for me.", output=Verdict) as (agent, server, _):
        run = await agent.run("Go")
    assert (run.status, run.output, len(server.requests)) == ("no_answer", None, 3)
