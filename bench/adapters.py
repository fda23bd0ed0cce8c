"""Each framework with its adapter, against the same framework alone."""

import random
from statistics import mean

from bench.harness import figure, heading, save
from bench.peers.peer import FRAMEWORKS, Peer
from bench.peers.workloads import INTERLEAVED, INTERLEAVED_PATH, noop

ROUNDS = 100
SETTINGS = ["default", "hook", "abreast"]


def interleaved(peer: Peer) -> None:
    limit = INTERLEAVED_PATH * 1000
    heading(f"{peer.name}: the interleaved turn, from first start to last end (critical path {limit:.0f} ms)")
    default, safe, ours = (peer.play([INTERLEAVED], setting) for setting in ("default", "safe", "abreast"))
    figure("default", default.tool_span * 1000, "ms", wrong=default.wrong)
    figure("safe", safe.tool_span * 1000, "ms", wrong=safe.wrong)
    figure("with abreast", ours.tool_span * 1000, "ms", at_most=limit * 1.05, wrong=ours.wrong)
    figure("speed against safe", safe.tool_span / ours.tool_span, "x", at_least=2, wrong=safe.wrong or ours.wrong)


def cpu(peer: Peer) -> None:
    heading(f"{peer.name}: CPU for a conversation with one turn of 100 no-op calls")
    turn = [noop(number) for number in range(100)]
    # Shuffled, since in a fixed order the full garbage collections keep falling on the same setting.
    shuffled = random.Random(0).sample
    rounds = [{setting: peer.play([turn], setting) for setting in shuffled(SETTINGS, 3)} for _ in range(ROUNDS)]
    wrong = max(played.wrong for each in rounds for played in each.values())
    alone, hook, ours = (mean(each[setting].cpu for each in rounds) * 1000 for setting in SETTINGS)
    figure("alone", alone, "ms")
    figure("with abreast", ours, "ms")
    figure("added by a hook that does nothing", (hook / alone - 1) * 100, "%")
    figure("added by abreast", (ours / alone - 1) * 100, "%", at_most=10, wrong=wrong)


def main() -> None:
    for name in FRAMEWORKS:
        with Peer(name) as peer:
            interleaved(peer)
            cpu(peer)
    save("adapters")


if __name__ == "__main__":
    main()
