"""Random turns on virtual time, against an oracle that runs the calls one by one and shares no code with abreast."""

import asyncio
import random
from dataclasses import dataclass

import pytest

from abreast import Deny, Dispatcher, Effects, Tool
from abreast.core import schedule
from abreast.testing import check_history
from tests.dispatch.support import call_chunk, chunk, reply
from tests.dispatch.virtual_time import run_virtual

CELLS = ["a/1", "a/2", "a/3/x", "a/3/y", "b/1", "b/2"]
RESOURCES = [*CELLS, "a", "a/3", "b"]


@dataclass
class Spec:
    reads: tuple
    writes: tuple
    declared: bool
    seconds: float
    fate: str
    hook_seconds: float
    gap: float


def random_spec(rng):
    def some():
        return tuple(rng.sample(RESOURCES, rng.choice([1, 1, 2])))

    reads, writes, declared = rng.choice(
        [(some(), (), True)] * 4
        + [((), some(), True)] * 3
        + [(some(), some(), True), (("*",), (), True), ((), ("*",), True), ((), ("*",), False), ((), (), True)]
    )
    fate = rng.choices(["ok", "raises", "hook denies", "user denies", "hangs"], [20, 2, 1, 1, 1])[0]
    return Spec(reads, writes, declared, rng.choice([0, 1, 2, 5]), fate, rng.choice([0, 0, 3]), rng.choice([0, 1, 4]))


def inside(name, resource):
    return resource in ("*", name) or name.startswith(resource + "/")


def cells(resources):
    return [cell for cell in CELLS if any(inside(cell, resource) for resource in resources)]


def conflict(one, other):
    if "*" in one.writes + other.writes:
        return True
    pairs = [(w, r) for a, b in ((one, other), (other, one)) for w in a.writes for r in b.reads + b.writes]
    return any(inside(a, b) or inside(b, a) for a, b in pairs)


def observe(spec, state):
    return str([state[cell] for cell in cells(spec.reads + spec.writes)])


def change(number, spec, state, seen):
    for cell in cells(spec.writes):
        state[cell] = (len(seen) * 31 + state[cell] * 7 + number + 1) % 1009


def one_by_one(specs, proper):
    state, outcomes, failed, hanging = dict.fromkeys(CELLS, 0), [], [], []
    for number, spec in enumerate(specs):
        seen = None
        blocked = any(conflict(spec, other) for other in hanging + (failed if spec.writes else []))
        if spec.fate == "hook denies":
            status = "denied"
        elif blocked or (spec.writes and not proper):
            status = "skipped"
        elif spec.fate == "user denies" and spec.writes:
            status = "denied"
        elif spec.fate == "hangs":
            status = "interrupted" if spec.writes else "error"
        elif spec.fate == "raises":
            status = "error"
        else:
            status, seen = "ok", observe(spec, state)
            change(number, spec, state, seen)
        if status != "ok" and spec.writes and spec.declared:
            failed.append(spec)
        if status == "interrupted":
            hanging.append(spec)
        outcomes.append((status, seen))
    return outcomes, state


async def check(seed):
    rng = random.Random(seed)
    specs = [random_spec(rng) for _ in range(rng.randint(1, 10))]
    streamed, hooked = rng.random() < 0.5, rng.random() < 0.5
    ending = rng.choices(["tool_calls", "length", None], [8, 1, 1])[0] if streamed else "tool_calls"
    stop_at = rng.uniform(0, 20) if rng.random() < 0.2 else None
    lanes = rng.choice([1, 2, 64, 64])
    for spec in specs:
        spec.fate = "ok" if spec.fate == "hook denies" and not hooked else spec.fate
    state, entered, running, replied = dict.fromkeys(CELLS, 0), [], set(), not streamed
    faults = []

    async def act(number):
        spec = specs[number]
        entered.append(number)
        if spec.writes and not replied:
            faults.append("a side effect began before the reply ended")
        running.add(number)
        if len(running) > lanes:
            faults.append("too many at once")
        try:
            seen = observe(spec, state)
            await asyncio.sleep(1000 if spec.fate == "hangs" else spec.seconds)
        finally:
            running.remove(number)
        if spec.fate == "raises":
            raise RuntimeError
        if seen != observe(spec, state):
            faults.append("the state changed under a call")
        change(number, spec, state, seen)
        return seen

    async def hook(call):
        spec = specs[call.arguments["number"]]
        await asyncio.sleep(spec.hook_seconds)
        return Deny("no") if spec.fate == "hook denies" else None

    async def approve(call):
        await asyncio.sleep(rng.choice([0, 2]))
        return specs[call.arguments["number"]].fate != "user denies"

    def effects(arguments):
        spec = specs[arguments["number"]]
        return Effects(spec.reads, spec.writes, declared=spec.declared)

    async def events():
        nonlocal replied
        for number, spec in enumerate(specs):
            await asyncio.sleep(spec.gap)
            yield call_chunk(number, "act", {"number": number})
        await asyncio.sleep(1)
        replied = True
        if ending:
            yield chunk({}, ending)

    tools = [Tool("act", "", {"properties": {"number": {}}}, act, effects=effects)]
    dispatcher = Dispatcher(
        tools, max_concurrency=lanes, timeout=50, approve=approve, pre_tool_call=hook if hooked else None
    )
    turn = dispatcher.start(events() if streamed else reply(*[("act", {"number": n}) for n in range(len(specs))]))
    if stop_at is not None:
        asyncio.get_running_loop().call_later(stop_at, turn.stop)
    await turn

    expected, final = one_by_one(specs, ending == "tool_calls")
    outcomes = [(result.status, result.text if result.status == "ok" else None) for result in turn.results]
    if turn.stop_reason == "stopped":
        # What finished is what one by one would give, and the state is that of just those calls.
        final = dict.fromkeys(CELLS, 0)
        for number, outcome in enumerate(outcomes):
            if outcome[0] == "ok":
                assert outcome == expected[number] or ending != "tool_calls", seed
                change(number, specs[number], final, outcome[1])
    else:
        assert outcomes == expected, seed
    assert state == final, seed
    assert not faults, (seed, faults)
    assert len(entered) == len(set(entered)), seed
    assert {n for n, (status, _) in enumerate(outcomes) if status in ("ok", "error", "interrupted")} == set(entered)
    assert [result.id for result in turn.results] == [f"c{n}" for n in range(len(outcomes))], seed
    check_history("openai-chat", [{"role": "user", "content": "go"}, *turn.messages])
    assert len(asyncio.all_tasks()) == 1, seed


async def check_all(seeds):
    for seed in seeds:
        await check(seed)


def test_ten_thousand_turns_match_one_by_one():
    run_virtual(check_all(range(10_000)))


@pytest.mark.parametrize("blind_to", ["r", "w", "R", "W"])
def test_the_check_fails_when_the_conflict_rule_is_broken(monkeypatch, blind_to):
    whole = schedule.Claim.probes.fget
    monkeypatch.setattr(schedule.Claim, "probes", property(lambda claim: [p for p in whole(claim) if p[0] != blind_to]))
    with pytest.raises(AssertionError):
        run_virtual(check_all(range(1000)))
