"""What the four adapters share. Each only translates its framework's hooks into these few steps.

For each turn, `open` a batch. For each call: `announce` it to the batch, `enter`, run it unless it is held or refused,
`fit` its text, and `leave`.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypedDict

from abreast.adapters.batch import Batch, Entry, Fate
from abreast.adapters.bell import Bell
from abreast.adapters.catalog import Catalog, Declaration
from abreast.adapters.timeline import RECORDING
from abreast.core.calls import Arguments, Call, Result
from abreast.core.errors import DeclarationError, did_you_mean
from abreast.core.tools import Tool, ToolLike
from abreast.dispatch.admission import not_run, skipped
from abreast.dispatch.approvals import Approver
from abreast.dispatch.budget import MIN_RESULT, Budget, fit
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.guidance import GUIDANCE, described
from abreast.dispatch.paths import claim_of
from abreast.dispatch.shared import SharedClaims, Ticket

CURRENT_ENTRY: ContextVar[Entry | None] = ContextVar("abreast.current_entry", default=None)


class Options(TypedDict, total=False):
    tools: ToolLike
    """abreast's own tools, such as `workspace()`, to add to the agent. They run on a dispatcher."""
    approve: Approver | None
    """Asked about calls to those tools, as a dispatcher's is."""
    max_concurrency: int
    """The most calls of one turn that run at once."""
    budget: Budget | None
    guidance: bool
    """Whether to add the guidance to the system prompt. By default, yes."""


