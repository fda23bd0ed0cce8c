"""One suite, run through every framework."""

import asyncio
import random
import re
import threading
import time
from pathlib import Path

import pytest

from abreast import Budget, tool, workspace
from abreast.adapters.timeline import Timeline
from abreast.core.errors import DeclarationError
from abreast.dispatch.guidance import GUIDANCE
from abreast.testing import Use
from tests.adapters.conftest import use
from tests.adapters.frameworks import FOUR, PAUSING, openai, pydantic

EFFECTS = {"read": {"reads": "rows/{key}"}, "append": {"writes": "rows/{key}"}}


def only(frameworks):
    return pytest.mark.parametrize("framework", frameworks, ids=lambda framework: framework.__name__)


class Rows(dict):
    def tools(self, pause=lambda: None):
        def read(key: str) -> str:
            """Read a row."""
            return f"<{self.get(key, '')}>"

        def append(key: str, text: str, ms: int = 0) -> str:
            """Add to a row."""
            before = self.get(key, "")
            time.sleep(ms / 1000)
            pause()
            if text == "!":
                raise ValueError("broken")
            self[key] = before + text
            return "appended"

        def dump() -> str:
            """Show every row."""
            return str(sorted(self.items()))

        return [read, append, dump]


def edit(key, text, ms=0):
    return use("append", key=key, text=text, ms=ms)


def read(key):
    return use("read", key=key)


async def count_races(stage, rows):
    stale = lost = 0
    for round in range(20):
        key = str(round)
        results = await stage.play([edit(key, "A", 5), edit(key, "B"), read(key)])
        stale += results[2] != "<AB>"
        lost += rows[key] != "AB"
    return stale, lost


@only(FOUR)
async def test_alone_each_framework_races(stage):
    """Both edits read the row before either writes it, which order would make impossible."""
    rows, both = Rows(), threading.Barrier(2, timeout=20)
    assert await count_races(stage.build(rows.tools(both.wait), None), rows) == (20, 20)


async def test_no_stale_read_and_no_lost_edit(stage):
    rows = Rows()
    assert await count_races(stage.build(rows.tools(), {"effects": EFFECTS}), rows) == (0, 0)


async def test_unrelated_calls_overlap(stage):
    rows, together = Rows(), threading.Barrier(3, timeout=20)
    stage.build(rows.tools(together.wait), {"effects": EFFECTS})
    results = await stage.play([edit("a", "A"), read("a"), edit("b", "B"), edit("c", "C")])
    assert results == ["appended", "<A>", "appended", "appended"]


def one_by_one(calls, rows):
    failed, results = set(), []
    for call in calls:
        key, text = call.arguments.get("key"), call.arguments.get("text", "")
        if call.name == "read":
            results.append(f"<{rows.get(key, '')}>")
        elif call.name == "dump":
            results.append("Skipped" if failed else str(sorted(rows.items())))
        elif call.name == "append" and text not in ("!", None):
            results.append("Skipped" if key in failed else "appended")
            rows |= {} if key in failed else {key: rows.get(key, "") + text}
        else:
            results.append(None)
            failed |= {key} if call.name == "append" else set()
    return results


def random_call(rng):
    key = rng.choice("abc")
    edits = [edit(key, rng.choice("ABCD"), rng.choice([0, 1, 4])), edit(key, "!", 1), edit(key, None)]
    return rng.choices([*edits, read(key), use("dump")], [8, 1, 1, 6, 1])[0]


@pytest.mark.parametrize("settings", [{}, {"pool": 2}, {"stream": True}], ids=["plain", "small pool", "streamed"])
async def test_random_turns_equal_one_by_one(stage, settings):
    rng, rows = random.Random(str(settings)), Rows()
    stage.build(rows.tools(), {"effects": EFFECTS, "max_concurrency": 3}, **settings)
    for _ in range(8):
        calls, expected_rows = [random_call(rng) for _ in range(rng.randint(2, 14))], dict(rows)
        expected = one_by_one(calls, expected_rows)
        for wanted, found in zip(expected, await stage.play(calls), strict=True):
            assert wanted in found if wanted else "appended" not in found
        assert rows == expected_rows


async def test_an_unknown_tool_holds_nothing_up(stage):
    stage.build(Rows().tools(), {"effects": EFFECTS})
    assert (await stage.play([use("nothing"), edit("a", "A"), read("a")]))[1:] == ["appended", "<A>"]


async def test_concurrent_runs_share_resources(stage):
    rows = Rows()
    stage.build(rows.tools(), {"effects": EFFECTS})
    runs = [stage.play([edit("all", "x", 3), edit(str(n), "A", 3), read(str(n))]) for n in range(5)]
    assert [results[2] for results in await asyncio.gather(*runs)] == ["<A>"] * 5
    assert rows["all"] == "xxxxx"


async def test_concurrent_runs_do_not_wait_for_each_other(stage):
    together = threading.Barrier(3, timeout=20)
    stage.build(Rows().tools(together.wait), {})
    assert await asyncio.gather(*(stage.play([edit("a", "A")]) for _ in range(3))) == [["appended"]] * 3


