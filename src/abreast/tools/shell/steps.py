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

SPLIT = re.compile(r"""[\s'"\\*?\[]""")
"""What would make `xargs` or an unquoted variable take one name for others."""

_DEVICE = re.compile(r"/dev/(?!shm/)|/proc/")
_STREAMS = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr"})
_SOURCES = frozenset({"/dev/null", "/dev/stdin", "/dev/zero", "/dev/urandom"})


class Unclear(Exception):
    """Something is not understood, or is a side effect of unknown reach. The message says what."""


class Word(NamedTuple):
    """One argument, as far as it is known before the command runs."""

    text: str
    """The whole of a literal word, and the known beginning of any other."""
    kind: Literal["literal", "glob", "found", "commit", "unknown"] = "literal"
    many: bool = False
    """Whether it may turn into several arguments, or none."""
    pattern: str = ""
    """For a glob, a pattern for Python's `glob` that matches at least what the shell's does. For what `find` found,
    one for the last part of its path, or nothing if it is sure to be a plain file."""
    among: tuple[Word, ...] = ()
    """For an unknown word, the paths that it was split from. It is one of them if none has a blank or the like."""

    @property
    def literal(self) -> bool:
        return self.kind == "literal"

    @property
    def may_be_flag(self) -> bool:
        return self.text[:1] == "-" or (not self.text and self.kind != "literal")

    def with_gap(self, marker: str) -> Word:
        """The word after something unknown has replaced a marker in it."""
        return Word(self.text.partition(marker)[0], "unknown") if marker in self.text else self

    def __str__(self) -> str:
        return self.text if self.literal else self.pattern if self.kind == "glob" else self.text + "…"


ANY_WORDS = Word("", "unknown", many=True)

Inner = list[list[Word] | str]
"""What a program runs in turn: commands as their words, and scripts as their text."""

How = Literal["read", "search", "enter", "glob", "found", "tree", "write"]


class Touch(NamedTuple):
    """A use of an absolute path. A `glob` holds a pattern, and a `tree` is read through the links below it.

    `found` is a folder and then a pattern, for names at any depth in it.
    """

    how: How
    path: str


class Listing(NamedTuple):
    paths: tuple[Word, ...]
    separator: Literal["\n", "\0"]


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
    splits: bool = False
    """Whether a file whose name has a blank, a quote or a wildcard would reach it as other names."""
    listing: Listing | None = None
    """The paths that it prints, if that is all it prints."""
    piped: Listing | None = None
    """The listing on its standard input."""
    removes: list[str] = field(default_factory=list)
    """The paths that it takes away, with any links in them."""
    carries: list[str] = field(default_factory=list)
    """The paths that it moves or copies, with any links in them."""
    links: bool = False
    """Whether it makes a link of its own."""

    @property
    def relinks(self) -> bool:
        return bool(self.links or self.removes or self.carries)

    def paths(self, text: str) -> list[str]:
        """Every absolute path that a name may mean. Empty if that is known only at run time, or is too long."""
        starts = ["/"] if text.startswith("/") else self.places
        paths = [join(start, text) for start in starts if start and len(start) + len(text) < MAX_PATH]
        return sorted(paths) if len(paths) == len(starts) else []

    def read(self, word: Word, how: How = "read") -> None:
        if word.literal and word.text in _SOURCES:
            return
        paths = self.paths(word.text) if len(word.pattern) < MAX_PATH else []
        # The shell and `find` list names in their own folder, and `git -C` would look them up in another.
        elsewhere = not word.literal and self.launched and self.launched != self.places
        if word.among:
            self.splits = True
            for source in word.among:
                self.read(source, how)
        elif word.kind == "commit" and self.uses.startswith("git"):
            return
        elif not paths or elsewhere or word.kind in ("unknown", "commit"):
            self.beyond = "it reads a path that is known only at run time"
        elif word.kind == "glob":
            starts = ["/"] if word.text.startswith("/") else filter(None, self.places)
            self.touches += [Touch("glob", join(glob.escape(start), word.pattern)) for start in starts]
            if how == "tree":
                self.read(Word("".join(word.text.rpartition("/")[:2]) or "."), how)
        elif word.kind == "found" and how != "tree":
            self.touches += [Touch("read", path) for path in paths]
            if word.pattern or self.splits:
                self.touches += [Touch("found", f"{path}/{word.pattern or '*'}") for path in paths]
        else:
            self.touches += [Touch(how, path) for path in paths]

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


def split_from(*paths: Word) -> Word:
    """The words that splitting makes of these globs or found paths."""
    plain = not any(path.text[:1] == "-" or SPLIT.search(path.text + path.pattern.replace("*", "")) for path in paths)
    return ANY_WORDS._replace(among=paths if plain else ())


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
