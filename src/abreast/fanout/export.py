"""Writes rows as CSV or JSON Lines."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from abreast.core.errors import InputError
from abreast.core.text import safe_text
from abreast.fanout.rows import Row, call_text
from abreast.fanout.template import WHOLE, as_text
lazy from abreast.fanout.job import Job

_OWN = ("status", "finding", "coverage", "confidence", "reason", "failures", "proposals", "tokens", "cost")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\n]")
_NUMBER = re.compile(r"-\d+([.,]\d+)?")


def check_destination(path: Path) -> None:
    """So that a mistake in it is found before the job is paid for."""
    if path.suffix.lower() not in (".csv", ".jsonl", ".ndjson"):
        raise InputError(f"Cannot tell what to write to {path}. End its name in .csv or .jsonl.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Check that its folder exists and may be written.")


def write_rows(job: Job, path: str | os.PathLike[str]) -> None:
    """Write every row to a `.csv` or `.jsonl` file."""
    check_destination(path := Path(path))
    is_csv = path.suffix.lower() == ".csv"
    # Without a byte order mark, Excel reads CSV in the system's legacy encoding.
    with path.open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="") as file:
        if is_csv:
            write_csv(job.rows(), job.spec.columns, file)
        else:
            file.writelines(json.dumps(row.as_json()) + "\n" for row in job.rows())


def write_csv(rows: Iterable[Row], columns: Sequence[str], file: TextIO) -> None:
    # Every cell is quoted, or a spreadsheet that splits on semicolons could find a formula in the middle of one.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    names = [f"{WHOLE}.{name}" if name in (*_OWN, "row") else name for name in columns or [WHOLE]]
    writer.writerow(map(_cell, ["row", *names, *_OWN]))
    for row in rows:
        is_record = columns and isinstance(row.item, Mapping)
        given = [row.item.get(name) for name in columns] if is_record else [row.item, *[""] * (len(names) - 1)]
        proposals = "; ".join(call_text(proposed.tool, proposed.arguments) for proposed in row.proposals)
        report = row.status, row.finding, row.coverage, row.confidence, row.reason
        cost = None if row.cost is None else f"{row.cost:.6f}"
        spent = "; ".join(row.failures), proposals, row.usage.total_tokens, cost
        writer.writerow(map(_cell, [row.number, *given, *report, *spent]))


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from taking the text for a formula."""
    text = safe_text(as_text(value))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
