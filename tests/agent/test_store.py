import asyncio
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from abreast import AbreastError, Agent, Dispatcher, Image, tool
from abreast.agent import Limits, Model, Store, StoreError
from abreast.core.calls import Ask, Output, Usage
from abreast.core.events import CallFinished, CallStarted, Replied
from abreast.testing import Say, ScriptedModel, Use
from tests.agent.desk import Desk, get, put, serving


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "runs #1?.db"


def snapshot(path):
    """A copy of the store as a crash at this moment would leave it."""
    copy = path.with_name("crashed.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


async def crash(agent, when, task="Go", **options):
    """Run to the end, and give the id and the store as they were at the first event that `when` accepts."""
    copies = []

    def listener(event):
        if not copies and when(event):
            copies.append(snapshot(agent.store.path))
            active.stop()

    active = agent.start(task, on_event=listener, **options)
    return (await active).id, copies[0]


async def test_a_run_reads_back_as_it_was(format, path):
    with serving([Say("Hm", [get("a"), put("bad")], reasoning="so"), "ok"], format, store=path) as (agent, _, _):
        run = await agent.run("Go", meta={"mine": 1})
    with Store(path) as store:
        stored, (summary,) = store.load(run.id[:5]), store.runs()
    assert stored.as_json() == summary.as_json() == run.as_json()
    assert (stored.messages, stored.system, stored.tools, stored.meta) == (
        run.messages,
        run.system,
        run.tools,
        run.meta,
    )
    ((call, result),) = stored.failures
    assert (call.arguments, call.effects.writes, result.text) == (
        {"key": "bad"},
        ("keys/bad",),
        run.failures[0][1].text,
    )
    assert 0 < stored.turns[0].model_seconds <= result.started + 1e-3
    assert stored.turns[0].model_seconds == pytest.approx(run.turns[0].model_seconds, abs=1e-4)
    assert result.started == pytest.approx(run.failures[0][1].started, abs=1e-4)
    assert stored.seconds_saved == pytest.approx(run.seconds_saved, abs=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="has no such modes")
async def test_the_files_are_private_and_reading_makes_none(path):
    assert Store(path).runs() == []
    with pytest.raises(AbreastError, match="does not exist"):
        Store(path).load("abc")
    assert not path.parent.exists()
    with serving(["ok"], store=path) as (agent, _, _):
        await agent.run("Go")
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
        agent.store.close()
    assert list(path.parent.iterdir()) == [path]


async def test_resume_keeps_repeats_reports_and_runs(format, path):
    @tool(reads="slow")
    async def slow():
        await release.wait()
        return "slow at last"

    @tool(reads="picture")
    async def look():
        return Image(b"\x89PNG")

    release, desk = asyncio.Event(), Desk()
    calls = [Use("look"), Use("slow"), put("a"), put("hang"), put("hang"), get("hang"), put("z")]
    with ScriptedModel([Say("", calls, reasoning="hm"), "ok"]) as server:
        tools = Dispatcher([slow, look, desk.get, desk.put], max_concurrency=2)
        agent = Agent(f"{format}:m", tools, base_url=server.url, store=path, system="Old")
        id, crashed = await crash(agent, lambda e: isinstance(e, CallStarted) and e.call.arguments == {"key": "hang"})
        assert Store(crashed).runs()[0].status == "crashed"
        release.set()
        later = Desk()
        tools = [slow, look, later.get, later.put, tool(lambda: 0, name="new")]
        run = await Agent(f"{format}:m", tools, base_url=server.url, store=crashed, system="New").resume(id)
    statuses = [result.status for _, result in run.turns[0].outcomes]
    assert statuses == ["ok", "ok", "ok", "interrupted", "skipped", "ok", "ok"]
    assert (later.writes, run.output, server.refusals) == (["z"], "ok", [])
    first, last = server.requests
    assert (last.system, last.tools, b"iVBORw" in last.raw) == (first.system, first.tools, True)


@pytest.mark.parametrize("cut", [Say("", [put("a"), put("b")], end="length"), Say("", [Use("wipe", '{"only": "a')])])
async def test_resume_runs_nothing_that_was_cut_off(cut, path):
    wiped = []

    @tool(writes="keys")
    def wipe(only: str = "everything"):
        wiped.append(only)

    desk = Desk()
    with ScriptedModel([cut, "ok"]) as server:
        agent = Agent("openai-chat:m", [wipe, desk.put], base_url=server.url, store=path)
        id, crashed = await crash(agent, lambda event: isinstance(event, Replied))
        run = await Agent(agent.model, agent.dispatcher, store=crashed).resume(id)
    assert (wiped, desk.writes, run.output) == ([], [], "ok")
    assert "cut off" in server.requests[1].results[-1].text


async def test_resume_inside_a_batch(format, path):
    entries = [{"name": "put", "arguments": {"key": key}} for key in "aab"]
    chained = [{"name": "get", "arguments": {"key": "a"}}, {"name": "get", "arguments": {"key": {"$from": 0}}}]
    calls = [Use("tool_call", {"calls": chained + entries}), Use("tool_call", {"calls": entries[2:] * 2})]
    desk, later = Desk(), Desk()
    with ScriptedModel([calls, "ok"]) as server:
        agent = Agent(f"{format}:m", desk.dispatcher(chains=True, max_concurrency=1), base_url=server.url, store=path)
        id, crashed = await crash(agent, lambda event: isinstance(event, CallFinished) and event.call.position == 2)
        with pytest.raises(AbreastError, match="max_batch"):
            await Agent(agent.model, later.dispatcher(chains=True, max_batch=2), store=crashed).resume(id)
        run = await Agent(agent.model, later.dispatcher(chains=True), store=crashed).resume(id)
    assert (sorted(desk.writes + later.writes), run.failures, server.refusals) == (list("aabbb"), [], [])


@tool(reads="index")
async def find():
    return Output("One key.", value={"key": "found"})


async def test_a_resumed_chain_selects_from_the_value_and_not_the_text(path):
    entries = [{"name": "find"}, {"name": "get", "arguments": {"key": {"$from": 0, "path": "key"}}}]
    desk = Desk()
    with ScriptedModel([[put("a"), Use("tool_call", {"calls": entries})], "ok"]) as server:
        tools = Dispatcher([find, desk.get, desk.put], chains=True, max_concurrency=1)
        agent = Agent("openai-chat:m", tools, base_url=server.url, store=path)
        id, crashed = await crash(agent, lambda event: isinstance(event, CallStarted) and event.call.name == "get")
        await Agent(agent.model, tools, store=crashed).resume(id)
    assert desk.reads == ["found"]


async def test_a_store_of_format_1_is_read_and_resumed(tmp_path):
    sql((Path(__file__).with_name("stores") / "format_1.sql").read_text("utf-8"))(tmp_path / "old.db")
    store, desk = Store(tmp_path / "old.db"), Desk()
    crashed, done = store.runs()
    assert (done.task, done.status, done.output, done.meta) == ("Greet", "done", "Hello é.", {"mine": 1})
    assert (crashed.status, crashed.usage, crashed.cost) == ("crashed", Usage(500, 40, 40), pytest.approx(0.00058))
    old = store.load(crashed.id)
    assert [step.kind for step in old.steps] == ["user", "reply", "reply", "expense", "compaction", "reply"]
    (_, picture), (refused, _), (_, masked) = old.turns[0].outcomes
    assert (picture.files, refused.ask) == ((Image(b"\x89PNG"),), Ask("it writes vault", "--allow-tool rob"))
    assert masked.text == "value of [key 863cf23a]"

    with ScriptedModel(lambda request: "ok") as server:
        model = Model("openai-chat:m", base_url=server.url, api_key="sk-made-up-for-the-test")
        run = await Agent(model, Dispatcher([find, desk.get, desk.put], chains=True), store=store).resume(old.id)
    statuses = [result.status for _, result in run.turns[2].outcomes]
    assert statuses == ["ok", "interrupted", "skipped", "ok", "ok", "ok"]
    assert (desk.reads, desk.writes, run.output, server.refusals) == (["found"], ["z"], "ok", [])
    assert run.turns[0].results[2].text == "value of sk-made-up-for-the-test"
    assert (server.requests[0].system, "Notes." in server.requests[0].user_texts[0]) == ("Be brief.", True)


async def test_a_key_that_a_run_quotes_is_not_stored_and_comes_back_only_with_the_key(format, path, monkeypatch):
    key = "sk-the-key-in-a-dotenv-file"
    script = [get(key), put(key), f"It is {key}", "ok"]
    with serving(script, format, store=path) as (agent, server, desk):
        monkeypatch.setenv(variable := agent.model.provider.key_variables[:2][-1], key)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        id, crashed = await crash(agent, lambda e: isinstance(e, Replied) and "put" in str(e.calls), f"Is it {key}?")
        without = shutil.copy(crashed, path.with_name("without.db"))
        run = await Agent(agent.model, agent.dispatcher, store=crashed).resume(id)
        assert (desk.writes, run.task, run.output) == ([key], f"Is it {key}?", f"It is {key}")
        assert server.requests[2].history[:3] == server.requests[1].history
        assert not any(key.encode() in file.read_bytes() for file in path.parent.iterdir() if file.suffix != ".lock")
        monkeypatch.setenv(variable, "another key")
        run = await Agent(agent.model, agent.dispatcher, store=without).resume(id)
    assert (desk.writes, [result.status for _, result in run.failures]) == ([key], ["skipped"])


async def test_a_crash_keeps_the_settings_that_the_run_was_last_resumed_with(path):
    with serving(["hi", put("a")], store=path) as (agent, server, desk):
        run = await agent.run("Go", meta={"allow": "all"})
        other = Agent("openai-chat:other", desk.dispatcher(), base_url=server.url, store=path)
        id, crashed = await crash(other, lambda e: isinstance(e, Replied), resume=run.id, meta={"allow": "reads"})
    stored = Store(crashed).load(id)
    assert (stored.model, stored.meta, stored.output) == ("openai-chat:other", {"allow": "reads"}, None)


async def test_resume_without_the_tool_or_in_another_format_is_refused(path):
    with serving([put("a"), "ok"], store=path) as (agent, server, desk):
        id, crashed = await crash(agent, lambda event: isinstance(event, Replied))
        with pytest.raises(AbreastError, match="call to put to finish"):
            await Agent(agent.model, [desk.get], store=crashed).resume(id)
        with pytest.raises(AbreastError, match="openai-chat format"):
            await Agent("anthropic:m", desk.dispatcher(), base_url=server.url, store=crashed).resume(id)
        run = await Agent("openai-chat:other", desk.dispatcher(), base_url=server.url, store=crashed).resume(id, "Hi")
    assert (desk.writes, run.model, server.requests[-1].user_text) == (["a"], "openai-chat:other", "Hi")


async def test_a_run_has_one_driver(path):
    with serving([put("hang"), "ok"], store=path) as (agent, _, desk):
        active = agent.start("Go")
        await desk.hanging.wait()
        other = Agent(agent.model, agent.dispatcher, store=path)
        assert other.store.runs()[0].status == "running"
        for rival in (agent, other):
            with pytest.raises(StoreError, match="already running"):
                await rival.resume(active.run.id)
        claim = "import sys; from abreast.agent import Store; Store(sys.argv[1]).claim(sys.argv[2])"
        process = subprocess.run([sys.executable, "-c", claim, path, active.run.id], capture_output=True, text=True)
        assert "already running" in process.stderr
        active.stop()
        await active
        assert (await other.resume(active.run.id)).output == "ok"


async def test_a_store_that_locks_in_mid_run_starts_no_side_effect(path):
    def lock(event):
        if isinstance(event, Replied) and not rival.in_transaction:
            rival.execute("BEGIN IMMEDIATE")

    with serving(["hi", put("a"), "ok"], store=Store(path, patience=0.01)) as (agent, _, desk):
        run = await agent.run("Go")
        with closing(sqlite3.connect(path, isolation_level=None)) as rival:
            with pytest.raises(StoreError, match="locked by another program"):
                await agent.resume(run, "Write", on_event=lock)
            with pytest.raises(StoreError, match="locked by another program"):
                await agent.run("Another")
        assert desk.writes == []
        assert ((await agent.resume(run.id)).output, desk.writes) == ("ok", ["a"])


def sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_text("name,age\n" * 200), "damaged or is not a store"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (sql("UPDATE log SET data = '{]'"), "damaged"),
        (sql("UPDATE runs SET summary = '[]'"), "damaged"),
        (sql("DELETE FROM log"), "damaged"),
        (sql("DELETE FROM log WHERE kind = 'begun'"), "damaged"),
        (sql("PRAGMA user_version = 2"), "has format 2, and this abreast reads 1"),
        (sql("PRAGMA application_id = 0"), "another program's database"),
        (lambda path: (path.unlink(), path.mkdir()), "cannot be used"),
    ],
)
async def test_a_damaged_store_is_named_and_left_alone(damage, words, path):
    with serving([put("a")], store=path, limits=Limits(turns=1)) as (agent, _, _):
        run = await agent.run("Go")
        agent.store.close()
        damage(path)
        before = path.is_file() and path.read_bytes()
        with pytest.raises(StoreError, match=words):
            await agent.resume(run.id)
        agent.store.close()
    assert before == (path.is_file() and path.read_bytes())


async def test_an_unknown_id_and_a_moved_store(path):
    with serving(["ok"], store=path) as (agent, _, _):
        run = await agent.run("Go")
        agent.store.close()
    moved = Store(shutil.move(path, path.with_name("moved.db")))
    assert moved.load(run.id).output == "ok"
    for id in ("zzz", "", "%", "\udc80"):
        with pytest.raises(AbreastError, match="There is no run"):
            moved.load(id)


async def test_many_runs_share_a_store(path):
    with serving(lambda r: r.user_text if r.turn else put(r.user_text), store=path) as (agent, _, _):
        await asyncio.gather(*(agent.run(f"task {number}") for number in range(20)))
    summaries = Store(path).runs()
    assert [summary.output for summary in summaries] == [f"task {number}" for number in reversed(range(20))]
    assert all(Store(path).load(s.id).turns[0].results[0].text == f"wrote {s.task}" for s in summaries)
