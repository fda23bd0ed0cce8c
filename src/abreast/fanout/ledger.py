"""What all the branches share: the pace of requests, and the money. No I/O, and the time is passed in."""

import math
from dataclasses import dataclass, field

from abreast.agent.prices import Pricing
from abreast.core.calls import Usage
from abreast.core.errors import AbreastError
from abreast.fanout.caps import Caps

_FIRST_GAP = 0.05
_WIDEST_GAP = 30.0
_EASING = 0.98
_NARROWEST_GAP = 0.001
_LOOK_AGAIN = 0.05

Hold = tuple[int, float | None]
"""A request's tokens, and its cost if the price is known."""


def dearest(price: Pricing, input_tokens: int, output_tokens: int) -> float:
    """The most that one request of this size can cost. Writing to the cache may cost more than plain input."""
    return max(price.cost(Usage(input_tokens, output_tokens, 0, written)) for written in (0, input_tokens))


class CapReachedError(AbreastError):
    """The next request could take the whole tree past a cap."""


@dataclass(slots=True)
class Pace:
    """Spaces requests evenly. A 429 pauses everyone and doubles the gap, which each reply then narrows again."""

    next_at: float = 0.0
    gap: float = 0.0
    slowed_at: float = 0.0
    streak: int = 0
    """Replies to the requests sent since then."""

    def take(self, now: float, rate: float | None) -> float:
        """Take the next place and return 0, or return the seconds until there is one."""
        if now < self.next_at:
            return self.next_at - now
        if gap := max(self.gap, 60 / rate if rate else 0):
            self.next_at = now + gap
        return 0.0

    def back_off(self, now: float, sent_at: float, pause: float) -> None:
        if sent_at >= self.slowed_at:  # Requests that were in flight together are refused for one cause.
            self.gap = min(max(2 * self.gap, _FIRST_GAP), _WIDEST_GAP)
            self.slowed_at, self.streak = now, 0
        self.next_at = max(self.next_at, now + max(pause, self.gap))

    def ease(self, sent_at: float) -> None:
        """Ever faster, so that a brief outage does not slow a job for long."""
        if self.gap and sent_at >= self.slowed_at:  # An earlier request says nothing about the present gap.
            self.streak += 1
            self.gap = self.gap * _EASING**self.streak if self.gap > _NARROWEST_GAP else 0.0


@dataclass(slots=True)
class Bill:
    """What the provider counted, for every try of every branch."""

    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    """US dollars, or None if the price is unknown."""
    requests: int = 0
    uncounted_tokens: int = 0
    """The most that was spent on requests with no count: they were cut off, or their worker died."""
    uncounted_cost: float = 0.0
    """Likewise, in dollars."""

    def price_unpriced(self, price: Pricing) -> None:
        """Once a price is known, what was spent without one counts toward a cap on cost too."""
        if self.cost is None:
            self.cost = price.cost(self.usage)
            self.uncounted_cost = dearest(price, 0, self.uncounted_tokens)


@dataclass(slots=True)
class Ledger:
    """A request holds the most that it can cost until its count is in, so that requests in flight never pass a cap."""

    pace: Pace = field(default_factory=Pace)
    bill: Bill = field(default_factory=Bill)
    holds: dict[str, Hold] = field(default_factory=dict)

    def admit(self, key: str, tokens: int, cost: float | None, caps: Caps, now: float) -> float | str:
        """Hold for a request and return 0. Or return the seconds to wait, or the cap that it will never fit."""
        bill = self.bill
        tokens_left = (caps.max_total_tokens or math.inf) - bill.usage.total_tokens - bill.uncounted_tokens - tokens
        cost_left = (caps.max_cost or math.inf) - (bill.cost or 0) - bill.uncounted_cost - (cost or 0)
        for held_tokens, held_cost in self.holds.values():
            tokens_left, cost_left = tokens_left - held_tokens, cost_left - (held_cost or 0)
        if tokens_left < 0 or cost_left < 0:
            if self.holds:
                return _LOOK_AGAIN
            cap = f"{caps.max_total_tokens:,} tokens" if tokens_left < 0 else f"${caps.max_cost:g}"
            return f"the cap of {cap} for all branches was reached"
        if wait := self.pace.take(now, caps.rate):
            return wait
        self.holds[key] = tokens, cost
        bill.requests += 1
        return 0.0

    def settle(self, key: str, usage: Usage, cost: float | None) -> None:
        self.holds.pop(key, None)
        bill = self.bill
        bill.usage += usage
        bill.cost = None if cost is None or bill.cost is None else bill.cost + cost

    def write_off(self, key: str, estimate: Hold | None = None) -> None:
        """Count a request that the provider did not: by the estimate, or else at its worst."""
        if held := self.holds.pop(key, None):
            tokens, cost = estimate or held
            self.bill.uncounted_tokens += tokens
            self.bill.uncounted_cost += cost or 0.0
            if cost is None:
                self.bill.cost = None
