"""Limits on a run, and the meter that holds it to them."""

import math
from dataclasses import dataclass

from abreast.agent.model import Model
from abreast.agent.run import RunStatus
from abreast.core.calls import Usage
from abreast.core.errors import InputError
from abreast.core.tools import check_positive

SHORTEST_REPLY = 64
"""Tokens. A request that leaves less room than this for the reply is not worth sending."""

ANSWER_TOKENS = 256
"""Kept back for a final answer."""


@dataclass(slots=True, frozen=True)
class Limits:
    """What one sitting may spend: each `run` or `resume` starts with the whole allowance."""

    turns: int | None = None
    tokens: int | None = None
    """Input and output, summed over requests."""
    cost: float | None = None
    """US dollars."""
    seconds: float | None = None

    def __post_init__(self) -> None:
        check_positive("Limits", turns=self.turns, tokens=self.tokens, cost=self.cost, seconds=self.seconds)


class Meter:
    """Looks at each request before it is sent, so a limit is passed only by the error in estimating the input."""

    def __init__(self, limits: Limits, model: Model) -> None:
        if limits.cost and model.price is None:
            raise InputError(f"The price of {model.name} is unknown, so its cost cannot be limited. Limit its tokens.")
        self.limits = limits
        self._model = model
        self.turns = 0
        self._tokens = 0
        self._cost = 0.0

    def charge(self, usage: Usage, cost: float | None) -> None:
        self._tokens += usage.total_tokens
        self._cost += cost or 0.0

    def allowance(self) -> tuple[float, float]:
        return (self.limits.tokens or math.inf) - self._tokens, (self.limits.cost or math.inf) - self._cost

    def _room(self, input_tokens: int) -> dict[RunStatus, float]:
        """The output tokens that each limit leaves after this much more input, none of it taken to be cached."""
        room: dict[RunStatus, float] = {}
        tokens, dollars = self.allowance()
        if self.limits.tokens:
            room["max_tokens"] = tokens - input_tokens
        if self.limits.cost and (price := self._model.price):
            prompt = price.cost(Usage(input_tokens))
            rate = (price.cost(Usage(input_tokens, 1000)) - prompt) / 1000
            left = dollars - prompt
            room["max_cost"] = left / rate if rate > 0 else math.copysign(math.inf, left)
        return room

    def output_room(self, input_tokens: int) -> float:
        return min(self._room(input_tokens).values(), default=math.inf)

    def reached(self, input_tokens: int) -> RunStatus | None:
        """The limit that forbids a request of this size."""
        if self.turns >= (self.limits.turns or math.inf):
            return "max_turns"
        least = SHORTEST_REPLY + self._model.thinking_tokens
        return next((limit for limit, room in self._room(input_tokens).items() if room < least), None)

    def allows_only_one_more(self, input_tokens: int) -> bool:
        """Whether an ordinary turn now would leave too little for another, whose input holds this one's again."""
        if self.turns + 1 >= (self.limits.turns or math.inf):
            return True
        return self.output_room(2 * input_tokens) < 2 * (ANSWER_TOKENS + self._model.thinking_tokens)
