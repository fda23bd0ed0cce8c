"""One server over its whole life: it is started once, and again after each crash. Runs on the background loop."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import anyio
import mcp_types as types
from mcp.shared.exceptions import MCPError

from abreast.core.calls import Arguments
from abreast.core.errors import ToolError
from abreast.tools.mcp.config import Server
from abreast.tools.mcp.session import Session

_LOST = ("Connection closed", "SSE stream", "Server returned an error response")
"""How the SDK's own errors begin when no answer came. Servers use the same codes for their refusals."""
_DYING_SECONDS = 5


class NoAnswerError(Exception):
    """A request went out and no usable answer came back, so it may or may not have been carried out."""

    def __init__(self, message: str, over: bool = False) -> None:
        super().__init__(message)
        self.over = over
        """Whether the server's processes are known to be gone, so that the call cannot still be running."""


@dataclass(slots=True, frozen=True)
class Request:
    name: str
    arguments: Arguments
    reads_only: bool
    timeout: float | None
    progress: Callable[[str], None]
    meta: dict[str, Any] | None = None


class Connection:
    def __init__(
        self, server: Server, on_tools: Callable[[list[types.Tool]], None], report: Callable[[str], None]
    ) -> None:
        self._server = server
        self._new_session = partial(Session, server, on_tools, report)
        self._report = report
        self._sessions: list[Session] = []
        self._closed = False

    async def start(self) -> None:
        try:
            await self._session().started()
        except ConnectionError as error:
            if not self._closed:
                self._report(f"did not start: {error}")

    async def close(self) -> None:
        self._closed = True
        for session in self._sessions:
            session.end()
        tasks = [session.task for session in self._sessions]
        if tasks:
            await asyncio.wait(tasks)

    async def call(self, request: Request) -> types.CallToolResult:
        """Send a request at most once. `ToolError` means that it was refused, or never sent."""
        name = self._server.name
        try:
            session = self._session()
            client = await session.started()
        except ConnectionError as error:
            raise ToolError(f"Not run: the MCP server {name!r} is down, and did not start again: {error}") from None

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            request.progress(f"{message} ({count})" if message and total else message or count)

        meta = cast("types.RequestParamsMeta | None", request.meta)
        session.busy += 1
        answered = False
        try:
            with anyio.fail_after(request.timeout):
                result = await client.call_tool(request.name, request.arguments, progress_callback=progress, meta=meta)
            answered = True
        except TimeoutError:
            session.check()
            raise NoAnswerError(
                f'The MCP server {name!r} gave no answer in {request.timeout:g} s. If it is slow, raise its "timeout"; '
                'if it hangs on simultaneous calls, set its "max_concurrency" to 1.'
            ) from None
        except (MCPError, RuntimeError, ValueError) as error:
            failure = await self._failure(session, error)
            answered = isinstance(failure, ToolError)
            raise failure from None
        finally:
            if answered or request.reads_only:
                session.busy -= 1
        await session.caught_up()
        return result

    async def _failure(self, session: Session, error: Exception) -> Exception:
        name, said = self._server.name, self._server.quote(str(error))
        refused = isinstance(error, MCPError) and error.code != types.PARSE_ERROR and not str(error).startswith(_LOST)
        if session.link.forgotten:
            session.end()
        if session.link.forgotten and refused:
            return ToolError(
                f"The MCP server {name!r} no longer knows this session ({said}). Call again for a new one."
            )
        local = self._server.transport == "stdio"
        if local and not session.ended and str(error) == "Connection closed":
            # The SDK's servers say this as they go down. Find out, before the next call is lost to it too.
            session.check()
            await session.caught_up(_DYING_SECONDS)
        if session.ended:
            await asyncio.wait([session.task], timeout=_DYING_SECONDS)
            words = session.link.last_words()
            ending = "was closed during the call" if self._closed else "went down, and restarts for the next call"
            message = f"The MCP server {name!r} {ending}." + (f" It last said {words!r}." if words else "")
            return NoAnswerError(message, over=local and session.task.done())
        if refused:
            return ToolError(f"The MCP server {name!r} refused the call: {error}")
        status = f" (HTTP {session.link.http_status})" if session.link.http_status else ""
        return NoAnswerError(f"The MCP server {name!r} gave no usable answer{status}: {said.rstrip('.')}.")

    def _session(self) -> Session:
        """The live session, or the one that is starting: callers who come together share it."""
        if self._closed:
            raise ConnectionError("it was closed.")
        if not self._sessions or self._sessions[-1].ended:
            self._sessions = [session for session in self._sessions if not session.task.done()]
            self._sessions.append(self._new_session())
        return self._sessions[-1]
