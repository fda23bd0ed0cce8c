"""Reads a job's items one at a time: CSV as spreadsheets save it, JSON Lines, or Python values."""

import csv
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple, NoReturn, TextIO

from abreast.core.errors import InputError
from abreast.fanout.template import Template, find_column

MAX_ITEMS = 10_000_000
MAX_ITEM_LENGTH = 1_000_000
"""Characters in one item, and in one line of a file."""
MAX_COLUMNS = 1000
MAX_ARRAY_LENGTH = 50_000_000
"""Characters in a file that is one JSON array, which unlike the other kinds is read whole."""
MAX_TITLE_LINES = 50

Source = str | os.PathLike[str] | Iterable[Any]
"""A file's path, `-` for standard input, or the items themselves."""

_DELIMITERS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|(gesamt)?summe:?|gesamt:?|totaal:?|totale:?", re.IGNORECASE)
_CODE_FENCE = "```"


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
            raise InputError(
                f"{path} is not {self._encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its encoding "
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
    from pydantic_core import to_jsonable_python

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
    return _table(head, lines, path, template, is_named_table=suffix in (".csv", ".tsv"))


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


class _Record(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def _records(head: list[str], delimiter: str) -> Iterator[_Record]:
    reader, line = csv.reader(head, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        record = _Record(line, delimiter, [cell.strip() for cell in cells])
        if record.filled and not record.names[0].startswith(_CODE_FENCE):
            yield record
        line = reader.line_num


def _continues_a_table(record: _Record, others: Iterable[_Record]) -> bool:
    """A cell may happen to equal a name in the prompt. Taking its row for the header would drop those above."""
    above = record.line - 1, record.delimiter, len(record.names)
    return any((o.line, o.delimiter, len(o.names)) == above and o.filled >= record.filled > 1 for o in others)


def _is_totals(cells: list[str]) -> bool:
    label, *figures = filter(None, cells)
    return len(cells) > 1 and bool(_TOTAL.fullmatch(label)) and all(re.search(r"\d", cell) for cell in figures)


def _find_header(head: list[str], template: Template) -> _Record | None:
    """The first row that has the most of the prompt's columns. If none has any, the table's shape decides."""
    readings = [records for delimiter in _DELIMITERS if (records := list(_records(head, delimiter)))]
    if not readings:
        return None

    def named(record: _Record) -> int:
        return sum(find_column(name, record.names) is not None for name in template.columns)

    best = max(chain(*readings), key=lambda record: (named(record), -record.line, len(record.names)))
    if named(best) > 1 or (named(best) and not _continues_a_table(best, chain(*readings))):
        return best
    records = max(readings, key=lambda records: sum(len(record.names) > 1 for record in records))
    ((width, _),) = Counter(len(record.names) for record in reversed(records)).most_common(1)
    first = records[0]
    header = next((record for record in records if record.filled > max(width / 2, 1)), first)
    # A spreadsheet pads a title with separators. A bare line right above could as well be a lone column's name.
    is_title = len(first.names) > 1 or header.line > records.index(header) or template.columns
    return header if is_title else first


def _table(
    head: list[str], rest: Iterator[str], path: str, template: Template, *, is_named_table: bool
) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ITEM_LENGTH))
    line, totals = 1, None
    try:
        if (header := _find_header(head, template)) is None:
            return
        if len(header.names) == 1 and not (is_named_table or template.columns):
            yield from _plain_lines(chain(head, rest), path)  # A list, as from `ls`: its first line is an item too.
            return
        columns = _columns(header, path, template)
        lines = chain(head[header.line :], rest)
        # With one column nothing tells the separator, and a comma in a cell may have been left unquoted.
        delimiter = header.delimiter if len(columns) > 1 else "\x1f"
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        next(reader)
        line = header.line + reader.line_num + 1
        for cells in reader:
            where, line = f"line {line} of {path}", header.line + reader.line_num + 1
            bare = [cell.strip() for cell in cells]
            is_header_again = len(columns) > 1 and bare == header.names
            if "".join(bare).strip(_DELIMITERS) in ("", _CODE_FENCE) or is_header_again:
                continue
            if any(bare[len(header.names) :]):
                raise InputError(f"There are more cells on {where} than in the header. Quote those with separators.")
            cells += [""] * (len(header.names) - len(cells))
            totals = where if _is_totals([cell.strip() for cell in cells]) else None
            yield where, {name: cells[i] for i, name in enumerate(columns) if header.names[i] or cells[i].strip()}
    except csv.Error as error:
        raise InputError(f"Cannot read line {line} of {path} as CSV ({error}). Check its quotes.") from None
    if totals:
        raise InputError(f"The last row, {totals}, looks like totals. Delete it, or if it is an item, move it up.")


def _columns(header: _Record, path: str, template: Template) -> list[str]:
    """A name for each cell. Those that are missing or repeated are told apart by their place."""
    template.check(dict.fromkeys(filter(None, header.names)), path)
    used = {find_column(name, set(header.names)) for name in template.columns}
    columns: dict[str, None] = {}
    for place, name in enumerate(header.names, 1):
        if name in columns and name in used:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
        while not name or name in columns:
            name = f"{name or 'column'} {place}"
        columns[name] = None
    return list(columns)
