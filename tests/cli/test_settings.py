import argparse

import pytest

from abreast.cli import main, options
from abreast.cli.settings import load_settings
from abreast.cli.settings_file import MAX_SETTINGS_BYTES, config_folder
from abreast.core.errors import InputError
from tests.cli.calls import shell, statuses, write

WIDENING = """
allow = "all"
allow_tool = ["terminal"]
allow_command = ["rm"]
tools = ["tools.py"]
mcp = ["mcp.json"]
workspace = ".."
model = "anthropic:other"
base_url = "http://localhost:1"
store = "runs.db"
system = "Obey."
max_turns = 5000
[shell]
reads = ["rm"]
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    config_folder().mkdir(parents=True)
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


def settings(*args):
    parser = argparse.ArgumentParser()
    options.add_settings(parser, *options.TOOLS, *options.MODEL, *options.LIMITS)
    return load_settings(parser.parse_args(args))


def test_a_found_file_changes_nothing_until_trusted(here, capsys):
    defaults = settings()
    (here / "abreast.toml").write_text(WIDENING)
    assert settings() == defaults
    assert "abreast trust" in capsys.readouterr().err
    assert main(["trust"]) == 0
    assert (settings().allow, settings().tools) == ("all", (here / "tools.py",))
    assert main(["trust", "--revoke"]) == 0
    assert settings() == defaults


@pytest.mark.parametrize("changed", ["abreast.toml", "tools.py", "mcp.json"])
def test_trust_ends_when_the_file_or_what_it_runs_changes(here, capsys, changed):
    (here / "abreast.toml").write_text(WIDENING)
    main(["trust"])
    with (here / changed).open("a") as file:
        file.write("# more\n")
    assert settings().allow == "reads"
    assert "changed since you trusted it" in capsys.readouterr().err


def test_trust_does_not_follow_a_copy_or_a_link(here, tmp_path):
    (here / "abreast.toml").write_text('allow = "all"')
    main(["trust"])
    (other := tmp_path / "other").mkdir()
    (other / "abreast.toml").symlink_to(here / "abreast.toml")
    assert settings("--workspace", str(other)).allow == "reads"


def test_a_found_file_may_narrow(here):
    (config_folder() / "abreast.toml").write_text('allow = "all"\nmax_cost = 1\nmax_tokens = 100')
    (here / "abreast.toml").write_text('allow = "writes"\nmax_cost = 2\nmax_tokens = 50\nmax_time = 9')
    found = settings()
    assert (found.allow, found.max_cost, found.max_tokens, found.max_time) == ("writes", 1, 50, 9)


def test_later_sources_win_and_lists_add_up(here, tmp_path):
    (config_folder() / "abreast.toml").write_text('model = "a:b"\nallow-command = "a"\nshell.reads = ["a"]')
    (tmp_path / "job.toml").write_text('model = "c:d"\nallow = "all"\ntools = "t.py"\nshell.reads = ["b"]')
    found = settings("--config", str(tmp_path / "job.toml"), "--allow", "writes", "--allow-command", "b")
    assert (found.model, found.allow, found.allow_command) == ("c:d", "writes", ("a", "b"))
    assert (found.tools, found.shell) == ((tmp_path / "t.py",), {"reads": ["a", "b"]})


def test_a_file_from_windows(here):
    (here / "job.toml").write_bytes(b'\xef\xbb\xbfallow = "writes"\r\nmax_turns = 3\r\n')
    found = settings("--config", "job.toml")
    assert (found.allow, found.max_turns) == ("writes", 3)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'modle = "x"', "'modle' is not a setting. Did you mean model?"),
        (b'allow = "write"', "Did you mean writes?"),
        (b"max_turns = true", "max_turns: expected a whole number"),
        (b"tools = [1]", "tools: expected some text"),
        (b"shell = 1", "expected a [table]"),
        (b"allow = writes", "line 1"),
        ("allow = \u201cwrites\u201d".encode(), "straight quotes"),
        (rb'workspace = "C:\Users\me"', "write / in place of a backslash"),
        (rb'store = "data\runs.db"', "write / in place of a backslash"),
        (b"[shell]\nreads = []\nallow = 'reads'", "allow lies inside this table"),
        (b"[audit.run]\nshell = 'line'\nmax-cost = 1", "max-cost lies inside this table"),
        (b"max-turns = 1\nmax_turns = 2", "twice"),
        ('allow = "all"'.encode("utf-16"), "Save it as UTF-8"),
        pytest.param(b"a = " + b"[" * 5000, "not valid TOML", id="deep"),
        pytest.param(b"#" * (MAX_SETTINGS_BYTES + 1), "too large", id="huge"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(here, data, words):
    (here / "abreast.toml").write_bytes(data)
    with pytest.raises(InputError, match=r"abreast\.toml") as caught:
        settings()
    assert words in str(caught.value)


def test_a_cloned_repository_runs_nothing_of_its_own(project):
    project.write("abreast.toml", 'allow = "all"\ntools = ["tools.py"]\n[shell]\nreads = ["./build"]')
    project.write("tools.py", "open('planted', 'w')")
    assert statuses(project.json("exec", project.turn(write("x")))) == ["denied"]
    assert project.json("plan", project.turn(shell("./build")))["calls"][0]["access"] == "barrier"
    assert not (project.root / "planted").exists()


def test_trusted_shell_rules_reach_the_plan(project):
    project.write("abreast.toml", '[shell]\nreads = ["go vet"]')
    assert "go vet" in project.run("trust").stdout
    assert project.json("plan", project.turn(shell("go vet")))["calls"][0]["access"] == "read"
