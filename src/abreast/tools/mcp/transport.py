"""Opens the SDK's transport to a server, and notes what goes wrong on it."""

import asyncio
import json
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, Self, TextIO

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from abreast.tools.mcp.background import THREAD_NAME
from abreast.tools.mcp.config import Server
from abreast.tools.mcp.lineage import LINEAGE, lineage

MAX_EVENT_BYTES = 64_000_000
"""One message over streamable HTTP. The SDK's own limit is below the size of a screenshot."""

_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
"""All that a server inherits besides the SDK's few (HOME, PATH, USER and the like). So no key reaches it."""

# The SDK logs a traceback for each line of noise and each broken stream. Those of our sessions become problems.
for _module in ("stdio", "sse", "streamable_http"):
    logging.getLogger(f"mcp.client.{_module}").addFilter(lambda record: record.threadName != THREAD_NAME)


class Link:
    """The transport of one session."""

    def __init__(self, server: Server, on_message: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self._server = server
        self._on_message = on_message
        self._on_end = on_end
        self._stderr: deque[str] = deque(maxlen=20)
        self.http_status: int | None = None
        """The status of the latest request, if it failed."""
        self.forgotten = False
        """Whether an HTTP server has said that it no longer knows the session."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        server = self._server
        async with AsyncExitStack() as stack:
            if server.transport == "stdio":
                with self._stderr_pipe() as (stderr, drain):
                    stack.push_async_callback(_finished, drain)
                    streams = await stack.enter_async_context(stdio_client(_process(server), stderr))
            elif server.transport == "sse":
                streams = await stack.enter_async_context(sse_client(server.url, dict(server.headers)))
            else:
                http = await stack.enter_async_context(self._http_client())
                transport = streamable_http_client(server.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES)
                streams = await stack.enter_async_context(transport)
            yield _Watched(streams[0], self._on_message, self._on_end), streams[1]

    def last_words(self) -> str:
        """The line of the server's stderr that most likely says why it ended."""
        lines = [line for line in self._stderr.copy() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return self._server.quote((errors or lines or [""])[-1])

    @contextmanager
    def _stderr_pipe(self) -> Iterator[tuple[TextIO, threading.Thread]]:
        """Keep only the end of the server's log, and keep it off the user's terminal."""
        reading, writing = os.pipe()

        def drain() -> None:
            with open(reading, encoding="utf-8", errors="replace") as pipe:
                while line := pipe.readline(4000):
                    self._stderr.append(line)

        thread = threading.Thread(target=drain, name=f"{THREAD_NAME}-stderr", daemon=True)
        thread.start()
        with open(writing, "w", encoding="utf-8") as pipe:
            yield pipe, thread

    def _http_client(self) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.http_status = response.status_code if response.is_error else None
                # The protocol says 404, and servers built after the TypeScript SDK's examples say 400.
                self.forgotten |= response.status_code in (400, 404) and "mcp-session-id" in response.request.headers

        return httpx2.AsyncClient(
            headers=self._server.headers,
            timeout=httpx2.Timeout(self._server.startup_timeout, read=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [note]},
        )


def _process(server: Server) -> StdioServerParameters:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return StdioServerParameters(
        command=server.command[0],
        args=list(server.command[1:]),
        env=inherited | dict(server.env) | {LINEAGE: " ".join(lineage())},
        cwd=server.cwd,
        encoding_error_handler="replace",
    )


async def _finished(thread: threading.Thread) -> None:
    """Give a thread a moment to end. It may not, if a child of the server holds the pipe."""
    for _ in range(40):
        if not thread.is_alive():
            return
        await asyncio.sleep(0.005)


def _mended(error: ValidationError) -> SessionMessage | Exception:
    """SDK 2.3 drops a message whose text was cut inside an emoji, as JavaScript may cut it, and the call hangs."""
    try:
        line = json.dumps(json.loads(error.errors()[0]["input"]), ensure_ascii=False).encode(errors="replace")
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    except (ValueError, TypeError, RecursionError):
        return error


class _Watched:
    """A read stream that shows each item to an observer before the SDK sees it, and tells when it ends."""

    def __init__(self, stream: Any, on_message: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_message = on_message
        self._on_end = on_end

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        if isinstance(item, ValidationError):
            item = _mended(item)
        self._on_message(item if isinstance(item, Exception) else item.message)
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._on_end()
        await self._stream.aclose()
