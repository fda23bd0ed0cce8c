"""What would wait for what, without running anything."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from abreast.core.calls import Call
from abreast.core.effects import READS_ANYTHING, UNDECLARED
from abreast.core.errors import InputError, ToolError
from abreast.dispatch.admission import admit
from abreast.dispatch.batches import Step
from abreast.dispatch.chains import Link
from abreast.dispatch.ordering import Ordering
from abreast.dispatch.toolbox import Toolbox
from abreast.dispatch.waits import Wait

MAX_WAITS = 5_000_000
"""A plan names every earlier conflict of every call, so calls on one resource make it grow with their square."""


@dataclass(slots=True)
class Planned:
    call: Call
    """With its `effects`, its `ask`, and its `problem` if it would not run."""
    waits: list[Wait]


def plan(steps: list[Step], toolbox: Toolbox, can_ask: bool, allowed: Collection[str]) -> list[Planned]:
    ordering = Ordering()
    for position, step in enumerate(steps):
        call = step.call
        call.position = position
        if step.link:
            call.effects = READS_ANYTHING
        elif toolbox.find(call.name) is None:
            # Whoever runs the turn may have this tool, and then it could do anything.
            call.effects = replace(UNDECLARED, reason=f"{call.name} is not a known tool")
        else:
            admitted = admit(call, toolbox)
            call.ask = admitted.ask(can_ask, allowed)
            call.problem = admitted.refusal.text if admitted.refusal else None
        ordering.add(call)
    planned, listed = [], 0
    for step in steps:
        waits = _with_sources(ordering.waits(step.call.position), step.call, step.link)
        planned.append(Planned(step.call, waits))
        listed += len(waits)
        if listed > MAX_WAITS:
            raise InputError(f"The plan would list over {MAX_WAITS:,} waits. Plan fewer calls at once.")
    return planned


def _with_sources(waits: list[Wait], call: Call, link: Link | None) -> list[Wait]:
    if link is None:
        return waits
    try:
        sources = {link.first + index: Wait(link.first + index, "it uses that result") for index in link.sources()}
    except ToolError as error:
        call.problem = str(error)
        return []
    return [wait for _, wait in sorted(({wait.position: wait for wait in waits} | sources).items())]
