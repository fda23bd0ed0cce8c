import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import AbreastError, mcp_servers
from abreast.core.errors import InputError
from abreast.tools.mcp import config
from abreast.tools.mcp.config import parse_server, read_entries

ENTRY = {"command": "npx", "args": ["-y", "pkg"]}


@pytest.mark.parametrize(
    "data",
    [
        {"mcpServers": {"a": ENTRY}, "globalShortcut": ""},
        {"servers": {"a": ENTRY}, "inputs": []},
        {"mcp": {"servers": {"a": ENTRY}}, "editor.tabSize": 2},
        {"context_servers": {"a": ENTRY}},
        {"a": ENTRY},
    ],
)
def test_each_hosts_layout(data):
    assert read_entries(data) == {"a": ENTRY}


def test_a_server_may_be_named_as_a_list_is():
    assert read_entries({"mcpServers": {"mcp": ENTRY}}) == {"mcp": ENTRY}


def test_a_file_as_an_editor_on_windows_saves_it(tmp_path):
    text = '{\r\n // mine\r\n "servers": {"a": {"url": "https://x.test//mcp", /* later */},},\r\n}'
    (tmp_path / "mcp.json").write_text(text, encoding="utf-8-sig", newline="")
    assert read_entries(tmp_path / "mcp.json") == {"a": {"url": "https://x.test//mcp"}}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"mcpServers": {\n"a": {"command": "x" "args": []}}}', "line 2"),
        (b'{"mcpServers": {"a": {"command": "C:\\Program Files\\x"}}}', "backslash"),
        (b'{// mine\n"mcpServers": {"a": {"command": "C:\\Program Files\\x"}}}', "backslash"),
        ('{"mcpServers": {}}'.encode("utf-16"), "UTF-8"),
        (b"[]", "names no servers"),
        (b'{"name": "package", "scripts": {}}', "names no servers"),
        (b"[" * 90_000, "nested too deeply"),
        (json.dumps({str(n): ENTRY for n in range(config.MAX_SERVERS + 1)}).encode(), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, cause):
    (tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(InputError, match=rf"mcp\.json.*{cause}"):
        mcp_servers(tmp_path / "mcp.json")


def test_bad_arguments(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        mcp_servers(tmp_path / "missing.json")
    with pytest.raises(AbreastError, match="allow must be"):
        mcp_servers({"a": ENTRY}, allow="everything")


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        (ENTRY | {"type": "stdio"}, "stdio"),
        ({"url": "https://x.test/mcp"}, "http"),
        ({"url": "https://x.test/sse"}, "sse"),
        ({"url": "https://x.test/sse", "type": "streamableHttp"}, "http"),
        ({"url": "https://x.test/", "type": "streamable-http"}, "http"),
        ({"serverUrl": "https://x.test/mcp"}, "http"),
        ({"httpUrl": "https://x.test/mcp"}, "http"),
    ],
)
def test_transports(entry, transport):
    assert parse_server("a", entry, "/").transport == transport


def test_variables_and_env_file(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret-value")
    (tmp_path / ".env").write_text('# mine\nexport FROM_FILE="a b"\nA=overridden\n')
    entry = {
        "command": "x",
        "args": ["${workspaceFolder}${/}src", "${UNSET_HERE:-8}", 9, "$KEY"],
        "env": {"A": "${KEY}", "B": "${env:KEY}", "C": True, "D": None},
        "envFile": "${workspaceFolder}/.env",
    }
    server = parse_server("a", entry, str(tmp_path))
    assert server.command == ("x", str(tmp_path / "src"), "8", "9", "$KEY")
    assert server.env == {"A": "s3cret-value", "B": "s3cret-value", "C": "true", "FROM_FILE": "a b"}
    assert "s3cret" not in repr(server) + server.quote("bad key s3cret-value")


def test_a_whole_command_line_and_a_path_with_spaces(tmp_path):
    assert parse_server("a", {"command": "npx -y 'my pkg'"}, "/").command == ("npx", "-y", "my pkg")
    (tmp_path / "my server").symlink_to(sys.executable)
    assert parse_server("a", {"command": "./my server"}, str(tmp_path)).command == ("./my server",)


def test_timeouts_in_seconds_and_milliseconds():
    assert [parse_server("a", ENTRY | {"timeout": t}, "/").timeout for t in (60, 60_000)] == [60, 60]


def test_what_is_switched_off_stays_off():
    assert parse_server("a", {"disabled": True, "command": "${UNSET_HERE}"}, "/") is None
    server = parse_server("a", ENTRY | {"includeTools": ["x", "y"], "disabledTools": ["y"]}, "/")
    assert [server.offers(name) for name in "xyz"] == [True, False, False]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "must be an object"),
        ({}, 'needs a "command"'),
        (ENTRY | {"args": "-y pkg"}, "must be a list"),
        (ENTRY | {"trust": "false"}, "true or false"),
        (ENTRY | {"max_concurrency": 0}, "above 0"),
        (ENTRY | {"maxConcurrency": 1}, 'Did you mean "max_concurrency"'),
        (ENTRY | {"env": {"A": "${UNSET_HERE}"}}, "UNSET_HERE is not set"),
        (ENTRY | {"env": {"A": "${input:token}"}}, "only an editor"),
        (ENTRY | {"envFile": "missing.env"}, "missing.env"),
        (ENTRY | {"tools": {"x": {"read": "a"}}}, "may declare only"),
        (ENTRY | {"tools": {"x": {"read_only": "false"}}}, "true or false"),
        ({"url": "localhost:8000"}, "starts with http"),
        ({"url": "https://x.test", "type": "ws"}, "'ws'"),
    ],
)
def test_a_bad_entry_is_a_problem_by_name(entry, cause, caplog):
    (problem,) = mcp_servers({"mcpServers": {"bad": entry, "good": ENTRY}}).problems
    assert "'bad'" in problem and cause in problem
    assert caplog.messages == [problem]


KEYS = "command args env url type headers cwd tools trust timeout max_concurrency disabled includeTools envFile".split()  # noqa: SIM905
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.sampled_from(["x", "http://[", "${", "a 'b", "~\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "reads"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4))
def test_no_entry_raises(entry):
    problems = mcp_servers({"mcpServers": {"a": {"command": "x"} | entry}}, on_problem=str).problems
    assert all(problem.startswith("MCP server 'a' is left out") for problem in problems)
