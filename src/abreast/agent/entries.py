"""The store's format: the entries of a run's log, written from steps and read back into them.

An entry is a kind, a JSON object and, for those that add to the history, the encoded messages. A change that
`tests/agent/stores/` cannot take needs a new `FORMAT_VERSION`.
"""

import json
from base64 import b64decode
from collections.abc import Iterable
from typing import Any

from abreast.agent.encoding import encode
from abreast.agent.run import Run, Step, Summary
from abreast.core.calls import Ask, Call, File, Image, Overflow, Result, Usage
from abreast.core.effects import Effects
from abreast.dispatch.outputs import as_json

FORMAT_VERSION = 1

Entry = tuple[str, bytes, bytes]


_SUMMARY_FIELDS = ("id", "task", "model", "server", "status", "output", "error", "created", "meta")
_TOTALS = ("usage", "cost", "turn_count", "call_count")


def _counts(usage: Usage) -> list[int]:
    return [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]


def write_summary(run: Run) -> bytes:
    plain = {name: getattr(run, name) for name in _SUMMARY_FIELDS + _TOTALS}
    return encode(plain | {"output": run.plain_output, "usage": _counts(run.usage)})


def read_summary(data: bytes) -> Summary:
    fields = json.loads(data)
    return Summary(**fields | {"usage": Usage(*fields["usage"])})


def prefix_entry(run: Run) -> Entry:
    return "prefix", encode({"system": run.system, "tools": run.tools}), b""


def step_entry(step: Step) -> Entry:
    fields: dict[str, Any] = {"text": step.text, "usage": _counts(step.usage), "cost": step.cost, "at": step.at}
    if step.kind == "reply":
        calls = [(call.id, call.name, call.arguments, call.problem) for call in step.calls]
        fields |= {"stop_reason": step.stop_reason, "model_seconds": step.model_seconds, "calls": calls}
    return step.kind, encode(fields), step.packed


def begun_entry(call: Call) -> Entry:
    return "begun", encode({"position": call.position, "effects": _effects(call.effects)}), b""


def results_entry(step: Step, positions: Iterable[int]) -> Entry:
    rows = [_result(step, step.calls[position], step.results[position]) for position in positions]
    return "results", encode({"results": rows}), b""


def answered_entry(step: Step) -> Entry:
    return "answered", encode({"seconds": step.seconds}), step.packed_results


def _effects(effects: Effects) -> tuple[Any, ...]:
    return effects.reads, effects.writes, effects.reason, effects.declared


def _result(step: Step, call: Call, result: Result) -> tuple[Any, ...]:
    """A row rather than an object, with times in microseconds: a turn may have thousands."""
    rare: dict[str, Any] = {}
    if call.ask:
        rare["ask"] = call.ask.reason, call.ask.remedy, call.ask.scope
    if result.files:
        rare["files"] = [(file.data, file.media_type, file.name) for file in result.files]
    if result.overflow:
        rare["overflow"] = result.overflow.handle, result.overflow.size
    if result.lingers:
        rare["lingers"] = True
    if result.value is not None and b"$from" in step.packed:  # Only a chain reads it, and it may be large.
        rare["value"] = as_json(result.value)
    started, finished = int(result.started * 1e6), int(result.finished * 1e6)
    return call.position, result.status, result.text, started, finished, _effects(call.effects), rare


def replay(summary: Summary, entries: Iterable[Entry]) -> Run:
    """The totals are counted again, since a summary is only as new as the last sitting that ended."""
    run = Run(**{name: getattr(summary, name) for name in _SUMMARY_FIELDS})
    turn = Step("reply")
    for kind, data, packed in entries:
        fields = json.loads(data)
        if kind == "prefix":
            run.system, run.tools = fields["system"], fields["tools"]
        elif kind == "begun":
            turn.begun.add(fields["position"])
            _read_effects(turn.calls[fields["position"]], *fields["effects"])
        elif kind == "results":
            for row in fields["results"]:
                _read_result(turn, *row)
        elif kind == "answered":
            turn.packed_results, turn.seconds = packed, fields["seconds"]
        else:
            run.add(_read_step(kind, fields, packed))
            turn = run.steps[-1] if kind == "reply" else turn
    return run


def _read_step(kind: Any, fields: dict[str, Any], packed: bytes) -> Step:
    calls = [
        Call(id, name, given, problem, at) for at, (id, name, given, problem) in enumerate(fields.get("calls", ()))
    ]
    fields |= {"usage": Usage(*fields["usage"]), "calls": calls}
    step = Step(kind, packed=packed, **fields)
    step.seconds = step.model_seconds
    return step


def _read_effects(call: Call, reads: list[str], writes: list[str], reason: str, declared: bool) -> None:
    call.effects = Effects(tuple(reads), tuple(writes), reason, declared)


def _read_result(
    turn: Step, position: int, status: Any, text: str, started: int, finished: int, effects: Any, rare: dict[str, Any]
) -> None:
    call = turn.calls[position]
    _read_effects(call, *effects)
    call.ask = Ask(*rare["ask"]) if "ask" in rare else None
    result = turn.results[position] = Result(call.id, call.name, status, text, started / 1e6, finished / 1e6)
    result.files = tuple(
        (Image if media_type.startswith("image/") else File)(b64decode(data), media_type, name)
        for data, media_type, name in rare.get("files", ())
    )
    result.overflow = Overflow(*rare["overflow"]) if "overflow" in rare else None
    result.lingers = "lingers" in rare
    result.value = json.loads(rare["value"]) if "value" in rare else None