class Offer(NamedTuple):
    """One of our tools, as the framework should present it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Gate:
    def __init__(self, effects: Mapping[str, Declaration] | None, options: Options) -> None:
        for name in options:
            if name not in Options.__annotations__:
                raise DeclarationError(f"Abreast has no option {name!r}.{did_you_mean(name, Options.__annotations__)}")
        settings: dict[str, Any] = dict(options)
        self.guidance = GUIDANCE if settings.pop("guidance", True) else ""
        if callable(approve := settings.get("approve")) and not _is_async(approve):
            settings["approve"] = partial(_ask_in_turn, approve)
        self._dispatcher = dispatcher = Dispatcher(**settings)
        reader, to_wire = dispatcher.spills.reader(), dispatcher.toolbox.names("openai-chat").to_wire
        handed = {to_wire(name): tool for name, tool in dispatcher.tools.items()}
        self.offers = [Offer(name, described(tool), tool.parameters) for name, tool in handed.items()]
        self.offers.append(Offer(reader.name, reader.description, reader.parameters))
        self.catalog = Catalog(effects or {}, handed | {reader.name: reader})
        # Not the dispatcher's: it would wait for the claims that the same call already holds here.
        self._shared = SharedClaims()

    def guided(self, prompt: str | None) -> str | None:
        return f"{prompt or ''}\n\n{self.guidance}".lstrip() if self.guidance else prompt

    def open(
        self,
        entries: Iterable[Entry],
        conversation: str | None,
        *,
        one_by_one: bool = False,
        recall: Callable[[], Mapping[str, Fate]] | None = None,
    ) -> Batch:
        batch = Batch(entries, 1 if one_by_one else self._dispatcher.max_concurrency, conversation, recall)
        for timeline in RECORDING.get():
            timeline.batches.append(batch)
        return batch

    def open_alone(self, call: Call, conversation: str | None) -> tuple[Batch, Entry]:
        """For a call that is no part of the model's turn, such as one that a tool makes."""
        entry = Entry(call, None, announced=True)
        return self.open([entry], conversation), entry

    async def enter(self, batch: Batch, entry: Entry, call: Call, tool: Tool | None) -> None:
        """Wait until the call may run, or until `entry.refusal` says why it must not."""
        for bell in self._waits(batch, entry, call, tool):
            await bell.wait()

    def enter_sync(self, batch: Batch, entry: Entry, call: Call, tool: Tool | None) -> None:
        for bell in self._waits(batch, entry, call, tool):
            bell.wait_sync()

    def _waits(self, batch: Batch, entry: Entry, call: Call, tool: Tool | None) -> Iterator[Bell]:
        if bell := batch.arrive(entry, call, tool):
            yield bell
        if entry.fate:
            return
        outer = CURRENT_ENTRY.get()
        ancestors = outer.lineage if outer else ()
        pool, limit = (tool.pool, tool.max_concurrency) if tool else (None, None)
        bell = Bell()
        ticket = entry.ticket = Ticket(entry.call, batch.claim(entry), pool, limit, ancestors, bell.ring)
        why = None
        if not self._shared.acquire(ticket):
            yield bell
            now = claim_of(entry.call.effects)
            if (now.reads, now.writes) != (ticket.claim.reads, ticket.claim.writes):
                why = "another run changed what its path means while it waited. Call it again"
        if why := why or ticket.refusal:
            entry.refusal = skipped(why).text
            self.leave(batch, entry, "skipped")
            return
        entry.started, entry.lineage = perf_counter(), (*ancestors, ticket)
        CURRENT_ENTRY.set(entry)

    def leave(self, batch: Batch, entry: Entry, fate: Fate) -> None:
        """Say how a call ended, on every path and whether or not it entered. Only the first word counts."""
        ticket, entry.ticket = entry.ticket, None
        if ticket:
            # A task that runs calls one after another still has this one as its current entry.
            entry.lineage = ticket.ancestors
            self._shared.release(ticket)
        if fate == "ok" and entry.failed:
            fate = "error"
        if entry.result:
            status = entry.result.status
            batch.end(entry, fate if status == "ok" else status, entry.result.lingers)
        elif fate == "interrupted" and entry.started is None:
            batch.end(entry, "skipped")
        else:
            # A framework that gives up on a call may leave its thread, or its server, still working.
            batch.end(entry, fate, lingers=fate == "interrupted")

    def fit(self, batch: Batch, entry: Entry, text: str) -> str | None:
        """The text cut to the budget, or None if it fits.

        Results leave one at a time, so each keeps back half an even share of the turn for every result still to come.
        """
        budget, count = self._dispatcher.budget, len(batch.entries)
        with batch.lock:
            batch.measured += 1
            reserved = max(count - batch.measured, 0) * max(budget.per_turn // (2 * count), MIN_RESULT)
            cap = max(min(budget.per_result, budget.per_turn - batch.characters - reserved), MIN_RESULT)
            batch.characters += min(len(text), cap)
        if len(text) <= cap:
            return None
        own = entry.result if entry.result and entry.result.text == text else None
        result = own or Result(entry.call.id, entry.call.name, "ok", text)
        return fit([result], Budget(cap, cap), self._dispatcher.spills, batch.conversation)[0].text

    def refuse(self, why: str) -> str:
        """Fail the running call to one of the offered tools, whose arguments did not get as far as `run`."""
        if entry := CURRENT_ENTRY.get():
            entry.failed = True
        return not_run(why).text

    async def run(self, name: str, arguments: Arguments) -> Result:
        """Run one of the offered tools, with its validation, permission and timeout."""
        entry = CURRENT_ENTRY.get()
        call = Call(entry.call.id if entry else name, name, arguments)
        turn = await self._dispatcher.run([call], conversation=entry.call.conversation if entry else None)
        if entry and entry.call.name == name:
            entry.result = turn.results[0]
        return turn.results[0]


def _is_async(approve: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (approve, type(approve).__call__, getattr(approve, "ask_all", None))))


def _ask_in_turn(approve: Callable[[Call], Any], call: Call) -> Any:
    """A blocking approver gets one question at a time, though each call here is a turn of its own to the dispatcher."""
    entry = CURRENT_ENTRY.get()
    with (entry and entry.asking) or nullcontext():
        return approve(call)
