import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from abreast.agent import Store, StoreError
from abreast.core.calls import Usage
from abreast.core.errors import InputError
from abreast.fanout import Fanout, Job
from abreast.fanout.shift import Shift
from abreast.fanout.state import MAX_TAKEOVERS
from abreast.testing import Fail, Say, Use
from tests.fanout import postgres
from tests.fanout.support import PROMPT, look_then_report, order_of, orders, report, until


def asked(fanout):
    return sorted(int(order_of(request)) for request in fanout.server.requests if request.turn == 0)


async def test_a_rerun_runs_only_the_aborted_rows(fan, shop, store):
    shop.missing |= {"2", "5"}
    with await fan(look_then_report, store=store).run(orders(6), PROMPT) as job:
        assert job.counts == {"ok": 4, "partial": 0, "aborted": 2}
    shop.missing.clear()
    again = fan(look_then_report, store=store)
    with await again.rerun(Job.open(job.id[:6], store)) as job:
        assert [row.status for row in job.rows()] == ["ok"] * 6
    assert asked(again) == [2, 5]
    assert job.bill.requests == 16


async def test_the_deadline_aborts_what_is_unfinished(fan, store, stack):
    never = threading.Event()
    fanout = fan(
        lambda r: Say(calls=[report()], delay=0 if order_of(r) == "1" else never.wait), store=store, deadline=600
    )
    stack.callback(never.set)
    with fanout.submit(orders(30), PROMPT) as job, Job.open(job.id, store) as same:
        working = asyncio.create_task(fanout.work(job))
        await until(lambda: len(fanout.server.requests) == 9)
        with same.changing() as (state, _):
            state.started -= 600
        first, *rest = (await working).rows()
    assert (first.status, len(rest)) == ("ok", 29)
    assert all(row.status == "aborted" and "the deadline passed" in row.reason for row in rest)
    assert job.bill.uncounted_tokens > 0


async def test_the_quote_bounds_the_bill_and_a_sample_projects_it(fan, store):
    reply = Say(calls=[report()], usage=Usage(900, 100), delay=0.05)
    fanout = fan(lambda _: reply, store=store, max_tokens=4000, concurrency=5, deadline=600)
    quote = fanout.quote(orders(20), PROMPT)
    assert (quote.tokens, quote.cost, asked(fanout)) == (80_000, pytest.approx(0.8), [])
    job, projection = await fanout.sample(orders(20), PROMPT, 4)
    assert asked(fanout) == [1, 6, 11, 16]
    assert projection.seconds_one_at_a_time == pytest.approx(5 * projection.seconds)
    assert (projection.meets_deadline, projection.concurrency_needed) == (True, 1)
    with await fanout.rerun(job):
        assert asked(fanout) == list(range(1, 21))
    assert (projection.tokens, projection.cost) == (job.bill.usage.total_tokens, pytest.approx(job.bill.cost))


async def test_an_empty_item_is_aborted_unasked_and_odd_text_survives(fan, store):
    fanout = fan(lambda _: report(finding="nul \0 % ? é"), store=store)
    with await fanout.run([{"id": " ", "x": 1}, {"id": "a\0'"}], PROMPT) as job:
        blank, odd = job.rows()
    assert (blank.status, len(fanout.server.requests)) == ("aborted", 1)
    assert (odd.item, odd.finding[:9]) == ({"id": "a\0'"}, "nul \0 % ?")


async def test_a_silent_process_loses_its_item_and_its_late_row(fan, store):
    release, tries = threading.Event(), []

    def script(request):
        tries.append(None)
        reply = [Use("refund", {"id": "1"}), report(finding=f"try {len(tries)}")]
        return Say(calls=reply, delay=release.wait if len(tries) == 1 else 0)

    fanout = fan(script, store=store)
    with fanout.submit(orders(1), PROMPT) as job, Job.open(job.id, store) as other:
        working = asyncio.create_task(fanout.work(job))
        await until(lambda: tries)
        with other.changing() as (state, now):
            state.beat("other", False, now + 11, lease=10)
            state.dismiss("other")
        release.set()
        await working
        assert [row.finding for row in job.rows()] == ["try 2"]
        assert (job.counts["ok"], job.state.proposals) == (1, 1)


async def test_members_of_a_job_share_one_rate(fan, store):
    fanout, theirs, ours = fan(lambda _: report(), store=store, rate=600, concurrency=4), [], []
    with fanout.submit(orders(12), PROMPT) as job, Job.open(job.id, store) as same:
        kit = fanout.model, fanout.dispatcher
        await asyncio.gather(
            Shift(job, *kit, on_row=ours.append).run(2), Shift(same, *kit, on_row=theirs.append).run(2)
        )
    assert sorted(row.number for row in ours + theirs) == list(range(1, 13))
    assert job.seconds >= 1.1


async def test_an_item_that_kills_its_workers_is_given_up(fan):
    fanout = fan(lambda _: report(), lease=10)
    with fanout.submit(orders(2), PROMPT) as job:
        with job.changing() as (state, now):
            for life in range(MAX_TAKEOVERS + 1):
                state.beat(f"worker{life}", True, now - 1000 + 100 * life, lease=10)
                assert job.claim(state, f"worker{life}")[0] == 1
        first, second = (await fanout.work(job)).rows()
    assert (first.reason, second.status) == ("3 workers died while they had it", "ok")


