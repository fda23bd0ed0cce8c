"""Groups a log's turns into the turns that it needed."""

from dataclasses import dataclass

from abreast.audit.dependency import Batch, Dependency
from abreast.audit.log import LoggedCall, LoggedTurn
from abreast.audit.terms import Known, folded
from abreast.dispatch.budget import Budget

MAX_TURN_CALLS = 64
MAX_TURN_RESULTS = Budget().per_turn
"""A turn with more calls or more characters of results is oversized, so no join makes one."""


@dataclass(slots=True)
class Group:
    """Consecutive turns that could have been one."""

    turns: list[LoggedTurn]
    apart: Dependency | None
    """Why it could not join the group before. None if either has no calls."""

    @property
    def calls(self) -> list[LoggedCall]:
        return [call for turn in self.turns for call in turn.calls]


def join_turns(turns: list[LoggedTurn]) -> list[Group]:
    groups: list[Group] = []
    known = Known()
    prompt = b""
    batch = Batch(known)
    for turn in turns:
        apart = _dependency(batch, turn) if batch.calls and turn.calls else None
        if batch.calls and turn.calls and not apart:
            groups[-1].turns.append(turn)
        else:
            batch.close()
            for earlier in groups[-1].turns[1:] if groups else ():
                known.add(folded(earlier.text))
            prompt = prompt if turn.prompt is None else folded(turn.prompt)
            known.add(folded(f"{turn.context}\n{turn.prompt or ''}\n{turn.text}"))
            batch = Batch(known, prompt)
            groups.append(Group([turn], apart))
        for call in turn.calls:
            batch.add(call)
    return groups


def is_oversized(calls: list[LoggedCall]) -> bool:
    return len(calls) > MAX_TURN_CALLS or sum(len(call.result or "") for call in calls) > MAX_TURN_RESULTS


def _dependency(batch: Batch, turn: LoggedTurn) -> Dependency | None:
    if turn.prompt is not None:
        return Dependency("user", "a message came between")
    if turn.aborted or any(call.result is None for call in batch.calls + turn.calls):
        return Dependency("outcome", "a call has no result")
    if is_oversized(batch.calls + turn.calls):
        return Dependency("limit", "the joined turn would be oversized")
    return next(filter(None, map(batch.dependency, turn.calls)), None) or batch.reaction(turn.text, turn.calls)
