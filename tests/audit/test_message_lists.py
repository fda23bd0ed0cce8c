"""Conversations with abreast's and Hermes's tool names, saved as plain messages in each of the five formats."""

import json

import pytest

from abreast.audit import EffectsTable, audit_logs
from abreast.wire import FORMATS
from tests.audit.logs import Say, messages

TABLE = EffectsTable(
    entries={
        "get_user, get_order, get_seat, list_tickets, search_flights": {"read_only": True},
        "charge, cancel": {"writes": "orders/{id}"},
    }
)
FILLER = "These words make the conversation long. " * 60


def read(path, result="x = 1", **more):
    return [("read_file", {"path": path, **more}, result)]


def search(pattern, result, path="."):
    return [("search_files", {"pattern": pattern, "path": path}, result)]


def patch(path, old="before", result='{"success": true}'):
    return [("patch", {"path": path, "old_string": old, "new_string": "after"}, result)]


def terminal(command, output="", code=0, **more):
    return [("terminal", {"command": command, **more}, json.dumps({"output": output, "exit_code": code}))]


def call(name, result="{}", **arguments):
    return [(name, arguments, result)]


@pytest.fixture(params=FORMATS)
def audit(request, tmp_path):
    def run(steps):
        (tmp_path / "log.json").write_text(json.dumps(messages(steps, request.param)))
        (report,) = audit_logs([tmp_path / "log.json"], TABLE)
        return report

    return run


