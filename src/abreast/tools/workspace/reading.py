"""`read_file`: a page of numbered lines, from a file of any size."""

import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TextIO

from abreast.core.calls import Image, Output
from abreast.core.errors import ToolError
from abreast.core.text import counted
from abreast.dispatch.context import current_call
from abreast.tools.workspace.root import Root
from abreast.tools.workspace.schema import ENCODING, PATH, field, parameters
from abreast.tools.workspace.text import (
    SAMPLE_BYTES,
    STRAY_BYTE,
    Encoding,
    binary_error,
    line_end_of,
    numbered,
    open_regular,
)

PAGE_LINES = 2000
MAX_LINE = 10_000_000
"""Characters. A line longer than a result goes to a spill; past this, the rest of it is left out."""
MAX_COUNTED_BYTES = 20_000_000
"""A page of a larger file does not give the number of lines, which would mean reading them all."""
MAX_IMAGE_BYTES = 14_000_000

_ROOM_FOR_NOTES = 200
_IMAGE_START = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)

DESCRIPTION = "Read a text file. Each line follows its number and a tab, which are not part of the file."
ABOUT_IMAGES = " It also shows PNG, JPEG, GIF and WebP images."
PARAMETERS = parameters(
    "path",
    path=PATH,
    offset=field("integer", "The first line. Default 1.", minimum=0, maximum=2**31),
    limit=field("integer", f"The most lines. Default {PAGE_LINES}.", minimum=1, maximum=2**31),
    encoding=ENCODING,
)


def read_file(
    root: Root, path: str, offset: int = 1, limit: int = PAGE_LINES, encoding: str = "", *, images: bool
) -> str | Output:
    with root.using(path) as real, open_regular(real, path) as file:
        sample = file.read(SAMPLE_BYTES)
        spelling = Encoding.of(sample, encoding)
        if spelling.is_binary(sample):
            if found := _IMAGE_START.match(sample):
                if not images:
                    raise ToolError(f"{path} is an image, a binary file. This workspace shows only text.")
                return _image(file, path, str(found.lastgroup))
            raise binary_error(path)
        line_end = line_end_of(sample[len(spelling.mark) :].decode(spelling.codec, "replace"))[-1]
        file.seek(len(spelling.mark))
        countable = os.fstat(file.fileno()).st_size <= MAX_COUNTED_BYTES
        with io.TextIOWrapper(file, spelling.codec, spelling.errors, newline=line_end) as text:
            page = _page(_lines(text, line_end), max(int(offset), 1), int(limit), countable)
    page, strays = STRAY_BYTE.subn("\ufffd", page)
    return page + ("(\ufffd marks bytes that are not UTF-8. Name the encoding, such as cp1252.)" if strays else "")


def _image(file: BinaryIO, path: str, kind: str) -> Output:
    file.seek(0)
    data = file.read(MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{path} is over {MAX_IMAGE_BYTES // 10**6} MB, too large to show. Make a smaller copy.")
    # A provider refuses a cut image, and with it every later request of the conversation.
    is_whole = {
        "png": b"IEND" in data[-1024:],
        "jpeg": data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda"),
        "gif": data.endswith(b"\0;"),
        "webp": int.from_bytes(data[4:8], "little") + 8 <= len(data),
    }
    if not is_whole[kind]:
        raise ToolError(f"{path} is an image that is cut short. It may still be being written.")
    return Output(f"{path} ({len(data):,} bytes)", files=(Image(data, f"image/{kind}", os.path.basename(path)),))


def _lines(text: TextIO, line_end: str) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        rest, left_out = line, 0
        while not rest.endswith(line_end) and (rest := text.readline(MAX_LINE)):
            left_out += len(rest)
        line = line.removesuffix("\n").removesuffix("\r")
        yield f"{line} (... {left_out} more characters in this line: use terminal to see them)" if left_out else line


def _page(lines: Iterator[str], first: int, limit: int, countable: bool) -> str:
    skipped = sum(1 for _ in islice(lines, first - 1))
    room = current_call().budget.cap - _ROOM_FOR_NOTES
    shown: list[str] = []
    for number, line in enumerate(lines, first):
        row = numbered(number, line)
        room -= len(row)
        if shown and (room < 0 or len(shown) == limit):
            total = f" of {number + sum(1 for _ in lines)}" if countable else ""
            return "".join(shown) + f"(Lines {first}-{number - 1}{total}. Use offset={number} to read on.)\n"
        shown.append(row)
    if skipped and not shown:
        raise ToolError(f"offset={first} is past the end: the file has {counted(skipped, 'line')}.")
    return "".join(shown) or "(The file is empty.)"
