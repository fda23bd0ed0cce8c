"""Forks a run for each line on standard input, and kills it with SIGKILL after the delay that the line gives.

It is a process of its own, so that it forks with the SDK loaded and none of the test server's threads.
"""

import asyncio
import gc
import json
import os
import select
import signal
import sys
import time
import traceback

from abreast import Agent, Dispatcher, tool
from abreast.agent import Model, Store
from abreast.core.events import CallFinished


def note(ledger, line):
    with open(ledger, "a") as file:
        file.write(line + "\n")


def tools(ledger):
    @tool(reads="keys/{key}")
    async def get(key: str) -> str:
        await asyncio.sleep(0.002)
        return f"read {key} in {os.getpid()}"

    @tool(writes="keys/{key}")
    async def put(key: str, name: str) -> str:
        await asyncio.sleep(0.001)
        note(ledger, f"wrote {name}")
        await asyncio.sleep(0.002)
        return f"wrote {name}"

    @tool
    def publish(name: str) -> str:
        note(ledger, f"wrote {name}")
        return f"wrote {name}"

    return [get, put, publish]


def sit(model, folder, ready):
    """Start the folder's run or resume it."""

    def listener(event):
        if isinstance(event, CallFinished) and event.result.status == "ok" and not event.call.effects.safe:
            note(f"{folder}/ledger", f"finished {event.call.arguments['name']}")

    store = Store(f"{folder}/runs.db")
    agent = Agent(model, Dispatcher(tools(f"{folder}/ledger")), store=store)
    os.write(ready, b".")
    if runs := store.runs():
        agent.resume_sync(runs[0].id, on_event=listener)
    else:
        agent.run_sync("Go", on_event=listener)


def fork(model, folder, delay):
    """Returns the child's exit code, and the seconds that it ran."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            sit(model, folder, writer)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    os.read(reader, 1)
    began = time.monotonic()
    if not select.select([reader], [], [], delay)[0]:
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reader)
    return code, time.monotonic() - began


def main(url, format):
    # One client, made here and never used here, spares each child the cost of making its own.
    own = Model(f"{format}:m", base_url=url)
    own.listing  # noqa: B018
    model = Model(own.spec, client=own.provider.connect())
    warm_up(own)
    gc.freeze()
    for line in sys.stdin:
        print(json.dumps(fork(model, *json.loads(line))), flush=True)


def warm_up(model):
    """The SDKs import much on their first request."""
    asyncio.run(Agent(model, tools(os.devnull)).run("Warm up"))


if __name__ == "__main__":
    main(*sys.argv[1:])
