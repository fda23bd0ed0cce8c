import asyncio
import json

from abreast import tool


def wire_call(number, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": text}}


def reply(*calls):
    """An OpenAI Chat assistant message, from (name, arguments) pairs."""
    return {"role": "assistant", "content": None, "tool_calls": [wire_call(n, *call) for n, call in enumerate(calls)]}


def chunk(delta, finish=None):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call_chunk(number, name, arguments):
    return chunk({"tool_calls": [{"index": number, **wire_call(number, name, arguments)}]})


async def stream(*calls, gap=1, finish="tool_calls"):
    """Each call comes after a gap, and so does the end. `finish` may be an exception to raise."""
    for number, call in enumerate(calls):
        await asyncio.sleep(gap)
        yield call_chunk(number, *call)
    await asyncio.sleep(gap)
    if isinstance(finish, Exception):
        raise finish
    yield chunk({}, finish)


def statuses(turn):
    return [result.status for result in turn.results]


def spans(turn):
    return [(round(result.started, 6), round(result.finished, 6)) for result in turn.results]


class Shop:
    """Tools that take `seconds`, over a little state."""

    def __init__(self):
        self.orders = {}
        self.ran = []

    async def _work(self, name, seconds, fail):
        self.ran.append(name)
        await asyncio.sleep(seconds)
        if fail:
            raise RuntimeError("no luck")

    @tool(reads="orders/{id}")
    async def get(self, id: int | str, seconds: float = 1, fail: bool = False):
        await self._work(f"get {id}", seconds, fail)
        return self.orders.get(str(id), 0)

    @tool(writes="orders/{id}")
    async def add(self, id: int | str, seconds: float = 1, fail: bool = False):
        before = self.orders.get(str(id), 0)
        await self._work(f"add {id}", seconds, fail)
        self.orders[str(id)] = before + 1
        return before + 1

    @tool(read_only=True)
    async def total(self, seconds: float = 1):
        await self._work("total", seconds, False)
        return sum(self.orders.values())

    @tool
    async def anything(self, seconds: float = 1, fail: bool = False):
        await self._work("anything", seconds, fail)
        return "done"

    @property
    def tools(self):
        return [self.get, self.add, self.total, self.anything]
