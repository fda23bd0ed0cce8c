"""Ends this program's commands when it dies, even of SIGKILL.

The warden is one idle shell. It reads the list of live sessions from a pipe, and when the pipe closes, which the
kernel sees to, it ends those on the last list.
"""

import atexit
import os
import subprocess
import sys
import threading

from abreast.tools.workspace import sessions

# It outlasts SIGTERM, which it gets when this program is itself a command that is being stopped.
_SCRIPT = 'trap "" TERM; while read -r line; do live=$line; done; [ -z "$live" ] || exec "$@" $live'


class _Warden:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._live: dict[object, str] = {}
        self._shell: subprocess.Popen[bytes] | None = None

    def prepare(self, bash: str) -> None:
        """Call before starting a command, so that the command is never without a warden."""
        with self._lock:
            if self._shell and self._shell.poll() is None:
                return
            self._hang_up()
            self._shell = subprocess.Popen(
                [bash, "--norc", "-c", _SCRIPT, "abreast-warden", sys.executable, "-I", "-S", sessions.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                start_new_session=True,
            )

    def watch(self, command: object, session: int, mark: int) -> None:
        with self._lock:
            self._live[command] = f"{session}:{mark}"
            self._report()

    def forget(self, command: object) -> None:
        with self._lock:
            self._live.pop(command, None)
            self._report()

    def dismiss(self) -> None:
        """At a normal exit: the warden ends what is left, and is waited for."""
        with self._lock:
            shell = self._shell
            self._hang_up()
        if shell:
            shell.wait()

    def disown(self) -> None:
        """In a forked child, whose copy of the pipe would keep it open after the parent's death."""
        self._hang_up()
        self._lock, self._live = threading.Lock(), {}

    def _report(self) -> None:
        if self._shell and self._shell.stdin:
            try:
                self._shell.stdin.write(" ".join(self._live.values()).encode() + b"\n")
            except BrokenPipeError:
                self._hang_up()  # It was killed. The next command starts another.

    def _hang_up(self) -> None:
        if self._shell and self._shell.stdin:
            self._shell.stdin.close()
            self._shell.poll()
        self._shell = None


WARDEN = _Warden()
atexit.register(WARDEN.dismiss)
if os.name == "posix":
    os.register_at_fork(after_in_child=WARDEN.disown)
