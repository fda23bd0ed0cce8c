"""The order of one turn's calls: who waits, what paths mean by then, and what a failure skips. No asyncio."""

import heapq
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from abreast.core.calls import Call, Status
from abreast.core.effects import FILE, Effects
from abreast.core.schedule import ALL_FILES, ROOT, Claim, ClaimIndex, Schedule
from abreast.dispatch.paths import LONGEST_PATH, claim_of

_ENDINGS = {"error": "failed", "denied": "was denied", "skipped": "was skipped", "interrupted": "was interrupted"}


@dataclass(slots=True, frozen=True)
class Wait:
    """An earlier call that a call waits for."""

    position: int
    reason: str


@dataclass(slots=True)
class _Entry:
    call: Call
    claim: Claim
    reassess: Callable[[], Effects] | None
    has_paths: bool
    doubts: int | None = None
    """The unfinished call that may yet change what this one's paths mean."""
    doubted: int | None = None
    released: bool = False
    ending: Status | None = None
    overtaken_by: int | None = None
    cause: int | None = None
    """The first failure in the line that led to this call being skipped."""


class Ordering:
    """Calls are added in order, once their effects are settled. Each is reported ready once, and then ended.

    While an earlier call may still change what a call's paths mean (a move, a link, a barrier), that call claims
    every file. When the earlier one ends, the paths are resolved again and the claim narrows.
    """

    def __init__(self) -> None:
        self._schedule = Schedule()
        self._entries: dict[int, _Entry] = {}
        self._relinkers = ClaimIndex()
        self._may_become_links: dict[str, int] = {}
        self._doubters: dict[int, list[int]] = {}
        self._failed = ClaimIndex()
        self._lingering = ClaimIndex()
        self._history: ClaimIndex | None = None

    def add(self, call: Call, reassess: Callable[[], Effects] | None = None, before: int | None = None) -> bool:
        """Returns whether the call is ready.

        `reassess` gives its effects afresh, if they can depend on the disk. With `before`, it waits only for the calls
        before that position.
        """
        entry = _Entry(call, claim_of(call.effects), reassess, call.effects.has_paths)
        self._entries[call.position] = entry
        self._history = None
        entry.released = self._schedule.arrive(call.position, self._stake(entry), before)
        return entry.released

    def end(self, position: int, status: Status, lingers: bool = False) -> list[int]:
        """Returns the calls that are now ready. `lingers`: its work may still be going on."""
        entry = self._entries[position]
        entry.ending = status
        if status != "ok" and entry.call.effects.writes:
            if lingers:
                self._lingering.add(position, entry.claim)
            if entry.call.effects.declared:
                self._failed.add(position, entry.claim)
        self._relinkers.discard(position)
        return self._release(self._schedule.end(position), self._doubters.pop(position, []))

    def forget(self, positions: Iterable[int]) -> None:
        """Take back the turn's last calls, of which no side effect has run."""
        for position in sorted(positions, reverse=True):
            if self._entries.pop(position, None):
                self._schedule.end(position)
                self._doubters.pop(position, None)
                for index in (self._relinkers, self._failed, self._lingering):
                    index.discard(position)

    def refresh(self, position: int) -> list[int]:
        """Resolve a ready call's paths again after a delay. Returns the ready calls, itself too if it still is."""
        self._entries[position].released = False
        return self._release([position], [])

    def claim(self, position: int) -> Claim:
        return self._entries[position].claim

    def obstacle(self, position: int) -> str | None:
        """Why a ready call must be skipped, in words for the model."""
        entry = self._entries[position]
        if self._lingering.claims and (earlier := self._lingering.latest_conflict(entry.claim, position)) is not None:
            return f"it depends on {self._name(earlier)}, which did not finish and may still be running"
        if self._failed.claims and entry.call.effects.writes:
            earlier = self._failed.latest_conflict(entry.claim, position)
            if earlier is not None:
                if (first := self._entries[earlier].cause) is not None:
                    earlier = first
                entry.cause = earlier
                return f"it depends on {self._name(earlier)}, which {_ENDINGS[self._entries[earlier].ending or '']}"
        if entry.overtaken_by is not None:
            return f"its path came to mean a file that a later call, {self._name(entry.overtaken_by)}, had already used"
        return None

    def waits(self, position: int) -> list[Wait]:
        """Every earlier call that this one waits for, and why."""
        if position not in self._entries:
            return []
        if self._history is None:
            self._history = ClaimIndex()
            for known, other in self._entries.items():
                self._history.add(known, other.claim)
        entry = self._entries[position]
        earlier = {p for p in self._history.conflicts(entry.claim) if p < position}
        reasons = {p: _why(self._entries[p], entry) for p in earlier}
        if entry.has_paths:
            for p, other in self._entries.items():
                if p < position and other.doubted is not None and _widened(other.claim).conflicts(entry.claim):
                    reasons.setdefault(other.doubted, f"it may change what the path in {p} means")
        return [Wait(p, reasons[p]) for p in sorted(reasons)]

    def _name(self, position: int) -> str:
        call = self._entries[position].call
        return f"{call.name} (id {call.id})"

    def _stake(self, entry: _Entry) -> Claim:
        """Note whom the call doubts and who should doubt it. Returns the claim to schedule it under."""
        position, effects, claim = entry.call.position, entry.call.effects, entry.claim
        if not entry.has_paths:
            if ROOT in claim.writes:
                self._relinkers.add(position, claim)
            return claim
        entry.doubts = self._relinker_before(entry)
        if entry.doubts is not None:
            entry.doubted = entry.doubts
            self._doubters.setdefault(entry.doubts, []).append(position)
            claim = _widened(claim)
        self._relinkers.discard(position)
        written = [key for key in claim.writes if key == ROOT or key.startswith(FILE)]
        if written and (ROOT in written or _relinks(entry.call)):
            self._relinkers.add(position, Claim(writes=written))
        elif effects.relinks is None:
            self._may_become_links.update(dict.fromkeys(written, position))
        return claim

    def _relinker_before(self, entry: _Entry) -> int | None:
        position = entry.call.position
        found = self._relinkers.latest_conflict(entry.claim, position)
        if found is None and self._may_become_links:
            for key in entry.claim.reads + entry.claim.writes:
                while key := key.rpartition("/")[0]:
                    writer = self._may_become_links.get(key, position)
                    if writer < position and writer in self._schedule.unfinished.claims:
                        return writer
        return found

    def _release(self, woken: list[int], doubters: list[int]) -> list[int]:
        """Look again, in order, at the paths of the calls that were woken or in doubt. Returns the ready ones."""
        if not woken and not doubters:
            return woken
        queue = sorted({*woken, *doubters})
        ready: list[int] = []
        last = None
        while queue:
            position = heapq.heappop(queue)
            entry = self._entries.get(position)
            if position == last or entry is None or entry.released:
                continue
            last = position
            if entry.has_paths:
                for later in self._resolve_again(entry):
                    heapq.heappush(queue, later)
            if not self._schedule.waiting(position):
                entry.released = True
                ready.append(position)
        return ready

    def _resolve_again(self, entry: _Entry) -> list[int]:
        """Returns the calls whose turn it is to be looked at."""
        position, before, was_wide = entry.call.position, entry.claim, entry.doubts is not None
        if entry.reassess:
            entry.call.effects = entry.reassess()
        claim = claim_of(entry.call.effects)
        if (claim.reads, claim.writes) != (before.reads, before.writes):
            entry.claim = claim
            self._history = None
            for later, other in self._entries.items():
                if later > position and other.released and other.claim.conflicts(claim):
                    entry.overtaken_by = later
        elif not was_wide:
            return []
        return self._schedule.revise(position, self._stake(entry)) + self._doubters.pop(position, [])


