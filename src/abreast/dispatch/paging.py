"""Reads one page of a spill, or searches it, in constant memory."""

import codecs
import os
from collections.abc import Iterator
from typing import BinaryIO

from abreast.dispatch.previews import Preview

_CHUNK = 1 << 20
_AROUND = 200
"""Bytes shown on each side of a match in a long line."""


def page(file: BinaryIO, handle: str, offset: int, cap: int) -> Preview:
    size = os.fstat(file.fileno()).st_size
    file.seek(min(offset, size))
    data = file.read(min(cap * 4, size))
    # An offset that the model chose may fall inside a character, and so may the end of what was read.
    whole = data.lstrip(bytes(range(0x80, 0xC0)))
    text, used = codecs.utf_8_decode(whole, "replace", False)
    return Preview(handle, size, text, min(offset, size) + len(data) - len(whole) + used).within(cap)


def search_page(file: BinaryIO, handle: str, offset: int, cap: int, text: str) -> Preview:
    size = os.fstat(file.fileno()).st_size
    lines: list[str] = []
    used, end = 0, size
    for start, excerpt in _matches(file, text.encode(errors="replace").lower(), min(offset, size)):
        if used > cap:
            end = start
            break
        lines.append(f"{start}: {excerpt.decode(errors='ignore')}\n")
        used += len(lines[-1])
    return Preview(handle, size, "".join(lines) or "No matches.", end, matches=True).within(cap)


def _matches(file: BinaryIO, needle: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """Each line that holds the needle, or the part of a long line around it, with its offset."""
    covered = start
    while True:
        # Chunks overlap, so that a match and its surroundings lie whole in one of them.
        base = max(start - _AROUND, 0)
        file.seek(base)
        data = file.read(start - base + _CHUNK + len(needle) + _AROUND)
        lowered, limit = data.lower(), start - base + _CHUNK
        while 0 <= (hit := lowered.find(needle, max(covered, start) - base)) < limit:
            earliest = max(hit - _AROUND, covered - base, 0)
            first = max(data.rfind(b"\n", earliest, hit) + 1, earliest)
            after = hit + len(needle)
            line_end = data.find(b"\n", after, after + _AROUND)
            last = line_end if line_end >= 0 else min(after + _AROUND, len(data))
            yield base + first, data[first:last].replace(b"\n", b" ")
            # A match that straddles the end of an excerpt is still to be shown.
            covered = base + (last if line_end >= 0 else max(last - len(needle) + 1, after))
        if len(data) <= limit:
            return
        start += _CHUNK
