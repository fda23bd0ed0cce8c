"""The order of one turn's calls: who waits, what paths mean by then, and what a failure skips. No asyncio."""

import heapq
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from abreast.core.calls import Call, Status
from abreast.core.effects import FILE, Effects
from abreast.core.schedule import ROOT, Claim, ClaimIndex, Schedule
from abreast.dispatch.paths import HARD_LINKS, LONGEST_PATH, claim_of, widened
from abreast.dispatch.waits import Wait as Wait
from abreast.dispatch.waits import Waits

_ENDINGS = {"error": "failed", "denied": "was denied", "skipped": "was skipped", "interrupted": "was interrupted"}


@dataclass(slots=True)
class _Entry:
    call: Call
    claim: Claim
    reassess: Callable[[], Effects] | None
    has_paths: bool
    doubted: int | None = None
    """The last call that could change what this one's paths mean."""
    wide: bool = False
    """It is scheduled as if it touched every file."""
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
        self._history: Waits | None = None
        self._released: ClaimIndex | None = None
        """Made only once a path has changed its meaning, as `_history` is only for `waits`."""

    def add(self, call: Call, reassess: Callable[[], Effects] | None = None, before: int | None = None) -> bool:
        """Returns whether the call is ready.

        `reassess` gives its effects afresh, if they can depend on the disk. With `before`, it waits only for the calls
        before that position.
        """
        has_paths = call.effects.has_paths
        entry = _Entry(call, claim_of(call.effects), reassess if has_paths else None, has_paths)
        self._entries[call.position] = entry
        self._history = None
        if self._schedule.arrive(call.position, self._stake(entry), before):
            self._mark_released(entry)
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
                self._released = self._history = None
                self._schedule.end(position)
                self._doubters.pop(position, None)
                for index in (self._relinkers, self._failed, self._lingering):
                    index.discard(position)

    def refresh(self, position: int) -> list[int]:
        """Resolve a ready call's paths again after a delay. Returns the ready calls, itself too if it still is."""
        self._entries[position].released = False
        if self._released:
            self._released.discard(position)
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
            entries = self._entries.items()
            doubted = {p: entry.doubted for p, entry in entries if entry.doubted is not None}
            self._history = Waits({p: entry.claim for p, entry in entries}, doubted)
        return self._history.of(position, self._entries[position].has_paths)

    def _name(self, position: int) -> str:
        call = self._entries[position].call
        return f"{call.name} (id {call.id})"

    def _mark_released(self, entry: _Entry) -> None:
        entry.released = True
        if self._released:
            self._released.add(entry.call.position, entry.claim)

    def _overtaker(self, entry: _Entry) -> int | None:
        if self._released is None:
            self._released = ClaimIndex()
            for position, other in self._entries.items():
                if other.released:
                    self._released.add(position, other.claim)
        last = self._released.latest_conflict(entry.claim, sys.maxsize)
        return last if last is not None and last > entry.call.position else None

    def _stake(self, entry: _Entry, wide: bool = False) -> Claim:
        """Note whom the call doubts and who should doubt it. Returns the claim to schedule it under."""
        position, effects, claim = entry.call.position, entry.call.effects, entry.claim
        if not entry.has_paths:
            if ROOT in claim.writes:
                self._relinkers.add(position, claim)
            return claim
        doubts = self._relinker_before(entry)
        if doubts is not None:
            entry.doubted, self._history = doubts, None
            self._doubters.setdefault(doubts, []).append(position)
        entry.wide = wide or doubts is not None
        if entry.wide:
            claim = widened(claim)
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
                self._mark_released(entry)
                ready.append(position)
        return ready

    def _resolve_again(self, entry: _Entry) -> list[int]:
        """Returns the calls whose turn it is to be looked at."""
        position, before, was_wide = entry.call.position, entry.claim, entry.wide
        if entry.reassess:
            entry.call.effects = entry.reassess()
        claim = claim_of(entry.call.effects)
        changed = (claim.reads, claim.writes) != (before.reads, before.writes)
        if not (changed or was_wide):
            return []
        if changed:
            entry.claim, self._history = claim, None
            entry.overtaken_by = self._overtaker(entry)
        # A file has gained a name, of which the claims that others made on its old names know nothing.
        staked = self._stake(entry, wide=changed and bool(_hard_links(claim) - _hard_links(before)))
        if entry.wide and was_wide and not changed:
            return []
        return self._schedule.revise(position, staked) + self._doubters.pop(position, [])


def _hard_links(claim: Claim) -> set[str]:
    return {key for key in claim.reads + claim.writes if key.startswith(HARD_LINKS + "/")}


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
