"""Tool search, what deferral saves, calls through the bridge and the gateway, and a chained turn.

The parts on real servers need MCP_TEST_SERVERS, from .ci/setup.d/mcp.sh. The others need ../shared.
"""

import asyncio
import json
import statistics
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from abreast import Agent, Call, Dispatcher, mcp_servers, wire
from abreast.dispatch.search import ToolIndex
from abreast.testing import Say, ScriptedModel, Use
from bench.harness import figure, heading, median_of, save, timed
from tests.mcp import airline
from tests.mcp.catalog import catalog_queries, catalog_tools, fresh_queries, hit_rate
from tests.mcp.rig import batch, make_repository, reference_servers, statuses

SHARED = Path(__file__).resolve().parents[2] / "shared"
SLOW = ("trigger-long-running-operation", {"duration": 0.5, "steps": 1})
# The airline log holds no times, so these are assumed. Real model turns take several times longer.
MODEL_SECONDS, LOOKUP_SECONDS = 0.5, 0.1


def search():
    heading("Search over the catalog")
    tuning, held_out = catalog_queries(SHARED)
    queries = tuning + held_out
    ToolIndex(catalog_tools(SHARED)[:1]).search("load the libraries")
    for copies in (1, 10):
        tools = catalog_tools(SHARED, copies)
        with timed() as building:
            index = ToolIndex(tools)
            index.search("build the index")
        if copies == 1:
            sets = {"all": queries, "tuning": tuning, "held-out": held_out, "fresh": fresh_queries(SHARED)}
            for name, rows in sets.items():
                figure(
                    f"in the top five, {name} queries ({len(rows):,})", 100 * hit_rate(index, rows), "%", at_least=87
                )
        with timed() as searching:
            hit_rate(index, queries)
        figure(f"a query, {len(tools):,} tools", 1000 * searching.cpu / len(queries), "ms", at_most=1)
        figure(f"building the index once, {len(tools):,} tools", building.cpu, "s")


def tokens_saved(label, tools, queries):
    heading(f"Prompt tokens, at four characters each: {label}")
    dispatcher = Dispatcher(defer=tools)
    listed = wire.schemas("openai-chat", [(t.name.replace(".", "_"), t.description, t.parameters) for t in tools])
    full, deferred = (
        len(json.dumps(s, separators=(",", ":"))) / 4 for s in (listed, dispatcher.schemas("openai-chat"))
    )
    turns = [dispatcher.run_sync([Call("1", "tool_search", {"query": query})]) for query in queries]
    found = statistics.mean(len(turn.results[0].text) / 4 for turn in turns)
    figure(f"all {len(tools):,} schemas", full, "tokens")
    figure("deferred", deferred, "tokens")
    figure("what one search adds to the history", found, "tokens")
    figure("saved in each request after one search", 100 * (1 - (deferred + found) / full), "%")


def time_batch(name, dispatcher, calls, **target):
    turns = []
    timing = median_of(5, lambda: turns.append(dispatcher.run_sync(batch(*calls))))
    failed = any(set(statuses(turn)) != {"ok"} for turn in turns)
    figure(name, timing.wall, "s", wrong="a call failed" * failed, **target)


async def echo_costs(entry, dispatcher):
    async def cost(call):
        await call()
        with timed() as timing:
            for _ in range(200):
                await call()
        return 1000 * timing.wall / 200

    hello = {"message": "hello"}
    with tempfile.TemporaryFile("w") as quiet:
        async with Client(stdio_client(StdioServerParameters(**entry), quiet)) as client:
            figure("an echo on the bare SDK", await cost(lambda: client.call_tool("echo", hello)), "ms")
    figure("an echo as a whole turn", await cost(lambda: dispatcher.run(batch(("mcp__everything__echo", hello)))), "ms")


def real_servers(folder):
    heading("The filesystem, git, time and everything servers")
    entries = reference_servers(make_repository(folder))
    if not entries:
        print("  skipped: source .ci/setup.d/mcp.sh first")
        return
    servers = mcp_servers(entries, allow="all")
    with timed() as starting:
        servers.current_tools()
    with servers:
        figure("starting all four", starting.wall, "s", wrong="; ".join(servers.problems))
        dispatcher = Dispatcher(defer=servers)
        reads = [(f"mcp__everything__{SLOW[0]}", SLOW[1])] * 5
        time_batch("five 0.5 s reads through the bridge", dispatcher, reads, at_most=0.55)
        asyncio.run(echo_costs(entries["everything"], dispatcher))

        (folder / "mcp.json").write_text(json.dumps({"everything": entries["everything"] | {"trust": True}}))
        hub = {"command": sys.executable, "args": ["-m", "abreast", "serve", "--mcp", "mcp.json"], "trust": True}
        with mcp_servers({"hub": hub}, root=folder) as connector:
            relayed = [(f"mcp__hub__{name}", arguments) for name, arguments in reads]
            time_batch("the same through a connector", Dispatcher(defer=connector), relayed, at_most=0.55)
        tokens_saved("those servers", list(servers), ["read a file", "git status", "current time"])


def chain():
    heading(f"An airline log's lookups, assuming {MODEL_SECONDS} s a model turn and {LOOKUP_SECONDS} s a lookup")
    lookups = airline.recorded_lookups(SHARED)
    scripts = {
        "turn by turn": [Use(name, arguments) for name, arguments, _ in lookups],
        "chained": [Use("tool_call", airline.chain(lookups))],
    }
    for label, uses in scripts.items():
        asked = []
        with ScriptedModel([*(Say(calls=[use], delay=MODEL_SECONDS) for use in uses), "Done."]) as model:
            tools = airline.stand_ins(lookups, asked, LOOKUP_SECONDS)
            Agent("openai-chat:scripted", tools, base_url=model.url).run_sync("Downgrade my flights to economy.")
        wrong = "other lookups than the log's" * (asked != [lookup[:2] for lookup in lookups])
        figure(f"{label}: model turns for {len(asked)} lookups", len(model.requests) - 1, wrong=wrong)
        figure(f"{label}: time", model.requests[-1].received - model.requests[0].received, "s", wrong=wrong)
        figure(f"{label}: sent to the model", sum(len(request.raw) for request in model.requests) / 4, "tokens")


def main():
    with tempfile.TemporaryDirectory() as folder:
        real_servers(Path(folder).resolve())
    if (SHARED / "corpus").is_dir():
        search()
        queries = [row["query"] for row in catalog_queries(SHARED)[1][::20]]
        tokens_saved("the catalog", catalog_tools(SHARED), queries)
        chain()
    else:
        print("\nThe search and the chain are skipped: they need the outside data in ../shared")
    save("mcp")


if __name__ == "__main__":
    main()