def with_review(rows):
    def publish(key: str) -> str:
        """Publish a row."""
        rows[key] = rows.get(key, "") + "P"
        return "published"

    return [*rows.tools(), publish], {"effects": EFFECTS | {"publish": {"writes": "rows/{key}"}}}


REVIEWED = [edit("a", "A"), use("publish", key="a"), edit("b", "B"), read("a"), edit("a", "Z"), read("b")]


@only(PAUSING)
@pytest.mark.parametrize("settings", [{}, {"pool": 2}, {"stream": True}], ids=["plain", "small pool", "streamed"])
async def test_pause_for_approval_and_resume(stage, settings):
    rows, seen = Rows(), []
    stage.build(*with_review(rows), ask=("publish",), **settings)
    results = await stage.play(REVIEWED, decide=lambda name: seen.append(rows.get("a", "")) or True)
    assert results == ["appended", "published", "appended", "<AP>", "appended", "<B>"]
    assert rows == {"a": "APZ", "b": "B"}
    assert set(seen) <= {"", "A"}
    asks_about_dependents = stage.framework in (pydantic, openai)
    assert [sorted(names) for names in stage.setup.pauses] == [
        ["append", "publish", "read"] if asks_about_dependents else ["publish"]
    ]


@only(PAUSING)
async def test_a_rejection_skips_only_dependent_side_effects(stage):
    rows = Rows()
    stage.build(*with_review(rows), ask=("publish",))
    results = await stage.play(REVIEWED, decide=lambda name: name != "publish")
    assert results[2:4] == ["appended", "<A>"]
    assert "Skipped, and not run: it depends on publish" in results[4]
    assert rows == {"a": "A", "b": "B"}


@only(PAUSING)
async def test_a_write_does_not_pass_a_paused_read(stage):
    stage.build(Rows().tools(), {"effects": EFFECTS}, ask=("read",))
    assert await stage.play([read("a"), edit("a", "A")], decide=lambda name: True) == ["<>", "appended"]


@only(FOUR)
async def test_cancelling_starts_nothing_more_and_frees_the_resource(stage):
    log, entered = [], asyncio.Event()

    async def put(key: str, hang: bool) -> str:
        """Write a row."""
        log.append(hang)
        entered.set()
        await asyncio.sleep(1000 if hang else 0)
        return "put"

    stage.build([put], {"effects": {"put": {"writes": "rows/{key}"}}})
    run = asyncio.create_task(stage.play([use("put", key="a", hang=True), use("put", key="a", hang=False)]))
    await entered.wait()
    run.cancel()
    await asyncio.wait([run])
    assert await stage.play([use("put", key="a", hang=False)]) == ["put"]
    assert log == [True, False]


@pytest.mark.parametrize("limit", ["turn", "tool"])
async def test_limits(stage, limit):
    running, most, pair = [], [], threading.Barrier(2, timeout=20)

    def look(key: int) -> str:
        """Look."""
        running.append(key)
        pair.wait()
        time.sleep(0.005)
        most.append(len(running))
        running.remove(key)
        return "seen"

    two = {"max_concurrency": 2}
    effects = {"look": {"read_only": True} | (two if limit == "tool" else {})}
    stage.build([look], {"effects": effects} | (two if limit == "turn" else {}))
    assert await stage.play([use("look", key=n) for n in range(6)]) == ["seen"] * 6
    assert max(most) == 2


async def test_effects_come_from_the_decorator(stage):
    together = threading.Barrier(2, timeout=20)

    @tool(writes="file:{path}")
    def save(path: str, text: str) -> str:
        """Save."""
        together.wait()
        Path(path).write_text(text)
        return "saved"

    @tool(reads="file:{path}")
    def load(path: str) -> str:
        """Load."""
        return Path(path).read_text()

    stage.build([save, load], {})
    calls = [use("save", path="a", text="A"), use("load", path="./a"), use("save", path="b", text="B")]
    assert await stage.play(calls) == ["saved", "A", "saved"]


@only(FOUR)
async def test_an_async_decorated_function(stage):
    together = asyncio.Barrier(2)

    @tool(read_only=True)
    async def look() -> str:
        """Look."""
        await together.wait()
        return "seen"

    assert await stage.build([look], {}).play([use("look"), use("look")]) == ["seen", "seen"]


async def test_two_spellings_of_a_number_are_one_resource(stage):
    def count(row: int) -> str:
        """Count."""
        return "counted"

    stage.build([count], {"effects": {"count": {"writes": "rows/{row}"}}})
    with Timeline() as timeline:
        assert await stage.play([use("count", row=17), use("count", row="017")]) == ["counted"] * 2
    assert timeline.turns[0][1].note == "waits for 0: both touch rows/17"


