"""A workspace behind a real dispatcher, and shorthand for calls to it."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from abreast import Call, Dispatcher, workspace

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process table")

# It leaves its session, its parent, its environment and its output behind.
DAEMON = "(setsid env -i sh -c 'echo $$ > pid; exec sleep 600' >/dev/null 2>&1 &)"


class Desk:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.configure()

    def configure(self, allow="all", dispatcher=None, **options):
        self.workspace = workspace(self.folder, allow=allow, **options)
        self.dispatcher = Dispatcher(self.workspace, **dispatcher or {})

    def __truediv__(self, name):
        return self.folder / name

    def files(self, contents=None, **more):
        for name, content in ((contents or {}) | more).items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def start(self, *calls, conversation="chat", **options):
        return self.dispatcher.start(numbered(calls), conversation=conversation, **options)

    async def run(self, *calls, **options):
        return (await self.start(*calls, **options)).results

    async def one(self, call, **options):
        return (await self.run(call, **options))[0]

    async def statuses(self, *calls, **options):
        return [result.status for result in await self.run(*calls, **options)]

    async def pid_in(self, name):
        """Wait for a command to write a process id to the file."""
        await until(lambda: (self / name).exists() and (self / name).read_text().endswith("\n"))
        return int((self / name).read_text())


def numbered(calls):
    return [Call(f"c{number}", name, arguments) for number, (name, arguments) in enumerate(calls)]


def read(path, **more):
    return "read_file", {"path": path, **more}


def write(path, content, **more):
    return "write_file", {"path": path, "content": content, **more}


def patch(path, old, new, **more):
    return "patch", {"path": path, "old_string": old, "new_string": new, **more}


def search(pattern, **more):
    return "search_files", {"pattern": pattern, **more}


def sh(command, **more):
    return "terminal", {"command": command, **more}


def process(action, **more):
    return "process", {"action": action, **more}


def alive(pid):
    """A zombie is not alive, and in a container nothing may ever reap it."""
    try:
        os.kill(pid, 0)
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except ProcessLookupError, FileNotFoundError:
        return False


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
