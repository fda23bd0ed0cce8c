import json

import pytest

from abreast.agent.prices import price_of
from abreast.audit import EffectsTable
from abreast.audit.timing import request_overhead
from abreast.core.calls import Usage
from tests.audit.logs import Failed, Say, bash, claude_code, codex, edit, grep, pi, read

TODO = ("TodoWrite", {"todos": []}, "Saved.")
LOOKUPS = EffectsTable(entries={"get_user, get_order, list_orders": {"read_only": True}})
CUT = grep("total", "a.py\nb.py\n(Results are truncated. Consider a more specific path.)")


def found(report):
    return [(finding.kind, [turn.number for turn in finding.turns]) for finding in report.findings]


@pytest.mark.parametrize("writer", [claude_code, codex, pi])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([[read("a.py")], [read("b.py")], [read("c.py")]], [("serial-reads", [1, 2, 3])]),
        ([[edit("a.py")], [edit("b.py")], [bash("pytest", "ok")]], [("spread-edits", [1, 2, 3])]),
        ([[edit("a.py")], [read("b.py")], [edit("b.py")]], [("held-reads", [1, 2])]),
        ([[TODO], [edit("a.py")]], [("bookkeeping", [1, 2])]),
        ([Say("Let me read the file."), "go on", [read("a.py")]], [("narration", [1, 2])]),
        ([[read("a.py"), bash("pytest", "ok"), read("b.py")]], [("split-reads", [1])]),
        ([[grep("total", "Found 1 file\ncart.py")], [read("cart.py")]], [("chain", [1, 2])]),
        ([[CUT], Say("Those are all.")], [("cut-listing", [1])]),
        ([[grep("x", "a.py\n(Cut: the first 1 of 9 files.)")], Say("One.")], [("cut-listing", [1])]),
        ([[edit("a.py"), read("A.py")]], [("conflict", [1])]),
        ([[read("a.py", None)], "hello?", [read("b.py")]], [("no-result", [1])]),
        ([[read(f"{n}.py") for n in range(65)]], [("oversized", [1])]),
        ([[read("a.py", "x" * 130_000)]], [("oversized", [1])]),
    ],
)
def test_each_kind_is_found(audit, writer, steps, expected):
    report = audit(["Fix it.", *steps], writer)
    assert found(report) == expected
    assert all(finding.evidence for finding in report.findings)


@pytest.mark.parametrize(
    "steps",
    [
        [[read("a.py"), read("b.py")], [edit("a.py"), edit("b.py"), bash("pytest", "ok")], Say("Done.")],
        [[read("a.py")], "Now b.py.", [read("b.py")]],
        [[edit("a.py", result=Failed("No."))], [bash("pytest", "ok")]],
        [[grep("total", "cart.py\nshop.py")], [read("cart.py")]],
        [Say("Let me know if you want more."), "go on", [read("a.py")]],
        [Say("I'll run it once you confirm."), "ok", [bash("make")]],
        [Say("Let me read the file."), "[Request interrupted by user]", [read("a.py")]],
        [[read("a.py"), bash("make out.txt"), read("out.txt")]],
        [[read("a.py"), bash("git checkout main"), read("b.py")]],
        [[CUT], [grep("total", "a.py")], Say("Those are all.")],
        [[("exec", "await Promise.all([])", "ok")], [("exec", "text(1)", "ok")]],
    ],
)
def test_good_habits_are_left_alone(audit, steps):
    report = audit(["Fix it.", *steps])
    assert found(report) == []
    assert report.bill.turns_needed == report.bill.tool_turns
    assert report.bill.seconds_avoidable == 0


def test_the_better_turn_has_reads_first(audit):
    (finding,) = audit([[read("a.py"), bash("pytest", "ok"), read("b.py")]]).findings
    assert [call.name for call in finding.better] == ["Read", "Read", "Bash"]


def test_a_reply_that_discusses_a_result_stays_apart(audit):
    def with_remark(steps):
        for row in claude_code(steps):
            if "b.py" in json.dumps(row["message"]):
                text = "That file has none of the logic that I expected. Let me look elsewhere."
                row["message"]["content"].append({"type": "text", "text": text})
            yield row

    assert found(audit([[read("a.py")], [read("b.py")]], with_remark)) == []


def test_joins_never_make_an_oversized_turn(audit):
    assert [len(group.turns) for group in audit([[edit(f"{n}.py")] for n in range(70)]).groups] == [64, 6]


def test_declaring_unknown_tools_shows_their_habits(audit):
    user = ("get_user", {"id": "ann"}, json.dumps({"orders": ["A17", "B22"]}))
    steps = ["I am ann.", [user], *([("get_order", {"id": order}, "{}")] for order in ("A17", "B22"))]
    unknown = audit(steps)
    assert found(unknown) == []
    assert unknown.bill.unknown_tools == {"get_user": 1, "get_order": 2}
    assert (unknown.bill.turns_needed, unknown.bill.turns_needed_if_declared) == (3, 2)
    assert unknown.bill.findings_if_declared == 2
    assert found(audit(steps, table=LOOKUPS)) == [("chain", [1, 2]), ("serial-reads", [2, 3])]


def test_a_page_that_was_never_fetched(audit):
    first = ("list_orders", {}, '{"orders": [], "next_cursor": "p2"}')
    assert found(audit([[first], Say("None.")], table=LOOKUPS)) == [("cut-listing", [1])]


@pytest.mark.parametrize(("writer", "model"), [(claude_code, "claude-sonnet-4-5"), (codex, "gpt-5"), (pi, "gpt-5")])
def test_the_bill_uses_the_logs_times_and_the_cached_price(audit, writer, model):
    bill = audit(["Fix it.", [edit("a.py")], [edit("a.py")], [edit("a.py")], Say("Done.")], writer).bill
    assert (bill.tool_turns, bill.turns_needed, bill.tool_calls) == (3, 1, 3)
    assert (bill.seconds, bill.seconds_avoidable) == pytest.approx((32.15, 16), abs=0.01)
    assert (bill.tokens, bill.tokens_avoidable) == (40_400, 20_000)
    assert bill.dollars == pytest.approx(4 * price_of(model).cost(Usage(10_000, 100, 10_000)))
    assert bill.dollars_avoidable == pytest.approx(2 * price_of(model).cost(Usage(10_000, 0, 10_000)))


@pytest.mark.parametrize("size", [199_999, 200_000, 200_001])
def test_prices_follow_the_lists_tiers(audit, size):
    bill = audit([[read("a.py")]], usage=lambda number: (size, 500)).bill
    assert bill.dollars == pytest.approx(price_of("claude-sonnet-4-5").cost(Usage(size, 500, size)))


def test_waiting_under_each_policy(audit):
    turn = [(*read("a.py"), 1), (*read("b.py"), 1), bash("cat c.py", "c", 1), bash("cat d.py", "d", 1)]
    waiting = audit(["Look.", turn], pi).bill.waiting
    assert waiting == pytest.approx({"as_run": 4, "one_by_one": 4, "hermes": 3, "abreast": 1})


def test_the_time_to_write_a_reply_is_not_counted_as_saved():
    assert request_overhead([(tokens, 2 + tokens / 50) for tokens in range(10, 1000, 30)]) == pytest.approx(2)
