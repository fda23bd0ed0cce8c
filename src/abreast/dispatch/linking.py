"""Runs a chain's link: wait for its sources, then dispatch the reads that it stands for."""

import asyncio
import math

from abreast.core.calls import Call, Output, Result
from abreast.core.effects import READS_ANYTHING, Effects
from abreast.core.errors import ToolError
from abreast.core.tools import Tool
from abreast.dispatch.admission import NO_EFFECTS, UNKNOWN_TARGET, Admitted, not_run, only_reads, skipped
from abreast.dispatch.bridge import TOOL_CALL
from abreast.dispatch.chains import Link
from abreast.dispatch.executor import Executor


def admit_link(call: Call, link: Link, executor: Executor) -> Admitted:
    """What a link reads is unknown until its sources end, so it is scheduled as a read of anything."""
    dispatcher = executor.scope.dispatcher
    # A write that is refused here has still failed, so the side effects that depend on it are skipped.
    if written := _side_effect_of(call, dispatcher.toolbox.find(call.name)):
        call.effects = written
        return Admitted(call, None, {}, not_run(only_reads(call)))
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
        outcome = link.outcome(arguments, await _run_reads(calls, executor))
        if any(made.effects.known_side_effect for made in calls):
            call.effects = UNKNOWN_TARGET
        return outcome

    call.effects = READS_ANYTHING
    # Not under the tool's own name: a call lends its place in that tool's limit to the calls inside it.
    return Admitted(call, Tool(TOOL_CALL, "", {}, follow, read_only=True, timeout=math.inf, retries=0), {})


def _side_effect_of(call: Call, tool: Tool | None) -> Effects | None:
    """The call's effects, if they show a side effect even with the references unresolved."""
    if tool is None or not tool.may_write:
        return None
    try:
        effects = tool.effects(call.arguments)
    except Exception:  # An effects function is written for values, and may raise anything on a reference.
        return None
    return effects if effects.known_side_effect else None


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
