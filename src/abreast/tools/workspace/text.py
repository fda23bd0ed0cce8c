"""How a text file is spelled in bytes, so that an edit leaves the spelling as it was."""

import codecs
import os
import re
import stat
from dataclasses import dataclass
from typing import BinaryIO

from abreast.core.errors import ToolError

SAMPLE_BYTES = 8192
STRAY_BYTE = re.compile("[\udc80-\udcff]")
"""What a byte that is not UTF-8 becomes in text. It is written back as the same byte."""

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKED_CODECS = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_BARE_LF = re.compile(r"(?<!\r)\n")


@dataclass(slots=True, frozen=True)
class Encoding:
    codec: str = "utf-8"
    mark: bytes = b""
    stated: bool = False
    """Named by the call or by a byte order mark, rather than assumed."""

    @staticmethod
    def of(data: bytes, named: str = "") -> Encoding:
        for codec in _MARKED_CODECS:
            if data.startswith(mark := "\ufeff".encode(codec)):
                return Encoding(codec, mark, stated=True)
        if not named:
            return Encoding()
        try:
            "a".encode(named)
        except LookupError, ValueError:
            raise ToolError(f"{named!r} is not a text encoding. Use a name such as cp1252 or shift_jis.") from None
        return Encoding(codecs.lookup(named).name, stated=True)

    def is_binary(self, data: bytes) -> bool:
        return not self.stated and b"\0" in data[:SAMPLE_BYTES]

    @property
    def errors(self) -> str:
        """For reading alone: `decode` is stricter, since its text is written back."""
        return "replace" if self.stated else "surrogateescape"

    def decode(self, data: bytes) -> str:
        body = data[len(self.mark) :]
        text = body.decode(self.codec, self.errors)
        if self.stated and text.encode(self.codec, "replace") != body:
            raise ToolError(f"The file is not valid {self.codec}, so an edit would damage it. Nothing was written.")
        return text

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self.errors)

    def check(self, addition: str, existing: str) -> None:
        """Refuse new text that this encoding cannot hold, or that would mix two encodings in one file."""
        try:
            addition.encode(self.codec)
        except UnicodeEncodeError as error:
            character = ascii(addition[error.start])
            raise ToolError(f"{self.codec} cannot hold the character {character}. Nothing was written.") from None
        if not addition.isascii() and STRAY_BYTE.search(existing):
            raise ToolError("The file is not UTF-8. To write more than ASCII, name its encoding, such as cp1252.")


def line_end_of(text: str) -> str:
    """The commonest line end."""
    feeds = text.count("\n")
    if not feeds:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text.count("\r\n") * 2 > feeds else "\n"


def with_line_end(text: str, line_end: str) -> str:
    return text if line_end == "\n" else _BARE_LF.sub(line_end, text)


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def numbered(number: int, line: str) -> str:
    return f"{number}\t{line}\n"


def open_regular(real: str, shown: str) -> BinaryIO:
    """Open a file for reading. A pipe or a device is refused, since reading it might never end."""
    mode = os.stat(real).st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f'{shown} is a folder. search_files with target="files" lists it.')
    if not stat.S_ISREG(mode):
        raise ToolError(f"{shown} is not a regular file.")
    # Closing such a file would drop every lock that this process holds on it, as the agent's store does.
    if os.path.exists(re.sub(r"-(shm|[0-9a-f]{16}\.lock)$", "", real) + "-shm"):
        raise ToolError(f"{shown} belongs to a SQLite database that is in use. Query it with a program instead.")
    return open(real, "rb")


def binary_error(shown: str) -> ToolError:
    return ToolError(f'{shown} is a binary file. If it is text in UTF-16, pass encoding="utf-16-le".')
