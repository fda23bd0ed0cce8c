"""What the streams share: calls are released in order, each once, as soon as it is whole."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from abreast.core.calls import Call
from abreast.wire.arguments import Draft
from abreast.wire.data import Data
from abreast.wire.formats.base import Format

Pieces = Sequence[str | Call]


class Stream(ABC):
    def __init__(self, format: Format) -> None:
        self.format = format
        self.head: Data = {}
        """The fields of the response around its content."""
        self.drafts: list[Draft] = []
        self.error: str | None = None
        self._released = 0
        self._taken: set[str] = set()

    @abstractmethod
    def feed(self, event: Data) -> Pieces:
        """Take one event, and leave it unchanged."""

    @abstractmethod
    def response(self) -> Data:
        """The response so far. Its stop reason is empty until the provider has given one."""

    def draft(self, id: Any, name: Any) -> Draft:
        self.drafts.append(draft := Draft(id, name))
        return draft

    def release(self, stop: Any = None) -> list[Call]:
        """The calls that have become whole. A proper stop reason ends those without arguments too."""
        ended = stop is not None and self.format.stop_reasons.get(stop) in ("end", "pause")
        calls = []
        while self._released < len(self.drafts):
            draft = self.drafts[self._released]
            if not (ended or (draft.whole and draft.name)):
                break
            seed = self.head.get("id")
            calls.append(self.format.make_call(draft.id, draft.name, draft.raw, self._released, self._taken, seed))
            self._released += 1
        return calls


class Growing:
    """A block whose text fields arrive in pieces, which are joined only at the end."""

    __slots__ = ("data", "draft", "texts")

    def __init__(self, data: Data, draft: Draft | None = None) -> None:
        self.data = data
        self.draft = draft
        self.texts: dict[str, list[str]] = {}

    def add(self, key: str, piece: str) -> None:
        if not isinstance(piece, str):
            raise TypeError(f"{key} is not text")
        if key in self.texts:
            self.texts[key].append(piece)
        else:
            self.texts[key] = [self.data.get(key) or "", piece]

    def joined(self) -> Data:
        return {**self.data, **{key: "".join(pieces) for key, pieces in self.texts.items()}}
