import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from abreast.fanout import Caps, Fanout
from abreast.testing import ScriptedModel
from tests.fanout import postgres
from tests.fanout.support import PROMPT, TOOLS_FILE, Shop, model_at


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs PostgreSQL")
    with postgres.server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    import psycopg

    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS public, dbos CASCADE; CREATE SCHEMA public")
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return str(tmp_path / "jobs.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
async def skip_ahead(monkeypatch):
    """Moves the event loop's clock on by some seconds, from any thread."""
    loop, skipped = asyncio.get_running_loop(), [0]
    real = loop.time
    monkeypatch.setattr(loop, "time", lambda: real() + sum(skipped))
    return lambda seconds: loop.call_soon_threadsafe(skipped.append, seconds)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def fan(stack, shop, tmp_path):
    """Makes a `Fanout` on a scripted model, which it carries as `server`."""

    def make(script, *, store=tmp_path / "jobs.db", tools=shop.tools, ceilings=(), lease=100, model=None, **caps):
        server = stack.enter_context(ScriptedModel(script))
        model = model_at(server, **model or {})
        fanout = Fanout(model, tools, Caps(**caps), store=store, ceilings=ceilings, lease=lease)
        fanout.server = server
        return fanout

    return make


class Commands:
    def __init__(self, folder, stack):
        self.folder = folder
        self.store = str(folder / "jobs.db")
        self.env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        self._stack = stack
        (folder / "shop.py").write_text(TOOLS_FILE)

    def start(self, *args, **env):
        command = [sys.executable, "-m", "abreast", *map(str, args), "--store", self.store]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, cwd=self.folder, env=self.env | env, text=True, **pipes)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, *args, status=0, **env):
        process = self.start(*args, **env)
        out, err = process.communicate(timeout=200)
        assert process.returncode == status, err
        assert "Traceback" not in err
        assert "Unexpected" not in err
        return out, err

    def json(self, *args, status=0):
        return json.loads(self.run(*args, "--json", status=status)[0])

    def launch(self, server, count):
        """The arguments that start a job of this many orders."""
        (self.folder / "items.csv").write_text("id\n" + "".join(f"{n:03}\n" for n in range(1, count + 1)))
        model = "--model", "openai-chat:scripted", "--base-url", server.url
        return "fanout", "items.csv", "--prompt", PROMPT, *model, "--tools", "shop.py"

    def refunds(self):
        log = self.folder / "refunds.log"
        return log.read_text().split() if log.exists() else []


@pytest.fixture
def commands(tmp_path, stack):
    return Commands(tmp_path, stack)
