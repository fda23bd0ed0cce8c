"""A few tools that remember what was done to them, and an agent that uses them."""

import asyncio
from contextlib import contextmanager

from abreast import Agent, Dispatcher, ToolError, tool
from abreast.agent import Model
from abreast.testing import ScriptedModel, Use


class Desk:
    def __init__(self):
        self.reads, self.writes = [], []
        self.hanging = asyncio.Event()

    @tool(reads="keys/{key}")
    async def get(self, key: str, size: int = 0) -> str:
        """Read a key."""
        self.reads.append(key)
        return f"value of {key}".ljust(size, ".")

    @tool(writes="keys/{key}")
    async def put(self, key: str) -> str:
        """Write a key."""
        if key == "bad":
            raise ToolError("no such key")
        self.writes.append(key)
        if key == "hang":
            self.hanging.set()
            await asyncio.Event().wait()
        return f"wrote {key}"

    def dispatcher(self, **settings):
        return Dispatcher([self.get, self.put], **settings)


def get(key, **more):
    return Use("get", {"key": key, **more})


def put(key):
    return Use("put", {"key": key})


@contextmanager
def serving(script, format="openai-chat", *, name="m", window=None, model=None, **settings):
    """Gives the agent, the strict server and the desk. No request may break a provider's rules."""
    desk = Desk()
    with ScriptedModel(script, context_window=window) as server:
        served = Model(f"{format}:{name}", base_url=server.url, **(model or {}))
        yield Agent(served, desk.dispatcher(), **settings), server, desk
    assert server.refusals == []
