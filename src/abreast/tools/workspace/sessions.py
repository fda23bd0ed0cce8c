"""Ends all the processes of a command, which has a session of its own.

A daemon leaves that session. On Linux it is known by a *mark*: a number that the command took as its limit on file
locks. The kernel ignores that limit, and every descendant inherits it, whatever becomes of its parent or environment.

The warden runs this file as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
lazy import resource

GRACE_SECONDS = 0.3
"""Between SIGTERM and SIGKILL: enough for git to remove its lock, and less than a stopped turn waits for a tool."""

Pause = Callable[[float], object]

NO_SESSION = -1
_RLIMIT_LOCKS = 10


def new_mark() -> int:
    """0 where there are no marks."""
    return (1 << 60) + int.from_bytes(os.urandom(7)) if sys.platform == "linux" else 0


def marking(bash: str, mark: int) -> list[str]:
    """The start of a command line that takes the mark and then becomes bash. `-p` keeps it from loading anything."""
    return ["bash", "--norc", "-p", "-c", f'ulimit -Sx {mark} 2>/dev/null; exec -a bash "$0" "$@"', bash]


def members(session: int, mark: int = 0) -> list[int]:
    """What to signal. On Linux that includes processes with a group of their own, such as `timeout` makes."""
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and _belongs(int(name), session, mark)]
    if session == NO_SESSION:
        return []
    try:
        os.killpg(session, 0)
    except ProcessLookupError, PermissionError:
        return []
    return [-session]


def _belongs(process: int, session: int, mark: int) -> bool:
    try:
        if os.getsid(process) != session and not (mark and _mark_of(process) == mark):
            return False
        # In a container with no init, the dead are never reaped.
        with open(f"/proc/{process}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def _mark_of(process: int) -> int:
    assert sys.platform == "linux"
    return resource.prlimit(process, _RLIMIT_LOCKS)[0]


def send(session: int, number: int, mark: int = 0) -> None:
    for member in members(session, mark):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(member, number)


def empties(session: int, seconds: float, pause: Pause, mark: int = 0) -> bool:
    deadline = time.monotonic() + seconds
    while members(session, mark):
        if time.monotonic() >= deadline:
            return False
        pause(0.005)
    return True


def end(session: int, pause: Pause = time.sleep, mark: int = 0) -> bool:
    """Ask, then kill. Returns whether every process is gone."""
    send(session, signal.SIGTERM, mark)
    if empties(session, GRACE_SECONDS, pause, mark):
        return True
    for _ in range(20):  # A process may fork between the look and the kill.
        send(session, signal.SIGKILL, mark)
        if empties(session, 0.1, pause, mark):
            return True
    return False


if __name__ == "__main__":
    for session, mark in (argument.split(":") for argument in sys.argv[1:]):
        end(int(session), mark=int(mark))
