"""What the audit can find, and what it says of each kind."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from abreast.audit.log import LoggedCall, LoggedTurn
from abreast.audit.terms import values


class Kind(NamedTuple):
    title: str
    advice: str
    """A line for the agent's prompt. Hazards, which are the runtime's to mend, have none."""


KINDS = {
    "serial-reads": Kind(
        "One known read per turn",
        "Ask for every read and search that you already know you need in one turn.",
    ),
    "spread-edits": Kind(
        "Edits and their check spread over turns",
        "Put all the edits of a change in one turn, followed by the command that checks them.",
    ),
    "held-reads": Kind(
        "Reads held back until a write",
        "Do not wait for an edit to return before your next read: ask for both in one turn.",
    ),
    "bookkeeping": Kind(
        "A turn spent on the to-do list",
        "Update the to-do list in the same turn as the next piece of work, never in a turn of its own.",
    ),
    "narration": Kind(
        "Narrating without calling",
        "When you say that you will do something, make the call in the same reply.",
    ),
    "split-reads": Kind(
        "A barrier between reads",
        "Within a turn, put reads first and commands last, so that the reads run together.",
    ),
    "chain": Kind(
        "Lookups that a chain would join",
        "When a lookup only feeds ids or paths to the next, send both as one chain.",
    ),
    "cut-listing": Kind(
        "A cut listing never followed up",
        "A listing marked as cut is not the whole set: narrow it or fetch the rest before you conclude.",
    ),
    "conflict": Kind("Conflicting calls in one turn", ""),
    "no-result": Kind("Calls without results", ""),
    "oversized": Kind("Oversized turns", ""),
}


@dataclass(slots=True)
class Finding:
    kind: str
    turns: list[LoggedTurn]
    message: str
    evidence: list[str]
    better: list[LoggedCall] = field(default_factory=list)
    """The calls of the better turn, in order."""
    avoidable: list[LoggedTurn] = field(default_factory=list)
    """The turns that the better one saves."""

    @property
    def is_hazard(self) -> bool:
        return not KINDS[self.kind].advice

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "title": KINDS[self.kind].title,
            "hazard": self.is_hazard,
            "turns": [turn.number for turn in self.turns],
            "places": [turn.place for turn in self.turns],
            "message": self.message,
            "evidence": self.evidence,
            "better_turn": [{"id": call.id, "name": call.name, "summary": summary(call)} for call in self.better],
            "turns_saved": len(self.avoidable),
        }


def summary(call: LoggedCall, width: int = 160) -> str:
    """The gist of a call's arguments, on one line."""
    if call.command:
        text = call.command
    elif call.role == "edit" and call.effects.writes:
        text = " ".join(name.removeprefix("file:") for name in call.effects.writes)
    else:
        text = " ".join(value[: 2 * width] for _, value in values(call.arguments))
    text = " ".join(text[: 4 * width].replace((call.cwd.rstrip("/") or "/workspace") + "/", "").split())
    return text if len(text) <= width else text[: width - 1] + "…"


def label(call: LoggedCall) -> str:
    return f"{call.name}({summary(call, 70)})"
