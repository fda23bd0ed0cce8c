"""The FILE argument of `plan`, `exec` and `repair`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from abreast import wire
from abreast.cli import output
from abreast.core.errors import InputError
from abreast.wire.reply import Reply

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


def read_reply(name: str) -> Reply:
    """The reply that a saved response or stream holds, with a warning if it did not end properly."""
    data = read(name)
    with named(name):
        saved = wire.recorded(data)
        if wire.events_of(saved) is None:
            reply = wire.read(saved)
        else:
            assembler = wire.Assembler()
            for event in saved:
                assembler.feed(event)
            reply = assembler.finish()
        if reply.stop_reason == "error" and not reply.calls:
            raise InputError(f"It holds a reply that failed: {reply.error or 'it broke off'}")
    if not reply.ended_properly:
        cause = reply.error or reply.stop_reason
        output.warn(f"The reply did not end properly, so none of its side effects may run: {cause}")
    return reply


@contextmanager
def named(name: str) -> Iterator[None]:
    """Add the file's name to a complaint about what it holds."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{'Standard input' if name == '-' else name}: {error}") from error
