import asyncio
import os
from pathlib import Path

import pytest

from abreast import Dispatcher, tool
from abreast.core.calls import Ask
from abreast.dispatch import paths
from tests.dispatch.support import reply, spans, statuses
from tests.dispatch.virtual_time import on_virtual_time


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src/deep").mkdir(parents=True)
    for name in ("src/a", "src/b", "other"):
        Path(name).write_text("old")
    Path("to_a").symlink_to("src/a")
    Path("to_deep").symlink_to("src/deep")
    Path("dangling").symlink_to("src/new")
    Path("loop").symlink_to("loop")
    os.link("src/b", "twin")


def outside(arguments):
    return None if Path(arguments["path"]).resolve().is_relative_to(Path.cwd()) else Ask("it is outside")


@tool(reads="file:{path}", permission=outside)
async def read(path: str):
    return Path(path).read_text()


@tool(writes="file:{path}")
async def write(path: str, text: str = "fresh text"):
    await asyncio.sleep(1)
    Path(path).write_text(text)


@tool(writes="file:{path}")
async def link(path: str, target: str):
    await asyncio.sleep(1)
    Path(path).symlink_to(target)


@tool
async def link_undeclared(path: str, target: str):
    await link(path, target)


def dispatcher():
    return Dispatcher([read, write, link, link_undeclared])


def waits(written, then_read):
    return bool(dispatcher().plan(reply(("write", {"path": written}), ("read", {"path": then_read})))[1].waits)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("src/a", "./src//a"),
        ("src/a", "src/deep/../a"),
        ("src/a", "to_a"),
        ("src/a", "to_deep/../a"),
        ("src/new", "dangling"),
        ("src/b", "twin"),
        ("src", "twin"),
        ("src/deep/new", "src"),
        ("loop", "other"),
    ],
)
def test_spellings_of_one_file_conflict(one, other):
    assert waits(other, one)
    assert waits(os.path.join(os.getcwd(), other), one)


@pytest.mark.parametrize(("one", "other"), [("src/a", "src/ab"), ("a", "to_deep/../a"), ("twin", "other"), ("\0", "a")])
def test_different_files_do_not(one, other):
    assert not waits(one, other)


def test_case_counts_only_where_the_file_system_counts_it(monkeypatch):
    assert waits("src/a", "SRC/A") == os.path.exists("SRC/A")
    monkeypatch.setattr(paths, "ignores_case", lambda folder: True)
    assert waits("src/a", "SRC/A")
    assert waits("caf\u00e9", "cafe\u0301")


@pytest.mark.parametrize("linker", ["link", "link_undeclared"])
@pytest.mark.parametrize(("target", "through"), [("src/a", "new"), ("src", "new/a")])
@on_virtual_time
async def test_paths_are_resolved_again_after_a_link_is_made(linker, target, through):
    calls = [(linker, {"path": "new", "target": target}), ("write", {"path": through}), ("read", {"path": "src/a"})]
    turn = await dispatcher().run(reply(*calls))
    assert turn.results[2].text == "fresh text"
    assert [start for start, _ in spans(turn)] == [0, 1, 2]


@on_virtual_time
async def test_a_link_that_could_not_be_foreseen_is_never_raced():
    calls = [("link", {"path": "new", "target": "unborn"}), ("write", {"path": "new"}), ("read", {"path": "unborn"})]
    assert statuses(await dispatcher().run(reply(*calls))) == ["ok", "skipped", "error"]


@on_virtual_time
async def test_permission_is_checked_after_the_link_is_made(tmp_path_factory):
    secret = tmp_path_factory.mktemp("elsewhere") / "secret"
    secret.write_text("secret")
    turn = await dispatcher().run(reply(("link", {"path": "new", "target": str(secret)}), ("read", {"path": "new"})))
    assert statuses(turn) == ["ok", "denied"]


@on_virtual_time
async def test_plain_edits_do_not_hold_up_other_files():
    turn = await dispatcher().run(reply(*[("write", {"path": path}) for path in ("src/a", "src/a", "other", "other")]))
    assert [start for start, _ in spans(turn)] == [0, 1, 0, 1]
