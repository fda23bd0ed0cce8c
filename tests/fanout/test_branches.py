import asyncio
import threading

import pytest

from abreast import Dispatcher, Effects, Tool, tool, workspace
from abreast.core.calls import Usage
from abreast.core.errors import DeclarationError, InputError
from abreast.fanout import Caps, Fanout, Job
from abreast.fanout.ledger import Ledger, Pace
from abreast.testing import Fail, Say, ScriptedModel, Use
from abreast.wire import FORMATS
from tests.fanout.support import PROMPT, look_then_report, model_at, order_of, orders, report, until


async def rows_of(fanout, count=1):
    with await fanout.run(orders(count), PROMPT) as job:
        return list(job.rows())


@pytest.mark.parametrize("format", FORMATS)
async def test_a_branch_in_each_format(format, shop, tmp_path, monkeypatch):
    with ScriptedModel(look_then_report) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        rows = await rows_of(Fanout(model_at(server, format), shop.tools, store=tmp_path / "jobs.db"), 2)
    assert [(row.status, row.finding) for row in rows] == [("ok", "order 1"), ("ok", "order 2")]
    assert not server.refusals


async def test_no_side_effect_runs_however_it_is_asked_for(fan, shop, tmp_path):
    def undeclared():
        shop.written.append("undeclared")

    hinted = Tool("hinted", "", {}, undeclared, effects=lambda _: Effects(reads=("*",), declared=False))
    calls = [
        Use("refund", {"id": "1"}),
        Use("undeclared"),
        Use("hinted"),
        Use("tool_call", {"calls": [{"name": "replace", "arguments": {"id": "1"}}]}),
        Use("write_file", {"path": "a", "content": "x"}),
        Use("terminal", {"command": "touch b"}),
        Use("terminal", {"command": "echo reading"}),
    ]
    (root := tmp_path / "root").mkdir()
    with workspace(root, allow="all") as files:
        fanout = fan(
            [calls, report()], tools=Dispatcher([shop.tools, undeclared, hinted, *files], approve=lambda _: True)
        )
        (row,) = await rows_of(fanout)
    assert (shop.written, list(root.iterdir())) == ([], [])
    assert [p.tool for p in row.proposals] == ["refund", "undeclared", "hinted", "replace", "write_file", "terminal"]
    results = fanout.server.requests[1].results
    assert "Not run" in results[0].text
    assert "reading" in results[-1].text
    assert {"refund", "undeclared", "hinted", "write_file", "patch"} <= set(fanout.proposing)
    assert not {"look", "terminal", "read_file", "search_files"} & set(fanout.proposing)


def test_tools_of_which_none_can_read_are_refused(fan, shop):
    with pytest.raises(DeclarationError, match=r"no tool is a declared read \(refund\)"):
        fan([], tools=[shop.refund])
    assert fan([], tools=[]).proposing == []


def test_a_cost_cap_needs_a_price():
    with pytest.raises(InputError, match="price of nobodys-model is unknown"):
        Fanout("openai-chat:nobodys-model", caps=Caps(max_cost=1))


@pytest.mark.parametrize(
    ("turns", "status"),
    [
        ([[Use("look", {"id": "1"}), Use("look", {"id": "gone"})]], "partial"),
        ([Use("look", {"id": "gone"})], "aborted"),
        ([Use("look", {"wrong": "1"}), Use("look", {"id": "1"})], "ok"),
    ],
)
async def test_a_claim_of_success_does_not_hide_a_failure(fan, shop, turns, status):
    shop.missing.add("gone")
    (row,) = await rows_of(fan([*turns, report("ok")], max_turns=len(turns) + 1))
    assert (row.status, len(row.failures)) == (status, 1)
    assert row.reason.endswith("no order gone") == (status != "ok")


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("", ("", None)),
        (', "coverage": null, "confidence": "high"', ("", "high")),
        (', "coverage": [1]', ("[1]", None)),
    ],
)
async def test_a_loosely_written_report_is_kept(fan, more, expected):
    (row,) = await rows_of(fan([Use("report", f'{{"status": "ok", "finding": "dry"{more}}}')]))
    assert (row.status, row.turns, (row.coverage, row.confidence)) == ("ok", 1, expected)


async def test_the_last_turn_is_kept_for_the_report(fan):
    fanout = fan(lambda r: report("partial") if r.body.get("tool_choice") else Use("look", {"id": "1"}), max_turns=3)
    (row,) = await rows_of(fanout)
    assert (row.status, row.turns) == ("partial", 3)


@pytest.mark.parametrize(
    ("step", "caps", "reason"),
    [
        (Use("look", {"id": "1"}), {"max_turns": 2}, "used its 2 turns without a report"),
        (report("great"), {"max_turns": 2}, "without a report; report(status='great'"),
        ("All is well.", {}, "no valid final answer"),
        (Fail(400, "bad schema"), {}, "bad schema"),
        (Say("No.", end="refusal"), {}, "refused"),
        (report(), {"max_tokens": 50}, "do not fit its 50 tokens"),
    ],
)
async def test_a_branch_that_never_reports_still_has_a_row(fan, step, caps, reason):
    (row,) = await rows_of(fan(lambda _: step, **caps))
    assert row.status == "aborted"
    assert reason in row.reason


