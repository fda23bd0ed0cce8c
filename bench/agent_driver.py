"""The agent as `bench.peers` runs it: its default settings, and the store on."""

from abreast import Agent
from bench.peers.drivers import dispatcher


def agent(url, setting, stream):
    runner = Agent("openai-chat:mock", dispatcher(), base_url=url, store="runs.db")

    async def converse():
        run = await runner.run("Go.")
        if run.status != "done":
            raise RuntimeError(run.explanation)

    return lambda: converse
