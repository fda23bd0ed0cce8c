"""All that changes while a job runs, apart from its rows: who has which item, and the ledger. No I/O."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from abreast.core.calls import Usage
from abreast.fanout.ledger import Bill, Ledger, Pace
from abreast.fanout.rows import STATUSES

MAX_TAKEOVERS = 2
"""An item that has outlived more workers than this may be what kills them."""
MAX_MODEL_FAILURES = 10
"""When this many branches in a row get no reply at all, the rest would fare no better."""


@dataclass(slots=True)
class Member:
    """A process that is working on the job."""

    seen: float
    is_worker: bool
    running: list[int] = field(default_factory=list)


@dataclass(slots=True)
class JobState:
    total: int
    started: float
    """When this round began. A rerun is a new round."""
    round: int = 1
    ended: float | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATUSES, 0))
    cursor: int = 0
    """Each item up to this one has a row, is running, or is in `again`."""
    again: list[int] = field(default_factory=list)
    takeovers: dict[str, int] = field(default_factory=dict)
    crew: dict[str, Member] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    closed: str | None = None
    """Why no more branches start."""
    halted: bool = False
    """Whether those that are running must stop too."""
    model_failures: int = 0
    proposals: int = 0
    owner: str | None = None
    """Who may apply proposals: whoever began to last."""

    @property
    def running(self) -> int:
        return sum(len(member.running) for member in self.crew.values())

    @property
    def unfinished(self) -> int:
        return self.total - sum(self.counts.values())

    @property
    def has_workers(self) -> bool:
        return any(member.is_worker for member in self.crew.values())

    def holds(self, name: str, number: int) -> bool:
        return name in self.crew and number in self.crew[name].running

    def close(self, why: str, *, halt: bool = False) -> None:
        if self.closed is None or (halt and not self.halted):
            self.closed, self.halted = why, halt

    def beat(self, name: str, is_worker: bool, now: float, lease: float) -> None:
        """Note that a member is alive, and take the items of those that have been silent too long."""
        self.crew.setdefault(name, Member(now, is_worker)).seen = now
        for other, member in list(self.crew.items()):
            if now - member.seen > lease:
                for number in map(str, member.running):
                    self.takeovers[number] = self.takeovers.get(number, 0) + 1
                self.dismiss(other)

    def dismiss(self, name: str) -> None:
        if member := self.crew.pop(name, None):
            self.again += member.running
        for key in [key for key in self.ledger.holds if key.startswith(name)]:
            self.ledger.write_off(key)

    def to_json(self) -> str:
        return _encode(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = json.loads(text)
        pace, bill, holds = (data["ledger"][name] for name in ("pace", "bill", "holds"))
        data["ledger"] = Ledger(Pace(**pace), Bill(**bill | {"usage": Usage(**bill["usage"])}), holds)
        data["crew"] = {name: Member(**member) for name, member in data["crew"].items()}
        return cls(**data)


def _fields(value: Any) -> dict[str, Any]:
    """Many times quicker than `asdict`, and a state is written for every request."""
    return {name: getattr(value, name) for name in value.__slots__}


_encode = json.JSONEncoder(default=_fields, separators=(",", ":"), check_circular=False).encode
