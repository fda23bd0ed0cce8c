"""The gate alone, under a framework that brings calls in any order and never runs some of them."""

import asyncio
import random

from abreast import Tool
from abreast.adapters.batch import Entry
from abreast.adapters.gate import Gate
from abreast.core.calls import Call

SCHEMA = {"properties": {"key": {"type": "string"}}}
TOOLS = {
    "read": Tool("read", "", SCHEMA, print, reads="rows/{key}"),
    "write": Tool("write", "", SCHEMA, print, writes="rows/{key}"),
    "anything": Tool("anything", "", SCHEMA, print),
}


def conflict(one, other):
    names = {one.name, other.name}
    return "anything" in names or ("write" in names and one.arguments == other.arguments)


def one_by_one(calls, endings):
    fates = []
    for call, (ending, reaches_the_gate) in zip(calls, endings, strict=True):
        earlier = [(c, fate) for c, fate in zip(calls, fates, strict=False) if conflict(c, call)]
        failed = any(c.name == "write" and fate not in ("ok", "paused") for c, fate in earlier)
        if reaches_the_gate and failed and call.name != "read":
            ending = "skipped"
        elif reaches_the_gate and any(fate == "paused" for _, fate in earlier):
            ending = "paused"
        fates.append(ending)
    return fates


async def play(rng):
    calls = [Call(str(n), rng.choices(list(TOOLS), [5, 5, 1])[0], {"key": rng.choice("abc")}) for n in range(10)]
    kinds = [("ok", True), ("error", True), ("paused", True), ("denied", False), ("paused", False)]
    endings = rng.choices(kinds, [20, 2, 1, 1, 1], k=len(calls))
    lanes, running, ran = rng.randint(1, 4), set(), []
    gate = Gate(None, {"max_concurrency": lanes})
    batch = gate.open([Entry(call, TOOLS[call.name]) for call in calls], None)

    async def dawdle():
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)

    async def handle(call, entry, ending, reaches_the_gate):
        await dawdle()
        if reaches_the_gate:
            await gate.enter(batch, entry, call, TOOLS[call.name])
            if entry.refusal:
                return
            assert not any(conflict(call, calls[n]) for n in running | {n for n in ran if n > call.position})
            running.add(call.position)
            assert len(running) <= lanes
            await dawdle()
            running.remove(call.position)
            ran.append(call.position)
        gate.leave(batch, entry, ending)

    handlers = [handle(call, batch.announce(call.id), *ending) for call, ending in zip(calls, endings, strict=True)]
    rng.shuffle(handlers)
    await asyncio.wait_for(asyncio.gather(*handlers), 20)
    assert [entry.fate for entry in batch.entries] == one_by_one(calls, endings)


async def test_any_order_of_arrival_equals_one_by_one():
    for seed in range(500):
        await play(random.Random(seed))
