import json

import pytest

from abreast import tool
from abreast.audit import EffectsTable, partition, same_turn, why_wait
from abreast.audit.log import LoggedCall
from abreast.core.calls import Call, Result
from abreast.core.effects import Effects
from abreast.core.errors import AbreastError, InputError
from tests.audit.logs import bash, edit, grep, read


@tool(reads="users/{user_id}")
def get_user(user_id: str): ...


@tool(reads="orders/{order_id}")
def get_order(order_id: int): ...


SERVED = tool(get_order.function, name="mcp__shop__get_order", reads="orders/{order_id}")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (read("a.py"), read("b.py")),
        (read("src/a.py", "concatenate"), bash("cat src/b.py")),
        (bash("git status", "clean"), bash("git diff")),
        (edit("a.py"), edit("a.py", "other text")),
        (edit("a.py"), bash("pytest")),
        (edit("a.py"), read("a.py")),
        (bash("git add -A"), bash("git commit -m done")),
    ],
)
def test_calls_that_can_share_a_turn(a, b):
    assert same_turn(a, b) is True


@pytest.mark.parametrize(
    ("a", "b", "kind", "term"),
    [
        (grep("total", "src/Cart.py"), ("Read", {"file_path": "src/Cart.py"}), "value", "src/Cart.py"),
        (read("a.py", "from rounding import x"), read("rounding.py"), "value", "rounding"),
        (read("a.py", "getThemeColor()"), grep("getTheme", ""), "value", "getTheme"),
        (bash("gh pr list", "46 Fix it"), bash("gh pr view 46"), "value", "46"),
        (
            edit("a.py", result="It now reads:\nkeep = this_line"),
            edit("a.py", "keep = this_line"),
            "value",
            "keep = this_line",
        ),
        (bash("wc -l a.py", "2857 a.py"), read("a.py", offset=2800), "follow-up", "a.py"),
        (bash("grep -n total a.py", "12: total"), bash("grep -A9 total a.py"), "follow-up", "a.py"),
        (read("a.py"), edit("a.py"), "decision", ""),
        (bash("pytest", "3 passed"), bash("git push"), "decision", ""),
        (bash("pytest | grep FAILED"), bash("git push"), "decision", ""),
        (grep("total", "No matches found"), grep("amount", ""), "outcome", ""),
        (edit("a.py", result="Could not find the text"), bash("pytest"), "outcome", ""),
        (("AskUserQuestion", {}, "yes"), read("a.py"), "user", ""),
        (("mystery", {}, "done"), read("a.py"), "undeclared", ""),
    ],
)
def test_calls_that_must_wait(a, b, kind, term):
    assert same_turn(a, b) is False
    found = why_wait(a, b)
    assert (found.kind, found.term) == (kind, term)


def test_what_was_known_before_is_no_dependency():
    first, second = read("a.py", "import basket"), ("Read", {"file_path": "basket.py"})
    assert why_wait(first, second).excerpt == "import basket"
    assert same_turn(first, second, context="Compare a.py and basket.py")


def test_a_short_id_is_traced_as_a_whole_word():
    user, tools = ("get_user", {"user_id": "ann"}), [get_user, get_order]
    assert not same_turn(user, ("get_order", {"order_id": 7}), result={"orders": [7]}, tools=tools)
    assert same_turn(user, ("get_order", {"order_id": 7}), result={"orders": [71]}, tools=tools)


@pytest.mark.parametrize(
    "shape",
    [
        lambda name, given: Call("1", name, given),
        lambda name, given: {"name": name, "arguments": given},
        lambda name, given: {"type": "tool_use", "name": name, "input": given},
        lambda name, given: {"function": {"name": name, "arguments": json.dumps(given)}},
        lambda name, given: {"functionCall": {"name": name, "args": given}},
        lambda name, given: {"toolUse": {"name": name, "input": given}},
    ],
)
def test_every_shape_of_call(shape):
    search, found = shape("search_files", {"pattern": "total"}), shape("read_file", {"path": "cart.py"})
    assert same_turn(search, found)
    assert not same_turn(search, found, result="cart.py:3")
    assert not same_turn(search, found, result=Result("1", "search_files", "denied", "no"))


