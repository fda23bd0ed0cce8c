"""The catalog of tools and queries in the outside data."""

import json
import zlib

from abreast import Tool


def _rows(shared, name):
    return [json.loads(line) for line in (shared / "corpus/catalog" / name).read_text("utf-8").splitlines()]


def catalog_tools(shared, copies=1):
    rows = _rows(shared, "tools.jsonl")
    prefixes = ["", *(f"mcp__s{number}__" for number in range(1, copies))]
    return [Tool(p + row["name"], row["description"], row["parameters"], dict) for p in prefixes for row in rows]


def catalog_queries(shared):
    """The half that the ranking was tuned on, and the held-out half. No tool is the answer in both."""
    rows = _rows(shared, "queries.jsonl")
    return [[row for row in rows if zlib.crc32(row["tool"].encode()) % 2 == half] for half in (0, 1)]


def fresh_queries(shared):
    """Requests for several calls of one tool. They came from another file, and nothing was tuned on them."""
    rows = _rows(shared, "parallel.jsonl")
    names = {row["name"] for row in _rows(shared, "tools.jsonl")}
    wanted = [{call["name"] for call in row["expected_calls"]} for row in rows]
    return [
        {"query": r["query"], "tool": min(w)} for r, w in zip(rows, wanted, strict=True) if len(w) == 1 and w <= names
    ]


def hit_rate(index, queries):
    return sum(any(tool.name == row["tool"] for tool in index.search(row["query"])) for row in queries) / len(queries)
