"""What the turns of one dispatcher share, across loops and threads: named resources and per-tool limits."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Collection, Hashable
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
    ancestors: tuple["Ticket", ...]
    """The tickets of the calls that this one was dispatched inside. It never waits for those."""
    wake: Callable[["Ticket"], None]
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
    """Grants tickets first come, first served. A waiting call holds nothing, so only nested calls could deadlock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._held = ClaimIndex()
        self._wanted = ClaimIndex()
        self._holders: dict[int, Ticket] = {}
        self._waiters: dict[int, Ticket] = {}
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
            elif self._waiters.pop(ticket.number, None):
                self._wanted.discard(ticket.number)
        if self._waiters:
            self._serve()

    def linger(self, work: Lingering) -> Callable[[], None]:
        """Refuse the calls that conflict with this work, until the returned function is called."""
        with self._lock:
            self._lingering.append(work)
        self._serve()

        def release() -> None:
            with self._lock:
                if work in self._lingering:
                    self._lingering.remove(work)
            self._serve()

        return release

    def _serve(self) -> None:
        decided = []
        with self._lock:
            for ticket in list(self._waiters.values()):
                if self._decide(ticket):
                    del self._waiters[ticket.number]
                    self._wanted.discard(ticket.number)
                    decided.append(ticket)
        for ticket in decided:
            try:
                ticket.wake(ticket)
            except RuntimeError:  # Its loop has closed, so nobody else would give the ticket back.
                self.release(ticket)

    def _decide(self, ticket: Ticket) -> bool:
        abandoned = 0
        for work in self._lingering:
            abandoned += work.abandoned_pool == ticket.pool
            if work.blocks(ticket) or abandoned == ticket.limit:
                ticket.refusal = f"it conflicts with {work.name}, which is still running"
                return True
        if self._lacks_room(ticket, abandoned):
            return False
        if named := ticket.named:
            if ticket.ancestors:
                # It passes the queue, where some may be waiting for its own ancestors.
                if self._rivals(ticket):
                    return False
            elif self._held.any_conflict(named) or (
                self._waiters and self._wanted.latest_conflict(named, ticket.number) is not None
            ):
                return False
            self._held.add(ticket.number, named)
        if ticket.limit:
            self._running[ticket.pool] += 1
        self._holders[ticket.number] = ticket
        ticket.granted = True
        return True

    def _lacks_room(self, ticket: Ticket, abandoned: int = 0) -> bool:
        if not ticket.limit:
            return False
        lent = sum(a.pool == ticket.pool and a.number in self._holders for a in ticket.ancestors)
        return self._running[ticket.pool] + abandoned - lent >= ticket.limit

    def _rivals(self, ticket: Ticket) -> set[int]:
        held = set(self._held.conflicts(ticket.named)) if ticket.named else set()
        return held - {ancestor.number for ancestor in ticket.ancestors}

    def _deadlocked(self, ticket: Ticket) -> bool:
        """Whether the ticket would still be waiting after every call that can finish has finished."""
        stuck = {waiter for waiter in self._waiters.values() if waiter.ancestors}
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
