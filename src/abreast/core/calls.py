"""A call, what a tool gives back, and the result that the model sees."""

from dataclasses import dataclass, field
from typing import Any, Literal

from abreast.core.effects import UNDECLARED, Effects

Status = Literal["ok", "error", "denied", "skipped", "interrupted"]
Arguments = dict[str, Any]


@dataclass(slots=True)
class Ask:
    """Why a call needs approval."""

    reason: str
    """Completes "It needs approval because ...": "it writes src/a.py"."""
    remedy: str = ""
    """The option that would let it run unasked: "--allow writes"."""
    scope: str = ""
    """An answer of "always" covers the later calls to the same tool that have the same scope."""


@dataclass(slots=True)
class Call:
    """One tool call. The wire fills the first four fields, and the executor the rest."""

    id: str
    name: str
    arguments: Arguments = field(default_factory=dict)
    problem: str | None = None
    """Why it must not run, in words for the model: its arguments are malformed or cut off."""
    position: int = 0
    effects: Effects = field(default_factory=lambda: UNDECLARED)
    ask: Ask | None = None
    conversation: str | None = None


@dataclass(slots=True, frozen=True)
class File:
    """Bytes for the model to look at, such as a PDF. A tool may return one, or a list of files and text."""

    data: bytes = field(repr=False)
    media_type: str
    name: str = "file"

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray):
            raise TypeError(f"{type(self).__name__} takes the file's bytes, not a {type(self.data).__name__}.")


@dataclass(slots=True, frozen=True)
class Image(File):
    media_type: str = "image/png"
    name: str = "image"


@dataclass(slots=True, frozen=True)
class Overflow:
    """Marks a text as a preview of an output that is kept in a spill."""

    handle: str | None
    """None if the rest could not be kept."""
    size: int
    """Bytes in the whole output."""


@dataclass(slots=True)
class Output:
    """What a tool returns when a plain value does not say enough."""

    text: str
    status: Status = "ok"
    files: tuple[File, ...] = ()
    value: Any = None
    """The result as JSON data, for chains to select from."""
    lingers: bool = False
    """The work may still be going on somewhere, so the calls that depend on it must not run."""
    overflow: Overflow | None = None


@dataclass(slots=True)
class Result:
    """The outcome of one call. Times are seconds since the turn began, and equal if the call never ran."""

    id: str
    name: str
    status: Status
    text: str
    started: float = 0.0
    finished: float = 0.0
    files: tuple[File, ...] = ()
    value: Any = field(default=None, repr=False)
    overflow: Overflow | None = field(default=None, repr=False)
    lingers: bool = field(default=False, repr=False)


@dataclass(slots=True, frozen=True)
class Usage:
    """Tokens, counted alike for every provider: input includes cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )
