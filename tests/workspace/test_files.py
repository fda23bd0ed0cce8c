import os
import re
import resource
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from abreast import AbreastError, Budget, workspace
from abreast.tools.workspace import editing, reading
from tests.workspace.desk import numbered, patch, read, search, sh, write

CODECS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
SPELLINGS = [("", "utf-8")] + [("\ufeff", codec) for codec in CODECS]


async def test_a_page_has_line_numbers_and_says_how_to_read_on(desk):
    desk.files(f="a\nb\x0c\u2028\nc\nd", empty="")
    whole, page, past, empty = await desk.run(
        read("f"), read("f", offset=2, limit=2), read("f", offset=9), read("empty")
    )
    assert whole.text == "1\ta\n2\tb\x0c\u2028\n3\tc\n4\td\n"
    assert page.text == "2\tb\x0c\u2028\n3\tc\n(Lines 2-3 of 4. Use offset=4 to read on.)\n"
    assert (past.status, past.text) == ("error", "offset=9 is past the end: the file has 4 lines.")
    assert (empty.status, empty.text) == ("ok", "(The file is empty.)")


async def test_pages_fit_the_budget_and_miss_no_line(desk):
    desk.configure(dispatcher={"budget": Budget(per_result=1000)})
    desk.files(f="".join(f"line {n}\n" for n in range(1, 501)))
    seen, offset = [], 1
    while offset:
        result = await desk.one(read("f", offset=offset))
        assert result.overflow is None
        seen += re.findall(r"^(\d+)\tline \1$", result.text, re.MULTILINE)
        offset = (more := re.search(r"offset=(\d+)", result.text)) and int(more[1])
    assert seen == [str(n) for n in range(1, 501)]


async def test_a_long_line_is_spilled_and_an_endless_one_is_cut(desk, monkeypatch):
    desk.files(f="x" * 100_000 + "\nnext\n")
    assert "read_output" in (await desk.one(read("f"))).text
    monkeypatch.setattr(reading, "MAX_LINE", 1000)
    assert (await desk.one(read("f"))).text.endswith(
        "more characters in this line: use terminal to see them)\n2\tnext\n"
    )


async def test_what_cannot_be_read_says_why(desk):
    desk.files({"main.py": "", "image.png": b"\x89PNG\0\0", "src/a": ""})
    os.mkfifo(desk / "pipe")
    (desk / "loop").symlink_to("loop")
    cases = {
        "mian.py": "does not exist",
        "image.png": "binary",
        "src": "is a folder",
        "pipe": "not a regular file",
        "loop": "symbolic links",
        "main.py/x": "Not a directory",
        "x" * 300: "too long",
        "a\0b": "not a valid path",
        "\ud800": "not a valid path",
    }
    for result, expected in zip(await desk.run(*map(read, cases)), cases.values(), strict=True):
        assert result.status != "ok"
        assert expected in result.text


