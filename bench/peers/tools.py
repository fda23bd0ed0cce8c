"""The tools that every runtime gets. Hermes plans by tool name, so they are named after its own."""

import asyncio
import time
from pathlib import Path

FILES = Path("files")
marks: list[tuple[str, float, float]] = []
"""`start` or `end`, then the wall clock and this process's CPU clock."""
blocking = False
"""Hermes runs tools on threads, with no event loop."""


def _mark(kind: str) -> None:
    marks.append((kind, time.perf_counter(), time.process_time()))


async def _take(ms: float) -> None:
    if blocking:
        time.sleep(ms / 1000)
    else:
        await asyncio.sleep(ms / 1000)


async def read_file(path: str, ms: int) -> str:
    """Read a file."""
    _mark("start")
    text = Path(path).read_text()
    await _take(ms)
    _mark("end")
    return text


async def write_file(path: str, content: str, ms: int) -> str:
    """Write a file."""
    _mark("start")
    await _take(ms)
    Path(path).write_text(content)
    _mark("end")
    return "written"


async def web_search(query: str, ms: int) -> str:
    """Look something up."""
    _mark("start")
    await _take(ms)
    _mark("end")
    return f"found {query}"


async def publish(ms: int) -> str:
    """Publish the work."""
    _mark("start")
    await _take(ms)
    _mark("end")
    return "published"


async def noop(number: int, size: int) -> str:
    """Answer at once."""
    _mark("start")
    return f"{number};".ljust(size, ".")


TOOLS = [read_file, write_file, web_search, publish, noop]
WRITERS = [write_file, publish]
EFFECTS = {
    "read_file": {"reads": "file:{path}"},
    "write_file": {"writes": "file:{path}"},
    "web_search": {"reads": "web"},
    "noop": {"reads": "numbers/{number}"},
}
"""`publish` declares nothing, so it is a barrier."""


def schema(function) -> dict:
    hints = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
    properties = {name: {"type": "string" if kind is str else "integer"} for name, kind in hints.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": function.__name__, "description": function.__doc__, "parameters": parameters}
