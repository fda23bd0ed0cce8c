import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from mcp import Client, StdioServerParameters

from abreast import Deny, Dispatcher, Image, mcp_servers, tool
from abreast.core.errors import InputError
from abreast.gateway import gateway, serve_http
from abreast.gateway.transports import check_address
from tests.mcp import shop
from tests.mcp.rig import HERE, batch, entries, statuses, until

SERVE = [sys.executable, "-m", "abreast", "serve"]
TOOLS = [shop.get_order, shop.set_order, shop.label, shop.wait]
TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def fresh_shop():
    shop.orders.update({"1": "paid", "2": "paid"})
    shop.waits.clear()


def order(number, state=None, prefix=""):
    if state is None:
        return f"{prefix}get_order", {"order_id": number}
    return f"{prefix}set_order", {"order_id": number, "state": state}


@asynccontextmanager
async def over_http(dispatcher, **options):
    """Gives the URL, and the list of the tool calls that reach it."""
    server, requests = gateway(dispatcher), []

    async def record(context, call_next):
        if context.method == "tools/call" and context.params["name"] == "tool_call":
            requests.append([entry["name"] for entry in context.params["arguments"]["calls"]])
        return await call_next(context)

    server.middleware.append(record)
    url = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(serve_http(server, 0, on_ready=url.set_result, **options))
    try:
        yield await url, requests
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_host_gets_search_batches_chains_and_budgets_over_stdio(tmp_path, log, mode):
    arguments = [*SERVE[1:], "--tools", str(HERE / "shop.py"), "--mcp", "mcp.json"]
    itself = {"command": sys.executable, "args": arguments}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"r": log.entry("rough", trust=True), "me": itself}}))
    env = {name: value for name, value in os.environ.items() if name.startswith("XDG_")}
    async with Client(StdioServerParameters(**itself, cwd=tmp_path, env=env), mode=mode) as host:

        async def call(name, arguments):
            return (await host.call_tool(name, arguments)).content[0].text

        listed = {tool.name: bool(tool.annotations) for tool in (await host.list_tools()).tools}
        assert listed == {"tool_search": True, "tool_call": False, "read_output": True}
        assert "mcp__r__*" in host.instructions and "mcp__me__" not in host.instructions
        assert '"name":"get_order"' in (await call("tool_search", {"query": "state of an order"})).replace(" ", "")

        each = {"name": "get_order", "for_each": {"$from": 1, "path": "orders"}, "arguments": order({"$item": "@"})[1]}
        text = await call("tool_call", entries(order("2", "sent"), "get_customer", each, "mcp__r__one", "mcp__r__grow"))
        assert text.startswith("5 calls: 4 ok, 1 denied") and re.search('(?s)"paid".*"sent".*--allow all', text)

        result = await host.call_tool("tool_call", entries(("label", {"size": 100_000})))
        assert len(result.content[0].text) <= 40_000 and result.content[1].type == "image"
        handle = re.search(r"handle\W+([\w-]+)", result.content[0].text)[1]
        assert "xxxx" in await call("read_output", {"handle": handle})

        assert (await host.call_tool("tool_call", {"calls": "get_order"})).is_error

        heard = asyncio.Event()

        async def progress(done, total, message):
            assert message == "wait: waiting"
            heard.set()

        waiting = asyncio.create_task(host.call_tool("tool_call", entries("wait"), progress_callback=progress))
        await heard.wait()
        waiting.cancel()
        while "given up" not in await call("tool_call", entries("list_waits")):
            await asyncio.sleep(0.01)
    assert log.count("start") == 1 and not log.alive()


@pytest.mark.parametrize("transport", [[], ["--port", "0"]], ids=["stdio", "http"])
async def test_sigterm_ends_the_gateway_and_its_servers(tmp_path, log, transport):
    (tmp_path / "mcp.json").write_text(json.dumps({"r": log.entry("rough")}))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SERVE, "--mcp", "mcp.json", *transport], cwd=tmp_path, text=True, **pipes) as process:
        try:
            assert re.search(r"serving on (stdio|http://127.0.0.1:\d+/mcp)", process.stderr.readline())
            await log.shows("start")
            process.terminate()
            process.wait(30)
        finally:
            process.kill()
        assert process.stdout.read() + process.stderr.read() == ""
    assert not log.alive()


async def test_a_host_is_greeted_while_a_server_hangs(tmp_path, log):
    (tmp_path / "mcp.json").write_text(json.dumps({"stuck": log.entry("rough", "meets", startup_timeout=3000)}))
    env = {name: value for name, value in os.environ.items() if name.startswith("XDG_")}
    arguments = [*SERVE[1:], "--mcp", "mcp.json", "--allow-tool", "mcp__stuck__one"]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path, env=env)) as host:
        assert len((await host.list_tools()).tools) == 3 and "mcp__stuck__*" in host.instructions
        calling = asyncio.create_task(host.call_tool("tool_call", entries("mcp__stuck__one")))
        await log.shows("start")
        with log.path.open("a") as file:  # What it is waiting for.
            file.write(f'{{"event": "start", "pid": {os.getpid()}}}\n' * 2)
        assert (await calling).content[0].text == "one"


