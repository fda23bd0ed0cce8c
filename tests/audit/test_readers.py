import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from abreast.audit import EffectsTable, audit_logs
from abreast.audit.readers import files
from abreast.core.errors import InputError
from tests.audit.logs import Say, claude_code, codex, edit, messages, pi, read, save

WRITERS = [claude_code, codex, pi]
STEPS = ["Fix it.", [read("a.py"), read("b.py")], [edit("a.py")], Say("Done.")]


def counts(report):
    return report.bill.tool_turns, report.bill.multi_call_turns, report.bill.tool_calls


def one(path):
    (report,) = audit_logs([path])
    return report


def test_the_real_logs_give_the_counts_in_their_index(shared):
    folder = shared / "corpus/transcripts"
    for entry in map(json.loads, (folder / "index.jsonl").read_text().splitlines()):
        report = one(folder / entry["file"])
        assert counts(report) == (entry["tool_turns"], entry["multi_call_turns"], entry["tool_calls"]), entry["file"]
        assert not report.bill.set_aside


def test_the_labelled_findings_of_the_real_logs_hold(shared):
    """labels.jsonl is model-labelled. The rules changed after rounds 1 and 3, and a later verdict wins."""
    folder = shared / "corpus/transcripts"
    reported = [
        (Path(report.log.file).relative_to(folder).as_posix(), finding.kind, *(turn.place for turn in finding.turns))
        for report in audit_logs([folder / "*/*"])
        for finding in report.findings
    ]
    labels = map(json.loads, Path(__file__).with_name("labels.jsonl").read_text().splitlines())
    holds = {(label["file"], label["kind"], *label["places"]): label["holds"] for label in labels}
    verdicts = [holds[finding] for finding in reported if finding in holds]
    assert len(verdicts) >= max(100, 0.9 * len(reported))
    assert sum(verdicts) / len(verdicts) >= 0.9


def test_the_airline_logs_show_chains_once_their_lookups_are_declared(shared):
    logs = [shared / "corpus/transcripts/openai-messages/tau-*"]
    bills = [report.bill for report in audit_logs(logs)]
    table = EffectsTable(entries={name: {"read_only": True} for bill in bills for name in bill.likely_reads})
    declared = [report.bill for report in audit_logs(logs, table)]
    assert [bill.turns_needed_if_declared for bill in bills] == [bill.turns_needed for bill in declared]
    assert all(bill.turns_needed < bill.tool_turns for bill in declared)
    assert sum(bill.findings["chain"] for bill in declared) == 2


@pytest.mark.parametrize("writer", WRITERS)
def test_damage_is_counted_and_the_rest_is_read(tmp_path, writer):
    rows = list(writer(STEPS))
    log = save(tmp_path / "log.jsonl", [*rows[:3], {"type": "hologram"}, [1], *rows[3:]])
    log.write_text(log.read_text() + json.dumps(rows[-1])[:40])
    report = one(log)
    assert counts(report) == (2, 1, 3)
    assert report.bill.set_aside == {"unreadable lines": 1, "rows of unknown kinds": 1, "malformed rows": 1}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_resumed_log_counts_each_turn_once(tmp_path, writer):
    longer = [*STEPS, "More.", [read("c.py")]]
    whole = one(save(tmp_path / "whole.jsonl", writer(longer)))
    resumed = one(save(tmp_path / "resumed.jsonl", [*writer(STEPS), *writer(longer)]))
    assert (counts(resumed), len(resumed.log.turns), resumed.bill.tokens) == ((3, 1, 4), 4, whole.bill.tokens)
    assert resumed.bill.set_aside["repeated rows"]

    _, second = audit_logs([save(tmp_path / "first.jsonl", writer(STEPS)), tmp_path / "whole.jsonl"])
    assert counts(second) == (1, 0, 1)
    assert second.bill.set_aside["turns repeated from another log"]


def test_a_sub_agent_is_left_out_of_its_parent_and_read_alone(tmp_path):
    side = [row | {"isSidechain": True} for row in claude_code(["Search.", [read("x.py")]], seed=2)]
    progress = {"type": "progress", "data": {"type": "agent_progress"}}
    rows = list(claude_code(STEPS))
    parent = one(save(tmp_path / "parent.jsonl", [*rows[:2], *side, progress, *rows[2:]]))
    assert (counts(parent), parent.bill.set_aside) == ((2, 1, 3), {"sub-agent rows": 4})
    assert counts(one(save(tmp_path / "side.jsonl", side))) == (1, 0, 1)


def test_a_result_may_arrive_while_its_turn_streams(tmp_path):
    prompt, first, second, result, *rest = claude_code(STEPS)
    assert counts(one(save(tmp_path / "log.jsonl", [prompt, first, result, second, *rest]))) == (2, 1, 3)


