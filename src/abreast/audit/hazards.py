"""Finds turns that a runtime or a provider can get wrong."""

from collections.abc import Iterator

from abreast.audit.findings import Finding, label
from abreast.audit.joining import MAX_TURN_CALLS, MAX_TURN_RESULTS, is_oversized
from abreast.audit.log import LoggedTurn
from abreast.audit.table import logged_claim
from abreast.core.effects import ANYTHING
from abreast.core.schedule import ClaimIndex
from abreast.core.text import counted

_MAX_EVIDENCE = 5


def find_hazards(turn: LoggedTurn) -> Iterator[Finding]:
    if len(turn.calls) > 1 and (evidence := list(_conflicts(turn))):
        message = "These calls give the right outcome only if the runtime keeps their order."
        yield Finding("conflict", [turn], message, evidence[:_MAX_EVIDENCE], turn.calls)
    if unanswered := [call for call in turn.calls if call.result is None]:
        cause = "The reply was broken off. " if turn.aborted else ""
        message = f"{cause}{counted(len(unanswered), 'call')} got no result, and providers refuse such a history."
        evidence = [f"No result has the id {call.id} of {label(call)}." for call in unanswered[:_MAX_EVIDENCE]]
        yield Finding("no-result", [turn], message, evidence)
    if is_oversized(turn.calls):
        size = sum(len(call.result or "") for call in turn.calls)
        message = (
            f"{counted(len(turn.calls), 'call')} returned {size:,} characters, which every later turn sends again."
        )
        limits = f"A turn is oversized above {MAX_TURN_CALLS} calls or {MAX_TURN_RESULTS:,} characters."
        yield Finding("oversized", [turn], message, [limits])


def _conflicts(turn: LoggedTurn) -> Iterator[str]:
    """Conflicts over named resources. A barrier is left out: nothing is known of what it touches."""
    if not any(call.role == "edit" for call in turn.calls):
        return
    index = ClaimIndex()
    for position, call in enumerate(turn.calls):
        if call.role == "note" or ANYTHING in call.effects.reads + call.effects.writes:
            continue
        claim = logged_claim(call.effects)
        if (other := index.latest_conflict(claim, position)) is not None:
            verb = "both write" if claim.writes and index.claims[other].writes else "read and write"
            key = claim.contested(index.claims[other]) or ""
            names = (*call.effects.writes, *call.effects.reads, *turn.calls[other].effects.writes)
            name = next((name for name in names if name.casefold() == key), key).removeprefix("file:")
            yield f"Calls {other + 1} ({turn.calls[other].name}) and {position + 1} ({call.name}) {verb} {name}."
        index.add(position, claim)
