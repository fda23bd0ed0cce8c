"""A stdio server's process, as a transport for the SDK.

The SDK's own leaves a server's children running, waits for ever if one of them holds the output of a server that has
died, and takes quadratic time over a long message.
"""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

import anyio
from mcp.client.stdio import StdioServerParameters, get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from abreast.tools.workspace import sessions

MAX_MESSAGE_BYTES = 64_000_000
_GRACE_SECONDS = 2
"""To exit once its input is closed, and again after SIGTERM."""


@asynccontextmanager
async def running(command: StdioServerParameters, log: Callable[[bytes], None]) -> AsyncIterator[Process]:
    """Runs a server, and ends it with all that it started. `log` gets what it writes to stderr."""
    with anyio.CancelScope(shield=True):
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: Process(log),
            command.command,
            *command.args,
            env=get_default_environment() | (command.env or {}),
            cwd=command.cwd,
            start_new_session=True,
        )
    keeper = asyncio.create_task(process.keep(transport))
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            await process.ask_to_exit()
            await keeper


class Process(asyncio.SubprocessProtocol):
    """Also the stream that the SDK writes to. A session that ends leaves it open for the next."""

    def __init__(self, log: Callable[[bytes], None]) -> None:
        self._log = log
        self._output = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        self._over = asyncio.Event()
        self._closed = asyncio.Event()
        self._answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        stdin, stdout = transport.get_pipe_transport(0), transport.get_pipe_transport(1)
        assert isinstance(stdin, asyncio.WriteTransport) and stdout
        self._input = stdin
        self._output.set_transport(stdout)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self._output.feed_data if fd == 1 else self._log)(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._output.feed_eof()

    def process_exited(self) -> None:
        self._over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    async def messages(self) -> AsyncIterator[SessionMessage | Exception]:
        try:
            while line := await self._output.readline():
                item = self._parse(line)
                yield item
                if isinstance(item, Exception) and (start := line.find(b"{")) > 0:
                    # An answer may follow noise that has no line end. A request there is only a log of ours.
                    rest = self._parse(line[start:])
                    if isinstance(rest, SessionMessage) and not hasattr(rest.message, "method"):
                        yield rest
                await asyncio.sleep(0)  # A flood of lines must not starve the other servers.
        except ValueError:
            self._log(f"\nError: a message was over the limit of {MAX_MESSAGE_BYTES:,} bytes\n".encode())

    def _parse(self, line: bytes) -> SessionMessage | Exception:
        try:
            message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
        except ValidationError as error:
            return error
        self._answered = True
        return SessionMessage(message)

    async def send(self, item: SessionMessage) -> None:
        if self._input.is_closing():
            self._over.set()  # It can answer nothing more, and its end tells the SDK so.
        else:
            self._input.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    async def ask_to_exit(self) -> None:
        self._input.close()
        with anyio.move_on_after(_GRACE_SECONDS * self._answered):
            await self._over.wait()
        self._over.set()

    async def keep(self, transport: asyncio.SubprocessTransport) -> None:
        """Once the server has exited or its time is up, end whatever is left of it."""
        await self._over.wait()
        session = transport.get_pid()
        for number in (signal.SIGTERM, signal.SIGKILL):
            sessions.send(session, number)
            with anyio.move_on_after(_GRACE_SECONDS):
                while sessions.members(session):
                    await asyncio.sleep(0.01)
        # Its last output is read first. A daemon that has left the session may hold the pipes for ever.
        with anyio.move_on_after(0.5):
            await self._closed.wait()
        transport.close()
        with anyio.move_on_after(0.5):
            await self._closed.wait()
