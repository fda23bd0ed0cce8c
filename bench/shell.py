"""The shell analysis: how much of real commands it understands, what that saves, and how long it takes."""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path
from shutil import copytree, ignore_patterns

from abreast.core.effects import FILE, Effects
from abreast.core.schedule import finish_times
from abreast.dispatch.paths import claim_of
from abreast.tools.shell import shell_effects
from bench.harness import figure, heading, save

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
KINDS = {
    **dict.fromkeys(("Bash", "bash", "exec_command"), "shell"),
    **dict.fromkeys(("Read", "read", "Grep", "Glob"), "read"),
    **dict.fromkeys(("Edit", "edit", "Write", "write"), "write"),
    **dict.fromkeys(("WebSearch", "WebFetch"), "web"),
}
COMMANDS = [
    "git status --short",
    "git log --stat -3 | tail -5",
    "grep -rn 'def __init__' --include='*.py' . | wc -l",
    "grep -rniE 'todo|fixme' --include='*.py' . | sort | head -20",
    "find . -name '*.py' -size +60k | sort",
    "git grep -c 'import os' | sort -t: -k2 -rn | head",
]


def rows(name: str) -> list[dict]:
    return [json.loads(line) for line in (CORPUS / name).read_text().splitlines()]


def corpus() -> None:
    heading("Commands that coding agents issued")
    commands = [row["command"] for row in rows("shell/commands.jsonl")]
    shell_effects("ls")
    found, times = [], []
    for command in commands:
        start = time.perf_counter()
        found.append(shell_effects(command, "/repository"))
        times.append(time.perf_counter() - start)
    shares = Counter(effects.access for effects in found)
    figure(f"judged reads, of {len(found):,}", 100 * shares["read"] / len(found), "%", at_least=55)
    figure("judged writes of named paths", 100 * shares["write"] / len(found), "%")
    figure("median analysis", statistics.median(times) * 1e6, "µs", at_most=200)
    figure("99th percentile", statistics.quantiles(times, n=100)[-1] * 1e6, "µs")
    for reason, count in Counter(effects.reason for effects in found if effects.access == "barrier").most_common(10):
        print(f"    {count:>4}  {reason}")


def effects_of(call: dict, folder: str) -> Effects:
    kind, arguments = KINDS[call["name"]], call["arguments"]
    if kind == "shell":
        return shell_effects(arguments.get("command") or arguments["cmd"], arguments.get("workdir") or folder)
    if kind == "web":
        return Effects(reads=("web",))
    path = (FILE + os.path.join(folder, arguments.get("file_path") or arguments.get("path") or "."),)
    return Effects(writes=path) if kind == "write" else Effects(reads=path)


def our_steps(calls: list[dict]) -> int:
    claims = [claim_of(effects_of(call, folder_of(calls))) for call in calls]
    return int(max(finish_times(claims, [1] * len(claims))))


def hermes_steps(calls: list[dict]) -> int:
    """Hermes 0.21's policy: calls share a run until two conflict, and every shell command runs alone."""
    steps, run = 0, []
    for call in calls:
        claim = None if KINDS[call["name"]] == "shell" else claim_of(effects_of(call, folder_of(calls)))
        if claim is None or not run or any(map(claim.conflicts, run)):
            steps, run = steps + 1, []
        run += [claim] if claim else []
    return steps


def folder_of(calls: list[dict]) -> str:
    """The logs omit the working folder. Where a turn writes a file, its folder is the guess that conflicts most."""
    written = (call["arguments"].get("file_path", "") for call in calls if KINDS[call["name"]] == "write")
    return next((os.path.dirname(path) for path in written if path.startswith("/")), "/repository")


def replay() -> dict[str, tuple[int, int, int, int]]:
    """For all turns and those with a shell call: the turns, and the steps one by one, under Hermes and under ours."""
    turns = [row["calls"] for row in rows("batches/batches.jsonl")]
    turns = [calls for calls in turns if all(call["name"] in KINDS and not cut(call) for call in calls)]
    groups = {"all": turns, "shell": [calls for calls in turns if any(KINDS[c["name"]] == "shell" for c in calls)]}
    return {
        name: (len(group), *(sum(map(steps, group)) for steps in (len, hermes_steps, our_steps)))
        for name, group in groups.items()
    }


def cut(call: dict) -> bool:
    """Whether the corpus cut the command short. A cut edit still names its file."""
    return bool(call.get("cut")) and KINDS[call["name"]] == "shell"


def batches() -> None:
    for name, (turns, one_by_one, hermes, ours) in replay().items():
        heading(f"Steps in {turns:,} real turns" + (" with a shell call" if name == "shell" else ""))
        figure("one by one", one_by_one)
        figure("Hermes 0.21's policy", hermes)
        figure("abreast", ours)
        figure("fewer than Hermes", hermes / ours, "x", at_least=1.9 if name == "shell" else 1.55)


def run_turn(folder: str, *options: str) -> tuple[float, list[dict]]:
    """The time from the first call's start to the last one's end, and the results."""
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": "terminal", "arguments": json.dumps({"command": c})}}
        for n, c in enumerate(COMMANDS)
    ]
    program = [os.path.join(os.path.dirname(sys.executable), "abreast"), "exec", "-", "--json", "--workspace", folder]
    message = json.dumps({"role": "assistant", "tool_calls": calls})
    done = subprocess.run([*program, *options], input=message, capture_output=True, text=True, check=True)
    results = json.loads(done.stdout)["results"]
    return max(result["finished"] for result in results), results


def real_commands() -> None:
    heading(f"Six real commands through `abreast exec`, on Python's standard library in git, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as top:
        folder = os.path.join(top, "repository")
        copytree(sysconfig.get_path("stdlib"), folder, ignore=ignore_patterns("site-packages", "__pycache__", "*.a"))
        setup = "git init -q && git add . && git -c user.name=n -c user.email=n@example.com commit -qm import"
        subprocess.run(setup, shell=True, cwd=folder, check=True)
        runs = [(run_turn(folder, "--max-concurrency", "1"), run_turn(folder)) for _ in range(5)]
    outcomes = {tuple((r["status"], r["text"]) for r in results) for pair in runs for _, results in pair}
    right = len(outcomes) == 1 and all(status == "ok" for status, _ in next(iter(outcomes)))
    serial, together = (statistics.median(pair[side][0] for pair in runs) for side in (0, 1))
    figure("one by one", serial * 1000, "ms")
    figure("abreast", together * 1000, "ms")
    figure("faster", serial / together, "x", wrong="" if right else "a command failed, or the results differ")


def main() -> None:
    if CORPUS.is_dir():
        corpus()
        batches()
    else:
        print(f"The corpus is not at {CORPUS}, so its figures are left out.")
    real_commands()
    save("shell")


if __name__ == "__main__":
    main()
