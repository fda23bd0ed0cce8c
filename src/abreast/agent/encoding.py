"""JSON as the requests and the store both hold it, so that a message is encoded only once."""

import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from abreast.wire.reply import Message


def _as_base64(value: object) -> str:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


_encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_as_base64)


def encode(value: Any) -> bytes:
    """Bytes become base64, as every provider wants them. Half a surrogate pair, which they refuse, becomes `?`."""
    return _encoder.encode(value).encode(errors="replace")


def pack(messages: Sequence[Message]) -> bytes:
    """A list without its brackets, ready to be joined to others."""
    return encode(messages)[1:-1]


def unpack(packed: bytes) -> list[Message]:
    messages: list[Message] = json.loads(b"[%b]" % packed)
    return messages
