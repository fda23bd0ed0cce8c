"""An MCP server that puts a dispatcher's tools behind `tool_search` and `tool_call`."""

from abreast.core.errors import needs_extra

with needs_extra("mcp"):
    from abreast.gateway.server import gateway
    from abreast.gateway.transports import serve_http, serve_stdio

__all__ = ["gateway", "serve_http", "serve_stdio"]
