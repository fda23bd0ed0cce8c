"""Lets one turn's calls through in a safe order, while a framework decides when, and whether, each one comes."""

import heapq
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Literal

from abreast.adapters.bell import Bell
from abreast.adapters.catalog import effects_of
from abreast.core.calls import Call, Result, Status
from abreast.core.schedule import Claim, ClaimIndex
from abreast.core.tools import Tool
from abreast.dispatch.admission import skipped
from abreast.dispatch.ordering import Ordering
from abreast.dispatch.paths import claim_of
from abreast.dispatch.shared import Ticket

Fate = Status | Literal["paused", "missing"]
"""`paused`: it will run when the run resumes. `missing`: nobody can tell whether or when it will run."""

RECALL_SECONDS = 0.05
PATIENCE_SECONDS = 2.0
"""How long calls wait for an earlier one of which there is no sign, before it counts as missing."""


@dataclass(slots=True, eq=False)
class Entry:
    """One call. A call that is known not to come is given its fate from the start."""

    call: Call
    tool: Tool | None
    fate: Fate | None = None
    announced: bool = False
    """The framework has it in hand, and the adapter is sure to learn how it ends."""
    arrived: bool = False
    failed: bool = False
    """The tool raised, even if the framework goes on to turn that into a result."""
    lingers: bool = False
    hold: bool = False
    """It must not run until a paused call has."""
    refusal: str | None = None
    """Why it must not run, in words for the model."""
    ticket: Ticket | None = None
    lineage: tuple[Ticket, ...] = ()
    """The tickets of the calls that it runs inside, and its own while it runs."""
    asking: threading.Lock | None = None
    """Held while a person is asked about any call of its batch."""
    result: Result | None = None
    """Set by a tool that ran on our own dispatcher, which knows more about it than the framework does."""
    started: float | None = None
    finished: float | None = None
    ready: bool = False
    has_lane: bool = False
    bell: Bell | None = None


