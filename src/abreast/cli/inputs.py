"""The FILE argument of `plan`, `exec` and `repair`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from abreast.core.errors import InputError

MAX_FILE_BYTES = 500_000_000


def add_file(parser: argparse.ArgumentParser, holds: str = "a provider's response, message or recorded stream") -> None:
    parser.add_argument("file", metavar="FILE", help=f"{holds}; - is standard input")


@contextmanager
def reading(name: str) -> Iterator[bytes]:
    """The file's bytes. A complaint about them within the block gains the file's name."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            data = bytearray()
            while piece := file.read(1 << 20):
                data += piece
                if len(data) > MAX_FILE_BYTES:
                    raise InputError(f"It is over the limit of {MAX_FILE_BYTES:,} bytes.")
        yield bytes(data)
    except InputError as error:
        raise InputError(f"{'Standard input' if name == '-' else name}: {error}") from error
