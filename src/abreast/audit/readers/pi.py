"""pi's sessions: one row for each whole message."""

from abreast.audit.log import Log
from abreast.audit.readers.builder import UNKNOWN, Builder, Row, text_of, tokens
from abreast.core.calls import Usage

_HOUSEKEEPING = ("model_change", "thinking_level_change", "label", "custom", "session_info")
_STEERING = ("compaction", "branch_summary", "custom_message")


class PiReader:
    def __init__(self, file: str) -> None:
        self._builder = Builder(file, "pi")

    @staticmethod
    def recognises(row: Row) -> bool:
        if row.get("type") == "session" and "cwd" in row:
            return True
        return row.get("type") == "message" and isinstance(row.get("message"), dict)

    def feed(self, place: int, row: Row) -> None:
        builder, kind = self._builder, row.get("type")
        builder.at(place, row.get("timestamp"))
        if kind == "session":
            builder.cwd = str(row.get("cwd") or "")
        elif kind == "message":
            self._message(row["message"])
        elif kind in _STEERING:
            builder.prompt(text_of(row.get("summary") or row.get("content")))
        elif kind not in _HOUSEKEEPING:
            builder.log.set_aside[UNKNOWN] += 1

    def finish(self) -> Log:
        return self._builder.log

    def _message(self, message: Row) -> None:
        builder, role, content = self._builder, message["role"], message.get("content")
        if role == "toolResult":
            text = text_of(content)
            builder.result(message["toolCallId"], "" if text == "(no output)" else text, bool(message.get("isError")))
        elif role == "assistant":
            self._assistant(message)
        elif not (message.get("timestamp") and builder.repeats((role, message["timestamp"], text_of(content)))):
            builder.prompt(text_of(content or message.get("output")))

    def _assistant(self, message: Row) -> None:
        builder, content = self._builder, message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        calls = [block for block in blocks if block.get("type") == "toolCall"]
        key = f"{message['timestamp']}:{[call['id'] for call in calls]}" if message.get("timestamp") else None
        if key and builder.repeats(key):
            return
        builder.open = None
        turn = builder.turn()
        turn.key, turn.model = key, str(message.get("model") or "") or None
        turn.aborted = message.get("stopReason") in ("aborted", "error")
        turn.text = "".join(text_of(block.get("text")) for block in blocks)
        turn.thought = sum(len(text_of(block.get("thinking"))) for block in blocks)
        usage = message.get("usage") or {}
        read, written = tokens(usage, "cacheRead"), tokens(usage, "cacheWrite")
        turn.usage = Usage(tokens(usage, "input") + read + written, tokens(usage, "output"), read, written)
        for call in calls:
            builder.call(call["id"], call["name"], call.get("arguments"))