class Batch:
    """Any thread may use it. Calls join the schedule in the model's order, with the arguments that they arrive with.

    `recall` gives the fates of calls that ended before the run was resumed. It is asked only if one is waited for.
    """

    def __init__(
        self,
        entries: Iterable[Entry],
        lanes: int,
        conversation: str | None = None,
        recall: Callable[[], Mapping[str, Fate]] | None = None,
    ) -> None:
        self.entries: list[Entry] = []
        self.conversation = conversation
        self.ordering: Ordering | None = None
        """Made for the first side effect. Until then all calls are reads, and none waits for another."""
        self.characters = self.measured = 0
        """The text that results have used so far, and how many results that is."""
        self.lock = threading.Lock()
        self._asking = threading.Lock()
        self._by_id: dict[str, list[Entry]] = {}
        self._free_lanes = lanes
        self._recall = recall
        self._scheduled = 0
        self._ready: list[int] = []
        self._queue: list[int] = []
        self._unsettled = ClaimIndex()
        self._timer: threading.Timer | None = None
        self._last_arrival = -1
        for entry in entries:
            self.append(entry)

    def append(self, entry: Entry) -> Entry:
        with self.lock:
            entry.call.position, entry.call.conversation = len(self.entries), self.conversation
            entry.asking = self._asking
            self.entries.append(entry)
            self._by_id.setdefault(entry.call.id, []).append(entry)
        return entry

    def announce(self, call_id: str) -> Entry | None:
        """The framework has begun on a call. None if no such call is expected."""
        with self.lock:
            for entry in self._by_id.get(call_id, ()):
                if not entry.announced and entry.fate in (None, "missing"):
                    entry.announced = True
                    return entry
        return None

    def arrive(self, entry: Entry, call: Call, tool: Tool | None) -> Bell | None:
        """The call is about to run, as given. Returns what to wait for before its `hold` and `refusal` are known."""
        effects = effects_of(tool, call.arguments)
        with self.lock:
            position = entry.call.position
            if position < self._scheduled:
                self._arrive_late(entry, same=effects == entry.call.effects)
            else:
                entry.call.name, entry.call.arguments, entry.call.effects = call.name, call.arguments, effects
                entry.tool = tool
            entry.arrived, entry.fate = True, None
            self._last_arrival = max(self._last_arrival, position)
            self._advance()
            if entry.has_lane or entry.fate:
                return None
            entry.bell = Bell()
            return entry.bell

    def end(self, entry: Entry, fate: Fate, lingers: bool = False) -> None:
        """Record how a call ended, whether or not it arrived. Only the first word counts."""
        with self.lock:
            if entry.fate is None or (entry.fate == "missing" and not entry.arrived):
                entry.lingers = lingers
                self._end(entry, fate)
                self._advance()

    def claim(self, entry: Entry) -> Claim:
        ordering = self.ordering
        return ordering.claim(entry.call.position) if ordering else claim_of(entry.call.effects)

    def is_overtaken(self, entry: Entry) -> bool:
        """Whether running a call again, after it has ended, could put it behind a later one that conflicts."""
        claim = claim_of(entry.call.effects)
        later = (other for other in self.entries[entry.call.position + 1 :] if other.fate != "skipped")
        return any(claim.conflicts(claim_of(effects_of(other.tool, other.call.arguments))) for other in later)

    def _arrive_late(self, entry: Entry, same: bool) -> None:
        """It was given up for missing, so nothing that conflicts with it has run, unless its effects have changed."""
        if not same:
            entry.refusal = skipped("its arguments changed after later calls had been let through. Call it again").text
        if entry.ready:
            heapq.heappush(self._ready, entry.call.position)

    def _advance(self) -> None:
        entries = self.entries
        while self._scheduled < len(entries) and ((entry := entries[self._scheduled]).arrived or entry.fate):
            self._schedule(entry)
        while self._ready:
            self._decide(entries[heapq.heappop(self._ready)])
        while self._queue and self._free_lanes:
            entry = entries[heapq.heappop(self._queue)]
            if entry.fate is None:
                self._free_lanes -= 1
                entry.has_lane = True
                if entry.bell:
                    entry.bell.ring()
                    entry.bell = None
        if self._timer or self._scheduled < self._last_arrival:
            self._watch()

    def _schedule(self, entry: Entry) -> None:
        call = entry.call
        if not entry.arrived:
            call.effects = effects_of(entry.tool, call.arguments)
        if call.effects.writes and not self.ordering:
            self._begin_ordering()
        self._scheduled += 1
        if not self.ordering or _add(self.ordering, entry):
            heapq.heappush(self._ready, call.position)

    def _begin_ordering(self) -> None:
        ordering, reads = Ordering(), self.entries[: self._scheduled]
        for read in reads:
            _add(ordering, read)
        self.ordering = ordering
        for read in reads:
            if read.ready and read.fate:
                self._pass_on(read)

    def _decide(self, entry: Entry) -> None:
        """The calls that this one depends on have ended, or will not run for now."""
        entry.ready = True
        position = entry.call.position
        if entry.fate:
            return self._pass_on(entry)
        why = self.ordering and self.ordering.obstacle(position)
        earlier = self._unsettled.latest_conflict(self.claim(entry), position) if self._unsettled.claims else None
        if earlier is not None and not why:
            other = self.entries[earlier]
            entry.hold = other.fate == "paused"
            why = f"it depends on {other.call.name} (id {other.call.id}), which has not run yet. Call it again"
        if why:
            entry.refusal = skipped(why).text
        if entry.refusal:
            return self._end(entry, "paused" if entry.hold else "skipped")
        return heapq.heappush(self._queue, position)

    def _end(self, entry: Entry, fate: Fate) -> None:
        entry.fate, entry.finished = fate, perf_counter()
        if entry.has_lane:
            entry.has_lane = False
            self._free_lanes += 1
        if entry.bell:
            entry.bell.ring()
            entry.bell = None
        if entry.ready:
            self._pass_on(entry)

    def _pass_on(self, entry: Entry) -> None:
        """Release the calls that wait for one that has a fate."""
        if not self.ordering:
            return
        position, fate = entry.call.position, entry.fate
        status: Status = "ok"
        if fate == "paused" or fate == "missing":
            self._unsettled.discard(position)
            self._unsettled.add(position, self.claim(entry))
        elif fate:
            self._unsettled.discard(position)
            status = fate
        for later in self.ordering.end(position, status, entry.lingers):
            heapq.heappush(self._ready, later)

    def _watch(self) -> None:
        """Keep a timer going for as long as a call is stuck behind one of which there is no sign."""
        stuck = self._scheduled < self._last_arrival and not self.entries[self._scheduled].announced
        if stuck and self._timer is None:
            self._timer = threading.Timer(RECALL_SECONDS if self._recall else PATIENCE_SECONDS, self._give_up)
            self._timer.daemon = True
            self._timer.start()
        elif self._timer and not stuck:
            self._timer.cancel()
            self._timer = None

    def _give_up(self) -> None:
        recall, self._recall = self._recall, None
        fates: Mapping[str, Fate] = {}
        try:
            fates = recall() if recall else {}
        finally:
            with self.lock:
                expired = self._timer is threading.current_thread()
                if expired:
                    self._timer = None
                for entry in self.entries[self._scheduled :]:
                    if not (entry.announced or entry.fate):
                        lost = expired and not recall and entry.call.position < self._last_arrival
                        entry.fate = "missing" if lost else fates.get(entry.call.id)
                self._advance()


def _add(ordering: Ordering, entry: Entry) -> bool:
    call, tool = entry.call, entry.tool
    return ordering.add(call, lambda: effects_of(tool, call.arguments))
