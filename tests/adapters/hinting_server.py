"""An MCP server with one tool that is marked read-only, one that is not, and one that fails."""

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


@server.tool()
def fail() -> str:
    """Fail."""
    raise ValueError("broken")


if __name__ == "__main__":
    server.run()
