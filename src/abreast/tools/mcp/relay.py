"""How a gateway hands a batch's results to another abreast, entry by entry."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import mcp_types as types
from pydantic import BaseModel, NonNegativeInt

from abreast.core.calls import File, Output, Result, Status
from abreast.tools.mcp.content import block_of, output_of, part_of

CONNECTOR = "abreast/connector"
"""A `_meta` key. On a tool it marks a gateway's. On a request it asks for all tools, or for results kept apart."""


class _Entry(BaseModel):
    status: Status
    text: str
    value: Any
    lingers: bool
    files: NonNegativeInt


class _Batch(BaseModel):
    entries: list[_Entry]


def pack(results: Sequence[Result]) -> types.CallToolResult:
    entries = [
        _Entry(status=r.status, text=r.text, value=r.value, lingers=r.lingers, files=len(r.files)) for r in results
    ]
    return types.CallToolResult(
        content=[block_of(file) for result in results for file in result.files],
        structured_content=_Batch(entries=entries).model_dump(mode="json", fallback=str),
    )


def unpack(result: types.CallToolResult, count: int) -> list[Output]:
    """One output for each of `count` entries. Raises `ValueError` for anything that `pack` did not make."""
    if result.is_error:
        return [output_of(result) for _ in range(count)]
    entries = _Batch.model_validate(result.structured_content).entries
    if len(entries) == 1 and entries[0].status == "error":
        entries *= count  # It refused the batch as a whole.
    if len(entries) != count:
        raise ValueError(f"{len(entries)} results for {count} calls")
    files = (part for part in map(part_of, result.content) if isinstance(part, File))
    return [Output(e.text, e.status, tuple(islice(files, e.files)), e.value, e.lingers) for e in entries]
