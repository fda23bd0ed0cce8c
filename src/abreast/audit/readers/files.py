"""Finds the files that paths name, and recognises what each holds."""

import glob
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from abreast.audit.log import Log
from abreast.audit.readers.builder import UNKNOWN, UNREADABLE, Row
from abreast.audit.readers.claude_code import ClaudeCodeReader
from abreast.audit.readers.codex import CodexReader
from abreast.audit.readers.messages import is_message, messages_in, read_messages
from abreast.audit.readers.pi import PiReader
from abreast.core.errors import InputError
lazy from abreast.audit.readers.store import read_store

MAX_LOG_BYTES = 2_000_000_000
MAX_VALUE_BYTES = 200_000_000
"""One line, or one JSON document. Each is parsed whole, into several times its size."""
_SUFFIXES = (".jsonl", ".json", ".ndjson", ".db")
_SQLITE = b"SQLite format 3\0"
Reader = ClaudeCodeReader | CodexReader | PiReader
_READERS: tuple[type[Reader], ...] = (ClaudeCodeReader, CodexReader, PiReader)
_ROWS_TO_RECOGNISE = 2_000
_BUFFER = 1 << 18
OnProblem = Callable[[InputError | OSError], None]
_NO_LOG = "is not a log of Claude Code, Codex or pi, a list of messages or an abreast store"


def read_logs(paths: Iterable[str | os.PathLike[str]], on_problem: OnProblem | None = None) -> Iterator[Log]:
    def report(error: InputError | OSError) -> None:
        if on_problem is None:
            raise error
        on_problem(error)

    for file in _files(paths):
        try:
            yield from _read(file, report)
        except (InputError, OSError) as error:
            report(error)


