"""A small shop, and scripts for its branches."""

import asyncio
import re
import time

from abreast import ToolError, tool
from abreast.agent import Model, Price
from abreast.testing import Use

PROMPT = "Assess order {id}."
TOOLS_FILE = """
import os
import threading
from pathlib import Path
from abreast import tool

@tool(reads="orders/{id}")
def look(id: str):
    return f"pid {os.getpid()}"

@tool(writes="orders/{id}")
def refund(id: str, amount: float):
    with open(Path(__file__).with_name("refunds.log"), "a") as log:
        log.write(f"{id}\\n")
    if os.environ.get("DIE_AT") == id:
        os.kill(os.getpid(), 9)
    if os.environ.get("HANG_AT") == id:
        threading.Event().wait()
    return "refunded"
"""


class Shop:
    def __init__(self):
        self.written = []
        self.missing = set()
        self.tools = [self.look, self.refund, self.replace, self.credit]

    @tool(reads="orders/{id}")
    def look(self, id: str):
        if id in self.missing:
            raise ToolError(f"no order {id}")
        return f"order {id}"

    @tool(writes="orders/{id}")
    def refund(self, id: str, amount: float = 100):
        if amount == 13:
            raise ToolError("the bank said no")
        self.written.append(("refund", id, amount))

    @tool(writes="orders/{id}")
    def replace(self, id: str):
        self.written.append(("replace", id))

    @tool(writes="orders/{id}")
    def credit(self, id: str, ticket: str, amount: float):
        self.written.append(("credit", id, amount))


def orders(count):
    return [{"id": str(number)} for number in range(1, count + 1)]


def order_of(request):
    return re.search(r"order (\w+)", request.user_texts[0])[1]


def report(status="ok", finding="fine"):
    return Use("report", {"status": status, "coverage": "all", "finding": finding, "confidence": 0.9})


def look_then_report(request):
    return Use("look", {"id": order_of(request)}) if request.turn == 0 else report(finding=request.results[0].text)


def model_at(server, format="openai-chat", **options):
    return Model(f"{format}:scripted", base_url=server.url, **{"price": Price(2, 10)} | options)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found
