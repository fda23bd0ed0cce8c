"""A call's identity: the ids that it goes by, and the ones that are made up for it."""

from base64 import b64encode
from typing import Any
lazy from hashlib import blake2b

from abreast.core.calls import Arguments
from abreast.wire.data import Data, clean
from abreast.wire.reply import FormatName

_ID_KEYS = ("call_id", "callId", "id", "response_item_id")


def digest(length: int, *parts: object) -> str:
    """Letters and digits that depend only on the parts."""
    return b64encode(blake2b(ascii(parts).encode()).digest(), altchars=b"xy")[:length].decode()


def made_up_id(format: FormatName, *parts: object) -> str:
    # Mistral takes exactly nine letters and digits, and every other Chat server takes those too.
    return digest(9, *parts) if format == "openai-chat" else f"call_{digest(16, *parts)}"


def child_id(format: FormatName, parent_id: str, position: int, arguments: Arguments) -> str:
    """The id of one entry of a batch: legal for the provider, and the same each time."""
    return made_up_id(format, parent_id, position, arguments)


def unique_id(format: FormatName, given: Any, taken: set[str], *seed: object) -> str:
    """Claim the given id, or one made from the seed if it is missing or taken."""
    id = clean(given) if isinstance(given, str) else ""
    while not id or id in taken:
        id = made_up_id(format, id, len(taken), *seed)
    taken.add(id)
    return id


def aliases(holder: Data, key: str) -> list[str]:
    """Each id that a call or a result goes by, the one under `key` first. Some runtimes join two with a bar."""
    found = []
    for name in (key, *_ID_KEYS):
        if name not in holder:
            continue
        id = holder[name]
        if isinstance(id, int):
            id = str(id)
        if id and isinstance(id, str) and id not in found:
            found.append(id)
            if "|" in id:
                found += filter(None, id.split("|", 1))
    return found
