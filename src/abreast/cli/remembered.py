"""The options that a run keeps, so that `abreast resume ID` needs none."""

import argparse
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from abreast.agent.run import Run
from abreast.cli.options import DEST_PREFIX, SETTINGS
from abreast.cli.settings import Settings, given_options

_KEY = "command_line"
_LIFTED = {"max_turns": "max_turns", "max_tokens": "max_tokens", "timeout": "max_time"}


def remember(args: argparse.Namespace, settings: Settings) -> dict[str, Any]:
    """A run's `meta`. Settings from files are left out, so that they and their trust are read afresh."""
    options = given_options(args) | {"workspace": settings.workspace, "base_url": _storable(settings.base_url)}
    kept = {name: _plain(value) for name, value in options.items() if value and name not in ("store", "model")}
    return {_KEY: kept | ({"config": str(settings.config)} if settings.config else {})}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _storable(base_url: str | None) -> str | None:
    """A user or a query may be a key. A malformed URL is left for `Model` to refuse."""
    try:
        parts = urlsplit(base_url or "")
    except ValueError:
        return None
    return None if "@" in parts.netloc or parts.query else base_url


def recall(args: argparse.Namespace, run: Run) -> None:
    """Fill in the options that were not given again."""
    options = run.meta.get(_KEY, {}) | {"model": run.model}
    # Resuming says to pass the limit that ended the run. One on cost starts again instead.
    options.pop(_LIFTED.get(run.status), None)
    if (getattr(args, DEST_PREFIX + "model", None) or run.model).partition(":")[0] != run.format:
        options.pop("base_url", None)  # Another format would send that server another provider's key.
    if (config := options.pop("config", None)) and not args.config:
        args.config = Path(config)
    for name, value in options.items():
        if getattr(args, DEST_PREFIX + name, None) is None:
            convert = SETTINGS[name].convert
            setattr(args, DEST_PREFIX + name, list(map(convert, value)) if SETTINGS[name].many else convert(value))


def workspace_of(run: Run) -> Path | None:
    folder = run.meta.get(_KEY, {}).get("workspace")
    return Path(folder) if folder else None
