"""`delegate_task`: branches inside an agent's turn, with no database."""

import asyncio
import itertools
import math
import operator
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import astuple, replace
from weakref import WeakKeyDictionary

from abreast.agent.active import ActiveRun, current_run
from abreast.agent.model import Model
from abreast.core.calls import Output, Usage
from abreast.core.errors import AbreastError, ToolError
from abreast.core.tools import Tool, check_positive
from abreast.dispatch.context import CallContext, current_call
from abreast.dispatch.previews import well_formed
from abreast.fanout.branch import DELEGATE, Branch, Runner
from abreast.fanout.caps import Caps
from abreast.fanout.ceilings import Ceiling
from abreast.fanout.digest import digest
from abreast.fanout.ledger import Bill, Ledger, Pace
from abreast.fanout.proposals import Proposal, review
from abreast.fanout.rows import Row

MAX_TASKS = 1000
"""In one call. Those past the tree's own count get a row that says so."""

DELEGATE_CAPS = Caps(max_tokens=100_000, max_total_tokens=1_000_000)

_DESCRIPTION = (
    "Give independent tasks to sub-agents that work side by side, and get a row for each. They know only their task, "
    "and can only read: changes come back as proposals for you to make. Each costs as much as a short run of your "
    "own, so do not delegate what a few calls can do."
)
_TASKS = {"type": "array", "items": {"type": "string", "pattern": r"\S"}, "minItems": 1, "maxItems": MAX_TASKS}


class _Tree:
    """All the branches below one run, at any depth. It keeps their books in memory."""

    def __init__(self, caps: Caps, pace: Pace, lock: threading.Lock) -> None:
        self.caps = caps
        self.ledger = Ledger(pace)
        self.queue = asyncio.Lock()
        self.keys = itertools.count(1)
        self.seats = asyncio.Semaphore(caps.concurrency)
        self.charged = Bill()
        """What the run above has been told of."""
        self._lock = lock

    async def enter[T](self, entry: Callable[[Ledger, float], T]) -> T:
        return self.note(entry)

    def note[T](self, entry: Callable[[Ledger, float], T]) -> T:
        with self._lock:
            return entry(self.ledger, time.monotonic())

    def confine(self, parent: ActiveRun) -> None:
        """Lower the caps to what the parent's own limits leave."""
        tokens, cost = parent.allowance()
        tokens = min(tokens + self.charged.usage.total_tokens, self.caps.max_total_tokens or math.inf)
        cost = min(cost + (self.charged.cost or 0), self.caps.max_cost or math.inf)
        self.caps = replace(
            self.caps,
            max_total_tokens=None if tokens == math.inf else max(int(tokens), 1),
            max_cost=None if cost == math.inf else max(cost, 1e-9),
        )

    def charge(self, parent: ActiveRun) -> None:
        bill, before = self.ledger.bill, self.charged
        self.charged = replace(bill)
        if bill.usage != before.usage:
            cost = None if bill.cost is None else bill.cost - (before.cost or 0)
            parent.charge(Usage(*map(operator.sub, astuple(bill.usage), astuple(before.usage), strict=True)), cost)


class _Seat:
    """A branch's place in its tree, and under the tree's one cap on concurrency."""

    def __init__(self, tree: _Tree, depth: int) -> None:
        self.tree = tree
        self.depth = depth
        self._is_held = False
        self._delegations = asyncio.Lock()

    async def take(self) -> None:
        if not self._is_held:
            await self.tree.seats.acquire()
            self._is_held = True

    def leave(self) -> None:
        if self._is_held:
            self._is_held = False
            self.tree.seats.release()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """A branch that waits for its children must not hold the seat that they need."""
        async with self._delegations:
            self.leave()
            yield
            await self.take()


_SEAT: ContextVar[_Seat | None] = ContextVar("abreast.seat", default=None)
"""Inside a branch, its own."""


