"""What is known of one item when its branch has ended."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from abreast.core.calls import Arguments, Usage

RowStatus = Literal["ok", "partial", "aborted"]
STATUSES: tuple[RowStatus, ...] = ("ok", "partial", "aborted")


@dataclass(slots=True, frozen=True)
class Proposed:
    """A side effect that a branch asked for, and that did not run."""

    tool: str
    arguments: Arguments


@dataclass(slots=True)
class Row:
    """`coverage`, `finding` and `confidence` are the model's words. The rest is what abreast saw."""

    number: int
    """The item's place in the input, from 1."""
    item: Any
    status: RowStatus
    reason: str = ""
    """Why it is not `ok`."""
    coverage: str = ""
    finding: str = ""
    confidence: float | str | None = None
    failures: list[str] = field(default_factory=list)
    """Every tool call that did not end `ok`, even if a later try did."""
    proposals: list[Proposed] = field(default_factory=list)
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    seconds: float = 0.0
    """Its own time, without waits for the shared rate."""

    def as_json(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        proposals = [{"tool": proposed.tool, "arguments": proposed.arguments} for proposed in self.proposals]
        return plain | {"proposals": proposals, "usage": asdict(self.usage)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        proposals = [Proposed(**proposed) for proposed in data.get("proposals", ())]
        fields: dict[str, Any] = data | {"proposals": proposals, "usage": Usage(**data.get("usage", {}))}
        return cls(**fields)


def call_text(tool: str, arguments: Arguments) -> str:
    """As in `refund(order_id='17', amount=140)`."""
    return f"{tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
