"""Calls to the benchmark's tools, and the outcome of running them one by one."""

from abreast.testing import Use
from bench.peers.tools import FILES

OLD = "old text"


def read(name: str, ms: int = 300) -> Use:
    return Use("read_file", {"path": f"{FILES}/{name}", "ms": ms})


def write(name: str, ms: int = 300) -> Use:
    return Use("write_file", {"path": f"{FILES}/{name}", "content": f"new {name}", "ms": ms})


def lookup(query: str, ms: int, delay: float = 0.0) -> Use:
    return Use("web_search", {"query": query, "ms": ms}, delay=delay)


def publish(ms: int = 300) -> Use:
    return Use("publish", {"ms": ms})


def noop(number: int, size: int = 0) -> Use:
    return Use("noop", {"number": number, "size": size})


INTERLEAVED = [read("a"), write("x"), read("b"), read("c"), write("y"), read("d"), read("x")]
INTERLEAVED_PATH = 0.6
"""Seconds: the write of x, then its read."""


def paths_in(calls: list[Use]) -> set[str]:
    return {call.arguments["path"] for call in calls if "path" in call.arguments}


def one_by_one(calls: list[Use]) -> tuple[list[str], dict[str, str]]:
    """What each result must hold, and each file at the end."""
    files, results = dict.fromkeys(paths_in(calls), OLD), []
    for call in calls:
        match call.name, call.arguments:
            case "read_file", {"path": path}:
                results.append(files[path])
            case "write_file", {"path": path, "content": content}:
                files[path] = content
                results.append("written")
            case "web_search", {"query": query}:
                results.append(f"found {query}")
            case "noop", {"number": number}:
                results.append(f"{number};")
            case _:
                results.append("published")
    return results, files
