"""What every provider supplies, and the plumbing that they share."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import AbstractAsyncContextManager, closing, suppress
from typing import Any, ClassVar

from abreast.agent.failures import ModelError
from abreast.wire.reply import Message

Fields = dict[str, Any]
Schemas = list[dict[str, Any]]
Body = list[bytes]
"""A request's JSON, in pieces."""
Events = AbstractAsyncContextManager[AsyncIterable[Any]]
"""A reply's events as plain data. Leaving the context hangs up."""

NO_KEY = "none"
"""The SDKs insist on a key, even for a server that wants none."""

MAX_SILENCE = 600
"""Seconds of silence after which a server counts as dead."""

USUAL_MAX_OUTPUT = 16_384
"""Tokens in one reply, where a request must name a number and the user gave none. Current models all allow it."""


class Provider(ABC):
    key_variables: ClassVar[tuple[str, ...]]
    url_variables: ClassVar[tuple[str, ...]]
    """Where the SDK looks for a base URL if it is given none."""
    history_field: ClassVar[str] = "messages"
    needs_max_output: ClassVar[bool] = False

    def __init__(self, name: str, base_url: str | None, api_key: str | None) -> None:
        self.name = name
        self.base_url = base_url
        self.api_key = api_key
        self.own_client = True
        """False where the user has brought one."""
        self.breakpoints = False
        """Whether the provider caches only what `marked` marks."""

    @abstractmethod
    def prefix(self, system: str, tools: Schemas) -> Fields:
        """The fields that are the same in every request of a run."""

    @abstractmethod
    def options(self, tools: Schemas, max_output: int | None, forced: str | None) -> Fields:
        """The other fields. `forced` names the tool that the model must call."""

    def opening(self, system: str) -> list[Message]:
        """Messages that come before the history."""
        return []

    def markable(self, message: Message) -> Message:
        """A user's message in the form that can take a breakpoint, so that its bytes never change."""
        return message

    def said(self, text: str) -> Message:
        """An assistant's message."""
        return {"role": "assistant", "content": text}

    def marked(self, message: Message) -> Message:
        """A copy of a user's message that ends in a cache breakpoint."""
        return message

    @abstractmethod
    def connect(self) -> Any:
        """A client of the SDK with its retries off, since the loop retries, broken streams included."""

    @staticmethod
    @abstractmethod
    async def disconnect(client: Any) -> None: ...

    @abstractmethod
    def accepts(self, client: Any) -> bool: ...

    @abstractmethod
    async def send(self, client: Any, body: Body) -> Events: ...

    def missing_key(self) -> ModelError:
        return ModelError(f"No API key is set for {self.name}. Set {self.key_variables[0]}.")


async def read_on_thread(open_stream: Callable[[], Any]) -> AsyncGenerator[Any]:
    """Read a blocking stream on a thread of its own: a pool's size would cap the number of concurrent runs."""
    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[Any] = asyncio.Queue()
    abandoned = threading.Event()

    def hand_over(item: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(arrived.put_nowait, item)

    def read() -> None:
        try:
            with closing(open_stream()) as stream:
                for event in stream:
                    if abandoned.is_set():
                        break
                    hand_over(event)
        except Exception as error:
            hand_over(error)
        hand_over(arrived)

    threading.Thread(target=read, name="abreast-model", daemon=True).start()
    try:
        while (item := await arrived.get()) is not arrived:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
