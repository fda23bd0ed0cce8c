"""The state of a run while one process drives it, which the loop and its turns share."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from abreast.agent.encoding import pack
from abreast.agent.events import AgentEvent
from abreast.agent.journal import Journal
from abreast.agent.limits import ANSWER_TOKENS, SHORTEST_REPLY, Meter
from abreast.agent.prompt import BYTES_PER_TOKEN, Prompt
from abreast.agent.providers.base import USUAL_MAX_OUTPUT
from abreast.agent.run import Run, Step, StepKind
from abreast.agent.tracing import Spans
from abreast.agent.window import CHARACTERS_PER_TOKEN, Window
from abreast.core.calls import Usage
from abreast.dispatch.budget import MIN_RESULT, Budget
from abreast.dispatch.turn import Turn
from abreast.wire.reply import Reply
lazy from abreast.agent.agent import Agent

_NO_REPLY = "(Waiting for the user.)"
"""Stands between two messages from the user's side, which Bedrock and Mistral refuse."""

_LEAST_LOWERED_CAP = 2048


@dataclass(slots=True, frozen=True)
class Request:
    run: Run
    input_tokens: int
    """An estimate."""
    max_output_tokens: int | None


AroundRequest = Callable[[Request], AbstractAsyncContextManager[Any]]
"""Entered before each try at a request, and left when its stream ends. A `ModelError` passes through it."""


class Sitting:
    def __init__(
        self,
        agent: Agent,
        run: Run,
        journal: Journal,
        meter: Meter,
        emit: Callable[[AgentEvent], None],
        spans: Spans | None,
    ) -> None:
        self.agent = agent
        self.run = run
        self.journal = journal
        self.meter = meter
        self.emit = emit
        self.spans = spans
        self.prompt = Prompt(agent.model, run.system, run.tools)
        for step in run.steps:
            self.prompt.add(step)
        self.window = Window(agent.model, self.prompt)
        self._lowered_cap = math.inf
        self._sent_cap = 0
        self.turn: Turn | None = None
        self.billed = asyncio.Event()
        """Clear while a request is out, whose cost is not yet known."""
        self.billed.set()
        self.stopping = False
        self.must_answer = False
        """Whether the next turn is kept for the final answer."""

    def check(self) -> None:
        """Leave the loop if the run was stopped at a moment when there was nothing to cancel."""
        if self.stopping:
            raise asyncio.CancelledError

    def add(self, step: Step) -> None:
        self.meter.charge(step.usage, step.cost)
        self.prompt.add(step)
        if step.kind == "compaction":
            self._lowered_cap = math.inf  # It may have been the context that was short.
        self.journal.add(step)

    def say(self, kind: StepKind, text: str) -> None:
        messages = [self.agent.model.user_message(text)]
        if self.prompt.awaits_reply and kind != "compaction":
            messages.insert(0, self.agent.model.provider.said(_NO_REPLY))
        self.add(Step(kind, text, pack(messages)))

    def send(self, prompt: Prompt, forced: str | None = None) -> AsyncGenerator[Any]:
        """The events of one try at a request. `replied` must follow."""
        self.check()
        max_output = self._max_output(prompt.tokens)
        self._sent_cap = max_output or 0
        self.billed.clear()
        if self.spans:
            self.spans.request_sent()
        hook = self.agent.around_request
        around = hook(Request(self.run, prompt.tokens, max_output)) if hook else None
        return self.agent.model.stream(prompt.body(max_output, forced), around)

    def replied(self, prompt: Prompt, reply: Reply, step: Step | None = None) -> None:
        """Bill a request: on its step if the reply joins the history, and otherwise as an expense."""
        self.billed.set()
        if self.spans:
            self.spans.replied(reply)
        model = self.agent.model
        if reply.messages and not reply.usage.total_tokens:  # The server counts nothing, and limits must still hold.
            guess = Usage(prompt.tokens, int(len(pack(reply.messages)) / BYTES_PER_TOKEN))
            self.meter.charge(guess, model.cost(guess))
        if step or reply.usage.total_tokens:
            step = step or Step("expense")
            step.usage = reply.usage
            step.cost = model.cost(reply.usage) if reply.usage.total_tokens else None
            self.add(step)

    def lower_cap(self) -> bool:
        """Halve a cap that we chose and the server refused, if that leaves a useful reply."""
        model, half = self.agent.model, self._sent_cap // 2
        if model.max_output_tokens or half < _LEAST_LOWERED_CAP + model.thinking_tokens:
            return False
        self._lowered_cap = half
        return True

    def _max_output(self, tokens: int) -> int | None:
        """The cap for the reply to a request of this size, or None where the provider's own will do."""
        model = self.agent.model
        allowed = self.meter.output_room(tokens)
        if self.agent.answer and not self.must_answer:
            # This reply is paid for twice: now, and as input to the turn that is kept for the answer.
            allowed = (self.meter.output_room(2 * tokens) - ANSWER_TOKENS) / 2
        if allowed == math.inf and not (model.max_output_tokens or model.provider.needs_max_output):
            return None
        most = model.max_output_tokens or min(USUAL_MAX_OUTPUT + model.thinking_tokens, self._lowered_cap)
        return int(min(most, max(min(allowed, self.window.size - tokens), SHORTEST_REPLY + model.thinking_tokens)))

    def budget(self) -> Budget:
        """Results get at most half of the context that is left, and never the tokens kept for the answer."""
        usual = self.agent.dispatcher.budget
        tokens = self.window.left / 2
        if self.agent.answer:
            tokens = min(tokens, self.meter.output_room(self.prompt.tokens) - ANSWER_TOKENS)
        characters = max(tokens * CHARACTERS_PER_TOKEN, MIN_RESULT)
        return usual if characters >= usual.per_turn else Budget(usual.per_result, int(characters))
