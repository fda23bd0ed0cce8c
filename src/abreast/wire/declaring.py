"""Tools as each provider wants them declared."""

from collections.abc import Iterable, Mapping
from typing import Any

from abreast.wire.data import Data, plain, scrub
from abreast.wire.formats import format_named
from abreast.wire.reply import FormatName

_ALTERNATIVES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_ALTERNATIVES, "$ref", "$schema", "enum", "not")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = (*_ALTERNATIVES, "additionalProperties", "items", "prefixItems")


class Names:
    """Maps tool names that a provider forbids to legal ones, and back. Legal and unknown names pass through."""

    def __init__(self, format: FormatName, names: Iterable[str]) -> None:
        legal = format_named(format).wire_name
        wanted = {name: legal(name) for name in names}
        self._to_wire: dict[str, str] = {}
        self._from_wire: dict[str, str] = {}
        for name in sorted(name for name, wire in wanted.items() if wire != name):
            wire, attempt = wanted[name], name
            while wire in wanted or wire in self._from_wire:
                wire = legal(attempt := f"{attempt} ")
            self._to_wire[name], self._from_wire[wire] = wire, name

    def to_wire(self, name: str) -> str:
        return self._to_wire.get(name, name)

    def from_wire(self, name: str) -> str:
        return self._from_wire.get(name, name)


def schemas(format: FormatName, tools: Iterable[tuple[str, str, Mapping[str, Any]]]) -> list[Data]:
    """A request's tool list, from each tool's name, description and parameters."""
    listed = list(tools)
    names = Names(format, (name for name, _, _ in listed))
    declarations = []
    for name, description, parameters in listed:
        head = {"name": names.to_wire(name), **({"description": description} if description else {})}
        declarations.append((head, _as_object(plain(parameters))))
    declared = format_named(format).tools(declarations)
    scrub(declared)
    return declared


def _as_object(schema: Data) -> Data:
    """Providers want one plain object at the top. What this loosens is still enforced when a call is validated."""
    properties: Data = dict(schema.get("properties") or {})
    required = list(schema.get("required") or ())
    for key in ("$ref", *_ALTERNATIVES):
        for branch in [{key: schema[key]}] if key == "$ref" and key in schema else schema.get(key, ()):
            branch = _resolved(branch, schema)
            for name, part in branch.get("properties", {}).items():
                differs = key in ("anyOf", "oneOf") and properties.get(name, part) != part
                properties[name] = {"anyOf": [properties[name], part]} if differs else properties.get(name, part)
            if key in ("$ref", "allOf"):
                required += [name for name in branch.get("required", ()) if name not in required]
    top = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    top.update(type="object", properties=properties, **({"required": required} if required else {}))
    _give_arrays_items(top)
    return top


def _resolved(branch: Any, root: Data) -> Data:
    if isinstance(branch, dict) and str(reference := branch.get("$ref")).startswith("#/"):
        branch = root
        for step in str(reference).split("/")[1:]:
            branch = branch.get(step) if isinstance(branch, dict) else None
    return branch if isinstance(branch, dict) else {}


def _give_arrays_items(schema: Any) -> None:
    """OpenAI refuses the schema of an array that says nothing of its items."""
    if isinstance(schema, list):
        for part in schema:
            _give_arrays_items(part)
    elif isinstance(schema, dict):
        kind = schema.get("type")
        if kind == "array" or (isinstance(kind, list) and "array" in kind):
            schema.setdefault("items", {})
        _give_arrays_items([schema[key] for key in _SUBSCHEMAS if key in schema])
        _give_arrays_items([list(schema[key].values()) for key in _SCHEMA_MAPS if isinstance(schema.get(key), dict)])
