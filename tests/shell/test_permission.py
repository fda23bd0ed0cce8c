import os

import pytest

from abreast.core.errors import DeclarationError
from abreast.tools.shell import Policy, analyze


def ask(root, command, allow="reads", **options):
    return Policy(root, allow, **options).command(analyze(command, root))


@pytest.mark.parametrize(
    "command",
    [
        *("", "ls", "cat a | wc -l", "cd src && cat ../a", "grep -R x .", "cat src/*.py *", "diff a src/b.py"),
        *("find . -type f -exec grep x {} +", 'for f in src/*; do wc -l "$f"; done', "echo $? >/dev/null"),
        *("find . -name '*.py' 2>/dev/null | xargs grep -l x", "find src -print0 | xargs -0 sed -n 1p"),
        *("find . -type f | xargs -I{} wc -l {}", "for f in src/*.py; do echo $f; head ${f}; done", "grep -R x src/*"),
    ],
)
def test_reads_inside_run_unasked(root, command):
    assert ask(root, command) is None


@pytest.mark.parametrize(
    "command",
    [
        *("cat ../secret", "cat ~/x", "cat < ../secret", "cd .. && ls", "cat src/out", "cat src/*", "cat */o?t"),
        *("cat src/[o]ut", "echo ../*", "grep -R x .", "rg -L x", "diff src .", "find src -exec cat {} +"),
        *("grep -f ../secret a", "cat $(cat a)", "ls | xargs cat", "env", "echo $TOKEN", "jq -n env", "gh pr view"),
        *("awk 'BEGIN{print ENVIRON[\"X\"]}'", "cat /proc/self/cwd/a", "cat .*/secret", "cat loop/../src/out", "ps"),
        *("cat <<E\n$TOKEN\nE", "test -f ../secret", "git -C .. status", "cd && ls", "cat {a,../secret}"),
        *("xxd -ps ../secret", "git -C src rev-parse ../*", "for f in src/*; do cat $f; done", "grep -R x s*"),
        *("find src | xargs cat", "find src -name 'o*' -print0 | xargs -0 cat", "find src ! -type f -exec cat {} +"),
        *("find src -type f -o -exec cat {} +", "find src -name out -o -name b.py | xargs cat"),
    ],
)
def test_other_reads_overlap_but_need_approval(root, command):
    (root / "src/out").symlink_to("../../secret")
    (root / "loop").symlink_to("loop")
    assert analyze(command, root).effects.safe
    assert ask(root, command) and ask(root, command, "writes")
    assert ask(root, command, "all") is None


@pytest.mark.parametrize(
    "command",
    [
        *("find a | xargs cat <<'E'\n../secret\nE", "find a | xargs cat < a", "find a -type x |& xargs cat"),
        *("find a 2>&1 | xargs cat", 'find a | xargs grep "x$(head -c1)"', "find a -printf x | xargs cat"),
        *("find a | xargs -d/ cat", "find a | xargs -0 cat", "find a | cat a | xargs cat", "find -L a | xargs cat"),
        *("bash -c 'cat a; find a' | xargs cat", "{ cat a; find a; } | xargs cat", "find 'a b' | xargs cat"),
        *("find a | head -c3 | xargs cat", "find a | sort a | xargs cat", "cd src; cat $PWD/../a"),
        *("for f in x[' ../secret'; do cat $f; done", "for f in 'x ../'*; do cat $f; done"),
    ],
)
def test_names_that_may_not_be_those_on_disk(root, command):
    assert ask(root, command)


@pytest.mark.parametrize("command", ["find . -type f | sort | head -9 | xargs cat", "for f in */*; do cat $f; done"])
def test_a_name_that_would_be_split(root, command):
    assert ask(root, command) is None
    assert ask(root, f"mkdir 'x ..'; touch 'x ../secret'; {command}", "writes")
    (root / "x ..").mkdir()
    (root / "x ../secret").touch()
    assert "split" in ask(root, command).reason


def test_links_that_find_does_not_hand_on(root):
    (root / "src/python").symlink_to("../../secret")
    assert ask(root, "find . -name '*.py' | xargs wc; find . -type f -exec wc {} +") is None


def test_a_pattern_may_leave_by_a_folder_that_the_line_makes(root):
    assert "outside" in ask(root, "mkdir d; cat d/../../*", "writes").reason


