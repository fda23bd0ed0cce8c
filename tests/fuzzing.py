"""What the fuzz tests share. They are seeded; set FUZZ_SEED to try other inputs."""

import copy
import json
import os
import random

JUNK = [None, True, 0, -1, 1.5, "", "x", "}", '{"a":', "\ud800", [], [None], ["x"], [{}], {}, {"type": "x"}]


def seeded():
    return random.Random(os.environ.get("FUZZ_SEED", "0"))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(value, rng, junk=JUNK):
    """A copy of JSON data with a few parts removed or replaced. In a list, an item may also move or repeat."""
    value = json.loads(json.dumps(value))
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(list(places(value)) or [([0], 0)])
        if rng.random() < 0.3:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(junk))
    if isinstance(value, list) and value and rng.random() < 0.5:
        item = rng.choice(value) if rng.random() < 0.5 else value.pop(rng.randrange(len(value)))
        value.insert(rng.randint(0, len(value)), item)
    return value


def damaged(text, rng):
    """A file's bytes with a stretch cut out or overwritten."""
    data = bytearray(text.encode())
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 50, 9999])] = rng.choice([b"", b"\n", b'"', b"\xff", b"\0", b"}", b"[" * 2000])
    return bytes(data)