def _widened(claim: Claim) -> Claim:
    reads, writes = ([ALL_FILES if k.startswith(FILE) else k for k in keys] for keys in (claim.reads, claim.writes))
    return Claim(reads, writes)


def _relinks(call: Call) -> bool:
    """Whether a call that writes files may move or link them.

    Of a tool that does not say, we assume so unless it names just one plain file. Should such a tool make a link
    after all, the paths behind it are still resolved again, and a call that was overtaken meanwhile is skipped.
    """
    effects = call.effects
    if effects.relinks is not None:
        return effects.relinks
    paths = {name[len(FILE) :] for name in effects.reads + effects.writes if name.startswith(FILE)}
    if len(paths) > 1:
        return True
    (path,) = paths
    if os.path.islink(path) or os.path.isdir(path):
        return True
    texts = [v for v in call.arguments.values() if isinstance(v, str) and 0 < len(v) < LONGEST_PATH]
    others = [text for text in texts if not path.endswith(text)]
    return any(os.path.lexists(text) or os.path.lexists(os.path.join(os.path.dirname(path), text)) for text in others)


def _why(earlier: _Entry, later: _Entry) -> str:
    if ROOT in earlier.claim.writes:
        return "that call is a barrier"
    if ROOT in later.claim.writes:
        return "this call is a barrier"
    key = earlier.claim.contested(later.claim) or ""
    if ROOT in earlier.claim.reads + later.claim.reads and not key.startswith("\0"):
        reader = "this" if ROOT in later.claim.reads else "that"
        return f"{reader} call may read anything, and the other writes {_shown(key)}"
    return f"both touch {_shown(key)}"


def _shown(key: str) -> str:
    if key.startswith("\0"):
        return "a file with several names" if key.startswith("\0inode") else "something unknown"
    return (key[len(FILE) :] or "/") if key.startswith(FILE) else key
