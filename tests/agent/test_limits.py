import threading

import pytest

from abreast import AbreastError, Agent, tool
from abreast.agent import Limits, ModelError, Price, current_run
from abreast.agent.prices import price_of
from abreast.core.calls import Usage
from abreast.testing import Fail, Say, ScriptedModel, Use
from tests.agent.desk import get, put, serving


def endless(request):
    return get(str(request.turn), size=400)


@tool(reads=())
def report(finding: str) -> str:
    return "noted"


def reports_when_told(request):
    told = any("last" in result.text for result in request.results)
    return Use("report", {"finding": "some"}) if told else get("a", size=30_000)


async def test_turns_and_each_sitting_has_the_whole_allowance(format):
    with serving(endless, format, limits=Limits(turns=2)) as (agent, _, _):
        run = await agent.run("Go")
        assert (run.status, run.turn_count) == ("max_turns", 2)
        assert (await agent.resume(run, limits=Limits(turns=3))).turn_count == 5


async def test_tokens_are_not_passed(format):
    with serving(endless, format, limits=Limits(tokens=5000)) as (agent, server, _):
        run = await agent.run("Go")
    assert run.status == "max_tokens"
    assert 3000 < run.usage.total_tokens <= 5000
    body = server.requests[0].body
    caps = body | body.get("generationConfig", {}) | body.get("inferenceConfig", {})
    assert [4000 < cap < 5000 for name, cap in caps.items() if name.startswith("max")] == [True]


async def test_tokens_are_limited_on_a_server_that_counts_none():
    with serving(lambda r: Say("", [get("a")], usage=Usage()), limits=Limits(tokens=5000)) as (agent, _, _):
        run = await agent.run("Go")
    assert (run.status, run.cost) == ("max_tokens", None)


async def test_cost_is_not_passed():
    with serving(endless, name="gpt-4o", limits=Limits(cost=0.02)) as (agent, _, _):
        run = await agent.run("Go")
    assert run.status == "max_cost"
    assert 0.01 < run.cost <= 0.02
    assert run.cost == pytest.approx(run.usage.input_tokens * 2.5e-6 + run.usage.output_tokens * 1e-5)


async def test_a_cost_limit_needs_a_price():
    with serving(endless, limits=Limits(cost=1)) as (agent, server, _), pytest.raises(AbreastError, match="price of m"):
        await agent.run("Go")
    assert server.requests == []
    with serving(endless, limits=Limits(cost=0.01), model={"price": Price(3, 15)}) as (agent, _, _):
        assert (await agent.run("Go")).status == "max_cost"


async def test_time():
    with serving(lambda r: "ok" if r.turn else put("hang")) as (agent, _, desk):
        active = agent.start("Go", limits=Limits(seconds=1.5))
        run = await active
        assert run.status == "timeout"
        assert [result.status for _, result in run.failures] == ["interrupted"] * len(desk.writes)


@pytest.mark.parametrize("limits", [Limits(turns=3), Limits(tokens=4000)])
async def test_the_last_turn_is_kept_for_the_answer(format, limits):
    with serving(reports_when_told, format, output=report, limits=limits) as (agent, server, _):
        run = await agent.run("Go")
    assert (run.status, run.output) == ("done", {"finding": "some"})
    assert run.usage.total_tokens <= (limits.tokens or 10**9)
    choices = [repr({k: v for k, v in r.body.items() if k in ("tool_choice", "toolConfig")}) for r in server.requests]
    assert choices[-1].count("report") == choices[0].count("report") + 1


async def test_a_model_that_cannot_be_forced_is_asked_plainly():
    def script(request):
        return (
            Fail(400, "tool_choice is not supported")
            if "tool_choice" in request.body
            else Use("report", {"finding": "x"})
        )

    with serving(script, output=report, limits=Limits(turns=1)) as (agent, _, _):
        assert (await agent.run("Go")).output == {"finding": "x"}


def test_prices_count_cached_tokens_at_their_own_rates():
    usage = Usage(10_000, 1000, 6000, 2000)
    expected = (2000 * 3 + 1000 * 15 + 6000 * 0.3 + 2000 * 3.75) / 1e6
    assert price_of("anthropic:claude-sonnet-4-5").cost(usage) == pytest.approx(expected)
    assert Price(3, 15, 0.3, 3.75).cost(usage) == pytest.approx(expected)
    assert price_of("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0").provider == "aws"
    assert price_of("openai-chat:deepseek-chat", "https://api.deepseek.com/v1").provider == "deepseek"
    assert price_of("openai-chat:my-own:7b") is None


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large. This model supports at most 4096 completion tokens.",
        "The maximum tokens you requested exceeds the model limit of 4096.",
        "This model's maximum context length is 8192 tokens. However, you requested more (16384 in the completion).",
    ],
)
async def test_a_cap_that_the_model_does_not_allow_is_lowered_unless_the_user_chose_it(words):
    def script(request):
        return Fail(400, words) if request.body["max_tokens"] > 4096 else "ok" if request.turn else get("a")

    with serving(script, limits=Limits(tokens=10**6)) as (agent, server, _):
        assert (await agent.run("Go")).output == "ok"
    assert [request.body["max_tokens"] for request in server.requests] == [16384, 8192, 4096, 4096]
    with serving(script, model={"max_output_tokens": 9000}) as (agent, server, _), pytest.raises(ModelError):
        await agent.run("Go")
    assert len(server.requests) == 1


async def test_the_cap_stays_above_the_thinking_budget_up_to_the_limit_and_for_notes():
    def script(request):
        return get("a", size=9000) if request.tools else "Notes."

    model = {"params": {"thinking": {"type": "enabled", "budget_tokens": 20_000}}, "context_window": 12_000}
    with serving(script, "anthropic", model=model, limits=Limits(tokens=90_000)) as (agent, server, _):
        assert (await agent.run("Go")).status == "max_tokens"
    assert min(request.body["max_tokens"] for request in server.requests) > 20_000
    assert not all(request.tools for request in server.requests)


async def test_a_read_that_starts_early_can_wait_for_the_exact_allowance():
    started = threading.Event()

    @tool(reads=())
    async def left() -> str:
        started.set()
        await current_run().billed()
        return str(current_run().allowance()[0])

    with ScriptedModel([Say("", [Use("left")], usage=Usage(900, 100), end_delay=started.wait), "ok"]) as server:
        await Agent("openai-chat:m", [left], base_url=server.url, limits=Limits(tokens=5000)).run("Go")
    assert server.requests[1].results[0].text == "4000"
