"""Many conversations on one dispatcher, with random failures, stops and timeouts: is anything wrong or left behind?

`python -m bench.soak [SECONDS]`. Linux only, as it counts through /proc.
"""

import asyncio
import gc
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from abreast import Dispatcher, tool, workspace
from abreast.dispatch.spills import Spills
from abreast.testing import Use, check_history, events
from abreast.wire import FORMATS, user_message
from bench.harness import figure, heading, save

CONVERSATIONS = 200
ORDERS = 400
TIMEOUT = 2.0
THREADS_RETIRE_WITHIN = 15


class Desk:
    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.increments: list[int] = []

    @tool(reads="orders/{id}")
    async def look(self, id: int, seconds: float, fail: bool) -> str:
        await asyncio.sleep(seconds)
        if fail:
            raise RuntimeError("no luck")
        return "line\n" * (20_000 if id == 0 else 3)

    @tool(writes="orders/{id}", max_concurrency=50)
    def add(self, id: int, seconds: float, fail: bool) -> int:
        before = self.counts[id]
        time.sleep(seconds)
        if fail:
            raise RuntimeError("no luck")
        self.counts[id] = before + 1
        self.increments.append(id)
        return before + 1


def random_use(rng: random.Random) -> Use:
    seconds = TIMEOUT * 1.2 if rng.random() < 0.01 else rng.random() * 0.3
    order = {"id": rng.randrange(ORDERS), "seconds": seconds, "fail": rng.random() < 0.05}
    path = f"file{rng.randrange(ORDERS)}"
    uses = {
        30: Use("look", order),
        20: Use("add", order),
        6: Use("tool_call", {"calls": [{"name": "look", "arguments": order}] * 2}),
        5: Use("write_file", {"path": path, "content": "text\n"}),
        4: Use("read_file", {"path": path}),
        2: Use("terminal", {"command": f"sleep {seconds:.2f}"}),
        1: Use("missing", {}),
    }
    return rng.choices(list(uses.values()), list(uses))[0]


async def converse(dispatcher: Dispatcher, number: int, until: float, tally: Counter[str]) -> None:
    rng = random.Random(number)
    format = list(FORMATS)[number % len(FORMATS)]

    async def stream(uses: list[Use]):
        breaks = rng.random() < 0.05
        for event in events(format, uses):
            if rng.random() < 0.2:
                await asyncio.sleep(0.02)
                if breaks:
                    raise ConnectionError
            yield event

    while time.monotonic() < until:
        turn = dispatcher.start(stream([random_use(rng) for _ in range(rng.randint(1, 6))]), conversation=str(number))
        fate = rng.random()
        if fate < 0.05:
            asyncio.get_running_loop().call_later(rng.random() * 0.4, turn.stop)
        try:
            await asyncio.wait_for(turn, rng.random() * 0.4 if fate > 0.95 else None)
        except TimeoutError, ConnectionError:
            tally["ended early"] += 1
        turn.stop()
        check_history(format, [user_message(format, "go"), *turn.messages])
        tally["turns"] += 1
        tally["without a result"] += len(turn.calls) - len(turn.results)
        tally.update(result.status for result in turn.results)


def holdings() -> dict[str, float]:
    gc.collect()
    children = [path.read_text().split() for path in Path("/proc/self/task").glob("*/children")]
    return {
        "tasks": len(asyncio.all_tasks()),
        "threads": threading.active_count(),
        "processes": sum(map(len, children)),
        "open files": len(os.listdir("/proc/self/fd")),
        "objects": len(gc.get_objects()),
        "memory": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6,
    }


async def soak(seconds: float, root: Path) -> None:
    desk, tally = Desk(), Counter[str]()
    tools = [desk.look, desk.add, workspace(root, allow="all")]
    dispatcher = Dispatcher(tools, timeout=TIMEOUT, spills=Spills(root / "spills"))

    async def phase(length: float) -> dict[str, float]:
        until = time.monotonic() + length
        await asyncio.gather(*(converse(dispatcher, n, until, tally) for n in range(CONVERSATIONS)))
        await asyncio.sleep(THREADS_RETIRE_WITHIN)
        return holdings()

    warm, end = await phase(min(30, seconds / 3)), await phase(seconds)
    heading(f"{CONVERSATIONS} conversations for {seconds:g} s: {dict(tally)}")
    figure("calls without a result", tally["without a result"], "", at_most=0)
    figure("lost updates", len(desk.increments) - desk.counts.total(), "", at_most=0)
    for name in ("tasks", "threads", "processes", "open files"):
        figure(f"{name}, more than after warming up", end[name] - warm[name], "", at_most=0)
    figure("objects, more than after warming up", end["objects"] - warm["objects"], "")
    figure("memory, more than after warming up", end["memory"] - warm["memory"], "MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(soak(float(sys.argv[1]) if sys.argv[1:] else 30, Path(root)))
    save("soak")


if __name__ == "__main__":
    main()
