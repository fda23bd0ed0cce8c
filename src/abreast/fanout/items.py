"""Reads a job's items one at a time: CSV as spreadsheets save it, JSON Lines, or Python values."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NoReturn, TextIO

lazy from pydantic_core import to_jsonable_python

from abreast.core.errors import InputError
from abreast.fanout.tables import is_table, read_table
from abreast.fanout.template import Template

MAX_ITEMS = 10_000_000
MAX_ITEM_LENGTH = 1_000_000
"""Characters in one item, and in one line of a file."""
MAX_COLUMNS = 1000
MAX_ARRAY_LENGTH = 50_000_000
"""Characters in a file that is one JSON array, which unlike the other kinds is read whole."""
MAX_TITLE_LINES = 50

Source = str | os.PathLike[str] | Iterable[Any]
"""A file's path, `-` for standard input, or the items themselves."""

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


class Items:
    """Iterate once, for each item as JSON text. Any fault in the source raises `InputError`."""

    def __init__(self, source: Source, template: Template, encoding: str | None = None) -> None:
        self._source = source
        self._template = template
        self._encoding = encoding
        self.columns: dict[str, None] = {}
        """Those seen so far, in order."""

    def __iter__(self) -> Iterator[str]:
        count = 0
        for count, (where, item) in enumerate(self._located(), 1):
            if count > MAX_ITEMS:
                raise InputError(f"A job holds at most {MAX_ITEMS:,} items. Split it.")
            text = _encoded(item, where)
            columns = dict.fromkeys(map(str, item)) if isinstance(item, Mapping) else {}
            self._template.check(columns, where)
            self.columns.update(columns)
            if len(self.columns) > MAX_COLUMNS:
                raise InputError(f"The items have more than {MAX_COLUMNS:,} columns, by {where}. Remove some.")
            yield text
        if not count:
            name = self._source if isinstance(self._source, str | os.PathLike) else "The iterable"
            raise InputError(f"{name} holds no items. Give a header row and a row for each item, or JSON Lines.")

    def _located(self) -> Iterator[tuple[str, Any]]:
        if not isinstance(self._source, str | os.PathLike):
            if isinstance(self._source, bytes | Mapping) or not isinstance(self._source, Iterable):
                raise InputError(f"Items are a path or an iterable of rows, not a {type(self._source).__name__}.")
            yield from ((f"item {number}", item) for number, item in enumerate(self._source, 1))
            return
        path = os.fspath(self._source)
        if path.lower().endswith(_WORKBOOKS):
            raise InputError(f"{path} is a workbook. Save its sheet as CSV UTF-8.")
        try:
            with self._open(path) as file:
                yield from _read(_lines(file, path), path, self._template)
        except UnicodeError:
            form = "UTF-8" if path.lower().endswith((".json", ".jsonl", ".ndjson")) else "CSV UTF-8"
            raise InputError(
                f"{path} is not {self._encoding or 'UTF-8'} text. Save it as {form}, or name its encoding "
                "(--encoding cp1252, --encoding utf-16)."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

    def _open(self, path: str) -> TextIO:
        try:
            target = sys.stdin.fileno() if path == "-" else path
            return open(target, encoding=self._encoding or "utf-8", newline="", closefd=path != "-")
        except LookupError:
            raise InputError(f"{self._encoding!r} is not an encoding. Try cp1252 or utf-16.") from None


def _encoded(item: Any, where: str) -> str:
    try:
        text = json.dumps(item, allow_nan=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot keep {where} as JSON ({error}). Give text, numbers, lists and dicts.") from None
    if len(text) > MAX_ITEM_LENGTH:
        _too_long(where)
    return text


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)


def _too_long(where: str) -> NoReturn:
    raise InputError(f"An item has at most {MAX_ITEM_LENGTH:,} characters, and {where} has more. Let a tool read it.")


def _lines(file: TextIO, path: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ARRAY_LENGTH + 1), ""), 1):
        if "\0" in line:
            raise UnicodeError
        if len(line) > MAX_ARRAY_LENGTH:
            _too_long(f"line {number} of {path}")
        yield line.removeprefix("\ufeff")


def _read(lines: Iterator[str], path: str, template: Template) -> Iterator[tuple[str, Any]]:
    head = list(islice(lines, MAX_TITLE_LINES + 1))
    start = "".join(head).lstrip()[:1]
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and start == "{"):
        return _json_lines(chain(head, lines), path)
    if suffix not in (".csv", ".tsv") and start == "[":
        return _json_array(chain(head, lines), path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ITEM_LENGTH))
    if suffix in (".csv", ".tsv") or template.columns or is_table(head, template):
        return read_table(head, lines, path, template)
    return _plain_lines(chain(head, lines), path)  # A list, as from `ls`: its first line is an item too.


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"Cannot read {where} as JSON ({cause}). Put one whole item on each line.") from None


def _json_lines(lines: Iterable[str], path: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield (where := f"line {number} of {path}"), _parsed(line, where)


def _plain_lines(lines: Iterable[str], path: str) -> Iterator[tuple[str, Any]]:
    return ((f"line {number} of {path}", line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _json_array(lines: Iterable[str], path: str) -> Iterator[tuple[str, Any]]:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_ARRAY_LENGTH:
            raise InputError(f"{path} is a JSON array of over {MAX_ARRAY_LENGTH:,} characters. Save it as JSON Lines.")
    for number, item in enumerate(_parsed(text.getvalue(), path), 1):
        yield f"item {number} of {path}", item
