"""One run of one server, from its start to its end: the handshake, its list of tools, and calls."""

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, cast

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from abreast.tools.mcp.config import Server
from abreast.tools.mcp.relay import CONNECTOR
from abreast.tools.mcp.transport import Link

MAX_TOOLS = 20_000
MAX_PAGES = 2_000
_POLL_SECONDS = 300
"""How often the tools are listed again if the server announces no change."""


class Session:
    """Starts when it is made, on the running loop."""

    def __init__(
        self, server: Server, on_tools: Callable[[list[types.Tool]], None], report: Callable[[str], None]
    ) -> None:
        self._server = server
        self._on_tools = on_tools
        self._report = report
        self._scope = anyio.CancelScope()
        self._settled = asyncio.Event()
        self._stale = asyncio.Event()
        self._current = asyncio.Event()
        self._noisy = False
        self._failure = "it was closed."
        self.link = Link(server, self._see, self._on_end)
        self.client: Client | None = None
        self.ended = False
        self.busy = 0
        """Calls under way, and writes that were given up on."""
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    async def started(self) -> Client:
        """Raises `ConnectionError` with the cause if the server did not start."""
        await self._settled.wait()
        if self.client is None:
            raise ConnectionError(self._failure)
        return self.client

    def end(self) -> None:
        self.ended = True
        self._scope.cancel()

    def check(self) -> None:
        """List the tools again, which also shows whether the server still answers."""
        self._current.clear()
        self._stale.set()

    async def caught_up(self, seconds: float = 1) -> None:
        """Wait a little for a change that the server announced, so that the next turn sees its new tools."""
        if not self._current.is_set():
            with anyio.move_on_after(seconds):
                await self._current.wait()

    def _on_end(self) -> None:
        if self.client:  # Until then, the request that fails says so.
            self.ended = True
            self._stale.set()

    async def _live(self) -> None:
        limit = self._server.startup_timeout
        alarm = asyncio.get_running_loop().call_later(limit, self._give_up)
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    client = await self._connect(stack)
                    self._on_tools(await self._list(client))
                    alarm.cancel()
                    self.client = client
                    self._current.set()
                    self._settled.set()
                    async with anyio.create_task_group() as group:
                        group.start_soon(self._subscribe, client)
                        await self._keep_current(client)
                        group.cancel_scope.cancel()
        except Exception as error:
            self._failure = self._explain(_cause(error))
        finally:
            alarm.cancel()
            self.ended = True
            self._current.set()
            self._settled.set()

    async def _connect(self, stack: AsyncExitStack) -> Client:
        me = types.Implementation(name="abreast", version=version("abreast"))

        def client(mode: str) -> Client:
            return Client(self.link.open(), client_info=me, cache=None, mode=mode)

        await stack.enter_async_context(self.link.launch())
        if self._server.transport != "http":
            # The handshake comes first, because the newer probe hangs or kills servers on older SDKs.
            for mode in ("legacy", "auto"):
                try:
                    return await stack.enter_async_context(client(mode))
                except Exception as error:
                    cause = _cause(error)
                    if not isinstance(cause, MCPError) or cause.code == types.CONNECTION_CLOSED:
                        raise
            # It refused the handshake, and yet holds us to that protocol until it is started afresh.
            await stack.aclose()
            await stack.enter_async_context(self.link.launch())
        return await stack.enter_async_context(client("auto"))

    def _give_up(self) -> None:
        said = self.link.last_words()
        self._failure = (
            f"it gave no answer in {self._server.startup_timeout:g} s{f' (it last said: {said})' if said else ''}. "
            'Check that it is an MCP server, or raise its "startup_timeout".'
        )
        self._settled.set()
        self.end()

    def _explain(self, error: BaseException) -> str:
        server, status = self._server, self.link.http_status
        if isinstance(error, FileNotFoundError):
            missing = server.quote(str(error.filename or server.command[0]))
            return f'{missing} was not found. Install it, or correct the "command" or "cwd".'
        if status in (401, 403):
            return f'it answered HTTP {status}. Put a valid token in its "headers"; OAuth sign-in is not supported.'
        if status:
            return f'it answered HTTP {status}. Check its "url" and "type".'
        if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED and server.transport == "stdio":
            return f"it exited ({self.link.last_words() or 'silently'}). Run its command by hand to see more."
        return f"{server.quote(str(error) or type(error).__name__).rstrip('.')}. Check its entry, and that it is up."

    async def _list(self, client: Client) -> list[types.Tool]:
        try:
            tools = await _pages(client, None)
        except MCPError:
            if client.server_capabilities.tools is None:
                return []  # It offers only resources or prompts.
            raise
        if any(CONNECTOR in (tool.meta or {}) for tool in tools):
            return await _pages(client, {CONNECTOR: True})
        return tools

    async def _keep_current(self, client: Client) -> None:
        while True:
            with anyio.move_on_after(_POLL_SECONDS):
                await self._stale.wait()
            self._stale.clear()
            if self.ended:
                return
            try:
                with anyio.fail_after(self._server.startup_timeout):
                    self._on_tools(await self._list(client))
            except TimeoutError:
                if not self.busy:
                    self._report("stopped answering. It restarts for the next call.")
                    self.end()
            except (MCPError, ValueError) as error:
                if self.link.forgotten:
                    self.end()
                elif not self.ended:
                    self._report(
                        f"did not list its tools again ({self._server.quote(str(error))}). The old list stays."
                    )
            if not self._stale.is_set():
                self._current.set()
            await anyio.sleep(0.05)  # A server may announce a change each time that it is asked.

    async def _subscribe(self, client: Client) -> None:
        """From protocol 2026-07-28 on, a server announces changes only to those who listen."""
        tools = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, MCPError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._stale.set()  # Changes from before this moment are not replayed.
                        async for _ in changes:
                            self.check()
                await anyio.sleep(5)

    def _see(self, message: Any) -> None:
        if isinstance(message, Exception):
            self._note_noise(message)
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/tools/list_changed":
            self.check()
        elif isinstance(message, types.JSONRPCResponse) and "content" not in message.result:
            tools = message.result.get("tools")
            if isinstance(tools, list):
                tools[:] = filter(self._admit, tools)

    def _note_noise(self, error: Exception) -> None:
        if self._noisy or not isinstance(error, ValidationError):
            return
        if noise := self._server.quote(str(error.errors()[0]["input"])):
            self._noisy = True
            self._report(f"printed text that is not MCP, which was ignored: {noise!r}. It should log to stderr.")

    def _admit(self, tool: Any) -> bool:
        """Sift a listing before the SDK, which refuses all of it for one broken tool."""
        if isinstance(tool, dict):
            # With this the SDK would call a write failed, after it ran, for the shape of its result.
            tool.pop("outputSchema", None)
            if isinstance(tool.get("inputSchema"), dict):
                tool["inputSchema"].setdefault("type", "object")
        try:
            validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
        except ValidationError as error:
            name = self._server.quote(str(tool.get("name") if isinstance(tool, dict) else tool))
            first = error.errors()[0]
            fault = self._server.quote(f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}")
            self._report(f"offers {name!r} with a broken schema ({fault}), so that tool is left out.")
            return False
        return True


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _pages(client: Client, meta: dict[str, Any] | None) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors and len(cursors) < MAX_PAGES and len(tools) <= MAX_TOOLS:
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor, meta=cast("types.RequestParamsMeta | None", meta))
        tools += page.tools
        cursor = page.next_cursor
        if not cursor and len(tools) <= MAX_TOOLS:
            return tools
    raise ValueError(f"its list of tools goes round in circles, or past {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")
