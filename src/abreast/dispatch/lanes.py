"""A turn's limit on the calls that run at once."""

import heapq
import itertools
from collections import Counter
from collections.abc import Hashable

lazy from abreast.dispatch.executor import Executor
lazy from abreast.dispatch.scope import Slot

_Place = tuple[int, int, "Executor", "Slot"]


class Lanes:
    """Earliest call first. Calls past their own tool's limit stand aside, so that they keep no lane from others."""

    def __init__(self, count: int) -> None:
        self.free = count
        self.queue: list[_Place] = []
        self._arrivals = itertools.count()
        self._taken: Counter[Hashable] = Counter()
        self._aside: dict[Hashable, list[_Place]] = {}

    def join(self, executor: Executor, slot: Slot) -> None:
        heapq.heappush(self.queue, (slot.call.position, next(self._arrivals), executor, slot))

    def next(self) -> _Place | None:
        """Give a free lane to the head of the queue, if it can use one."""
        place = _, _, executor, slot = heapq.heappop(self.queue)
        tool = slot.admitted.tool
        assert tool is not None
        if slot.result is not None or executor.stopped:
            self._call_back(tool.pool)
            return None
        if tool.max_concurrency:
            if self._taken[tool.pool] >= tool.max_concurrency:
                heapq.heappush(self._aside.setdefault(tool.pool, []), place)
                return None
            self._taken[tool.pool] += 1
        self.free -= 1
        slot.lane = tool
        return place

    def leave(self, slot: Slot) -> None:
        tool, slot.lane = slot.lane, None
        assert tool is not None
        self.free += 1
        if tool.max_concurrency:
            self._taken[tool.pool] -= 1
            self._call_back(tool.pool)

    def close(self) -> None:
        self.queue.clear()
        self._aside.clear()

    def _call_back(self, pool: Hashable) -> None:
        if aside := self._aside.get(pool):
            heapq.heappush(self.queue, heapq.heappop(aside))
