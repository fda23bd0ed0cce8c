"""One turn's dispatch, beside five other runtimes: time against the critical path, CPU, and import time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import mean, median
from typing import NamedTuple

from abreast import Dispatcher, tool
from abreast.testing import Use, response
from bench.harness import figure, heading, save, timed
from bench.peers.peer import FRAMEWORKS, PEERS, Peer, Played, import_time
from bench.peers.workloads import INTERLEAVED, INTERLEAVED_PATH, lookup, noop, publish, read, write

REPEATS = 3


class Workload(NamedTuple):
    calls: list[Use]
    critical_path: float
    stream: bool = False


def lookups(delay: float) -> list[Use]:
    return [lookup(f"fact {ms}", ms, delay) for ms in (400, 1900, 600)]


WORKLOADS = {
    "Three lookups of 0.4, 1.9 and 0.6 s": Workload(lookups(0.0), 1.9),
    "The same, streamed at 0.4 s a call": Workload(lookups(0.4), 0.8 + 1.9, stream=True),
    "Four reads and a trailing barrier": Workload([*map(read, "abcd"), publish()], 0.6),
    "Six reads": Workload([*map(read, "abcdef")], 0.3),
    "A write, then its read": Workload([write("x"), read("x")], 0.6),
    "Interleaved reads and writes": Workload(INTERLEAVED, INTERLEAVED_PATH),
}
IMPORTS = {
    "pydantic-ai": "from pydantic_ai import Agent",
    "openai-agents": "from agents import Agent",
    "langchain": "from langchain.agents import create_agent",
    "strands": "from strands import Agent",
    "hermes": "from run_agent import AIAgent",
}


def play_all(peer: Peer, settings: tuple[str, ...] = ("default", "safe")) -> dict[tuple[str, str], Played]:
    return {
        (title, setting): peer.play([workload.calls], setting, stream=workload.stream)
        for title, workload in WORKLOADS.items()
        for setting in settings
    }


def waiting(peers: dict[str, Peer]) -> None:
    ours = play_all(peers["abreast"], ("default",))
    # These turns are nearly all sleep, so three peers at a time barely hold each other up.
    with ThreadPoolExecutor(3) as pool:
        theirs = dict(zip(PEERS, pool.map(play_all, [peers[name] for name in PEERS]), strict=True))
    for title, workload in WORKLOADS.items():
        limit, played = workload.critical_path * 1000, ours[title, "default"]
        heading(f"{title}: from one request to the next (critical path {limit:,.0f} ms)")
        figure("abreast", played.between_requests * 1000, "ms", at_most=limit * 1.03, wrong=played.wrong)
        figure("abreast, from first start to last end", played.tool_span * 1000, "ms", wrong=played.wrong)
        for name in PEERS:
            for setting in ("default", "safe"):
                other = theirs[name][title, setting]
                figure(f"{name}, {setting}", other.between_requests * 1000, "ms", wrong=other.wrong)
    heading("The interleaved turn: speed against each framework's safe setting")
    title = "Interleaved reads and writes"
    for name in FRAMEWORKS:
        safe, played = theirs[name][title, "safe"], ours[title, "default"]
        figure(name, safe.between_requests / played.between_requests, "x", at_least=2, wrong=safe.wrong or played.wrong)


def cpu(peers: dict[str, Peer]) -> None:
    heading("CPU for a conversation with one turn of 1,000 no-op calls, HTTP and SDK included")
    turn = [noop(number) for number in range(1000)]
    rounds = [
        {name: peer.play([turn], "default") for name, peer in peers.items() if name != "hermes"} for _ in range(REPEATS)
    ]
    for played in rounds:
        played["hermes"] = peers["hermes"].play([turn], "safe")  # By default it would sleep a second a call.
    whole = {name: median(played[name].cpu for played in rounds) * 1000 for name in peers}
    wrong = {name: max(played[name].wrong for played in rounds) for name in peers}
    for name in peers:
        figure(name, whole[name], "ms", wrong=wrong[name])
    heading("Dispatch CPU for those calls: abreast's measured directly, a peer's as its whole less the bare SDK's")
    ours = median(played["abreast"].dispatch_cpu for played in rounds) * 1000
    figure("abreast", ours, "ms", wrong=wrong["abreast"])
    for name in PEERS:
        figure(name, whole[name] - whole["bare-sdk"], "ms", wrong=wrong[name])
    best = min(whole[name] for name in PEERS) - whole["bare-sdk"]
    figure("abreast over the best peer", ours / best, "x", at_most=0.2, wrong=wrong["abreast"])


async def growth() -> None:
    heading("Dispatch CPU for 10,000 writes against 1,000")
    written: list[int] = []

    @tool(writes="rows/{row}")
    async def put(row: int, number: int) -> str:
        written.append(number)
        return "ok"

    dispatcher = Dispatcher([put])
    for title, spread in (("one resource", 0), ("different resources", 1)):
        costs, wrong = {}, ""
        for count in (1000, 10_000):
            reply = response("openai-chat", [Use("put", {"row": n * spread, "number": n}) for n in range(count)])
            # The mean over as many calls at each size, so that both pay their share of full garbage collections.
            samples = []
            for _ in range(50_000 // count):
                written.clear()
                with timed() as timing:
                    messages = (await dispatcher.run(reply)).messages
                samples.append(timing.cpu * 1000)
                if (sorted(written) if spread else written) != list(range(count)) or len(messages) != count + 1:
                    wrong = "calls were lost or out of order"
            costs[count] = mean(samples)
            figure(f"{title}, {count:,} calls", costs[count], "ms", wrong=wrong)
        figure(f"{title}, growth", costs[10_000] / costs[1000], "x", at_most=12, wrong=wrong)


def imports() -> None:
    heading("Import time")

    def quickest(name: str, statement: str) -> float:
        return min(import_time(name, statement) for _ in range(2)) * 1000

    theirs = {name: quickest(name, statement) for name, statement in IMPORTS.items()}
    for statement in ("import abreast", "from abreast import Dispatcher, tool"):
        figure(statement, quickest("abreast", statement), "ms", at_most=min(theirs.values()) / 4)
    for name, milliseconds in theirs.items():
        figure(name, milliseconds, "ms")


def main() -> None:
    with ExitStack() as stack:
        peers = {name: stack.enter_context(Peer(name)) for name in ["abreast", "bare-sdk", *PEERS]}
        cpu(peers)
        waiting(peers)
    asyncio.run(growth())
    imports()
    save("dispatch")


if __name__ == "__main__":
    main()
