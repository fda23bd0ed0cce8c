"""The record of a run: its steps, its outcome and its bill."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, cast

lazy from pydantic_core import to_jsonable_python

from abreast.agent.encoding import unpack
from abreast.core.calls import Call, Result, Usage
from abreast.wire.reply import FormatName, Message, StopReason

RunStatus = Literal[
    "running",
    "done",
    "stopped",
    "max_turns",
    "max_tokens",
    "max_cost",
    "timeout",
    "length",
    "refused",
    "no_answer",
    "failed",
    "crashed",
]

_EXPLANATIONS: dict[RunStatus, str] = {
    "running": "it is still running",
    "done": "it is done",
    "stopped": "it was stopped",
    "max_turns": "it reached its limit on turns",
    "max_tokens": "it reached its limit on tokens",
    "max_cost": "it reached its limit on cost",
    "timeout": "it reached its limit on time",
    "length": "the model's reply was cut off at its maximum length",
    "refused": "the model refused",
    "no_answer": "the model gave no valid final answer",
    "failed": "it failed",
    "crashed": "its process died",
}

StepKind = Literal["user", "nudge", "reply", "compaction", "expense"]
"""A nudge is a message of the agent's own. An expense adds no history: a failed reply, or a sub-agent's work."""


@dataclass(slots=True)
class Step:
    """One entry in a run. A reply is a turn, and only it uses the fields from `stop_reason` on."""

    kind: StepKind
    text: str = ""
    packed: bytes = field(default=b"", repr=False)
    """Its messages, encoded as they are sent."""
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    at: float = field(default_factory=time.time)
    """When it began, in seconds since the epoch. The other times, those of results too, count from here."""
    stop_reason: StopReason = "end"
    calls: list[Call] = field(default_factory=list)
    results: dict[int, Result] = field(default_factory=dict)
    """By position. Some are missing while the turn runs, and after a crash."""
    begun: set[int] = field(default_factory=set, repr=False)
    """The positions of the side effects that have started."""
    packed_results: bytes = field(default=b"", repr=False)
    model_seconds: float = 0.0
    seconds: float = 0.0

    @property
    def unfinished(self) -> bool:
        return bool(self.calls) and not self.packed_results

    @property
    def outcomes(self) -> list[tuple[Call, Result]]:
        """The calls that have results, in order."""
        return [(call, self.results[position]) for position, call in enumerate(self.calls) if position in self.results]

    @property
    def one_by_one(self) -> float:
        """The seconds that it takes to wait for the whole reply and then run its calls in order."""
        return self.model_seconds + sum(result.finished - result.started for result in self.results.values())

    @property
    def seconds_saved(self) -> float:
        return 0.0 if self.unfinished else max(0.0, self.one_by_one - self.seconds)


@dataclass(slots=True)
class Summary:
    """A run without its steps. The totals cover all its sittings."""

    id: str
    task: str
    model: str
    """`FORMAT:NAME`, as last used."""
    server: str | None = None
    """The host and port of the model's base URL, if it had one."""
    status: RunStatus = "running"
    output: Any = None
    """The final text or answer. An answer that is read from the store is plain data."""
    error: str | None = None
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    """US dollars, or None if a price is unknown."""
    turn_count: int = 0
    call_count: int = 0
    created: float = field(default_factory=time.time)
    meta: dict[str, Any] = field(default_factory=dict)
    """The caller's own JSON data, such as the settings to resume with."""

    @property
    def explanation(self) -> str:
        """The status as a clause: "it reached its limit on turns"."""
        return _EXPLANATIONS[self.status]

    @property
    def plain_output(self) -> Any:
        if self.output is None or isinstance(self.output, str):
            return self.output
        return to_jsonable_python(self.output, serialize_unknown=True, bytes_mode="base64")

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id, "status": self.status, "output": self.plain_output, "usage": asdict(self.usage)}


@dataclass(slots=True)
class Run(Summary):
    system: str = field(default="", repr=False)
    tools: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """Their schemas. Every request of the run has these and `system`, whatever has changed since it began."""
    steps: list[Step] = field(default_factory=list, repr=False)

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.usage += step.usage
        self.cost = None if self.cost is None or step.cost is None else self.cost + step.cost
        self.turn_count += step.kind == "reply"
        self.call_count += len(step.calls)

    @property
    def format(self) -> FormatName:
        return cast(FormatName, self.model.partition(":")[0])

    @property
    def latest(self) -> Step:
        """The last thing that was said."""
        return next(step for step in reversed(self.steps) if step.kind not in ("expense", "compaction"))

    @property
    def turns(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "reply"]

    @property
    def messages(self) -> list[Message]:
        """The whole history in the provider's format, as if it had never been compacted."""
        said = (step for step in self.steps if step.kind != "compaction")
        return [message for step in said for part in (step.packed, step.packed_results) for message in unpack(part)]

    @property
    def failures(self) -> list[tuple[Call, Result]]:
        """The calls that did not end `ok`. `call.effects.safe` tells a read, and `call.ask` why one was denied."""
        return [(call, result) for step in self.steps for call, result in step.outcomes if result.status != "ok"]

    @property
    def seconds_saved(self) -> float:
        """At most: calls that competed for the processor would each have been quicker alone."""
        return sum(step.seconds_saved for step in self.turns)
