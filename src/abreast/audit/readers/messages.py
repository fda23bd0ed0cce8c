"""A list of messages in any of the five formats, bare or inside a request. It has no times and no usage."""

from typing import Any

from abreast.audit.log import Log, LoggedCall, LoggedTurn
from abreast.audit.readers.builder import arguments_of
from abreast.core.calls import Call, Result
from abreast.core.errors import InputError
from abreast.wire.history import read_history

_LIST_NAMES = ("messages", "contents", "input", "history", "traj")
_ITEM_TYPES = ("function_call", "custom_tool_call")


def messages_in(data: object) -> list[Any] | None:
    candidates = [data.get(name) for name in _LIST_NAMES] if isinstance(data, dict) else [data]
    return next((items for items in candidates if isinstance(items, list) and any(map(is_message, items))), None)


def is_message(item: object) -> bool:
    if not isinstance(item, dict):
        return False
    has_body = not item.keys().isdisjoint(("content", "parts", "tool_calls"))
    return (has_body and isinstance(item.get("role"), str)) or item.get("type") in _ITEM_TYPES


def read_messages(file: str, messages: list[Any]) -> Log:
    try:
        history = read_history(messages)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    log = Log(file, history.format, unit="message")
    if history.strays:
        log.set_aside["results without calls"] = len(history.strays)
    said: dict[str, list[str]] = {"user": [], "system": []}
    for turn in history.turns:
        if turn.role != "assistant":
            said[turn.role].append(turn.text)
            continue
        prompt = "\n".join(said["user"]) if said["user"] else None
        calls = list(map(_call, turn.calls, turn.results, strict=True))
        log.turns.append(LoggedTurn(turn.start + 1, prompt, "\n".join(said["system"]), turn.text, calls=calls))
        said = {"user": [], "system": []}
    return log


def _call(call: Call, result: Result | None) -> LoggedCall:
    logged = LoggedCall(call.name, call.arguments, call.id)
    if result:
        logged.result, logged.failed = result.text, result.status != "ok"
        # Hermes wraps a command's output in JSON.
        wrapped = arguments_of(result.text) if '"exit_code"' in result.text else {}
        if isinstance(wrapped.get("output"), str) and "exit_code" in wrapped:
            logged.result = wrapped["output"]
            logged.failed |= bool(wrapped["exit_code"] or wrapped.get("error"))
    return logged
