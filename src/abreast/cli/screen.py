"""The terminal while work goes on: lasting lines, a region that is redrawn below them, and questions."""

import asyncio
import os
import select
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
lazy import termios

from abreast.cli import output
from abreast.dispatch.timeline import paint, wrap

# From the second column, because tmux takes a clear from the top left corner as a page to keep in its history.
_CLEAR_BELOW = "\r\x1b[C\x1b[J\r\x1b[K"
_STUCK_SECONDS = 1


def person_is_there() -> bool:
    """Whether a question would be seen and could be answered. A background job's would stop the job."""
    if os.name != "posix" or sys.stdin is None or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False  # It is not this process's own terminal.


@contextmanager
def on_interrupt(stop: Callable[[], object]) -> Iterator[list[int]]:
    """Call `stop` on Ctrl-C, SIGTERM or a closed terminal. Yields the signals that have come."""
    loop = asyncio.get_running_loop()
    received: list[int] = []
    unheeded: list[float] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        # An async tool that blocks would otherwise leave only SIGKILL. One signal can come twice, through a wrapper.
        if unheeded and time.monotonic() - unheeded[0] > _STUCK_SECONDS:
            unheeded.clear()
            raise KeyboardInterrupt
        unheeded.append(time.monotonic())
        loop.call_soon_threadsafe(unheeded.clear)
        loop.call_soon_threadsafe(stop)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # A signal that was ignored at launch, as under nohup, stays ignored.
    before = {n: signal.signal(n, handle) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Screen:
    """Writes to standard error. Text must be safe already."""

    def __init__(self) -> None:
        self.live = output.is_terminal(sys.stderr)
        self.color = output.colored(sys.stderr)
        self.mid_line = False
        self._drawn = False
        self._floor = asyncio.Lock()

    @property
    def width(self) -> int:
        return output.width(sys.stderr)

    def write(self, text: str) -> None:
        """Add text that stays."""
        if text:
            self.clear()
            print(text, end="", file=sys.stderr, flush=True)
            self.mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self.mid_line:
            self.write("\n")

    def lines(self, *lines: str) -> None:
        self.end_line()
        self.write("".join(f"{line}\n" for line in lines))

    def remark(self, line: str, style: str = "dim") -> None:
        """One line in a log, and wrapped between words on a terminal."""
        self.lines(*(paint(part, style, self.color) for part in (wrap(line, self.width) if self.live else [line])))

    def redraw(self, lines: Sequence[str]) -> None:
        """Replace the region. The cursor rests on a blank line above it, so that a tool's own prints survive."""
        if not self.live or self.mid_line or self._floor.locked():
            return
        height = os.get_terminal_size(sys.stderr.fileno()).lines or 24
        lines = lines[-max(height - 2, 1) :]
        body = "".join(f"\n{line}" for line in lines)
        print(f"{_CLEAR_BELOW}{body}\r\x1b[{len(lines)}A", end="", file=sys.stderr, flush=True)
        self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            print(_CLEAR_BELOW, end="", file=sys.stderr, flush=True)
            self._drawn = False

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[None]:
        """Hold the screen for one question. What was typed before it appeared is no answer to it."""
        async with self._floor:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            yield

    async def read_line(self, prompt: str) -> str | None:
        """The next line typed, or None at the end of input. Running calls go on meanwhile."""
        self.end_line()
        self.write(prompt)
        loop = asyncio.get_running_loop()
        typed = asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
        data = piece = os.read(sys.stdin.fileno(), 65536)
        while piece and select.select([sys.stdin], [], [], 0)[0]:  # The further lines of a paste.
            data += (piece := os.read(sys.stdin.fileno(), 65536))
        line = data.decode(errors="replace")
        self.mid_line = not line.endswith("\n")
        return line.strip() if line else None
