import json
import os
import select
import subprocess
import sys
import time

import pytest

from abreast.testing import Say, response

COMMAND = [sys.executable, "-m", "abreast"]


class Project:
    """A git repository in which the command runs, with a user's folders of its own."""

    def __init__(self, folder):
        self.outside = folder.resolve()
        self.root = self.outside / "project"
        self.root.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        self.env |= {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("CONFIG", "DATA")}
        self.env |= {"HOME": str(folder), "COLUMNS": "100", "TERM": "xterm"}
        self.write("src/a.py", "a = 1\nb = 2\n")
        self.write("notes.txt", "remember\n")
        self.git("init", "-q")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.git("add", ".")
        self.git("commit", "-qm", "Start")

    def git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.root, env=self.env, text=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def read(self, name):
        return (self.root / name).read_text()

    def turn(self, *uses, format="openai-chat", text=""):
        return self.write("../turn.json", json.dumps(response(format, Say(text, list(uses)))))

    def start(self, *args, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults = {"cwd": self.root, "env": self.env, "encoding": "utf-8", "start_new_session": True, **pipes}
        return subprocess.Popen([*COMMAND, *map(str, args)], **defaults | options)

    def run(self, *args, status=0, input=None, **options):
        with self.start(*args, **options) as process:
            out, err = process.communicate(input, timeout=120)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(args, status, out, err)

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def fails(self, *args, status=1, **options):
        """The one line that the command fails with."""
        done = self.run(*args, status=status, **options)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        assert "Unexpected " not in line or status == 2
        return line

    def gate(self):
        """A command that never ends, and a function that returns once it is running."""
        os.mkfifo(path := self.outside / "gate")
        return f"echo >> ran; echo > {path}; sleep 600", path.read_text


class Terminal:
    """The command on a pseudo-terminal that it controls."""

    def __init__(self, project, *args):
        self.master, slave = os.openpty()
        take_terminal = (
            "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", take_terminal, *COMMAND, *map(str, args)],
            cwd=project.root,
            env=project.env,
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)
        self.seen = b""
        self._matched = 0
        self._deadline = time.monotonic() + 90

    def _read(self):
        assert select.select([self.master], [], [], 60)[0] and time.monotonic() < self._deadline, self.seen.decode()
        try:
            data = os.read(self.master, 65536)
        except OSError:
            return False
        self.seen += data
        return bool(data)

    def expect(self, text):
        while (found := self.seen.find(text.encode(), self._matched)) < 0:
            assert self._read(), self.seen.decode()
        self._matched = found + len(text.encode())

    def type(self, text):
        os.write(self.master, text.encode())

    def wait(self):
        while self._read():
            pass
        return self.process.wait(60)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def terminal(project):
    opened = []

    def open_terminal(*args):
        opened.append(Terminal(project, *args))
        return opened[-1]

    yield open_terminal
    for one in opened:
        one.process.kill()
        one.process.wait()
        os.close(one.master)
