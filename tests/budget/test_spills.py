"""Spills as a model meets them: through a dispatcher and `read_output`."""

import os
import re
import resource
import stat
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from abreast import Budget, Call, Dispatcher, Tool, current_call
from abreast.dispatch import paging
from abreast.dispatch import spills as spills_module
from abreast.dispatch.spills import LIFETIME_DAYS, MAX_HELD_CHARACTERS, Spills

LOG = "".join(f"ligne n° {number}\n" for number in range(2000))
HUGE = "".join(f"row {number}\n" for number in range(300_000))
SCHEMA = {"properties": {"text": {"type": "string"}}}


def stream(text):
    writer = current_call().spills.writer(current_call().conversation)
    for start in range(0, len(text), 50_000):
        writer.write(text[start : start + 50_000])
    return writer.output()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))


def make(per_result=1000, per_turn=100_000, **options):
    echo = Tool("echo", "", SCHEMA, lambda text: text, read_only=True)
    streamer = Tool("stream", "", SCHEMA, stream, read_only=True)
    return Dispatcher([echo, streamer], budget=Budget(per_result, per_turn), **options)


async def ask(dispatcher, name, conversation=None, copies=1, **arguments):
    calls = [Call(f"c{number}", name, arguments) for number in range(copies)]
    return (await dispatcher.run(calls, conversation=conversation)).results[0]


def handle_in(result):
    return re.search(r'handle="(\w+)"', result.text)[1]


def files():
    return sorted(Path(Spills().folder).glob("*"))


async def pages(dispatcher, copies=1, **arguments):
    """Follow the offsets as a model would."""
    found, offset = [], 0
    while offset is not None:
        result = await ask(dispatcher, "read_output", copies=copies, offset=offset, **arguments)
        assert result.status == "ok"
        assert len(result.text) <= 1000
        body, note = result.text.partition("\n")[2].rsplit("\n(... ", 1)
        found.append(body)
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", note)) else None
    return found


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("text", [LOG, "漢😀é" * 3000], ids=["lines", "one line"])
@pytest.mark.parametrize("copies", [1, 3], ids=["alone", "squeezed by the turn"])
async def test_pages_give_back_the_whole_output_with_no_new_spill(text, copies):
    dispatcher = make(per_turn=1800)
    handle = handle_in(await ask(dispatcher, "echo", text=text))
    assert "".join(await pages(dispatcher, copies, handle=handle)) == text
    assert len(files()) == 1


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("chunk", [37, 1 << 20])
async def test_a_search_gives_every_match_once_in_pages(monkeypatch, chunk, copies):
    monkeypatch.setattr(paging, "_CHUNK", chunk)
    dispatcher = make(per_turn=1800)
    handle = handle_in(await ask(dispatcher, "echo", text=LOG))
    rows = "".join(await pages(dispatcher, copies, handle=handle, search="LIGNE n° 1")).splitlines()
    assert [row.split(": ")[1] for row in rows] == [line for line in LOG.splitlines() if "° 1" in line]
    offset, line = rows[-1].split(": ")
    assert LOG.encode()[int(offset) :].decode().startswith(line)
    assert len(files()) == 1


async def test_a_search_shows_a_match_deep_inside_one_line():
    dispatcher = make()
    handle = handle_in(await ask(dispatcher, "echo", text="x" * 3_000_000 + "needle" + "y" * 9000))
    assert "xneedley" in (await ask(dispatcher, "read_output", handle=handle, search="needle")).text
    assert "No matches" in (await ask(dispatcher, "read_output", handle=handle, search="(x+)+z")).text


async def test_any_offset_can_be_read():
    dispatcher = make()
    handle = handle_in(await ask(dispatcher, "echo", text="漢" * 5000))
    assert "\ufffd" not in (await ask(dispatcher, "read_output", handle=handle, offset=1)).text
    assert "end of output" in (await ask(dispatcher, "read_output", handle=handle, offset=10**30)).text


async def test_a_spill_belongs_to_its_conversation_and_outlives_its_dispatcher():
    handle = handle_in(await ask(make(), "echo", "ann", text=LOG))
    restarted = make()
    assert "ligne n° 3\n" in (await ask(restarted, "read_output", "ann", handle=handle)).text
    for conversation, guess in [("bob", handle), (None, handle), ("ann", files()[0].name), ("ann", "../x\0")]:
        result = await ask(restarted, "read_output", conversation, handle=guess)
        assert (result.status, "has no output" in result.text) == ("error", True)


async def test_spills_are_private():
    handle = handle_in(await ask(make(), "echo", text=LOG))
    (file,) = files()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert handle not in file.name


async def test_spills_expire():
    handle = handle_in(await ask(make(), "echo", text=LOG))
    (file,) = files()
    os.utime(file, (0, time.time() - LIFETIME_DAYS * 86400 - 60))
    assert f"{LIFETIME_DAYS} days" in (await ask(make(), "read_output", handle=handle)).text
    await ask(make(), "echo", text=LOG)
    assert not file.exists()


async def test_the_largest_spills_go_when_the_folder_is_too_big(monkeypatch):
    monkeypatch.setattr(spills_module, "MAX_FOLDER_BYTES", 10_000)
    for size in (2000, 9000, 3000):
        await ask(make(), "echo", text="x" * size)
    assert sorted(file.stat().st_size for file in files()) == [2000, 3000]


async def test_a_streamed_output_is_spilled_once_and_whole():
    assert len(HUGE) > 2 * MAX_HELD_CHARACTERS
    result = await ask(make(), "stream", text=HUGE)
    assert len(result.text) <= 1000
    assert result.text.count("cut here") == 1
    assert result.text.endswith("\nrow 299999\n")
    assert [file.read_text() == HUGE for file in files()] == [True]


async def test_a_small_streamed_output_touches_no_disk():
    assert (await ask(make(), "stream", text="hello")).text == "hello"
    assert files() == []


@pytest.mark.parametrize("name", ["echo", "stream"])
async def test_a_full_disk_keeps_both_ends_and_says_that_the_rest_is_lost(name):
    with disk_full_after(2_000_000):
        result = await ask(make(), name, text=HUGE)
    assert result.status == "ok"
    assert len(result.text) <= 1000
    assert all(part in result.text for part in ("\nrow 0\n", "\nrow 299999\n", "could not be kept: File too large"))
    assert files() == []


async def test_a_hook_screens_both_ends_and_every_page():
    dispatcher = make(post_tool_call=lambda call, result: result.text.replace("row", "[redacted]"))
    result = await ask(dispatcher, "stream", text=HUGE)
    page = await ask(dispatcher, "read_output", handle=handle_in(result), offset=1_500_000)
    for text in (result.text, page.text):
        assert len(text) <= 1000
        assert "[redacted]" in text
        assert "row" not in text
    assert [file.stat().st_size for file in files()] == [len(HUGE)]