def test_a_file_named_like_a_flag(root):
    assert ask(root, "grep x *") is None
    assert ask(root, "touch ./-R; grep x *", "writes")
    (root / "-R").touch()
    assert ask(root, 'for f in *; do grep "$f" a; done')
    assert "flag" in ask(root, "grep x *").reason


@pytest.mark.parametrize("command", ["echo > new", "sed -i.b p a", "mkdir -p x/y", "mv a src", "rm -r src", "cp a ."])
def test_writes_inside(root, command):
    assert ask(root, command).remedy == "--allow writes"
    assert ask(root, command, "writes") is None


@pytest.mark.parametrize(
    "command",
    [
        *("echo > ../x", "echo > .git/config", "echo > .GIT/hooks/x", "cp a abreast.toml", "cp x/abreast.toml ."),
        *("rm -rf .", "mv src .git", "ln .git/config x", "echo > sub/.git", "echo > sub/HEAD", "tee .mcp.json"),
        *("echo > alias/config", "echo > settings", "cp -r src/. .", "echo > a; echo > .envrc", "npm test"),
        *("echo > rust-toolchain.toml", "rm ../back", "mkdir -p src/../.git/x"),
    ],
)
def test_protected_and_outside_writes(root, command):
    (root / "alias").symlink_to(".git")
    (root / "abreast.toml").symlink_to("settings")
    (root.parent / "back").symlink_to(root / "a")
    assert ask(root, command, "writes")
    assert ask(root, command).remedy != "--allow writes"


def test_whatever_git_would_run_is_protected(repository, sh):
    sh("git config core.hooksPath hooks; git config include.path ../team.cfg; mkdir hooks; ln -s ../src/b.py hooks/x")
    policy = Policy(repository, "writes")
    assert all(map(policy.write, ("hooks/pre-commit", "team.cfg", "src/b.py", "src")))
    assert policy.write("src/c.py") is None


def test_programs_on_path_are_protected(root, monkeypatch):
    monkeypatch.setenv("PATH", f"{root}/venv/bin:{os.environ['PATH']}")
    assert Policy(root, "writes").write("venv/bin/ls")


def test_plain_paths(root):
    (root / "out").symlink_to(root.parent)
    (root / "dangling").symlink_to("../new")
    policy = Policy(root, "writes", protect=["src/keys"])
    assert not any(map(policy.read, ("a", root / "a", "new", "out/work/a", ".git/config")))
    assert all(map(policy.read, ("out/secret", "../work2", "a\0", "\ud800", "x" * 300, "a/" * 9_000)))
    assert all(map(policy.write, ("dangling", "src/keys/k", "src", "a\0")))
    assert policy.write("src/b.py") is None
    assert Policy(root).write("a").reason == "it writes a"


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("npm test", True),
        ("cd src && timeout 9 npm test -- -x 2>&1 | tail -5", True),
        ("bash -c 'npm test'", True),
        ("git commit -m \"$(cat <<'E'\nFix it\nE\n)\"", True),
        ("npm test - <<'E'\nx\nE", True),
        ("npm testx", False),
        ("npm test; npm publish", False),
        ("npm test $(curl x)", False),
        ("npm test > a", False),
        ("npm test < ../secret", False),
        ("NODE_OPTIONS=x npm test", False),
        ("PATH=.; npm test", False),
        ("cd .. && npm test", False),
        ("find .. -exec npm test \\;", False),
        ("npm test ${x:-`curl x`}", False),
        ("npm test &", False),
    ],
)
def test_allowed_commands_match_each_parsed_command(root, command, allowed):
    assert (ask(root, command, allow_commands=["npm test", "git commit"]) is None) == allowed


def test_the_remedy_works_and_always_covers_one_command(root):
    first, second = ask(root, "npm test"), ask(root, "npm test; curl x")
    assert first.remedy == "--allow-command 'npm test'"
    both = "--allow-command 'git add' --allow-command 'git commit' --allow writes"
    assert ask(root, "git add -A && git commit -qm x && echo > a").remedy == both
    assert ask(root, "A=1 npm test").remedy == "--allow-command 'A=1 npm test'"
    assert first.scope != second.scope


@pytest.mark.parametrize("options", [{"allow": "read"}, {"allow_commands": "ls"}, {"allow_commands": [" "]}])
def test_bad_options(options):
    with pytest.raises(DeclarationError):
        Policy(".", **options)
