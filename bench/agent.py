"""The whole loop, with the store on, beside the five peers.

The agent always streams. Each peer runs with whole responses, which costs it less than streaming would.
"""

import argparse
import tempfile
import time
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

OURS = "abreast"
DRIVER = "bench.agent_driver:agent"

TARGETS = {
    "Launch to first request": 1.0,
    "CPU for a 10-call turn and the closing reply": 1 / 2,
    "CPU for a 1,000-call turn and the closing reply": 1 / 5,
    "CPU for the 300th turn, with 2 MB of history": 1 / 10,
}
"""As shares of the best peer's figure."""

Measure = tuple[float, str]
"""Milliseconds, and what was wrong with the outcome."""


def launch(peer: Peer, setting: str) -> Measure:
    played = peer.play([], setting, warm=False)
    return (played.requests[0] - peer.launched) * 1000, played.wrong


def width(peer: Peer, setting: str, calls: int, repeats: int) -> Measure:
    plays = [peer.play([[noop(number) for number in range(calls)]], setting) for _ in range(repeats)]
    return median(played.cpu for played in plays) * 1000, max(played.wrong for played in plays)


def depth(peer: Peer, setting: str) -> Measure:
    """Three results of 2 KB a turn. The median of the nine turns around the 300th, or of the last that it reached."""
    played = peer.play([[noop(3 * turn + number, 2048) for number in range(3)] for turn in range(305)], setting)
    clocks = [cpu for _, _, cpu in played.marks[::3]][-10:]
    wrong = played.wrong and f"after {len(played.marks) // 3} turns, {played.wrong[:70]}"
    return median(after - before for before, after in pairwise(clocks)) * 1000, wrong


def measure(name: str, deep: bool) -> list[Measure]:
    setting = "safe" if name == "hermes" else "default"  # By default it sleeps for a second between calls.
    driver = DRIVER if name == OURS else name
    launches = []
    for _ in range(2):
        with Peer(driver) as peer:
            launches.append(launch(peer, setting))
    with Peer(driver) as peer:
        launches.append(launch(peer, setting))
        found = [sorted(launches)[1], width(peer, setting, 10, 31), width(peer, setting, 1000, 3)]
        return [*found, depth(peer, setting)] if deep else found


def compare(peers: list[str], deep: list[str]) -> None:
    found = {name: measure(name, name == OURS or name in deep) for name in [OURS, *peers]}
    for row, (title, share) in enumerate(TARGETS.items()):
        heading(title)
        theirs = {name: found[name][row] for name in peers if row < len(found[name])}
        for name, (value, wrong) in theirs.items():
            figure(name, value, "ms", wrong=wrong)
        best = min((value for value, wrong in theirs.values() if not wrong), default=None)
        value, wrong = found[OURS][row]
        figure(OURS, value, "ms", at_most=best and best * share, wrong=wrong)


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


def six_facts(first_token: float) -> None:
    """What batching is worth. The script decides it here: `abreast probe` measures whether a model does it."""
    facts = [lookup(f"fact {number}", 100) for number in range(6)]
    with Peer(DRIVER) as peer:
        together = peer.play([facts], first_token=first_token)
        apart = peer.play([[fact] for fact in facts], first_token=first_token)
    heading(f"Six facts of 100 ms each and the answer, at {first_token:g} s to first token")
    figure("In one turn", together.wall, "s", wrong=together.wrong)
    figure("In six turns", apart.wall, "s", wrong=apart.wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "long", "facts"], help="peers, long or facts")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--deep", nargs="*", choices=PEERS, default=PEERS, help="the peers that play 300 turns")
    options = parser.parse_args()
    if "peers" in options.parts:
        compare(options.peers, options.deep)
    if "long" in options.parts:
        long_run()
    if "facts" in options.parts:
        six_facts(1.5)
        six_facts(4.0)
    save("agent")


if __name__ == "__main__":
    main()
