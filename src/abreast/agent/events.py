"""What a run reports, beside the events of its turns."""

from dataclasses import dataclass

from abreast.agent.failures import ModelError
from abreast.agent.run import Step
from abreast.core.events import Event


@dataclass(slots=True)
class TurnStarted:
    """A request is about to go out, or the calls that a crash left are about to run. Each retry starts anew."""

    number: int
    resumed: Step | None = None
    """The turn that is being finished after a crash."""


@dataclass(slots=True)
class TurnEnded:
    """The turn is in the history, with all its results."""

    number: int
    step: Step


@dataclass(slots=True)
class Retrying:
    """Forget what was streamed since `TurnStarted`: no side effect ran, and the request will be sent again."""

    error: ModelError
    delay: float


@dataclass(slots=True)
class Compacted:
    """The sizes are estimates, in tokens."""

    before: int
    after: int


AgentEvent = Event | TurnStarted | TurnEnded | Retrying | Compacted
