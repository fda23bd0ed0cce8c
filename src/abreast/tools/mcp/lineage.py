"""Keeps a gateway that is named in its own list of servers from starting copies of itself without end."""

import hashlib
import os
import sys
from collections.abc import Sequence

from abreast.core.errors import InputError
from abreast.tools.mcp.config import Server

LINEAGE = "ABREAST_GATEWAYS"
"""The variable that tells a server which gateways it runs under."""


def lineage() -> list[str]:
    """The marks of the gateways above this process, and its own if it is one."""
    return os.environ.get(LINEAGE, "").split() + _marks(sys.argv, os.getcwd())


def refuse_ancestor(server: Server) -> None:
    if any(mark in lineage() for mark in _marks(server.command, server.cwd)):
        raise InputError("it is this gateway itself. Keep the servers behind a gateway in a file of their own.")


def _marks(command: Sequence[str], folder: str) -> list[str]:
    words = " ".join(command).partition(" serve")
    if "abreast" not in words[0] or not words[1]:
        return []
    return [hashlib.sha256(os.fsencode(f"{os.path.realpath(folder)}\0{words[2]}")).hexdigest()[:16]]
