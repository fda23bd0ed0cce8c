"""Quoting and expansion: from the text of a word to the arguments that bash makes of it.

Words are read from the text, not from the tree, which misses some substitutions without reporting an error.
"""

import glob
import os
import re
from collections.abc import Callable, Mapping

from abreast.tools.shell.disk import real_path
from abreast.tools.shell.steps import ANY_WORDS, Places, Unclear, Word, quoted, split_from

_PLAIN = re.compile(rb"""([\w./:=@%+,^-]+)|'([^']*)'|"([^"$`\\]*)\"""")
_VARIABLE = (
    rb"""\$(?P<name>[A-Za-z_]\w*|[?$\#!\d])|\$\{(?P<braced>[A-Za-z_]\w*)(?P<edit>(?::-|[\#%/])[\w./*\#%:-]*)?\}"""
)
_EXPANSIONS = _VARIABLE + rb"""|(?P<run>\$\((?!\()|`)|(?P<dollar>\$(?=[\s/|.,)\\^]|\Z))"""
_BARE = re.compile(
    rb"""(?P<bare>[^\s'"\\$`|&;<>()]+)|'(?P<text>[^']*)'|\\(?P<escaped>[ -~\t])|(?P<quote>")"""
    rb"""|\$'(?P<ansi>(?:[^'\\]|\\[nt])*+)'|(?!\$\\\n)(?:""" + _EXPANSIONS + rb")"
)
_QUOTED = re.compile(
    rb"""(?P<text>[^"\\$`]+|\\(?![$`"\\\n])|\$(?=["']))|\\(?P<escaped>[$`"\\])|(?P<quote>")|(?!\$\\\n)(?:"""
    + _EXPANSIONS
    + rb")"
)
_DOCUMENT = re.compile(rb"[^\\$`]+|\\[^\n]|" + _VARIABLE + rb"|\$(?![({\[\\])")
_WHOLE_VARIABLE = re.compile(rb'(?P<quote>"?)\$(?P<brace>\{)?(?P<name>\w+)(?(brace)\})(?P=quote)')
_MERGE_BASE = re.compile(rb'(?P<quote>"?)(?P<run>\$\(git merge-base [\w./~^@ -]+\))(?:\.\.\.?\w[\w/-]*)?(?P=quote)')
"""It prints only the ids of commits, so this word is no flag."""
_BRACES = re.compile(r"([^{}]*+)\{([^{},]*+,[^{}]*+)\}([^{}]*+)")
_SEQUENCE = re.compile(r"\{[\w+-]++\.\.")
_WILD = re.compile(r"[*?\[]")
_ONE_FIELD = re.compile(r"[\w./:=@%+,^~-]+")
_SPLIT_KINDS = ("run", "name", "braced")
_HIDDEN, _GAP = "\x01", "\x02"
"""In the mask of a word, these stand for a quoted character and for text that is known only at run time."""


