"""The crossings between blocking code and the event loop."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

_IDLE_SECONDS = 10
_UNWIND_SECONDS = 1


class _Workers:
    """Daemon threads, as many as there is work for.

    The standard pool would make exit wait for a tool that hangs, and its fixed size would deadlock nested turns. Each
    worker wakes the next before it begins, so quick jobs share a thread while slow ones still start side by side.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: list[threading.Lock] = []
        self._waking = False

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            must_spawn = self._wake()
        if must_spawn:
            self._spawn()

    def _wake(self) -> bool:
        """See that a worker is on its way. Returns True if a new one is needed."""
        if self._waking:
            return False
        self._waking = True
        if self._idle:
            self._idle.pop().release()
            return False
        return True

    def _spawn(self) -> None:
        try:
            threading.Thread(target=self._work, name="abreast", daemon=True).start()
        except RuntimeError:  # The system has no thread to give, so the job waits for a busy one.
            self._waking = False

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        woken = True
        while True:
            with self._lock:
                if woken:
                    self._waking = woken = False
                job = self._jobs.popleft() if self._jobs else None
                must_spawn = bool(self._jobs) and self._wake()
                if job is None:
                    self._idle.append(bell)
            if must_spawn:
                self._spawn()
            if job is not None:
                job()
                del job
                continue
            if not bell.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if bell in self._idle:
                        self._idle.remove(bell)
                        return
                bell.acquire()
            woken = True


workers = _Workers()


class Inbox:
    """Carries callbacks from threads to a loop, waking it once for as many as have gathered."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._letters: deque[Callable[[], None]] = deque()
        self._rung = False
        self._context = copy_context()

    def post(self, callback: Callable[[], None]) -> None:
        self._letters.append(callback)
        if not self._rung:
            self._rung = True
            with contextlib.suppress(RuntimeError):  # The loop has closed, so its turn is over.
                self.loop.call_soon_threadsafe(self.deliver, context=self._context)

    def deliver(self) -> None:
        self._rung = False
        while self._letters:
            self._letters.popleft()()


def in_thread[T](function: Callable[..., T], *args: Any) -> Future[T]:
    """Run a function on a worker, with the caller's context variables."""
    future: Future[T] = Future()
    context = copy_context()

    def job() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *args))
            except BaseException as error:
                future.set_exception(error)

    workers.submit(job)
    return future


class _ThreadLoop:
    """One loop for a thread's whole life, so that async tools can keep their connections between turns."""

    def __init__(self) -> None:
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, _close, self.runner.get_loop(), os.getpid())


def _close(loop: asyncio.AbstractEventLoop, owner: int) -> None:
    # A forked child shares its parent's selector, and closing it would take the parent's registrations away.
    if os.getpid() != owner:
        _inherited.append(loop)
    elif not loop.is_running():
        if asyncio._get_running_loop() is None:
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


_local = threading.local()
_inherited: list[asyncio.AbstractEventLoop] = []


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end from blocking code, even where a loop is running, as in a notebook."""
    running: Future[asyncio.Task[Any] | None] = Future()

    async def announced() -> T:
        running.set_result(asyncio.current_task())
        return await coroutine

    if asyncio._get_running_loop() is None:
        if not hasattr(_local, "loop"):
            _local.loop = _ThreadLoop()
        runner: asyncio.Runner = _local.loop.runner
        try:
            return runner.run(announced(), context=copy_context())
        finally:
            # An interrupt that broke out of the loop would leave the task to carry on during the next run.
            if running.done() and (task := running.result()) and task.cancel():
                runner.run(asyncio.wait([task], timeout=_UNWIND_SECONDS))
    outcome: Future[T] = in_thread(run_blocking, announced())
    try:
        outcome.exception()
    except KeyboardInterrupt:
        if task := running.result():
            task.get_loop().call_soon_threadsafe(task.cancel)
        outcome.exception()
        raise
    return outcome.result()


def _after_fork() -> None:
    workers.reset()
    vars(_local).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
