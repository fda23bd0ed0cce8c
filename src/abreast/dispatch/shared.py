"""What the turns of one dispatcher share, across loops and threads: named resources and per-tool limits."""

import heapq
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

from abreast.core.calls import Call
from abreast.core.schedule import NOTHING, ROOT, Claim, ClaimIndex


@dataclass(slots=True, eq=False)
class Ticket:
    """A call's request for all its shared claims at once."""

    call: Call
    claim: Claim
    pool: Hashable
    limit: int | None
    ancestors: tuple[Ticket, ...]
    """The tickets of the calls that this one was dispatched inside. It never waits for those."""
    wake: Callable[[Ticket], None]
    """Called, from any thread, when a ticket that had to wait is granted or refused."""
    number: int = 0
    named: Claim | None = None
    granted: bool = False
    refusal: str | None = None


@dataclass(slots=True, eq=False)
class Lingering:
    """Work that goes on after its call has a result: a background job, or a call that was given up."""

    name: str
    claim: Claim
    conversation: str | None
    abandoned_pool: Hashable = None
    """Set for a call that was given up. It holds back reads too, and still counts toward its tool's limit."""
    exempt: Collection[str] = ()
    winding_down: bool = False
    """It has been cancelled and should end any moment, so calls wait for it instead of being refused."""

    def blocks(self, ticket: Ticket) -> bool:
        call, abandoned = ticket.call, self.abandoned_pool is not None
        if call.name in self.exempt or not (self.claim.writes if abandoned else ticket.claim.writes):
            return False
        # Turns with no conversation may be strangers, and one user's stuck barrier must not stop them all.
        if call.conversation == self.conversation and not (abandoned and call.conversation is None):
            return self.claim.conflicts(ticket.claim)
        named = _named(self.claim)
        return bool(named and ticket.named and named.conflicts(ticket.named))


def _named(claim: Claim) -> Claim | None:
    if ROOT not in claim.reads and ROOT not in claim.writes:
        return None if NOTHING in claim.reads else claim
    reads, writes = ([key for key in keys if key != ROOT] for keys in (claim.reads, claim.writes))
    return Claim(reads, writes) if reads or writes else None


