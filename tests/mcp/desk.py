"""A small MCP server on the official SDK, run as a program. It appends what it is asked to the file $DESK_LOG.

Its arguments are the transport, a method to refuse (which confines it to one era of the protocol), and a port.
"""

import asyncio
import json
import os
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import ToolAnnotations

server = MCPServer("desk", log_level="ERROR")
READ = ToolAnnotations(read_only_hint=True)
tickets = []
arrived = []


def log(event, **details):
    with open(os.environ["DESK_LOG"], "a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


@server.tool(annotations=ToolAnnotations(read_only_hint=False))
async def file_ticket(title: str) -> dict[str, int | str]:
    """File a support ticket."""
    log("file_ticket", title=title)
    if not title:
        raise ToolError("a ticket needs a title")
    tickets.append(title)
    return {"id": len(tickets), "title": title}


@server.tool(annotations=READ)
async def list_tickets() -> list[str]:
    """List the titles of all tickets."""
    return tickets


async def gather(count):
    arrived.append(None)
    goal = -(-len(arrived) // count) * count
    while len(arrived) < goal:
        await asyncio.sleep(0.005)
    return "met"


@server.tool(annotations=READ)
async def meet(count: int) -> str:
    """Answer only once this many calls are here together."""
    return await gather(count)


@server.tool()
async def meet_unmarked(count: int) -> str:
    """The same, with no hint."""
    return await gather(count)


async def hang_until_cancelled(ctx):
    log("hang")
    await ctx.report_progress(1, 2, "halfway")
    try:
        await asyncio.Event().wait()
    finally:
        log("cancelled")


@server.tool(annotations=READ)
async def hang(ctx: Context) -> str:
    """Never answer."""
    await hang_until_cancelled(ctx)


@server.tool()
async def hang_writing(ctx: Context) -> str:
    """Never answer."""
    await hang_until_cancelled(ctx)


@server.tool()
async def crash() -> str:
    """Exit in the middle of a call."""
    log("crash")
    print("fatal error: out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool(annotations=READ)
async def give_up() -> str:
    """Raise what brings a server on this SDK down."""
    raise asyncio.CancelledError


@server.tool(annotations=READ)
async def environment() -> dict[str, str]:
    """The server's environment."""
    return dict(os.environ)


@server.tool(annotations=READ)
async def big(size: int) -> str:
    """A long text."""
    return "x" * size


@server.tool()
async def grow(ctx: Context) -> str:
    """Add a tool."""
    server.add_tool(lambda: "new", name="sprout", description="A tool that came later.")
    await ctx.notify_tools_changed()
    return "grown"


if __name__ == "__main__":
    log("start")
    transport, refused, *port = sys.argv[1:] or ["stdio", ""]

    async def one_era(context, call_next):
        if context.method == refused:
            raise MCPError(code=-32601, message="Method not found")
        return await call_next(context)

    server.middleware.append(one_era)
    server.run(transport, **({"host": "127.0.0.1", "port": int(port[0])} if port else {}))
