"""`Dispatcher`: a set of tools and the rules that they run under."""

import asyncio
import inspect
import threading
from collections import OrderedDict
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

from abreast import wire
from abreast.core.calls import Call, Result
from abreast.core.errors import DeclarationError, InputError
from abreast.core.events import Event
from abreast.core.tools import Tool, ToolLike, check_positive
from abreast.dispatch.approvals import Approvals, Approver, Grants, TurnApprover
from abreast.dispatch.batches import Unpacker
from abreast.dispatch.budget import Budget
from abreast.dispatch.guidance import GUIDANCE
from abreast.dispatch.hooks import Divert, PostToolCall, PreToolCall
from abreast.dispatch.lanes import Lanes
from abreast.dispatch.planning import Planned, plan
from abreast.dispatch.running import Deadlines
from abreast.dispatch.scope import Scope
from abreast.dispatch.shared import SharedClaims
from abreast.dispatch.spills import Spills
from abreast.dispatch.streams import Events
from abreast.dispatch.threads import Inbox, run_blocking
from abreast.dispatch.toolbox import Toolbox, flatten
from abreast.dispatch.turn import Turn
from abreast.wire.reply import FormatName, Reply

MAX_REMEMBERED_CONVERSATIONS = 10_000
"""Past this, the conversation that was used longest ago is asked again about what it answered "always"."""


class TurnOptions(TypedDict, total=False):
    conversation: str | None
    """Scopes "always" answers, spills and job notices."""
    format: FormatName | None
    """Needed only where the response does not show it."""
    budget: Budget | None
    on_event: Callable[[Event], None] | None
    """Called as each event happens. If it raises, the turn stops and awaiting it raises the same."""
    known: Mapping[int, Result] | None
    """Results from before a crash, by position. Those calls do not run again."""


