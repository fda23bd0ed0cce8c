"""The whole loop, with the store on, beside the five peers.

The agent always streams. The peers get whole responses, which cost them less, unless --stream is given.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from abreast import Agent, tool
from abreast.agent import Model
from abreast.agent.events import Compacted, TurnEnded
from abreast.testing import ScriptedModel, Use
from bench.harness import figure, heading, save
from bench.peers.peer import PEERS, Peer
from bench.peers.workloads import lookup, noop

PARTS = ["wide", "deep", "launch", "long", "facts"]
DEPTH = 300
OURS = "abreast"
DRIVER = "bench.agent_driver:agent"

Measure = tuple[float, str]
"""Milliseconds, and what was wrong with the outcome."""


def peer_for(name: str) -> Peer:
    return Peer(DRIVER if name == OURS else name)


def setting_for(peer: Peer) -> str:
    return "safe" if peer.name == "hermes" else "default"  # By default it sleeps for a second between calls.


def launch(name: str) -> Measure:
    with peer_for(name) as peer:
        played = peer.play([], setting_for(peer), warm=False)
    return (played.requests[0] - peer.launched) * 1000, played.wrong


def width(peer: Peer, calls: int, stream: bool) -> Measure:
    played = peer.play([[noop(number) for number in range(calls)]], setting_for(peer), stream=stream)
    return played.cpu * 1000, played.wrong


def depth(name: str, stream: bool) -> Measure:
    """Three results of 2 KB a turn. The median of the nine turns around the 300th, or of the last that it reached."""
    turns = [[noop(3 * turn + number, 2048) for number in range(3)] for turn in range(DEPTH + 5)]
    with peer_for(name) as peer:
        played = peer.play(turns, setting_for(peer), stream=stream)
    clocks = [cpu for _, _, cpu in played.marks[::3]][-10:]
    wrong = played.wrong and f"after {len(played.marks) // 3} turns, {played.wrong[:70]}"
    return median(after - before for before, after in pairwise(clocks)) * 1000, wrong


def contest(title: str, share: float, names: list[str], rounds: int, measure: Callable[[str], Measure]) -> None:
    """They take turns, so that a change in the machine's load falls on all. The target is a share of the best's."""
    heading(title)
    table = [{name: measure(name) for name in [*names, OURS]} for _ in range(rounds)]
    right = []
    for name in table[0]:
        values, wrongs = zip(*(row[name] for row in table), strict=True)
        target = min(right) * share if name == OURS and right else None
        figure(name, median(values), "ms", at_most=target, wrong=max(wrongs))
        right += [] if any(wrongs) else [median(values)]


def wide(names: list[str], stream: bool) -> None:
    with ExitStack() as stack:
        peers = {name: stack.enter_context(peer_for(name)) for name in [*names, OURS]}
        for calls, share, rounds in ((10, 1 / 2, 41), (1000, 1 / 5, 3)):
            title = f"CPU for a {calls:,}-call turn and the closing reply"
            contest(title, share, names, rounds, lambda name, calls=calls: width(peers[name], calls, stream))


def deep(names: list[str], stream: bool) -> None:
    """Two play at once, since getting there takes a peer up to minutes, and only its own CPU time counts."""
    with ThreadPoolExecutor(2) as pool:
        plays = {name: pool.submit(depth, name, stream) for name in [OURS, *reversed(names)]}  # Hermes takes longest.
    contest("CPU for the 300th turn, with 2 MB of history", 1 / 10, names, 1, lambda name: plays[name].result())


def long_run(turns: int = 3000) -> None:
    """A real window, since no model takes the 20 MB that these turns add up to."""

    @tool(reads="pages/{number}")
    async def page(number: int) -> str:
        return f"{number};".ljust(2048, ".")

    numbers = iter(range(turns))
    clocks, compactions = [], []

    def script(request):
        if not request.tools:
            return "Notes on the pages so far."
        number = next(numbers, None)
        return "Done." if number is None else [Use("page", {"number": 3 * number + offset}) for offset in range(3)]

    def listen(event):
        if isinstance(event, TurnEnded):
            clocks.append(time.thread_time())  # The server has threads of its own.
        elif isinstance(event, Compacted):
            compactions.append(event)

    with ScriptedModel(script, record=False) as server, tempfile.TemporaryDirectory() as folder:
        model = Model("openai-chat:mock", base_url=server.url, context_window=128_000)
        run = Agent(model, [page], store=Path(folder) / "runs.db").run_sync("Go.", on_event=listen)
    wrong = "" if (run.status, run.call_count, run.failures) == ("done", 3 * turns, []) else run.explanation
    third = turns // 3
    first, last = clocks[third] - clocks[0], clocks[turns] - clocks[turns - third]
    heading(f"{turns:,} turns in a window of 128,000 tokens, compacted {len(compactions)} times")
    figure(f"CPU a turn, the first {third:,}", first / third * 1000, "ms")
    figure(f"CPU a turn, the last {third:,}", last / third * 1000, "ms")
    figure("The last against the first", last / first, "x", at_most=1.25, wrong=wrong)


def six_facts() -> None:
    """What batching is worth. The script decides it here: `abreast probe` measures whether a model does it."""
    facts = [lookup(f"fact {number}", 100) for number in range(6)]
    plans = {"In one turn": [facts], "In six turns": [[fact] for fact in facts]}
    first_tokens = (1.5, 4.0)

    def play(turns, first_token):
        with Peer(DRIVER) as peer:
            return peer.play(turns, first_token=first_token)

    with ThreadPoolExecutor(4) as pool:  # They do little but wait.
        plays = {(name, wait): pool.submit(play, plans[name], wait) for wait in first_tokens for name in plans}
    for wait in first_tokens:
        heading(f"Six facts of 100 ms each and the answer, at {wait:g} s to first token")
        for name in plans:
            played = plays[name, wait].result()
            figure(name, played.wall, "s", wrong=played.wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--stream", action="store_true", help="have the peers stream too")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{min(unknown)} is not one of {', '.join(PARTS)}")
    if "wide" in options.parts:
        wide(options.peers, options.stream)
    if "deep" in options.parts:
        deep(options.peers, options.stream)
    if "launch" in options.parts:
        contest("Launch to first request", 1, options.peers, 5, launch)
    if "long" in options.parts:
        long_run()
    if "facts" in options.parts:
        six_facts()
    save("agent")


if __name__ == "__main__":
    main()
