"""A batch whose tools all lie behind one gateway goes to it as one request."""

import asyncio
from collections.abc import Sequence

from abreast.core.calls import Output
from abreast.core.tools import Connector
from abreast.dispatch.scope import Scope, Slot


class Convoy:
    """Its members wait only for the calls before the batch, since the gateway orders them among themselves.

    Each passes its own checks and then boards. When none is left to hear from, those aboard leave together.
    """

    def __init__(self, connector: Connector, first: int, size: int) -> None:
        self.first = first
        self.aboard: list[Slot] = []
        self._connector = connector
        self._awaited = set(range(first, first + size))
        self._request: asyncio.Task[Sequence[Output]] | None = None

    def hear_from(self, slot: Slot) -> bool:
        """Note that a member has boarded, or has its result. Returns True when it is the last."""
        if slot.call.position not in self._awaited:
            return False
        self._awaited.remove(slot.call.position)
        if slot.result is None:
            self.aboard.append(slot)
            self.aboard.sort(key=lambda member: member.call.position)
        return not self._awaited

    async def ride(self, slot: Slot, scope: Scope) -> Output:
        if self._request is None:
            self._request = asyncio.ensure_future(self._connector([member.call for member in self.aboard]))
            scope.own(self._request)
        return (await self._request)[self.aboard.index(slot)]
