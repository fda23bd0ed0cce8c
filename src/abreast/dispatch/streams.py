"""Reads a model's stream, of whichever kind, without blocking the loop."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any

from abreast.dispatch.threads import Inbox, in_thread

Events = Iterable[Any] | AsyncIterable[Any]


async def drain(events: Events, take: Callable[[Any], None], inbox: Inbox) -> None:
    """Pass each event to `take`, on the loop. A stream that is left early is closed, so that the model stops too."""
    if isinstance(events, AsyncIterable):
        await _drain_async(events, take)
    elif isinstance(events, list | tuple):
        for event in events:
            take(event)
    else:
        await _drain_blocking(events, take, inbox)


async def _drain_async(events: AsyncIterable[Any], take: Callable[[Any], None]) -> None:
    try:
        async for event in events:
            take(event)
    except BaseException:
        await close(events)
        raise


async def close(events: Events) -> None:
    """The turn is over already, so a failure to close has nothing to add."""
    method = getattr(events, "aclose", None) or getattr(events, "close", None)
    with contextlib.suppress(Exception):
        if method and inspect.isawaitable(closing := method()):
            await closing


async def _drain_blocking(events: Iterable[Any], take: Callable[[Any], None], inbox: Inbox) -> None:
    ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
    left = threading.Event()

    def end(error: Exception | None) -> None:
        if not ended.done():
            ended.set_result(error)

    def deliver(event: Any) -> None:
        try:
            if not ended.done():
                take(event)
        except Exception as error:
            end(error)

    def read() -> None:
        try:
            for event in events:
                if left.is_set():
                    getattr(events, "close", lambda: None)()
                    return
                inbox.post(partial(deliver, event))
        except Exception as error:
            inbox.post(partial(end, error))
        finally:
            inbox.post(partial(end, None))

    in_thread(read)
    try:
        if error := await ended:
            raise error
    finally:
        left.set()
