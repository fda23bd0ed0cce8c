"""Whatever arrives, the outcome is a reply that can be answered or a one-line InputError."""

import copy
import json
import random
from contextlib import suppress

import pytest

from abreast import testing, wire
from abreast.core.errors import InputError
from abreast.testing import Say, Use
from abreast.wire.history import read_history
from abreast.wire.repair import repair
from tests.wire.support import answered, assemble, reply_of

SAY = Say("Hello.", [Use("read", {"path": "a"}, id="x"), Use("write", {"path": "b"}, id="y")], reasoning="Think.")
JUNK = [None, True, 0, -1, 1.5, "", "x", "}", '{"a":', "\ud800", [], [None], ["x"], [{}], {}, {"type": "x"}]
ROUNDS = 1500

pytestmark = pytest.mark.parametrize("format", wire.FORMATS)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(value, rng):
    value = json.loads(json.dumps(value))
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(list(places(value)) or [([0], 0)])
        if rng.random() < 0.3:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(JUNK))
    if isinstance(value, list) and value and rng.random() < 0.5:
        event = rng.choice(value) if rng.random() < 0.5 else value.pop(rng.randrange(len(value)))
        value.insert(rng.randint(0, len(value)), event)
    return value


def check(reply):
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    assert all(call.id and call.name and isinstance(call.arguments, dict) for call in reply.calls)
    assert isinstance(reply.text, str) and isinstance(reply.model, str | None)
    json.dumps([answered(reply), reply.text, reply.error], ensure_ascii=False, allow_nan=False).encode()
    for position in range(len(reply.calls)):
        wire.can_split(reply, position)


def test_damaged_streams(format):
    rng, events = random.Random(1), testing.events(format, SAY)
    for _ in range(ROUNDS):
        reply, early, _ = assemble(mutated(events, rng))
        assert [call.position for call in early] == list(range(len(early)))
        check(reply)


def test_damaged_responses(format):
    rng, response = random.Random(2), testing.response(format, SAY)
    for _ in range(ROUNDS):
        try:
            reply = reply_of(mutated(response, rng))
        except InputError:
            continue
        check(reply)


def test_damaged_histories(format):
    rng, history = random.Random(3), answered(reply_of(testing.response(format, SAY))) * 2
    for _ in range(ROUNDS):
        damaged = mutated(history, rng)
        before = copy.deepcopy(damaged)
        for work in (read_history, repair):
            with suppress(InputError):
                work(damaged)
        assert damaged == before


def test_damaged_files(format):
    rng, events = random.Random(4), testing.events(format, SAY)
    lines = [json.dumps(event) for event in events]
    files = ["\n".join(lines), json.dumps(events, indent=1), "".join(f"data: {line}\n\n" for line in lines)]
    for _ in range(ROUNDS):
        data = bytearray(rng.choice(files).encode())
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 50, 9999])] = rng.choice([b"", b"\n", b'"', b"\xff", b"\0", b"}", b"[" * 2000])
        try:
            reply = reply_of(wire.recorded(bytes(data)))
        except InputError as error:
            assert "\n" not in str(error)
            continue
        check(reply)
