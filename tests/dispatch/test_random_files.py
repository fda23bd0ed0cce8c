"""Random turns on real files, with links and moves, against the same calls run one by one in a twin folder."""

import asyncio
import os
import random
import shutil
from pathlib import Path

import pytest

from abreast import Call, Dispatcher, Effects, Tool
from tests.dispatch.virtual_time import run_virtual

NEIGHBOURHOODS = [
    ["a", "n"],
    ["a", "n", "m", "to_a"],
    ["d", "n", "d/x", "n/x"],
    ["d", "n", "d/m", "n/m", "x", "d/x"],
    ["a", "b", "n", "d", "e", "d/x", "e/x", "n/x", "to_a", "to_d/x", "n/../a"],
]


def copy_link(path, other):
    os.link(other, path, follow_symlinks=False)


ACTS = {
    "read": lambda path, other: Path(path).read_text(),
    "list": lambda path, other: sorted(os.listdir(path)),
    "write": lambda path, other: Path(path).write_text(other),
    "symlink": lambda path, other: os.symlink(other, path),
    "link": copy_link,
    "move": lambda path, other: os.rename(other, path),
    "remove": lambda path, other: os.unlink(path),
    "mkdir": lambda path, other: os.mkdir(path),
}


def effects(arguments):
    act, path, other = arguments["act"], f"file:{arguments['path']}", f"file:{arguments['other']}"
    if arguments["opaque"]:
        return Effects(writes=("*",))
    if act in ("read", "list"):
        return Effects(reads=(path,))
    return Effects(
        (other,) if act == "link" else (), (path, other) if act == "move" else (path,), relinks=act != "write"
    )


def perform(act, path, other, **_):
    """A failure is an answer here, so that nothing is skipped and every call is compared."""
    try:
        return repr(ACTS[act](path, other))
    except OSError as error:
        return type(error).__name__


async def slowly(seconds, **arguments):
    await asyncio.sleep(seconds)
    return perform(**arguments)


def enter_fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "up/up/d").mkdir(parents=True)
    os.chdir(folder / "up/up")
    for name in ("a", "b", "d/x"):
        Path(name).write_text(name)
    os.symlink("a", "to_a")
    os.symlink("d", "to_d")


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()
        for root, folders, files in os.walk(folder)
        for path in (Path(root, name) for name in folders + files)
    }


def random_turn(seed):
    rng = random.Random(seed)
    paths = rng.choice(NEIGHBOURHOODS)
    return [
        {
            "act": (act := rng.choices(list(ACTS), [5, 1, 5, 3, 2, 2, 1, 1])[0]),
            "path": rng.choice(paths),
            "other": f"text {number}" if act == "write" else rng.choice(paths),
            "opaque": rng.random() < 0.05,
            "seconds": rng.choice([0, 1, 2, 5]),
        }
        for number in range(rng.randint(2, 12))
    ]


async def check(turn, base, lanes=64):
    enter_fresh(base / "one")
    expected = [perform(**arguments) for arguments in turn]
    enter_fresh(base / "two")
    dispatcher = Dispatcher(Tool("act", "", {}, slowly, effects=effects), max_concurrency=lanes)
    results = (await dispatcher.run([Call(str(n), "act", arguments) for n, arguments in enumerate(turn)])).results
    assert [result.text for result in results] == expected, turn
    assert contents(base / "two") == contents(base / "one"), turn


@pytest.mark.parametrize(
    "steps",
    [
        ["symlink n d 1", "symlink n/m x 1", "write d/m new 1", "read d/x - 1"],
        ["link n a 1", "read a - 5", "write a new 1", "read n - 1"],
        ["read a - 5", "link n a 1", "write n new 1"],
    ],
)
def test_links_behind_links_and_new_names_for_a_busy_file(steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    turn = [
        {"act": act, "path": path, "other": other, "opaque": False, "seconds": int(seconds)}
        for act, path, other, seconds in map(str.split, steps)
    ]
    run_virtual(check(turn, tmp_path))


def test_turns_with_links_and_moves_match_one_by_one(tmp_path, monkeypatch):
    async def check_all():
        for seed in range(400):
            await check(random_turn(seed), tmp_path, 2 if seed % 4 == 0 else 64)

    monkeypatch.chdir(tmp_path)
    run_virtual(check_all())
