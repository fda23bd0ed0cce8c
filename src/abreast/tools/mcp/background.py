"""The one event loop on which sessions live, so that they outlast the loops of their callers."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

from abreast.core.errors import ToolError

THREAD_NAME = "abreast-mcp"


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping: asyncio.Future[None] = self._loop.create_future()
        self._lock = threading.Lock()
        self._open = True
        self._thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def submit[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._open:
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        raise ToolError("Not run: the MCP servers have been closed.")

    async def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Await the work from any other loop. Cancelling the caller cancels the work."""
        return await asyncio.wrap_future(self.submit(work))

    def stop(self) -> None:
        with self._lock:
            self._open = False
            self._loop.call_soon_threadsafe(self._stopping.set_result, None, context=contextvars.Context())
        self._thread.join()

    def _serve(self) -> None:
        async def until_stopped() -> None:
            await self._stopping

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_stopped())