async def test_cancelled_work_leaves_its_items_for_the_next(fan, stack):
    never = threading.Event()
    stuck = fan(lambda _: Say(delay=never.wait))
    stack.callback(never.set)
    with stuck.submit(orders(3), PROMPT) as job:
        working = asyncio.create_task(stuck.work(job))
        await until(lambda: len(stuck.server.requests) == 3)
        working.cancel()
        await asyncio.wait([working])
        assert (job.state.crew, job.state.ledger.holds) == ({}, {})
        assert [row.reason for row in job.rows()] == ["it has not finished"] * 3
        assert (await fan(lambda _: report()).work(job)).counts["ok"] == 3


def test_a_job_goes_on_only_with_its_server_and_its_tools(fan, shop):
    with fan([]).submit(orders(1), PROMPT) as job:
        with pytest.raises(InputError, match="no base URL"):
            Fanout("openai-chat:scripted", shop.tools).reopen(job)
        with pytest.raises(InputError, match="needs the tools credit, refund, replace"):
            fan([], tools=[shop.look]).reopen(job)


async def test_a_server_that_counts_nothing_is_charged_by_size(fan):
    job, projection = await fan(lambda _: Say(calls=[report()], usage=Usage())).sample(orders(8), PROMPT, 4)
    with job:
        tokens = job.bill.uncounted_tokens
        assert (job.counts["ok"], 1000 < tokens < 5000) == (4, True)
        assert 2 * tokens < 1e6 * job.bill.uncounted_cost < 5 * tokens
        assert (projection.tokens, projection.cost) == (2 * tokens, 2 * job.bill.uncounted_cost)


@pytest.mark.parametrize("usage", [Usage(400, 100), Usage()])
async def test_a_cost_cap_holds_over_a_rerun_of_a_job_that_had_no_price(fan, usage):
    reply = Say(calls=[report()], usage=usage)
    job, projection = await fan(lambda _: reply, model={"price": None}).sample(orders(60), PROMPT, 4)
    assert projection.cost is None
    with await fan(lambda _: reply, max_cost=0.06).rerun(job):
        assert 0.05 < job.bill.cost + job.bill.uncounted_cost <= 0.06
        assert job.bill.cost == pytest.approx(job.counts["ok"] * (0.0018 if usage.total_tokens else 0))
        assert 4 < job.counts["ok"] < 60


async def test_whoever_works_on_a_job_keeps_to_its_caps(fan):
    with fan([], max_total_tokens=5000).submit(orders(30), PROMPT) as job:
        await fan(lambda _: Say(calls=[report()], usage=Usage(400, 100))).work(job)
    assert 0 < job.bill.usage.total_tokens <= 5000


async def test_a_rerun_from_elsewhere_brings_its_caps_to_the_first_launcher(fan, stack, tmp_path):
    gate = threading.Event()
    first = fan(lambda _: Say(calls=[report()], usage=Usage(400, 100), delay=gate.wait), concurrency=1)
    stack.callback(gate.set)
    with first.submit(orders(100), PROMPT) as job, Job.open(job.id, tmp_path / "jobs.db") as same:
        working = asyncio.create_task(first.work(job))
        await until(lambda: first.server.requests)
        fan([], max_total_tokens=40_000).reopen(same)
        gate.set()
        await working
    assert (job.state.unfinished, 0 < job.bill.usage.total_tokens <= 40_000) == (0, True)


def test_a_rerun_is_quoted_for_aborted_and_unfinished_items_alike(fan):
    fanout = fan([])
    with fanout.submit(orders(10), PROMPT, sample=3) as job:
        assert fanout.quote(job).items == 10


def test_a_slow_source_does_not_lock_the_store(fan, store):
    fanout = fan([], store=store)

    def items():
        yield from orders(300)
        other.stop()

    with fanout.submit(orders(1), PROMPT) as other, fanout.submit(items(), PROMPT) as job:
        assert (other.counts["aborted"], job.state.total) == (1, 300)


def test_a_bad_item_leaves_no_job_behind(fan, store):
    fanout = fan([Fail()], store=store)
    with pytest.raises(InputError, match="item 301 has no such column"):
        fanout.submit([*orders(300), {"other": 1}], PROMPT)
    with fanout.submit(orders(1), PROMPT) as job:
        assert job.database.run("SELECT count(*) FROM fanout_items") == [(1,)]


def test_the_agent_and_jobs_share_a_store_with_a_format_version(fan, tmp_path):
    path = tmp_path / "jobs.db"
    with fan([]).submit(orders(1), PROMPT) as job, Store(path) as runs:
        assert (runs.runs(), path.stat().st_mode & 0o077) == ([], 0)
        job.database.run("UPDATE fanout_format SET version = 99")
    with pytest.raises(StoreError, match="format 99"):
        Job.open(job.id, path)


def test_another_programs_database_is_left_alone(fan, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE t (x)")
    with pytest.raises(StoreError, match="another program's"):
        fan([], store=path).submit(orders(1), PROMPT)


def test_an_unreachable_database_is_named_without_its_password(fan):
    with pytest.raises(StoreError, match=r"PostgreSQL at 127\.0\.0\.1") as caught:
        fan([], store=f"postgresql://u:hunter2@127.0.0.1:{postgres.free_port()}/db").submit(orders(1), PROMPT)
    assert "hunter2" not in str(caught.value)
