"""Sessions: starting, listing, failing and ending."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from abreast import Dispatcher, mcp_servers, tool
from abreast.core.events import CallProgress
from tests.mcp.rig import HERE, batch, statuses, until


def names(source):
    return [tool.name.split("__")[-1] for tool in source]


def test_servers_start_side_by_side(serve, log):
    source = serve(**{name: log.entry("rough", "meets") for name in "abc"})  # Each waits for the other two.
    assert names(source).count("one") == 3 and source.problems == []


def test_calls_from_several_loops_start_a_server_once(serve, log):
    dispatcher = Dispatcher(serve(r=log.entry("rough")))
    assert log.count("start") == 0
    with ThreadPoolExecutor(4) as pool:
        turns = list(pool.map(lambda _: dispatcher.run_sync(batch("mcp__r__one", "mcp__r__two")), range(4)))
    assert [[result.text for result in turn.results] for turn in turns] == [["one", "two"]] * 4
    assert log.count("start") == 1


async def test_bad_servers_are_reported_by_name_and_the_others_work(log):
    servers = {
        "absent": {"command": "no-such-mcp-server"},
        "exits": log.entry("rough", "exits", env={"TOKEN": "sk-0123456789"}),
        "hangs": log.entry("rough", "hangs", startup_timeout=1),
        "circular": log.entry("rough", "circular"),
        "noisy": log.entry("rough", "noisy"),
        "broken": log.entry("rough", "broken", tools={"tow": {"read_only": True}, "three": {"reads": "a/{b}"}}),
    }
    threads = set(threading.enumerate())
    async with mcp_servers(servers, allow="all") as source:
        turn = await Dispatcher(source).run(batch("mcp__noisy__one", "mcp__broken__one", "mcp__broken__misfit"))
    assert statuses(turn) == ["ok"] * 3
    for server, cause in [
        ("absent", "no-such-mcp-server was not found"),
        ("exits", "the token *** has expired"),
        ("hangs", "startup_timeout"),
        ("circular", "circles"),
        ("noisy", "received"),
        *(("broken", word) for word in ("no_schema", "bad_type", "dangling", "second", "mean two", "parameter 'b'")),
    ]:
        assert [problem for problem in source.problems if repr(server) in problem and cause in problem], cause
    assert len(source.problems) == 11 and all(problem.isprintable() for problem in source.problems)
    assert "untyped" in names(source) and "bad_type" not in names(source)
    assert not log.alive()
    assert not [thread for thread in set(threading.enumerate()) - threads if "mcp" in thread.name]


async def test_a_server_of_the_2026_protocol_alone_starts_once(serve, log):
    turn = await Dispatcher(serve(r=log.entry("rough", "2026"))).run(batch("mcp__r__one"))
    assert turn.results[0].text == "one" and log.count("start") == 1


async def test_a_servers_children_end_with_it_and_hide_no_crash(serve, log):
    with serve(r=log.entry("rough", "spawns", "dies"), gone=log.entry("rough", "spawns", "exits")) as source:
        assert "'gone' did not start: it exited" in source.problems[0]
        dispatcher = Dispatcher(source)
        assert "went down" in (await dispatcher.run(batch("mcp__r__two"))).results[0].text
        await until(lambda: not log.alive())
        assert statuses(await dispatcher.run(batch("mcp__r__one"))) == ["ok"] and len(log.alive()) == 2
    assert log.count("child") == 3 and not log.alive()


async def test_a_message_past_the_limit_fails_its_call_and_not_the_next(serve, log):
    dispatcher = Dispatcher(serve(r=log.entry("rough", "long")))
    assert "limit of 64,000,000 bytes" in (await dispatcher.run(batch("mcp__r__two"))).results[0].text
    assert statuses(await dispatcher.run(batch("mcp__r__one"))) == ["ok"]


@pytest.mark.parametrize("id_comes", ["first", "last"])
async def test_a_result_that_nests_too_deep_ends_its_call(serve, log, id_comes):
    dispatcher = Dispatcher(serve(r=log.entry("rough", "deep", id_comes)), timeout=30)
    read, write = (await dispatcher.run(batch("mcp__r__two", "mcp__r__misfit"))).results
    assert (read.status, write.status) == ("error", "interrupted") and "nests too deep" in read.text + write.text
    assert statuses(await dispatcher.run(batch("mcp__r__one"))) == ["ok"] and log.count("start") == 1


def test_a_slow_start_is_announced_by_name(log, monkeypatch):
    monkeypatch.setattr("abreast.tools.mcp.servers._SLOW_SECONDS", 0)
    said = []
    with mcp_servers({"slow": log.entry("rough")}, on_problem=said.append) as source:
        assert "'slow' has not answered yet" in said[0] and source.problems == [] and "one" in names(source)


async def test_a_call_after_close_is_not_run(serve, log):
    with serve(r=log.entry("rough")) as source:
        dispatcher = Dispatcher(source)
    (result,) = (await dispatcher.run(batch("mcp__r__one"))).results
    assert result.status == "error" and "closed" in result.text and log.count("start") == 1


def test_a_program_that_never_closes_leaves_no_process(log):
    servers = {"r": log.entry("rough", "spawns")}
    code = f"import abreast; print(len(list(abreast.mcp_servers({servers!r}, on_problem=str))))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("7\n", "")
    assert not log.alive()


@pytest.mark.parametrize("program", [["rough"], ["desk", "stdio", "initialize"]], ids=["handshake", "2026"])
async def test_a_new_tool_is_found_and_the_prompt_stays_the_same(serve, log, program):
    source = serve(s=log.entry(*program))
    dispatcher = Dispatcher(source)
    schemas, before = dispatcher.schemas("anthropic"), source.current_tools()
    assert source.current_tools() is before
    await dispatcher.run(batch("mcp__s__grow"))
    await until(lambda: "sprout" in names(source))
    turn = await dispatcher.run(batch(("tool_search", {"query": "sprout"}), "mcp__s__sprout"))
    assert statuses(turn) == ["ok", "ok"] and "mcp__s__sprout" in turn.results[0].text
    assert dispatcher.schemas("anthropic") == schemas


async def test_a_refusal_is_an_error_and_keeps_the_session(serve, log):
    turn = await Dispatcher(serve(r=log.entry("rough"))).run(batch("mcp__r__refuse", "mcp__r__grow"))
    assert statuses(turn) == ["error", "ok"] and "not today" in turn.results[0].text
    assert log.count("start") == 1


async def test_a_crash_restarts_once_and_resends_no_write(serve, log):
    tools = {"crash": {"writes": "tickets"}, "file_ticket": {"writes": "tickets"}}
    dispatcher = Dispatcher(serve(desk=log.entry("desk", trust=True, tools=tools)), retries=2)
    reads = [("mcp__desk__meet", {"count": 2})] * 2
    turn = await dispatcher.run(batch("mcp__desk__crash", ("mcp__desk__file_ticket", {"title": "after"}), *reads))
    assert statuses(turn) == ["interrupted", "skipped", "ok", "ok"]
    assert all(words in turn.results[0].text for words in ("'desk'", "out of cheese", "may have taken effect"))
    assert [log.count(event) for event in ("start", "crash", "file_ticket")] == [2, 1, 0]


async def test_a_servers_tool_that_raises_cancelled_error_fails_alone(serve, log):
    dispatcher = Dispatcher(serve(desk=log.entry("desk")))
    turn = await dispatcher.run(batch("mcp__desk__give_up", ("mcp__desk__file_ticket", {"title": "after"})))
    assert statuses(turn) == ["error", "ok"] and log.count("file_ticket") == 1


async def test_progress_stop_and_timeouts_reach_the_server(serve, log):
    dispatcher = Dispatcher(serve(desk=log.entry("desk")))
    turn = dispatcher.start(batch("mcp__desk__hang"))
    async for event in turn:
        if isinstance(event, CallProgress):
            assert event.message == "halfway (1/2)"
            turn.stop()
    assert statuses(turn) == ["interrupted"]
    await log.shows("cancelled")

    turn = await dispatcher.derive(timeout=1).run(batch("mcp__desk__hang_writing", "mcp__desk__list_tickets"))
    assert statuses(turn) == ["interrupted", "skipped"] and turn.results[0].lingers
    await log.shows("cancelled", 2)
    assert log.count("start") == 1


async def test_a_server_that_hangs_on_two_reads_is_served_by_a_limit_of_one(serve, log):
    source = serve(free=log.entry("rough", timeout=1, startup_timeout=3), one=log.entry("rough", max_concurrency=1))
    dispatcher = Dispatcher(source)
    turn = await dispatcher.run(batch(*["mcp__free__slow"] * 2, *["mcp__one__slow"] * 2))
    assert statuses(turn) == ["error", "error", "ok", "ok"]
    assert "'free'" in turn.results[0].text and '"max_concurrency" to 1' in turn.results[0].text
    await until(lambda: any("stopped answering" in problem for problem in source.problems))
    assert statuses(await dispatcher.run(batch("mcp__free__one"))) == ["ok"]


async def test_a_tool_that_raises_cancelled_error_fails_alone(serve, log):
    @tool(read_only=True)
    async def gives_up() -> str:
        raise asyncio.CancelledError

    turn = await Dispatcher([gives_up, serve(r=log.entry("rough"))]).run(batch("gives_up", "mcp__r__grow"))
    assert statuses(turn) == ["error", "ok"]


async def test_keys_stay_out_of_a_servers_environment(serve, log, monkeypatch):
    for name in ("OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "GIVEN"):
        monkeypatch.setenv(name, f"secret-{name}")
    source = serve(desk=log.entry("desk", env={"TOKEN": "${GIVEN}"}))
    (result,) = (await Dispatcher(source).run(batch("mcp__desk__environment"))).results
    assert {name for name, value in json.loads(result.text).items() if value.startswith("secret-")} == {"TOKEN"}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def web_desk(log):
    """A port, and a function that starts desk.py on it in place of the one before."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = []

    def end():
        for process in processes:
            process.kill()
            process.wait()

    async def launch(transport, refused=""):
        end()
        command = [sys.executable, HERE / "desk.py", transport, refused, str(port)]
        processes.append(subprocess.Popen(command, env={"DESK_LOG": str(log.path)}, stderr=subprocess.DEVNULL))
        await until(lambda: listening(port))

    yield port, launch
    end()


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
async def test_http_through_a_restart(serve, log, web_desk, transport, path):
    port, launch = web_desk
    await launch(transport)
    source = serve(desk={"url": f"http://127.0.0.1:{port}/{path}"}, lost={"url": f"http://127.0.0.1:{port}/other"})
    dispatcher = Dispatcher(source)
    size = 2**21 if path == "mcp" else 10
    turn = await dispatcher.run(batch(*[("mcp__desk__meet", {"count": 3})] * 3, ("mcp__desk__big", {"size": size})))
    assert statuses(turn) == ["ok"] * 4
    assert len(source.problems) == 1 and "HTTP 404" in source.problems[0]
    assert statuses(await dispatcher.run(batch("mcp__desk__crash"))) == ["interrupted"]
    await until(lambda: not listening(port))
    await dispatcher.run(batch("mcp__desk__list_tickets"))
    (result,) = (await dispatcher.run(batch(("mcp__desk__file_ticket", {"title": "down"})))).results
    assert result.status == "error" and "Not run" in result.text
    await launch(transport)
    assert statuses(await dispatcher.run(batch(("mcp__desk__file_ticket", {"title": "up"})))) == ["ok"]
    assert [log.count("crash"), log.count("file_ticket")] == [1, 1]


async def test_a_forgotten_http_session_is_replaced(serve, log, web_desk):
    port, launch = web_desk
    await launch("streamable-http", "server/discover")
    dispatcher = Dispatcher(serve(desk={"url": f"http://127.0.0.1:{port}/mcp"}))
    file_ticket = batch(("mcp__desk__file_ticket", {"title": "again"}))
    assert statuses(await dispatcher.run(file_ticket)) == ["ok"]
    await launch("streamable-http", "server/discover")
    assert "no longer knows this session" in (await dispatcher.run(file_ticket)).results[0].text
    assert statuses(await dispatcher.run(file_ticket)) == ["ok"] and log.count("file_ticket") == 2


async def test_half_an_emoji_costs_no_session_and_no_wait(serve, log):
    source = serve(r=log.entry("rough"))
    turn = await Dispatcher(source, timeout=30).run(
        batch("mcp__r__slow", "mcp__r__three", ("mcp__r__two", {"a": "\ud83d"}))
    )
    assert statuses(turn)[::2] == ["ok", "error"]
    assert turn.results[1].text == "cut ?" or "undecodable" in turn.results[1].text  # Newer SDKs refuse it outright.
    assert log.count("start") == 1 and source.problems == []
