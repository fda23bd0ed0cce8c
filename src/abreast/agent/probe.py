"""Measures how many independent lookups a model asks for in one turn."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from abreast.agent.agent import Agent
from abreast.agent.limits import Limits
from abreast.agent.model import Model
from abreast.agent.run import RunStatus
from abreast.core.calls import Usage
from abreast.core.errors import InputError, ToolError
from abreast.core.tools import Tool
from abreast.dispatch.dispatcher import Dispatcher

SIZES = (1, 2, 4, 8, 16)
MAX_LOOKUPS = 64

_PARAMETERS = {"type": "object", "properties": {"locker": {"type": "integer"}}, "required": ["locker"]}


@dataclass(slots=True, frozen=True)
class Trial:
    asked: int
    guidance: bool
    batched: int
    """The most lockers that the model looked up in one turn."""
    arrived: int
    """The codes that its last message repeats. They are random, so each proves that a result reached it."""
    turns: int
    status: RunStatus
    usage: Usage
    cost: float | None


async def probe(
    model: str | Model, sizes: Iterable[int] = SIZES, *, on_trial: Callable[[Trial], None] | None = None
) -> list[Trial]:
    """Ask for each number of lookups, without the guidance and with it. The tool's description is the same in both."""
    sizes = list(sizes)
    if not sizes or not all(isinstance(size, int) and 1 <= size <= MAX_LOOKUPS for size in sizes):
        raise InputError(f"A probe asks for 1 to {MAX_LOOKUPS} lookups, not {sizes}.")
    model = model if isinstance(model, Model) else Model(model)
    trials = []
    for size in sizes:
        for guidance in (False, True):
            trials.append(await _trial(model, size, guidance))
            if on_trial:
                on_trial(trials[-1])
    return trials


async def _trial(model: Model, size: int, guidance: bool) -> Trial:
    codes = {101 + 7 * number: secrets.token_hex(3).upper() for number in range(size)}

    async def get_code(locker: int) -> str:
        if locker not in codes:
            raise ToolError(f"There is no locker {locker}.")
        return codes[locker]

    tool = Tool("get_code", "Get the code of one locker.", _PARAMETERS, get_code, reads="lockers/{locker}")
    agent = Agent(model, Dispatcher([tool]), guidance=guidance, limits=Limits(turns=size + 2))
    run = await agent.run(f"Tell me the code of each of these lockers: {', '.join(map(str, codes))}.")
    found = [
        {call.arguments["locker"] for call, r in turn.outcomes if r.text[:6] in codes.values()} for turn in run.turns
    ]
    batched = max(map(len, found), default=0)
    arrived = sum(code in (run.output or "").upper() for code in codes.values())
    return Trial(size, guidance, batched, arrived, run.turn_count, run.status, run.usage, run.cost)
