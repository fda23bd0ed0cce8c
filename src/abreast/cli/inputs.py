"""The FILE argument of `plan`, `exec` and `repair`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from abreast.core.errors import InputError

MAX_FILE_BYTES = 200_000_000


def add_file(parser: argparse.ArgumentParser, holds: str = "a provider's response, message or recorded stream") -> None:
    parser.add_argument("file", metavar="FILE", help=f"{holds}; - is standard input")


def read(name: str) -> bytes:
    data = bytearray()
    with named(name), nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        while piece := file.read(1 << 20):
            data += piece
            if len(data) > MAX_FILE_BYTES:
                raise InputError(f"It is over the limit of {MAX_FILE_BYTES:,} bytes.")
    return bytes(data)


@contextmanager
def named(name: str) -> Iterator[None]:
    """Add the file's name to a complaint about what it holds."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{'Standard input' if name == '-' else name}: {error}") from error
