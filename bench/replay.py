"""Replays whole logs on their recorded model and tool times, through the real dispatcher on a virtual clock.

Each call is a stand-in that has the logged call's effects, sleeps for its run time and succeeds. No logged command is
run. `python -m bench.replay LOG...` replays other logs.

"As they ran" is the log's own timeline. The other lines keep its model times and run times, and change only when each
call starts. The limit starts every call the moment that it is written, which is unsafe and which no runtime can beat.
"""

import asyncio
import json
import operator
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace

from abreast import Dispatcher, Tool
from abreast.audit import Report, audit_logs
from abreast.audit.timing import Timed, ends_abreast, ends_hermes, hermes_runs
from abreast.core.calls import Call
from abreast.core.effects import FILE, Effects
from abreast.core.text import counted
from bench import harness
from bench.audit import TRANSCRIPTS
from tests.dispatch.virtual_time import run_virtual

POLICIES = (
    "as they ran",
    "under Hermes's policy",
    "under abreast",
    "under abreast, with the turns that the audit joins",
    "under Hermes's policy, with the same joined turns",
    "the limit for any runtime, on the turns as they ran",
)


class Replayer:
    def __init__(self) -> None:
        self.turn = Timed(0, [], [], [])
        self.faults: list[str] = []
        parameters = {"properties": {"position": {"type": "integer"}}}
        self.dispatcher = Dispatcher([Tool("call", "", parameters, self._run, effects=self._effects)], timeout=None)

    async def _run(self, position: int) -> str:
        await asyncio.sleep(self.turn.durations[position])
        return "done"

    def _effects(self, arguments: dict) -> Effects:
        """Paths become plain names, so that none is looked up on this disk."""
        effects = self.turn.calls[arguments["position"]].effects
        reads, writes = (
            tuple(name.replace(FILE, "disk") for name in names) for names in (effects.reads, effects.writes)
        )
        return replace(effects, reads=reads, writes=writes, relinks=False)

    async def _stream(self) -> AsyncIterator[dict]:
        def chunk(delta: dict, reason: str | None = None) -> dict:
            return {
                "object": "chat.completion.chunk",
                "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
            }

        now = 0.0
        for position, issued in enumerate(self.turn.issued):
            await asyncio.sleep(issued - now)
            now = max(now, issued)
            function = {"name": "call", "arguments": json.dumps({"position": position})}
            yield chunk({"tool_calls": [{"index": position, "id": f"c{position}", "function": function}]})
        await asyncio.sleep(self.turn.model - now)
        yield chunk({}, "tool_calls" if self.turn.calls else "stop")

    async def _dispatch(self, response: object) -> None:
        turn = await self.dispatcher.run(response)
        self.faults += [result.text for result in turn.results if result.status != "ok"]

    async def abreast(self) -> list[float]:
        await self._dispatch(self._stream())
        return ends_abreast(self.turn)

    async def hermes(self) -> list[float]:
        await asyncio.sleep(self.turn.model)
        for run in hermes_runs(self.turn.calls):
            await self._dispatch([Call(f"c{position}", "call", {"position": position}) for position in run])
        return ends_hermes(self.turn)

    async def seconds(self, policy, turns: list[Timed]) -> float:
        """The replay also checks the audit's own arithmetic for each turn."""
        clock = asyncio.get_running_loop().time
        start = clock()
        for turn in turns:
            self.turn, began = turn, clock()
            expected = turn.model + turn.waiting(await policy())
            if abs(clock() - began - expected) > 0.01:
                self.faults.append(f"a turn took {clock() - began:.2f} s, and the audit expects {expected:.2f} s")
        return clock() - start


async def replay(report: Report) -> tuple[list[float], list[str]]:
    """The seconds under each of POLICIES, and what went wrong."""
    replayer = Replayer()
    turns = [times for times, _ in report.as_run.values()]
    joined = [report.as_one(group) for group in report.groups]
    seconds = [
        report.bill.seconds,
        await replayer.seconds(replayer.hermes, turns),
        await replayer.seconds(replayer.abreast, turns),
        await replayer.seconds(replayer.abreast, joined),
        await replayer.seconds(replayer.hermes, joined),
        sum(max([turn.model, *map(operator.add, turn.issued, turn.durations, strict=True)]) for turn in turns),
    ]
    return seconds, replayer.faults


def main() -> None:
    paths = sys.argv[1:] or [TRANSCRIPTS / agent for agent in ("claude-code", "codex", "pi")]
    if not sys.argv[1:] and not TRANSCRIPTS.is_dir():
        print("The real logs are not in ../shared. Name some logs to replay.")
        return
    replays = defaultdict(list)
    for report in audit_logs(paths):
        if report.bill.seconds:
            replays[report.log.agent].append(run_virtual(replay(report)))
    replays["all"] = [each for logs in replays.values() for each in logs]
    for agent, logs in replays.items():
        harness.heading(f"End to end, {agent} ({counted(len(logs), 'log')}): model and tool time, without the user's")
        totals = [sum(column) for column in zip(*(seconds for seconds, _ in logs), strict=True)]
        wrong = next((fault for _, faults in logs for fault in faults), "")
        for policy, seconds in zip(POLICIES, totals, strict=True):
            harness.figure(policy, seconds, "s", wrong=wrong)
        as_run, hermes, ours, joined, _, limit = totals
        harness.figure("the runtime's gain over the logs' own", round(100 * (1 - ours / as_run), 1), "%")
        harness.figure("the runtime's gain over Hermes's policy", round(100 * (1 - ours / hermes), 1), "%")
        harness.figure("the most that any runtime could gain over it", round(100 * (1 - limit / hermes), 1), "%")
        harness.figure(
            "further gain, only if the model batches (estimate)", round(100 * (ours - joined) / as_run, 1), "%"
        )
    harness.save("replay")


if __name__ == "__main__":
    main()
