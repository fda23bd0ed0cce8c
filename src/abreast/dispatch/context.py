"""What a running tool can learn about its call."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass

from abreast.core.calls import Call
from abreast.core.effects import Effects
from abreast.core.errors import AbreastError
from abreast.dispatch.budget import Budget
from abreast.dispatch.paths import claim_of
from abreast.dispatch.shared import Lingering, Ticket
from abreast.dispatch.spills import Spills
lazy from abreast.dispatch.dispatcher import Dispatcher


@dataclass(slots=True)
class CallContext:
    call: Call
    dispatcher: Dispatcher
    budget: Budget
    tickets: tuple[Ticket, ...]
    """The shared claims held by this call and by those that it runs inside."""
    report: Callable[[Call, str], None]

    @property
    def conversation(self) -> str | None:
        return self.call.conversation

    @property
    def spills(self) -> Spills:
        return self.dispatcher.spills

    def progress(self, message: str) -> None:
        """Tell the turn's listeners how the call is getting on. Any thread may."""
        self.report(self.call, message)

    def linger(self, name: str, effects: Effects, exempt: Collection[str] = ()) -> Callable[[], None]:
        """Announce work that outlives the call, such as a build in the background.

        Until the returned function is called, side effects that conflict with it are skipped, naming it, except for
        those of the exempt tools.
        """
        return self.dispatcher.shared.linger(Lingering(name, claim_of(effects), self.conversation, exempt=exempt))


CURRENT: ContextVar[CallContext | None] = ContextVar("abreast.current_call", default=None)


def current_call() -> CallContext:
    """The context of the call that the running tool is serving."""
    context = CURRENT.get()
    if context is None:
        raise AbreastError("current_call() works only inside a tool that a dispatcher is running.")
    return context