async def test_a_shell_tool_of_ones_own(stage):
    def bash(command: str) -> str:
        """Pretend to run a command."""
        return "ran"

    stage.build([bash], {"effects": {"bash": {"shell": "command"}}})
    with Timeline() as timeline:
        await stage.play([use("bash", command=command) for command in ("cat a", "cat b", "echo x > a")])
    assert [bar.note[:11] for bar in timeline.turns[0]] == ["", "", "waits for 0"]


async def test_workspace_tools_are_handed_over(stage):
    Path("a.txt").write_text("one\n")
    stage.build([], {"tools": workspace(".", allow="writes")})
    results = await stage.play(
        [
            use("patch", path="a.txt", old_string="one", new_string="two"),
            use("read_file", path="a.txt"),
            use("patch", path="a.txt", old_string="absent", new_string="x"),
            use("write_file", path="a.txt", content="lost"),
        ]
    )
    assert "two" in results[1]
    assert "Skipped" in results[3]
    assert Path("a.txt").read_text() == "two\n"


async def test_a_failed_command_skips_the_next(stage):
    stage.build([], {"tools": workspace(".", allow="all")})
    commands = ("cp absent pushed", "touch pushed", "pwd")
    results = await stage.play([use("terminal", command=command) for command in commands])
    assert "Skipped" in results[1]
    assert str(Path.cwd()) in results[2]
    assert not Path("pushed").exists()


async def test_a_blocking_approver_gets_one_question_at_a_time(stage):
    at_the_keyboard = threading.Lock()

    def approve(call):
        alone = at_the_keyboard.acquire(blocking=False)
        time.sleep(0.02)
        at_the_keyboard.release()
        return alone

    stage.build([], {"tools": workspace("."), "approve": approve})
    await stage.play([use("write_file", path=name, content="x") for name in "abc"])
    assert all(Path(name).exists() for name in "abc")


@only(FOUR)
async def test_a_write_with_broken_json_skips_what_may_depend_on_it(stage):
    rows = Rows()
    stage.build(rows.tools(), {"effects": EFFECTS})
    results = await stage.play([Use("append", '{"key": "a", "text": }'), edit("a", "B"), read("a")])
    assert any("Skipped" in text for text in results)
    assert not rows


async def test_handed_tools_keep_their_permissions(stage):
    stage.build([], {"tools": workspace(".")})
    assert "Denied" in (await stage.play([use("write_file", path="a", content="x")]))[0]
    assert not Path("a").exists()


async def test_results_fit_the_budget_and_the_rest_can_be_read(stage):
    def dump(lines: int) -> list[str]:
        """Dump."""
        return [f"line {n}" for n in range(lines)]

    def read_rest(results):
        assert sum(map(len, results)) <= 6000
        assert max(map(len, results)) <= 3000
        assert "line 1" in results[3] and len(results[3]) < 100
        return [use("read_output", handle=re.search(r"[0-9a-f]{32}", results[0])[0], search="line 2500")]

    stage.build([dump], {"effects": {"dump": {"read_only": True}}, "budget": Budget(3000, 6000)})
    (found,) = await stage.play([use("dump", lines=n) for n in (5000, 5000, 5000, 2)], read_rest)
    assert "line 2500" in found


@pytest.mark.parametrize("guidance", [True, False])
async def test_guidance_follows_the_users_own_prompt(stage, guidance):
    await stage.build(Rows().tools(), {"guidance": guidance}).play([read("a")])
    first, second = (request.system for request in stage.model.requests)
    assert first == second
    assert first.startswith("Be brief.")
    assert first.count(GUIDANCE) == guidance


async def test_each_run_has_its_own_timeline(stage):
    stage.build(Rows().tools(), {"effects": EFFECTS})

    async def recorded(key):
        with Timeline() as timeline:
            await stage.play([edit(key, "!"), edit(key, "B"), read(key)])
        return timeline

    for key, timeline in zip("ab", await asyncio.gather(recorded("a"), recorded("b")), strict=True):
        assert [[bar.status for bar in bars] for bars in timeline.turns] == [["error", "skipped", "ok"]]
        assert f"both touch rows/{key}" in str(timeline)


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ({"apend": {"writes": "rows"}}, "no such tool. Did you mean append"),
        ({"append": {"writes": "rows/{kee}"}}, "no parameter 'kee'.*Did you mean key"),
        ({"append": {"write": "rows"}}, "no option 'write'. Did you mean writes"),
        ({"append": "rows"}, "must be a dict"),
        ({"append": {"shell": "command"}}, "no parameter 'command'"),
    ],
)
async def test_a_bad_mapping_fails_before_the_model_is_asked(stage, effects, message):
    with pytest.raises(Exception, match=message) as caught:
        await stage.build(Rows().tools(), {"effects": effects}).play([read("a")])
    assert isinstance(caught.value, DeclarationError)
    assert not stage.model.requests


async def test_an_optional_entry_may_match_nothing(stage):
    stage.build(Rows().tools(), {"effects": {"later": {"read_only": True, "optional": True}}})
    assert await stage.play([read("a")]) == ["<>"]
