"""Audits logs, one at a time."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from abreast.audit.bill import Bill, charge, tokens_written
from abreast.audit.findings import Finding
from abreast.audit.habits import find_habits
from abreast.audit.hazards import find_hazards
from abreast.audit.joining import Group, join_turns
from abreast.audit.log import Log, LoggedCall, LoggedTurn
from abreast.audit.readers.files import OnProblem, read_logs
from abreast.audit.table import EffectsTable
from abreast.audit.timing import Timed, ends_abreast, ends_hermes, joined, request_overhead, timed
from abreast.core.effects import ANYTHING, Effects

_READING_NAME = re.compile(
    r"(?:^|__|\.)(?:get|list|search|find|read|fetch|look_?up|describe|show|view|count|calculate)(?![a-z])"
    r"(?!.*(?:_(?:and|or)_|[a-z](?:And|Or)[A-Z]))"
)
_MIN_UNIQUE_KEY = 20
"""Providers' ids are longer than this. A shorter one may be a counter, which other logs use too."""


@dataclass(slots=True)
class Report:
    """The audit of one log. It holds the whole log, so keep only the reports that you need."""

    log: Log
    groups: list[Group]
    findings: list[Finding]
    avoidable: set[LoggedTurn]
    bill: Bill
    as_run: dict[LoggedTurn, tuple[Timed, list[float]]]
    """Each turn's times, and when its calls ended."""
    overhead: float
    """The fixed seconds of a request, which is what one turn fewer saves."""

    def as_one(self, group: Group) -> Timed:
        return joined([self.as_run[turn][0] for turn in group.turns], self.overhead)

    def as_it_could(self, group: Group) -> tuple[Timed, list[float]]:
        """Joined turns run abreast. Any other stays as it ran, so the difference is the habits' alone."""
        if len(group.turns) > 1:
            times = self.as_one(group)
            return times, ends_abreast(times)
        times, ends = self.as_run[group.turns[0]]
        if group.turns[0] in self.avoidable:
            return replace(times, model=max(0.0, times.model - self.overhead)), ends
        return times, ends

    def as_json(self) -> dict[str, Any]:
        about = {"file": self.log.file, "agent": self.log.agent, "place_unit": self.log.unit}
        bill = self.bill.as_json()
        del bill["logs"]
        return about | bill | {"findings": [finding.as_json() for finding in self.findings]}


def audit_logs(
    paths: Iterable[str | os.PathLike[str]],
    table: EffectsTable | None = None,
    on_problem: OnProblem | None = None,
) -> Iterator[Report]:
    """Audit files, folders and globs. A file that is no log goes to `on_problem`, or else raises."""
    table = table or EffectsTable()
    seen: set[int] = set()
    for log in read_logs(paths, on_problem):
        _drop_repeats(log, seen)
        yield audit_log(log, table)
        del log  # Otherwise it would stay in memory while the next is read.


def audit_log(log: Log, table: EffectsTable) -> Report:
    turns = log.turns
    for number, turn in enumerate(turns, 1):
        turn.number = number
        for call in turn.calls:
            table.fill(call)
    groups, findings = _examine(turns)
    as_run = {turn: timed(turn, log.agent) for turn in turns}
    overhead = request_overhead([(tokens_written(turn), times.model) for turn, (times, _) in as_run.items()])
    avoidable = {turn for finding in findings for turn in finding.avoidable}
    report = Report(log, groups, findings, avoidable, _counts(log, groups, findings), as_run, overhead)
    charge(report.bill, turns, avoidable)
    _time(report)
    _guess_unknown_tools(report.bill, turns)
    return report


def _examine(turns: list[LoggedTurn]) -> tuple[list[Group], list[Finding]]:
    groups = join_turns(turns)
    findings = [*find_habits(groups, turns), *(hazard for turn in turns for hazard in find_hazards(turn))]
    return groups, sorted(findings, key=lambda finding: finding.turns[0].number)


def _needed(groups: list[Group]) -> int:
    return sum(bool(group.turns[0].calls) for group in groups)


def _guess_unknown_tools(bill: Bill, turns: list[LoggedTurn]) -> None:
    """Examine a copy in which the likely reads are declared, to tell the user what declaring them would show."""
    bill.likely_reads = Counter({name: n for name, n in bill.unknown_tools.items() if _READING_NAME.search(name[:200])})
    bill.turns_needed_if_declared, bill.findings_if_declared = bill.turns_needed, bill.findings.total()

    def declared(call: LoggedCall) -> LoggedCall:
        return (
            replace(call, role="read", effects=Effects(reads=(ANYTHING,))) if call.name in bill.likely_reads else call
        )

    if bill.likely_reads:
        groups, findings = _examine([replace(turn, calls=list(map(declared, turn.calls))) for turn in turns])
        bill.turns_needed_if_declared, bill.findings_if_declared = _needed(groups), len(findings)


def _drop_repeats(log: Log, seen: set[int]) -> None:
    """A resumed or forked session starts with a copy of another file's turns, which are billed only once."""
    keys = [hash((turn.key, turn.calls[0].name if turn.calls else "")) for turn in log.turns]
    named = [(index, key) for index, key in enumerate(keys) if len(log.turns[index].key or "") >= _MIN_UNIQUE_KEY]
    repeated = 0
    for index, key in named:
        if key not in seen:
            break
        repeated = index + 1
    seen.update(key for _, key in named)
    if repeated:
        del log.turns[:repeated]
        log.set_aside["turns repeated from another log"] += repeated


def _counts(log: Log, groups: list[Group], findings: list[Finding]) -> Bill:
    turns = [turn for turn in log.turns if turn.calls]
    calls = [call for turn in turns for call in turn.calls]
    bill = Bill(
        logs=1,
        tool_turns=len(turns),
        turns_needed=_needed(groups),
        multi_call_turns=sum(len(turn.calls) > 1 for turn in turns),
        script_turns=sum(len(turn.calls) == 1 and turn.calls[0].role == "script" for turn in turns),
        tool_calls=len(calls),
        unknown_tools=Counter(call.name for call in calls if call.role == "unknown"),
        set_aside=log.set_aside,
    )
    for finding in findings:
        bill.findings[finding.kind] += 1
        bill.turns_saved[finding.kind] += len(finding.avoidable)
    return bill


def _time(report: Report) -> None:
    bill = report.bill
    bill.waiting = waiting = dict.fromkeys(("as_run", "one_by_one", "hermes", "abreast"), 0.0)
    for times, ends in report.as_run.values():
        waited = times.waiting(ends)
        bill.seconds += times.model + waited
        waiting["as_run"] += waited
        waiting["one_by_one"] += sum(times.durations)
        waiting["hermes"] += times.waiting(ends_hermes(times))
        waiting["abreast"] += times.waiting(ends_abreast(times))
    could = sum(times.model + times.waiting(ends) for times, ends in map(report.as_it_could, report.groups))
    bill.seconds_avoidable = max(0.0, bill.seconds - could)
