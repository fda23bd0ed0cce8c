"""`plan`, `exec` and `repair`."""

import json
import select
import signal
import sys

import pytest

from abreast.testing import Say, Use, check_history, events, response
from abreast.wire import FORMATS, user_message
from tests.cli.calls import HOSTILE, ORDER_TOOLS, is_inert, patch, read, shell, statuses, write

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
server.add_tool(lambda: "pong", name="ping")
server.add_tool(lambda: "wiped", name="wipe")
server.run()
"""

STUCK_TOOLS = """
import asyncio, time
from abreast import tool

@tool(read_only=True, timeout=0.01)
async def hang():
    await asyncio.to_thread(time.sleep, 600)

@tool
async def block():
    print("blocking")
    try:
        time.sleep(600)
    finally:
        print("broken into")
"""

MIXED = [
    read("notes.txt"),
    patch("src/a.py", "a = 1", "a = 3"),
    patch("src/a.py", "b = 2", "b = 4"),
    shell("cat src/a.py"),
    Use("deploy", {}),
]


def test_plan_as_json(project):
    calls = project.json("plan", project.turn(*MIXED))["calls"]
    assert list(calls[0]) == ["id", "name", "arguments", "access", "reads", "writes", "waits_for"]
    assert [call["access"] for call in calls] == ["read", "write", "write", "read", "barrier"]
    assert [call["waits_for"] for call in calls] == [[], [], [1], [1, 2], [0, 1, 2, 3]]
    assert (calls[0]["reads"], calls[1]["writes"]) == (["file:notes.txt"], ["file:src/a.py"])
    assert project.git("status", "--short") == ""


def test_plan_gives_reasons(project):
    shown = project.run("plan", project.turn(*MIXED)).stdout
    assert "waits for 1: both touch src/a.py" in shown
    assert "barrier: deploy is not a known tool" in shown
    assert "waits for 0-3" in shown
    assert "--allow writes" in shown
    assert str(project.root) not in shown


def test_exec_on_a_repository(project):
    turn = project.turn(
        Use("search_files", {"pattern": "a = ", "path": "."}),
        *MIXED[:4],
        shell("git add -A"),
        shell("git commit -m Change"),
    )
    answer = project.json("exec", turn, "--allow", "all")
    assert statuses(answer) == ["ok"] * 7
    assert list(answer["results"][0]) == ["id", "name", "status", "text", "started", "finished"]
    assert "a = 1" in answer["results"][0]["text"]
    assert "a = 3\nb = 4" in answer["results"][4]["text"]
    assert project.git("show", "HEAD:src/a.py") == "a = 3\nb = 4\n"


@pytest.mark.parametrize("format", FORMATS)
def test_exec_takes_a_recorded_stream_on_standard_input(project, format):
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events(format, [read("notes.txt")]))
    answer = project.json("exec", "-", input=stream)
    assert "remember" in answer["results"][0]["text"]
    check_history(format, [user_message(format, "Go"), *answer["messages"]])


def test_exec_succeeds_whatever_the_statuses_and_draws_them(project):
    shown = project.run("exec", project.turn(read("missing"), write("x"), read("x"), shell("ls"))).stdout
    assert "error" in shown
    assert "denied" in shown
    assert "waited for 1: both touch x" in shown
    assert not (project.root / "x").exists()


def test_only_what_is_allowed_runs(project):
    turn = project.turn(write("x"), shell("git tag v1"), shell("git tag v2 && rm notes.txt"))
    answer = project.json("exec", turn, "--allow-tool", "write_file", "--allow-command", "git tag")
    assert statuses(answer) == ["ok", "ok", "denied"]
    assert project.git("tag") == "v1\n"


def test_own_tools_run_unasked_and_their_prints_stay_out_of_the_json(project):
    turn = project.turn(Use("get_order", {"id": 1}), Use("refund", {"id": 1}))
    done = project.run("exec", turn, "--tools", project.write("tools.py", ORDER_TOOLS), "--json")
    assert statuses(json.loads(done.stdout)) == ["ok", "ok"]
    assert done.stderr.split() == ["loading", "looking", "child"]


def test_files_that_a_later_command_would_obey_are_protected(project):
    project.write("tools.py", "import helper\n" + ORDER_TOOLS)
    project.write("helper.py", "")
    project.write("mcp.json", '{"mcpServers": {}}')
    project.write("job.toml", 'allow = "writes"\nstore = "runs.db"')
    names = ["tools.py", "helper.py", "mcp.json", "job.toml", "abreast.toml", "runs.db", "other.py"]
    turn = project.turn(*map(write, names))
    answer = project.json("exec", turn, "--tools", "tools.py", "--mcp", "mcp.json", "--config", "job.toml")
    assert statuses(answer) == ["denied"] * 6 + ["ok"]


LATE_IMPORTS = """
from abreast import tool

