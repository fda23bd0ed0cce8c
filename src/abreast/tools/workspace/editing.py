"""`write_file` and `patch`. Both show the changed lines, so that the model need not read the file back."""

import os
import re
from bisect import bisect_left
from itertools import islice

from abreast.core.errors import ToolError
from abreast.core.text import counted
from abreast.tools.workspace.atomic import save
from abreast.tools.workspace.root import Root
from abreast.tools.workspace.schema import ENCODING, PATH, field, parameters
from abreast.tools.workspace.text import (
    Encoding,
    binary_error,
    line_end_of,
    numbered,
    open_regular,
    with_line_end,
    with_plain_line_ends,
)

MAX_EDIT_BYTES = 50_000_000
MAX_REPLACEMENTS = 100_000

_CONTEXT_LINES = 2
_SHOWN_LINES = 60
_SHOWN_COLUMNS = 300

WRITE_DESCRIPTION = "Create a file, with its folders, or replace all of its content. Use patch to change a part."
WRITE_PARAMETERS = parameters("path", "content", path=PATH, content={"type": "string"}, encoding=ENCODING)

PATCH_DESCRIPTION = "Replace exact text in a file. The result shows the changed lines: do not read the file back."
PATCH_PARAMETERS = parameters(
    "path",
    "old_string",
    "new_string",
    path=PATH,
    old_string=field("string", "Must occur once, unless replace_all is set.", minLength=1),
    new_string={"type": "string"},
    replace_all={"type": "boolean"},
    encoding=ENCODING,
)


def write_file(root: Root, path: str, content: str, encoding: str = "") -> str:
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Add the file's name.")
    with root.using(path) as real:
        existed = os.path.lexists(real)
        data = _load(real, path) if existed else b""
        spelling = Encoding.of(data, encoding)
        old = "" if spelling.is_binary(data) else data[len(spelling.mark) :].decode(spelling.codec, spelling.errors)
        if spelling.mark:
            content = content.removeprefix("\ufeff")
        spelling.check(content, old)
        _save(real, spelling.encode(with_line_end(content, line_end_of(old))))
    before, after = _split(old), _split(content)
    summary = f"{'Wrote' if existed else 'Created'} {path} ({counted(len(after), 'line')})."
    if not existed or before == after:
        return summary + (" No line changed." if existed else "")
    same_start = _shared_start(before, after)
    same_end = _shared_start(before[same_start:][::-1], after[same_start:][::-1])
    return f"{summary}\n{_excerpt(after, [(same_start, len(after) - same_end)])}"


def patch(
    root: Root, path: str, old_string: str, new_string: str, replace_all: bool = False, encoding: str = ""
) -> str:
    with root.using(path) as real:
        data = _load(real, path)
        spelling = Encoding.of(data, encoding)
        if spelling.is_binary(data):
            raise binary_error(path)
        text = spelling.decode(data)
        spelling.check(old_string + new_string, text)
        plain, old = with_plain_line_ends(text), old_string.replace("\r\n", "\n")
        starts = _find(plain, old, replace_all, path)
        if (len(new_string) - len(old)) * len(starts) > MAX_EDIT_BYTES:
            raise _too_large("The new content")
        patched = _splice(text, starts, len(old), new_string)
        _save(real, spelling.encode(patched))
    added = new_string.count("\n")
    growth, height = added - old.count("\n"), added + (not new_string.endswith("\n"))
    firsts = [line + done * growth for done, line in enumerate(_lines_at(plain, starts[:_SHOWN_LINES]))]
    excerpt = _excerpt(_split(patched), [(first, first + height) for first in firsts], len(starts) > len(firsts))
    return f"Patched {path} in {counted(len(starts), 'place')}.\n{excerpt}"


def _load(real: str, path: str) -> bytes:
    with open_regular(real, path) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
            raise _too_large(path)
        return file.read()


