"""Reads lists of MCP servers, as Claude, Cursor, VS Code and their like save them."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from abreast.core.errors import InputError, needs_extra

MAX_FILE_BYTES = 16_000_000
MAX_COMMENTED_BYTES = 100_000
"""JSON with comments takes a far slower parser."""
MAX_SERVERS = 200
STARTUP_TIMEOUT = 30.0

Source = str | os.PathLike[str] | Mapping[str, Any]
Transport = Literal["stdio", "http", "sse"]

_LISTS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp")
_URLS = ("url", "httpUrl", "serverUrl")
_TRANSPORTS: dict[str, Transport] = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_SETTINGS = ("trust", "supports_parallel_tool_calls", "max_concurrency", "timeout", "startup_timeout", "tools")
_DECLARATIONS = ("read_only", "reads", "writes")
_TOKEN = re.compile(r'//.*|/\*(?s:.*?)(?:\*/|$)|"(?:[^"\\\n]|\\.)*"?')
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w-]+|/)(?::-([^{}]*))?\}")


@dataclass(frozen=True)
class Server:
    """One entry of the list, checked, with its variables filled in."""

    name: str
    transport: Transport
    command: tuple[str, ...] = field(default=(), repr=False)
    cwd: str = "."
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    trust: bool = False
    parallel: bool | None = None
    max_concurrency: int | None = None
    timeout: float | None = None
    startup_timeout: float = STARTUP_TIMEOUT
    declarations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    included: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def prefix(self) -> str:
        """What its tools' names begin with here."""
        return f"mcp__{self.name}__"

    def offers(self, tool: str) -> bool:
        return tool not in self.excluded and (self.included is None or tool in self.included)

    def quote(self, text: str) -> str:
        """What the server or a library said, as one short line without the entry's keys."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())[:300]


def read_entries(source: Source) -> dict[str, Any]:
    """The entries of a list by name, not yet checked."""
    where = "The MCP server list" if isinstance(source, Mapping) else os.fspath(source)
    data = source if isinstance(source, Mapping) else _load(Path(source).expanduser())
    wrapped = False
    while isinstance(data, Mapping) and (key := next((k for k in _LISTS if _holds_list(data, k)), None)):
        data, wrapped = data[key], True
    if not isinstance(data, Mapping) or not (wrapped or any(map(_is_entry, data.values()))):
        raise InputError(f'{where} names no servers. Write {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    if len(data) > MAX_SERVERS:
        raise InputError(f"{where} names {len(data)} servers, and the limit is {MAX_SERVERS}. Remove some.")
    return dict(data)


def _holds_list(data: Mapping[str, Any], key: str) -> bool:
    return key in data and not _is_entry(data[key])


def _is_entry(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(value.get(key), str) for key in ("command", *_URLS))


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Copy its mcpServers to a file of their own.")
        return _parse(data.decode("utf-8-sig"))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the MCP server list {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a list of MCP servers. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it there.") from None


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        if len(text) > MAX_COMMENTED_BYTES:
            raise
    # JSON5 would read "C:\Users\me" as "C:Usersme".
    for token in _TOKEN.finditer(text):
        if token[0].startswith('"') and "\\" in _ESCAPE.sub("", token[0]):
            raise json.JSONDecodeError("a backslash must be doubled", text, token.start())
    with needs_extra("mcp"):
        import json5

    try:
        return json5.loads(text or " ")  # Editors allow comments and trailing commas here.
    except ValueError as error:
        raise ValueError(re.sub(r"^<string>:(\d+)", r"line \1:", str(error))) from None


def parse_server(name: str, entry: Any, root: str) -> Server | None:
    """None if the entry is switched off. The message of an `InputError` follows the server's name."""
    if not isinstance(entry, Mapping):
        raise InputError('its entry must be an object with a "command" or a "url".')
    fields = _Fields(entry, root)
    if fields.flag("disabled") or fields.flag("enabled") is False:
        return None
    for key in entry.keys() - set(_SETTINGS):
        if near := get_close_matches(str(key).lower()[:100], _SETTINGS, n=1, cutoff=0.85):
            raise InputError(f'"{key}" is not a setting. Did you mean "{near[0]}"?')
    url = next((fields.text(key) for key in _URLS if entry.get(key)), "")
    transport = _transport(entry, url)
    tools = entry.get("tools") or {}
    included = fields.names("tools") if isinstance(tools, list) else fields.names("includeTools")
    timeout = fields.number("timeout")
    return Server(
        name=name,
        transport=transport,
        command=fields.command() if transport == "stdio" else (),
        cwd=os.path.join(root, os.path.expanduser(fields.text("cwd"))),
        env=fields.env_file() | fields.table("env"),
        url=url,
        headers=fields.table("headers"),
        trust=bool(fields.flag("trust")),
        parallel=fields.flag("supports_parallel_tool_calls"),
        max_concurrency=fields.number("max_concurrency", int),
        # Some hosts count this in seconds, up to an hour, and others in milliseconds.
        timeout=timeout / 1000 if timeout and timeout > 3600 else timeout,
        startup_timeout=fields.number("startup_timeout") or STARTUP_TIMEOUT,
        declarations={} if isinstance(tools, list) else _declarations(tools),
        included=None if included is None or "*" in included else frozenset(included),
        excluded=frozenset((fields.names("excludeTools") or []) + (fields.names("disabledTools") or [])),
        secrets=frozenset(secret for secret in {url, *fields.private} if len(secret) >= 8),
    )