async def test_one_hosts_simultaneous_requests_keep_their_order():
    began, release, done = asyncio.Event(), asyncio.Event(), []

    @tool(read_only=True)
    async def look(hold: bool) -> None:
        if hold:
            began.set()
            await release.wait()
        done.append(f"look {hold}")

    async def edit() -> None:
        done.append("edit")

    async with over_http(Dispatcher([look, edit])) as (url, requests), Client(url, mode="legacy") as host:
        first = asyncio.create_task(host.call_tool("tool_call", entries(("look", {"hold": True}))))
        await began.wait()
        await host.call_tool("tool_call", entries(("look", {"hold": False})))
        second = asyncio.create_task(host.call_tool("tool_call", entries("edit")))
        await until(lambda: len(requests) == 3)
        assert not (await host.call_tool("tool_search", {"query": "edit"})).is_error
        release.set()
        await asyncio.gather(first, second)
    assert done == ["look False", "look True", "edit"]


def test_nothing_to_serve(tmp_path):
    done = subprocess.run(SERVE, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "nothing to serve" in done.stderr


@pytest.mark.parametrize(
    ("host", "port", "token", "cause"),
    [
        ("0.0.0.0", 1, None, "ABREAST_GATEWAY_TOKEN"),
        ("", 1, None, "IP address"),
        ("::1", 1, "short", "guess"),
        ("::1", 10**5, None, "no port"),
    ],
)
def test_an_unsafe_address_is_refused(host, port, token, cause):
    with pytest.raises(InputError, match=cause):
        check_address(host, port, token)


async def test_web_pages_and_a_taken_port_are_refused():
    async with over_http(Dispatcher(TOOLS)) as (url, requests), httpx2.AsyncClient(trust_env=False) as http:
        body = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "tool_call", "arguments": entries()},
        }
        for version in ("2025-11-25", "2026-07-28"):
            for header, status in (({"Origin": "http://page.test"}, 403), ({"Host": "page.test"}, 421)):
                headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version, **header}
                assert (await http.post(url, json=body, headers=headers)).status_code == status
        assert requests == []
        with pytest.raises(InputError, match="Cannot listen"):
            await serve_http(gateway(Dispatcher(TOOLS)), httpx2.URL(url).port)


async def test_a_token_is_needed_once_it_is_set():
    async with over_http(Dispatcher(TOOLS), token=TOKEN) as (url, _):
        servers = {"with": {"url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}, "without": {"url": url}}
        async with mcp_servers(servers) as source:
            assert [tool.name for tool in source] == [f"mcp__with__{tool.name}" for tool in TOOLS]
            assert len(source.problems) == 1 and "'without'" in source.problems[0] and "401" in source.problems[0]


async def test_a_batch_goes_to_a_connector_as_one_request():
    async with over_http(Dispatcher(TOOLS)) as (url, requests), mcp_servers({"hub": {"url": url}}, allow="all") as hub:
        at = "mcp__hub__"
        dispatcher = Dispatcher(
            hub, pre_tool_call=lambda call: Deny("not 2") if "2" in call.arguments.values() else None
        )
        calls = [order("1", None, at), order("1", "sent", at), order("2", None, at), (f"{at}label", {"size": "big"})]
        turn = await dispatcher.run(batch(*calls, order("1", None, at), (f"{at}label", {"size": 100_000})))
        assert requests == [["get_order", "set_order", "get_order", "label"]]
        assert statuses(turn) == ["ok", "ok", "denied", "error", "ok", "ok"]
        assert [turn.results[n].text for n in (0, 4)] == ["paid", "sent"] and turn.results[5].files == (Image(b"png"),)

        handle = re.search(r"handle\W+([\w-]+)", turn.results[5].text)[1]
        assert statuses(await dispatcher.run(batch(("read_output", {"handle": handle})))) == ["ok"]

        turn = await dispatcher.run(batch(order("1", "", at), order("1", "lost", at)))
        assert statuses(turn) == ["error", "skipped"] and shop.orders["1"] == "sent"

        turn = dispatcher.start(batch(f"{at}wait", order("1", None, at)))
        async for event in turn:
            if getattr(event, "message", "") == "wait: waiting":
                turn.stop()
        await until(lambda: shop.waits)


async def test_a_write_that_is_denied_here_skips_its_dependents_there():
    async with over_http(Dispatcher(TOOLS)) as (url, requests), mcp_servers({"h": {"url": url, "trust": True}}) as hub:
        dispatcher = Dispatcher(hub, approve=lambda call: call.arguments["state"] == "second")
        turn = await dispatcher.run(batch(*(order("1", state, "mcp__h__") for state in ("first", "second", None))))
        assert statuses(turn) == ["denied", "skipped", "ok"] and requests == [["get_order"]]


async def test_a_gateway_does_not_vouch_for_a_mere_hint(log):
    servers = {"hinted": log.entry("rough"), "trusted": log.entry("rough", trust=True)}
    async with (
        mcp_servers(servers, allow="all") as behind,
        over_http(Dispatcher(behind)) as (url, _),
        mcp_servers({"hub": {"url": url, "trust": True}}) as hub,
    ):
        turn = await Dispatcher(hub).run(batch(*(f"mcp__hub__mcp__{name}__one" for name in servers)))
    assert statuses(turn) == ["denied", "ok"]
