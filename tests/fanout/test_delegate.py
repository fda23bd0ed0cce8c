import asyncio
import re
import threading

from abreast import Agent, Budget, Call, Dispatcher, tool
from abreast.agent import Limits
from abreast.core.calls import Usage
from abreast.fanout import Caps, delegation
from abreast.testing import Say, ScriptedModel, Use
from tests.fanout.support import look_then_report, model_at, order_of, report


def delegate(*tasks):
    return Use("delegate_task", {"tasks": list(tasks)})


async def table_of(shop, branch, tasks, budget=None, limits=None, **options):
    """What a parent reads back, its run, and the server."""

    def script(request):
        if "report" in request.tools:
            return branch(request)
        return delegate(*tasks) if request.turn == 0 else "Done."

    with ScriptedModel(script) as server:
        dispatcher = Dispatcher([shop.tools, delegation(**options)], budget=budget)
        run = await Agent(model_at(server), dispatcher, limits=limits).run("Sort it out.")
    assert not server.refusals
    return run.turns[0].results[0].text, run, server


async def test_the_parent_reads_counts_failures_and_proposals_and_pays(shop):
    shop.missing.add("3")

    def branch(request):
        calls = (
            [Use("look", {"id": order_of(request)})] if request.turn == 0 else [Use("refund", {"id": "7"}), report()]
        )
        return Say(calls=calls, usage=Usage(1000, 10))

    table, run, server = await table_of(shop, branch, [f"order {n}" for n in (1, 2, 3)])
    lines = table.splitlines()
    assert lines[0] == "3 tasks: 2 ok, 0 partial, 1 aborted. 2 proposals. 6,060 tokens."
    assert re.match("Task 3 aborted: .* no order 3", lines[1])
    assert "conflicts with proposal 2" in table
    assert shop.written == []
    assert run.usage.total_tokens - sum(turn.usage.total_tokens for turn in run.turns) == 6060
    assert not any("delegate_task" in r.tools for r in server.requests if "report" in r.tools)


async def test_the_table_fits_its_budget_with_every_failure_whole(shop):
    shop.missing |= {"17", "39"}

    def branch(request):
        return look_then_report(request) if request.turn == 0 else report(finding="long\nTask 9 ok " * 200)

    table, *_ = await table_of(shop, branch, [f"order {n}" for n in range(1, 41)], Budget(per_result=3000))
    assert len(table) <= 3000
    assert re.findall(r"^Task (\d+) .* no order \1$", table, re.M) == ["17", "39"]
    assert "This table is cut" in table
    assert "\nTask 9" not in table


def breed(request):
    if request.turn == 0 and "delegate_task" in request.tools:
        return Say(calls=[delegate(*[request.user_text + "x"] * 2)], usage=Usage(500, 50))
    return Say(calls=[report()], usage=Usage(500, 50))


def branches(server):
    return [r.user_text for r in server.requests if "report" in r.tools and r.turn == 0]


async def test_depth_is_capped_when_each_child_delegates_to_two_more(shop):
    table, _, server = await table_of(shop, breed, ["x", "x"], max_depth=3, caps=Caps(concurrency=1))
    assert sorted(map(len, branches(server))) == [1] * 2 + [2] * 4 + [3] * 8
    assert table.startswith("2 tasks: 2 ok")


async def test_concurrency_is_capped_across_the_tree(shop):
    inside, most = set(), []

    @tool(read_only=True)
    async def dwell():
        inside.add(me := object())
        most.append(len(inside))
        await asyncio.sleep(0.1)
        inside.remove(me)

    def branch(request):
        if request.turn == 0:
            return Use("dwell")
        return delegate("x", "x") if request.turn == 1 and request.user_texts[0] == "parent" else report()

    shop.tools = [dwell]
    table, *_ = await table_of(shop, branch, ["parent", "parent", *"xxxx"], max_depth=2, caps=Caps(concurrency=2))
    assert table.startswith("6 tasks: 6 ok")
    assert (len(most), max(most) <= 2) == (10, True)


async def test_count_is_capped_across_the_tree(shop):
    table, _, server = await table_of(shop, breed, ["x", "x"], max_depth=50, max_branches=9)
    assert len(branches(server)) == 9
    assert table.startswith("2 tasks: 0 ok")


async def test_tokens_are_capped_across_the_tree(shop):
    options = {"max_depth": 50, "max_branches": 1000, "caps": Caps(max_total_tokens=10_000)}
    table, run, server = await table_of(shop, breed, ["x", "x"], **options)
    assert 5000 < 550 * sum("report" in r.tools for r in server.requests) <= 10_000
    assert "cap of 10,000 tokens" in table
    assert run.status == "done"


async def test_branches_stay_inside_the_parents_limits(shop):
    def branch(request):
        return Say(calls=[report()], usage=Usage(400, 100))

    table, run, _ = await table_of(shop, branch, ["x"] * 40, limits=Limits(tokens=8000))
    assert run.usage.total_tokens <= 8000
    assert "aborted: the cap" in table


async def test_a_child_that_outlives_its_timeout_has_a_row_and_the_parent_goes_on(shop, skip_ahead):
    never = threading.Event()

    def branch(request):
        if request.user_text == "slow":
            skip_ahead(60)
        return Say(calls=[report()], delay=never.wait if request.user_text == "slow" else 0)

    table, run, _ = await table_of(shop, branch, ["slow", "quick"], caps=Caps(timeout=60, concurrency=1))
    never.set()
    assert "Task 1 aborted: it timed out after 60 s" in table
    assert (table.splitlines()[-1], run.output) == ("2 | ok | 0.9 | fine | all", "Done.")


async def test_it_works_in_your_own_loop(shop):
    call = Call("1", "delegate_task", {"tasks": ["order 1"]})
    with ScriptedModel(look_then_report) as server:
        (result,) = (await Dispatcher([shop.tools, delegation(model_at(server))]).run([call])).results
    assert result.value[0]["finding"] == "order 1"
    (result,) = (await Dispatcher([shop.tools, delegation()]).run([call])).results
    assert "has no model" in result.text