def test_a_call_may_bring_its_own_effects():
    assert same_turn(*(Call(n, "lookup", {"n": n}, effects=Effects(reads=("x",))) for n in "ab"))


def test_partition_holds_back_what_rests_on_a_result_or_on_a_waiting_call():
    a, b = (("read_file", {"path": name}) for name in ("a.py", "b.py"))
    change, test = ("patch", {"path": "a.py"}), ("terminal", {"command": "pytest"})
    assert partition([a, change, b, a, test]) == ([a, b], [change, a, test])
    assert partition(iter([change, test])) == ([change, test], [])
    assert partition([]) == ([], [])


def test_partition_holds_back_every_use_of_a_borrowed_value():
    user = ("get_user", {"user_id": "ann"}, '{"order": 4711}')
    first, second = ("get_order", {"order_id": 4711}), ("get_user", {"user_id": "4711"})
    assert partition([user, first, second], tools=[get_user, get_order]) == ([user], [first, second])


def test_bad_calls_are_named():
    with pytest.raises(InputError, match="is not a call"):
        same_turn("read a.py", read("b.py"))
    with pytest.raises(InputError, match="at most 1,000"):
        partition([read("a.py")] * 1001)


@pytest.mark.parametrize(
    ("name", "arguments", "role", "touched"),
    [
        ("read", {"path": "../a.py"}, "read", ("file:/a.py",)),
        ("Write", {"file_path": "C:\\code\\a.py"}, "edit", ("file:/C:/code/a.py",)),
        ("Grep", {"pattern": "x"}, "search", ("file:/repo",)),
        ("str_replace_editor", {"command": "view", "path": "a"}, "read", ("file:/repo/a",)),
        ("apply_patch", {"input": "*** Update File: a\n*** Move to: b"}, "edit", ("file:/repo/a", "file:/repo/b")),
        ("shell", {"command": ["bash", "-lc", "cat a"], "workdir": "src"}, "read", ("file:/repo/src/a",)),
        ("exec_command", {"cmd": "cd x && npm run build"}, "check", ("*",)),
        ("Bash", {"command": None}, "command", ("*",)),
        ("sh", {"line": "cat a"}, "read", ("file:/repo/a",)),
        ("refund", {"id": 7}, "edit", ("orders/7",)),
        ("mcp_shop_get_order", {"order_id": 7}, "read", ("orders/7",)),
        ("other", {}, "unknown", ("*",)),
    ],
)
def test_the_table(name, arguments, role, touched):
    call = LoggedCall(name, arguments, cwd="/repo")
    EffectsTable([SERVED], {"refund": {"writes": "orders/{id}"}, "sh": {"shell": "line"}}).fill(call)
    assert (call.role, call.effects.reads + call.effects.writes) == (role, touched)


@pytest.mark.parametrize("command", ["mkdir -p {}/a/b/c", "cp -r x {}/a", "sed -i.bak s/x/y/ {}/a/link && cat x"])
def test_effects_do_not_depend_on_this_disk(tmp_path, command):
    def effects():
        call = LoggedCall("Bash", {"command": command.format(tmp_path)}, cwd="/repo")
        EffectsTable().fill(call)
        return call.effects

    before = effects()
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/link").symlink_to("b")
    assert effects() == before


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("read", "must be a table"),
        ({"readonly": True}, "Did you mean read_only"),
        ({"read_only": "yes"}, "cannot be 'yes'"),
        ({"role": "boss"}, "not a role"),
        ({"role": "search"}, "needs reads"),
        ({"reads": "a/{"}, "malformed"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(AbreastError, match=message):
        EffectsTable(entries={"mine": entry})
