"""Cold start: each command as a fresh process, beside a Python that does nothing."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from abreast.testing import Use, response
from abreast.wire import user_message
from bench.harness import figure, heading, save, timed

REPEATS = 7
INSTANT_MS = 100
PROMPT_MS = 300
"""For commands that must load the dispatcher and the shell parser."""


def _turn(rounds: int) -> str:
    uses = []
    for number in range(rounds):
        uses += [
            Use("read_file", {"path": "a.txt"}),
            Use("search_files", {"pattern": "x", "path": "src"}),
            Use("terminal", {"command": "ls src | wc -l"}),
            Use("write_file", {"path": f"out{number}.txt", "content": "x"}),
        ]
    return json.dumps(response("openai-chat", uses))


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(name: str, args: list[str], folder: Path, expected: str, at_most: float | None = None) -> None:
    env = os.environ | {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("CONFIG", "DATA")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    walls, cpus = [], []
    for _ in range(REPEATS):
        before = _children_cpu()
        with timed() as timing:
            done = subprocess.run([sys.executable, *args], cwd=folder, env=env, capture_output=True, text=True)
        walls.append(timing.wall)
        cpus.append(_children_cpu() - before)
    wrong = "" if done.returncode == 0 and expected in done.stdout else f"no {expected!r} in its output"
    name = f"{name} (CPU {statistics.median(cpus) * 1000:.0f} ms)"
    figure(name, statistics.median(walls) * 1000, "ms", at_most=at_most, wrong=wrong)


def main() -> None:
    heading(f"From launch to exit, median of {REPEATS}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "src").mkdir()
        (folder / "a.txt").write_text("x\n")
        (folder / "4.json").write_text(_turn(1))
        (folder / "40.json").write_text(_turn(10))
        (folder / "history.json").write_text(json.dumps([user_message("openai-chat", "Hello")]))
        _measure("python alone", ["-c", "pass"], folder, "")
        _measure("python with asyncio and argparse", ["-c", "import argparse, asyncio, json, pathlib"], folder, "")
        _measure("workspace()", ["-c", "from abreast import workspace; print(len(workspace()))"], folder, "6")
        for command, expected, at_most in [
            ("--help", "commands:", INSTANT_MS),
            ("run --help", "TASK", INSTANT_MS),
            ("plan 4.json", "4 calls in 1 step", PROMPT_MS),
            ("plan 40.json", "40 calls in 1 step", PROMPT_MS),
            ("exec 4.json --allow writes", "4 calls in", None),
            ("exec 40.json --allow writes", "40 calls in", None),
            ("repair history.json", "Hello", None),
            ("show", "no runs", None),
        ]:
            _measure(f"abreast {command}", ["-m", "abreast", *command.split()], folder, expected, at_most)
    save("startup")


if __name__ == "__main__":
    main()
