"""Plain data out of SDK objects, and text that every provider can take."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from types import SimpleNamespace
from typing import Any

Data = dict[str, Any]

SHAPE_ERRORS = (AttributeError, IndexError, KeyError, OverflowError, RecursionError, TypeError, ValueError)
"""What reading data of the wrong shape raises. It is caught once, at each way in."""

SURROGATE = re.compile("[\ud800-\udfff]")
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# Fields that an SDK adds on the client's side.
_LOCAL = ("automatic_function_calling_history", "parsed", "parsed_arguments", "parsed_output", "sdk_http_response")


def plain(value: Any) -> Any:
    """A deep copy made of dicts and lists, with the field names of the wire.

    Models are walked rather than dumped: dumping builds a serializer on first use, and warns about every field in
    which a compatible server departs from the SDK's types.
    """
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) in _SCALARS else plain(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [item if type(item) in _SCALARS else plain(item) for item in value]
    if is_model(value):
        return _plain_model(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return plain(dict(value))
    if isinstance(value, list):
        return plain(list(value))
    if is_dataclass(kind):
        return {name: plain(getattr(value, name)) for name in kind.__dataclass_fields__}
    return plain(vars(value)) if kind is SimpleNamespace else value


def is_model(value: object) -> bool:
    return hasattr(value, "__pydantic_fields_set__")


def _plain_model(model: Any) -> Data:
    names, given = _wire_names(model.__class__), model.__pydantic_fields_set__
    data = {
        names[key]: item if type(item) in _SCALARS else plain(item)
        for key, item in model.__dict__.items()
        if (item is not None or key in given) and key in names
    }
    if model.__pydantic_extra__:
        data.update(plain(model.__pydantic_extra__))
    return data


@cache
def _wire_names(model: Any) -> dict[str, str]:
    return {name: field.alias or name for name, field in model.model_fields.items() if name not in _LOCAL}


def without_nulls(data: Data) -> Data:
    """Dumped SDK objects hold nulls for absent fields, and providers refuse some of them."""
    return {key: item for key, item in data.items() if item is not None} if None in data.values() else data


def clean(text: str) -> str:
    """The text with each lone surrogate, which UTF-8 cannot carry, replaced by U+FFFD."""
    if text.isascii() or not SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def scrub(data: Any) -> bool:
    """Clean, in place, each string within a dict or list. True if any needed it."""
    changed = False
    for key, item in data.items() if type(data) is dict else enumerate(data):
        kind = type(item)
        if kind is str:
            if not item.isascii() and SURROGATE.search(item):
                data[key], changed = clean(item), True
        elif (kind is dict or kind is list) and scrub(item):
            changed = True
    return changed


def base64(data: bytes) -> str:
    return b64encode(data).decode()


to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=base64).encode


def error_text(error: Any) -> str:
    """A provider's error, on one line."""
    if isinstance(error, dict):
        error = error.get("message") or error.get("Message") or error
    return clean(" ".join(str(error).split())[:2000])


def describe(error: Exception) -> str:
    return error_text(f"{type(error).__name__}: {error}")[:200]


def count(data: Any, *path: str) -> int:
    """A token count that may be absent or null at any level."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, int) else 0
