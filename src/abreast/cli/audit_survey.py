"""Audits a set of logs, keeping only what the views need, so that memory does not grow with their number."""

import heapq
import json
import shutil
import tempfile
from collections import defaultdict
from typing import NamedTuple

from abreast.audit.bill import Bill
from abreast.audit.report import Report, audit_logs
from abreast.audit.table import EffectsTable
from abreast.cli import output
from abreast.cli.audit_page import Page
from abreast.core.errors import InputError

_EXAMPLES = 3


class Example(NamedTuple):
    turns_saved: int
    place: str
    message: str
    better: list[str]


class Survey:
    def __init__(self, paths: list[str], table: EffectsTable, *, keeps_json: bool, page: Page | None = None) -> None:
        self.total = Bill()
        self.agents: dict[str, Bill] = defaultdict(Bill)
        self.examples: list[Example] = []
        self.problems: list[str] = []
        self.missed_a_file = False
        """A file could not be opened. One that opens and is no log is only named."""
        self._json = tempfile.TemporaryFile("w+", encoding="ascii") if keeps_json else None  # noqa: SIM115
        for report in audit_logs(paths, table, self._problem):
            self._add(report)
            if page:
                page.add(report)
            del report  # Otherwise it would stay in memory while the next log is read.
        if not self.total.logs:
            raise InputError("No log could be read. `abreast audit --help` says where agents keep theirs.")

    def _add(self, report: Report) -> None:
        if self._json:
            self._json.write(("," if self.total.logs else "") + json.dumps(report.as_json()))
        self.total.add(report.bill)
        self.agents[report.log.agent].add(report.bill)
        for finding in heapq.nlargest(_EXAMPLES, report.findings, lambda finding: len(finding.avoidable)):
            place = report.log.place_of(finding.turns[0])
            names = [call.name for call in finding.better]
            self.examples.append(Example(len(finding.avoidable), place, finding.message, names))
        self.examples = heapq.nlargest(_EXAMPLES, self.examples, lambda example: example.turns_saved)

    def _problem(self, error: InputError | OSError) -> None:
        self.missed_a_file |= isinstance(error, OSError)
        self.problems.append(f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error))
        output.warn(self.problems[-1])

    def print_members(self) -> None:
        """The members of a JSON object, without its braces."""
        assert self._json
        stdout = output.stdout()
        stdout.write('"logs": [')
        with self._json:
            self._json.seek(0)
            shutil.copyfileobj(self._json, stdout)
        agents = {agent: bill.as_json() for agent, bill in self.agents.items()}
        stdout.write(
            "], " + json.dumps({"total": self.total.as_json(), "agents": agents, "problems": self.problems})[1:-1]
        )


def print_json(survey: Survey, other: Survey | None) -> None:
    stdout = output.stdout()
    stdout.write("{")
    survey.print_members()
    if other:
        stdout.write(', "compare": {')
        other.print_members()
        stdout.write("}")
    output.say("}")
