"""The things that a call names (paths, ids, words, quoted lines), and where the model could have learnt them."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from abreast.audit.log import LoggedCall

MAX_RECALL = 200_000
"""Only this many of the latest bytes count as known. To forget is safe: it can only keep turns apart."""
MAX_TERMS = 2_000
"""A call that names more than this is never joined to an earlier turn."""
MAX_DEPTH = 20

_IDLE_ARGUMENTS = frozenset(
    "activeForm description head_limit justification limit login max_output_tokens output_mode "  # noqa: SIM905
    "prefix_rule sandbox_permissions security_risk status timeout timeout_ms tty yield_time_ms".split()
)
_QUOTING_ARGUMENTS = frozenset(("old_string", "oldText", "old_str", "input"))
_SHELL_WORDS = frozenset(
    b"awk cat diff echo find git grep head list log null printf run sed show sort status tail test true xargs".split()
)
_FLAG = re.compile(rb"(?<!\S)--?[\w-]+|\\[a-z]|(?<=\d)p\b")
"""In a command: flags, escapes, and the `p` after sed's line numbers."""
_WORD = re.compile(rb"[\w\x80-\xff]{3,}|\d\w|[a-z]\d")
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/nrt]))++')
_COMPOUND = re.compile(rb"(?<![\w-])[\w-]++(?:[./@:#][\w-]++)++|(?<![\w-])\w++(?:-\w++)++")
_ID_NAME = re.compile(r"(?:^|_)ids?$|[a-z]I[dD]s?$|number$|^(?:line|page|cursor)$")
_LATER_LINES = re.compile(
    r"sed -n ['\"]?(?!1,)(\d+)|tail -n ?\+(\d+)|NR ?>=? ?(\d+)|-L ?(\d+)|head -(\d+).{0,200}\| ?tail"
)
_FILE = re.compile(rb"(?:(?<![\w.-])([\w-]++)/)?(?<![\w.-])([\w-]++(?:\.[a-z]\w*+)++)(?!/)")
_SOUGHT = re.compile(rb"(?<![\w/-])[a-z_]\w{3,}+(?![/-]|\.\w)")
_REVISION = re.compile(rb"\b(?:[0-9a-f]{7,40}|\d{2,}|\w++\.{2,3}\w+)\b")
_SENTENCE_END = re.compile(r"(?<=[.!:])\s+|\n")
_MAX_SUBJECT = 2_000
_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789_")
_MAX_NEAR_MISSES = 30


def folded(text: str) -> bytes:
    """Text as it is compared. Bytes search faster than wide strings."""
    return text.encode("utf-8", "replace").lower()


def readable(result: str) -> str:
    """A result as the model understands it. JSON hides line breaks, quotes and accents behind escapes."""
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), result) if result.startswith(("{", "[")) else result


