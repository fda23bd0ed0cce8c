import os
import subprocess
import sys

import pytest

from abreast.cli import COMMANDS, main
from tests.cli.calls import read

HEAVY = {"pydantic", "rich", "openai", "anthropic", "boto3", "mcp", "numpy", "dbos", "genai_prices"}


def imported(project, *args):
    script = f"import sys; from abreast.cli import main; main({list(args)!r}); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, env=project.env, capture_output=True)
    assert done.returncode == 0
    return set(done.stderr.decode().split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as leaving:
        main([command, "--help"])
    assert leaving.value.code == 0
    assert f"usage: abreast {command}" in capsys.readouterr().out


def test_help_takes_a_command(project):
    assert project.run("help", "plan").stdout.startswith("usage: abreast plan")


def test_help_and_plan_load_nothing_heavy(project):
    assert not imported(project, "--help") & (HEAVY | {"asyncio"})
    assert not imported(project, "plan", project.turn(read("notes.txt"))) & HEAVY


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["paln"], "Did you mean plan?"),
        (["plan", "f", "--alow", "all"], "Did you mean --allow"),
        (["plan", "f", "--allow", "write"], "Did you mean writes?"),
        (["run", "x", "--max-turns", "0"], "above 0"),
        (["run", "x", "--max-cost", "nan"], "above 0"),
        (["exec"], "FILE"),
    ],
)
def test_a_wrong_command_line_gets_one_line(project, args, words):
    assert words in project.fails(*args, status=2)


def test_a_closed_pipe_ends_quietly(project):
    reading, writing = os.pipe()
    os.close(reading)
    assert project.run("--help", status=141, stdout=writing).stderr == ""
    os.close(writing)


def test_a_file_in_the_workspace_cannot_stand_in_for_a_library(project):
    for name in ("argparse", "platformdirs"):
        project.write(f"{name}.py", "raise SystemExit('planted')")
    assert project.json("plan", project.turn(read("notes.txt")))["calls"]


def test_demo_draws_both_runs_and_leaves_nothing(project):
    (temporary := project.outside / "temporary").mkdir()
    project.env["TMPDIR"] = str(temporary)
    shown = project.run("demo").stdout
    assert shown.count("terminal sh test.sh") == 2
    assert "waited for 5: both touch cart.py" in shown
    assert "are the same" in shown
    assert not list(temporary.glob("abreast-demo-*"))
    assert project.git("status", "--short") == ""
