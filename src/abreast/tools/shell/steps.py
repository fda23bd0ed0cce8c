"""The vocabulary of the analysis: words, and what one simple command does with them."""

import glob
import os
import re
import sys
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Places = frozenset[str | None]
"""The folders that the shell may be in. None is one that is known only at run time."""

MAX_PATH = 4_096

BSD = sys.platform != "linux"
"""Whether programs may be BSD's, and bash the 3.2 of macOS."""

_DEVICE = re.compile(r"/dev/(?!shm/)|/proc/")
_STREAMS = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr"})
_SOURCES = frozenset({"/dev/null", "/dev/stdin", "/dev/zero", "/dev/urandom"})


class Unclear(Exception):
    """Something is not understood, or is a side effect of unknown reach. The message says what."""


class Word(NamedTuple):
    """One argument, as far as it is known before the command runs."""

    text: str
    """The whole of a literal word, and the known beginning of any other."""
    kind: Literal["literal", "glob", "found", "unknown"] = "literal"
    many: bool = False
    """Whether it may turn into several arguments, or none."""
    pattern: str = ""
    """For a glob, a pattern for Python's `glob` that matches at least what the shell's does."""

    @property
    def literal(self) -> bool:
        return self.kind == "literal"

    @property
    def may_be_flag(self) -> bool:
        return self.text[:1] == "-" or (not self.text and self.kind != "literal")

    def __str__(self) -> str:
        return self.text if self.literal else self.pattern or self.text + "…"


ANY_WORDS = Word("", "unknown", many=True)

How = Literal["read", "search", "enter", "glob", "tree", "write"]


class Touch(NamedTuple):
    """A use of an absolute path. A `glob` holds a pattern, and a `tree` is read through the links below it."""

    how: How
    path: str


@dataclass(slots=True)
class Step:
    """One simple command, or the redirects or expansions of one."""

    places: Places
    commands: tuple[tuple[Word, ...], ...] = ()
    """The wrappers around the command, outermost first, and then the command. Empty for a part that is no command."""
    program: str = ""
    launched: Places = frozenset()
    """Where the shell is when it looks for the program. `git -C` moves `places` away from there."""
    touches: list[Touch] = field(default_factory=list)
    problem: str = ""
    """Why it is a barrier."""
    beyond: str = ""
    """Why it cannot be shown to read only inside a workspace."""
    uses: str = ""
    """The `uses` of its rule."""
    custom: bool = False
    """Whether a user's rule vouches for it."""
    globbed_flags: bool = False
    """Whether a file whose name starts with a dash would reach it as a flag."""
    removes: bool = False
    links: bool = False
    """Whether it may put a link where there was none."""

    def paths(self, text: str) -> list[str]:
        """Every absolute path that a name may mean. Empty if that is known only at run time, or is too long."""
        starts = ["/"] if text.startswith("/") else self.places
        paths = [join(start, text) for start in starts if start and len(start) + len(text) < MAX_PATH]
        return sorted(paths) if len(paths) == len(starts) else []

    def read(self, word: Word, how: How = "read") -> None:
        if word.literal and word.text in _SOURCES:
            return
        paths = self.paths(word.text) if len(word.pattern) < MAX_PATH else []
        if not paths or word.kind == "unknown" or (word.kind == "glob" and how == "tree"):
            self.beyond = "it reads a path that is known only at run time"
        elif word.kind == "glob":
            starts = ["/"] if word.text.startswith("/") else filter(None, self.places)
            self.touches += [Touch("glob", join(glob.escape(start), word.pattern)) for start in starts]
        else:
            self.touches += [Touch("tree" if word.kind == "found" else how, path) for path in paths]

    def write(self, word: Word) -> list[str]:
        if len(word.text) >= MAX_PATH:
            raise Unclear(f"it writes a path of more than {MAX_PATH:,} characters")
        paths = self.paths(word.text) if word.literal else []
        if not paths:
            raise Unclear("it writes a path that is known only at run time")
        for path in paths:
            if _DEVICE.match(os.path.normpath(path)):
                raise Unclear(f"it writes {path}, which is no ordinary file")
            self.touches.append(Touch("write", path))
        return paths

    def output(self, word: Word) -> None:
        """Write content, which unlike a move or a removal may go to a standard stream."""
        if not (word.literal and word.text in _STREAMS):
            self.write(word)


def join(folder: str, name: str) -> str:
    """A tidy absolute path. It keeps `..`, whose meaning depends on the links before it."""
    path = f"{folder}/{name}"
    if "/." in path or "//" in path or path[-1] == "/":
        return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
    return path


def quoted(*words: object) -> str:
    """Words for a reason: on one line, short, and in backticks."""
    text = " ".join(" ".join(map(str, words))[:200].split())
    return f"`{text}`" if len(text) <= 60 else f"`{text[:59]}…`"
