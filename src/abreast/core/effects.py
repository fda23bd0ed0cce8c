"""What a call reads and writes."""

from dataclasses import dataclass
from typing import Literal

Access = Literal["read", "write", "barrier"]

ANYTHING = "*"
"""The resource that holds all others. Writing it makes a call a barrier."""

FILE = "file:"
"""The prefix of a resource that is a real path. `file:/` is every file."""


@dataclass(slots=True)
class Effects:
    """The resources that one call touches, as names such as `orders/17` or `file:src/a.py`. Treat it as immutable."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    reason: str = ""
    """Why, for a person: "`sort -o` writes a file"."""
    declared: bool = True
    """False for an undeclared tool or a server's hint. Such effects order calls and earn nothing else."""
    relinks: bool | None = None
    """Whether the writes can change what a path means (links, moves, removals). None: judge from the paths."""

    @property
    def access(self) -> Access:
        if not self.writes:
            return "read"
        return "barrier" if ANYTHING in self.writes else "write"

    @property
    def safe(self) -> bool:
        """A declared read: it may start early, be retried or resumed, and run in a chain or a branch."""
        return self.declared and not self.writes

    @property
    def known_side_effect(self) -> bool:
        """Whether a failure of this call skips the later side effects that conflict with it."""
        return self.declared and bool(self.writes)

    @property
    def has_paths(self) -> bool:
        return f"\0{FILE}" in "\0".join(("", *self.reads, *self.writes))


READS_ANYTHING = Effects(reads=(ANYTHING,))
UNDECLARED = Effects(writes=(ANYTHING,), reason="it declares no effects", declared=False)


def barrier(reason: str) -> Effects:
    """A known side effect of unknown reach, such as a shell command that is not understood."""
    return Effects(writes=(ANYTHING,), reason=reason)
