"""The text that stands for part of a longer output, and how it is made shorter."""

import re
from dataclasses import dataclass, replace

from abreast.core.calls import Overflow

_BANNER = re.compile(r"\A\(Cut: [^\n]*\)\n")


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which no provider accepts."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def first_lines(text: str, room: int) -> str:
    """The start of the text, ending with a line unless that would waste half of the room."""
    if len(text) <= room:
        return text
    end = text.rfind("\n", room // 2, room)
    return text[: end + 1 if end >= 0 else room]


def last_lines(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    start = len(text) - room
    end_of_line = text.find("\n", start - 1, start + room // 2)
    return text[end_of_line + 1 if end_of_line >= 0 else start :]


@dataclass(slots=True, frozen=True)
class Preview:
    """A banner, a head, a note that says how to read on, and a tail. A page is a preview with no tail."""

    handle: str | None
    size: int
    """Bytes in the whole output."""
    head: str
    offset: int
    """The byte of the output at which the head ends."""
    tail: str = ""
    matches: bool = False
    """The head is a list of `offset: line`, found by a search."""
    loss: str = ""
    """Why there is no handle."""

    @property
    def overflow(self) -> Overflow:
        return Overflow(self.handle, self.size)

    def __str__(self) -> str:
        shown = "matching lines, each after its offset" if self.matches else "only a part is shown"
        return f"(Cut: {self.size} bytes in all; {shown}.)\n{self.head}\n(... {self._note()} ...)\n{self.tail}"

    def _note(self) -> str:
        if self.handle is None:
            return f"cut here. The rest could not be kept: {self.loss[:80]}"
        if self.offset >= self.size:
            return f"end of output {self.handle}"
        if self.matches:
            return f"more matches: search {self.handle} again with offset={self.offset}"
        return f'cut here. read_output(handle="{self.handle}", offset={self.offset}) reads on, or add search="text"'

    @staticmethod
    def parse(text: str, overflow: Overflow) -> Preview | None:
        """Read a preview back, keeping what a tool or a hook has changed in its head and tail."""
        banner = _BANNER.match(text)
        mark = overflow.handle or "could not be kept: "
        note = re.search(rf"\n\(\.\.\. [^\n]{{0,40}}{re.escape(mark)}([^\n]*) \.\.\.\)\n", text)
        if not banner or not note:
            return None
        offset = re.search(r"offset=(\d+)", note[1])
        head, tail = text[banner.end() : note.start()], text[note.end() :]
        end = int(offset[1]) if offset else overflow.size
        return Preview(overflow.handle, overflow.size, head, end, tail, "matching" in banner[0], loss=note[1])

    def within(self, cap: int) -> Preview:
        """A preview whose text, notices included, has at most `cap` characters."""
        longest_notices = replace(self, head="", tail="", offset=max(self.size - 1, 0))
        room = max(cap - len(str(longest_notices)), 0)
        tail = last_lines(self.tail, max(room // 2, room - len(self.head)))
        head = first_lines(self.head, room - len(tail))
        if len(head) == len(self.head):
            offset = self.offset
        elif self.matches:
            offset = self._offset_after_matches(head)
        else:
            offset = max(self.offset - len(self.head[len(head) :].encode()), 0)
        return replace(self, head=head, tail=tail, offset=offset)

    def _offset_after_matches(self, kept: str) -> int:
        """Where the first match that is not wholly kept begins, or just past it if it is the only one shown."""
        start = kept.rfind("\n") + 1
        found = re.match(r"\d+", self.head[start : start + 20])
        return self.offset if not found else int(found[0]) + (start == 0)