def _files(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Each file once. A path that names nothing stays, so that it is reported."""
    found: dict[str, str] = {}
    for path in map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths):
        for match in [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True)) or [path]:
            inside = Path(match).rglob("*") if os.path.isdir(match) else ()
            logs = sorted(str(file) for file in inside if file.suffix.lower() in _SUFFIXES and file.is_file())
            for file in logs or [match]:
                found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _read(file: str, report: OnProblem) -> Iterator[Log]:
    if os.path.isdir(file):
        raise InputError(f"{file} holds no .jsonl, .json or .db file.")
    _check_size(file, os.path.getsize(file))
    with io.BufferedReader(io.FileIO(file), _BUFFER) as data:
        head = data.peek(len(_SQLITE))
        if not head:
            raise InputError(f"{file} is empty.")
        if head.startswith(_SQLITE):
            yield from read_store(file, head)
            return
        lines = _lines(file, data, json.detect_encoding(head))
        set_aside: Counter[str] = Counter()
        # Each log is held until the next is read, so that the last one counts the unreadable lines after it.
        last = None
        for log in _recognise(file, _rows(file, lines, set_aside), set_aside, report):
            if last:
                yield last
            log.set_aside += set_aside
            set_aside.clear()
            last = log
        if last:
            last.set_aside += set_aside
            yield last


def _check_size(file: str, size: int) -> None:
    if size > MAX_LOG_BYTES:
        raise InputError(f"{file} is over {MAX_LOG_BYTES:,} bytes. Split it by lines.")


def _lines(file: str, data: BinaryIO, encoding: str) -> Iterator[bytes]:
    """In UTF-8. They are measured as they come, because a pipe has no size."""
    source = data if encoding == "utf-8" else io.TextIOWrapper(data, encoding, errors="replace")
    size = 0
    while line := source.readline(MAX_VALUE_BYTES + 1):
        if len(line) > MAX_VALUE_BYTES:
            raise _too_long(file)
        size += len(line)
        _check_size(file, size)
        yield line.encode() if isinstance(line, str) else line


def _too_long(file: str) -> InputError:
    return InputError(
        f"{file} holds a line or JSON document of over {MAX_VALUE_BYTES:,} bytes. Put each message on its own line."
    )


def _rows(file: str, lines: Iterator[bytes], set_aside: Counter[str]) -> Iterator[tuple[int, Any]]:
    """The JSON value of each line, with its number; or one value, if the file is a document of many lines."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    for count, (number, line) in enumerate(filled):
        try:
            yield number, _parsed(line)
        except (ValueError, RecursionError) as error:
            if count == 0 and _opens_document(line):
                yield number, _document(file, chain([b"\n" * (number - 1), line], lines))
            elif count == set_aside[UNREADABLE] == _ROWS_TO_RECOGNISE:
                raise InputError(f"{file} {_NO_LOG}.") from error
            else:
                set_aside[UNREADABLE] += 1


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        # The fast parser refuses stray bytes, and the half of an emoji that is left when an agent cuts a result.
        return json.loads(data.decode("utf-8", "replace"))


def _opens_document(line: bytes) -> bool:
    text = line.strip()
    return text.startswith((b"[{", b'{"messages"')) or (text[:1] in b"[{" and text[-1:] in b"[{,")


def _document(file: str, lines: Iterable[bytes]) -> Any:
    data = io.BytesIO()
    for line in lines:
        data.write(line)
        if data.tell() > MAX_VALUE_BYTES:
            raise _too_long(file)
    try:
        return _parsed(data.getvalue())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be a log.") from None


def _recognise(file: str, rows: Iterator[tuple[int, Any]], set_aside: Counter[str], report: OnProblem) -> Iterator[Log]:
    head: list[tuple[int, Any]] = []
    for place, row in islice(rows, _ROWS_TO_RECOGNISE):
        head.append((place, row))
        if reader := _reader_of([row]):
            yield _read_rows(reader(file), chain(head, rows))
            return
        if len(head) == 1 and messages_in(row):
            yield from _conversations(file, chain(head, rows), set_aside, report)
            return
    # The rows in one array, as `jq --slurp` writes them.
    if len(head) == 1 and isinstance(array := head[0][1], list) and (reader := _reader_of(array)):
        log = _read_rows(reader(file), enumerate(array, 1))
        log.unit = "row"
        yield log
        return
    if not any(is_message(row) for _, row in head):
        raise InputError(f"{file} {_NO_LOG}.")
    yield _message_lines(file, chain(head, rows))


def _reader_of(rows: list[Any]) -> type[Reader] | None:
    return next((kind for row in rows if isinstance(row, dict) for kind in _READERS if kind.recognises(row)), None)


def _message_lines(file: str, rows: Iterable[tuple[int, Any]]) -> Log:
    """One message or Responses item on each line, perhaps among an agent's notes of its own."""
    found = list(rows)
    items = [(place, row) for place, row in found if is_message(row) or (isinstance(row, dict) and "call_id" in row)]
    log = read_messages(file, [row for _, row in items])
    log.unit = "line"
    log.set_aside += Counter({UNKNOWN: len(found) - len(items)})
    for turn in log.turns:
        turn.place = items[turn.place - 1][0]
    return log


def _conversations(
    file: str, rows: Iterator[tuple[int, Any]], set_aside: Counter[str], report: OnProblem
) -> Iterator[Log]:
    """A file of one conversation, or of one on each line."""
    for index, (place, row) in enumerate(rows):
        if messages := messages_in(row):
            try:
                yield read_messages(f"{file}:{place}" if index else file, messages)
            except InputError as error:
                report(error)
        else:
            set_aside[UNREADABLE] += 1


def _read_rows(reader: Reader, rows: Iterable[tuple[int, Row]]) -> Log:
    malformed = 0
    for place, row in rows:
        try:
            reader.feed(place, row)
        except AttributeError, KeyError, TypeError, RecursionError:
            malformed += 1
    log = reader.finish()
    log.set_aside += Counter({"malformed rows": malformed})
    return log