def _save(real: str, data: bytes) -> None:
    if len(data) > MAX_EDIT_BYTES:
        raise _too_large("The new content")
    save(real, data)


def _too_large(what: str) -> ToolError:
    return ToolError(f"{what} is over {MAX_EDIT_BYTES // 10**6} MB, too large to edit here. Use terminal.")


def _find(text: str, old: str, replace_all: bool, path: str) -> list[int]:
    starts: list[int] = []
    start = text.find(old)
    while start >= 0 and len(starts) < (MAX_REPLACEMENTS if replace_all else 10):
        starts.append(start)
        # Matches that overlap make a single replacement ambiguous too.
        start = text.find(old, start + (len(old) if replace_all else 1))
    if not starts:
        raise ToolError(f"old_string is not in {path}, which is unchanged. {_near_miss(text, old)}")
    if replace_all and start >= 0:
        raise ToolError(f"old_string occurs over {MAX_REPLACEMENTS:,} times in {path}, too many here. Use terminal.")
    if len(starts) > 1 and not replace_all:
        lines = ", ".join(str(line + 1) for line in _lines_at(text, starts)) + (", ..." if start >= 0 else "")
        raise ToolError(
            f"old_string occurs more than once in {path} (lines {lines}), which is unchanged. "
            "Add the text around it, or set replace_all."
        )
    return starts


def _near_miss(text: str, old: str) -> str:
    """Show where the longest lines of `old` do occur. The usual slip is in whitespace or in a single line."""
    wanted = [line.strip() for line in old.split("\n")]
    for line in islice(sorted(filter(None, wanted), key=len, reverse=True), 5):
        if (start := text.find(line)) >= 0:
            first = text.count("\n", 0, start) - wanted.index(line)
            return f"It must match exactly. The nearest text:\n{_excerpt(_split(text), [(first, first + len(wanted))])}"
    return "Read the file, and copy the text exactly."


def _splice(text: str, starts: list[int], length: int, new: str) -> str:
    """Replace at offsets that count CRLF as one character. New lines end as the line that they go into does."""
    pairs = [found.start() - before for before, found in enumerate(re.finditer("\r\n", text))]
    usual = line_end_of(text)
    pieces: list[str] = []
    done, feed = 0, -1
    for plain_start in starts:
        start, end = (offset + bisect_left(pairs, offset) for offset in (plain_start, plain_start + length))
        if feed < start:
            feed = text.find("\n", start) % (len(text) + 1)  # The end of the text, if there is none.
        line_end = usual if feed == len(text) else "\r\n" if text[feed - 1 : feed] == "\r" else "\n"
        pieces += text[done:start], with_line_end(new, line_end)
        done = end
    return "".join(pieces) + text[done:]


def _split(text: str) -> list[str]:
    return with_plain_line_ends(text).removesuffix("\n").split("\n") if text else []


def _shared_start(a: list[str], b: list[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _lines_at(text: str, offsets: list[int]) -> list[int]:
    """The line, counted from 0, of each offset in a rising list."""
    lines, line, previous = [], 0, 0
    for offset in offsets:
        line += text.count("\n", previous, offset)
        lines.append(line)
        previous = offset
    return lines


def _excerpt(lines: list[str], spans: list[tuple[int, int]], more: bool = False) -> str:
    rows: list[str] = []
    done = 0
    for first, end in spans:
        first, end = max(first - _CONTEXT_LINES, done), min(end + _CONTEXT_LINES, len(lines))
        if rows and first > done:
            rows.append("...\n")
        for index in range(first, min(end, first + _SHOWN_LINES + 1)):
            line = lines[index]
            rows.append(numbered(index + 1, line[:_SHOWN_COLUMNS] + (" (...)" if len(line) > _SHOWN_COLUMNS else "")))
        done = max(done, end)
    more = more or len(rows) > _SHOWN_LINES
    return "".join(rows[:_SHOWN_LINES]) + ("(Later lines are not shown.)\n" if more else "")
