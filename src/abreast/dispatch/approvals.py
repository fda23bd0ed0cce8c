"""Asking before a call runs, and remembering an answer of "always"."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, Protocol, runtime_checkable

from abreast.core.calls import Call
from abreast.dispatch.hooks import Deny
from abreast.dispatch.outputs import describe_error
from abreast.dispatch.threads import in_thread

Answer = bool | Literal["yes", "no", "always"] | Deny
Grants = set[tuple[str, str]]


@runtime_checkable
class TurnApprover(Protocol):
    async def ask_all(self, calls: Sequence[Call]) -> Sequence[Answer]:
        """Ask about all of a turn's pending calls in one prompt. Returns an answer for each, in order."""


Approver = Callable[[Call], Answer | Awaitable[Answer]] | TurnApprover


class Approvals:
    """One turn's questions.

    Calls that one "always" would cover are asked about one after another, and others side by side. A blocking
    approver is taken to be a person at a terminal, and gets one question at a time.
    """

    def __init__(self, approver: Approver, grants: Grants) -> None:
        self._approver = approver
        self._grants = grants
        self._queues: dict[tuple[str, str] | None, asyncio.Lock] = {}
        self._answers: dict[tuple[int, str], object] = {}

    def granted(self, call: Call) -> bool:
        return _scope(call) in self._grants

    async def refusal(self, call: Call, pending: Callable[[], list[Call]]) -> str | None:
        """Why the call may not run, or None if it may. `pending` lists the other calls that will need approval."""
        approver = self._approver
        is_async = inspect.iscoroutinefunction(approver) or inspect.iscoroutinefunction(type(approver).__call__)
        side_by_side = is_async and not isinstance(approver, TurnApprover)
        async with self._queues.setdefault(_scope(call) if side_by_side else None, asyncio.Lock()):
            if _question(call) not in self._answers:
                if self.granted(call):
                    return None
                await self._ask(call, pending, is_async)
        answer = self._answers[_question(call)]
        if answer is True or (isinstance(answer, str) and answer in ("yes", "always")):
            return None
        if isinstance(answer, Exception):
            return f"asking for approval raised {describe_error(answer)}"
        return answer.reason if isinstance(answer, Deny) else "the user did not approve it"

    async def _ask(self, call: Call, pending: Callable[[], list[Call]], is_async: bool) -> None:
        approver, calls = self._approver, [call]
        answers: Sequence[object]
        try:
            if isinstance(approver, TurnApprover):
                others = [c for c in pending() if not (c is call or self.granted(c) or _question(c) in self._answers)]
                calls = sorted([call, *others], key=lambda c: c.position)
                questions = [_question(c) for c in calls]
                answers = await approver.ask_all(calls)
                if len(answers) != len(calls):
                    raise ValueError(f"{len(answers)} answers for {len(calls)} calls")
            else:
                questions = [_question(call)]
                answer = approver(call) if is_async else await asyncio.wrap_future(in_thread(approver, call))
                answers = [await answer if inspect.isawaitable(answer) else answer]
        except Exception as error:
            self._answers.update(dict.fromkeys(map(_question, calls), error))
            return
        self._answers.update(zip(questions, answers, strict=True))
        self._grants.update(_scope(c) for c, answer in zip(calls, answers, strict=True) if answer == "always")


def _scope(call: Call) -> tuple[str, str]:
    return call.name, call.ask.scope if call.ask else ""


def _question(call: Call) -> tuple[int, str]:
    """An answer holds only while the reason for asking stays the same."""
    return id(call), call.ask.reason if call.ask else ""
