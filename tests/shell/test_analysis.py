import json
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.core.schedule import finish_times
from abreast.dispatch.paths import claim_of
from abreast.tools.shell import analyze, arguments, programs, shell_effects, syntax


def names(resources):
    return " ".join(sorted(name.removeprefix("file:").removeprefix("/w/") for name in resources))


@pytest.mark.parametrize(
    ("command", "reads", "writes"),
    [
        ("", "", ""),
        ("cat a 'b' \"c\" \\d", "a b c d", ""),
        ("cat a | grep x | sort | uniq -c 2>/dev/null", "a", ""),
        ("nl -ba a | sed -n '1,20p'", "a", ""),
        ("grep -rn x", "/w", ""),
        ("grep -e x -f p a", "a p", ""),
        ("rg x src", ".fdignore .gitignore .ignore .rgignore src", ""),
        ("cd src && cat a 2>&1 | head", "src/a", ""),
        ("cd src; cat a", "a src/a", ""),
        ("cd src || cat a", "a src", ""),
        ("(cd src); cat a", "a src", ""),
        ("cat src/{a,b}.py", "src/a.py src/b.py", ""),
        ('f=a; wc -l "$f" $f.bak', "a a.bak", ""),
        ('for f in a b; do head -1 "$f"; done', "a b", ""),
        ('echo "$(cat a)" "`cat b`"; cmp <(sort c) d', "a b c d", ""),
        ("if [ -f a ]; then cat b; else cat c; fi", "a b c", ""),
        ("LC_ALL=C timeout 5 env TZ=UTC bash -c 'cat a'", "a", ""),
        ("awk -F: '$2 > 1 {print $1}' a", "a", ""),
        ("jq --slurpfile x b .y a", "a b", ""),
        ("find src -name '*.py' -newer a", "a src", ""),
        ("cat > f <<'E'\n$(rm x)\nE", "", "f"),
        ("cd src && echo x > f", "", "src/f"),
        ("cat > f a", "a", "f"),
        ("sed -i.bak s/a/b/ f", "", "f f.bak"),
        ("sed -i '' s/a/b/ f", "", "f"),
        ("mkdir -p a/b", "", "a a/b"),
        ("cd a; mkdir -p a/b", "", "a a/a a/a/b a/b"),
        ("cp a b", "a", "b b/a"),
        ("mv a b src", "", "a b src/a src/b"),
        ("rm -f build/*.o", "", "build"),
        ("cat a | tee -a log", "a", "log"),
        ("uniq a b", "a", "b"),
        ("xxd -ps a; tree -L 2 b; bash -n c", "a b c", ""),
        ("find src -type f -exec wc {} +", "src", ""),
        ("find src -type f -print0 | xargs -0 grep -r x", "/w src", ""),
        ("mv a b && cat b", "", "a b b/a"),
        ('cat $PWD/a; cd src && wc "$(pwd)/b"', "a src/b", ""),
        ("gofmt -w a.go", "", "a.go"),
        *((c, "*", "") for c in ("git diff $(git merge-base a b)..HEAD", "git shortlog -sne", "git ls-remote origin")),
        *((c, "*", "") for c in ("cat src/*.py", "grep -R x src", "find -L .", "diff a b", 'cat "$(cat a)"')),
        *((c, "*", "") for c in ("git branch -a", "git tag -l", "git -C x log -3", "gh pr view 1", "go version")),
        *((c, "*", "") for c in ("find . -exec grep x {} +", "ls | xargs wc -l", "false && f=a; cat $f")),
    ],
)
def test_named_paths(command, reads, writes):
    effects = shell_effects(command, "/w")
    assert (names(effects.reads), names(effects.writes)) == (reads, writes)


