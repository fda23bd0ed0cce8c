import pytest

from abreast import AbreastError, tool
from abreast.agent import Limits, Price
from abreast.agent.prices import price_of
from abreast.core.calls import Usage
from abreast.testing import Fail, Say, Use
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
