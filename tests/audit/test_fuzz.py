"""Whatever a log holds, the outcome is a report that can be shown or a one-line problem."""

import json
from functools import partial

import pytest

from abreast import wire
from abreast.audit import audit_logs
from abreast.cli.audit_page import Page
from tests.audit.logs import claude_code, codex, coding_session, messages, pi, save
from tests.fuzzing import JUNK, damaged, mutated, seeded

AGENTS = {"claude-code": claude_code, "codex": codex, "pi": pi}
WRITERS = AGENTS | {format: partial(messages, format=format) for format in wire.FORMATS}
EXTREMES = [-1e308, 10**400, float("nan"), float("inf"), "\0", "0001-01-01T00:00:00+23:00", "9" * 5000, "²"]
ROUNDS = 80


def rows_of(kind):
    return list(WRITERS[kind](coding_session(5, lines_per_file=3)))


def check(path):
    problems, page = [], Page()
    reports = list(audit_logs([path], on_problem=problems.append))
    for report in reports:
        json.dumps(report.as_json(), allow_nan=False)
        page.add(report)
        assert report.bill.turns_needed <= report.bill.tool_turns
    assert reports or problems
    assert not any("\n" in str(problem) for problem in problems)
    return reports


@pytest.mark.parametrize("kind", WRITERS)
def test_rows_of_the_wrong_shape(tmp_path, kind):
    rng, clean = seeded(), rows_of(kind)
    for _ in range(ROUNDS):
        rows = clean
        for _ in range(6 if kind in AGENTS else 1):
            rows = mutated(rows, rng, JUNK + EXTREMES)
        reports = check(save(tmp_path / "log.jsonl", rows))
        assert reports or kind not in AGENTS


@pytest.mark.parametrize("kind", WRITERS)
def test_damaged_files(tmp_path, kind):
    rng, rows = seeded(), rows_of(kind)
    files = ["\n".join(map(json.dumps, rows)), json.dumps(rows, indent=1)]
    for _ in range(ROUNDS // 2):
        (tmp_path / "log.json").write_bytes(damaged(rng.choice(files), rng))
        check(tmp_path / "log.json")
