"""A one-time signal from any thread to one waiter, which may be a thread or a task."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


class Bell:
    """It costs next to nothing until somebody waits, and most calls never do."""

    __slots__ = ("_rung", "_wake")

    def __init__(self) -> None:
        self._rung = False
        self._wake: Callable[[], object] | None = None

    def ring(self, *_: object) -> None:
        # Each side writes its own field before it reads the other's, so at least one of them sees both.
        self._rung = True
        if self._wake:
            with suppress(RuntimeError):  # The waiter's loop has closed.
                self._wake()

    def wait_sync(self) -> None:
        event = threading.Event()
        self._wake = event.set
        if not self._rung:
            event.wait()

    async def wait(self) -> None:
        event, loop, home = asyncio.Event(), asyncio.get_running_loop(), threading.get_ident()
        self._wake = lambda: event.set() if threading.get_ident() == home else loop.call_soon_threadsafe(event.set)
        if not self._rung:
            await event.wait()
