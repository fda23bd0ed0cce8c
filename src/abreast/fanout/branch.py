"""The one branch runner: a sub-agent that may read, and whose side effects become proposals."""

import asyncio
import copy
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from abreast.agent.active import ActiveRun
from abreast.agent.agent import Agent
from abreast.agent.events import AgentEvent, Retrying, TurnEnded
from abreast.agent.failures import ModelError
from abreast.agent.limits import Limits
from abreast.agent.model import Model
from abreast.agent.providers.base import USUAL_MAX_OUTPUT
from abreast.agent.sitting import Request
from abreast.core.calls import Call, Output, Result, Usage
from abreast.core.errors import DeclarationError, InputError
from abreast.core.events import CallFinished, Replied
from abreast.core.tools import Tool
from abreast.dispatch.dispatcher import Dispatcher
from abreast.fanout.caps import Caps
from abreast.fanout.report import REPORT, judge, report_tool
from abreast.fanout.rows import Row
from abreast.fanout.tab import Books, Tab

DELEGATE = "delegate_task"

_SYSTEM = (
    "You have one task and at most {turns} turns, so ask for all independent calls at once. "
    "A call that would change something is not run: it is recorded as a proposal. "
    f"End by calling {REPORT}: ok if you did the whole task, partial if some of it, aborted if you could not."
)
_PROPOSED = Output("Not run: recorded as a proposal for the owner to decide. Reads will not show it. Do not repeat it.")
_LEAST_REPLY_CAP = 512
_SOME_VALUE = "some-value"

CURRENT: ContextVar[Branch | None] = ContextVar("abreast.branch", default=None)


class Runner:
    """What the branches of one fan-out have in common. Making it checks all that can be checked before spending."""

    def __init__(
        self, model: Model, dispatcher: Dispatcher, caps: Caps, system: str = "", without: Collection[str] = (DELEGATE,)
    ) -> None:
        if caps.max_cost and model.price is None:
            raise InputError(
                f"The price of {model.name} is unknown, so its cost cannot be capped. "
                "Give its rates (--price IN,OUT), or cap the tokens."
            )
        self.caps = caps
        self.model = _with_short_replies(model, caps)
        reading = _reading(dispatcher, {*without, "clarify"})
        tools = [tool for tool in reading.tools.values() if tool.name != DELEGATE]
        self.tool_names = sorted(tool.name for tool in tools)
        self.proposing = [tool.name for tool in tools if not _can_read(tool)]
        """The tools whose every call would be a proposal."""
        if tools and len(self.proposing) == len(tools):
            raise DeclarationError(
                f"Branches can only read, and no tool is a declared read ({', '.join(self.proposing)[:200]}). "
                "Mark the lookups with reads= or read_only=True, or give their MCP server trust: true."
            )
        if REPORT in reading.tools:
            raise DeclarationError(f"The tool name {REPORT!r} is how a branch ends. Give your tool another.")
        self.agent = Agent(
            self.model,
            reading,
            system="\n\n".join(filter(None, [system, _SYSTEM.format(turns=caps.max_turns)])),
            guidance=False,
            output=report_tool(),
            limits=Limits(caps.max_turns, caps.max_tokens),
            around_request=_around_request,
        )


def _reading(dispatcher: Dispatcher, without: Collection[str]) -> Dispatcher:
    def kept(tools: list[Any]) -> list[Any]:
        return [tool for tool in tools if not (isinstance(tool, Tool) and tool.name in without)]

    def divert(call: Call) -> Any:
        if not call.effects.safe:
            return _PROPOSED
        return dispatcher.divert(call) if dispatcher.divert else None

    # Nobody is asked on a branch's behalf. `tool_call` is left out by default: every request pays for its schema.
    changes: dict[str, Any] = {"divert": divert, "approve": None, "chains": bool(dispatcher.chains)}
    return dispatcher.derive(kept(dispatcher.listed), defer=kept(dispatcher.defer), **changes)


