"""The audit's summary for a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from abreast.audit.bill import Bill
from abreast.audit.findings import KINDS
from abreast.cli import output
from abreast.cli.audit_figures import DECLARE, POLICIES, comparison, declarations, duration, figures, notes, unseen
from abreast.cli.audit_survey import Survey
from abreast.core.text import counted, safe_line

_BAR = 20


def summary(survey: Survey, other: Survey | None, page: Path | None) -> str:
    bill = survey.total
    where = f"Every finding is in {page}." if page else "For every finding and a timeline, add --html FILE."
    advice = [part for line in bill.advice for part in _wrapped(f"- {line}", "  ", "    ")]
    sections = {
        _headline(bill): _wrapped(f"{_batching(bill)} {unseen(bill)}", "  ")
        + (_agents(survey) if len(survey.agents) > 1 else []),
        "Avoidable (a cautious estimate)": _avoidable(bill),
        "Waiting for tools": _waiting(bill),
        "Findings": _kinds(bill),
        "Largest": list(_examples(survey)),
        "Compared": _table([["", "these", "--compare"], *comparison(bill, other.total)]) if other else [],
        "Notes": [line for note in [*notes(bill), where] for line in _wrapped(safe_line(note), "  ")],
        DECLARE: [f"  {line}" for line in declarations(bill)],
        "Worth adding to the agent's prompt": advice,
    }
    return "\n\n".join("\n".join([_styled(title, "1"), *lines]) for title, lines in sections.items() if lines)


def _headline(bill: Bill) -> str:
    return f"{counted(bill.tool_turns, 'tool turn')} used, {bill.turns_needed:,} needed"


def _batching(bill: Bill) -> str:
    size = f"{counted(bill.tool_calls, 'call')} in {counted(bill.logs, 'log')}"
    return f"{size}. {bill.batched_share:.0%} of turns held more than one call."


def _agents(survey: Survey) -> list[str]:
    rows = [
        [agent, f"{bill.tool_turns:,}", f"{bill.turns_needed:,}", f"{bill.batched_share:.0%}"]
        for agent, bill in survey.agents.items()
    ]
    return ["", *_table([["", "used", "needed", "batched"], *rows])]


def _avoidable(bill: Bill) -> list[str]:
    found = figures(bill)
    lines = _table([[figure.name, figure.avoidable, f"of {figure.whole}", f"{figure.share:.0%}"] for figure in found])
    return [f"{line}  {_bar(figure.share)}" for line, figure in zip(lines, found, strict=True)]


def _waiting(bill: Bill) -> list[str]:
    return _table([[name, duration(bill.waiting[key])] for key, name in POLICIES.items()]) if bill.seconds else []


def _kinds(bill: Bill) -> list[str]:
    def cost(kind: str) -> str:
        if not KINDS[kind].advice:
            return "hazard"
        return counted(bill.turns_saved[kind], "turn") if bill.turns_saved[kind] else ""

    return _table([[KINDS[kind].title, f"{bill.findings[kind]:,}", cost(kind)] for kind in bill.kinds])


def _examples(survey: Survey) -> Iterator[str]:
    for example in survey.examples:
        calls = ", ".join(f"{count} {name}" for name, count in Counter(example.better).items())
        yield "  " + safe_line(example.place)
        yield "    " + safe_line(example.message + (f" ({calls})" if calls else ""), output.width() - 4)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in rows)
    return [("  " + "  ".join(row)).rstrip() for row in cells]


def _wrapped(text: str, indent: str, later: str | None = None) -> list[str]:
    width = max(output.width(), 20)
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=later or indent, break_on_hyphens=False)


def _bar(share: float) -> str:
    filled = round(min(share, 1) * _BAR)
    return _styled("█" * filled, "33") + _styled("░" * (_BAR - filled), "2")


def _styled(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if output.colored() else text
