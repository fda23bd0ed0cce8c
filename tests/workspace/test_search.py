import os
import sys

import pytest

from abreast.tools.workspace.searching import ripgrep
from tests.workspace.desk import search, write


@pytest.fixture
def tree(repo):
    repo.files(
        {
            ".gitignore": "build/\n*.log\n",
            ".github/ci.yml": "needle\n",
            "src/a.py": "x\nneedle = 1\ny\n",
            "src/deep/b.ts": "Needle\r\nneedle\r\n",
            "build/c.py": "needle\n",
            "run.log": "needle\n",
            "blob": b"needle\0",
        }
    )
    return repo


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (search("needle"), ".github/ci.yml:1:needle\nsrc/a.py:2:needle = 1\nsrc/deep/b.ts:2:needle"),
        (search("^needle$", path="src", ignore_case=True), "src/deep/b.ts:1:Needle\nsrc/deep/b.ts:2:needle"),
        (search("needle", path="src/a.py", context=1), "src/a.py-1-x\nsrc/a.py:2:needle = 1\nsrc/a.py-3-y"),
        (search("needle", glob="*.{py,log}"), "src/a.py:2:needle = 1"),
        (search("needle", glob="!*.{py,ts}"), ".github/ci.yml:1:needle"),
        (search("needle", glob="*.py", include_ignored=True), "build/c.py:1:needle\nsrc/a.py:2:needle = 1"),
        (search("needle", path="build"), "build/c.py:1:needle"),
        (search("*.py", target="files"), "src/a.py"),
        (search("src/**/*.ts", target="files"), "src/deep/b.ts"),
        (search("deep/*", target="files", path="src"), "src/deep/b.ts"),
        (search("ci", target="files"), ".github/ci.yml"),
        (search("*", target="files"), ".github/ci.yml\n.gitignore\na\nb\nblob\nsrc/a.py\nsrc/deep/b.ts"),
        (search("--version"), "No matches. Git-ignored files were not searched."),
    ],
)
async def test_searches(tree, call, expected):
    result = await tree.one(call)
    assert (result.status, result.text) == ("ok", expected)


async def test_a_cut_listing_is_the_sorted_start_and_gives_the_total(desk):
    desk.files({f"f{n:03}": "hit\nhit\nhit\n" for n in range(150)})
    lines, names = await desk.run(search("hit", limit=4), search("f*", target="files"))
    assert lines.text.startswith("f000:1:hit\nf000:2:hit\nf000:3:hit\nf001:1:hit\n(Cut: the first 4 of 450 matching")
    assert "f099\n(Cut: the first 100 of 150 files." in names.text


async def test_an_empty_folder_has_no_matches(desk):
    for result in await desk.run(search("x"), search("*", target="files"), search("x", glob="*.py")):
        assert (result.status, result.text[:11]) == ("ok", "No matches.")


async def test_bad_searches_say_why(desk):
    os.mkfifo(desk / "pipe")
    calls = search("f("), search("x", path="nowhere"), search("x", path="pipe"), search("\0"), search("x", glob="{a")
    expected = "unclosed group", "does not exist", "not a folder or a regular file", "NUL", "glob"
    for result, words in zip(await desk.run(*calls), expected, strict=True):
        assert result.status == "error"
        assert words in result.text


async def test_a_glob_may_be_absolute_and_a_dot_is_every_file(desk):
    desk.files({"src/a.py": "hit\n", "Makefile": "hit\n"})
    glob = f"{desk.folder.resolve()}/src/*.py"
    results = await desk.run(search("hit", glob=glob), search(glob, target="files"), search(".", target="files"))
    assert [result.text for result in results] == ["src/a.py:1:hit", "src/a.py", "Makefile\nsrc/a.py"]


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"]),
        ("[id]", ["app/[id]/page.tsx"]),
        ("[ab].py", ["src/a.py"]),
        ("app", ["app/[id]/page.tsx"]),
        ("./src/", ["src/a.py", "src/deep/c.md"]),
        ("src/*", ["src/a.py"]),
        ("*.py, *.md", ["src/a.py", "src/deep/c.md"]),
        ("*.{py,md}", ["src/a.py", "src/deep/c.md"]),
        ("!src", ["app/[id]/page.tsx"]),
    ],
)
async def test_globs_as_models_write_them(desk, glob, names):
    desk.files(dict.fromkeys(["app/[id]/page.tsx", "src/a.py", "src/deep/c.md"], "hit\n"))
    lines, files = await desk.run(search("hit", glob=glob), search(glob, target="files"))
    assert lines.text.splitlines() == [f"{name}:1:hit" for name in names]
    assert files.text.splitlines() == names


async def test_advice_fits_the_tool(desk):
    desk.files({"a.py": "a\nb\n"})
    lines, names = await desk.run(search("a\nb"), search(r".*\.py$", target="files"))
    assert (lines.status, "--multiline" in lines.text) == ("error", False)
    assert "is a glob" in names.text


async def test_odd_names_and_long_lines(desk):
    desk.files({"-n": "hit\n", "a:1: b": "hit" + "x" * 100_000, "é": "hit\n".encode("utf-16")})
    first, second, third = (await desk.one(search("hit"))).text.split("\n")
    assert (first, third) == ("-n:1:hit", "é:1:hit")
    assert second.startswith("a:1: b:1:hitx")
    assert len(second) < 600


async def test_a_search_sees_an_earlier_change_to_the_ignore_file(tree):
    turn = await tree.start(write(".gitignore", "*.py\n"), search("needle", path="src"))
    assert [wait.position for wait in turn.waits(1)] == [0]
    assert turn.results[1].text == "src/deep/b.ts:2:needle"


async def test_a_search_waits_for_a_change_to_gits_exclude_file(repo):
    repo.files(**{"src/c": "needle\n"})
    turn = await repo.start(write(".git/info/exclude", "c\n"), search("needle", path="src"))
    assert [wait.position for wait in turn.waits(1)] == [0]


async def test_neither_path_nor_the_users_ripgrep_settings_matter(desk, monkeypatch):
    desk.files(f="hit\n", settings="--invert-match\n")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(desk / "settings"))
    monkeypatch.setenv("PATH", "")
    assert (await desk.one(search("hit"))).text == "f:1:hit"


def test_ripgrep_is_found_when_it_is_not_beside_python(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert os.path.samefile(ripgrep.__wrapped__(), os.path.join(sys.prefix, "bin", "rg"))