def _can_read(tool: Tool) -> bool:
    """Only informs: what a call may do is decided from its own effects. So in doubt, a tool can read."""
    if tool.writes is not None and not callable(tool.writes):
        return False
    try:
        effects = tool.effects(dict.fromkeys(tool.parameters.get("required", ()), _SOME_VALUE))
        if effects.safe or not effects.declared or any(_SOME_VALUE in name for name in effects.writes):
            return effects.safe
        return effects != tool.effects({})
    except Exception:  # It looks into its arguments, as a shell command's analysis does.
        return True


def _with_short_replies(model: Model, caps: Caps) -> Model:
    """Each request holds its longest reply against the caps, so under small caps long replies would stall the rest."""
    room = float(caps.max_total_tokens or "inf")
    if caps.max_cost and model.price and (rate := model.price.cost(Usage(0, 1000)) / 1000):
        room = min(room, caps.max_cost / rate)
    share = max(room / (4 * caps.concurrency), _LEAST_REPLY_CAP)
    if model.max_output_tokens or share >= USUAL_MAX_OUTPUT:
        return model
    model = copy.copy(model)
    model.max_output_tokens = int(share)
    return model


class Branch:
    """One item's sub-agent. `run` always gives a row."""

    def __init__(self, runner: Runner, books: Books, key: str) -> None:
        self._runner = runner
        self._tab = Tab(books, key, runner.caps, runner.model.price)
        self._loop = asyncio.get_running_loop()
        self._active: ActiveRun | None = None
        self._stopped: str | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._spent = 0.0
        self._since: float | None = None
        self._turn: dict[int, tuple[Call, Result]] = {}
        self._outcomes: list[tuple[Call, Result]] = []
        """As the tools gave them: the run's own record has the agent's notes added."""
        self.error: Exception | None = None

    def stop(self, reason: str) -> None:
        self._stopped = self._stopped or reason
        if self._active:
            self._active.stop()

    async def run(self, number: int, item: Any, task: str) -> Row:
        if self._stopped:
            return Row(number, item, "aborted", self._stopped)
        token = CURRENT.set(self)
        active = self._active = self._runner.agent.start(task, on_event=self._hear)
        CURRENT.reset(token)
        self._start_clock()
        try:
            await active
        except Exception as error:
            self.error = error
        finally:
            self._stop_clock()
            self._tab.close(active.run)
        row = judge(number, item, active.run, self._outcomes, self._cut_short(active))
        row.seconds = round(self._spent, 4)
        return row

    def _cut_short(self, active: ActiveRun) -> str | None:
        run, caps = active.run, self._runner.caps
        if run.status == "max_tokens" and not run.turn_count:
            return f"its prompt and tools alone do not fit its {caps.max_tokens:,} tokens"
        if run.status == "max_tokens":
            return f"it used its {caps.max_tokens:,} tokens without a report"
        if run.status == "max_turns":
            return f"it used its {caps.max_turns} turns without a report"
        return self._stopped or run.error or run.explanation

    def _hear(self, event: AgentEvent) -> None:
        if isinstance(event, CallFinished):
            self._turn[event.call.position] = event.call, replace(event.result)
        elif isinstance(event, TurnEnded):
            self._outcomes += [self._turn.get(place, outcome) for place, outcome in enumerate(event.step.outcomes)]
            self._turn = {}
        elif isinstance(event, Replied) and self._active:
            self._tab.close(self._active.run)
        elif isinstance(event, Retrying) and event.error.status == 429:
            self._stop_clock()

    def _start_clock(self) -> None:
        timeout = self._runner.caps.timeout
        self._since = self._loop.time()
        self._timer = self._loop.call_later(timeout - self._spent, self.stop, f"it timed out after {timeout:g} s")

    def _stop_clock(self) -> None:
        if self._timer and self._since is not None:
            self._timer.cancel()
            self._spent += self._loop.time() - self._since
            self._since = None

    @asynccontextmanager
    async def request(self, request: Request) -> AsyncIterator[None]:
        self._tab.close(request.run)
        self._stop_clock()
        await self._tab.open(request.input_tokens, request.max_output_tokens or USUAL_MAX_OUTPUT)
        self._start_clock()
        try:
            yield
        except ModelError as error:
            await self._tab.failed(error)
            raise


def _around_request(request: Request) -> Any:
    branch = CURRENT.get()
    assert branch is not None
    return branch.request(request)
