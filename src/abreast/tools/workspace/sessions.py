"""Ends all the processes of a command, which has a session of its own.

The warden runs this file as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 0.3
"""Between SIGTERM and SIGKILL: enough for git to remove its lock, and less than a stopped turn waits for a tool."""

Pause = Callable[[float], object]


def members(session: int) -> list[int]:
    """What to signal. On Linux that includes processes with a group of their own, such as `timeout` makes."""
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and _lives_in(int(name), session)]
    try:
        os.killpg(session, 0)
    except (ProcessLookupError, PermissionError):
        return []
    return [-session]


def _lives_in(process: int, session: int) -> bool:
    try:
        if os.getsid(process) != session:
            return False
        # In a container with no init, the dead are never reaped.
        with open(f"/proc/{process}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def send(session: int, number: int) -> None:
    for member in members(session):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(member, number)


def empties(session: int, seconds: float, pause: Pause) -> bool:
    deadline = time.monotonic() + seconds
    while members(session):
        if time.monotonic() >= deadline:
            return False
        pause(0.005)
    return True


def end(session: int, pause: Pause = time.sleep) -> bool:
    """Ask, then kill. Returns whether every process is gone."""
    send(session, signal.SIGTERM)
    if empties(session, GRACE_SECONDS, pause):
        return True
    for _ in range(20):  # A process may fork between the look and the kill.
        send(session, signal.SIGKILL)
        if empties(session, 0.1, pause):
            return True
    return False


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        end(int(argument))
