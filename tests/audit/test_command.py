import json
import subprocess
import sys

import pytest

from tests.audit.logs import bash, claude_code, read, save

SERIAL = ["Read a.py and b.py.", [read("a.py")], [read("b.py")]]
LOOKUPS = ["Orders A1 and B2.", [("get_order", {"id": "A1"}, "paid")], [("get_order", {"id": "B2"}, "paid")]]


@pytest.fixture
def abreast(tmp_path):
    save(tmp_path / "serial.jsonl", claude_code(SERIAL))
    save(tmp_path / "batched.jsonl", claude_code([SERIAL[0], SERIAL[1] + SERIAL[2]], seed=1))

    def run(*arguments):
        command = [sys.executable, "-m", "abreast", "audit", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return run


def test_json_goes_on_past_a_file_that_is_no_log(abreast, tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    done = abreast(".", "--json", "--compare", "batched.jsonl")
    answer = json.loads(done.stdout)
    keys = ("file", "tool_turns", "multi_call_turns", "tool_calls", "turns_needed")
    rows = [[log[key] for key in keys] for log in answer["logs"]]
    assert rows == [["batched.jsonl", 1, 1, 2, 1], ["serial.jsonl", 2, 0, 2, 1]]
    assert [finding["places"] for finding in answer["logs"][1]["findings"]] == [[2, 4]]
    assert (answer["total"]["tool_turns"], answer["compare"]["total"]["tool_turns"]) == (3, 1)
    assert done.returncode == 0
    assert "notes.json is not a log" in done.stderr


def test_the_summary_ends_with_advice(abreast):
    text = abreast("serial.jsonl", "--compare", "batched.jsonl").stdout
    assert text.startswith("2 tool turns used, 1 needed")
    assert "serial.jsonl:2" in text
    assert ["of", "them", "needed", "50%", "100%"] in map(str.split, text.splitlines())
    assert text.endswith("that you already know you need in one turn.\n")


@pytest.mark.parametrize(("limit", "status"), [("50", 0), ("51%", 1), ("0.8", 1), ("nan", 2), ("101", 2)])
def test_fail_under(abreast, limit, status):
    assert abreast("serial.jsonl", "--fail-under", limit).returncode == status


def test_missing_files(abreast):
    done = abreast("gone.jsonl", "serial.jsonl")
    assert (done.returncode, done.stderr) == (3, "abreast: gone.jsonl: No such file or directory.\n")
    assert abreast("gone.jsonl").returncode == 1


def test_the_page_is_never_written_over_a_log(abreast, tmp_path):
    before = (tmp_path / "serial.jsonl").read_bytes()
    assert "is not a page" in abreast("--html", "serial.jsonl", "batched.jsonl").stderr
    assert (tmp_path / "serial.jsonl").read_bytes() == before


def test_unknown_tools_are_listed_and_can_be_declared(abreast, tmp_path):
    save(tmp_path / "desk.jsonl", claude_code(LOOKUPS))
    (tmp_path / "mine.toml").write_text('[audit]\nget_order = { reads = "orders/{id}" }')
    (tmp_path / "desk.py").write_text("from abreast import tool\n@tool(read_only=True)\ndef get_order(id: str): ...")
    text = abreast("desk.jsonl").stdout
    assert "2 needed" in text
    assert "Unknown tools count as barriers: get_order." in text
    assert "to see 1 turn needed and 1 more finding." in " ".join(text.split())
    (tmp_path / "pasted.toml").write_text(text.partition("pass it with --config\n")[2])
    assert "1 needed" in abreast("desk.jsonl", "--config", "pasted.toml").stdout
    assert "1 needed" in abreast("desk.jsonl", "--config", "mine.toml").stdout
    assert "1 needed" in abreast("desk.jsonl", "--tools", "desk.py").stdout


def test_a_log_can_neither_run_commands_nor_drive_the_terminal(abreast, tmp_path):
    steps = [[bash(f"echo $(touch {tmp_path}/ran)")], [("\x1b[2Jclear", {}, None)]]
    save(tmp_path / "odd.jsonl", claude_code(steps))
    text = abreast("odd.jsonl").stdout
    assert "\\x1b[2Jclear" in text
    assert "\x1b" not in text
    assert not (tmp_path / "ran").exists()