def delegation(
    model: str | Model | None = None,
    *,
    caps: Caps = DELEGATE_CAPS,
    max_depth: int = 1,
    max_branches: int = 50,
    system: str = "",
    ceilings: Sequence[Ceiling] = (),
) -> Tool:
    """Make the `delegate_task` tool. Its branches get the other tools of the dispatcher that it is put in.

    Args:
        model: By default, that of the agent that calls it.
        caps: Those on all branches hold for a whole run, or outside an `Agent`, for one call.
        max_depth: With 1, branches cannot delegate in turn.
        max_branches: For a whole run, at all depths.
        system: Goes before the branches' own instructions.
        ceilings: Proposals that would pass one are marked in the table.
    """
    check_positive("delegation", max_depth=max_depth, max_branches=max_branches)
    own_model = Model(model) if isinstance(model, str) else model
    trees: WeakKeyDictionary[ActiveRun, _Tree] = WeakKeyDictionary()
    pace, lock = Pace(), threading.Lock()

    async def delegate_task(tasks: list[str]) -> Output:
        context, parent, seat = current_call(), current_run(), _SEAT.get()
        tree, depth = (seat.tree, seat.depth + 1) if seat else (_Tree(caps, pace, lock), 1)
        if top := None if seat else parent:
            tree = trees.setdefault(top, tree)
            await top.billed()  # This call may have started in mid-reply, before that reply was counted.
            tree.confine(top)
        try:
            if (chosen := own_model or (parent.agent.model if parent else None)) is None:
                raise ToolError(f"{DELEGATE} has no model. Outside an Agent, pass one to delegation().")
            for ceiling in ceilings:
                ceiling.check(context.dispatcher.tools)
            without = [DELEGATE] if depth >= max_depth else []
            if parent and parent.agent.answer:
                without.append(parent.agent.answer.tool.name)
            runner = Runner(chosen, context.dispatcher, tree.caps, system, without)
        except AbreastError as error:
            raise ToolError(str(error)) from None
        try:
            async with seat.vacated() if seat else nullcontext():
                rows = await _run_all(tasks, runner, tree, depth, max_branches, context)
        finally:
            if top:
                tree.charge(top)
        return _answer(rows, ceilings, context)

    schema = {"properties": {"tasks": _TASKS}, "required": ["tasks"], "additionalProperties": False}
    return Tool(DELEGATE, _DESCRIPTION, schema, delegate_task, read_only=True, timeout=math.inf, retries=0)


async def _run_all(
    tasks: list[str], runner: Runner, tree: _Tree, depth: int, most: int, context: CallContext
) -> list[Row]:
    ended = itertools.count(1)
    deadline = runner.caps.deadline

    async def run(number: int, task: str, key: int) -> Row:
        if key > most:
            return Row(number, task, "aborted", f"the cap of {most} branches for the whole run was reached")
        branch = Branch(runner, tree, str(key))
        timer = deadline and asyncio.get_running_loop().call_later(deadline, branch.stop, "the deadline passed")
        _SEAT.set(seat := _Seat(tree, depth))
        try:
            await seat.take()
            row = await branch.run(number, task, task)
        finally:
            seat.leave()
            if timer:
                timer.cancel()
        context.progress(f"{next(ended)} of {len(tasks)} tasks have ended")
        return row

    async with asyncio.TaskGroup() as group:
        running = [group.create_task(run(number, task, next(tree.keys))) for number, task in enumerate(tasks, 1)]
    return [task.result() for task in running]


def _answer(rows: list[Row], ceilings: Sequence[Ceiling], context: CallContext) -> Output:
    made = [(row, proposed) for row in rows if row.status != "aborted" for proposed in row.proposals]
    proposals = [
        Proposal(id, row.number, proposed.tool, proposed.arguments, row_status=row.status)
        for id, (row, proposed) in enumerate(made, 1)
    ]
    review(proposals, context.dispatcher, ceilings)

    def keep(whole: str) -> str:
        handle = context.spills.keep(well_formed(whole), context.conversation).handle
        return f'For all of it: read_output(handle="{handle}").' if handle else "The rest could not be kept."

    text = digest(rows, proposals, context.budget.cap, keep)
    # Inside a branch, an error keeps the failures of its children in its own row.
    is_whole = all(row.status == "ok" for row in rows)
    return Output(text, "error" if _SEAT.get() and not is_whole else "ok", value=[row.as_json() for row in rows])
