"""The `clarify` tool, with which the model asks a person."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable

from abreast.core.tools import Tool
from abreast.dispatch.threads import in_thread

CLARIFY = "clarify"

Asker = Callable[[str, list[str]], str | Awaitable[str | None] | None]
"""Takes the question and any choices, and gives the person's answer, or None if they decline. It may block."""

_PARAMETERS = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "minLength": 1},
        "choices": {"type": "array", "items": {"type": "string"}, "description": "Likely answers, if there are few."},
    },
    "required": ["question"],
    "additionalProperties": False,
}


def clarify_tool(ask: Asker) -> Tool:
    """It declares no effects, so it is a barrier, and a question left unanswered skips nothing."""

    async def clarify(question: str, choices: list[str] | None = None) -> str:
        answer = await asyncio.wrap_future(in_thread(ask, question, choices or []))
        if inspect.isawaitable(answer):
            answer = await answer
        return answer or "The user gave no answer. Use your judgement, and say what you assumed."

    description = (
        "Ask the user, when the task is ambiguous and no tool can settle it. Wait for the answer to act on it."
    )
    return Tool(
        CLARIFY, description, _PARAMETERS, clarify, permission=lambda _: None, timeout=math.inf, max_concurrency=1
    )
