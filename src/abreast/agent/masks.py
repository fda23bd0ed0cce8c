"""Keeps the model's keys out of the store, even when a task or a tool's result quotes one."""

import re
from collections.abc import Iterable
from hashlib import sha256

from abreast.agent.encoding import encode

MASK = re.compile(r"\[key [0-9a-f]{8}\]")
"""How a key reads to whoever does not hold it."""

_SHORTEST_KEY = 16
"""A shorter one is a stand-in for a server that wants none, and may be an ordinary word."""


class Masks:
    """Swaps each key in encoded JSON for a mask, and back, so that a resumed history is the same byte for byte."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        encoded = {encode(key)[1:-1] for key in keys if len(key) >= _SHORTEST_KEY}
        # `encode` never escapes "[k", so no text that merely looks like a mask is turned into a key.
        self._masks = {key: rb"\u005b\u006bey %b]" % sha256(key).hexdigest()[:8].encode() for key in sorted(encoded)}

    def put_on(self, data: bytes) -> bytes:
        for key, mask in self._masks.items():
            data = data.replace(key, mask)
        return data

    def take_off(self, data: bytes) -> bytes:
        for key, mask in self._masks.items():
            data = data.replace(mask, key)
        return data
