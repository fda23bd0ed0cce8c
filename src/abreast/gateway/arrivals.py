"""Orders the requests that one host sends together, as it does for the calls of one model turn."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property

from abreast.core.calls import Call
from abreast.core.schedule import Claim
from abreast.dispatch.dispatcher import Dispatcher
from abreast.dispatch.paths import claim_of
from abreast.dispatch.threads import in_thread


class _Request:
    def __init__(self, dispatcher: Dispatcher, call: Call, host: str) -> None:
        self._dispatcher = dispatcher
        self._call = call
        self.host = host
        self.answered = asyncio.Event()

    @cached_property
    def claim(self) -> Claim:
        """Worked out only once two requests meet."""
        planned = self._dispatcher.plan([Call(self._call.id, self._call.name, self._call.arguments)])
        claims = [claim_of(entry.call.effects) for entry in planned if not entry.call.problem]
        return Claim([key for c in claims for key in c.reads], [key for c in claims for key in c.writes])


class Arrivals:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._open: list[_Request] = []

    @asynccontextmanager
    async def in_order(self, call: Call, host: str) -> AsyncIterator[None]:
        """Waits for the host's earlier requests that conflict with this one."""
        request = _Request(self._dispatcher, call, host)
        earlier = [other for other in self._open if other.host == host]
        self._open.append(request)
        try:
            await loaded(self._dispatcher)
            for other in earlier:
                if not other.answered.is_set() and other.claim.conflicts(request.claim):
                    await other.answered.wait()
            yield
        finally:
            self._open.remove(request)
            request.answered.set()


async def loaded(dispatcher: Dispatcher) -> None:
    """Wait for the servers to start, without holding up other requests."""
    if not dispatcher.toolbox.loaded:
        await asyncio.wrap_future(in_thread(lambda: dispatcher.tools))
