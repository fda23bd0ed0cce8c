"""Gives each logged call its effects and its role, from its name and arguments alone."""

import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib.resources import files
from typing import Any, get_args

from abreast.audit.log import LoggedCall, Role
from abreast.core.calls import Arguments
from abreast.core.declarations import EffectsOf, declare
from abreast.core.effects import FILE, UNDECLARED, Effects, barrier
from abreast.core.errors import InputError, did_you_mean
from abreast.core.schedule import ALL_FILES, Claim, key_of
from abreast.core.tools import Tool
from abreast.tools.shell import Rules, shell_effects

_KEYS: dict[str, Any] = {
    "reads": str | list,
    "writes": str | list,
    "read_only": bool,
    "reads_if": dict,
    "shell": str,
    "role": str,
}
_PATH_NAMES = ("path", "file_path", "filePath", "notebook_path", "absolute_path", "dir_path")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.M)
_PROGRAM = r"(?:^|[;&\n(])[ ]{0,9}(?:\w{1,60}=\S{0,200} ){0,9}"
_SEARCH = re.compile(_PROGRAM + r"(?:rg|[ef]?grep|ag|find|fd|ls|tree|git (?:grep|ls-files|ls-tree))\b")
_CHECK = re.compile(
    _PROGRAM + r"(?:(?:npx|uv run|poetry run|bundle exec|python3? -m) )?"
    r"(?:pytest|unittest|mypy|pyright|tsc|tsgo|eslint|jest|vitest|rspec|tox|ctest|make|ruff check|golangci-lint"
    r"|(?:go|cargo|npm|pnpm|yarn|bun|mise|mvn|gradle|dotnet|swift|just)(?: run)? "
    r"(?:test|build|check|vet|lint|clippy|typecheck))\b"
)
_ASKS_THE_DISK = re.compile(
    r"mkdir\s|cp\s[^;&|\n]{0,300}?(?<=\s)(?:-[a-zA-Z]{0,6}[rRa]|--recursive|--archive)"
    r"|sed\s[^;&|\n]{0,300}?(?<=\s)(?:-[a-zA-Z]{0,4}i[\w.~]|--in-place=)"
)
_MAX_LEVELS = 100
"""A deeper resource is taken for its ancestor at this depth."""
_OPAQUE = barrier("it may do anything")


@dataclass(slots=True, frozen=True)
class _Entry:
    effects: EffectsOf | None = None
    shell: str | None = None
    role: Role | None = None
    reads_if: Mapping[str, Any] = field(default_factory=dict)


class EffectsTable:
    """The built-in entries, then `entries` (the `[audit]` table of abreast.toml), then `tools`. Later ones win."""

    def __init__(
        self, tools: Iterable[Tool] = (), entries: Mapping[str, Any] | None = None, shell_rules: Rules | None = None
    ) -> None:
        self._entries = _built_in() | _entries(entries or {})
        tools = list(tools)
        self._tools = {name: tool for tool in tools for name in _spellings(tool.name)}
        self._tools |= {tool.name: tool for tool in tools}
        # An agent runs the same few checks again and again.
        self._shell_effects = lru_cache(maxsize=128)(partial(_command_effects, rules=shell_rules))

    def fill(self, call: LoggedCall) -> None:
        """Set the call's effects, unless it came with its own, and its role."""
        cwd = _folder(call)
        tool = self._tools.get(call.name)
        entry = _Entry() if tool else self._entries.get(call.name, _Entry())
        call.command = _command(call.arguments.get(entry.shell)) if entry.shell else None
        if call.command is not None:
            call.running |= bool(call.arguments.get("run_in_background") or call.arguments.get("background"))
            if call.effects == UNDECLARED:
                call.effects = self._shell_effects(call.command, cwd)
            call.role = _shell_role(call.command, call.effects)
            return
        effects = call.effects
        if effects == UNDECLARED:
            effects = _tool_effects(tool, call.arguments) if tool else _entry_effects(entry, call.arguments)
        reads, writes = _placed(effects.reads, cwd), _placed(effects.writes, cwd)
        call.effects = Effects(reads, writes, effects.reason, effects.declared)
        call.role = entry.role or _role(effects)


def _spellings(name: str) -> list[str]:
    """What other hosts call the MCP tool that abreast calls `mcp__server__tool`."""
    if not name.startswith("mcp__"):
        return []
    server, _, bare = name.removeprefix("mcp__").partition("__")
    return [bare, f"mcp_{server}_{bare}", *(f"{server}{mark}{bare}" for mark in ("__", "_", "."))]


