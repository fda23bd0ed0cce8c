"""`run`, `resume`, `show` and `probe`, with nobody at a terminal."""

import json
import re
import signal

import pytest

from abreast.core.calls import Usage
from abreast.testing import Fail, Say, ScriptedModel, Use
from tests.cli.calls import HOSTILE, is_inert, model_options, patch, read, shell, write


def test_a_run_and_its_record(project):
    script = [
        Say("Looking.", [read("notes.txt"), patch("src/a.py", "1", "3")], usage=Usage(100, 10)),
        Say(f"Fixed. {HOSTILE}", usage=Usage(200, 5)),
    ]
    with ScriptedModel(script) as server:
        done = project.run("run", "-", *model_options(server), "--allow", "writes", input="Fix it")
    assert server.requests[0].user_text == "Fix it"
    assert "clarify" not in server.requests[0].tools
    assert project.read("src/a.py") == "a = 3\nb = 2\n"
    assert done.stdout.startswith("Fixed. a\\x1b")
    assert "\x1b" not in done.stdout + done.stderr
    assert "2 turns, 2 calls (2.0 per tool turn), 315 tokens" in done.stderr

    (listed,) = project.json("show")
    assert list(listed) == ["id", "status", "output", "usage"]
    assert (listed["status"], listed["output"]) == ("done", f"Fixed. {HOSTILE}")
    assert project.json("show", listed["id"][:6]) == listed
    assert re.search(f"{listed['id']} +done .* Fix it", project.run("show").stdout)
    story = project.run("show", listed["id"]).stdout
    assert "patch src/a.py" in story
    assert is_inert(story)
    project.run("show", listed["id"], "--html", "run.html")
    assert "notes.txt" in project.read("run.html")


def test_the_agent_can_delegate_and_pays_for_it(project):
    report = {"status": "ok", "coverage": "all", "finding": "It says remember", "confidence": 0.9}

    def script(request):
        if "report" in request.tools:
            return Say("", [Use("report", report)], usage=Usage(1000, 0))
        uses = [] if request.turn else [Use("delegate_task", {"tasks": ["Read the notes"]})]
        return Say("".join(result.text for result in request.results), uses, usage=Usage(10, 0))

    with ScriptedModel(script) as server:
        run = project.json("run", "Go", *model_options(server))
    assert "It says remember" in run["output"]
    assert run["usage"]["input_tokens"] == 1020


def test_a_denied_side_effect_is_listed_with_its_option_and_fails_the_job(project):
    with ScriptedModel([[shell("git tag v1"), shell("git tag -d v1; git gc"), read("notes.txt")], "Done."]) as server:
        done = project.run("run", "Go", *model_options(server), "--allow-command", "git tag", "--json", status=3)
    assert json.loads(done.stdout)["status"] == "done"
    (denied,) = [line for line in done.stderr.splitlines() if line.startswith("Denied: ")]
    assert "--allow-command 'git gc'" in denied
    assert project.git("tag") == "v1\n"


def test_a_resumed_task_answers_for_its_earlier_denials_until_they_are_made_good(project):
    with ScriptedModel([[write("one")], "Could not.", [write("one")], "Done."]) as server:
        id = project.json("run", "Go", *model_options(server), "--max-turns", "1", status=4)["id"]
        assert "Denied: write_file one" in project.run("resume", id, status=3).stderr
        project.run("resume", id, "Try again", "--allow", "writes")
    assert "Denied: " not in project.run("show", id).stdout


def test_a_job_whose_server_did_not_start_is_incomplete(project):
    servers = project.write("servers.json", json.dumps({"mcpServers": {"tracker": {"command": "./missing"}}}))
    with ScriptedModel(["I had no way to file it."]) as server:
        options = *model_options(server), "--mcp", servers, "--allow-tool", "mcp__tracker__file"
        assert "did not start" in project.run("run", "Go", *options, status=3).stderr


def test_a_task_is_read_in_the_encodings_that_shells_write(project):
    with ScriptedModel(lambda request: request.user_text) as server:
        with open(project.write("task", "Café?".encode("utf-16"))) as task:
            assert project.run("run", "-", *model_options(server), stdin=task).stdout == "Café?\n"
        with open(project.write("task", "Café?".encode("cp1252"))) as task:
            assert "not UTF-8" in project.fails("run", "-", *model_options(server), stdin=task)