async def test_a_branch_that_outlives_its_timeout_has_a_row(fan, skip_ahead):
    @tool(read_only=True)
    async def hang():
        skip_ahead(60)
        await asyncio.Event().wait()

    fanout = fan(lambda r: Use("hang") if order_of(r) == "1" else report(), tools=[hang], timeout=60, concurrency=1)
    first, second = await rows_of(fanout, 2)
    assert (first.status, second.status) == ("aborted", "ok")
    assert "timed out after 60 s" in first.reason
    assert "hang() ended interrupted" in first.failures[0]


async def test_exactly_the_cap_run_at_once_and_rows_keep_the_input_order(fan, store):
    together, running, most = threading.Barrier(4, timeout=60), set(), []

    def script(request):
        if request.turn == 0:
            running.add(order_of(request))
            most.append(len(running))
            return Say(calls=[Use("look", {"id": order_of(request)})], delay=together.wait)
        running.remove(order_of(request))
        return report(finding=order_of(request))

    rows = await rows_of(fan(script, concurrency=4, store=store), 12)
    assert [row.finding for row in rows] == [str(n) for n in range(1, 13)]
    assert max(most) == 4


@pytest.mark.parametrize("cap", [{"max_total_tokens": 9000}, {"max_cost": 0.03}])
async def test_caps_hold_for_the_whole_job(fan, store, cap):
    fanout = fan(lambda _: Say(calls=[report()], usage=Usage(400, 100)), store=store, **cap)
    with await fanout.run(orders(60), PROMPT) as job:
        rows = list(job.rows())
    spent = job.bill.usage.total_tokens / 9000 if "max_total_tokens" in cap else job.bill.cost / 0.03
    assert 0.7 < spent <= 1
    assert job.bill.usage.total_tokens == 500 * len(fanout.server.requests) == 500 * job.counts["ok"]
    assert len(rows) == 60
    assert all("for all branches was reached" in row.reason for row in rows if row.status != "ok")


def test_requests_in_flight_count_against_a_cap():
    ledger, caps = Ledger(), Caps(max_total_tokens=1000)
    assert ledger.admit("a", 600, 0, caps, 0) == 0
    assert ledger.admit("b", 600, 0, caps, 0) > 0
    ledger.settle("a", Usage(300), 0)
    assert ledger.admit("b", 600, 0, caps, 0) == 0
    ledger.write_off("b")
    assert "cap of 1,000 tokens" in ledger.admit("c", 600, 0, caps, 0)


def test_the_pace_spaces_requests_and_slows_once_for_one_burst():
    pace = Pace()
    assert [pace.take(now, rate=60) for now in (0, 0.25, 1, 1.5)] == [0, 0.75, 0, 0.5]
    for _ in range(8):
        pace.back_off(now=2, sent_at=1, pause=5)
    assert (pace.take(3, None), gap := pace.gap) == (4, 0.05)
    pace.back_off(now=8, sent_at=7, pause=0)
    assert pace.gap == 2 * gap
    for _ in range(200):
        pace.ease(sent_at=7.5)
    assert pace.gap == 2 * gap, "replies to earlier requests do not undo it"


def test_the_pace_recovers_from_its_widest_gap_within_minutes():
    pace, now = Pace(), 0
    for now in range(20):
        pace.back_off(now, sent_at=now, pause=0)
    assert pace.gap == 30
    while pace.gap:
        now += pace.gap
        pace.ease(sent_at=now)
    assert now < 320


async def test_one_429_pauses_every_branch_and_the_wait_is_not_their_time(fan, store, skip_ahead):
    release = threading.Event()

    def script(request):
        if order_of(request) == "2" and request.turn == 0:
            return Say(calls=[Use("look", {"id": "2"})], delay=release.wait)
        return report() if release.is_set() else Fail(429, retry_after=500)

    fanout = fan(script, concurrency=2, timeout=100, store=store)
    with fanout.submit(orders(2), PROMPT) as job, Job.open(job.id, store) as same:
        working = asyncio.create_task(fanout.work(job))
        await until(lambda: job.state.ledger.pace.gap)
        release.set()
        await until(lambda: not job.state.ledger.holds)
        sent = job.bill.requests
        await asyncio.sleep(0.5)
        assert (job.bill.requests, job.counts["ok"]) == (sent, 0)
        with same.changing() as (state, _):
            state.ledger.pace = Pace()
        skip_ahead(500)
        assert (await working).counts["ok"] == 2


async def test_a_job_finds_a_rate_that_it_was_not_told(fan):
    accepted, lock = [], threading.Lock()

    def script(request):
        with lock:
            if sum(request.received - at < 0.25 for at in accepted) >= 5:
                return Fail(429)
            accepted.append(request.received)
        return report()

    fanout = fan(script, concurrency=30, model={"retries": 20})
    assert [row.status for row in await rows_of(fanout, 45)] == ["ok"] * 45
    assert len(fanout.server.requests) < 100


async def test_a_model_that_never_answers_ends_the_job_early(fan):
    fanout = fan(lambda _: Fail(401), concurrency=2)
    rows = await rows_of(fanout, 100)
    assert len(fanout.server.requests) <= 12
    assert all(row.status == "aborted" and "refused the key" in row.reason for row in rows)


async def test_an_unreachable_model_costs_nothing(shop, tmp_path):
    with ScriptedModel([]) as server:
        model = model_at(server, retries=0)
    with await Fanout(model, shop.tools, store=tmp_path / "jobs.db").run(orders(1), PROMPT) as job:
        assert (job.counts["aborted"], job.bill.uncounted_tokens) == (1, 0)