class Dispatcher:
    """Runs a turn's calls as early and as concurrently as is safe. One may serve many threads and conversations.

    Args:
        tools: Tools, plain functions (which are barriers), MCP servers, or lists of them.
        max_concurrency: The most calls of one turn that run at once.
        timeout: Seconds for one call, unless its tool says otherwise. None for no limit.
        retries: Further tries for a declared read that raises or times out.
        budget: The most text that a result, and a turn's results, may hold.
        pre_tool_call: Sees each valid call. Returns None, new arguments, or `Deny`. If it raises, the call is denied.
        post_tool_call: Sees each call that ran, and its result. Returns None, new text, or a `Result`.
        approve: Asked about each call that needs approval. Returns True, False or "always".
        allow_tools: Names of tools that never need approval.
        defer: Tools that the model must find with `tool_search`.
        chains: Whether to offer `tool_call` when nothing is deferred. By default, if there are two lookups to chain.
        max_batch: The most entries in one `tool_call`, and the most repeats of one entry.
        context_window: The model's, in tokens. Tools are deferred once their schemas pass a tenth of it.
        divert: Sees each call just before approval, and may answer in its tool's place.
    """

    guidance = GUIDANCE
    """Text for the system prompt."""

    def __init__(
        self,
        tools: ToolLike = (),
        *,
        max_concurrency: int = 64,
        timeout: float | None = 300.0,
        retries: int = 0,
        budget: Budget | None = None,
        pre_tool_call: PreToolCall | None = None,
        post_tool_call: PostToolCall | None = None,
        approve: Approver | None = None,
        allow_tools: Iterable[str] = (),
        defer: ToolLike = (),
        chains: bool | None = None,
        max_batch: int = 64,
        context_window: int = 128_000,
        divert: Divert | None = None,
        spills: Spills | None = None,
    ) -> None:
        check_positive("Dispatcher", timeout=timeout, max_batch=max_batch, context_window=context_window)
        if not isinstance(max_concurrency, int) or max_concurrency < 1:
            raise DeclarationError(f"Dispatcher: max_concurrency must be 1 or more, not {max_concurrency!r}.")
        if not isinstance(retries, int) or retries < 0:
            raise DeclarationError(f"Dispatcher: retries must be 0 or more, not {retries!r}.")
        asker = approve.ask_all if isinstance(approve, TurnApprover) else approve
        _check_functions(pre_tool_call=pre_tool_call, post_tool_call=post_tool_call, approve=asker, divert=divert)
        self.max_concurrency = max_concurrency
        self.timeout = timeout or float("inf")
        self.retries = retries
        self.budget = _checked(budget) or Budget()
        self.pre_tool_call = pre_tool_call
        self.post_tool_call = post_tool_call
        self.approve = approve
        self.allow_tools = frozenset([allow_tools] if isinstance(allow_tools, str) else allow_tools)
        self.chains = chains
        self.max_batch = max_batch
        self.context_window = context_window
        self.divert = divert
        self.spills = spills or Spills()
        self.shared = SharedClaims()
        self.listed = list(flatten(tools))
        self.defer = list(flatten(defer))
        self.toolbox = Toolbox(
            self.listed,
            self.defer,
            reader=self.spills.reader(),
            max_batch=max_batch,
            context_window=context_window,
            chains=chains,
        )
        self.unpacker = Unpacker(self.toolbox, max_batch)
        self._grants: OrderedDict[str, Grants] = OrderedDict()
        self._grants_lock = threading.Lock()

    @property
    def tools(self) -> Mapping[str, Tool]:
        """By name, deferred ones too."""
        return self.toolbox.tools

    def schemas(self, format: FormatName) -> list[Any]:
        """The tool definitions for a request in this format."""
        return wire.schemas(format, self.toolbox.specifications())

    def derive(self, tools: ToolLike | None = None, *, extra: ToolLike = (), **changes: Any) -> Dispatcher:
        """A dispatcher with other tools or settings, whose calls are still ordered with this one's."""
        names = list(inspect.signature(Dispatcher).parameters)[1:]
        settings: dict[str, Any] = {name: getattr(self, name) for name in names}
        if tools is not None:
            settings["defer"] = ()
        derived = Dispatcher([self.listed if tools is None else tools, extra], **(settings | changes))
        derived.shared, derived._grants, derived._grants_lock = self.shared, self._grants, self._grants_lock
        return derived

    def start(self, response: Any, **options: Unpack[TurnOptions]) -> Turn:
        """Begin a turn on the running loop, from a response, an assistant message or a stream."""
        loop = asyncio._get_running_loop()
        if loop is None:
            raise InputError("start() needs a running event loop. In blocking code, use run_sync().")
        began = loop.time()
        conversation, format = options.pop("conversation", None), options.pop("format", None)
        budget = _checked(options.pop("budget", None)) or self.budget
        on_event, known = options.pop("on_event", None), options.pop("known", None)
        if options:
            raise TypeError(f"A turn has no option {min(options)!r}.")
        if inspect.iscoroutinefunction(on_event):
            raise DeclarationError("on_event must be a plain function. In async code, iterate the turn instead.")
        approvals = Approvals(self.approve, self._grants_of(conversation)) if self.approve else None
        lanes = Lanes(self.max_concurrency)
        scope = Scope(self, conversation, budget, loop, Inbox(loop), Deadlines(loop), began, lanes, approvals)
        return Turn(scope, _source_of(response, format), format, on_event, known)

    async def run(self, response: Any, **options: Unpack[TurnOptions]) -> Turn:
        """Run a turn to its end. An exception that ends it early, cancellation too, carries it as `.turn`."""
        turn = self.start(response, **options)
        try:
            return await turn
        except BaseException as error:
            vars(error)["turn"] = turn
            raise

    def run_sync(self, response: Any, **options: Unpack[TurnOptions]) -> Turn:
        """`run` for blocking code and notebooks. Ctrl-C stops the turn, and the interrupt carries it as `.turn`."""
        carried: dict[str, Turn] = {}

        async def run() -> Turn:
            carried["turn"] = self.start(response, **options)
            return await carried["turn"]

        try:
            return run_blocking(run())
        except BaseException as error:
            vars(error).update(carried)
            raise

    def plan(self, response: Any, *, format: FormatName | None = None) -> list[Planned]:
        """Say what would wait for what. Nothing runs, not even hooks."""
        source = _source_of(response, format)
        if isinstance(source, AsyncIterable):
            raise InputError("plan() cannot wait for a live stream. Collect its events in a list first.")
        if not isinstance(source, Reply):
            assembler = wire.Assembler(format)
            for event in source:
                assembler.feed(event)
            source = assembler.finish()
        return plan(self.unpacker.unpack(source).steps, self.toolbox, bool(self.approve), self.allow_tools)

    def _grants_of(self, conversation: str | None) -> Grants:
        if conversation is None:
            return set()
        with self._grants_lock:
            grants = self._grants[conversation] = self._grants.pop(conversation, set())
            if len(self._grants) > MAX_REMEMBERED_CONVERSATIONS:
                self._grants.popitem(last=False)
            return grants


def _check_functions(**settings: object) -> None:
    for name, value in settings.items():
        if value is not None and not callable(value):
            raise DeclarationError(f"Dispatcher: {name} must be a function that takes the call, not {value!r}.")


def _checked(budget: Budget | None) -> Budget | None:
    if budget is not None and not isinstance(budget, Budget):
        raise DeclarationError(f"budget must be a Budget(per_result=, per_turn=), not {budget!r}.")
    return budget


def _source_of(response: Any, format: FormatName | None) -> Reply | Events:
    if isinstance(response, Reply):
        return response
    if isinstance(response, list) and response and isinstance(response[0], Call):
        return Reply(format or "openai-chat", [], response, stop_reason="tool_calls")
    if inspect.iscoroutine(response):
        response.close()
        raise InputError("Expected a model's response or stream, and got a coroutine. Await it first.")
    events = wire.events_of(response)
    return wire.read(response, format) if events is None else events
