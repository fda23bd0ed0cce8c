"""What overlaps, and what runs unasked."""

import pytest

from abreast import Dispatcher
from abreast.core.events import CallStarted
from abreast.testing import Use, events
from abreast.tools.mcp.config import parse_server
from abreast.tools.mcp.policy import policy_of
from tests.mcp.rig import batch, statuses

PARALLEL = "supports_parallel_tool_calls"


def policy(settings, hint, allow="reads"):
    return policy_of(parse_server("s", {"command": "x"} | settings, "/"), "t", ["path"], hint, allow)


@pytest.mark.parametrize(
    ("settings", "hint", "access", "safe", "unasked_from"),
    [
        ({}, True, "read", False, "all"),
        ({}, None, "barrier", False, "all"),
        ({"trust": True}, True, "read", True, "reads"),
        ({"trust": True}, False, "barrier", False, "all"),
        ({PARALLEL: True}, None, "read", False, "all"),
        ({PARALLEL: True, "trust": True}, False, "read", False, "all"),
        ({PARALLEL: False}, True, "barrier", False, "all"),
        ({"tools": {"t": {"read_only": True}}}, None, "read", True, "reads"),
        ({"tools": {"t": {"reads": "file:{path}"}}}, False, "read", True, "reads"),
        ({"tools": {"t": {"read_only": False}}, "trust": True}, True, "barrier", False, "all"),
        ({"tools": {"t": {"writes": "file:{path}"}}, PARALLEL: True, "trust": True}, True, "write", False, "writes"),
    ],
)
def test_effects_and_permission(settings, hint, access, safe, unasked_from):
    effects = policy(settings, hint).effects({"path": "/a"})
    assert (effects.access, effects.safe) == (access, safe)
    levels = ["reads", "writes", "all"]
    assert [level for level in levels if not policy(settings, hint, level).ask] == levels[levels.index(unasked_from) :]


def test_a_relative_path_may_be_any_file():
    effects = policy({"tools": {"t": {"writes": "file:{path}"}}}, None).effects
    assert [effects({"path": path}).writes for path in ("/a/b", "b")] == [("file:/a/b",), ("file:/",)]


async def test_a_hint_earns_only_overlap(serve, log):
    source = serve("reads", hinted=log.entry("rough"), trusted=log.entry("rough", trust=True))
    turn = await Dispatcher(source).run(batch("mcp__hinted__one", "mcp__trusted__one", "mcp__trusted__grow"))
    assert statuses(turn) == ["denied", "ok", "denied"]
    assert '"trust": true' in turn.results[0].text and "--allow all" in turn.results[2].text
    assert f"--allow-tool {turn.results[2].name}," in turn.results[2].text

    dispatcher = Dispatcher(source, allow_tools=["mcp__hinted__two"])
    link = {"after": {"$from": 0}}
    turn = await dispatcher.run(batch("mcp__trusted__one", ("mcp__hinted__two", link), ("mcp__trusted__two", link)))
    assert statuses(turn) == ["ok", "error", "ok"] and "trust" in turn.results[1].text

    order = []
    stream = events("anthropic", [Use("mcp__trusted__two"), Use("mcp__hinted__two"), Use("mcp__trusted__one")])
    await dispatcher.run(
        stream, on_event=lambda e: order.append(e.call.name if isinstance(e, CallStarted) else type(e).__name__)
    )
    assert order.index("mcp__trusted__two") < order.index("Replied") < order.index("mcp__hinted__two")


@pytest.mark.parametrize(("trust", "tries"), [(False, 1), (True, 2)])
async def test_only_a_declared_read_is_retried(serve, log, trust, tries):
    turn = await Dispatcher(serve(desk=log.entry("desk", trust=trust, timeout=1)), retries=1).run(
        batch("mcp__desk__hang")
    )
    assert statuses(turn) == ["error"]
    await log.shows("cancelled", tries)
    assert log.count("hang") == tries


async def test_the_parallel_setting_lets_unmarked_calls_overlap(serve, log):
    dispatcher = Dispatcher(serve(desk=log.entry("desk", **{PARALLEL: True})), timeout=30)
    assert statuses(await dispatcher.run(batch(*[("mcp__desk__meet_unmarked", {"count": 3})] * 3))) == ["ok"] * 3


async def test_even_trusted_reads_take_turns_with_the_setting_off(serve, log):
    source = serve("reads", r=log.entry("rough", trust=True, **{PARALLEL: False}))
    assert statuses(await Dispatcher(source, timeout=10).run(batch(*["mcp__r__slow"] * 2))) == ["ok"] * 2


async def test_a_stop_sends_no_call_that_waits_for_the_servers_limit(serve, log):
    dispatcher = Dispatcher(serve(desk=log.entry("desk", max_concurrency=1)))
    turn = dispatcher.start(batch("mcp__desk__hang", "mcp__desk__hang", "mcp__desk__list_tickets"))
    await log.shows("hang")
    turn.stop()
    assert statuses(await turn) == ["interrupted", "skipped", "skipped"]
    assert statuses(await dispatcher.run(batch("mcp__desk__list_tickets"))) == ["ok"] and log.count("hang") == 1
