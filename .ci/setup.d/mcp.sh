# The reference MCP servers that tests/mcp and bench/mcp.py talk to. They bring their own SDK, so they live apart.
export MCP_TEST_SERVERS="$CI_TOOLS/mcp-servers"
mcp_node_version=2026.8.31
mcp_python_version=2026.10.19

if [ ! -e "$MCP_TEST_SERVERS/installed-$mcp_node_version-$mcp_python_version" ]; then
    mkdir -p "$MCP_TEST_SERVERS/node"
    npm install --prefix "$MCP_TEST_SERVERS/node" --no-audit --no-fund --ignore-scripts \
        "@modelcontextprotocol/server-filesystem@$mcp_node_version" \
        "@modelcontextprotocol/server-everything@$mcp_node_version" &&
        python -m venv "$MCP_TEST_SERVERS/python" &&
        "$MCP_TEST_SERVERS/python/bin/pip" install --quiet \
            "mcp-server-git==$mcp_python_version" "mcp-server-time==$mcp_python_version" &&
        touch "$MCP_TEST_SERVERS/installed-$mcp_node_version-$mcp_python_version"
fi
