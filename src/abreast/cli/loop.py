"""The event loop of a command that runs users' tools."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from abreast.dispatch.threads import in_thread


class _DaemonThreads(ThreadPoolExecutor):
    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return in_thread(partial(fn, *args, **kwargs))


def run[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but a tool that timed out inside `asyncio.to_thread` does not hold up the exit."""
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(_DaemonThreads())
        return runner.run(coroutine)
