"""`tool_search` and `tool_call`: the way to deferred tools, batches and chains."""

from collections.abc import Callable, Sequence
from typing import Any

from abreast.core.calls import Call
from abreast.core.errors import ToolError
from abreast.core.tools import Tool
from abreast.dispatch.guidance import described
from abreast.dispatch.outputs import as_json

TOOL_SEARCH = "tool_search"
TOOL_CALL = "tool_call"

MAX_QUERIES = 16
MAX_MATCHES = 20

_SEARCH_HELP = """\
Find tools that are not listed here, by name or by what they do. Give all your queries at once. \
Returns schemas that are ready for tool_call."""

_CALL_HELP = """\
Call several tools at once, whether listed here or found by tool_search. They take effect in order. \
A read can use an earlier entry's JSON result, which saves a turn: $from is that entry's index, path is JMESPath, \
and for_each repeats an entry over a list (its result is then the list of results). Example:
[{"name":"get_customer","arguments":{"id":"c1"}},
{"name":"get_plan","arguments":{"id":{"$from":0,"path":"plan.id"}}},
{"name":"get_order","for_each":{"$from":0,"path":"orders"},"arguments":{"id":{"$item":"order_id"}}}]
{"$item":"@"} is the whole item."""


def search_tool(search: Callable[[str, int], Sequence[Tool]]) -> Tool:
    def tool_search(query: str | list[str], limit: int = 5) -> str:
        queries = [query] if isinstance(query, str) else query
        found = {text: search(text, limit) for text in queries}
        # Best matches first, so that if the budget cuts the list, every query keeps its best.
        ranked = {tools[rank].name: tools[rank] for rank in range(limit) for tools in found.values() if tools[rank:]}
        lines = [f"{as_json(text)}: {', '.join(t.name for t in tools) or 'no match'}" for text, tools in found.items()]
        lines += [
            as_json({"name": t.name, "description": described(t), "parameters": t.parameters}) for t in ranked.values()
        ]
        return "\n".join(lines)

    queries = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": MAX_QUERIES}
    properties = {
        "query": {"anyOf": [{"type": "string"}, queries]},
        "limit": {
            "type": "integer",
            "minimum": 1,
            "maximum": MAX_MATCHES,
            "description": "Per query; 5 if unset.",
        },
    }
    parameters = {"properties": properties, "required": ["query"], "additionalProperties": False}
    return Tool(TOOL_SEARCH, _SEARCH_HELP, parameters, tool_search, reads=())


def call_tool(max_batch: int) -> Tool:
    def tool_call(**arguments: Any) -> str:
        raise ToolError(f"{TOOL_CALL} cannot be called from inside {TOOL_CALL}.")

    anything = {"type": "object", "additionalProperties": True}
    entry = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": anything, "for_each": anything},
        "required": ["name", "arguments"],
    }
    calls = {"type": "array", "items": entry, "minItems": 1, "maxItems": max_batch}
    return Tool(TOOL_CALL, _CALL_HELP, {"properties": {"calls": calls}, "required": ["calls"]}, tool_call, reads=())


def entries_of(batch: Call, max_batch: int) -> list[dict[str, Any]]:
    """The entries of a `tool_call`. Raises `ToolError` if any part of it is malformed."""
    shape = 'Give {"calls": [{"name": ..., "arguments": {...}}, ...]}'
    entries = batch.arguments.get("calls")
    if not isinstance(entries, list) or not entries or len(batch.arguments) > 1:
        raise ToolError(f"{TOOL_CALL} takes just calls, a list of at least one entry. {shape}")
    if len(entries) > max_batch:
        raise ToolError(f"the batch has {len(entries)} entries, and the limit is {max_batch}. Split it")
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str) or not entry["name"]:
            raise ToolError(f"entry {index} has no name, so none of the batch ran. {shape}")
        if entry["name"] == TOOL_CALL:
            raise ToolError(f"entry {index} is itself a {TOOL_CALL}, so none of the batch ran. Give one flat list")
        if not isinstance(entry.get("arguments", {}), dict):
            raise ToolError(f"the arguments of entry {index} are not an object, so none of the batch ran. {shape}")
        if stray := entry.keys() - {"name", "arguments", "for_each"}:
            raise ToolError(f"entry {index} has the unknown key {min(stray)!r}, so none of the batch ran. {shape}")
    return entries
