"""The conflict rule, and the state machine that says which calls are ready."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from abreast.core.effects import ANYTHING, FILE

ROOT = ""
ALL_FILES = FILE
NOTHING = "\0"
"""Stands in for the resources of a call that has none, so that it still keeps its side of a barrier."""

_READ, _WRITE, _READ_BELOW, _WRITE_BELOW = "rwRW"
_Traces = tuple[tuple[str, ...], tuple[str, ...]]


MAX_DEPTH = 64
"""A name nested deeper than this stands for its ancestor at this depth."""


def key_of(name: str) -> str:
    """The comparable form of a resource that is not a file. Spellings that might mean one thing get one key."""
    parts: list[str] = []
    for part in name.casefold().split("/"):
        part = part.strip()
        if part == "..":
            return parts[0] if parts else ROOT
        if part == ANYTHING or len(parts) == MAX_DEPTH:
            break
        if part and part != ".":
            parts.append(part)
    return "/".join(parts)


def _traces(key: str, writes: bool) -> _Traces:
    """The marks and probes of one key."""
    marks, probes = _ancestors_traces(key.rpartition("/")[0], writes) if key else ((), ())
    written = _WRITE + key
    if writes:
        return (written, *marks), (written, _READ + key, _WRITE_BELOW + key, _READ_BELOW + key, *probes)
    return (_READ + key, *marks), (written, _WRITE_BELOW + key, *probes)


@lru_cache(maxsize=1024)
def _ancestors_traces(parent: str, writes: bool) -> _Traces:
    keys = [parent]
    while parent:
        keys.append(parent := parent.rpartition("/")[0])
    below, rivals = (_WRITE_BELOW, (_READ, _WRITE)) if writes else (_READ_BELOW, (_WRITE,))
    return tuple(below + key for key in keys), tuple(rival + key for key in keys for rival in rivals)


class Claim:
    """Resources as keys: `/`-separated names, of which `ROOT` holds all.

    A claim leaves `marks` on its keys and their ancestors, and looks at `probes` for the marks of others. Two claims
    conflict exactly when a probe of one is a mark of the other, so finding conflicts never compares pairs.
    """

    __slots__ = ("_marks", "_probes", "reads", "writes")

    def __init__(self, reads: Iterable[str] = (), writes: Iterable[str] = ()) -> None:
        self.writes = tuple(writes)
        self.reads = tuple(reads) or (() if self.writes else (NOTHING,))
        self._marks: tuple[str, ...] = ()
        self._probes: tuple[str, ...] = ()

    @property
    def marks(self) -> tuple[str, ...]:
        return self._marks or self._trace()[0]

    @property
    def probes(self) -> tuple[str, ...]:
        return self._probes or self._trace()[1]

    def _trace(self) -> _Traces:
        traces = [_traces(key, False) for key in self.reads] + [_traces(key, True) for key in self.writes]
        if len(traces) == 1:
            self._marks, self._probes = traces[0]
        else:
            self._marks, self._probes = (
                tuple({t for each in side for t in each}) for side in zip(*traces, strict=True)
            )
        return self._marks, self._probes

    def conflicts(self, other: Claim) -> bool:
        """Whether one of the two writes what the other reads or writes."""
        return not set(self.probes).isdisjoint(other.marks)

    def contested(self, other: Claim) -> str | None:
        """The narrowest key over which the two conflict."""
        pairs = [(a, b) for a in self.writes for b in other.writes + other.reads]
        pairs += [(a, b) for a in self.reads for b in other.writes]
        keys = [max(a, b, key=len) for a, b in pairs if _holds(a, b) or _holds(b, a)]
        return max(keys, key=lambda key: (not key.startswith(NOTHING), len(key)), default=None)

    def __repr__(self) -> str:
        return f"Claim(reads={self.reads}, writes={self.writes})"


def _holds(outer: str, inner: str) -> bool:
    return outer in (ROOT, inner) or inner.startswith(outer + "/")


class ClaimIndex:
    """Claims by position, searchable for conflicts. Reads are not marked until a write looks for them."""

    __slots__ = ("_marked", "_unmarked", "_writers", "claims")

    def __init__(self) -> None:
        self.claims: dict[int, Claim] = {}
        self._unmarked: dict[int, Claim] = {}
        self._marked: dict[str, list[int]] = {}
        self._writers = 0

    def add(self, position: int, claim: Claim) -> None:
        self.claims[position] = claim
        if claim.writes:
            self._writers += 1
            self._mark(position, claim)
        else:
            self._unmarked[position] = claim

    def discard(self, position: int) -> None:
        claim = self.claims.pop(position, None)
        if claim is None or self._unmarked.pop(position, None) is not None:
            return
        self._writers -= bool(claim.writes)
        marked = self._marked
        for mark in claim.marks:
            positions = marked[mark]
            if len(positions) == 1:
                del marked[mark]
            else:
                del positions[bisect_left(positions, position)]

    def latest_conflict(self, claim: Claim, before: int) -> int | None:
        latest = -1
        for positions in self._rivals(claim):
            count = bisect_left(positions, before)
            if count and positions[count - 1] > latest:
                latest = positions[count - 1]
        return None if latest < 0 else latest

    def conflicts(self, claim: Claim) -> Iterator[int]:
        """Every position that conflicts with the claim, in no order and perhaps more than once."""
        for positions in self._rivals(claim):
            yield from positions

    def _rivals(self, claim: Claim) -> Sequence[list[int]]:
        if not claim.writes:
            if not self._writers:
                return ()
        elif self._unmarked:
            for position, read in self._unmarked.items():
                self._mark(position, read)
            self._unmarked.clear()
        marked = self._marked
        return [marked[probe] for probe in claim.probes if probe in marked]

    def _mark(self, position: int, claim: Claim) -> None:
        marked = self._marked
        for mark in claim.marks:
            if mark in marked:
                insort(marked[mark], position)
            else:
                marked[mark] = [position]


class Schedule:
    """A call arrives, a call ends, and some calls become ready.

    A waiting call watches only the latest unfinished call that it conflicts with, and looks again when that one
    goes. So a turn costs time in proportion to its calls, even when all of them conflict.
    """

    __slots__ = ("_horizons", "_watchers", "_watching", "unfinished")

    def __init__(self) -> None:
        self.unfinished = ClaimIndex()
        self._watchers: dict[int, list[int]] = {}
        self._watching: dict[int, int] = {}
        self._horizons: dict[int, int] = {}

    def arrive(self, position: int, claim: Claim, before: int | None = None) -> bool:
        """Add a call, to wait for all earlier ones or only those `before`. Returns whether it is ready at once."""
        if before is not None:
            self._horizons[position] = before
        ready = self._look(position, claim)
        self.unfinished.add(position, claim)
        return ready

    def end(self, position: int) -> list[int]:
        """Remove a call, ready or not. Returns the calls that are now ready, in order."""
        self.unfinished.discard(position)
        self._watching.pop(position, None)
        self._horizons.pop(position, None)
        return self._wake(position)

    def revise(self, position: int, claim: Claim) -> list[int]:
        """Replace the claim of a call that has not started. Returns the ready calls, perhaps itself among them."""
        self.unfinished.discard(position)
        self._watching.pop(position, None)
        ready = [position] if self.arrive(position, claim) else []
        return ready + self._wake(position)

    def waiting(self, position: int) -> bool:
        return position in self._watching

    def _look(self, position: int, claim: Claim) -> bool:
        blocker = self.unfinished.latest_conflict(claim, self._horizons.get(position, position))
        if blocker is None:
            return True
        self._watching[position] = blocker
        self._watchers.setdefault(blocker, []).append(position)
        return False

    def _wake(self, position: int) -> list[int]:
        ready = []
        for watcher in self._watchers.pop(position, ()):
            if self._watching.get(watcher) == position:
                del self._watching[watcher]
                if self._look(watcher, self.unfinished.claims[watcher]):
                    ready.append(watcher)
        ready.sort()
        return ready


def finish_times(
    claims: Iterable[Claim], durations: Iterable[float], not_before: Iterable[float] | None = None
) -> list[float]:
    """When each call would end if only conflicts and `not_before` held it up. The greatest is the critical path."""
    free_at: dict[str, float] = {}
    earliest = iter(not_before or ())
    times = []
    for claim, duration in zip(claims, durations, strict=True):
        end = max(next(earliest, 0.0), *(free_at.get(probe, 0.0) for probe in claim.probes)) + duration
        for mark in claim.marks:
            free_at[mark] = max(free_at.get(mark, 0.0), end)
        times.append(end)
    return times
