"""Our own SDK clients: one for each model and event loop, since connections cannot move between loops."""

import asyncio
import weakref
from collections.abc import AsyncGenerator
from typing import Any

from abreast.agent.providers.base import Provider

_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


class _Pool:
    def __init__(self) -> None:
        self.clients: dict[weakref.ref[Provider], tuple[type[Provider], Any]] = {}
        self.keeper = self._keep()

    async def _keep(self) -> AsyncGenerator[None]:
        """asyncio finishes suspended generators as a loop ends, so nobody need close an agent."""
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.close(list(self.clients))

    async def close(self, owners: list[weakref.ref[Provider]]) -> None:
        for kind, client in [self.clients.pop(owner) for owner in owners]:
            await kind.disconnect(client)


async def client_for(provider: Provider) -> Any:
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        pool = _pools[loop] = _Pool()
        await anext(pool.keeper)
    owner = weakref.ref(provider)
    if owner not in pool.clients:
        pool.clients[owner] = type(provider), provider.connect()
        await pool.close([other for other in pool.clients if other() is None])  # Those of models that are gone.
    return pool.clients[owner][1]