def values(data: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each string and number in JSON data, with the key above it."""
    if isinstance(data, str):
        yield name, data
    elif depth > MAX_DEPTH:
        return
    elif isinstance(data, dict):
        for key, value in data.items():
            if key not in _IDLE_ARGUMENTS:
                yield from values(value, str(key), depth + 1)
    elif isinstance(data, list | tuple):
        for value in data:
            yield from values(value, name, depth + 1)
    elif isinstance(data, int | float) and not isinstance(data, bool):
        yield name, str(data)


def written(call: LoggedCall) -> bytes:
    return folded("\n".join(value for _, value in values(call.arguments)))


def terms_of(call: LoggedCall) -> list[bytes]:
    """Whole paths and quotations come before the words in them, since they make better evidence."""
    whole: list[bytes] = []
    words: list[bytes] = []
    prefix = call.cwd.rstrip("/") + "/"
    for name, value in values(call.arguments):
        if value == call.cwd:
            continue
        text = folded(value.replace(prefix, "") if len(prefix) > 1 else value)
        if name in _QUOTING_ARGUMENTS:
            lines = (line.lstrip(b"-").strip() for line in text.splitlines() if not line.startswith((b"+", b"***")))
            whole += (line for line in lines if len(line) >= 8)
            if name == "input" and call.role == "edit":
                continue
        elif text and _ID_NAME.search(name):
            whole.append(text)
        if call.command:
            text = _FLAG.sub(b" ", text)
        whole += _COMPOUND.findall(text)
        words += _WORD.findall(text)
    return [term for term in dict.fromkeys(whole + words) if not (call.command and term in _SHELL_WORDS)]


class Subject(NamedTuple):
    """What a read is about."""

    files: dict[bytes, bytes]
    """The names of files, each with the name of its folder if the call gives that."""
    sought: list[bytes]
    """The words that a search looks for."""
    revisions: list[bytes]
    """In a command: commits, ranges of them, and the numbers of pull requests and the like."""

    def shared(self, other: Subject) -> bytes | None:
        for name, folder in self.files.items():
            if (theirs := other.files.get(name)) is not None and (theirs == folder or not (theirs and folder)):
                return name
        words = other.sought + other.revisions
        return next((word for word in self.sought + self.revisions if word in words), None)


def subject_of(call: LoggedCall) -> Subject:
    subject = Subject({}, [], [])
    for name, value in values(call.arguments):
        if name == "workdir":
            continue
        text = _FLAG.sub(b" ", folded(value[:_MAX_SUBJECT])) if call.command else folded(value[:_MAX_SUBJECT])
        if call.command or "path" in name.lower():
            subject.files.update((file, folder) for folder, file in _FILE.findall(text))
        if call.role == "search" and (call.command or name in ("pattern", "query")):
            subject.sought.extend(word for word in _SOUGHT.findall(text) if word not in _SHELL_WORDS)
        if call.command and text.startswith((b"git ", b"gh ")):
            subject.revisions.extend(_REVISION.findall(text))
    return subject


def last_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.strip()[-300:])[-1]


def first_line_asked(call: LoggedCall) -> str | None:
    """Where a read starts, unless that is the top of the file."""
    if call.command:
        match = _LATER_LINES.search(call.command)
        return match[match.lastindex or 0] if match else None
    for name in ("offset", "start_line", "view_range", "line"):
        for _, value in values(call.arguments.get(name)):
            return None if value in ("0", "1") else value
    return None


def mention(text: bytes, term: bytes) -> int:
    """Where a result shows the term, or -1. A long one counts inside a word too: a search may use part of a name."""
    at = text.find(term)
    return at if at < 0 or len(term) >= 6 else last_use(text, term)


def last_use(text: bytes | bytearray, term: bytes) -> int:
    """Where the term last stands as a word of its own, or -1."""
    end = len(text)
    for _ in range(_MAX_NEAR_MISSES):
        at = text.rfind(term, 0, end)
        if at < 0:
            break
        after = at + len(term)
        if (at == 0 or text[at - 1] not in _WORD_BYTES) and (after == len(text) or text[after] not in _WORD_BYTES):
            return at
        end = after - 1
    return -1


def excerpt(result: str, at: int) -> str:
    """The part of a result's line around a position in its folded form."""
    data = readable(result).encode("utf-8", "replace")
    start = max(data.rfind(b"\n", 0, at) + 1, at - 60)
    return data[start : at + 120].partition(b"\n")[0].decode("utf-8", "ignore").strip()


class Known:
    """What the model had seen or said before the results in question."""

    def __init__(self) -> None:
        self._text = bytearray()

    def add(self, text: bytes) -> None:
        self._text += text
        self._text += b"\n"
        del self._text[:-MAX_RECALL]

    def __contains__(self, term: bytes) -> bool:
        return not (is_small_number(term) and len(self._text) > 2_000) and last_use(self._text, term) >= 0


def is_small_number(term: bytes) -> bool:
    """Such a number turns up in any long text by chance."""
    return len(term) < 4 and term.isdigit()