def logged_claim(effects: Effects) -> Claim:
    """A log's paths belong to another disk, so they are compared as text, in any case."""
    return Claim(map(_key, effects.reads), map(_key, effects.writes))


def files_of(names: Iterable[str]) -> list[str]:
    return [name[len(FILE) :] for name in names if name.startswith(FILE)]


def _key(name: str) -> str:
    name = "/".join(name.split("/", _MAX_LEVELS)[:_MAX_LEVELS])
    return ALL_FILES + name[len(FILE) :].casefold().rstrip("/") if name.startswith(FILE) else key_of(name)


def _command(given: object) -> str | None:
    if isinstance(given, list):
        words = [str(word) for word in given]
        return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
    return given if isinstance(given, str) else None


def _command_effects(command: str, cwd: str, rules: Rules | None) -> Effects:
    """For a few commands the analysis looks at the disk, which is not the one that the log saw."""
    if _ASKS_THE_DISK.search(command):
        return barrier("what it touches depends on the disk that it ran on")
    return shell_effects(command, cwd, rules)


def _shell_role(command: str, effects: Effects) -> Role:
    if effects.safe:
        return "search" if _SEARCH.search(command) else "read"
    return "check" if _CHECK.search(command) else _role(effects)


def _role(effects: Effects) -> Role:
    if effects.access == "barrier":
        return "command" if effects.declared else "unknown"
    return "edit" if effects.writes else "read"


def _tool_effects(tool: Tool, arguments: Arguments) -> Effects:
    try:
        return tool.effects(arguments)
    except Exception as error:  # The user's own function, given arguments that nothing has validated.
        return barrier(f"its effects could not be worked out: {error}")


def _entry_effects(entry: _Entry, arguments: Arguments) -> Effects:
    if entry.effects is None:
        return _OPAQUE if entry.role or entry.shell else UNDECLARED
    path = next(filter(None, map(arguments.get, _PATH_NAMES)), None)
    patch = arguments.get("input") or arguments.get("patch")
    effects = entry.effects(arguments | {"path": path or _PATCHED.findall(str(patch)) or "."})
    if entry.reads_if and all(arguments.get(name) == value for name, value in entry.reads_if.items()):
        return Effects(reads=effects.reads + effects.writes)
    return effects


def _folder(call: LoggedCall) -> str:
    """Where relative paths start. A log that does not say is given a folder of its own."""
    workdir = call.arguments.get("workdir")
    return _joined(_joined("/", call.cwd or "workspace"), workdir if isinstance(workdir, str) else ".")


@lru_cache(maxsize=32)
def _joined(folder: str, path: str) -> str:
    path = path.replace("\\", "/")
    return posixpath.normpath(posixpath.join(folder, "/" + path if path[1:2] == ":" else path))


def _placed(names: tuple[str, ...], cwd: str) -> tuple[str, ...]:
    return tuple(FILE + _joined(cwd, name[len(FILE) :]) if name.startswith(FILE) else name for name in names)


@cache
def _built_in() -> dict[str, _Entry]:
    return _entries(tomllib.loads(files("abreast.audit").joinpath("tools.toml").read_text("utf-8")))


def _entries(table: Mapping[str, Any]) -> dict[str, _Entry]:
    entries = {names: _entry(names, values) for names, values in table.items()}
    return {name.strip(): entry for names, entry in entries.items() for name in names.split(",")}


def _entry(name: str, values: object) -> _Entry:
    if not isinstance(values, dict):
        raise InputError(f'[audit] {name} must be a table, such as {name} = {{ reads = "orders/{{id}}" }}.')
    for key, value in values.items():
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS) or f" The keys are: {', '.join(_KEYS)}."
            raise InputError(f"[audit.{name}] has no key {key!r}.{hint}")
        if not isinstance(value, _KEYS[key]):
            raise InputError(f"[audit.{name}]: {key} cannot be {value!r}. See docs/audit.md.")
    if (role := values.get("role")) not in (None, *get_args(Role)):
        raise InputError(f"[audit.{name}]: {role!r} is not a role. The roles are: {', '.join(get_args(Role))}.")
    declared = {key: values[key] for key in ("reads", "writes", "read_only") if key in values}
    if role in ("read", "search", "edit", "note") and not declared:
        raise InputError(f"[audit.{name}]: the role {role} needs reads, writes or read_only as well.")
    effects = declare(name, None, **declared) if declared else None
    return _Entry(effects, values.get("shell"), role, values.get("reads_if", {}))
