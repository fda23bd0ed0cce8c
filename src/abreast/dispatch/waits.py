"""Says afterwards which earlier calls a call waited for, and why."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

from abreast.core.effects import FILE
from abreast.core.schedule import ALL_FILES, ROOT, Claim, ClaimIndex
from abreast.dispatch.paths import HARD_LINKS, widened


@dataclass(slots=True, frozen=True)
class Wait:
    """An earlier call that a call waits for."""

    position: int
    reason: str


class Waits:
    """Takes each call's claim, and for a call whose paths were in doubt, the call that could change them."""

    def __init__(self, claims: Mapping[int, Claim], doubted: Mapping[int, int]) -> None:
        self._index = ClaimIndex()
        for position, claim in claims.items():
            self._index.add(position, claim)
        self._doubts: dict[tuple[int, bool], tuple[int, Claim]] = {}
        for position, relinker in doubted.items():
            wide = widened(claims[position])
            self._doubts.setdefault((relinker, ALL_FILES in wide.writes), (position, wide))
        # Calls with equal claims share their answers, or a turn on one file would explain every pair afresh.
        self._found: dict[tuple[tuple[str, ...], ...], tuple[list[int], list[Wait]]] = {}

    def of(self, position: int, has_paths: bool) -> list[Wait]:
        claims = self._index.claims
        claim = claims[position]
        key = claim.reads, claim.writes
        if key not in self._found:
            self._found[key] = sorted(set(self._index.conflicts(claim))), []
        rivals, explained = self._found[key]
        count = bisect_left(rivals, position)
        explained += [Wait(rival, _why(claims[rival], claim)) for rival in rivals[len(explained) : count]]
        if not (has_paths and self._doubts):
            return explained[:count]
        waits = {wait.position: wait for wait in explained[:count]}
        for (relinker, _), (doubter, wide) in self._doubts.items():
            if doubter < position and relinker not in waits and wide.conflicts(claim):
                waits[relinker] = Wait(relinker, f"it may change what the path in {doubter} means")
        return [waits[earlier] for earlier in sorted(waits)]


def _why(earlier: Claim, later: Claim) -> str:
    if ROOT in earlier.writes:
        return "that call is a barrier"
    if ROOT in later.writes:
        return "this call is a barrier"
    key = earlier.contested(later) or ""
    if ROOT in earlier.reads + later.reads and not key.startswith("\0"):
        reader = "this" if ROOT in later.reads else "that"
        return f"{reader} call may read anything, and the other writes {_shown(key)}"
    return f"both touch {_shown(key)}"


def _shown(key: str) -> str:
    if key.startswith("\0"):
        return (
            "a file with several names"
            if key.startswith(HARD_LINKS)
            else "what a call with invalid arguments may have meant to write"
        )
    return (key[len(FILE) :] or "/") if key.startswith(FILE) else key
