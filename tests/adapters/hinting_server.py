"""An MCP server with one tool that is marked read-only, and one that is not."""

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("hints")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look() -> str:
    """Look."""
    return "seen"


@server.tool()
def touch() -> str:
    """Touch."""
    return "touched"


if __name__ == "__main__":
    server.run()
