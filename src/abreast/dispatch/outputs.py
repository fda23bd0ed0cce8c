"""Turns what a tool returns or raises into an `Output`."""

import json
from dataclasses import replace
from typing import Any

lazy from pydantic_core import to_jsonable_python

from abreast.core.calls import File, Output
from abreast.core.errors import ToolError


def output_of(value: Any) -> Output:
    if isinstance(value, str):
        return Output(value)
    if isinstance(value, Output):
        return value if isinstance(value.text, str) else replace(value, text=as_json(value.text))
    parts = value if isinstance(value, list | tuple) else (value,)
    files = tuple(part for part in parts if isinstance(part, File))
    if not files:
        return Output(as_json(value))
    texts = [part if isinstance(part, str) else as_json(part) for part in parts if not isinstance(part, File)]
    return Output("\n".join(texts) or ", ".join(f"{file.name} ({file.media_type})" for file in files), files=files)


def failure_of(error: BaseException) -> Output:
    if isinstance(error, ToolError):
        return Output(str(error), "error")
    return Output(f"The tool raised {describe_error(error)}", "error")


def describe_error(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its own `__str__` is broken.
        return type(error).__name__


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str)


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def as_json(value: Any) -> str:
    try:
        return _encode(value)
    except Exception:
        # The tool has done its work, so a result that JSON cannot hold is still a result.
        try:
            return repr(value)
        except Exception:
            return f"<a {type(value).__name__} that cannot be written as text>"
