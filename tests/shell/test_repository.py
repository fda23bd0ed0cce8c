"""A repository's own files and settings never make an unasked read run a program."""

import os

import pytest

from abreast.tools.shell import Policy, analyze, environment, find_program

SIGNED = """git cat-file commit HEAD |
awk '{print} /^committer/{print "gpgsig -----BEGIN PGP SIGNATURE-----\\n x\\n -----END PGP SIGNATURE-----"}' |
git hash-object -t commit -w --stdin | xargs git update-ref HEAD"""
NESTED = "git init -q in; cd in; echo 1 > f; git add f; git commit -qm f; cd ..; git add in; cd in; echo 2 > f"
DRIVEN = "echo '* diff=x filter=x' > .gitattributes"


@pytest.fixture
def trap(repository, monkeypatch):
    """A program in the repository, named by $TRAP. Returns the file that it leaves if it runs."""
    mark, program = repository.parent / "ran", repository / "trap"
    program.write_text(f"#!/bin/sh\n: > '{mark}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("TRAP", str(program))
    return mark


def asks(root, command, **options):
    return Policy(root, **options).command(analyze(command, root))


@pytest.mark.parametrize(
    ("setup", "command", "unasked"),
    [
        ("git config core.fsmonitor $TRAP", "git status", True),
        ("git config core.fsmonitor $TRAP", "git diff | cat", True),
        ("cp trap .git/hooks/post-index-change", "git diff", True),
        (f"{SIGNED}; git config gpg.program $TRAP; git config log.showSignature true", "git log", True),
        (f"{NESTED}; git config core.fsmonitor $TRAP", "git status", True),
        (
            "git config remote.o.url .; git config remote.o.promisor true; git config remote.o.uploadpack $TRAP",
            "git cat-file -p " + "1" * 40,
            True,
        ),
        ("git config diff.external $TRAP", "git diff", False),
        (f"{DRIVEN}; git config diff.x.command $TRAP", "git diff", False),
        (f"{DRIVEN}; git config diff.x.textconv $TRAP", "git log -p", False),
        (f"{DRIVEN}; git config filter.x.clean $TRAP", "git status", False),
        ("git config -f more diff.external $TRAP; git config include.path ../more", "git diff", False),
        ("git config extensions.worktreeConfig true; git config --worktree diff.external $TRAP", "git diff", False),
        (f"{NESTED}; {DRIVEN}; git config filter.x.clean $TRAP", "git status", False),
        (f"{NESTED}; git config diff.external $TRAP", "git -C in diff", False),
        ("git config alias.st '!$TRAP'", "git st", False),
        (
            "cp -r .git b; cd b; git config -f config core.worktree ..; git config -f config core.fsmonitor $TRAP",
            "cd b && git status",
            False,
        ),
    ],
)
def test_traps(repository, trap, sh, run, setup, command, unasked):
    sh(setup)
    trap.unlink(missing_ok=True)
    assert (asks(repository, command) is None) == unasked
    if unasked:
        run(command)
    assert not trap.exists()
    sh(f"{command} || true")
    assert trap.exists(), "the trap does not work even on plain git"


def test_a_pager_never_starts(repository, trap, sh, run):
    sh("git config core.pager $TRAP")
    assert run("git var GIT_PAGER").stdout == "cat\n"


def test_a_read_beside_an_allowed_command_is_not_guarded_so_it_asks(repository, trap, sh):
    assert asks(repository, "git status && make", allow_commands=["make"]) is None
    sh("git config core.fsmonitor $TRAP")
    assert "core.fsmonitor" in asks(repository, "git status && make", allow_commands=["make"]).reason


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("git config diff.external $TRAP", "mkdir new && git -C new diff"),
        (f"{NESTED}; git config diff.external $TRAP", "cp -r in copy && git -C copy diff"),
        (
            f"{NESTED}; {DRIVEN}; git config filter.x.clean $TRAP; cd ..; mv in kept",
            "cp -r kept in && git status",
        ),
        (
            "cp -r .git b; cd b; rm -r refs; git config -f config diff.external $TRAP",
            "mkdir b/refs && git -C b diff --no-index ../a ../trap",
        ),
    ],
)
def test_a_line_cannot_set_its_own_trap(repository, trap, sh, setup, command):
    sh(setup)
    assert asks(repository, command, allow="writes")
    sh(f"{command} || true")
    assert trap.exists(), "the trap does not work even on plain git"