class SharedClaims:
    """Grants tickets first come, first served. A waiting call holds nothing, so only nested calls could deadlock.

    A waiter is looked at again only when the one ticket, or the limit, that stopped it has gone. Nested waiters and
    lingering work are rare, and are not tracked so finely.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._held = ClaimIndex()
        self._wanted = ClaimIndex()
        self._holders: dict[int, Ticket] = {}
        self._waiters: dict[int, Ticket] = {}
        self._behind: dict[int, list[int]] = {}
        self._lacking_room: dict[Hashable, list[int]] = {}
        self._nested: set[int] = set()
        self._running: Counter[Hashable] = Counter()
        self._lingering: list[Lingering] = []

    def acquire(self, ticket: Ticket) -> bool:
        """Returns True if the ticket is granted or refused at once. Otherwise `wake` is called when it is."""
        ticket.named = _named(ticket.claim)
        if not (ticket.named or ticket.limit or self._lingering):
            ticket.number, ticket.granted = -1, True
            return True
        with self._lock:
            ticket.number = next(self._numbers)
            if self._decide(ticket):
                return True
            self._waiters[ticket.number] = ticket
            if ticket.ancestors and self._deadlocked(ticket):
                del self._waiters[ticket.number]
                ticket.refusal = "it and a call in another turn each need what the other holds. Try it again"
                return True
            if ticket.ancestors:
                self._nested.add(ticket.number)
            if ticket.named:
                self._wanted.add(ticket.number, ticket.named)
            return False

    def release(self, ticket: Ticket) -> None:
        """Give back a ticket, or give up waiting for it."""
        if ticket.number < 0:
            return
        with self._lock:
            if self._holders.pop(ticket.number, None):
                self._held.discard(ticket.number)
                if ticket.limit:
                    self._running[ticket.pool] -= 1
            else:
                self._unqueue(ticket.number)
            behind = self._behind.pop(ticket.number, ())
        if self._waiters:
            self._serve(behind, ticket.pool)

    def linger(self, work: Lingering) -> Callable[[], None]:
        """Refuse the calls that conflict with this work, until the returned function is called."""
        with self._lock:
            self._lingering.append(work)
        self._serve(None)

        def release() -> None:
            with self._lock:
                if work in self._lingering:
                    self._lingering.remove(work)
            self._serve(None)

        return release

    def stop_waiting_for(self, work: Lingering) -> None:
        work.winding_down = False
        if work in self._lingering:
            self._serve(None)

    def _unqueue(self, number: int) -> None:
        if self._waiters.pop(number, None):
            self._wanted.discard(number)
            self._nested.discard(number)

    def _serve(self, numbers: Iterable[int] | None, pool: Hashable = None) -> None:
        """Look again at these waiters, or at all, and at those for whom the pool now has room."""
        decided = []
        with self._lock:
            if numbers is None:
                self._behind.clear()
                self._lacking_room.clear()
            due = sorted(self._waiters if numbers is None else {*numbers, *self._nested})
            while (number := self._next_due(due, pool)) is not None:
                if (ticket := self._waiters.get(number)) and self._decide(ticket):
                    self._unqueue(number)
                    decided.append(ticket)
                    for later in self._behind.pop(number, ()) if ticket.refusal else ():
                        heapq.heappush(due, later)
        for ticket in decided:
            ticket.wake(ticket)

    def _next_due(self, due: list[int], pool: Hashable) -> int | None:
        queue = self._lacking_room.get(pool)
        while queue and queue[0] not in self._waiters:
            heapq.heappop(queue)
        if queue and not (due and due[0] < queue[0]) and not self._lacks_room(self._waiters[queue[0]]):
            return heapq.heappop(queue)
        return heapq.heappop(due) if due else None

    def _decide(self, ticket: Ticket) -> bool:
        """Grant the ticket or refuse it, or else note what it waits for and return False."""
        stuck, must_wait = 0, False
        for work in self._lingering:
            if work.winding_down:
                must_wait = must_wait or work.blocks(ticket)
                continue
            stuck += work.abandoned_pool == ticket.pool
            if work.blocks(ticket) or stuck == ticket.limit:
                ticket.refusal = f"it conflicts with {work.name}, which is still running"
                return True
        if must_wait:
            return False
        if ticket.ancestors:
            # It passes the queue, where some may be waiting for its own ancestors.
            if self._lacks_room(ticket) or self._rivals(ticket):
                return False
        elif ticket.named and (rival := self._rival_ahead(ticket.named, ticket.number)) is not None:
            self._behind.setdefault(rival, []).append(ticket.number)
            return False
        elif self._lacks_room(ticket):
            heapq.heappush(self._lacking_room.setdefault(ticket.pool, []), ticket.number)
            return False
        if ticket.named:
            self._held.add(ticket.number, ticket.named)
        if ticket.limit:
            self._running[ticket.pool] += 1
        self._holders[ticket.number] = ticket
        ticket.granted = True
        return True

    def _rival_ahead(self, named: Claim, number: int) -> int | None:
        waiter = self._wanted.latest_conflict(named, number) if self._waiters else None
        return self._held.latest_conflict(named, sys.maxsize) if waiter is None else waiter

    def _lacks_room(self, ticket: Ticket) -> bool:
        if not ticket.limit:
            return False
        lent = sum(a.pool == ticket.pool and a.number in self._holders for a in ticket.ancestors)
        abandoned = sum(work.abandoned_pool == ticket.pool for work in self._lingering)
        return self._running[ticket.pool] + abandoned - lent >= ticket.limit

    def _rivals(self, ticket: Ticket) -> set[int]:
        held = set(self._held.conflicts(ticket.named)) if ticket.named else set()
        return held - {ancestor.number for ancestor in ticket.ancestors}

    def _deadlocked(self, ticket: Ticket) -> bool:
        """Whether the ticket would still be waiting after every call that can finish has finished."""
        stuck = {ticket, *(self._waiters[number] for number in self._nested)}
        while ticket in stuck:
            pinned = {a.number: a for waiter in stuck for a in waiter.ancestors if a.number in self._holders}
            free = {waiter for waiter in stuck if not self._pinned_by(waiter, pinned)}
            if not free:
                return True
            stuck -= free
        return False

    def _pinned_by(self, ticket: Ticket, pinned: dict[int, Ticket]) -> bool:
        same_tool = sum(t.pool == ticket.pool and t not in ticket.ancestors for t in pinned.values())
        return not self._rivals(ticket).isdisjoint(pinned) or bool(ticket.limit and same_tool >= ticket.limit)