@pytest.mark.parametrize(
    "command",
    [
        *("git branch x", "git tag v1", "sort -o o i", "sort -ro o i", "sort --out=o i", "git stash", "git st"),
        *("git diff --output=x", "git -c core.pager=x log", "git config a.b c", "git reflog expire", "git fetch"),
        *("git log $(cat a)", "git log --grep --output=x", "git remote add a b", "git symbolic-ref HEAD x"),
        *("gh api x -f a=b", "gh api -X POST x", "gh api graphql -f query='mutation {x}'", "gh pr view --web"),
        *("python -c 1", "python --version -c 1", "./ls", "$x", "make", "date 0101", "hostname x", "go env -w A=b"),
        *("sed 'w x' a", "sed s/a/b/e a", "sed -n p *", "sed -e p -e 'w x' a", "sed 's/[/]/x/w y' a", "sed -f s a"),
        *("awk '{print > \"x\"}'", "awk 'BEGIN{system(\"x\")}'", "awk '{print /;/ | \"sh\"}'", "rg --pre x y"),
        *("find . -delete", "find . -exec rm {} +", "find . -name *", "ls | xargs rm", "ls | xargs sort", "rg x *"),
        *("echo > $f", "echo > *", 'cd "$d" && echo > f', "cat < /dev/tcp/h/1", "cat <a >/dev/stdin", "echo >& f"),
        *("cat <<E\n`rm x`\nE", "cat <<E\n  $(rm x)\nE", "echo ${x:-`rm x`}", "echo $((x))", "echo ${x@P}"),
        *("echo a\n\\rm x", "sort -\\\no x", "echo \\ #; npm i", "cat <<E\n E\ncat '\nE\nnpm i\n'", "ls\rrm"),
        *("printf -v PATH x", "printf %n PATH", "[ -v 'a[$(rm x)]' ]", "[[ 'a[$(rm x)]' -eq 1 ]]", "[ a > b ]"),
        *("PATH=. ls", "PATH=.; ls", "env LD_PRELOAD=x ls", "read PATH", "for PATH in .; do ls; done", "ls &"),
        *("ls() { rm x; }; ls", "bash x.sh", "bash -lc ls", "sh -c 'ls &>/dev/null rm x'", "eval ls", "cat 'a"),
        *("ln -s /etc x && cat x/passwd", "rm l; mkdir l; cat l/../../x", "cat <(touch x)", "tail -f log"),
        *("xxd -ps a b", "xxd -pl a b", "tree -Lo 1 out", "grep -r --context 3 x", "git config user.name --"),
        *("git diff $(git merge-base a b)--output=x", "touch $(git merge-base a b)", "bash -nc ls", "bash -n +n"),
        *("find . | xargs sort", "find . -print0 | xargs -0 rm", "for f in src/*; do sed -n p $f; done"),
        *("chmod a -w", "bash -n +n <<< 'rm x'"),
        *("f=a; for i in 1 2; do touch $f; f=b; done", "for i in 1 2; do touch a; cd b; done"),
    ],
)
def test_barriers(command):
    effects = shell_effects(command, "/w")
    assert effects.access == "barrier"
    assert effects.known_side_effect and effects.relinks and effects.reason


def test_reasons_name_the_cause():
    assert shell_effects("sort -o o i").reason == "`sort -o` writes a file"
    assert shell_effects("ls && frob x").reason == "`frob` is not a known program"
    assert shell_effects("ls --frob").reason == "`ls --frob` is not a known flag"


def test_relinks():
    assert all(shell_effects(c, "/w").relinks for c in ("ln -s a b", "mv a b", "rm a", "cp -a a b", "rmdir a"))
    assert all(shell_effects(c, "/w").relinks is False for c in ("echo > a", "cp a b", "sed -i.b p a", "mkdir a"))


@pytest.mark.parametrize(
    "command",
    [
        *("mv src x && cat x/link", "cp -r src x; ls", "mv src x/src/link/y x", "gofmt -w src"),
        "rm src/link; mkdir src/link; cat a",
    ],
)
def test_moving_a_link_changes_what_other_paths_mean(root, command):
    assert shell_effects(command, root).access == "write"
    (root / "src/link").symlink_to("../a")
    assert shell_effects(command, root).access == "barrier"


def test_a_search_reads_the_ignore_files_of_its_repository(root):
    (root / ".git").mkdir()
    assert {f"file:{root}/.gitignore", f"file:{root}/.git/info/exclude"} < {*shell_effects("rg x", root / "src").reads}


