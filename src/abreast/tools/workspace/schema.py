"""Shorthand for the built-in tools' JSON Schemas, which are written out so that pydantic need not load."""

from typing import Any

from abreast.tools.workspace.root import MAX_PATH

Schema = dict[str, Any]


def field(kind: str, description: str, **limits: Any) -> Schema:
    return {"type": kind, "description": description, **limits}


def parameters(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


PATH = field("string", "Relative to the workspace.", maxLength=MAX_PATH)
ENCODING = field("string", "Only for a file that is not UTF-8, such as cp1252.", maxLength=40)