async def test_an_open_database_keeps_its_locks(desk):
    with closing(sqlite3.connect(desk / "runs.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = wal; CREATE TABLE runs (id)")
        results = await desk.run(read("runs.db"), read("runs.db-shm"), patch("runs.db", "runs", "x"))
        results += await desk.run(write("runs.db", ""))
        assert all("in use" in result.text for result in results)
        # The last to close a database deletes its log, and only the locks say that it is not the last.
        visit = "import sqlite3; d = sqlite3.connect('runs.db'); d.execute('SELECT * FROM runs'); d.close()"
        subprocess.run([sys.executable, "-c", visit], cwd=desk / ".", check=True)
        assert (desk / "runs.db-wal").exists()


async def test_a_missing_file_gets_the_same_answer_whatever_an_overlapping_call_makes(desk):
    before = await desk.one(read("a1.txt"))
    await desk.one(write("a2.txt", ""))
    assert (await desk.one(read("a1.txt"))).text == before.text


IMAGES = {
    "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(30) + b"IEND\xaeB`\x82",
    "jpeg": b"\xff\xd8\xff\xe0\0\x10JFIF\0\xff\xd9\xff\xda" + bytes(30) + b"\xff\xd9",
    "gif": b"GIF89a\1\0\1\0" + bytes(30) + b";",
    "webp": b"RIFF\x22\0\0\0WEBP" + bytes(30),
}


@pytest.mark.parametrize("kind", IMAGES)
async def test_whole_images_are_shown_if_the_model_takes_them(desk, monkeypatch, kind):
    desk.files(whole=IMAGES[kind], cut=IMAGES[kind][:-10], text="GIF89a is a format\n")
    assert "shows only text" in (await desk.one(read("whole"))).text
    desk.configure(images=True)
    whole, cut, text = await desk.run(read("whole"), read("cut"), read("text"))
    assert [(file.data, file.media_type) for file in whole.files] == [(IMAGES[kind], f"image/{kind}")]
    assert (cut.status, cut.files, "cut short" in cut.text) == ("error", (), True)
    assert text.text == "1\tGIF89a is a format\n"
    monkeypatch.setattr(reading, "MAX_IMAGE_BYTES", 20)
    assert "too large" in (await desk.one(read("whole"))).text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "codec"), SPELLINGS)
async def test_encoding_mark_and_line_ends_are_kept(desk, mark, codec, line_end):
    def saved(text):
        return (mark + text.replace("\n", line_end)).encode(codec)

    desk.files(f=saved("café\nb\nc\n"))
    shown, _ = await desk.run(read("f"), patch("f", "café\nb", "thé\nx\ny"))
    assert shown.text == "1\tcafé\n2\tb\n3\tc\n"
    assert (desk / "f").read_bytes() == saved("thé\nx\ny\nc\n")
    await desk.one(write("f", "漢\nz\n"))
    assert (desk / "f").read_bytes() == saved("漢\nz\n")


async def test_mixed_line_ends_stay_as_they_are(desk):
    desk.files(f="a\r\nb\nc\r\nd\ne")
    await desk.run(patch("f", "b", "b1\nb2"), patch("f", "c\nd", "C\nD"))
    assert (desk / "f").read_bytes() == b"a\r\nb1\nb2\nC\r\nD\ne"


async def test_a_legacy_encoding_is_kept_and_never_mixed(desk):
    desk.files(f="café = 1\n".encode("cp1252"))
    shown, plain, mixed = await desk.run(read("f"), patch("f", "1", "2"), patch("f", "2", "é"))
    assert "not UTF-8" in shown.text
    assert (plain.status, mixed.status) == ("ok", "error")
    assert "name its encoding" in mixed.text
    assert await desk.statuses(patch("f", "é = 2", "é = €", encoding="cp1252")) == ["ok"]
    for refused in (
        patch("f", "caf", "漢", encoding="cp1252"),
        patch("f", "c", "x", encoding="ascii"),
        write("f", "é"),
    ):
        assert await desk.statuses(refused) == ["error"]
    assert (desk / "f").read_bytes() == "café = €\n".encode("cp1252")
    assert "not a text encoding" in (await desk.one(read("f", encoding="zlib"))).text


async def test_a_lone_surrogate_is_not_written(desk):
    assert "cannot hold" in (await desk.one(write("f", "a\udc80"))).text
    assert not (desk / "f").exists()


async def test_edits_show_the_changed_lines(desk):
    desk.files(f="".join(f"v{n};\n" for n in range(1, 21)).replace("v15;", "v5;"))
    result = await desk.one(patch("f", "v5;", "A\nB", replace_all=True))
    assert result.text == (
        "Patched f in 2 places.\n3\tv3;\n4\tv4;\n5\tA\n6\tB\n7\tv6;\n8\tv7;\n...\n"
        "14\tv13;\n15\tv14;\n16\tA\n17\tB\n18\tv16;\n19\tv17;\n"
    )
    result = await desk.one(write("f", (desk / "f").read_text().replace("v20;", "end")))
    assert result.text == "Wrote f (22 lines).\n20\tv18;\n21\tv19;\n22\tend\n"


async def test_a_patch_that_does_not_fit_changes_nothing_and_helps(desk):
    text = "def f():\n\treturn 1\naaa\nx\nx\n"
    desk.files(f=text)
    assert "2\t\treturn 1" in (await desk.one(patch("f", "    return 1", "pass"))).text
    assert "(lines 4, 5)" in (await desk.one(patch("f", "x", "y"))).text
    assert "more than once" in (await desk.one(patch("f", "aa", "b"))).text
    assert await desk.statuses(patch("f", "", "y"), patch("g", "a", "b")) == ["error", "error"]
    assert os.listdir(desk.folder) == ["f"]
    assert (desk / "f").read_text() == text


lines = st.text("ab\n", max_size=30)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lines, st.text("ab\n", min_size=1, max_size=3), lines, st.sampled_from(["\n", "\r\n"]))
def test_replacing_all_is_string_replacement(desk, text, old, new, line_end):
    text = "first\n" + text
    desk.files(f=text.replace("\n", line_end))
    (result,) = desk.dispatcher.run_sync(numbered([patch("f", old, new, replace_all=True)])).results
    assert (result.status == "ok") == (old in text)
    expected = text.replace(old, new)
    assert (desk / "f").read_bytes().decode() == expected.replace("\n", line_end)
    assert all(expected.split("\n")[int(n) - 1] == line for n, line in re.findall(r"(\d+)\t(.*)", result.text))


async def test_edits_past_the_limit_are_refused(desk, monkeypatch):
    monkeypatch.setattr(editing, "MAX_EDIT_BYTES", 100)
    desk.files(big="x" * 101, small="x" * 50)
    for result in await desk.run(patch("big", "x", "y"), patch("small", "x", "yyyy", replace_all=True)):
        assert "too large" in result.text
    monkeypatch.setattr(editing, "MAX_REPLACEMENTS", 49)
    assert "too many" in (await desk.one(patch("small", "x", "y", replace_all=True))).text
    assert (desk / "small").read_text() == "x" * 50


async def test_modes_and_links_survive(desk):
    desk.files(script="old\n", first="old and long\n")
    (desk / "script").chmod(0o751)
    os.utime(desk / "script", (0, 0))
    (desk / "soft").symlink_to("script")
    (desk / "dangling").symlink_to("new/file")
    os.link(desk / "first", desk / "second")
    calls = patch("soft", "old", "new"), write("dangling", "x"), write("first", "n\n"), patch("second", "n", "newer")
    assert await desk.statuses(*calls) == ["ok"] * 4
    assert [(desk / name).read_text() for name in ("script", "new/file", "first")] == ["new\n", "x", "newer\n"]
    assert stat.S_IMODE((desk / "script").stat().st_mode) == 0o751
    assert (desk / "script").stat().st_mtime > 0
    assert (desk / "soft").is_symlink()
    assert (desk / "first").samefile(desk / "second")


async def test_a_reader_of_the_old_file_never_sees_a_part_of_the_new(desk):
    desk.files(f="old")
    with open(desk / "f") as reader:
        await desk.one(write("f", "new"))
        assert reader.read() == "old"


@pytest.mark.parametrize("linked", [False, True])
async def test_a_full_disk_leaves_the_old_content(desk, linked):
    desk.files(f="old")
    if linked:
        os.link(desk / "f", desk.folder.parent / "other")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        result = await desk.one(write("f", "x" * 2_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, result.text) == ("error", "f: File too large.")
    assert os.listdir(desk.folder) == ["f"]
    assert (desk / "f").read_text() == "old"


@pytest.mark.parametrize(
    "path", ["../work2/note", "{outside}/note", "soft", "folder/note", "folder/../work2/note", "loop/../soft", "~/note"]
)
async def test_paths_outside_are_refused_without_asking(desk, monkeypatch, path):
    outside = desk.folder.parent / "work2"
    outside.mkdir()
    monkeypatch.setenv("HOME", str(outside))
    (outside / "note").write_text("private")
    (desk / "soft").symlink_to(outside / "note")
    (desk / "folder").symlink_to(outside)
    (desk / "loop").symlink_to("loop")
    path, asked = path.format(outside=outside), []
    for options in ({}, {"allow_tools": ["read_file", "search_files", "write_file", "patch"]}):
        desk.configure("reads", dispatcher={"approve": asked.append, **options})
        for call in (read(path), search("p", path=path), write(path, "x"), patch(path, "private", "x")):
            result = await desk.one(call)
            assert result.status in ("denied", "error")
            assert "private" not in result.text
    assert asked == []
    assert (outside / "note").read_text() == "private"
    assert "No matches" in (await desk.one(search("private"))).text


async def test_a_link_made_earlier_in_the_turn_is_seen(desk):
    (desk.folder.parent / "note").write_text("private")
    _, shown, written = await desk.run(sh("ln -s .. up"), read("up/note"), write("up/note", "x"))
    assert "outside the workspace" in shown.text
    assert written.status == "denied"
    assert (desk.folder.parent / "note").read_text() == "private"


def test_a_wrong_setting_is_refused(tmp_path):
    with pytest.raises(AbreastError, match="not a folder"):
        workspace(tmp_path / "missing")
    with pytest.raises(AbreastError, match="writes"):
        workspace(tmp_path, allow="write")
