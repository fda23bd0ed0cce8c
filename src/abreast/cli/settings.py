"""Settings, from the weakest source to the strongest: the user's file, the workspace's, --config, options."""

import argparse
import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from abreast.cli import output
from abreast.cli.options import ALLOW_LEVELS, DEST_PREFIX, LIMITS, SETTINGS
from abreast.cli.settings_file import FILE_NAME, SettingsFile, config_folder, read_settings, trust_state
from abreast.core.errors import InputError
lazy from abreast.dispatch.paths import is_there


@dataclass(frozen=True)
class Settings:
    """None means that nobody chose, so the library's default holds. Paths are absolute."""

    workspace: Path
    tools: tuple[Path, ...] = ()
    mcp: tuple[Path, ...] = ()
    allow: Literal["reads", "writes", "all"] = "reads"
    allow_tool: tuple[str, ...] = ()
    allow_command: tuple[str, ...] = ()
    max_concurrency: int | None = None
    tool_timeout: float | None = None
    model: str | None = None
    base_url: str | None = None
    store: str | None = None
    system: str | None = None
    context_window: int | None = None
    max_turns: int = 1000
    max_tokens: int | None = None
    max_cost: float | None = None
    max_time: float | None = None
    shell: dict[str, Any] = field(default_factory=dict)
    audit: dict[str, Any] = field(default_factory=dict)
    config: Path | None = None

    def required_model(self) -> str:
        if self.model is None:
            raise InputError(f"No model is chosen. Pass --model FORMAT:NAME, or set model in {FILE_NAME}.")
        return self.model


def load_settings(args: argparse.Namespace) -> Settings:
    """The settings for a command whose parser went through `add_settings`."""
    own = config_folder() / FILE_NAME
    user = read_settings(own).values if is_there(own) else {}
    config: Path | None = args.config.absolute() if args.config else None
    named = read_settings(config).values if config else {}
    given = given_options(args)
    base = _merged(Settings(Path.cwd(), config=config), user)
    root = _merged(base, named, given).workspace
    found = root / FILE_NAME
    if found.is_file() and not any(path and path.exists() and found.samefile(path) for path in (own, config)):
        base = _merged(base, _permitted(read_settings(found), base))
    settings = _merged(base, named, given)
    if not settings.workspace.is_dir():
        raise InputError(f"The workspace {settings.workspace} is not a folder. Check --workspace.")
    return replace(settings, workspace=settings.workspace.resolve())


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    values = {name: value for name in SETTINGS if (value := getattr(args, DEST_PREFIX + name, None)) is not None}
    for name in values.keys() & {"tools", "mcp"}:
        values[name] = [path.absolute() for path in values[name]]
    if "workspace" in values:
        values["workspace"] = values["workspace"].absolute()
    if "store" in values:
        values["store"] = os.path.expanduser(values["store"])
    return values


def _merged(settings: Settings, *layers: dict[str, Any]) -> Settings:
    """Lists and tables add up; any other value replaces the one before."""
    for values in layers:
        changes = dict(values)
        for name, value in values.items():
            if SETTINGS[name].many:
                changes[name] = tuple(dict.fromkeys((*getattr(settings, name), *value)))
            elif isinstance(value, dict):
                changes[name] = _merged_tables(getattr(settings, name), value)
        settings = replace(settings, **changes)
    return settings


def _merged_tables(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged_tables(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


def _permitted(file: SettingsFile, base: Settings) -> dict[str, Any]:
    """What a file found in the workspace may set: until it is trusted, only what narrows."""
    narrowing = {name: value for name, value in file.values.items() if _narrows(name, value, base)}
    ignored = [name for name in file.values if name not in narrowing]
    if not ignored or (state := trust_state(file)) == "trusted":
        return file.values
    why = "or a file that it names has changed since you trusted it" if state == "changed" else "is not trusted"
    _warn_once(f"Ignoring {', '.join(ignored)}: {file.path} {why}. Read it, then run `abreast trust` in that folder.")
    return narrowing


_warn_once = cache(output.warn)


def _narrows(name: str, value: Any, base: Settings) -> bool:
    if name == "allow":
        return ALLOW_LEVELS.index(value) <= ALLOW_LEVELS.index(base.allow)
    return name in LIMITS and bool(value <= (getattr(base, name) or value))
