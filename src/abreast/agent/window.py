"""How much of the model's context is left, and what that allows."""

import math

from abreast.agent.failures import ContextOverflowError
from abreast.agent.model import Model
from abreast.agent.prompt import Prompt

CHARACTERS_PER_TOKEN = 3
"""For turning room into text. Dense output such as JSON and code takes about this."""

CROWDED = 0.8
"""The history is compacted when it fills this share of its room."""

_LEAST_GUESSED_ROOM = 2000


class Window:
    def __init__(self, model: Model, prompt: Prompt) -> None:
        self._model = model
        self._prompt = prompt
        self._learned: int | None = None
        self.overflowed = False
        """Whether the server has refused a request for its size since the last compaction."""

    @property
    def size(self) -> float:
        """In tokens. Infinite for a model that is not listed, until its server objects."""
        if known := self._learned or self._model.context_window:
            return known
        listing = self._model.listing if self._prompt.turns else None
        return (listing and listing.context_window) or math.inf

    @property
    def room(self) -> float:
        """What the system prompt and the tools leave for the history."""
        return self.size - self._prompt.fixed_tokens

    @property
    def left(self) -> float:
        return self.size - self._prompt.tokens

    @property
    def crowded(self) -> bool:
        return self.overflowed or (self._prompt.turns > 0 and self.left < (1 - CROWDED) * self.room)

    def learn(self, overflow: ContextOverflowError) -> None:
        """The window is what the server says, and in any case smaller than the request as we measure it."""
        # A refusal of the summary's request, or of the new prefix, means that our estimates are far out.
        too_large = (
            self._learned / 2
            if self._learned and (self.overflowed or not self._prompt.turns)
            else self._prompt.tokens * CROWDED
        )
        guess = max(int(too_large), self._prompt.fixed_tokens + _LEAST_GUESSED_ROOM)
        self._learned = min(overflow.window or guess, guess)
        self.overflowed = True
