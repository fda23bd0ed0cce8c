"""Against the filesystem, git, time and everything servers of the MCP project."""

import os

import pytest

from abreast import Agent, Deny, Dispatcher, Image, mcp_servers, wire
from abreast.core.events import CallProgress
from abreast.testing import Say, ScriptedModel, Use, events, response
from tests.mcp.rig import Log, batch, entries, errand, make_repository, reference_servers, statuses

SLOW = "mcp__everything__trigger-long-running-operation"
CLIENTS = {
    "openai-chat": "gpt",
    "openai-responses": "gpt",
    "anthropic": "claude",
    "gemini": "gemini",
    "bedrock": "nova",
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def installed(repository):
    if not (servers := reference_servers(repository)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs the servers of .ci/setup.d/mcp.sh")
    return servers


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return Log(tmp_path_factory.mktemp("desk"))


@pytest.fixture(scope="module")
def servers(installed, desk):
    trusted = {name: entry | {"trust": True} for name, entry in installed.items()}
    with mcp_servers(trusted | {"desk": desk.entry("desk")}, allow="all") as source:
        assert source.problems == []
        yield source


async def converse(format, dispatcher, ask):
    """One turn of calls, whose history the strict server must accept."""
    with ScriptedModel([ask, "Filed."]) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.env.items():
            patch.setenv(name, value)
        await Agent(f"{format}:{CLIENTS[format]}", dispatcher).run("Read two files, check git, file a ticket.")
    assert not model.refusals and len(model.requests) == 2
    return model


@pytest.mark.parametrize("format", wire.FORMATS)
async def test_a_signed_batch_is_accepted_too(servers, repository, format):
    ask = Say(calls=[Use("tool_call", entries(*errand(repository)))], reasoning="All four at once.")
    model = await converse(format, Dispatcher(defer=servers), ask)
    text = "".join(result.text for result in model.requests[1].results)
    assert text.index("alpha") < text.index("beta") < text.index("a.txt") < text.index("Two files")


@pytest.mark.parametrize("format", wire.FORMATS)
async def test_the_errand_is_one_turn_that_each_provider_accepts(servers, repository, desk, format):
    dispatcher, filed = Dispatcher(defer=servers), desk.count("file_ticket")
    ask = Say("On it.", [Use("tool_call", entries(*errand(repository)), id="call_parent")])
    model = await converse(format, dispatcher, ask)
    assert desk.count("file_ticket") == filed + 1
    assert not [name for name in model.requests[0].tools if name.startswith("mcp__")]
    results = model.requests[1].results
    for result, words in zip(results, ("alpha", "beta", "a.txt", "Two files"), strict=True):
        assert words in result.text and not result.is_error

    ids = [result.id for result in results]
    assert ids[0] == "call_parent" and len(set(ids)) == 4
    for replay in (response(format, ask), events(format, ask)):
        turn = await dispatcher.run(replay)
        assert [call.id for call in turn.reply.calls] == ids
        assert [call.name for call in turn.reply.calls] == [name for name, _ in errand(repository)]


async def test_a_hook_blocks_the_write_while_the_reads_run(servers, repository, desk):
    filed = desk.count("file_ticket")
    dispatcher = Dispatcher(
        defer=servers, pre_tool_call=lambda call: Deny("no tickets") if "ticket" in call.name else None
    )
    turn = await dispatcher.run(batch(*errand(repository)))
    assert statuses(turn) == ["ok", "ok", "ok", "denied"] and desk.count("file_ticket") == filed


async def test_a_stop_sends_no_entry_that_had_not_started(servers, repository, desk):
    dispatcher, filed = Dispatcher(defer=servers), desk.count("file_ticket")
    write = ("mcp__fs__write_file", {"path": str(repository / "never.txt"), "content": "x"})
    turn = dispatcher.start(batch((SLOW, {"duration": 60, "steps": 600}), write, errand(repository)[3]))
    async for event in turn:
        if isinstance(event, CallProgress):
            turn.stop()
    assert statuses(turn) == ["interrupted", "skipped", "skipped"]
    after = await dispatcher.run(
        batch(("mcp__fs__list_directory", {"path": str(repository)}), "mcp__desk__list_tickets")
    )
    assert "never.txt" not in after.results[0].text and desk.count("file_ticket") == filed


async def test_five_slow_reads_are_in_the_server_together(servers):
    turn = Dispatcher(defer=servers).start(batch(*[(SLOW, {"duration": 60, "steps": 600})] * 5))
    heard = set()
    async for event in turn:
        if isinstance(event, CallProgress):
            heard.add(event.call.position)
        if len(heard) == 5:
            turn.stop()
    assert statuses(turn) == ["interrupted"] * 5


async def test_two_edits_of_one_file_run_in_order(servers, repository):
    path = str(repository / "edited.txt")
    edits = [("mcp__fs__edit_file", {"path": path, "edits": [{"oldText": a, "newText": b}]}) for a, b in ("12", "23")]
    calls = [
        ("mcp__fs__write_file", {"path": path, "content": "1"}),
        *edits,
        ("mcp__fs__read_text_file", {"path": path}),
    ]
    turn = await Dispatcher(defer=servers).run(batch(*calls))
    assert statuses(turn) == ["ok"] * 4 and turn.results[3].text == "3"


async def test_templates_order_only_the_calls_on_one_file(installed, repository, serve):
    tools = {"write_file": {"writes": "file:{path}"}, "read_text_file": {"reads": "file:{path}"}}
    dispatcher = Dispatcher(serve("writes", fs=installed["fs"] | {"tools": tools}))
    x, y = ({"path": str(repository / name)} for name in "xy")
    writes = [("mcp__fs__write_file", path | {"content": "new"}) for path in (x, y)]
    turn = await dispatcher.run(batch(*writes, ("mcp__fs__read_text_file", x)))
    assert [[wait.position for wait in turn.waits(n)] for n in range(3)] == [[], [], [0]]
    assert statuses(turn) == ["ok"] * 3 and turn.results[2].text == "new"


async def test_images_errors_and_chains_across_servers(servers, repository):
    turn = await Dispatcher(defer=servers).run(
        batch(
            "mcp__everything__get-tiny-image",
            ("mcp__fs__read_text_file", {"path": str(repository / "missing")}),
            ("mcp__time__get_current_time", {"timezone": "Asia/Tokyo"}),
            ("mcp__everything__echo", {"message": {"$from": 2, "path": "timezone"}}),
            ("mcp__everything__get-structured-content", {"location": "Chicago"}),
            ("mcp__everything__get-sum", {"a": {"$from": 4, "path": "humidity"}, "b": 0}),
            ("mcp__everything__echo", {"message": {"$from": 1}}),
            ("mcp__everything__echo", {"message": {"$from": 2, "path": "nowhere"}}),
            ("mcp__everything__echo", {"message": {"$from": 9}}),
            ("mcp__time__get_current_time", {"zone": "UTC"}),
        )
    )
    image, missing, _, echo, weather, total, *_, wrong = turn.results
    assert statuses(turn) == ["ok", "error", "ok", "ok", "ok", "ok", "skipped", "error", "error", "error"]
    assert isinstance(image.files[0], Image) and image.files[0].data.startswith(b"\x89PNG")
    assert "ENOENT" in missing.text and "Asia/Tokyo" in echo.text and str(weather.value["humidity"]) in total.text
    assert '"timezone"' in wrong.text


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("what changed in the working tree", "mcp__git__git_status"),
        ("rename a file", "mcp__fs__move_file"),
        ("current time in a time zone", "mcp__time__get_current_time"),
        ("open a support ticket", "mcp__desk__file_ticket"),
    ],
)
async def test_search_finds_their_tools(servers, query, name):
    turn = await Dispatcher(defer=servers).run(batch(("tool_search", {"query": query})))
    assert name in turn.results[0].text.partition("\n")[0]


@pytest.mark.parametrize("format", wire.FORMATS)
def test_their_schemas_can_be_listed_in_each_format(servers, format):
    assert "mcp__git__git_status" in str(Dispatcher(servers).schemas(format))
