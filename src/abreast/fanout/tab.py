"""One branch's dealings with the shared ledger."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from abreast.agent.failures import ModelError
from abreast.agent.prices import Pricing
from abreast.agent.prompt import BYTES_PER_TOKEN
from abreast.agent.run import Run
from abreast.core.calls import Usage
from abreast.fanout.caps import Caps
from abreast.fanout.ledger import CapReachedError, Hold, Ledger, dearest


class Books(Protocol):
    """Where the ledger is kept: in memory, or in a job's database. An entry gets the ledger and the time."""

    queue: asyncio.Lock
    """Branches that have to wait do so here, in order."""

    async def enter[T](self, entry: Callable[[Ledger, float], T]) -> T: ...

    def note(self, entry: Callable[[Ledger, float], object]) -> object:
        """Make an entry no later than the next one."""


class Tab:
    def __init__(self, books: Books, key: str, caps: Caps, price: Pricing | None) -> None:
        self._price = price
        self._books = books
        self._key = key
        self._caps = caps
        self._is_open = self._was_refused = False
        self._sent_at = 0.0
        self._input_tokens = self._steps_seen = 0

    async def open(self, input_tokens: int, output_tokens: int) -> None:
        """Wait until a request of this size may be sent. Raises `CapReachedError` if it never may."""
        self._input_tokens = input_tokens
        tokens, cost = self._hold(output_tokens)
        # Until the request is sent, closing the tab frees its hold.
        self._is_open = self._was_refused = True
        if self._books.queue.locked() or await self._try(tokens, cost):
            async with self._books.queue:
                while wait := await self._try(tokens, cost):
                    await asyncio.sleep(wait)
        self._was_refused = False

    def _hold(self, output_tokens: int) -> Hold:
        cost = dearest(self._price, self._input_tokens, output_tokens) if self._price else None
        return self._input_tokens + output_tokens, cost

    async def _try(self, tokens: int, cost: float | None) -> float:
        answer, self._sent_at = await self._books.enter(
            lambda ledger, now: (ledger.admit(self._key, tokens, cost, self._caps, now), now)
        )
        if isinstance(answer, str):
            raise CapReachedError(answer)
        return answer

    async def failed(self, error: ModelError) -> None:
        self._was_refused = error.status is not None or str(error).startswith("Could not")
        if error.status == 429 and error.transient:
            await self._books.enter(lambda ledger, now: ledger.pace.back_off(now, self._sent_at, error.delay(0)))

    def close(self, run: Run) -> None:
        """Replace the hold by what the run has spent since the last time."""
        if not self._is_open:
            return
        self._is_open = False
        steps, self._steps_seen = run.steps[self._steps_seen :], len(run.steps)
        if replies := [step for step in steps if step.kind == "reply"]:
            sent_at = self._sent_at
            self._books.note(lambda ledger, now: ledger.pace.ease(sent_at))
        counted = [step for step in steps if step.usage.total_tokens]
        if counted or self._was_refused:
            usage = sum((step.usage for step in counted), Usage())
            cost = None if any(step.cost is None for step in counted) else sum(step.cost or 0.0 for step in counted)
            self._books.note(lambda ledger, now: ledger.settle(self._key, usage, cost))
        else:
            # A whole reply from a server that counts nothing is taken at its size, and any other at its worst.
            estimate = self._hold(int(len(replies[0].packed) / BYTES_PER_TOKEN)) if replies else None
            self._books.note(lambda ledger, now: ledger.write_off(self._key, estimate))
