"""Signatures that can be checked from a history alone, with no state on the server.

A signature holds a digest of the reasoning and one of the prefix that it followed. The ids of the calls that came
with it are marked with that prefix too, which shows when reasoning has been dropped.
"""

import hashlib
import re

UNBOUND = "0" * 8
"""The prefix of a reply made with no request."""

_MARK = re.compile(r"_signed([0-9a-f]{8})")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def sign(reasoning: str, prefix: str) -> str:
    """Letters and digits in a multiple of four, so that it survives SDKs that decode it as base64."""
    return f"scripted{digest(reasoning)}{prefix}"


def is_scripted(signature: str) -> bool:
    return signature.startswith("scripted")


def prefix_of(signature: str) -> str:
    return signature[-8:]


def mark(prefix: str) -> str:
    return f"_signed{prefix}"


def marked_prefix(call_id: str) -> str | None:
    found = _MARK.search(call_id)
    return found[1] if found else None
