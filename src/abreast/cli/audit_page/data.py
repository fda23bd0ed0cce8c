"""What the page's script draws."""

from dataclasses import replace
from typing import Any

from abreast.audit.bill import Bill
from abreast.audit.findings import KINDS, Finding, summary
from abreast.audit.joining import Group
from abreast.audit.log import LoggedCall, LoggedTurn
from abreast.audit.outcomes import has_failed
from abreast.audit.report import Report
from abreast.audit.timing import Timed, ends_abreast
from abreast.cli.audit_figures import DECLARE, POLICIES, declarations, duration, figures, notes, unseen
from abreast.core.text import safe_line, safe_text

Data = dict[str, Any]
_RESULT_CHARACTERS = 300
_WORDS_CHARACTERS = 240
_NOMINAL_CALL = 0.25
"""A log with no times is drawn with one unit for each reply, and this much for each call."""


def bill_data(bill: Bill) -> Data:
    waiting = [(name, bill.waiting[key]) for key, name in POLICIES.items()] if bill.seconds else []
    return {
        "logs": bill.logs,
        "used": bill.tool_turns,
        "needed": bill.turns_needed,
        "calls": bill.tool_calls,
        "batched": bill.batched_share,
        "figures": [figure._asdict() for figure in figures(bill)],
        "waiting": [{"name": name, "seconds": seconds, "text": duration(seconds)} for name, seconds in waiting],
        "kinds": [
            {"kind": kind, "title": KINDS[kind].title, "count": bill.findings[kind], "saved": bill.turns_saved[kind]}
            for kind in bill.kinds
        ],
        "advice": bill.advice,
        "unseen": unseen(bill),
        "declare": {"title": DECLARE, "lines": declarations(bill)},
        "notes": [safe_line(note) for note in notes(bill)],
    }


def log_data(report: Report) -> Data:
    log = report.log
    report = report if report.bill.seconds else _with_nominal_times(report)
    places = {call: (turn.number, index) for turn in log.turns for index, call in enumerate(turn.calls)}
    return {
        "file": safe_line(log.file),
        "agent": log.agent,
        "unit": log.unit,
        "timed": bool(report.bill.seconds),
        "bill": bill_data(report.bill),
        "turns": [_turn(report, turn) for turn in log.turns],
        "groups": [_group(report, group) for group in report.groups],
        "findings": [_finding(finding, places) for finding in report.findings],
    }


def _with_nominal_times(report: Report) -> Report:
    nominal = {t: Timed(1.0, t.calls, [1.0] * len(t.calls), [_NOMINAL_CALL] * len(t.calls)) for t in report.log.turns}
    return replace(report, as_run={turn: (times, ends_abreast(times)) for turn, times in nominal.items()}, overhead=1.0)


def _turn(report: Report, turn: LoggedTurn) -> Data:
    return _layout(*report.as_run[turn]) | {
        "number": turn.number,
        "place": turn.place,
        "avoidable": turn in report.avoidable,
        "prompt": None if turn.prompt is None else _clipped(turn.prompt, _WORDS_CHARACTERS),
        "text": _clipped(turn.text, _WORDS_CHARACTERS),
        "calls": [_call(call) for call in turn.calls],
    }


def _group(report: Report, group: Group) -> Data:
    return _layout(*report.as_it_could(group)) | {
        "first": group.turns[0].number,
        "last": group.turns[-1].number,
        "apart": safe_line(group.apart.reason) if group.apart else None,
    }


def _layout(times: Timed, ends: list[float]) -> Data:
    spans = [[round(end - length, 3), round(end, 3)] for end, length in zip(ends, times.durations, strict=True)]
    return {"model": round(times.model, 3), "spans": spans}


def _call(call: LoggedCall) -> Data:
    return {
        "name": safe_line(call.name, 60),
        "summary": safe_line(summary(call, 240)),
        "access": call.effects.access,
        "failed": has_failed(call),
        "result": None if call.result is None else _clipped(call.result, _RESULT_CHARACTERS),
    }


def _finding(finding: Finding, places: dict[LoggedCall, tuple[int, int]]) -> Data:
    return {
        "kind": finding.kind,
        "title": KINDS[finding.kind].title,
        "hazard": finding.is_hazard,
        "turns": [turn.number for turn in finding.turns],
        "message": safe_line(finding.message),
        "evidence": [safe_line(line) for line in finding.evidence],
        "better": [places[call] for call in finding.better],
        "saved": len(finding.avoidable),
    }


def _clipped(text: str, length: int) -> str:
    return safe_text(text[:length]).strip() + ("…" if len(text) > length else "")
