"""Finds the habits that cost turns or time."""

import json
import posixpath
import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from abreast.audit.findings import Finding, label
from abreast.audit.joining import MAX_TURN_CALLS, Group
from abreast.audit.log import LoggedCall, LoggedTurn
from abreast.audit.outcomes import cut_mark, has_failed
from abreast.audit.table import files_of
from abreast.audit.terms import MAX_DEPTH, last_sentence, subject_of, terms_of, values
from abreast.core.text import counted

_INTENT = re.compile(
    r"(?:(?:ok(?:ay)?|now|next|first|then|so|sure|alright|great|good|got it|of course)[, ]+)*"
    r"(?:let me|let's|i(?:'ll| will|'m going to| am going to|'m about to| need to| now need to))"
    r"(?: now| first| just| also| quickly| next)? "
    r"(?:add|apply|begin|call|change|check|create|delete|do|edit|examine|explore|fetch|find|fix|get|go ahead|grep"
    r"|implement|inspect|install|investigate|list|look|make|modify|open|patch|proceed|pull|query|read|remove|rerun"
    r"|retrieve|review|run|scan|search|see|start|take|test|try|update|use|verify|write)\b",
    re.I,
)
_HOLD_ON = re.compile(
    r"(?:(?:just )?(?:one|a) (?:moment|sec(?:ond)?)|please (?:hold|wait)|hold on)\b[\w ,]{0,20}\W*$", re.I
)
_AWAITS_USER = re.compile(r"\?|\b(?:if|once|when|after|unless|until|please|confirm)\b", re.I)
_NUDGE = re.compile(
    r"\W*(?:(?:yes|ok(?:ay)?|sure|thanks|well|and|please|continue|go (?:on|ahead)|carry on|proceed|do (?:it|that|so)"
    r"|keep going|then|now|so)\b\W*)*",
    re.I,
)
_CHANGES_FILES = re.compile(
    r">(?!&| ?/dev/null)|<<|\b(?:git|gh|sed|perl|patch|tee|mkdir|cp|mv|rm|ln|tar|unzip|curl|wget|rsync|black)\b"
    r"|prettier|fmt\b|format|generate|codegen|--fix|--write"
)
_LISTS = re.compile(r"list|search|find|query", re.I)
_LOOK_AHEAD = 30
"""The turns after a cut listing that are searched for a follow-up."""
_MAX_CHAINED_RESULT = 50_000


def find_habits(groups: list[Group], turns: list[LoggedTurn]) -> Iterator[Finding]:
    for group in groups:
        yield from _joins(group)
    for before, group in pairwise(groups):
        yield from _chain(before, group)
    for index, turn in enumerate(turns):
        following = turns[index + 1 : index + 1 + _LOOK_AHEAD]
        yield from _narration(turn, following)
        yield from _split_reads(turn)
        yield from _cut_listings(turn, following)


def _joins(group: Group) -> Iterator[Finding]:
    """One finding for each run of joins that show the same habit."""
    for kind, run in groupby(pairwise(group.turns), lambda pair: _habit(*pair)):
        pairs = list(run)
        turns = [pairs[0][0], *(later for _, later in pairs)]
        calls = [call for turn in turns for call in turn.calls]
        message = f"{counted(len(calls), 'call')} took {len(turns)} turns, and could have taken one."
        yield Finding(kind, turns, message, [_evidence(*pair) for pair in pairs], calls, turns[1:])


def _habit(earlier: LoggedTurn, later: LoggedTurn) -> str:
    before, after = ([call for call in turn.calls if call.role != "note"] for turn in (earlier, later))
    if not before or not after:
        return "bookkeeping"
    if not all(call.only_reads for call in after):
        return "spread-edits"
    return "serial-reads" if all(call.only_reads for call in before) else "held-reads"


def _evidence(earlier: LoggedTurn, later: LoggedTurn) -> str:
    text = f"Turn {later.number}: nothing in {label(later.calls[0])}"
    text += " or the calls beside it" if len(later.calls) > 1 else ""
    text += f" first appears in the results of turn {earlier.number}"
    if any(call.only_reads for call in earlier.calls):
        return text + ", and it only reads."
    return text + ", which only report success."


def _narration(turn: LoggedTurn, following: list[LoggedTurn]) -> Iterator[Finding]:
    if turn.calls or turn.aborted:
        return
    sentence = last_sentence(turn.text[-400:-60] + _HOLD_ON.sub("", turn.text[-60:])).replace("\u2019", "'")
    if not _INTENT.match(sentence) or _AWAITS_USER.search(sentence):
        return
    message = f"The reply ends with “{sentence}” and makes no call."
    if not following:
        yield Finding("narration", [turn], message, ["The log ends there."])
        return
    then = following[0]
    said = (then.prompt or "")[:200]
    if then.calls and _NUDGE.fullmatch(said):
        nudge = f" after the user's “{said}”" if said else ""
        evidence = f"Turn {then.number} makes the call{nudge}: {label(then.calls[0])}."
        yield Finding("narration", [turn, then], message, [evidence], then.calls, [turn])
    elif not said.startswith("[Request interrupted"):
        # What the user said may have changed the plan, so no turn is counted as saved.
        evidence = f"The user had to speak next: “{said}”" if said else f"Turn {then.number} makes none either."
        yield Finding("narration", [turn], message, [evidence])


