"""Where commands write: their answer to standard output, and all else to standard error."""

import io
import json
import os
import sys
from enum import IntEnum
from typing import Any, TextIO

from abreast.core.text import safe_line
lazy from abreast import wire

_reserved: TextIO | None = None


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    """It ran to its end, but part of the work was denied, interrupted or aborted."""
    LIMIT = 4
    STOPPED = 130
    BROKEN_PIPE = 141


def prepare() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def stdout() -> TextIO:
    """The real standard output, even after `reserve_stdout`."""
    return _reserved or sys.stdout


def reserve_stdout() -> None:
    """Send what tools and their child processes print to standard error. It lasts, as a timed-out thread may."""
    global _reserved
    if _reserved is None:
        sys.stdout.flush()
        _reserved = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def discard_stdout() -> None:
    """Once the reader has gone, keep Python from complaining about its last flush."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())


def say(text: str = "") -> None:
    """Print part of the answer. Whatever came from outside must have been through `safe_text` or `safe_line`."""
    print(text, file=stdout(), flush=True)


def say_json(data: Any) -> None:
    """Print the answer as JSON. It is ASCII, so it holds nothing that a terminal would act on."""
    text = wire.dumps(data)
    say(json.dumps(json.loads(text), indent=2) if stdout().isatty() else text)


def warn(message: str) -> None:
    """One safe line on standard error."""
    print(f"abreast: {safe_line(' '.join(message.splitlines()), 2000)}", file=sys.stderr, flush=True)


def width(stream: TextIO | None = None) -> int:
    """The columns to draw in: COLUMNS, or the terminal's, or 100 for a file or a pipe."""
    stream = stream or stdout()
    if (chosen := os.environ.get("COLUMNS", "")).isdecimal() and int(chosen):
        return int(chosen)
    return (stream.isatty() and os.get_terminal_size(stream.fileno()).columns) or 100


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def colored(stream: TextIO | None = None) -> bool:
    return is_terminal(stream or stdout()) and not os.environ.get("NO_COLOR")
