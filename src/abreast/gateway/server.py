"""Answers an MCP host's requests from a dispatcher."""

import secrets
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext

from abreast.core.calls import Call
from abreast.core.events import CallFinished, CallProgress
from abreast.core.tools import Tool, ToolSource
from abreast.dispatch.batches import merge
from abreast.dispatch.bridge import TOOL_CALL, TOOL_SEARCH
from abreast.dispatch.budget import Budget
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.spills import READ_OUTPUT
from abreast.dispatch.turn import Turn
from abreast.gateway.arrivals import Arrivals, loaded
from abreast.tools.mcp.content import block_of
from abreast.tools.mcp.relay import CONNECTOR, pack
from abreast.tools.mcp.servers import McpServers

_CONNECTOR_BUDGET = Budget(per_result=10_000_000, per_turn=10_000_000)
"""A connector cuts results to its own budget, and keeps the rest where its model can read it."""
_MOST_NAMES = 40

Context = ServerRequestContext[Any, Any]


def gateway(dispatcher: Dispatcher) -> Server[Any]:
    """An MCP server for the dispatcher's tools, under its hooks, approvals and budget.

    It greets a host before its own servers are up, or one that hangs would make the host give up on them all.
    """
    served = [*dispatcher.listed, *dispatcher.defer]
    handlers = _Handlers(dispatcher.derive((), defer=served))
    return Server(
        "abreast",
        version=version("abreast"),
        instructions=_instructions(served),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )


def _instructions(served: list[Tool | ToolSource]) -> str:
    """The model sees no tool until it searches, so it is told what there is to search for."""
    kinds = list(dict.fromkeys(kind for item in served for kind in _kinds(item)))
    listed = ", ".join(kinds[:_MOST_NAMES]) + (", and more" if len(kinds) > _MOST_NAMES else "")
    return f"Find tools with {TOOL_SEARCH}, then put every call that you can into one {TOOL_CALL}. Tools: {listed}."


def _kinds(item: Tool | ToolSource) -> Iterator[str]:
    if isinstance(item, McpServers):
        yield from (f"mcp__{name}__*" for name in item.names)
    else:
        yield from (tool.name for tool in ([item] if isinstance(item, Tool) else item.current_tools()))


class _Handlers:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._arrivals = Arrivals(dispatcher)

    async def list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        names = [TOOL_SEARCH, TOOL_CALL, READ_OUTPUT]
        if _from_connector(context):
            await loaded(self._dispatcher)
            names = list(self._dispatcher.tools)
        return types.ListToolsResult(tools=list(map(_listing, filter(None, map(self._dispatcher.toolbox.find, names)))))

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = Call(f"call_{secrets.token_hex(6)}", params.name, params.arguments or {})
        relayed = _from_connector(context)
        budget = _CONNECTOR_BUDGET if relayed else None
        host = _conversation(context)
        # A connector has ordered its own calls, and may speak for many conversations.
        ordered = not relayed and call.name not in (TOOL_SEARCH, READ_OUTPUT)
        async with self._arrivals.in_order(call, host) if host and ordered else nullcontext():
            turn = self._dispatcher.start([call], conversation=host, budget=budget)
            try:
                await _report_progress(turn, context)
            finally:
                turn.stop()
        if relayed:
            return pack(turn.results)
        result = merge(call, turn.results) if len(turn.results) > 1 else turn.results[0]
        content = [types.TextContent(text=result.text), *map(block_of, result.files)]
        return types.CallToolResult(content=content, is_error=result.status != "ok")


def _listing(tool: Tool) -> types.Tool:
    # A mere hint from further up is not passed on, or trusting the gateway would mean trusting it too.
    declared = tool.writes is None and (tool.read_only or tool.reads is not None)
    reads = tool.name == READ_OUTPUT or (declared and tool.name != TOOL_CALL)
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=types.ToolAnnotations(read_only_hint=reads) if reads or tool.writes is not None else None,
        _meta={CONNECTOR: True},
    )


def _from_connector(context: Context) -> bool:
    return CONNECTOR in (context.meta or {})


def _conversation(context: Context) -> str | None:
    """Over stdio there is one host. Over HTTP, only a session tells one from another."""
    session: str | None = context.request.headers.get("mcp-session-id") if context.request else "stdio"
    return session


async def _report_progress(turn: Turn, context: Context) -> None:
    """Returns when the turn is over."""
    steps = 0
    async for event in turn:
        if isinstance(event, CallProgress):
            message = f"{event.call.name}: {event.message}"
        elif isinstance(event, CallFinished) and not turn.done:
            message = f"{event.call.name}: {event.result.status}"
        else:
            continue
        steps += 1
        await context.session.report_progress(steps, message=message)
