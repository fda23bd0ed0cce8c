"""The user's functions around a call, and how their answers are read."""

import inspect
from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from abreast.core.calls import Arguments, Call, Output, Result
from abreast.dispatch.outputs import describe_error


@dataclass(slots=True, frozen=True)
class Deny:
    """Returned by `pre_tool_call` or `approve` to refuse a call, with a reason for the model."""

    reason: str


Verdict = Arguments | Deny | bool | None
Revision = str | Result | None
PreToolCall = Callable[[Call], Verdict | Awaitable[Verdict]]
PostToolCall = Callable[[Call, Result], Revision | Awaitable[Revision]]
Divert = Callable[[Call], Output | None]


def consult(hook: Callable[..., Any], *args: Any) -> Any:
    """What the hook returns, or else what it raises."""
    try:
        return hook(*args)
    except (Exception, CancelledError) as error:
        return error


def is_pending(answer: Any) -> bool:
    return answer is not None and inspect.isawaitable(answer)


def denial(verdict: object) -> str | None:
    """Why `pre_tool_call` refused, if it did. An answer that makes no sense refuses too."""
    if verdict is None or verdict is True or isinstance(verdict, dict):
        return None
    if isinstance(verdict, BaseException):
        return f"pre_tool_call raised {describe_error(verdict)}"
    if isinstance(verdict, Deny):
        verdict = verdict.reason
    return verdict if verdict and isinstance(verdict, str) else "pre_tool_call refused it"


def revised(result: Result, revision: object) -> Result:
    """The result after `post_tool_call`. The call has run, so only a `Result` alters its status."""
    if revision is None:
        return result
    if isinstance(revision, Result) and isinstance(revision.text, str):
        changed = replace(revision, id=result.id, name=result.name, lingers=result.lingers)
    elif isinstance(revision, str):
        changed = replace(result, text=revision)
    elif isinstance(revision, BaseException):
        # Only the type: the message might quote the very output that the hook was to screen.
        return withheld(result, f"post_tool_call raised {type(revision).__name__}")
    else:
        return withheld(result, f"post_tool_call returned {type(revision).__name__}, not text or a Result")
    if changed.text != result.text:
        # The value and the spill hold what the hook has replaced. The spill stays in reach only if the hook says where.
        changed.value = None
        if changed.overflow and (changed.overflow.handle or "") not in changed.text:
            changed.overflow = None
    return changed


def withheld(result: Result, why: str) -> Result:
    text = f"The call ran and ended {result.status}, but its output is withheld: {why}."
    return replace(result, text=text, files=(), value=None, overflow=None)
