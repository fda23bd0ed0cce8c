"""Whatever arrives, the outcome is a reply that can be answered or a one-line InputError."""

import copy
import json
from contextlib import suppress

import pytest

from abreast import testing, wire
from abreast.core.errors import InputError
from abreast.testing import Say, Use
from abreast.wire.history import read_history
from abreast.wire.repair import repair
from tests.fuzzing import damaged, mutated, seeded
from tests.wire.support import answered, assemble, reply_of

SAY = Say("Hello.", [Use("read", {"path": "a"}, id="x"), Use("write", {"path": "b"}, id="y")], reasoning="Think.")
ROUNDS = 1500

pytestmark = pytest.mark.parametrize("format", wire.FORMATS)


def check(reply):
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    assert all(call.id and call.name and isinstance(call.arguments, dict) for call in reply.calls)
    assert isinstance(reply.text, str) and isinstance(reply.model, str | None)
    json.dumps([answered(reply), reply.text, reply.error], ensure_ascii=False, allow_nan=False).encode()
    for position in range(len(reply.calls)):
        wire.can_split(reply, position)


def test_damaged_streams(format):
    rng, events = seeded(), testing.events(format, SAY)
    for _ in range(ROUNDS):
        reply, early, _ = assemble(mutated(events, rng))
        assert [call.position for call in early] == list(range(len(early)))
        check(reply)


def test_damaged_responses(format):
    rng, response = seeded(), testing.response(format, SAY)
    for _ in range(ROUNDS):
        try:
            reply = reply_of(mutated(response, rng))
        except InputError:
            continue
        check(reply)


def test_damaged_histories(format):
    rng, history = seeded(), answered(reply_of(testing.response(format, SAY))) * 2
    for _ in range(ROUNDS):
        broken = mutated(history, rng)
        before = copy.deepcopy(broken)
        for work in (read_history, repair):
            with suppress(InputError):
                work(broken)
        assert broken == before


def test_damaged_files(format):
    rng, events = seeded(), testing.events(format, SAY)
    lines = [json.dumps(event) for event in events]
    files = ["\n".join(lines), json.dumps(events, indent=1), "".join(f"data: {line}\n\n" for line in lines)]
    for _ in range(ROUNDS):
        try:
            reply = reply_of(wire.recorded(damaged(rng.choice(files), rng)))
        except InputError as error:
            assert "\n" not in str(error)
            continue
        check(reply)
