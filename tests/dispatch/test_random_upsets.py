"""Turns that share a dispatcher, with batches, chains and convoys, stopped from inside any callback."""

import asyncio
import contextlib
import random
from collections import Counter

from abreast import Deny, Dispatcher, Output, Tool, current_call
from abreast.core.events import CallDiscarded, CallFinished
from abreast.testing import check_history
from tests.dispatch.support import call_chunk, chunk, reply
from tests.dispatch.virtual_time import run_virtual

LIMIT = 2
ODD = [None, -1, 99, 0.0, True, "0", [], {}, "items[", "items[9]", "ceil(`1e999`)", "items[::0]", "abs(@)", "&id", "@"]


class UpsetError(Exception):
    pass


def random_entry(rng, index):
    entry = {
        "name": rng.choice(["get", "get", "put", "scarce", "any", "nobody"]),
        "arguments": {"id": rng.randrange(3)},
    }
    if index and rng.random() < 0.3:
        entry["arguments"]["id"] = {"$from": rng.randrange(index), "path": "id"}
    elif index and rng.random() < 0.3:
        entry |= {"for_each": {"$from": rng.randrange(index), "path": "items"}, "arguments": {"id": {"$item": "@"}}}
    if rng.random() < 0.1:
        holder = rng.choice([d for d in (entry, entry.get("for_each"), entry["arguments"]["id"]) if type(d) is dict])
        holder[rng.choice([*holder, "$item", "for_each"])] = rng.choice(ODD)
    return entry


def random_call(rng):
    kind = rng.random()
    if kind < 0.5:
        return rng.choice(["get", "put", "scarce", "any"]), {"id": rng.randrange(3)}
    if kind < 0.65:
        names = rng.choices(["far_get", "far_put"], k=3)
        return "tool_call", {"calls": [{"name": name, "arguments": {"id": rng.randrange(3)}} for name in names]}
    return "tool_call", {"calls": [random_entry(rng, index) for index in range(rng.randint(1, 4))]}


class World:
    def __init__(self, rng):
        self.rng = rng
        self.turns, self.fuses, self.faults, self.running = {}, {}, [], []

    def tick(self, name, may_raise=False):
        """Each turn is upset at one callback of its own."""
        self.fuses[name] -= 1
        if self.fuses[name] == 0:
            if may_raise and self.rng.random() < 0.5:
                raise UpsetError
            self.turns[name].stop()

    async def act(self, id):
        call = current_call().call
        if self.turns[call.conversation].done:
            self.faults.append("a call began after its turn had ended")
        mine = (call.name, id, asyncio.current_task())
        # Nobody will see what a read that was given up finds, so it cannot be raced.
        rivals = [n for n, i, task in self.running if i == id and n != "any" and (n == "put" or not task.cancelling())]
        if call.name != "any" and rivals and "put" in (call.name, *rivals):
            self.faults.append("two calls raced")
        if call.name == "scarce" and sum(name == "scarce" for name, *_ in self.running) == LIMIT:
            self.faults.append("a tool passed its limit")
        self.running.append(mine)
        try:
            self.tick(call.conversation)
            current_call().progress("busy")
            await asyncio.sleep(self.rng.choice([0, 0, 1, 2, 3, 99]))
        except asyncio.CancelledError:
            await asyncio.sleep(self.rng.choice([0, 0.1, 0.4]))
            raise
        finally:
            self.running.remove(mine)
        return {"id": id, "items": [0, 1, 2]}

    async def connector(self, calls):
        self.tick(calls[0].conversation)
        await asyncio.sleep(1)
        return [Output("far") for _ in calls]

    def hook(self, *answers):
        def answer(call, result=None):
            self.tick(call.conversation, may_raise=True)
            return self.rng.choice(answers)

        async def later(call, result=None):
            await asyncio.sleep(self.rng.choice([0, 1]))
            return answer(call)

        return self.rng.choice([None, answer, later]) if None in answers else self.rng.choice([None, later])

    def dispatcher(self):
        def made(name, **options):
            return Tool(name, "", {"properties": {"id": {"type": "integer"}}, "required": ["id"]}, self.act, **options)

        far = [made("far_get", reads="far/{id}"), made("far_put", writes="far/{id}")]
        far[0].connector = far[1].connector = self.connector
        near = [made("get", reads="o/{id}"), made("put", writes="o/{id}"), made("any")]
        return Dispatcher(
            [near, far, made("scarce", reads="o/{id}", max_concurrency=LIMIT)],
            max_concurrency=self.rng.choice([1, 3, 64]),
            timeout=20,
            retries=self.rng.choice([0, 1]),
            pre_tool_call=self.hook(*[None] * 6, Deny("no")),
            post_tool_call=self.hook(None),
            approve=self.hook(True, True, True, "always", False),
        )

    async def stream(self, calls):
        for number, call in enumerate(calls):
            await asyncio.sleep(self.rng.choice([0, 1]))
            yield call_chunk(number, *call)
        await asyncio.sleep(1)
        if self.rng.random() < 0.3:  # An earlier call turns out different.
            yield chunk({"tool_calls": [{"index": self.rng.randrange(len(calls)), "function": {"arguments": "]"}}]})
        yield chunk({}, self.rng.choice(["tool_calls"] * 5 + ["length"]))

    async def converse(self, dispatcher, name):
        calls, events = [random_call(self.rng) for _ in range(self.rng.randint(1, 5))], []

        def listen(event):
            events.append(event)
            self.tick(name, may_raise=True)

        self.fuses[name] = self.rng.choice([-1, self.rng.randint(1, 10), self.rng.randint(1, 50)])
        response = self.stream(calls) if self.rng.random() < 0.6 else reply(*calls)
        turn = self.turns[name] = dispatcher.start(response, conversation=name, on_event=listen)
        with contextlib.suppress(UpsetError):
            await turn
        heard = len(events)
        await asyncio.sleep(1)
        assert len(events) == heard
        assert [result.id for result in turn.results] == [call.id for call in turn.calls]
        assert not [result for result in turn.results if "The tool raised" in result.text and "far" not in result.name]
        check_history("openai-chat", [{"role": "user", "content": "go"}, *turn.messages])
        finished = Counter(id(event.call) for event in events if isinstance(event, CallFinished))
        discarded = {id(event.call) for event in events if isinstance(event, CallDiscarded)}
        assert set(finished.values()) <= {1}
        assert self.fuses[name] == 0 or finished.keys() - discarded == set(map(id, turn.calls))


async def check(seed):
    world = World(random.Random(seed))
    dispatcher = world.dispatcher()
    await asyncio.gather(*(world.converse(dispatcher, name) for name in "abc"))
    assert not world.faults, world.faults
    assert len(asyncio.all_tasks()) == 1
    shared = dispatcher.shared
    assert not (shared._holders or shared._waiters or shared._lingering or +shared._running or shared._behind)


def test_every_turn_ends_whole_and_gives_back_what_it_held():
    async def check_all():
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: escaped.append(context))
        for seed in range(500):
            try:
                await check(seed)
                assert not escaped
            except BaseException as error:
                error.add_note(f"seed {seed}")
                raise

    escaped = []
    run_virtual(check_all())
