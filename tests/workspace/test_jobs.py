import os
import re
import signal
import subprocess
import sys

import pytest

from abreast.tools.workspace import jobs
from tests.workspace.desk import DAEMON, alive, linux, patch, process, read, sh, until, write

# It runs until the test makes the file `go`.
BUILD = "echo building; echo $$ > pid; until [ -e go ]; do sleep 0.01; done; echo built | tee out; exit $(cat go)"


async def start(desk, line=BUILD, conversation="chat", **more):
    result = await desk.one(sh(line, background=True, **more), conversation=conversation)
    assert result.status == "ok"
    return re.search(r"job-\w+", result.text)[0]


def finish(desk, code=0):
    desk.files(code=str(code))
    (desk / "code").rename(desk / "go")


async def ended(desk):
    await until(lambda: not any(job.running for job in desk.workspace._jobs._jobs))


async def test_a_job_is_listed_read_and_waited_for(desk):
    job = await start(desk)
    await desk.pid_in("pid")
    listed, early = await desk.run(process("list"), process("wait", id=job, timeout=0.2))
    assert re.fullmatch(rf"{job} `echo building;.*`: running", listed.text)
    assert (early.status, early.text.startswith("building\n"), early.text.endswith("running)")) == ("ok", True, True)
    finish(desk)
    waited, last = await desk.run(process("wait", id=job), process("log", tail=1))
    assert re.fullmatch(rf"building\nbuilt\n\({job} .*: exit code 0\)", waited.text)
    assert last.text.split("\n")[1:-1] == ["built"]


async def test_a_job_holds_back_conflicting_side_effects_and_no_reads(repo):
    job = await start(repo)
    status, shown, commit = await repo.run(sh("git status"), read("a"), sh("git commit --allow-empty -m Second"))
    assert (status.status, shown.status, commit.status) == ("ok", "ok", "skipped")
    assert job in commit.text
    finish(repo)
    await ended(repo)
    assert await repo.statuses(sh("git commit --allow-empty -m Second")) == ["ok"]


async def test_a_job_with_known_paths_holds_back_only_writes_to_them(repo):
    await start(repo, "cat a; sleep 600")
    assert await repo.statuses(patch("a", "one", "1"), patch("b", "two", "2")) == ["skipped", "ok"]


@pytest.mark.parametrize(("code", "statuses"), [(0, ["ok", "ok", "ok", "ok"]), (1, ["ok", "error", "ok", "skipped"])])
async def test_a_turn_that_waits_first_goes_on_as_the_job_ends(repo, code, statuses):
    turn = repo.start(sh(BUILD, background=True), process("wait"), read("out"), sh("git commit --allow-empty -m Two"))
    await repo.pid_in("pid")
    finish(repo, code)
    assert [result.status for result in (await turn).results] == statuses


async def test_a_wait_that_runs_out_lets_no_side_effect_through(desk):
    await start(desk)
    assert await desk.statuses(process("wait", timeout=0), write("f", "")) == ["ok", "skipped"]


async def test_a_service_holds_back_nothing(desk):
    await start(desk, service=True)
    assert await desk.statuses(write("f", ""), sh("touch g")) == ["ok", "ok"]


async def test_stopping_a_job_frees_what_it_held(desk):
    job = await start(desk)
    pid = await desk.pid_in("pid")
    stopped, written = await desk.run(process("stop", id=job), write("f", ""))
    assert (stopped.status, stopped.text.endswith("stopped)"), written.status) == ("ok", True, "ok")
    assert not alive(pid)


async def test_stopping_a_turn_that_waits_leaves_the_job_running(desk):
    await start(desk)
    turn = desk.start(process("wait"))
    await desk.pid_in("pid")
    turn.stop()
    await turn
    finish(desk)
    assert "exit code 0" in (await desk.one(process("wait"))).text


async def test_an_end_is_reported_once_and_only_to_its_conversation(desk):
    job = await start(desk)
    finish(desk, 7)
    await ended(desk)
    for stranger in ("other", None):
        listed, log = await desk.run(process("list"), process("log", id=job), conversation=stranger)
        assert (listed.text, log.status, "built" in log.text) == ("No jobs.", "error", False)
    assert re.search(rf"{job} .*exit code 7.*\nbuilding\nbuilt", (await desk.one(read("out"))).text)
    assert job not in (await desk.one(read("out"))).text


async def test_without_a_conversation_no_turn_inherits_a_notice(desk):
    job = await start(desk, conversation=None)
    finish(desk)
    await ended(desk)
    assert job not in (await desk.one(read("out"), conversation=None)).text
    assert "built" in (await desk.one(process("log", id=job), conversation=None)).text


async def test_a_job_that_cannot_start_holds_nothing_back(desk):
    assert await desk.statuses(sh("make \0", background=True)) == ["error"]
    assert await desk.statuses(write("f", "")) == ["ok"]


async def test_the_number_of_jobs_is_bounded(desk, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    monkeypatch.setattr(jobs, "MAX_ENDED", 2)
    for _ in range(5):
        await desk.run(sh("true", background=True), process("wait"))
    await start(desk, service=True)
    assert len((await desk.one(process("list"))).text.splitlines()) == 3
    assert "running already" in (await desk.one(sh("true", background=True))).text


@pytest.mark.parametrize(
    ("line", "service"),
    [("sleep 600 >/dev/null 2>&1 & echo $! > pid", False), pytest.param(DAEMON, True, marks=linux)],
    ids=["child", "daemon"],
)
async def test_a_job_lasts_as_long_as_what_its_shell_left_running(desk, line, service):
    await start(desk, line, service=service)
    pid = await desk.pid_in("pid")
    assert (await desk.one(process("wait", timeout=0.7))).text.endswith(": running)")
    assert alive(pid)
    assert (await desk.one(process("stop"))).text.endswith(": stopped)")
    assert not alive(pid)


async def test_a_job_ends_with_the_last_of_its_processes(desk):
    await start(desk, "(sleep 0.5; echo late) &")
    result = await desk.one(process("wait"))
    assert (result.status, result.text[:5], result.text[-14:]) == ("ok", "late\n", ": exit code 0)")


async def test_closing_stops_the_jobs_and_says_so(desk, caplog):
    job = await start(desk)
    pid = await desk.pid_in("pid")
    desk.workspace.close()
    assert not alive(pid)
    assert f"Stopped {job}" in caplog.text


OWNER = """
import os, sys
from abreast import Call, Dispatcher, workspace
Dispatcher(workspace(allow="all")).run_sync([Call("c", "terminal", {"command": sys.argv[2], "service": True})])
if sys.argv[1] == "fork" and os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print("ready", flush=True)
sys.stdin.read()
"""


STUBBORN = "trap '' TERM; sleep 600 & echo $! > pid; wait"


@pytest.mark.parametrize("line", [STUBBORN, pytest.param(DAEMON, marks=linux)], ids=["child", "daemon"])
@pytest.mark.parametrize("ending", ["exit", "kill", "fork"])
async def test_no_job_outlives_its_owner(desk, ending, line):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", OWNER, ending, line], cwd=desk.folder, text=True, **pipes) as owner:
        assert owner.stdout.readline() == "ready\n"
        pid = await desk.pid_in("pid")
        assert alive(pid)
        if ending == "exit":
            assert "Stopped job-" in owner.communicate()[1]
        else:
            os.kill(owner.pid, signal.SIGKILL)
        await until(lambda: not alive(pid))