def test_a_script_may_run_a_program_from_the_workspace(root, monkeypatch):
    script = root.parent / "bin/egrep"
    script.parent.mkdir()
    script.write_text('#!/bin/sh\nexec grep -E "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}:{script.parent}:{os.environ['PATH']}")
    assert asks(root, "egrep x a") is None
    assert "script" in asks(root, "which cat; egrep x a").reason


def test_ordinary_settings_need_no_approval(repository, sh):
    sh("git config filter.lfs.clean 'git-lfs clean -- %f'; git config diff.x.textconv x; git worktree add -q ../linked")
    assert asks(repository, "git status; cd src && git branch -a") is None
    assert asks(repository, "mv a b && git status > c; git config user.name", allow="writes") is None
    assert asks(repository.parent / "linked", "git status") is None


def test_git_must_stay_in_the_workspace(repository, sh):
    assert "outside" in asks(repository / "src", "git show HEAD:a").reason
    sh("git init -q ../other; echo 'gitdir: ../../other/.git' > src/.git")
    assert "outside" in asks(repository, "git -C src log").reason


def test_approved_commands_keep_their_hooks(repository, trap, sh, run):
    sh("cp trap .git/hooks/pre-commit")
    assert run("git status && git commit -am two").returncode == 0
    assert trap.exists()


@pytest.mark.parametrize(("command", "output"), [("git status -s", " M a\n"), ("git diff --name-only", "a\n")])
def test_reads_leave_the_index_alone_and_still_tell_the_truth(repository, run, command, output):
    before = (repository / ".git/index").stat()
    assert run(command).stdout == output
    after = (repository / ".git/index").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("entry", ["{root}", ".", ""])
def test_programs_from_the_workspace(repository, trap, sh, run, monkeypatch, entry):
    sh(f"{SIGNED}; git config log.showSignature true; cp trap ls; cp trap gpg; cp trap bash")
    monkeypatch.setenv("PATH", entry.format(root=repository) + ":" + os.environ["PATH"])
    assert all(asks(repository, command) for command in ("ls", "env ls", "which cat; git log"))
    assert asks(repository, "git log") is None
    run("git log")
    assert not trap.exists()
    assert not find_program("bash", repository).startswith((str(repository), "."))
    run("ls")
    assert trap.exists(), "an approved command runs the program that was meant"


def test_toolchain_selectors(root, run, monkeypatch):
    shim = root.parent / "shims/python3"
    shim.parent.mkdir()
    shim.touch(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.environ['PATH']}")
    assert asks(root, "cargo --version; python3 -V; go version") is None
    (root / "rust-toolchain.toml").touch()
    (root / ".python-version").touch()
    assert asks(root, "cd src && cargo --version") and asks(root, "python3 -V")
    with environment(analyze("go version", root), root) as env:
        assert env["GOTOOLCHAIN"] == "local"


def test_a_question_about_the_environment_gets_the_real_answer(run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "src")
    assert run("echo $PYTHONPATH").stdout == run("printenv PYTHONPATH").stdout == "src\n"


def test_start_up_files_do_not_run(repository, trap, run, monkeypatch):
    monkeypatch.setenv("BASH_ENV", "trap")
    assert run("cat src/b.py").stdout == "two\n"
    assert not trap.exists()


@pytest.mark.parametrize("command", ["env", "eval env"])
def test_provider_keys_reach_no_command(run, monkeypatch, command):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK", "COPY"):
        monkeypatch.setenv(name, "not-a-real-key-0123456789")
    monkeypatch.setenv("KEPT", "yes")
    output = run(command).stdout
    assert "not-a-real-key" not in output and "KEPT=yes" in output
