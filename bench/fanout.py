"""Fan-out: the flood job against one at a time, memory at 10,000 items, and throughput with 1 and 2 workers.

One at a time is timed on every twentieth order and scaled, unless `--full` is given. None of those has a slow carrier,
so the scaling understates the speed-up a little.
"""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path

from abreast.agent import Model
from abreast.fanout import Caps, Fanout, Job
from abreast.testing import Say, ScriptedModel
from bench.harness import figure, heading, save
from tests.fanout import postgres
from tests.fanout.support import PROMPT, orders, report, wait_for

sys.path.append(str(Path(__file__).parents[1] / "examples" / "support_desk"))

FLOOD_LATENCY = 0.25
WORKER_LATENCY = 0.25
WORKER_LANES = 16
WORKER_ITEMS = 320
COMMAND = [sys.executable, "-m", "abreast"]


def _serve(pipe, is_flood, latency):
    from scripted import clerk

    answer = clerk(0) if is_flood else lambda request: Say(calls=[report()])
    lock, now, most = threading.Lock(), 0, 0

    def script(request):
        nonlocal now, most
        with lock:
            now += 1
            most = max(most, now)
        time.sleep(latency)
        with lock:
            now -= 1
        return answer(request)

    with ScriptedModel(script, record=False) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(most)


@contextmanager
def model_server(latency, is_flood=False):
    """In a process of its own. Yields its URL, and a function that gives the most requests that it had at once."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, is_flood, latency))
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(True) or ours.recv()
    finally:
        ours.send(False)
        process.join()


def flood(full):
    import desk
    import flood as example
    from seed import seed

    heading(f"The flood job: 260 orders, 3 turns of {FLOOD_LATENCY} s, 8 at a time")
    seed()
    items = [{"order_id": line} for line in Path("flood.csv").read_text().split()[1:]]
    with model_server(FLOOD_LATENCY, is_flood=True) as (url, most_at_once):
        model = Model("openai-chat:scripted", base_url=url)

        async def run(items, concurrency):
            fanout = Fanout(model, desk.TOOLS, replace(example.CAPS, concurrency=concurrency), store="jobs.db")
            with await fanout.run(items, example.PROMPT) as job:
                return job

        async def compare():
            await run(items[:1], 1)  # So that neither side pays for the imports.
            return await run(items if full else items[2::20], 1), await run(items, 8)

        alone, job = asyncio.run(compare())
        figure("requests at once", most_at_once(), at_most=8)
    one_at_a_time = alone.seconds * len(items) / alone.state.total
    wrong = "" if job.counts == {"ok": 251, "partial": 0, "aborted": 9} else f"the rows are {job.counts}"
    figure("writes by branches", len(desk.query("SELECT * FROM remedies")), at_most=0)
    figure("one at a time" + ("" if full else ", scaled from 13 orders"), one_at_a_time, "s")
    figure("8 at a time", job.seconds, "s")
    figure("speed-up (33 rounds allow 7.88)", one_at_a_time / job.seconds, "x", at_least=7.6, wrong=wrong)


def _launch(url, count):
    """Runs the command. Returns its peak memory in MB, its CPU seconds, its wall seconds, and what is wrong."""
    Path("items.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(count)))
    words = ["fanout", "items.csv", "--prompt", PROMPT, "--model", "openai-chat:scripted", "--base-url", url]
    words += ["--tools", str(Path(sys.path[-1], "desk.py")), "--store", "jobs.db", "--concurrency", "32", "--json"]
    began = time.perf_counter()
    with (
        open("out.json", "w") as out,
        subprocess.Popen(COMMAND + words, stdout=out, stderr=subprocess.DEVNULL) as child,
    ):
        peak = 0
        # A child's own peak starts from ours when it forks, so it is read after it has loaded its program.
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
            peak = next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), peak)
            time.sleep(0.01)
    wall = time.perf_counter() - began
    good = sum(row["status"] == "ok" for row in json.loads(Path("out.json").read_text())["branches"])
    return peak / 1024, ended[2].ru_utime + ended[2].ru_stime, wall, "" if good == count else f"{good} rows are ok"


def scale():
    heading("The command on SQLite, with a model that answers at once")
    with model_server(0) as (url, _):
        _, start_cpu, start, wrong = _launch(url, 1)
        figure("one item, from start to exit", start, "s", wrong=wrong)
        small, *_ = _launch(url, 1000)
        large, cpu, wall, wrong = _launch(url, 10_000)
    figure("peak memory, 1,000 items", small, "MB")
    figure("peak memory, 10,000 items", large, "MB", at_most=round(1.1 * small), wrong=wrong)
    figure("CPU for each item, its model request included", (cpu - start_cpu) / 10, "ms")
    figure("items a second", 10_000 / (wall - start))


def workers():
    heading(f"Workers on PostgreSQL: {WORKER_LANES} lanes each, one turn of {WORKER_LATENCY} s")
    if not postgres.programs():
        print("  Skipped: PostgreSQL is not installed.")
        return
    with postgres.server() as store, model_server(WORKER_LATENCY) as (url, _), ExitStack() as stack:
        model = Model("openai-chat:scripted", base_url=url)
        for count in (1, 2):
            words = ["worker", "--store", store, "--base-url", url, "--concurrency", str(WORKER_LANES)]
            worker = stack.enter_context(subprocess.Popen(COMMAND + words, stderr=subprocess.PIPE))
            stack.callback(worker.terminate)
            worker.stderr.readline()
            fanout = Fanout(model, caps=Caps(concurrency=count * WORKER_LANES), store=store, for_workers=True)
            _finished(fanout.submit(orders(WORKER_ITEMS // 2), PROMPT))  # A worker's first job loads the SDK.
            job = _finished(fanout.submit(orders(count * WORKER_ITEMS), PROMPT))
            wrong = "" if job.counts["ok"] == job.state.total else f"the rows are {job.counts}"
            name = f"items a second, {count} (its lanes allow {count * WORKER_LANES / WORKER_LATENCY:.0f})"
            figure(name, job.state.total / job.seconds, wrong=wrong)


def _finished(job: Job) -> Job:
    with job:
        wait_for(lambda: time.sleep(0.1) or job.refresh() or job.state.ended)
        return job


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flood("--full" in sys.argv)
        scale()
        workers()
    save("fanout")


if __name__ == "__main__":
    main()
