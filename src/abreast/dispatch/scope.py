"""The state of a turn, and of each of its calls, that the executor works on."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from abreast.core.calls import Ask, Call, Result
from abreast.core.tools import Tool
from abreast.dispatch.admission import Admitted
from abreast.dispatch.approvals import Approvals
from abreast.dispatch.budget import Budget
from abreast.dispatch.lanes import Lanes
from abreast.dispatch.running import Deadlines, Run
from abreast.dispatch.shared import Ticket
from abreast.dispatch.threads import Inbox
lazy from abreast.dispatch.convoys import Convoy
lazy from abreast.dispatch.dispatcher import Dispatcher


@dataclass(slots=True)
class Scope:
    """What a turn's executor shares with the executors of its chains."""

    dispatcher: Dispatcher
    conversation: str | None
    budget: Budget
    loop: asyncio.AbstractEventLoop
    inbox: Inbox
    deadlines: Deadlines
    began: float
    lanes: Lanes
    approvals: Approvals | None
    fail: Callable[[Exception], None] | None = None
    """Ends the turn with an error that nothing foresaw, which would otherwise leave it waiting for ever."""
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """Everything begun for this turn that has yet to end."""

    def own(self, task: asyncio.Task[Any]) -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)


@dataclass(slots=True, eq=False)
class Slot:
    call: Call
    admitted: Admitted
    prepared: bool = False
    """It came admitted, as a chain's link does: hooks, approval and a lane are for the calls that it makes."""
    convoy: Convoy | None = None
    settled: bool = False
    approved: Ask | None = None
    lane: Tool | None = None
    """The tool for which it holds a lane."""
    ticket: Ticket | None = None
    run: Run | None = None
    pending: asyncio.Task[Any] | None = None
    """A hook or an approval that it is waiting for."""
    started: float | None = None
    unscreened: Result | None = None
    result: Result | None = None
