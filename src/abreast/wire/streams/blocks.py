"""What Anthropic's and Bedrock's streams share: numbered blocks that open, grow and close."""

from typing import Any

from abreast.wire.arguments import Draft, read_arguments
from abreast.wire.data import Data
from abreast.wire.formats.base import Format
from abreast.wire.streams.base import Growing, Pieces, Stream


class BlockStream(Stream):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self.blocks: list[Growing] = []
        self.by_index: dict[Any, Growing] = {}
        self._closed: list[Draft] = []

    def open(self, index: Any, block: Growing, *, moves_on: bool = True) -> Pieces:
        """A cut-off call is closed like any other, so one without argument text is whole only when a block follows."""
        self.blocks.append(block)
        self.by_index[index] = block
        if moves_on:
            for draft in self._closed:
                draft.settle(draft.raw or "{}")
        self._closed.clear()
        return self.release()

    def close(self, index: Any) -> None:
        block = self.by_index.get(index)
        if block and block.draft and not block.draft.whole:
            self._closed.append(block.draft)


def with_input(holder: Data, draft: Draft, *, server_run: bool) -> Data:
    """A call's fields with its input: as text for the format to read, or as data if only the server runs it."""
    return {**holder, "input": read_arguments(draft.raw)[0] if server_run else draft.raw}
