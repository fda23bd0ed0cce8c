"""Answers an MCP host's requests from a dispatcher."""

import secrets
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext

from abreast.core.calls import Call
from abreast.core.events import CallFinished, CallProgress
from abreast.core.tools import Tool
from abreast.dispatch.batches import merge
from abreast.dispatch.bridge import TOOL_CALL, TOOL_SEARCH
from abreast.dispatch.budget import Budget
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.spills import READ_OUTPUT
from abreast.dispatch.turn import Turn
from abreast.tools.mcp.content import block_of
from abreast.tools.mcp.relay import CONNECTOR, pack

_CONNECTOR_BUDGET = Budget(per_result=10_000_000, per_turn=10_000_000)
"""A connector cuts results to its own budget, and keeps the rest where its model can read it."""
_MOST_NAMES = 40

Context = ServerRequestContext[Any, Any]


def gateway(dispatcher: Dispatcher) -> Server[Any]:
    """An MCP server for the dispatcher's tools, under its hooks, approvals and budget. Waits for its MCP servers."""
    handlers = _Handlers(dispatcher.derive((), defer=[*dispatcher.listed, *dispatcher.defer]))
    return Server(
        "abreast",
        version=version("abreast"),
        instructions=_instructions(list(dispatcher.tools)),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )


def _instructions(names: list[str]) -> str:
    """The model sees no tool until it searches, so it is told what there is to search for."""
    kinds = list(dict.fromkeys(f"mcp__{n.split('__')[1]}__*" if n.startswith("mcp__") else n for n in names))
    listed = ", ".join(kinds[:_MOST_NAMES]) + (", and more" if len(kinds) > _MOST_NAMES else "")
    return f"Find tools with {TOOL_SEARCH}, then put every call that you can into one {TOOL_CALL}. Tools: {listed}."


class _Handlers:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        toolbox = self._dispatcher.toolbox
        tools = toolbox.tools.values() if _from_connector(context) else toolbox.offered
        return types.ListToolsResult(tools=[_listing(tool) for tool in tools])

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = Call(f"call_{secrets.token_hex(6)}", params.name, params.arguments or {})
        relayed = _from_connector(context)
        budget = _CONNECTOR_BUDGET if relayed else None
        turn = self._dispatcher.start([call], conversation=_conversation(context), budget=budget)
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
