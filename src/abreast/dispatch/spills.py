"""Private files that hold what does not fit in a result, and the `read_output` tool that reads them."""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO
lazy from hashlib import sha256

lazy from platformdirs import user_cache_dir

from abreast.core.calls import Output, Status
from abreast.core.effects import Effects
from abreast.core.errors import ToolError
from abreast.core.tools import Tool
from abreast.dispatch.paging import page, search_page
from abreast.dispatch.previews import Preview, well_formed
lazy from abreast.dispatch.context import current_call

READ_OUTPUT = "read_output"

LIFETIME_DAYS = 7
MAX_FOLDER_BYTES = 8 << 30
"""Past this, the largest spills go before their time."""
MAX_HELD_CHARACTERS = 1_000_000
"""A streamed output stays in memory up to this size. After that, only its two ends do."""

_SWEEP_SECONDS = 3600
_SWEEP_BYTES = 1 << 30

_PARAMETERS = {
    "type": "object",
    "properties": {
        "handle": {"type": "string", "description": "From the cut result."},
        "offset": {"type": "integer", "minimum": 0, "description": "The byte to start at. Default 0."},
        "search": {"type": "string", "maxLength": 1000, "description": "List the lines with this text. Not a regex."},
    },
    "required": ["handle"],
    "additionalProperties": False,
}


class Spills:
    """A folder of spills, by default in the user's cache. It keeps no index, so any process can read any spill.

    A file's name is a hash of its conversation and handle: a handle is useless in another conversation, and a
    listing of the folder gives no handle away.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._chosen_folder = folder
        self._next_sweep = 0.0
        self._unswept_bytes = 0

    @cached_property
    def folder(self) -> str:
        return os.path.abspath(self._chosen_folder or os.path.join(user_cache_dir("abreast"), "spills"))

    def writer(self, conversation: str | None) -> SpillWriter:
        """For a tool whose output may be too large to hold: write it piece by piece, and return `output()`."""
        return SpillWriter(self, conversation)

    def keep(self, text: str, conversation: str | None) -> Preview:
        """Spill a whole text. The preview still has to be cut to size."""
        data = text.encode()
        handle = _new_handle()
        try:
            self.append(handle, conversation, data)
        except OSError as error:
            return Preview(None, len(data), text, len(data), text, loss=_cause(error))
        return Preview(handle, len(data), text, len(data), text)

    def append(self, handle: str, conversation: str | None, data: bytes, *, create: bool = True) -> None:
        """Add to a spill. If that fails it is removed, since a spill with a hole would mislead."""
        path = self._path(handle, conversation)
        self._unswept_bytes += len(data)
        try:
            if create:
                os.makedirs(self.folder, mode=0o700, exist_ok=True)
                self._sweep_if_due()
            flags = os.O_WRONLY | os.O_APPEND | (os.O_CREAT | os.O_EXCL if create else 0)
            with open(os.open(path, flags, 0o600), "wb") as file:
                file.write(data)
        except OSError:
            with suppress(OSError):
                os.unlink(path)
            raise

    def open(self, handle: str, conversation: str | None) -> BinaryIO:
        path = self._path(handle, conversation)
        try:
            if not _expired(os.stat(path)):
                return open(path, "rb")
        except FileNotFoundError, NotADirectoryError:
            pass
        raise ToolError(
            f"This conversation has no output with the handle {handle[:64]!r}. Copy the handle from the cut result. "
            f"Outputs are kept for at most {LIFETIME_DAYS} days."
        )

    def reader(self) -> Tool:
        def read_output(handle: str, offset: int = 0, search: str = "") -> Output:
            call = current_call()
            with self.open(handle, call.conversation) as file:
                where = (file, handle, int(offset), call.budget.cap)
                found = search_page(*where, search) if search else page(*where)
            return Output(str(found), overflow=found.overflow)

        description = "Read or search the rest of a result that was cut."
        return Tool(READ_OUTPUT, description, _PARAMETERS, read_output, effects=lambda arguments: Effects())

    def _path(self, handle: str, conversation: str | None) -> str:
        return os.path.join(self.folder, sha256(ascii((conversation, handle)).encode()).hexdigest() + ".spill")

    def _sweep_if_due(self) -> None:
        if time.monotonic() < self._next_sweep and self._unswept_bytes < _SWEEP_BYTES:
            return
        self._next_sweep, self._unswept_bytes = time.monotonic() + _SWEEP_SECONDS, 0
        spills = []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # Other processes sweep too.
                    if entry.name.endswith(".spill"):
                        spills.append((entry.stat(), entry.path))
        kept = 0
        for found, path in sorted(spills, key=lambda spill: spill[0].st_size):
            if _expired(found) or kept + found.st_size > MAX_FOLDER_BYTES:
                with suppress(FileNotFoundError):
                    os.unlink(path)
            else:
                kept += found.st_size


class SpillWriter:
    """Takes an output of any size in bounded memory. It holds no open file, and any thread may use it."""

    def __init__(self, spills: Spills, conversation: str | None) -> None:
        self._spills = spills
        self._conversation = conversation
        self._lock = threading.Lock()
        self._pieces: deque[str] = deque()
        self._held = 0
        self._head: str | None = None
        self._handle: str | None = None
        self._loss = ""
        self.size = 0
        """Bytes written so far."""

    def write(self, text: str) -> None:
        text = well_formed(text)
        data = text.encode()
        with self._lock:
            self._pieces.append(text)
            self._held += len(text)
            self.size += len(data)
            if self._head is not None:
                self._store(data, create=False)
            elif self._held > MAX_HELD_CHARACTERS:
                start = "".join(self._pieces)
                self._head, self._handle = start[: MAX_HELD_CHARACTERS // 2], _new_handle()
                self._store(start.encode(), create=True)
            else:
                return
            while self._held - len(self._pieces[0]) >= MAX_HELD_CHARACTERS // 2:
                self._held -= len(self._pieces.popleft())

    def _store(self, data: bytes, create: bool) -> None:
        if self._handle:
            try:
                self._spills.append(self._handle, self._conversation, data, create=create)
            except OSError as error:
                self._handle, self._loss = None, _cause(error)

    def tail(self) -> str:
        """All of the output so far if it is small, and otherwise its end."""
        with self._lock:
            return self._tail()

    def _tail(self) -> str:
        text = "".join(self._pieces)
        return text if self._head is None else text[-MAX_HELD_CHARACTERS // 2 :]

    def output(self, status: Status = "ok", last_line: str = "") -> Output:
        """The output so far, as a tool's result. `last_line` is a remark to follow it, such as an exit code."""
        with self._lock:
            tail = self._tail()
            tail += ("\n" if last_line and tail and not tail.endswith("\n") else "") + last_line
            if self._head is None:
                return Output(tail, status)
            preview = Preview(self._handle, self.size, self._head, len(self._head.encode()), tail, loss=self._loss)
        return Output(str(preview), status, overflow=preview.overflow)


def _new_handle() -> str:
    return os.urandom(16).hex()


def _expired(found: os.stat_result) -> bool:
    return time.time() - found.st_mtime > LIFETIME_DAYS * 86400


def _cause(error: OSError) -> str:
    return error.strerror or type(error).__name__
