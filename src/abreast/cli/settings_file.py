"""Reads one abreast.toml, and records which of those found in workspaces the user trusts."""

import argparse
import os
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple
lazy import tomllib
lazy from hashlib import sha256

lazy from platformdirs import user_config_path

from abreast.cli.options import SETTINGS
from abreast.core.errors import InputError, did_you_mean

FILE_NAME = "abreast.toml"
MAX_SETTINGS_BYTES = 1_000_000

_ABOUT_PATHS = "In a path, write / in place of a backslash."


class SettingsFile(NamedTuple):
    path: Path
    data: bytes
    values: dict[str, Any]


def config_folder() -> Path:
    return user_config_path("abreast", appauthor=False)


def read_settings(path: Path) -> SettingsFile:
    """Relative paths in the file start at its folder."""
    with path.open("rb") as file:
        data = file.read(MAX_SETTINGS_BYTES + 1)
    if len(data) > MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is over {MAX_SETTINGS_BYTES:,} bytes, too large for a settings file.")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Text needs straight quotes. {_ABOUT_PATHS}") from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in SETTINGS:
            hint = did_you_mean(name.lower(), SETTINGS) or f" The settings are: {', '.join(SETTINGS)}."
            raise InputError(f"{path}: {key!r} is not a setting.{hint}")
        if name in values:
            raise InputError(f"{path} sets {name} twice. Keep one.")
        try:
            values[name] = _converted(name, value, path.parent)
        except argparse.ArgumentTypeError as error:
            raise InputError(f"{path}: {key}: {error}") from None
    return SettingsFile(path, data, values)


def _converted(name: str, value: Any, folder: Path) -> Any:
    setting = SETTINGS[name]

    def one(item: Any) -> Any:
        item = setting.convert(item)
        if isinstance(item, dict):
            _refuse_settings_in(item)
        if not (isinstance(item, Path) or (name == "store" and "://" not in item)):
            return item
        if re.search(r"[\b\t\n\f\r]", str(item)):  # What TOML makes of "data\runs.db".
            raise argparse.ArgumentTypeError(f"{str(item)!r} holds a control character. {_ABOUT_PATHS}")
        return type(item)(folder / os.path.expanduser(item))

    if setting.many:
        return [one(item) for item in (value if isinstance(value, list) else [value])]
    return one(value)


def _refuse_settings_in(table: dict[str, Any]) -> None:
    """A line added at the end of the file falls into its last table, where a limit would go unheeded."""
    for scope in (table, *(value for value in table.values() if isinstance(value, dict))):
        for key, value in scope.items():
            setting = SETTINGS.get(key.replace("-", "_"))
            if setting and setting.metavar and not isinstance(value, dict):
                raise argparse.ArgumentTypeError(f"{key} lies inside this table. Move it above the first [table].")


def trust_state(file: SettingsFile) -> Literal["trusted", "changed", "unknown"]:
    record = _record(file.path)
    if not record.exists():
        return "unknown"
    return "trusted" if record.read_bytes() == _seal(file) else "changed"


def trust(file: SettingsFile) -> None:
    record = _record(file.path)
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    record.write_bytes(_seal(file))


def distrust(path: Path) -> None:
    _record(path).unlink(missing_ok=True)


def _record(path: Path) -> Path:
    """Trust belongs to a folder: the same text means other programs in another one."""
    return config_folder() / "trusted" / sha256(bytes(path.parent.resolve())).hexdigest()


def _seal(file: SettingsFile) -> bytes:
    """The hashes of the file, and of the files that it names to be run."""
    named = [*file.values.get("tools", ()), *file.values.get("mcp", ())]
    contents = [file.data, *(path.read_bytes() if path.is_file() else b"" for path in named)]
    return "".join(f"{sha256(content).hexdigest()}\n" for content in contents).encode()
