"""Lays a turn's calls out in time, as they ran and under other policies. All use the same run times."""

from dataclasses import dataclass
from statistics import median

from abreast.audit.log import LoggedCall, LoggedTurn
from abreast.audit.table import files_of, logged_claim
from abreast.core.effects import ANYTHING
from abreast.core.schedule import ROOT, Claim, ClaimIndex, finish_times

MAX_STEP_SECONDS = 600.0
"""A longer reply or call is counted as this long: the machine slept, or someone was away."""
MAX_FILE_TOOL_SECONDS = 2.0
"""A file or to-do tool that seems to take longer is waiting for approval, or was logged late."""
_STARTUP_SECONDS = 0.1
"""An agent's own measure of a command leaves out the start of its shell."""
_MIN_TURNS_TO_FIT = 6


@dataclass(slots=True)
class Timed:
    """A turn, in seconds since its request was sent."""

    model: float
    calls: list[LoggedCall]
    issued: list[float]
    durations: list[float]

    def waiting(self, ends: list[float]) -> float:
        """How long the tools go on after the model has finished."""
        return max([self.model, *ends]) - self.model


def timed(turn: LoggedTurn, agent: str) -> tuple[Timed, list[float]]:
    """The turn, and when each call ended as it ran.

    A log shows when a call was made and when it ended. One that ended after an earlier call, where either is more than
    a read, is taken to have queued behind it. pi queues all calls.
    """
    model = _between(turn.began, turn.ended)
    issued = [max(0.0, model - _between(call.issued, turn.ended)) for call in turn.calls]
    durations, ends = [], []
    # For the calls so far, and for the side effects among them: the last end in the log, and in the layout.
    after_any = after_writes = (0.0, 0.0)
    for call, made in zip(turn.calls, issued, strict=True):
        overlaps = call.only_reads and agent != "pi"
        logged, laid = after_writes if overlaps else after_any
        queued = call.ended is not None and logged <= call.ended and not _ran_beside(call, logged)
        durations.append(_duration(call, max(call.issued or 0.0, logged) if queued else call.issued))
        ends.append((max(made, laid) if queued else made) + durations[-1])
        end = (call.ended or 0.0, ends[-1])
        after_any = max(after_any, end)
        after_writes = after_writes if overlaps else max(after_writes, end)
    return Timed(model, turn.calls, issued, durations), ends


def _ran_beside(call: LoggedCall, earlier_end: float) -> bool:
    return bool(call.reported and call.ended and call.ended - call.reported < earlier_end - _STARTUP_SECONDS)


def _between(start: float | None, end: float | None) -> float:
    return min(max(end - start, 0.0), MAX_STEP_SECONDS) if start and end else 0.0


def _duration(call: LoggedCall, start: float | None) -> float:
    seconds = _between(start, call.ended)
    if call.role == "person":
        return 0.0
    if call.reported is not None:
        return min(max(call.reported, min(seconds, call.reported + _STARTUP_SECONDS)), MAX_STEP_SECONDS)
    is_file_tool = call.command is None and call.role in ("read", "edit") and _names_files(call)
    return min(seconds, MAX_FILE_TOOL_SECONDS) if is_file_tool or call.role == "note" else seconds


def _names_files(call: LoggedCall) -> bool:
    return bool(files_of(call.effects.reads + call.effects.writes))


def joined(parts: list[Timed], overhead: float) -> Timed:
    """Turns as one. The model still writes every word, and saves only the fixed cost of each later request."""
    whole = Timed(0.0, [], [], [])
    for index, part in enumerate(parts):
        saved = min(overhead, part.model) if index else 0.0
        whole.calls += part.calls
        whole.durations += part.durations
        whole.issued += [whole.model + max(0.0, made - saved) for made in part.issued]
        whole.model += part.model - saved
    return whole


def request_overhead(samples: list[tuple[int, float]]) -> float:
    """The seconds that a reply takes before its length counts, from (tokens written, seconds) of a log's turns.

    It is where a line through the medians of the shortest and the longest third meets zero tokens.
    """
    samples = sorted(sample for sample in samples if sample[1])
    if len(samples) < _MIN_TURNS_TO_FIT:
        return min((seconds for _, seconds in samples), default=0.0)
    third = len(samples) // 3
    (few, quick), (many, slow) = (map(median, zip(*part, strict=True)) for part in (samples[:third], samples[-third:]))
    slope = max(0.0, (slow - quick) / (many - few)) if many > few else 0.0
    return float(max(0.0, quick - slope * few))


def ends_abreast(turn: Timed) -> list[float]:
    """Reads start as they are written, side effects when the reply ends, and each waits only for its conflicts."""
    starts = [made if call.effects.safe else turn.model for call, made in zip(turn.calls, turn.issued, strict=True)]
    if len(starts) <= 1 or all(call.effects.safe for call in turn.calls):
        return [start + duration for start, duration in zip(starts, turn.durations, strict=True)]
    return finish_times((logged_claim(call.effects) for call in turn.calls), turn.durations, starts)


def ends_hermes(turn: Timed) -> list[float]:
    """After the reply, the runs of `hermes_runs` go one after another."""
    ends: list[float] = []
    start = turn.model
    for run in hermes_runs(turn.calls):
        ends += [start + turn.durations[position] for position in run]
        start = max(ends[-len(run) :])
    return ends


def hermes_runs(calls: list[LoggedCall]) -> list[list[int]]:
    """Hermes 0.21's plan: reads and writes of paths share a run until one conflicts, and all else runs alone."""
    if len(calls) <= 1:
        return [[0]] if calls else []
    runs: list[list[int]] = []
    current = ClaimIndex()
    for position, call in enumerate(calls):
        shares = call.command is None and (call.only_reads or (call.role == "edit" and _names_files(call)))
        if not shares:
            claim = Claim(writes=[ROOT])
        else:
            claim = Claim() if ANYTHING in call.effects.reads else logged_claim(call.effects)
        if not runs or current.latest_conflict(claim, position) is not None:
            runs.append([])
            current = ClaimIndex()
        runs[-1].append(position)
        current.add(position, claim)
    return runs
