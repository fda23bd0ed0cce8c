import asyncio
import os
import signal
import sys
import threading

import pytest

from abreast import Budget
from abreast.tools.workspace import command
from tests.workspace.desk import DAEMON, alive, linux, read, search, sh, until, write


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("echo out; echo err >&2; echo more", "ok", "out\nerr\nmore\n"),
        ("true", "ok", "(exit code 0)"),
        ("printf no; exit 3", "error", "no\n(exit code 3)"),
        ("exec >&- 2>&-; sleep 0.2; exit 4", "error", "(exit code 4)"),
        (r"printf '\303'; sleep 0.1; printf '\251\377\000\303'", "ok", "é\ufffd\u2400\ufffd"),
        ("cat; read -r answer || echo no input", "ok", "no input\n"),
        ("(: </dev/tty) 2>/dev/null || echo no terminal", "ok", "no terminal\n"),
        ("yes | head -1", "ok", "y\n"),
        ("diff <(echo a) <(echo a) && echo same", "ok", "same\n"),
    ],
)
async def test_commands(desk, line, status, text):
    result = await desk.one(sh(line))
    assert (result.status, result.text) == (status, text)


async def test_no_editor_waits_for_a_person(repo, monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR"):
        monkeypatch.setenv(name, "sleep 600;")
    assert "empty commit message" in (await repo.one(sh("git commit --allow-empty", timeout=30))).text
    assert await repo.statuses(sh("git commit --amend", timeout=30), sh("$EDITOR a")) == ["ok", "error"]


async def test_death_by_a_signal_is_named(desk):
    result = await desk.one(sh("kill -KILL $$"))
    assert (result.status, result.text[:19]) == ("error", "(killed by signal 9")


async def test_each_command_starts_afresh_in_the_workspace_and_sees_no_key(desk, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    _, second = await desk.run(sh("mkdir d; cd d; export X=1"), sh('echo "$PWD $X$OPENAI_API_KEY"'))
    assert second.text == f"{desk.folder.resolve()} \n"


async def test_a_timeout_keeps_the_output_and_is_known_to_have_ended(desk):
    stubborn = "trap '' TERM; echo begun; sleep 600 & echo $! > pid; wait"
    timed_out, shown, later = await desk.run(sh(stubborn, timeout=2), read("pid"), write("f", ""))
    assert timed_out.text.startswith("begun\n(timed out after 2 s")
    assert (timed_out.status, shown.status, later.status) == ("interrupted", "ok", "skipped")
    assert not alive(await desk.pid_in("pid"))


async def test_the_dispatchers_timeout_is_the_default(desk):
    desk.configure(dispatcher={"timeout": 0.2})
    assert "timed out after 0.2 s" in (await desk.one(sh("sleep 600"))).text
    assert await desk.statuses(sh("sleep 0.4", timeout=60)) == ["ok"]


@pytest.mark.parametrize("child", ["sleep 600", pytest.param("timeout 600 sleep 600", marks=linux)])
@pytest.mark.parametrize("cancel", [False, True], ids=["stop", "cancel"])
async def test_stopping_a_turn_ends_all_the_commands_processes(desk, child, cancel):
    turn = desk.start(sh(f"trap 'touch cleaned' EXIT; {child} & echo $! > pid; wait"), write("f", ""))
    waiter = asyncio.ensure_future(turn)
    pid = await desk.pid_in("pid")
    waiter.cancel() if cancel else turn.stop()
    await asyncio.wait([waiter])
    assert [result.status for result in turn.results] == ["interrupted", "skipped"]
    await until(lambda: not alive(pid) and (desk / "cleaned").exists())


@pytest.mark.parametrize("child", ["sleep 600", "yes"])
async def test_a_child_that_keeps_the_pipe_open_is_stopped_and_reported(desk, child):
    result = await desk.one(sh(f"{child} & echo $! > pid"))
    assert result.status == "ok"
    assert "left running were stopped" in result.text
    assert not alive(await desk.pid_in("pid"))


async def test_a_daemon_that_keeps_the_pipe_open_does_not_hold_up_the_turn(desk):
    daemon = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    result = await desk.one(sh(f'{sys.executable} -c "{daemon}"'))
    pid = int(result.text.split()[0])
    assert alive(pid)
    os.kill(pid, signal.SIGKILL)
    assert result.status == "ok"
    assert sys.platform != "linux" or f"left a daemon running, with process id {pid}" in result.text


@linux
async def test_stopping_a_command_ends_its_daemons_and_no_other(desk):
    await desk.one(sh(f"{DAEMON}; until [ -s pid ]; do sleep 0.01; done; mv pid other"))
    other = await desk.pid_in("other")
    turn = desk.start(sh(f"{DAEMON}; sleep 600"))
    pid = await desk.pid_in("pid")
    turn.stop()
    await turn
    await until(lambda: not alive(pid))
    assert alive(other)
    os.kill(other, signal.SIGKILL)


async def test_an_unknown_program_gets_the_same_shell_as_any_other(desk, monkeypatch):
    desk.files(startup="echo loaded\n")
    monkeypatch.setenv("BASH_ENV", str(desk / "startup"))
    monkeypatch.setenv("BASH_FUNC_greet%%", "() { echo hello; }")
    assert (await desk.one(sh('greet; echo "$0 $# $-"'))).text == "loaded\nhello\nbash 0 hBc\n"


@pytest.mark.parametrize("line", ["yes", "cat /dev/urandom", "cat /dev/zero"])
async def test_endless_output_is_stopped(desk, monkeypatch, line):
    monkeypatch.setattr(command, "MAX_OUTPUT_BYTES", 5_000_000)
    result = await desk.one(sh(line))
    assert result.status != "ok"
    assert result.text.endswith("(stopped after printing more than 5,000,000 bytes)")
    assert len(result.text) <= Budget().per_result


async def test_huge_output_keeps_its_ends_and_its_middle_can_be_found(desk):
    result = await desk.one(sh("seq 999999; exit 2"))
    assert "\n1\n2\n" in result.text
    assert result.text.endswith("\n999999\n(exit code 2)")
    found = await desk.one(("read_output", {"handle": result.overflow.handle, "search": "543210"}))
    assert ": 543210\n" in found.text


async def test_commands_that_cannot_start_say_why(desk):
    assert "write_file" in (await desk.one(sh("echo " + "x" * 3_000_000))).text
    for line in ("echo a\0b", "echo \ud800"):
        assert "did not start" in (await desk.one(sh(line))).text


async def test_without_bash_the_other_tools_work(desk, monkeypatch):
    monkeypatch.setenv("PATH", str(desk / "nowhere"))
    *others, ran = await desk.run(write("f", "hit"), read("f"), search("hit"), sh("ls"))
    assert [result.status for result in others] == ["ok"] * 3
    assert (ran.status, "needs bash" in ran.text) == ("error", True)


async def test_commands_leave_no_descriptor_or_thread_behind(desk):
    await desk.one(sh("true"))
    before = len(os.listdir("/dev/fd"))
    await desk.run(*[sh("echo hi")] * 30, sh("sleep 600", timeout=0.1))
    await until(lambda: not any(thread.name == "abreast-command" for thread in threading.enumerate()))
    assert len(os.listdir("/dev/fd")) <= before
