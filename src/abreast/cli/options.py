"""The settings that commands share. One table gives both the options and the keys of abreast.toml."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from abreast.core.errors import did_you_mean

ALLOW_LEVELS = ("reads", "writes", "all")
DEST_PREFIX = "setting:"


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise argparse.ArgumentTypeError(f"expected some text, not {value!r}")
    return value


def path(value: Any) -> Path:
    return Path(os.path.expanduser(text(value)))


def count(value: Any) -> int:
    """A whole number above 0, as an argparse type."""
    if not str(value).isdecimal() or not int(value):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {value!r}")
    return int(value)


def amount(value: Any) -> float:
    """A number above 0, as an argparse type."""
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {value!r}")
    return number


def _level(value: Any) -> str:
    if value not in ALLOW_LEVELS:
        hint = did_you_mean(str(value), ALLOW_LEVELS)
        raise argparse.ArgumentTypeError(f"expected reads, writes or all, not {value!r}.{hint}")
    return str(value)


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"expected a [table], not {value!r}")
    return value


class Setting(NamedTuple):
    convert: Callable[[Any], Any]
    metavar: str = ""
    help: str = ""
    many: bool = False


SETTINGS = {
    "tools": Setting(path, "FILE.py", "offer the @tool functions of this file (repeatable)", many=True),
    "mcp": Setting(path, "FILE.json", "offer the tools of these MCP servers (repeatable)", many=True),
    "workspace": Setting(path, "DIR", "the folder for the file and shell tools (default: here)"),
    "allow": Setting(_level, "reads|writes|all", "what runs without asking (default: reads)"),
    "allow_tool": Setting(text, "NAME", "run this tool without asking (repeatable)", many=True),
    "allow_command": Setting(text, "PREFIX", "run commands that start so without asking (repeatable)", many=True),
    "max_concurrency": Setting(count, "N", "the most calls of a turn that run at once"),
    "tool_timeout": Setting(amount, "SECONDS", "the time for each call of a tool that sets none itself"),
    "model": Setting(text, "FORMAT:NAME", "such as openai-chat:NAME or anthropic:NAME"),
    "base_url": Setting(text, "URL", "a compatible server, in place of the provider's own"),
    "store": Setting(text, "PATH", "where runs are kept (default: in your data folder)"),
    "system": Setting(text, "TEXT", "the system prompt"),
    "context_window": Setting(count, "TOKENS", "the model's context size, if abreast does not know it"),
    "max_turns": Setting(count, "N", "stop after this many model turns (default: 1000)"),
    "max_tokens": Setting(count, "N", "stop after this many tokens"),
    "max_cost": Setting(amount, "DOLLARS", "stop after spending this much"),
    "max_time": Setting(amount, "SECONDS", "stop after this long"),
    "shell": Setting(_table),
    "audit": Setting(_table),
}

TOOLS = ("tools", "mcp", "workspace", "allow", "allow_tool", "allow_command", "max_concurrency", "tool_timeout")
MODEL = ("model", "base_url")
_SHARED = ("tools", "mcp", "workspace", "allow", "allow_tool", "allow_command", "model", "base_url", "store")
"""Accepted by a command that has no use for them too, as in abreast.toml, so that one list serves a whole script."""
LIMITS = ("max_turns", "max_tokens", "max_cost", "max_time")


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add --config and the options for these settings. Read them through `load_settings(args)`."""
    group = parser.add_argument_group("settings (abreast.toml holds the same)")
    for name in dict.fromkeys((*names, *_SHARED)):
        setting = SETTINGS[name]
        group.add_argument(
            "--" + name.replace("_", "-"),
            dest=DEST_PREFIX + name,
            action="append" if setting.many else "store",
            type=setting.convert,
            metavar=setting.metavar,
            help=setting.help if name in names else argparse.SUPPRESS,
        )
    group.add_argument("--config", type=path, metavar="FILE", help="also read settings from this file, and trust it")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
