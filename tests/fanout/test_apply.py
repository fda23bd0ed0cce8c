import asyncio

import pytest

from abreast import Dispatcher, Tool, tool
from abreast.core.errors import AbreastError, InputError
from abreast.fanout import Ceiling, Job, Owner
from abreast.testing import Use
from tests.fanout.support import PROMPT, order_of, orders, report


@pytest.fixture
def proposed(fan, stack):
    """Makes a job whose branches, in order, make these calls."""

    async def make(*branches, items=None, **options):
        def script(request):
            calls = branches[int(order_of(request)) - 1]
            return calls if calls[-1].name == "report" else [*calls, report()]

        fanout = fan(script, concurrency=1, **options)
        return stack.enter_context(await fanout.run(items or orders(len(branches)), PROMPT))

    return make


def refund(id, amount=10):
    return Use("refund", {"id": id, "amount": amount})


def states(proposals):
    return [proposal.state for proposal in proposals]


async def test_conflicts_between_branches_wait_for_a_decision(proposed, shop, store):
    job = await proposed([refund("7")], [Use("replace", {"id": "7"})], [refund("8"), refund("8", 5)], store=store)
    owner = Owner(job, shop.tools)
    assert (states(owner.proposals()), shop.written) == (["held", "held", "ready", "ready"], [])
    assert "proposal 2 (replace, row 2) over orders/7" in (await owner.apply())[0].detail
    assert states(await owner.apply(approve=[2])) == ["held", "applied", "applied", "applied"]
    assert states(await owner.apply(approve=[2, 3], reject=[1])) == ["rejected", "applied", "applied", "applied"]
    assert shop.written == [("refund", "8", 10), ("refund", "8", 5), ("replace", "7")]
    with pytest.raises(InputError, match="too late"):
        await owner.apply(reject=[2])


async def test_rejecting_one_rival_frees_the_other(proposed, shop):
    job = await proposed([refund("7")], [Use("replace", {"id": "7"})])
    assert states(await Owner(job, shop.tools).apply(reject=[1])) == ["rejected", "applied"]


async def test_a_ceiling_counts_across_branches_and_applies_and_resists_approval(proposed, shop):
    tickets = ["T1", "t1 ", "T1", "T2", "T1"]
    amounts = [140, 140, "140", 140, -500]
    calls = [[Use("credit", {"id": str(n), "ticket": tickets[n], "amount": amounts[n]})] for n in range(5)]
    job = await proposed(*calls, ceilings=[Ceiling("credit", "amount", 150, per="ticket")])
    expected = ["applied", "held", "held", "applied", "held"]
    assert states(await Owner(job, shop.tools).apply()) == expected
    assert states(await Owner(job, shop.tools).apply(approve=[2, 3, 5])) == expected
    raised = Owner(job, shop.tools, ceilings=[Ceiling.parse("credit.amount=280/ticket")])
    assert states(await raised.apply()) == ["applied", "applied", "held", "applied", "held"]


async def test_a_ceiling_may_go_by_a_column_counts_defaults_and_is_kept(proposed, shop, tmp_path):
    items = [{"id": "1", "ticket": "A"}, {"id": "2", "ticket": "A"}]
    job = await proposed([Use("refund", {"id": "1"})], [Use("refund", {"id": "2"})], items=items)
    await Owner(job, shop.tools, ceilings=[Ceiling("refund", "amount", 150, per="ticket")]).apply()
    with Job.open(job.id, tmp_path / "jobs.db") as later:
        assert states(await Owner(later, shop.tools).apply()) == ["applied", "held"]


@pytest.mark.parametrize("text", ["refnd.amount=1", "refund.amout=1", "refund.amount=1/tiket", "refund=1"])
def test_a_mistyped_ceiling_is_refused_before_spending(fan, text):
    with pytest.raises(InputError, match="ceiling"):
        fan([], ceilings=[Ceiling.parse(text)]).submit(orders(1), PROMPT)