class Expander:
    """Expands the words of one text. `substitute` walks the substitution at an offset, and returns where it ends."""

    def __init__(self, data: bytes, variables: Mapping[str, Word], substitute: Callable[[int], int]) -> None:
        self._data = data
        self._variables = variables
        self._substitute = substitute
        self.here: Places = frozenset()
        """Where the shell is as it expands."""
        self.inherited: list[str] = []
        """The variables that were taken from the environment."""

    def words(self, start: int, end: int) -> list[Word]:
        if plain := _PLAIN.fullmatch(self._data, start, end):
            return [Word(plain[plain.lastindex or 0].decode())]
        if whole := _WHOLE_VARIABLE.fullmatch(self._data, start, end):
            value = self._variables.get(whole["name"].decode())
            if value and value.kind == "glob":
                return [value._replace(many=False) if whole["quote"] else split_from(value)]
        if found := _MERGE_BASE.fullmatch(self._data, start, end):
            self._substitute(found.start("run"))
            return [Word("HEAD", "commit", many=True)]
        if self._data.startswith(b"<(", start) and self._substitute(start) == end:
            return [Word("/dev/stdin")]
        text, mask, splits = self._scan(start, end)
        if "{" in mask and ("," in mask or _SEQUENCE.search(mask)):
            return _braces(text, mask) if b"$" not in self._data[start:end] else [ANY_WORDS]
        return [ANY_WORDS if splits else _word(text, mask)]

    def document(self, body: bytes) -> None:
        """Check that the shell runs nothing when it expands a here-document."""
        position = 0
        while position < len(body):
            token = _DOCUMENT.match(body, position)
            if not token:
                raise Unclear("its here-document holds a substitution")
            if name := token["name"] or token["braced"]:
                self._value(name.decode())
            position = token.end()

    def _scan(self, position: int, end: int) -> tuple[str, str, bool]:
        """A word without its quotes, a mask of it that shows only what is unquoted, and whether it may be split."""
        texts: list[str] = []
        masks: list[str] = []
        in_quotes = splits = False
        while position < end:
            token = (_QUOTED if in_quotes else _BARE).match(self._data, position, end)
            if not token or token.lastgroup is None:
                raise Unclear(f"{quoted(self._data[position:end].decode(errors='replace'))} is not understood")
            kind, position = token.lastgroup, token.end()
            text: str | None = token[kind].decode()
            if kind == "quote":
                in_quotes, text = not in_quotes, ""
            elif kind == "run":
                position = self._substitute(token.start())
                text = self._value("PWD") if self._data[token.start() : position] == b"$(pwd)" else None
            elif kind == "ansi":
                text = token[kind].decode().replace("\\n", "\n").replace("\\t", "\t")
            elif kind in ("name", "braced", "edit"):
                text = self._value((token["name"] or token["braced"]).decode())
            if kind == "edit" or (kind in _SPLIT_KINDS and not (in_quotes or _ONE_FIELD.fullmatch(text or ""))):
                text = None
            splits |= text is None and not in_quotes and token[0] != b"$?"
            # Empty quotes add nothing, except that they stop the expansion of a tilde beside them.
            if text != "" or masks[-1:] == ["~"] or (self._data[position : position + 1] == b"~" and not in_quotes):
                texts.append(text or _GAP)
                masks.append(_GAP if not text else text if kind == "bare" else _HIDDEN * len(text))
        if in_quotes or position != end:
            raise Unclear("its quotes are not understood")
        return "".join(texts), "".join(masks), splits

    def _value(self, name: str) -> str | None:
        if name in self._variables:
            value = self._variables[name]
            return value.text if value.literal else None
        if name == "HOME":
            return os.environ.get("HOME")
        if name == "PWD":
            place = next(iter(self.here)) if len(self.here) == 1 else None
            # Behind a link, the shell's name for the folder depends on how it was started.
            return place if place and place.isprintable() and real_path(place) == place else None
        if len(name) > 1 or name.isalpha():
            self.inherited.append(name)
        return None


def _braces(text: str, mask: str) -> list[Word]:
    found = _BRACES.fullmatch(mask)
    if not found or _GAP in mask or mask.count(",") * len(mask) > 100_000:
        return [ANY_WORDS]
    start, end = found.span(2)
    words, position = [], start
    for choice in found[2].split(","):
        chosen = text[: start - 1] + text[position : position + len(choice)] + text[end + 1 :]
        words.append(_word(chosen, found[1] + choice + found[3]) if chosen else ANY_WORDS)
        position += len(choice) + 1
    return words


def _word(text: str, mask: str) -> Word:
    if "~" in mask:
        if mask.partition("/")[0] == "~" and "HOME" in os.environ:
            home = os.environ["HOME"]
            text, mask = home + text[1:], _HIDDEN * len(home) + mask[1:]
        elif mask[0] == "~" or re.match(r"\w+\+?=(.*:)?~", mask):
            return Word("", "unknown", many=bool(_WILD.search(mask)))
    wild = _WILD.search(mask)
    known = min(wild.start() if wild else len(mask), (mask + _GAP).index(_GAP))
    # The pattern forgets what is in brackets, yet if it matches nothing, a blank there may still split it.
    if _GAP in mask or ("[" in mask and any(map(str.isspace, text[known:]))):
        return Word(text[:known], "unknown", many=bool(wild))
    if not wild:
        return Word(text)
    parts, position = [], 0
    for part in text.split("/"):
        shown = mask[position : position + len(part)]
        position += len(part) + 1
        # Before bash 5.2, a pattern that starts with a dot can match `..`.
        if position > known and (part == ".." or re.match(r"\.\.?[*?\[]", part)):
            return Word(text[:known], "unknown", many=True)
        parts.append(_pattern(part, shown))
    return Word(text[:known], "glob", many=True, pattern="/".join(parts))


def _pattern(part: str, mask: str) -> str:
    """One part of a path as a pattern. The shell's `?` and brackets depend on the locale, so they widen to `*`."""
    head, bracket, _ = mask.partition("[")
    pieces = ("*" if shown in "*?" else glob.escape(char) for char, shown in zip(part, head, strict=False))
    return "".join(pieces) + ("*" if bracket else "")
