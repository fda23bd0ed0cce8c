"""Whatever a batch and its references hold, each call gets a result that says what was wrong."""

import json

from abreast import Dispatcher, Tool
from tests.dispatch.support import reply
from tests.dispatch.virtual_time import on_virtual_time
from tests.fuzzing import JUNK, mutated, seeded

DATA = {"a": [{"a": 1, "b": "x"}, {"a": 2.5, "b": None}, {"a": "y"}], "b": "1e999", "c": [3, 1, 10**400], "d": {}}
ATOMS = ["a", "b", "c", "d", "@", "*", "a[0]", "c[0]", "'x'", "'nan'", "`1e999`", "`[]`", '`"\\ud800"`', "&a", "", "`"]
FORMS = ["%.%", "%[*].%", "%[]", "%[?% < %]", "%[::0]", "%[-9:]", "[%, %]", "{k: %}", "% | %", "% || %", "!%", "(%"]
FUNCTIONS = "abs avg ceil contains join keys length map max max_by merge not_null sort sort_by sum to_number to_string"
CALLS = [f"{name}({arguments})" for name in FUNCTIONS.split() for arguments in ("%", "%, %")]
REFERENCES = [{"$from": 0}, {"$from": 1.0}, {"$from": 9}, {"$item": "@"}, {"$from": 0, "$item": "a"}, "tool_call"]
ROUNDS = 1_000


def path(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return rng.choice(ATOMS)
    first, *rest = rng.choice(rng.choice([FORMS, CALLS])).split("%")
    return first + "".join(path(rng, depth - 1) + text for text in rest)


def chain(whole="a[0]", items="a", part="a"):
    return [
        {"name": "source", "arguments": {}},
        {"name": "echo", "arguments": {"value": {"$from": 0, "path": whole}}},
        {"name": "echo", "for_each": {"$from": 0, "path": items}, "arguments": {"value": {"$item": part}}},
    ]


async def check(calls):
    source = Tool("source", "", {"type": "object"}, lambda **_: DATA, read_only=True)
    echo = Tool("echo", "", {"properties": {"value": {}}}, lambda **arguments: arguments, reads="things/{value}")
    turn = await Dispatcher([source, echo]).run(reply(("tool_call", {"calls": calls})))
    assert len(turn.messages) == 1 + len(turn.messages[0]["tool_calls"])
    json.dumps(turn.messages, ensure_ascii=False).encode()
    for result in turn.results:
        assert result.status in ("ok", "error", "skipped") and result.text
        assert "Error: " not in result.text[:40], calls


@on_virtual_time
async def test_any_path():
    rng = seeded()
    for _ in range(ROUNDS):
        await check(chain(path(rng), rng.choice(["a", path(rng)]), path(rng)))


@on_virtual_time
async def test_damaged_batches():
    rng = seeded()
    for _ in range(ROUNDS):
        await check(mutated(chain(), rng, JUNK + REFERENCES))
