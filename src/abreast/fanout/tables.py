"""Finds the header and the rows in CSV as spreadsheets save it. `head` is a file's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from abreast.core.errors import InputError
from abreast.fanout.template import Template, find_column

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|(gesamt)?summe:?|gesamt:?|totaal:?|totale:?", re.IGNORECASE)
_CODE_FENCE = "```"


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


def _heads_a_grid(header: _Record, head: list[str]) -> bool:
    """Whether most rows below are as wide. In prose, a space follows each comma."""
    below = [len(record.names) for record in _records(head, header.delimiter) if record.line > header.line]
    is_prose = f"{header.delimiter} " in head[header.line]
    return header.filled > 1 and not is_prose and 2 * below.count(len(header.names)) > len(below)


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
    return header if is_title or _heads_a_grid(header, head) else first


def is_table(head: list[str], template: Template) -> bool:
    """For a file that might as well be a list."""
    try:
        header = _find_header(head, template)
        return header is not None and _heads_a_grid(header, head)
    except csv.Error:
        return False


def read_table(head: list[str], rest: Iterator[str], path: str, template: Template) -> Iterator[tuple[str, Any]]:
    line, totals = 1, None
    try:
        if (header := _find_header(head, template)) is None:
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
