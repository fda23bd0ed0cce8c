"""A gigabyte of command output in bounded memory, and what `terminal` adds to starting a process."""

import json
import os
import resource
import subprocess
import sys
import tempfile

from abreast import Call, Dispatcher, workspace
from bench.harness import figure, heading, median_of, save, timed

SIZE = 1_000_000_000
MARK = "the very end"
OUTPUTS = {
    "short lines": f"yes 'a line of ordinary build output' | head -c {SIZE}",
    "one line": f"head -c {SIZE} /dev/zero | tr '\\0' x",
}


def run(dispatcher, name, **arguments):
    return dispatcher.run_sync([Call("call", name, arguments)]).results[0]


def measure(command):
    """Runs in a fresh process, whose peak memory therefore includes Python and every import."""
    dispatcher = Dispatcher(workspace(allow="all"))
    with timed() as taking:
        result = run(dispatcher, "terminal", command=f"{command}; echo {MARK}")
    wrong = ""
    if result.status != "ok" or not result.text.endswith(MARK + "\n") or len(result.text) > dispatcher.budget.cap:
        wrong = f"the result is {result.status}, with {len(result.text)} characters"
    with timed() as searching:
        found = run(dispatcher, "read_output", handle=result.overflow.handle or "", search=MARK)
    if MARK not in found.text or found.overflow.size != SIZE + len(MARK) + 1:
        wrong = "the spill does not hold the whole output"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([peak / 1e6, taking.wall, searching.wall, wrong]))


def main():
    heading("1 GB of command output")
    for name, command in OUTPUTS.items():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"XDG_CACHE_HOME": cache, "HOME": cache}
            report = subprocess.check_output([sys.executable, "-m", "bench.output", command], env=environment)
        peak, taking, searching, wrong = json.loads(report)
        figure(f"{name}: peak memory", peak, "MB", at_most=100, wrong=wrong)
        figure(f"{name}: run and spill", taking, "s")
        figure(f"{name}: search the spill", searching, "s")
    heading("One command that does nothing")
    with tempfile.TemporaryDirectory() as folder:
        dispatcher = Dispatcher(workspace(folder))
        wrong = "" if run(dispatcher, "terminal", command="true").status == "ok" else "it did not run"
        bare = median_of(200, lambda: subprocess.run(["bash", "-c", "true"], capture_output=True))
        turn = median_of(200, lambda: run(dispatcher, "terminal", command="true"))
    figure("subprocess.run", bare.wall * 1000, "ms")
    figure("a whole turn with terminal", turn.wall * 1000, "ms", wrong=wrong)
    save("output")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
