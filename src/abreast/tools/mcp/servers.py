"""`mcp_servers`: a set of servers as one source of tools."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, get_args

from abreast.core.errors import DeclarationError, InputError, needs_extra
from abreast.core.tools import Tool
from abreast.tools.mcp.background import Background
from abreast.tools.mcp.config import Server, Source, parse_server, read_entries
from abreast.tools.mcp.lineage import refuse_ancestor
from abreast.tools.mcp.policy import Allow
lazy from abreast.tools.mcp.upstream import Upstream

MAX_PROBLEMS = 1000
_SLOW_SECONDS = 10
_log = logging.getLogger("abreast")


class McpServers:
    """Starts its servers side by side on first use, and ends them on `close` or when the program exits."""

    def __init__(self, sources: Iterable[Source], allow: Allow, root: str, on_problem: Callable[[str], None]) -> None:
        self.problems: list[str] = []
        """One line for each thing that went wrong, naming the server."""
        self._allow = allow
        self._on_problem = on_problem
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self._background: Background | None = None
        self._upstreams: list[Upstream] = []
        self._tools: tuple[Tool, ...] = ()
        self._started = self._closed = False
        self._servers: list[Server] = []
        # As in the editors, a later list overrides an earlier one's entry of the same name.
        entries = {name: entry for source in sources for name, entry in read_entries(source).items()}
        for name, entry in entries.items():
            try:
                if server := parse_server(name, entry, root):
                    refuse_ancestor(server)
                    self._servers.append(server)
            except InputError as error:
                self._report(name, f"is left out: {error}")

    @property
    def names(self) -> list[str]:
        """Those of the servers, started or not."""
        return [server.name for server in self._servers]

    def current_tools(self) -> Sequence[Tool]:
        """The first call waits until each server has started or failed."""
        if not self._started:
            with self._starting:
                self._start()
                self._started = True
        return self._tools

    def close(self) -> None:
        """End the servers, and wait until their processes are gone."""
        with self._lock:
            self._closed = True
            if background := self._background:
                background.submit(self._close_all()).result()
                self._background = None
                background.stop()
                atexit.unregister(self.close)

    def _start(self) -> None:
        with needs_extra("mcp"):
            from abreast.tools.mcp.upstream import Upstream

        with self._lock:
            if self._started or self._closed or not self._servers:
                return
            if self._background is None:
                background = self._background = Background()
                atexit.register(self.close)
                self._upstreams = [
                    Upstream(server, self._allow, background, self._gather_tools, partial(self._report, server.name))
                    for server in self._servers
                ]
            started = self._background.submit(self._start_all())
        started.result()

    async def _start_all(self) -> None:
        starts = [asyncio.create_task(upstream.connection.start()) for upstream in self._upstreams]
        await asyncio.wait(starts, timeout=_SLOW_SECONDS)
        for server, start in zip(self._servers, starts, strict=True):
            if not start.done():
                limit = f'its "startup_timeout" of {server.startup_timeout:g} s'
                self._on_problem(f"MCP server {server.name!r} has not answered yet. Waiting for it, up to {limit}.")
        await asyncio.gather(*starts)

    async def _close_all(self) -> None:
        await asyncio.gather(*(upstream.connection.close() for upstream in self._upstreams))

    def _gather_tools(self) -> None:
        tools: dict[str, Tool] = {}
        for server, upstream in zip(self._servers, self._upstreams, strict=True):
            for tool in upstream.tools:
                if tools.setdefault(tool.name, tool) is not tool:
                    self._report(server.name, f"offers a second tool named {tool.name!r}, which is left out.")
        self._tools = tuple(tools.values())

    def _report(self, server: str, problem: str) -> None:
        line = f"MCP server {server!r} {problem}"
        if len(self.problems) < MAX_PROBLEMS and line not in self.problems:
            self.problems.append(line)
            self._on_problem(line)

    def __iter__(self) -> Iterator[Tool]:
        """The tools as they are now. Give a dispatcher the source itself, so that it follows changes."""
        return iter(self.current_tools())

    def __enter__(self) -> Self:
        try:
            self.current_tools()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.__enter__)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.close))


def mcp_servers(
    config: Source | Sequence[Source],
    *,
    allow: Allow = "reads",
    root: str | os.PathLike[str] = ".",
    on_problem: Callable[[str], None] = _log.warning,
) -> McpServers:
    """The tools of MCP servers, named `mcp__server__tool`.

    Args:
        config: The path of a JSON file with `mcpServers`, its content as a dict, or a list of those.
        allow: What runs without approval: declared reads; declared writes too; or all.
        root: The folder that servers start in, and the value of `${workspaceFolder}`.
        on_problem: Is told, from any thread, each line that is added to `problems`, and of a slow start.
    """
    if allow not in get_args(Allow):
        raise DeclarationError(f"mcp_servers: allow must be 'reads', 'writes' or 'all', not {allow!r}.")
    sources: Sequence[Any] = config if isinstance(config, list | tuple) else [config]
    if not all(isinstance(source, str | os.PathLike | Mapping) for source in sources):
        raise DeclarationError("mcp_servers takes the path of a JSON file, a dict, or a list of those.")
    return McpServers(sources, allow, os.path.abspath(root), on_problem)
