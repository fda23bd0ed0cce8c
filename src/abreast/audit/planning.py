"""The dependency test for calls in hand, as plain data."""

from collections.abc import Iterable, Mapping
from typing import Any

from abreast.audit.dependency import Batch, Dependency
from abreast.audit.log import LoggedCall
from abreast.audit.readers.builder import arguments_of
from abreast.audit.table import EffectsTable, logged_claim
from abreast.audit.terms import Known, folded
from abreast.core.calls import Call
from abreast.core.errors import InputError
from abreast.core.schedule import ClaimIndex
from abreast.core.tools import Tool

MAX_PARTITION_CALLS = 1_000


def same_turn(a: object, b: object, *, result: object = None, context: str = "", tools: Iterable[Tool] = ()) -> bool:
    """Whether `b` could be written before the result of `a` arrives, and is safe after it in the same turn.

    Args:
        a: A `Call`, a provider's tool call, `{"name", "arguments", "result"}` or `(name, arguments, result)`.
            The result may be left out.
        b: The later call.
        result: What `a` returned, if `a` does not carry it. Without one, only the kinds of the calls are judged.
        context: What the model knew beforehand, such as the user's request.
        tools: Tools whose effects the built-in table lacks.
    """
    return why_wait(a, b, result=result, context=context, tools=tools) is None


def why_wait(
    a: object, b: object, *, result: object = None, context: str = "", tools: Iterable[Tool] = ()
) -> Dependency | None:
    """The evidence against `same_turn`, or None if there is none."""
    table, batch = EffectsTable(tools), _batch(context)
    batch.add(_logged(a, table, result))
    return batch.dependency(_logged(b, table))


def partition[C](calls: Iterable[C], *, context: str = "", tools: Iterable[Tool] = ()) -> tuple[list[C], list[C]]:
    """The calls to ask for now, and those that must wait, each in order. Calls are as for `same_turn`."""
    calls = list(calls)
    if len(calls) > MAX_PARTITION_CALLS:
        raise InputError(
            f"partition() takes at most {MAX_PARTITION_CALLS:,} calls, not {len(calls):,}. Split the list."
        )
    table, batch = EffectsTable(tools), _batch(context)
    now: list[C] = []
    later: list[C] = []
    waiting = ClaimIndex()
    for position, given in enumerate(calls):
        call = _logged(given, table)
        claim = logged_claim(call.effects)
        waits = waiting.latest_conflict(claim, position) is not None or batch.dependency(call) is not None
        if waits:
            waiting.add(position, claim)
            later.append(given)
        else:
            now.append(given)
        # What rests on a waiting call's result waits too.
        batch.add(call, waits=waits)
    return now, later


def _batch(context: str) -> Batch:
    known = Known()
    known.add(folded(context))
    return Batch(known, folded(context))


def _logged(given: Any, table: EffectsTable, result: object = None) -> LoggedCall:
    fields = _fields(given)
    if not isinstance(fields.get("name"), str):
        raise InputError(f"{given!r:.80} is not a call. Pass {{'name': ..., 'arguments': ...}} or (name, arguments).")
    arguments = next((fields[key] for key in ("arguments", "input", "args") if key in fields), None)
    call = LoggedCall(fields["name"], arguments_of(arguments), failed=bool(fields.get("is_error")))
    result = fields.get("result") if result is None else result
    if result is not None:
        call.result = str(getattr(result, "text", result))
        call.failed |= getattr(result, "status", "ok") != "ok"
    if isinstance(given, Call):
        call.effects = given.effects
    table.fill(call)
    return call


def _fields(given: Any) -> Mapping[str, Any]:
    if isinstance(given, Call):
        return {"name": given.name, "arguments": given.arguments}
    if isinstance(given, tuple | list):
        return dict(zip(("name", "arguments", "result"), given, strict=False))
    data = given.model_dump() if hasattr(given, "model_dump") else given
    if not isinstance(data, Mapping):
        return {}
    wrapped = (data.get(key) for key in ("function", "functionCall", "function_call", "toolUse"))
    return {**data, **next((inner for inner in wrapped if isinstance(inner, Mapping)), {})}
