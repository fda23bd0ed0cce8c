"""A job as a person or a program reads it."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from abreast.cli import output
from abreast.cli.job_options import is_url
from abreast.core.text import counted, safe_line
from abreast.fanout.estimate import Projection, Quote
from abreast.fanout.job import Job
from abreast.fanout.rows import Row
from abreast.fanout.template import Template, as_text, find_column

MOST_ROWS_SHOWN = 40


def say_branches(rows: Iterable[Row], **more: Any) -> None:
    """Streamed, so that a large job is never held whole."""
    out = output.stdout()
    out.write(json.dumps(more)[:-1] + (", " if more else "") + '"branches": [')
    for place, row in enumerate(rows):
        out.write(("," if place else "") + "\n" + json.dumps(row.as_json()))
    output.say("\n]}")


def job_facts(job: Job) -> dict[str, Any]:
    return {"job": job.id, "counts": job.counts, "bill": asdict(job.bill), "seconds": job.seconds}


def money(cost: float | None) -> str:
    if cost is None:
        return "at an unknown price"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def quote_line(quote: Quote) -> str:
    return f"{counted(quote.items, 'item')}: at most {quote.tokens:,} tokens, {money(quote.cost)}."


def progress_line(job: Job) -> str:
    state, bill = job.state, job.bill
    spent = f"{bill.usage.total_tokens:,} tokens" + (f", {money(bill.cost)}" if bill.cost else "")
    return (
        f"{state.total - state.unfinished:,}/{state.total:,}: {tally(state.counts)}, {state.running} running. {spent}"
    )


def bill_lines(job: Job) -> list[str]:
    bill, usage = job.bill, job.bill.usage
    took = f", in {duration(job.seconds)}" if job.seconds is not None else ""
    uncounted = f"{bill.uncounted_tokens:,} tokens, {money(None if bill.cost is None else bill.uncounted_cost)}"
    if bill.uncounted_tokens and not usage.total_tokens:
        return [f"The server counted no tokens. {counted(bill.requests, 'request')} may have taken {uncounted}{took}."]
    lines = [
        f"Spent {usage.total_tokens:,} tokens ({usage.input_tokens:,} in, {usage.output_tokens:,} out) "
        f"on {counted(bill.requests, 'request')}, {money(bill.cost)}{took}."
    ]
    if bill.uncounted_tokens:
        lines.append(f"Requests that were cut off or not counted may add up to {uncounted}.")
    return lines


def projection_lines(projection: Projection, job: Job) -> list[str]:
    caps = job.spec.caps
    if not projection.sampled:
        return ["No branch ran, so there is nothing to project from."]
    lines = [
        f"From {projection.sampled:,} of {counted(projection.items, 'item')}, the whole job would take about "
        f"{projection.tokens:,} tokens, {money(projection.cost)}, and {duration(projection.seconds)} "
        f"at {caps.concurrency} at a time ({duration(projection.seconds_one_at_a_time)} one at a time)."
    ]
    if caps.deadline:
        needed = projection.concurrency_needed
        advice = f"It needs --concurrency {needed} or more." if needed else "No concurrency would meet it."
        deadline = f"the deadline of {duration(caps.deadline)}."
        lines.append(f"That meets {deadline}" if projection.meets_deadline else f"That misses {deadline} {advice}")
    return lines


def row_lines(rows: Iterable[Row], prompt: str) -> list[str]:
    """Those that are not `ok` come first."""
    columns, width = Template(prompt).columns, output.width()
    failed: list[str] = []
    fine: list[str] = []
    count = 0
    for count, row in enumerate(rows, 1):  # noqa: B007
        shown = fine if row.status == "ok" else failed
        if len(shown) < MOST_ROWS_SHOWN:
            words = " ".join((row.reason or row.finding).split())
            line = f"{row.number:>5}  {row.status:<7}  {safe_line(_label(row.item, columns), 24)}  {words}"
            shown.append(safe_line(line, width if row.status == "ok" else 600))
    lines = (failed + fine)[:MOST_ROWS_SHOWN]
    if count > len(lines):
        lines.append(f"       and {counted(count - len(lines), 'more row')}: --output FILE or --json gives them all.")
    return lines


def _label(item: Any, columns: list[str]) -> str:
    column = find_column(columns[0], item) if columns and isinstance(item, dict) else None
    return as_text(item if column is None else item[column])


def command(store: str | None, *words: str) -> str:
    """A URL is left out, since it may hold a password."""
    where = [] if store is None else ["--store", "URL" if is_url(store) else store]
    return shlex.join(["abreast", *words, *where])
