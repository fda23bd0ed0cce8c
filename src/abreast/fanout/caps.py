"""The controls on a fan-out."""

from dataclasses import asdict, dataclass

from abreast.core.errors import DeclarationError
from abreast.core.tools import check_positive

MAX_CONCURRENCY = 1000


@dataclass(slots=True, frozen=True)
class Caps:
    """`max_turns`, `max_tokens` and `timeout` hold for each branch, and the rest for all of them together."""

    concurrency: int = 8
    max_turns: int = 8
    """The last is kept for the report."""
    max_tokens: int = 50_000
    """Input and output, summed over a branch's requests."""
    timeout: float = 300.0
    """Seconds, not counting waits for the shared rate."""
    rate: float | None = None
    """Model requests a minute."""
    max_total_tokens: int | None = None
    max_cost: float | None = None
    """US dollars."""
    deadline: float | None = None
    """Seconds from the start. What is unfinished by then is aborted."""

    def __post_init__(self) -> None:
        check_positive("Caps", **asdict(self))
        for name in ("concurrency", "max_turns", "max_tokens"):
            if type(value := getattr(self, name)) is not int:
                raise DeclarationError(f"Caps: {name} must be a whole number, not {value!r}.")
        if self.timeout is None:
            raise DeclarationError("Caps: every branch needs a timeout. Give a large one.")
        if self.concurrency > MAX_CONCURRENCY:
            raise DeclarationError(f"The concurrency can be at most {MAX_CONCURRENCY:,}. Lower it.")
