"""One running command. A thread of its own takes its output and sees it to its end, whatever an event loop does."""

import asyncio
import codecs
import errno
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Literal

from abreast.core.calls import Output, Status
from abreast.core.errors import ToolError
from abreast.dispatch.spills import SpillWriter
from abreast.tools.workspace import sessions
from abreast.tools.workspace.warden import WARDEN

MAX_OUTPUT_BYTES = 2 << 30
"""A command that prints more is stopped, so that endless output does not fill the disk."""

_TICK = 0.05
_STRAGGLER_SECONDS = 0.2
"""For what finishes just after the shell does, such as the reader in `tee >(gzip > log.gz)`."""
_LOOK_SECONDS = 0.25
_CHUNK = 1 << 16
_NO_EDITOR = {"GIT_EDITOR": ":", "EDITOR": "false", "VISUAL": "false"}
"""Vim waits for ever, even with no input. Git keeps the message that it proposes, and refuses an empty one."""

Span = Literal["shell", "session", "daemons"]
"""What a command lasts as long as: its shell, the processes in its session, or its daemons as well."""


class Command:
    """When `ended` is done, so is every process that the command started, unless its `state` says otherwise."""

    def __init__(
        self, bash: str, line: str, folder: str, environment: Mapping[str, str], log: SpillWriter, *, may_detach: bool
    ) -> None:
        self.log = log
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()  # From now on, no waiter can cancel it for the others.
        self.stopped = ""
        """Why it was stopped, if it was."""
        self._remarks: list[str] = []
        self._lingers = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._mark = sessions.new_mark() if may_detach else 0
        self._process, self._pipe = _spawn(bash, line, folder, environment, self._mark)
        self._session = self._process.pid
        WARDEN.watch(self, self._session, self._mark)
        self._next_look = 0.0
        self._pipe_open = True
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)

    def attend(self, timeout: float, span: Span, on_end: Callable[[], None]) -> None:
        """Call once, straight after starting it. `on_end` runs before any waiter wakes."""
        arguments = (timeout, span, on_end)
        threading.Thread(target=self._attend, args=arguments, name="abreast-command", daemon=True).start()

    def stop(self, reason: str = "stopped") -> None:
        self.stopped = self.stopped or reason

    async def wait(self, seconds: float | None = None) -> None:
        """Until the command ends, or the time is up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self.ended), seconds)

    @property
    def state(self) -> str:
        if not self.ended.done():
            return "running"
        code = self._process.returncode
        ending = f"exit code {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"
        return "; ".join([self.stopped or ending, *self._remarks])

    @property
    def status(self) -> Status:
        failed = self.ended.done() and (self.stopped or self._process.returncode != 0 or self._lingers)
        return "error" if failed else "ok"

    def output(self) -> Output:
        """The result of a command that has ended. A plain success is just what it printed."""
        plain = self.status == "ok" and self.log.size and not self._remarks
        output = self.log.output(self.status, "" if plain else f"({self.state})")
        output.lingers = self._lingers
        return output

    def _attend(self, timeout: float, span: Span, on_end: Callable[[], None]) -> None:
        try:
            self._follow(timeout, span)
            if self.stopped:
                self._end(self._mark)
            elif not sessions.empties(self._session, _STRAGGLER_SECONDS, self._pause, self._mark):
                self._settle_leftovers()
            # Only what the pipe holds by now: a daemon may have inherited it, and may write for ever.
            for _ in range(16):
                if not self._take(0):
                    break
            self.log.write(self._decoder.decode(b"", final=True))
        except Exception as error:
            self.stop(f"stopped, since its output could not be taken: {error!r}")
            self._end(self._mark)
        finally:
            os.close(self._pipe)
            self._process.poll()
            WARDEN.forget(self)
            try:
                on_end()
            finally:
                self.ended.set_result(None)

    def _follow(self, timeout: float, span: Span) -> None:
        """Take output until the command is over or must be stopped. A child may hold the pipe for longer."""
        deadline = time.monotonic() + timeout
        while (self._process.poll() is None or self._outlives_shell(span)) and not self.stopped:
            left = deadline - time.monotonic()
            if left <= 0:
                self.stop(f"timed out after {timeout:g} s and was stopped: raise timeout, or use background")
            elif self.log.size > MAX_OUTPUT_BYTES:
                self.stop(f"stopped after printing more than {MAX_OUTPUT_BYTES:,} bytes")
            elif self._pipe_open or self._process.returncode is not None:
                self._pause(min(left, _TICK))
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(min(left, _TICK))

    def _outlives_shell(self, span: Span) -> bool:
        if span == "shell":
            return False
        if time.monotonic() < self._next_look:
            return True
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if self._session != sessions.NO_SESSION:
            if sessions.members(self._session):
                return True
            self._session = sessions.NO_SESSION  # Its number may now go to an unrelated process.
            WARDEN.watch(self, self._session, self._mark)
        return span == "daemons" and bool(sessions.members(self._session, self._mark))

    def _settle_leftovers(self) -> None:
        """A daemon stays: programs such as git, ssh and gradle start theirs for the sake of later commands."""
        if sessions.members(self._session):
            self._remarks.append("processes that it left running were stopped: use background to keep them")
            self._end(mark=0)
        if daemons := sessions.members(sessions.NO_SESSION, self._mark):
            ids = ", ".join(map(str, daemons[:10]))
            self._remarks.append(f"it left a daemon running, with process id {ids}: as a service it could be stopped")

    def _end(self, mark: int) -> None:
        self._lingers = not sessions.end(self._session, self._pause, mark)
        if self._lingers:
            self._remarks.append("some of its processes could not be stopped")
        else:
            self._process.wait()

    def _pause(self, seconds: float) -> None:
        self._process.poll()
        if self._pipe_open:
            self._take(seconds)
        else:
            time.sleep(seconds)

    def _take(self, seconds: float) -> bool:
        if not self._pipe_open or not self._poller.poll(seconds * 1000):
            return False
        data = os.read(self._pipe, _CHUNK)
        self._pipe_open = bool(data)
        # NUL is refused by much that a result passes through, such as PostgreSQL.
        self.log.write(self._decoder.decode(data).replace("\0", "\N{SYMBOL FOR NULL}"))
        return self._pipe_open


def _spawn(
    bash: str, line: str, folder: str, environment: Mapping[str, str], mark: int
) -> tuple[subprocess.Popen[bytes], int]:
    """Start bash with no input and no terminal, so that a program that asks a question fails at once."""
    WARDEN.prepare(bash)
    reader, writer = os.pipe()
    try:
        process = subprocess.Popen(
            [*(sessions.marking(bash, mark) if mark else ["bash"]), "--norc", "-c", "--", line],
            executable=bash,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            cwd=folder,
            env={**environment, **_NO_EDITOR},
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        os.close(reader)
        too_long = getattr(error, "errno", None) == errno.E2BIG
        cause = "it is too long. Put its text in a file with write_file" if too_long else error
        raise ToolError(f"The command did not start: {cause}.") from None
    finally:
        os.close(writer)
    return process, reader
