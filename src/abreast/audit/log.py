"""A log in terms that are the same for every agent. Times are seconds since the epoch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from abreast.core.calls import Arguments, Usage
from abreast.core.effects import UNDECLARED, Effects

Role = Literal["read", "search", "edit", "note", "check", "command", "script", "person", "unknown"]
"""What a call is for. `note` keeps the agent's own to-do list, `check` tests or builds, `person` asks the user."""


@dataclass(slots=True, eq=False)
class LoggedCall:
    """A reader fills the fields up to `reported`, and the effects table the rest."""

    name: str
    arguments: Arguments
    id: str = ""
    cwd: str = ""
    issued: float | None = None
    result: str | None = None
    failed: bool = False
    running: bool = False
    """The result came back while the work went on."""
    ended: float | None = None
    reported: float | None = None
    """The run time in seconds, where the agent measured it."""
    effects: Effects = field(default_factory=lambda: UNDECLARED)
    role: Role = "unknown"
    command: str | None = None
    """The text of a shell command."""

    @property
    def only_reads(self) -> bool:
        return self.role in ("read", "search")


@dataclass(slots=True, eq=False)
class LoggedTurn:
    """One reply of the model."""

    place: int
    """Its line in the file, or its message in a list, counted from 1."""
    prompt: str | None = None
    """What the user said since the turn before."""
    context: str = ""
    """What else the model was shown since then, apart from results."""
    text: str = ""
    thought: int = 0
    """Characters of reasoning."""
    calls: list[LoggedCall] = field(default_factory=list)
    began: float | None = None
    ended: float | None = None
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    aborted: bool = False
    key: str | None = None
    """Names this turn in any file that repeats it."""
    number: int = 0


@dataclass(slots=True)
class Log:
    file: str
    agent: str
    turns: list[LoggedTurn] = field(default_factory=list)
    unit: Literal["line", "row", "message", "step"] = "line"
    set_aside: Counter[str] = field(default_factory=Counter)
    """What was left out, by kind."""

    def place_of(self, turn: LoggedTurn) -> str:
        return f"{self.file}:{turn.place}" if self.unit == "line" else f"{self.file}, {self.unit} {turn.place}"