def test_bsds_cp_follows_links(monkeypatch):
    monkeypatch.setattr(programs, "BSD", True)
    assert shell_effects("cp -r a b", "/w").reads == ("*",)


def test_a_copy_into_a_folder_with_links_may_write_anywhere(root):
    assert shell_effects("cp -r new/. src", root).access == "write"
    (root / "src/link").symlink_to("../a")
    assert shell_effects("cp -r new/. src", root).access == "barrier"


@pytest.mark.parametrize(
    "command", ["uniq a -c", "sed -i -e p a", "echo \"$(cat <<'E'\n) $(rm x)\nE\n)\"", "touch a -d b"]
)
def test_what_bsd_reads_another_way(command, monkeypatch):
    for module in (arguments, programs, syntax):
        monkeypatch.setattr(module, "BSD", False)
    assert shell_effects(command, "/w").access != "barrier"
    for module in (arguments, programs, syntax):
        monkeypatch.setattr(module, "BSD", True)
    assert shell_effects(command, "/w").access == "barrier"


@pytest.mark.parametrize(
    ("commands", "steps"),
    [
        (["git status", "rg x", "ls", "cat a", "git log", "wc -l b"], [1, 1, 1, 1, 1, 1]),
        (["git fetch", "git rev-list HEAD..origin/main"], [1, 2]),
        (["git push", "npm publish"], [1, 2]),
        (["git add x", "git commit"], [1, 2]),
        (["echo > b", "cat a", "cd . && cat a", "cat b"], [1, 1, 1, 2]),
        (["mkdir -p x/y", "echo > x/z"], [1, 2]),
        (["echo > .gitignore", "rg x src"], [1, 2]),
    ],
)
def test_order(root, commands, steps):
    assert finish_times([claim_of(shell_effects(c, root)) for c in commands], [1] * len(steps)) == steps


def test_commands_include_those_in_wrappers_and_substitutions():
    assert analyze("timeout 5 npm test | tee $(date)").commands == [
        ("timeout", "5", "npm", "test"),
        ("npm", "test"),
        ("date",),
        ("tee", "…"),
    ]


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "command",
    [
        "a|" * 90_000,
        "echo " + "x" * 10_000_000,
        "(" * 400 + "ls" + " )" * 400,
        "echo " + "$(echo " * 100 + ")" * 100,
        "env " * 5_000 + "ls",
        "ls;" * 50_000,
        "cat" + " a" * 90_000,
        "! " * 50_000 + "npm",
        "if :; then " * 5_000 + "ls" + "; fi" * 5_000,
        "".join(f"for v{n} in 1 2 3 4 5 6; do " for n in range(12)) + ":" + "; done" * 12,
        "v=xx; " + "v=$v$v; " * 60 + "touch $v",
        "sed '" + "s/a/b/;" * 20_000 + "w x'",
        "mkdir " + "a/" * 90_000,
        "(" * 5 + "<<'E'\n" + "a|" * 90_000 + "\nE",
        "cat \ud800",
        *(f">o *{'9' * digits}>" for digits in (800, 150_000)),
    ],
    ids=lambda command: ascii(command[:16]),
)
def test_past_a_limit_is_a_barrier(command):
    assert shell_effects(command, "/w").access == "barrier"


def test_a_large_here_document_is_a_named_write():
    assert shell_effects("cat > f <<'E'\n" + "f(x[1]) | $y\n" * 10_000 + "E", "/w").writes == ("file:/w/f",)


@pytest.mark.skipif(sys.platform != "linux", reason="needs strace")
def test_commands_touch_only_what_was_predicted(needs):
    needs("strace")
    command = [sys.executable, "-m", "tests.shell.traced", "1200"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_most_real_commands_are_reads(shared):
    lines = (shared / "corpus/shell/commands.jsonl").read_text().splitlines()
    reads = sum(shell_effects(json.loads(line)["command"], "/w").access == "read" for line in lines)
    assert reads / len(lines) >= 0.55


def test_real_turns_take_fewer_steps_than_under_hermes(shared):
    from bench.shell import replay

    gains = {name: hermes / ours for name, (_, _, hermes, ours) in replay().items()}
    assert gains["shell"] >= 1.9 and gains["all"] >= 1.55