def test_the_earliest_codex_rollouts(tmp_path):
    call = {"type": "function_call", "call_id": "1", "name": "shell", "arguments": '{"command": ["ls", "-l"]}'}
    output = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    rows = [
        {"id": "x"},
        {"record_type": "state"},
        call,
        {"type": "function_call_output", "call_id": "1", "output": output},
    ]
    (logged,) = one(save(tmp_path / "log.jsonl", rows)).log.turns[0].calls
    assert (logged.command, logged.result, logged.failed) == ("ls -l", "no", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_log_saved_on_windows(tmp_path, encoding):
    rows = claude_code(["Café", *STEPS[1:]])
    text = "\r\n".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
    (tmp_path / "log.txt").write_bytes(text.encode(encoding))
    assert counts(one(tmp_path / "log.txt")) == (2, 1, 3)


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"])
@pytest.mark.parametrize(
    "saved",
    [
        json.dumps,
        lambda messages: json.dumps({"model": "m", "messages": messages}, indent=2),
        lambda messages: "\n".join(map(json.dumps, messages)),
    ],
)
def test_message_lists(tmp_path, format, saved):
    (tmp_path / "log.json").write_text(saved(messages([[read("a")], [read("b")]], format)))
    report = one(tmp_path / "log.json")
    assert (report.log.agent, counts(report), report.bill.turns_needed) == (format, (2, 0, 2), 1)
    assert report.as_json()["findings"][0]["places"] == [1, 3]
    assert report.as_json()["seconds_avoidable"] is None


def test_half_an_emoji_loses_no_row(tmp_path):
    report = one(save(tmp_path / "log.jsonl", claude_code([[read("a.py", "cut at \ud83d")], [read("b.py")]])))
    assert (counts(report), report.bill.turns_needed, report.bill.set_aside) == ((2, 0, 2), 1, {})


def test_one_conversation_on_each_line(tmp_path):
    log = save(tmp_path / "all.jsonl", [{"messages": messages([[read(name)]], "openai-chat")} for name in "ab"])
    assert [report.log.file for report in audit_logs([log])] == [str(log), f"{log}:2"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"name,count\n" * 5000, "is not a log"),
        (b"\x89PNG\x00\xff\xfe", "is not a log"),
        (b'{"name": "package"}', "is not a log"),
        (b'[\n{"role": "user",', "is not valid JSON.*line 2"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_log(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        one(tmp_path / "file")


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("PRAGMA user_version = 3")
    before = (tmp_path / "other.db").read_bytes()
    with pytest.raises(InputError, match="another program's"):
        one(tmp_path / "other.db")
    assert (tmp_path / "other.db").read_bytes() == before


def test_a_log_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LOG_BYTES", 100)
    with pytest.raises(InputError, match="over 100 bytes"):
        one(save(tmp_path / "log.jsonl", claude_code(STEPS)))


def test_folders_and_globs_name_each_file_once(tmp_path):
    (tmp_path / "deep").mkdir()
    logs = [save(tmp_path / "a.jsonl", pi(STEPS)), save(tmp_path / "deep/[b].jsonl", codex(STEPS))]
    for paths in ([tmp_path], [tmp_path / "**/*.jsonl"], [*logs, tmp_path]):
        assert [report.log.file for report in audit_logs(paths)] == list(map(str, logs))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("indent", [None, 2])
def test_rows_in_one_array_read_as_rows_on_lines(tmp_path, writer, indent):
    (tmp_path / "log.json").write_text(json.dumps(list(writer(STEPS)), indent=indent))
    report = one(tmp_path / "log.json")
    assert (counts(report), report.log.unit) == ((2, 1, 3), "row")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_line_or_document_past_the_limit_is_refused(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(files, "MAX_VALUE_BYTES", 200)
    (tmp_path / "log.json").write_text(json.dumps(messages(STEPS, "anthropic"), indent=indent))
    with pytest.raises(InputError, match="line or JSON document of over 200 bytes"):
        one(tmp_path / "log.json")


def test_a_pipe_is_measured_as_it_is_read(monkeypatch):
    monkeypatch.setattr(files, "MAX_LOG_BYTES", 100)
    source, sink = os.pipe()
    with open(source), open(sink, "w") as writing:
        writing.writelines(json.dumps(row) + "\n" for row in pi(STEPS))
        writing.close()
        with pytest.raises(InputError, match="over 100 bytes"):
            one(f"/dev/fd/{source}")


def test_a_bad_conversation_hides_no_other_and_a_last_half_line_is_counted(tmp_path):
    good = messages(STEPS, "openai-chat")
    path = save(
        tmp_path / "log.jsonl",
        [good, [*good, {"role": "assistant", "tool_calls": [{"function": 7}], "parts": 7}, 7], good, 7],
    )
    path.write_text(path.read_text() + '[{"role": "us')
    problems = []
    reports = list(audit_logs([path], on_problem=problems.append))
    assert [report.log.file for report in reports] == [str(path), f"{path}:3"]
    assert [str(problem).split(": ")[0] for problem in problems] == [f"{path}:2"]
    assert reports[1].log.set_aside == {"unreadable lines": 2}