def _transport(entry: Mapping[str, Any], url: str) -> Transport:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError('its "url" is malformed. Write it as https://host/path.') from None
    named = entry.get("type") or entry.get("transport") or entry.get("transportType")
    usual = "stdio" if not url or entry.get("command") else "sse" if parts.path.endswith("/sse") else "http"
    transport = _TRANSPORTS.get(re.sub("[-_]", "", str(usual if named in (None, "local", "remote") else named).lower()))
    if transport is None:
        raise InputError(f'its "type" is {named!r}. Use "stdio", "http" or "sse".')
    if transport != "stdio" and not (parts.scheme in ("http", "https") and parts.netloc):
        raise InputError('it needs a "url" that starts with http:// or https://.')
    return transport


def _declarations(tools: Any) -> Mapping[str, Mapping[str, Any]]:
    example = 'as in {"read_file": {"reads": "file:{path}"}}'
    if not isinstance(tools, Mapping):
        raise InputError(f'"tools" must be an object, {example}.')
    for name, declared in tools.items():
        if not isinstance(declared, Mapping) or not declared or declared.keys() - set(_DECLARATIONS):
            raise InputError(f'its tool {name!r} may declare only "read_only", "reads" and "writes", {example}.')
        if not isinstance(declared.get("read_only", False), bool):
            raise InputError(f'"read_only" of its tool {name!r} must be true or false, without quotes.')
        if declared.get("read_only") is False and "reads" in declared and not declared.get("writes"):
            raise InputError(f'its tool {name!r} is not "read_only", so give its "writes" beside its "reads".')
    return tools


class _Fields:
    """Typed access to one entry."""

    def __init__(self, entry: Mapping[str, Any], root: str) -> None:
        self._entry = entry
        self._root = root
        self.private: set[str] = set()
        """Values that may be keys."""

    def flag(self, key: str) -> bool | None:
        value = self._entry.get(key)
        if value is None or isinstance(value, bool):
            return value
        raise InputError(f'"{key}" must be true or false, without quotes.')

    def number(self, key: str, kind: Any = int | float) -> Any:
        value = self._entry.get(key)
        if value is None or (isinstance(value, kind) and not isinstance(value, bool) and value > 0):
            return value
        raise InputError(f'"{key}" must be a {"whole " * (kind is int)}number above 0, not {value!r}.')

    def text(self, key: str) -> str:
        return self._fill(key, self._entry.get(key) or "")

    def names(self, key: str) -> list[str] | None:
        values = self._entry.get(key)
        if values is not None and not isinstance(values, list | tuple):
            raise InputError(f'"{key}" must be a list, as in ["a", "b"].')
        return None if values is None else [self._fill(key, value) for value in values]

    def table(self, key: str) -> dict[str, str]:
        values = self._entry.get(key) or {}
        if not isinstance(values, Mapping):
            raise InputError(f'"{key}" must be an object, as in {{"NAME": "value"}}.')
        table = {name: self._fill(key, value) for name, value in values.items() if value is not None}
        self.private.update(word for value in table.values() for word in (value, value.removeprefix("Bearer ")))
        return table

    def env_file(self) -> dict[str, str]:
        if not (name := self.text("envFile")):
            return {}
        with needs_extra("mcp"):
            from dotenv import dotenv_values

        path = Path(self._root, os.path.expanduser(name))
        try:
            with path.open(encoding="utf-8-sig") as file:
                table = {key: value for key, value in dotenv_values(stream=file).items() if value is not None}
        except OSError, ValueError:
            raise InputError(f'its "envFile", {path}, is missing or is not UTF-8 text.') from None
        self.private.update(table.values())
        return table

    def command(self) -> tuple[str, ...]:
        program, arguments = os.path.expanduser(self.text("command").strip()), self.names("args") or []
        if not program:
            raise InputError('it needs a "command" or a "url".')
        if arguments or shutil.which(program) or os.path.exists(os.path.join(self._root, program)):
            return (program, *arguments)
        try:
            # Cursor lets a whole command line stand here.
            return tuple(shlex.split(program, posix=os.name == "posix"))
        except ValueError:
            raise InputError('its "command" has an unclosed quote. Put the arguments in "args".') from None

    def _fill(self, key: str, value: Any) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        if not isinstance(value, str | os.PathLike):
            raise InputError(f'"{key}" holds a {type(value).__name__} where it needs text.')
        return _VARIABLE.sub(self._variable, os.fspath(value))

    def _variable(self, match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        if kind == "input":
            raise InputError(f"only an editor can ask for {match[0]}. Write ${{env:NAME}} there, and set NAME.")
        editor = {
            "workspaceFolder": self._root,
            "workspaceFolderBasename": os.path.basename(self._root),
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if kind is None and name in editor:
            return editor[name]
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise InputError(f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}.")
        self.private.add(value)
        return value