def _split_reads(turn: LoggedTurn) -> Iterator[Finding]:
    """Reads on both sides of a barrier, where the later ones give no sign of wanting its outcome."""
    calls = turn.calls
    at = next((index for index, call in enumerate(calls) if not call.only_reads), 0)
    if not at or not _leaves_files_alone(calls[at]):
        return
    named = label(calls[at]) + (calls[at].command or "")
    movable = []
    for call in calls[at + 1 :]:
        if not call.only_reads:
            break
        paths = files_of(call.effects.reads)
        if len(paths) == len(call.effects.reads) and not any(posixpath.basename(path) in named for path in paths):
            movable.append(call)
    if movable:
        moved = set(movable)
        better = calls[:at] + movable + [call for call in calls[at:] if call not in moved]
        message = f"{label(calls[at])} runs alone, so the reads on its two sides cannot run together."
        evidence = [f"It does not name what {label(call)} reads." for call in movable[:5]]
        evidence.append("Keep the order as it is if a later read is meant to see what it does.")
        yield Finding("split-reads", [turn], message, evidence, better)


def _leaves_files_alone(call: LoggedCall) -> bool:
    """Whether this is a barrier that is not plainly there to change files."""
    if call.role == "command":
        return call.command is not None and not _CHANGES_FILES.search(call.command)
    return call.role in ("check", "unknown")


def _chain(before: Group, group: Group) -> Iterator[Finding]:
    """A lookup whose result the next reads only copy, with no choice among its items."""
    source = group.apart.on if group.apart and group.apart.kind == "value" else None
    if not source or not source.result or len(source.result) > _MAX_CHAINED_RESULT or not source.only_reads:
        return
    if source not in before.turns[-1].calls or not all(call.only_reads for call in group.turns[0].calls):
        return
    given = {call: {_bare(value, call) for _, value in values(call.arguments)} for call in group.calls}
    copied = set(_copied(_structure(source), set().union(*given.values())))
    assert group.apart
    passes_on = all(given[call] & copied for call in group.turns[0].calls)
    if passes_on and any(group.apart.term.lower() in value.lower() for value in copied):
        turns = [before.turns[-1], group.turns[0]]
        message = f"Turn {turns[1].number} only passes on what {label(source)} returned."
        evidence = [f"{group.apart.reason}: {group.apart.excerpt}"]
        yield Finding("chain", turns, message, evidence, [source, *group.turns[0].calls])


def _bare(value: str, call: LoggedCall) -> str:
    return value.removeprefix(call.cwd + "/").removeprefix("./")


def _structure(call: LoggedCall) -> object:
    try:
        return json.loads(call.result or "")
    except ValueError, RecursionError:
        lines = (call.result or "").splitlines()
        if len(lines) > MAX_TURN_CALLS + 1:  # More than one turn could pass on.
            return None
        return [_bare(line.strip(), call) for line in lines if line.strip() and not line.startswith("Found ")]


def _copied(data: object, used: set[str], depth: int = 0) -> list[str]:
    """The used values that a selector could pick: fields, and lists of which every item is used."""
    if isinstance(data, str | int):
        return [str(data)] if str(data) in used else []
    if depth > MAX_DEPTH or not isinstance(data, dict | list):
        return []
    parts = [_copied(item, used, depth + 1) for item in (data.values() if isinstance(data, dict) else data)]
    return [value for part in parts for value in part] if isinstance(data, dict) or all(parts) else []


def _cut_listings(turn: LoggedTurn, following: list[LoggedTurn]) -> Iterator[Finding]:
    for call in turn.calls[:MAX_TURN_CALLS]:
        is_listing = call.role == "search" or (call.role in ("read", "unknown") and _is_listing(call))
        cut = cut_mark(call) if is_listing and not has_failed(call) else None
        if cut and following and not any(_follows(call, later) for then in following for later in then.calls):
            evidence = [
                f"Its result says “{cut}”.",
                "No call in the turns that follow repeats, narrows or pages it.",
            ]
            yield Finding("cut-listing", [turn], f"{label(call)} was cut, and the rest was never seen.", evidence)


def _is_listing(call: LoggedCall) -> bool:
    is_json = (call.result or "").startswith("{") and not files_of(call.effects.reads)
    return call.command is None and (is_json or bool(_LISTS.search(call.name)))


def _follows(listing: LoggedCall, call: LoggedCall) -> bool:
    if call.name == "read_output" or (call.name == listing.name and listing.role != "search"):
        return True
    if call.role != "search":
        return False
    if (sought := subject_of(listing).sought) and (later := subject_of(call).sought):
        return any(word in other or other in word for word in sought for other in later)
    return call.effects.reads == listing.effects.reads or not set(terms_of(listing)).isdisjoint(terms_of(call))