async def test_doubtful_proposals_are_held_and_those_of_aborted_rows_dropped(proposed, shop):
    job = await proposed([refund("1"), report("partial")], [refund("2"), report("aborted")], [refund("3"), refund("3")])
    details = [proposal.detail for proposal in await Owner(job, shop.tools).apply()]
    assert (details[0], details[2], len(details)) == ("its branch ended partial", "it repeats proposal 2", 3)
    assert shop.written == [("refund", "3", 10)]


async def test_a_failure_is_never_retried_and_holds_what_follows_it(proposed, shop):
    job = await proposed([refund("1", 13), Use("replace", {"id": "1"})], [refund("2")])
    for approve in ([], [1]):
        assert states(await Owner(job, shop.tools).apply(approve=approve)) == ["failed", "held", "applied"]
    assert shop.written == [("refund", "2", 10)]


async def test_a_denied_proposal_can_be_applied_later(proposed, shop):
    job = await proposed([refund("1")])
    (denied,) = await Owner(job, Dispatcher(shop.tools, approve=lambda call: False)).apply()
    assert (denied.state, shop.written) == ("held", [])
    assert states(await Owner(job, shop.tools).apply()) == ["applied"]


async def test_two_owners_at_once_apply_nothing_twice(proposed, shop, store):
    job = await proposed(*([refund(str(n))] for n in range(3)), store=store)
    entered, release = asyncio.Event(), asyncio.Event()

    @tool(writes="orders/{id}", name="refund")
    async def slow_refund(id: str, amount: float):
        entered.set()
        await release.wait()
        shop.written.append(("refund", id, amount))

    first = asyncio.create_task(Owner(job, Dispatcher([slow_refund], max_concurrency=1)).apply())
    await entered.wait()
    with Job.open(job.id, store) as same:
        assert states(await Owner(same, shop.tools).apply()) == ["interrupted", "applied", "applied"]
    release.set()
    with pytest.raises(AbreastError, match="taken over"):
        await first
    assert sorted(id for _, id, _ in shop.written) == ["0", "1", "2"]
    assert states(Owner(job, shop.tools).proposals()) == ["applied"] * 3


async def test_an_unfinished_job_is_not_applied(fan, shop):
    with fan([]).submit(orders(2), PROMPT) as job, pytest.raises(InputError, match="2 unfinished"):
        await Owner(job, shop.tools).apply()


async def test_a_repeat_is_held_however_it_is_spelled(proposed, shop):
    job = await proposed([refund("1", 100), refund("1", "100"), Use("refund", {"id": "1"})])
    assert states(await Owner(job, shop.tools).apply()) == ["applied", "held", "held"]


@pytest.mark.parametrize("amount", ["NaN", "inf", "-0.01", "1,000", "$5", None, True, [1], 1e300, "151"])
async def test_no_spelling_of_an_amount_or_a_group_passes_a_ceiling(proposed, shop, amount):
    pay = Tool("pay", "", {"properties": {"amount": {}}}, lambda **given: shop.written.append(given), writes="till")
    calls = [Use("pay", {"amount": amount}), Use("pay", {"amount": 100}), Use("pay", {"amount": 100, "id": "other"})]
    job = await proposed(calls, tools=[shop.look, pay], ceilings=[Ceiling("pay", "amount", 150, per="id")])
    assert states(await Owner(job, [pay]).apply(approve=[1, 2, 3])) == ["held", "applied", "held"]
    assert shop.written == [{"amount": 100}]


async def test_a_rerun_keeps_a_ceiling_that_another_process_added(proposed, fan, shop, tmp_path):
    job = await proposed([refund("1", 100)], [refund("2", 100)])
    with Job.open(job.id, tmp_path / "jobs.db") as same:
        await Owner(same, shop.tools, ceilings=[Ceiling("refund", "amount", 150)]).apply()
    await fan([]).rerun(job)
    assert states(await Owner(job, shop.tools).apply()) == ["applied", "held"]
