"""Entries for the servers under test, and short ways to call them. The benchmark uses these too."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from abreast import Call

HERE = Path(__file__).parent


class Log:
    """What desk.py and rough.py have been asked."""

    def __init__(self, folder):
        self.path = Path(folder) / "desk.log"
        self.path.touch()

    def entry(self, program, *arguments, env=None, **settings):
        env = {"DESK_LOG": str(self.path), **(env or {})}
        return {"command": sys.executable, "args": [str(HERE / f"{program}.py"), *arguments], "env": env, **settings}

    def rows(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def count(self, event):
        return sum(row["event"] == event for row in self.rows())

    def alive(self):
        return {row["pid"] for row in self.rows() if is_running(row["pid"])}

    async def shows(self, event, count=1):
        await until(lambda: self.count(event) >= count)


def is_running(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")  # In a container with no init, a dead orphan is never reaped.
        return sys.platform != "linux" or not stat.read_text().rpartition(") ")[2].startswith("Z")
    except ProcessLookupError, FileNotFoundError:
        return False


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def entries(*calls):
    """The arguments of a `tool_call`, from names, (name, arguments) pairs and whole entries."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in calls]
    return {"calls": [pair if isinstance(pair, dict) else {"name": pair[0], "arguments": pair[1]} for pair in pairs]}


def batch(*calls):
    return [Call("call_1", "tool_call", entries(*calls))]


def statuses(turn):
    return [result.status for result in turn.results]


def reference_servers(repository):
    """Entries for the four reference servers, or None if they are not installed."""
    home = Path(os.environ.get("MCP_TEST_SERVERS", "/nonexistent"))
    node, python = home / "node/node_modules/.bin", home / "python/bin"
    git = {"PATH": f"{home / 'git/bin'}{os.pathsep}${{PATH}}"}
    servers = {
        "fs": {"command": str(node / "mcp-server-filesystem"), "args": [str(repository)]},
        "git": {"command": str(python / "mcp-server-git"), "args": ["--repository", str(repository)], "env": git},
        "time": {"command": str(python / "mcp-server-time"), "args": ["--local-timezone", "UTC"]},
        "everything": {"command": str(node / "mcp-server-everything"), "args": ["stdio"]},
    }
    return servers if all(os.path.exists(entry["command"]) for entry in servers.values()) else None


def make_repository(folder):
    subprocess.run(["git", "init", "-q", str(folder)], check=True)
    (folder / "a.txt").write_text("alpha\n")
    (folder / "b.txt").write_text("beta\n")
    return folder


def errand(repository):
    """Read two files, check git, file a ticket."""
    return [
        ("mcp__fs__read_text_file", {"path": str(repository / "a.txt")}),
        ("mcp__fs__read_text_file", {"path": str(repository / "b.txt")}),
        ("mcp__git__git_status", {"repo_path": str(repository)}),
        ("mcp__desk__file_ticket", {"title": "Two files are untracked"}),
    ]