def test_a_limit_leaves_a_run_that_resumes_from_anywhere_with_its_options(project):
    with ScriptedModel([[write("one")], [write("two")], [write("three")], "Done.", "Again."]) as server:
        options = *model_options(server), "--allow", "writes", "--max-turns", "1"
        stopped = project.run("run", "Go", *options, status=4)
        (id,) = re.findall(r"limit on turns. To go on: abreast resume (\w+)", stopped.stderr)
        assert project.json("resume", id, cwd=project.outside)["output"] == "Done."
        assert project.run("resume", id, "More").stdout == "Again.\n"
    assert project.read("three") == "new\n"
    assert server.requests[-1].user_text == "More"
    assert not server.refusals


def test_resume_after_a_kill_repeats_no_write(project):
    command, running = project.gate()
    with ScriptedModel([[write("one"), shell(command), read("notes.txt")], "Done."]) as server:
        with project.start("run", "Go", *model_options(server), "--allow", "all") as process:
            running()
            (run,) = project.json("show")
            assert "already running" in project.fails("resume", run["id"])
            process.kill()
        assert "(started, no result) terminal" in project.run("show", run["id"]).stdout
        done = project.run("resume", run["id"], status=3)
    assert "Interrupted: terminal" in done.stderr
    assert project.read("ran") == "\n"
    assert "remember" in server.requests[-1].results[2].text


def test_a_signal_stops_the_run_and_keeps_it(project):
    command, running = project.gate()
    with (
        ScriptedModel([[shell(command)]]) as server,
        project.start("run", "Go", *model_options(server), "--allow", "all", "--json") as process,
    ):
        running()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "stopped")
    assert "Interrupted: terminal" in err
    assert "abreast resume" in err


def test_a_failed_run_is_kept_and_a_secret_url_is_not(project):
    with ScriptedModel([Fail(404), "Done."]) as server:
        url = server.url.replace("://", "://user:hunter2@")
        line = project.fails("run", "Go", "--model", "openai-chat:typo", "--base-url", url, "--store", "runs.db")
        assert "does not serve typo" in line
        resume = line.partition("To go on: abreast ")[2].split()
        assert "Pass --base-url again" in project.fails(*resume)
        assert project.run(*resume, "--model", "openai-chat:right", "--base-url", url).stdout == "Done.\n"
    assert not any(b"hunter2" in path.read_bytes() for path in project.root.glob("runs.db*") if path.is_file())


def test_a_server_that_stays_down_is_one_line_however_often_it_is_tried(project):
    with ScriptedModel(lambda request: Fail(503, retry_after=0)) as server:
        assert "Try again later. To go on: abreast resume" in project.fails("run", "Go", *model_options(server))
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "Go"], "--model"),
        (["run", "Go", "--model", "openai:m"], "openai-chat"),
        (["run", "Go", "--model", "openai-chat:m"], "OPENAI_API_KEY"),
        (["run", " ", "--model", "openai-chat:m"], "some text"),
        (["run", "Go", "--model", "openai-chat:m", "--base-url", "localhost"], "http://"),
        (["run", "Go", "--model", "openai-chat:m", "--store", "notes.txt"], "not a store"),
        (["resume", "abc"], "no run"),
        (["show", "--store", "notes.txt"], "not a store"),
        (["show", "--html", "x.html"], "Give its id"),
    ],
)
def test_bad_input(project, args, words):
    assert words in project.fails(*args)
    assert project.read("notes.txt") == "remember\n"


def test_probe_reports_what_the_model_did(project):
    def batches_only_when_guided(request):
        lockers = [int(number) for number in re.findall(r"\d+", request.user_texts[0])]
        left = lockers[request.turn :] if not request.system else [] if request.turn else lockers
        uses = [Use("get_code", {"locker": locker}) for locker in (left if request.system else left[:1])]
        return uses or " ".join(result.text for result in request.results)

    with ScriptedModel(batches_only_when_guided) as server:
        shown = project.run("probe", *model_options(server), "--sizes", "4").stdout
    rows = [line.split() for line in shown.splitlines()[1:3]]
    assert rows == [["4", "without", "1", "1", "5"], ["4", "with", "4", "4", "2"]]


def test_one_list_of_options_serves_every_command_and_the_audit_finds_the_store(project):
    assert "No LOG is given" in project.fails("audit")
    with ScriptedModel([Use("read_file", {"path": "notes.txt"}), "Done."]) as server:
        shared = "--model", "openai-chat:m", "--base-url", server.url, "--store", "runs.db", "--workspace", "."
        shared += "--allow", "writes", "--allow-command", "ls"
        id = project.json("run", "Go", *shared)["id"]
    assert project.json("show", id, *shared)["output"] == "Done."
    assert project.json("plan", project.turn(Use("terminal", {"command": "ls"})), *shared)["calls"]
    assert [log["tool_calls"] for log in project.json("audit", *shared)["logs"]] == [1]
    assert "--model" not in project.run("show", "--help").stdout
