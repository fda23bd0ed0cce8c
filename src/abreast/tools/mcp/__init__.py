"""The tools of MCP servers."""

from abreast.tools.mcp.servers import McpServers, mcp_servers

__all__ = ["McpServers", "mcp_servers"]
