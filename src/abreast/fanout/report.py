"""The `report` tool, and the row that follows from a branch's run whatever the model claims."""

import math
from typing import Any

from abreast.agent.run import Run
from abreast.core.calls import Call, Result
from abreast.core.tools import Tool
from abreast.fanout.rows import STATUSES, Proposed, Row, call_text
from abreast.fanout.template import as_text

REPORT = "report"

_FAILURE_LENGTH = 400
_SCHEMA = {
    "type": "object",
    "properties": {
        "status": {"type": "string", "enum": list(STATUSES)},
        "coverage": {"type": "string", "description": "What you checked, and what you could not"},
        "finding": {"type": "string"},
        "confidence": {"type": "number", "description": "0 to 1"},
    },
    "required": ["status", "coverage", "finding", "confidence"],
}


def report_tool() -> Tool:
    async def report(**_: Any) -> str:
        return "Noted. If another call in this turn failed, report again."

    # A paid branch is not thrown away for writing "high" or 1.0, so only the status and the finding are strict.
    strict = {"status": {"enum": list(STATUSES)}, "finding": {"type": "string"}}
    loose = {"type": "object", "properties": strict, "required": list(strict)}
    tool = Tool(REPORT, "End the task, once you have seen the results.", _SCHEMA, report, reads=())
    tool.validate = Tool(REPORT, "", loose, report).validate
    return tool


def judge(number: int, item: Any, run: Run, outcomes: list[tuple[Call, Result]], cut_short: str | None) -> Row:
    """`cut_short` says why the branch was ended from outside, or by a limit."""
    bad_reports = [_described(c, r) for c, r in outcomes if c.name == REPORT and r.status != "ok"]
    outcomes = [(call, result) for call, result in outcomes if call.name != REPORT]
    row = Row(number, item, "aborted", turns=run.turn_count, usage=run.usage, cost=run.cost)
    row.failures = [_described(call, result) for call, result in outcomes if result.status != "ok"]
    # No side effect can run in a branch, so one that ended `ok` was answered as a proposal.
    row.proposals = [Proposed(c.name, c.arguments) for c, r in outcomes if r.status == "ok" and not c.effects.safe]
    lasting = _lasting_failures(outcomes)
    if not isinstance(report := run.output, dict):
        row.finding = next((step.text for step in reversed(run.turns) if step.text), "")
        row.reason = "; ".join([cut_short or "it ended without a report", *lasting, *bad_reports[-1:]])
        return row
    row.status, row.coverage, row.finding = report["status"], as_text(report.get("coverage")), report["finding"]
    row.confidence = _confidence(report.get("confidence"))
    if row.status != "ok":
        row.reason = "; ".join(lasting) or f"the branch reported {row.status}: {row.finding or row.coverage}"
    elif lasting:
        read_something = any(result.status == "ok" and call.effects.safe for call, result in outcomes)
        row.status = "partial" if read_something else "aborted"
        row.reason = f"the branch reported ok, but {'; '.join(lasting)}"
    return row


def _confidence(value: Any) -> float | str | None:
    """A number only where JSON can hold it."""
    is_number = isinstance(value, int | float) and abs(value) < math.inf
    return value if is_number or value is None else as_text(value)


def _lasting_failures(outcomes: list[tuple[Call, Result]]) -> list[str]:
    """A failure is made good by the same call, or if it never ran, by any later call of the same tool."""
    lasting: dict[str, None] = {}
    later_tools: set[str] = set()
    later_calls: set[str] = set()
    for call, result in reversed(outcomes):
        spelled = call_text(call.name, dict(sorted(call.arguments.items())))
        if result.status == "ok":
            later_tools.add(call.name)
            later_calls.add(spelled)
        elif spelled not in later_calls and not (call.name in later_tools and _was_invalid(result)):
            lasting[_described(call, result)] = None
    return list(reversed(lasting))


def _was_invalid(result: Result) -> bool:
    return result.status == "error" and result.text.startswith("Not run")


def _described(call: Call, result: Result) -> str:
    text = f"{call_text(call.name, call.arguments):.120} ended {result.status}: {' '.join(result.text.split())}"
    return text if len(text) <= _FAILURE_LENGTH else f"{text[:_FAILURE_LENGTH]}…"
