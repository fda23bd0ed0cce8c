"""Opens the SDK's transport to a server, and notes what goes wrong on it."""

import json
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter
from pydantic import ValidationError

from abreast.tools.mcp.background import THREAD_NAME
from abreast.tools.mcp.config import Server
from abreast.tools.mcp.lineage import LINEAGE, lineage
from abreast.tools.mcp.process import MAX_MESSAGE_BYTES, Process, running

_LOG_BYTES = 8000
"""How much of the end of a server's stderr is kept. None of it reaches the user's terminal."""
_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
"""All that a server inherits besides the SDK's few (HOME, PATH, USER and the like). So no key reaches it."""
_VERSION = r'"jsonrpc": ?"2\.0"'
_ID_FIRST = re.compile(rf'\{{(?:{_VERSION}, ?)?"id": ?(\d{{1,18}}), ?(?:{_VERSION}, ?)?"(?:result|error)"')
_ID_LAST = re.compile(rf'"id": ?(\d{{1,18}})(?:, ?{_VERSION})?\}}\s*$')

# The SDK logs a traceback for each line of noise and each broken stream. Those of our sessions become problems.
for _module in ("stdio", "sse", "streamable_http"):
    logging.getLogger(f"mcp.client.{_module}").addFilter(lambda record: record.threadName != THREAD_NAME)


class Link:
    """The transport of one session."""

    def __init__(self, server: Server, on_message: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self._server = server
        self._on_message = on_message
        self._on_end = on_end
        self._stderr = b""
        self._process: Process | None = None
        self.http_status: int | None = None
        """The status of the latest request, if it failed."""
        self.forgotten = False
        """Whether an HTTP server has said that it no longer knows the session."""

    @asynccontextmanager
    async def launch(self) -> AsyncIterator[None]:
        """Run the server, if it is ours to run. It may then be opened more than once."""
        async with AsyncExitStack() as stack:
            if self._server.transport == "stdio" and os.name == "posix":
                self._process = await stack.enter_async_context(running(_command(self._server), self._log))
            yield

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        server = self._server
        streams: tuple[Any, Any]
        async with AsyncExitStack() as stack:
            if self._process:
                streams = self._process.messages(), self._process
            elif server.transport == "stdio":
                streams = await stack.enter_async_context(stdio_client(_command(server)))
            elif server.transport == "sse":
                streams = await stack.enter_async_context(sse_client(server.url, dict(server.headers)))
            else:
                http = await stack.enter_async_context(self._http_client())
                transport = streamable_http_client(server.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES)
                streams = await stack.enter_async_context(transport)
            yield _Watched(streams[0], self._on_message, self._on_end), streams[1]

    def last_words(self) -> str:
        """The line of the server's stderr that most likely says why it ended."""
        lines = [line for line in self._stderr.decode(errors="replace").splitlines()[-20:] if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return self._server.quote((errors or lines or [""])[-1])

    def _log(self, data: bytes) -> None:
        self._stderr += data
        if len(self._stderr) > _LOG_BYTES:  # Whole lines only, since half a key would not be recognised as one.
            self._stderr = self._stderr[-_LOG_BYTES:].partition(b"\n")[2]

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


def _command(server: Server) -> StdioServerParameters:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return StdioServerParameters(
        command=server.command[0],
        args=list(server.command[1:]),
        env=inherited | dict(server.env) | {LINEAGE: " ".join(lineage())},
        cwd=server.cwd,
        encoding_error_handler="replace",
    )


def _mended(error: ValidationError) -> SessionMessage | Exception:
    """SDK 2.3 drops an answer that nests too deep or was cut inside an emoji, and the call hangs."""
    first = error.errors()[0]
    text = first["input"]
    if "recursion limit" in first["msg"] and (found := _ID_FIRST.match(text) or _ID_LAST.search(text[-80:])):
        cause = ErrorData(code=PARSE_ERROR, message="it nests too deep to read")
        return SessionMessage(JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=cause))
    try:
        line = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError, TypeError, RecursionError:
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
