"""Runs a chain's link: wait for its sources, then dispatch the reads that it stands for."""

import asyncio
import math

from abreast.core.calls import Call, Output, Result
from abreast.core.effects import READS_ANYTHING
from abreast.core.errors import ToolError
from abreast.core.tools import Tool
from abreast.dispatch.admission import NO_EFFECTS, Admitted, not_run, only_reads, skipped
from abreast.dispatch.chains import Link
from abreast.dispatch.executor import Executor


def admit_link(call: Call, link: Link, executor: Executor) -> Admitted:
    """What a link reads is unknown until its sources end, so it is scheduled as a read of anything."""
    dispatcher = executor.scope.dispatcher
    try:
        sources = link.sources()
    except ToolError as error:
        call.effects = NO_EFFECTS
        return Admitted(call, None, {}, not_run(str(error)))

    async def follow() -> Output:
        results = {index: await executor.result_of(link.first + index) for index in sources}
        for index, result in results.items():
            if result.status != "ok":
                return skipped(f"it refers to entry {index} ({result.name}), which ended {result.status}")
        try:
            arguments = link.resolve(results, dispatcher.max_batch)
        except ToolError as error:
            return not_run(str(error))
        calls = [Call(f"{call.id}.{n}" if n else call.id, call.name, given) for n, given in enumerate(arguments)]
        return link.outcome(arguments, await _run_reads(calls, executor))

    # A write that is refused here has still failed, so the side effects that depend on it are skipped.
    target = dispatcher.toolbox.find(call.name)
    if target and target.writes is not None and not callable(target.writes):
        admitted = Admitted(call, target, {})
        call.effects = admitted.assess()
        admitted.refuse(not_run(only_reads(call)))
        return admitted
    call.effects = READS_ANYTHING
    return Admitted(call, Tool(call.name, "", {}, follow, read_only=True, timeout=math.inf, retries=0), {})


async def _run_reads(calls: list[Call], parent: Executor) -> list[Result]:
    idle = asyncio.Event()
    executor = Executor(parent.scope, None, idle.set, reads_only=True)
    parent.children.append(executor)
    for call in calls:
        executor.submit(call)
    executor.open()
    try:
        await idle.wait()
    finally:
        executor.stop()
        parent.pump()
    return [await executor.result_of(position) for position in range(len(calls))]
