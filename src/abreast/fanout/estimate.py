"""What a job can cost at most, and what a sample says that it will."""

import math
from dataclasses import dataclass

from abreast.agent.prices import Pricing
from abreast.fanout.caps import Caps
from abreast.fanout.job import NOT_SAMPLED, Job
from abreast.fanout.ledger import dearest


@dataclass(slots=True, frozen=True)
class Quote:
    """The most that the caps allow, with every token at the dearest rate. `cost` is None if the price is unknown."""

    items: int
    requests: int
    tokens: int
    cost: float | None


@dataclass(slots=True, frozen=True)
class Projection:
    """For all the items, from the mean of those that ran."""

    sampled: int
    items: int
    tokens: int
    cost: float | None
    seconds: float
    seconds_one_at_a_time: float
    meets_deadline: bool | None
    concurrency_needed: int | None
    """To meet the deadline. None if there is none, or if no concurrency would meet it."""


def quote(items: int, caps: Caps, price: Pricing | None) -> Quote:
    tokens = min(items * caps.max_tokens, caps.max_total_tokens or math.inf)
    cost = None
    if price:
        each = max(dearest(price, caps.max_tokens, 0), dearest(price, 0, caps.max_tokens))
        cost = min(each * tokens / caps.max_tokens, caps.max_cost or math.inf)
    return Quote(items, items * caps.max_turns, int(tokens), cost)


def project(job: Job) -> Projection:
    caps, items, bill = job.spec.caps, job.state.total, job.bill
    sampled, seconds = 0, 0.0
    for row in job.rows():
        if row.reason != NOT_SAMPLED and (row.turns or row.seconds):
            sampled, seconds = sampled + 1, seconds + row.seconds
    scale, each = items / max(sampled, 1), seconds / max(sampled, 1)
    at_the_rate = bill.requests * scale * 60 / caps.rate if caps.rate else 0.0
    abreast = max(math.ceil(items / caps.concurrency) * each, at_the_rate)
    needed = None
    if caps.deadline and each and max(each, at_the_rate) <= caps.deadline:
        needed = math.ceil(items / math.floor(caps.deadline / each))
    return Projection(
        sampled,
        items,
        round((bill.usage.total_tokens + bill.uncounted_tokens) * scale),
        None if bill.cost is None else (bill.cost + bill.uncounted_cost) * scale,
        abreast,
        max(items * each, at_the_rate),
        abreast <= caps.deadline if caps.deadline else None,
        needed,
    )