@tool(read_only=True)
def late() -> str:
    from shop import prices
    try:
        import optional
    except ImportError:
        return prices.label()

@tool(read_only=True)
def unnamed() -> str:
    return __import__("other").__name__
"""


def test_a_tool_imports_the_neighbours_that_it_names_and_they_are_protected(project):
    project.write("tools.py", LATE_IMPORTS)
    project.write("shop/prices.py", "def label():\n    from . import tax\n    return tax.NAME\n")
    project.write("shop/tax.py", "NAME = 'vat'\n")
    run = ["shop/prices.py", "shop/tax.py", "shop/tax/__init__.py", "shop/__pycache__/tax.pyc", "optional.py"]
    turn = project.turn(*map(write, [*run, "shop/cart.py", "other.py"]), Use("late", {}), Use("unnamed", {}))
    answer = project.json("exec", turn, "--tools", "tools.py", "--allow", "writes")
    assert statuses(answer) == ["denied"] * 5 + ["ok", "ok", "ok", "error"]
    assert answer["results"][-2]["text"] == "vat"


def test_a_lazily_imported_tool_is_offered(project):
    project.write("orders.py", ORDER_TOOLS)
    tools = project.write("tools.py", "lazy from orders import get_order\n")
    assert statuses(project.json("exec", project.turn(Use("get_order", {"id": 1})), "--tools", tools)) == ["ok"]


@pytest.mark.parametrize("name", ["pydantic.py", "my.tools.py"])
def test_a_tools_file_may_have_any_name(project, name):
    turn = project.turn(Use("get_order", {"id": 1}))
    assert statuses(project.json("exec", turn, "--tools", project.write(name, ORDER_TOOLS))) == ["ok"]


def test_plan_needs_neither_the_files_nor_a_workspace_that_holds_them(project):
    turn = project.turn(write("no/a"), read("no/a"), write("/no/b"), shell("cat /no/b"), read("../no/c"))
    calls = project.json("plan", turn)["calls"]
    assert [call["access"] for call in calls] == ["write", "read", "write", "read", "read"]
    assert [call["waits_for"] for call in calls[:4]] == [[], [0], [], [2]]
    assert calls[4]["reads"] == [f"file:{project.outside}/no/c"]


def test_exec_names_the_jobs_that_it_stops(project):
    turn = project.turn(Use("terminal", {"command": "sleep 600", "background": True}))
    (line,) = project.run("exec", turn, "--json").stderr.splitlines()
    assert line.startswith("abreast: Stopped job-") and "`sleep 600`" in line


def test_one_mcp_tool_can_be_allowed_and_a_dead_server_is_named(project):
    server = {"command": sys.executable, "args": [project.write("server.py", MCP_SERVER)]}
    project.write("mcp.json", json.dumps({"mcpServers": {"shop": server, "gone": {"command": "./no-such-program"}}}))
    turn = project.turn(Use("mcp__shop__ping", {}), Use("mcp__shop__wipe", {}))
    done = project.run("exec", turn, "--mcp", "mcp.json", "--allow-tool", "mcp__shop__ping", "--json")
    assert statuses(json.loads(done.stdout)) == ["ok", "denied"]
    assert "gone" in done.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:", "SyntaxError"),
        ("\nimport nowhere", "line 2: ModuleNotFoundError"),
        ("def f(): ...", "defines no tool"),
        ("x = 1".encode("utf-16"), "Save it as UTF-8"),
        ("from abreast import tool\n@tool(reads='{x}')\ndef f(y: int): ...", "no parameter 'x'"),
    ],
)
def test_a_bad_tools_file(project, source, words):
    assert words in project.fails("plan", project.turn(), "--tools", project.write("tools.py", source))


@pytest.mark.parametrize("command", ["plan", "exec", "repair"])
@pytest.mark.parametrize("content", [b"hello", b'{"a": 1}', b"[1, 2]", b"\xff\x00\xfe"])
def test_a_file_that_is_something_else(project, command, content):
    assert "other.json" in project.fails(command, project.write("other.json", content))


@pytest.mark.parametrize("command", ["plan", "exec"])
def test_a_reply_that_failed_is_not_taken_for_a_whole_one(project, command):
    assert "bad key" in project.fails(command, "-", input='{"error": {"message": "bad key"}}')
    whole = events("anthropic", Say("", [write("x")]))
    done = project.run(command, "-", "--allow", "all", input=json.dumps(list(whole)[:-2]))
    assert "none of its side effects" in done.stderr
    assert not (project.root / "x").exists()


def test_missing_paths(project):
    assert "No such file" in project.fails("plan", project.turn(), "--tools", "~nobody-here/tools.py")
    assert "nothing.json: No such file" in project.fails("exec", "nothing.json")
    assert "not a folder" in project.fails("plan", project.turn(), "--workspace", "nowhere")


@pytest.mark.parametrize("command", ["plan", "exec"])
def test_hostile_text_stays_text(project, command):
    project.write("hostile", HOSTILE)
    done = project.run(command, project.turn(read("hostile"), write(HOSTILE), Use(HOSTILE, {}), text=HOSTILE))
    assert "\\x1b" in done.stdout
    assert is_inert(done.stdout + done.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_exec_still_prints_every_result(project, number):
    command, running = project.gate()
    turn = project.turn(write("x"), shell(command), write("ran"))
    with project.start("exec", turn, "--allow", "all", "--json") as process:
        running()
        process.send_signal(number)
        assert statuses(json.loads(process.communicate()[0])) == ["ok", "interrupted", "skipped"]
    assert process.returncode == 128 + number
    assert project.read("ran") == "\n"


def test_exec_does_not_wait_for_the_thread_of_a_tool_that_timed_out(project):
    tools = project.write("../tools.py", STUCK_TOOLS)
    assert statuses(project.json("exec", project.turn(Use("hang", {})), "--tools", tools)) == ["error"]


def test_a_second_signal_breaks_into_a_tool_that_blocks_the_loop(project):
    turn = project.turn(write("x"), Use("block", {}), write("y"))
    tools = project.write("../tools.py", STUCK_TOOLS)
    with project.start("exec", turn, "--tools", tools, "--allow", "all", "--json") as process:
        assert process.stderr.readline() == "blocking\n"
        while not select.select([process.stderr], [], [], 0.6)[0]:
            process.terminate()
        assert statuses(json.loads(process.communicate()[0])) == ["ok", "interrupted", "skipped"]


def test_repair_mends_says_what_and_then_changes_nothing(project):
    asked = response("openai-chat", Say("", [read("a"), read("b")]))["choices"][0]["message"]
    history = [user_message("openai-chat", "Go"), asked]
    history.append({"role": "tool", "tool_call_id": asked["tool_calls"][1]["id"], "content": "real"})
    done = project.run("repair", "-", input="\r\n".join(map(json.dumps, history)))
    mended = json.loads(done.stdout)
    check_history("openai-chat", mended)
    assert mended[-1]["content"] == "real"
    assert "no result was recorded" in done.stderr
    request = {"model": "m", "messages": mended}
    again = project.run("repair", project.write("request.json", json.dumps(request).encode("utf-8-sig")))
    assert json.loads(again.stdout) == request
    assert "unchanged" in again.stderr
