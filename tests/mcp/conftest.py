from contextlib import ExitStack

import pytest

from abreast import mcp_servers
from tests.mcp.rig import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


@pytest.fixture
def serve():
    """Makes a source, not yet started, of the entries given by name, and closes it after the test."""
    with ExitStack() as stack:

        def make(allow="all", **servers):
            source = mcp_servers({"mcpServers": servers}, allow=allow)
            stack.callback(source.close)
            return source

        yield make
