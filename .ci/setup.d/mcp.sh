# The reference MCP servers that tests/mcp and bench/mcp.py talk to. They bring their own SDK, so they live apart.
export MCP_TEST_SERVERS="$CI_TOOLS/mcp-servers"
mcp_node_version=2026.8.31
mcp_python_version=2026.10.19
# The git server needs git 2.52 or newer, which Debian does not have.
mcp_git_version=2.56.0
mcp_installed="$MCP_TEST_SERVERS/installed-$mcp_node_version-$mcp_python_version-$mcp_git_version"

if [ ! -e "$mcp_installed" ]; then
    mkdir -p "$MCP_TEST_SERVERS/node"
    npm install --prefix "$MCP_TEST_SERVERS/node" --no-audit --no-fund --ignore-scripts \
        "@modelcontextprotocol/server-filesystem@$mcp_node_version" \
        "@modelcontextprotocol/server-everything@$mcp_node_version" &&
        python -m venv "$MCP_TEST_SERVERS/python" &&
        "$MCP_TEST_SERVERS/python/bin/pip" install --quiet \
            "mcp-server-git==$mcp_python_version" "mcp-server-time==$mcp_python_version" &&
        micromamba create --quiet --yes --prefix "$MCP_TEST_SERVERS/git" -c conda-forge "git=$mcp_git_version" &&
        touch "$mcp_installed"
fi
