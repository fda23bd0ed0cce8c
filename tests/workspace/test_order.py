"""Whole turns on real git repositories: what stays in order, what overlaps, and what runs unasked."""

import os
import subprocess
import sys

import pytest

from tests.workspace.desk import numbered, patch, process, read, search, sh, write


@pytest.fixture
def origin(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", str(tmp_path / "origin"))
    repo.git("remote", "add", "origin", str(tmp_path / "origin"))
    return lambda: repo.git("--git-dir", str(tmp_path / "origin"), "rev-parse", "main")


def program(desk, monkeypatch, name, script):
    path = desk.folder.parent / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")


def waits(desk, *calls):
    return [[wait.position for wait in planned.waits] for planned in desk.dispatcher.plan(numbered(calls))]


async def test_two_patches_of_one_file_both_land(desk):
    for _ in range(20):
        desk.files(f="a b")
        await desk.run(patch("f", "a", "A"), patch("./f", "b", "B"))
        assert (desk / "f").read_text() == "A B"


async def test_add_then_commit(repo):
    for number in range(5):
        calls = write("x", str(number)), sh("git add x"), sh("git status"), sh("git commit -m x"), sh("git show HEAD:x")
        results = await repo.run(*calls)
        assert [result.status for result in results] == ["ok"] * 5
        assert results[-1].text == str(number)


async def test_a_search_sees_an_earlier_write_and_not_a_later_one(desk):
    results = await desk.run(write("src/a", "needle"), search("needle", path="src"), write("src/b", "needle"))
    assert results[1].text == "src/a:1:needle"


async def test_a_failed_patch_skips_the_commit_and_not_another_patch(repo):
    calls = patch("a", "absent", "x"), patch("b", "two", "2"), sh("git commit -am Second")
    assert await repo.statuses(*calls) == ["error", "ok", "skipped"]
    assert (repo / "b").read_text() == "2\n"


async def test_a_malformed_patch_skips_the_commit(repo):
    assert await repo.statuses(("patch", {"old_string": "one"}), sh("git commit -am Two")) == ["error", "skipped"]


async def test_failed_tests_skip_the_push_and_not_the_status(repo, origin, monkeypatch):
    program(repo, monkeypatch, "pytest", "exit 1")
    before = origin()
    repo.git("commit", "--allow-empty", "-qm", "Second")
    assert await repo.statuses(sh("pytest"), sh("git push origin main"), sh("git status")) == ["error", "skipped", "ok"]
    assert origin() == before


async def test_a_read_that_fails_skips_nothing(repo):
    assert await repo.statuses(sh("grep zz a"), sh("pwd"), write("a", "")) == ["error", "ok", "ok"]


async def test_fetch_then_rev_list(repo, origin):
    repo.git("commit", "--allow-empty", "-qm", "Second")
    repo.git("push", "-q", str(repo.folder.parent / "origin"), "main")
    repo.git("update-ref", "HEAD", "HEAD~")
    _, listed = await repo.run(sh("git fetch"), sh("git rev-list HEAD..origin/main"))
    assert listed.text == origin()


async def test_push_then_publish(repo, origin, monkeypatch):
    program(repo, monkeypatch, "npm", "git --git-dir ../origin rev-parse main")
    repo.git("commit", "--allow-empty", "-qm", "Second")
    _, published = await repo.run(sh("git push origin main"), sh("npm publish"))
    assert published.text == repo.git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    "calls",
    [
        [sh("git status"), search("one"), sh("ls")],
        [*map(sh, ["git log --oneline", "git diff", "grep -rn one .", "wc -l a b", "cat a | sort", "find . -name a"])],
        [sh("cat a"), patch("b", "two", "2")],
    ],
)
async def test_what_overlaps(repo, calls):
    repo.configure("writes")
    assert waits(repo, *calls) == [[]] * len(calls)
    assert await repo.statuses(*calls) == ["ok"] * len(calls)


async def test_six_commands_really_run_at_once(desk, monkeypatch):
    meet = 'touch "../here-$1"; until [ "$(ls ../here-* | wc -l)" -eq 6 ]; do sleep 0.01; done'
    program(desk, monkeypatch, "head", meet)
    assert await desk.statuses(*[sh(f"head f{n}", timeout=60) for n in range(6)]) == ["ok"] * 6


@pytest.mark.parametrize(
    ("call", "least"),
    [
        (read("a"), "reads"),
        (search("one"), "reads"),
        (sh("git log | head -1"), "reads"),
        (process("list"), "reads"),
        (write("c", ""), "writes"),
        (patch("a", "one", "one"), "writes"),
        (sh("echo hi > c"), "writes"),
        (sh("ls .."), "all"),
        (sh("git commit --allow-empty -m Second"), "all"),
        (write(".git/hooks/note", ""), "all"),
        (write("abreast.toml", ""), "all"),
        (write("tools.py", ""), "all"),
    ],
)
async def test_what_runs_unasked(repo, call, least):
    levels = ["reads", "writes", "all"]
    for level in levels:
        repo.configure(level, protect=[repo / "tools.py"])
        assert await repo.statuses(call) == ["ok" if levels.index(level) >= levels.index(least) else "denied"]


async def test_an_allowed_command_covers_no_other(repo):
    repo.configure("reads", allow_commands=["git tag"])
    assert await repo.statuses(sh("git tag v1"), sh("git tag v2; touch c")) == ["ok", "denied"]
    assert repo.git("tag") == "v1\n"


async def test_a_job_needs_the_approval_that_its_command_would(desk):
    desk.configure("reads")
    assert await desk.statuses(sh("touch c", background=True)) == ["denied"]
    assert not (desk / "c").exists()


@pytest.mark.parametrize("name", ["read_file", "search_files"])
@pytest.mark.parametrize("arguments", [{}, {"file": "a"}, {"path": 3}, {"path": None, "pattern": "x"}])
async def test_a_read_with_broken_arguments_skips_nothing(repo, name, arguments):
    assert await repo.statuses((name, arguments), sh("git commit --allow-empty -m x")) == ["error", "ok"]


def test_importing_workspace_loads_no_tool():
    script = "import sys; from abreast import workspace; print([n for n in sys.modules if 'abreast.tools.' in n])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['abreast.tools.workspace']\n"


def test_the_file_tools_load_neither_pydantic_nor_the_shell_parser(tmp_path):
    script = """
import sys
from abreast import Call, Dispatcher, workspace
turn = Dispatcher(workspace(allow="writes")).run_sync([Call("c", "write_file", {"path": "f", "content": ""})])
print(turn.results[0].status, {"pydantic", "tree_sitter"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "ok set()\n"