JOINED = {
    "files": ["Look around.", read("a.py"), read("b.py"), read("c.py")],
    "files that name each other": ["Read a.py, b.py.", read("a.py", "import b  # b.py"), read("b.py")],
    "one name in several folders": ["Look.", read("api/index.ts"), read("web/index.ts"), terminal("cat db/index.ts")],
    "an empty file": ["Read a.py and b.py.", read("a.py", ""), read("b.py")],
    "with remarks": [
        "Read a.py and b.py.",
        read("a.py"),
        [Say("That one is short and sets a single variable. Now the second."), *read("b.py")],
    ],
    "searches and commands": ["Look.", search("TODO", "a.py:1:TODO"), terminal("git status", "clean"), read("b.md")],
    "small ids from the user": [
        FILLER + "See orders 17 and 18.",
        call("get_order", '{"items": 18}', id=17),
        call("get_order", id=18),
    ],
    "pieces of a known date": [
        FILLER + "Go on 2024-05-21.",
        Say("And back?"),
        "The same day.",
        call("search_flights", '{"leaves": "05:21"}', to="BOS", date="2024-05-21"),
        call("search_flights", to="JFK", date="2024-05-21"),
    ],
    "edits and their check": ["Fix.", terminal("mkdir out"), patch("a.py"), patch("b.py"), terminal("pytest", "ok")],
    "a command that printed nothing": ["Fix.", call("terminal", "(exit code 0)", command="mkdir out"), patch("a.py")],
    "one write for each order": ["Cancel A1 and B2.", call("cancel", "gone", id="A1"), call("cancel", "gone", id="B2")],
}
APART = {
    "a path": [read("a.py", "see conf/site.toml"), read("conf/site.toml")],
    "a short path in JSON": [read("a.txt", json.dumps({"content": "first\ndocs"})), terminal("ls docs")],
    "an accented path in JSON": [search("x", json.dumps(["日本語"])), read("日本語")],
    "a folder to work in": [read("a.txt", "It lives in billing."), terminal("ls", workdir="billing")],
    "a line number": ["See b.py.", search("total", "b.py:412:total"), read("b.py", offset=400)],
    "a line of another file": ["See b.py.", read("log.txt", "failed at line 412"), terminal("sed -n 412p b.py")],
    "an id": [call("get_user", '{"order": 7}', id="ann"), call("get_order", id=7)],
    "a small id in a long log": [
        FILLER + " 17",
        Say("Yes?"),
        "Go.",
        call("get_user", "[17]"),
        call("get_order", id=17),
    ],
    "the next page": [call("list_tickets", '{"has_more": true}'), call("list_tickets", page=2)],
    "a seat": [call("get_user", '{"seat": "4A"}'), call("get_seat", seat="4A")],
    "a commit": [terminal("git log --oneline", "4f2a9c1 Round"), terminal("git show 4f2a9c1")],
    "quoted text": [read("a.py", "return total * 2"), patch("a.py", "return total * 2")],
    "the user": [read("a.py"), "And b.py?", read("b.py")],
    "the same file by a longer path": [read("cart.py", limit=10), read("shop/cart.py", limit=500)],
    "a failed command": [terminal("cat a.py", "gone", code=1), read("b.py")],
    "an exit code in words": [call("terminal", "gone\n(exit code 1)", command="cat a.py"), read("b.py")],
    "a failed silent command": [terminal("mkdir out", code=1), patch("a.py")],
    "a patch that fails its lint": [patch("a.py", result='{"lint": {"status": "error"}}'), patch("a.py")],
    "an outcome of a write": ["Order A1.", call("charge", "declined", id="A1"), call("cancel", id="A1")],
    "a remark on the result": [read("a.py"), [Say("These are missing the theme. Let me look:"), *read("b.py")]],
}
CUTS = ["... (truncated)", "[truncated: 480 results left]", "Showing 2 of 480", "... and 478 more", "(478 more files)"]
FOUND = [
    ("serial-reads", [read("a.py"), read("b.py")]),
    ("spread-edits", [patch("a.py"), terminal("npm test", "ok")]),
    ("held-reads", [patch("a.py"), read("b.py")]),
    ("bookkeeping", [call("todo", "saved"), read("b.py")]),
    ("narration", [Say("Sure, I'll pull up the order. One moment, please."), "Thanks.", call("get_order", id=1)]),
    ("narration", [Say("I need to read a.py."), "You made no call. Read it.", read("a.py")]),
    ("narration", [read("a.py"), Say("Now let me run the tests:")]),
    ("split-reads", [read("a.py") + terminal("python deploy.py 2>&1") + read("b.py")]),
    ("split-reads", [read("a.py") + call("mystery") + read("b.py")]),
    ("chain", [call("get_user", '{"orders": ["A1", "B2"]}'), call("get_order", id="A1") + call("get_order", id="B2")]),
    *(("cut-listing", [search("total", f"a.py\nb.py\n{cut}"), Say("Two files.")]) for cut in CUTS),
    ("cut-listing", [search("total", "a.py\n[truncated]"), "And rates?", search("rate", "c.py"), Say("One.")]),
    ("cut-listing", [call("list_tickets", "T1\nT2\nShowing 2 of 90"), Say("Two.")]),
    ("conflict", [patch("a.py") + terminal("cat a.py", "after")]),
    ("no-result", [read("a.py") + read("b.py", None), Say("Done.")]),
    ("oversized", [read("a.py", "x" * 130_000)]),
]
NOT_FOUND = [
    [search("total", "a.py\nb.py\nShowing 2 of 2"), Say("Two files.")],
    [search("total", "a.py\n[truncated]"), search("total_due", "a.py", "shop"), Say("One.")],
    [read("a.py") + terminal("python make.py > out/b.py") + read("c.py")],
    [read("a.py") + terminal("cargo fmt") + read("b.rs")],
    [call("get_user", '{"orders": ["A1", "B2"]}'), call("get_order", id="A1")],
    [call("get_user", '{"order": "A1"}'), call("get_order", id="A1") + read("notes.txt")],
    [Say("I need to know your order number."), "It is A1.", call("get_order", id="A1")],
]


@pytest.mark.parametrize("case", JOINED)
def test_independent_calls_are_joined(audit, case):
    report = audit(JOINED[case])
    assert report.bill.tool_turns > report.bill.turns_needed == 1
    assert report.bill.turns_saved.total() == report.bill.tool_turns - 1


@pytest.mark.parametrize("case", APART)
def test_dependent_calls_stay_apart(audit, case):
    bill = audit(["Go.", *APART[case]]).bill
    assert (bill.tool_turns, bill.turns_needed) == (2, 2)


@pytest.mark.parametrize(("kind", "steps"), FOUND)
def test_each_habit_and_hazard_is_found(audit, kind, steps):
    assert [finding.kind for finding in audit(["Go.", *steps]).findings] == [kind]


@pytest.mark.parametrize("steps", NOT_FOUND)
def test_look_alikes_are_not(audit, steps):
    assert audit(["Go.", *steps]).findings == []
