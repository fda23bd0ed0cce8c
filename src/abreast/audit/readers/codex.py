"""Codex's rollouts: Responses items among events. A turn is a run of items with no result between them."""

import re

from abreast.audit.log import Log
from abreast.audit.readers.builder import UNKNOWN, Builder, Row, arguments_of, text_of, tokens
from abreast.core.calls import Usage

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_HOSTED = ("web_search_call", "image_generation_call", "tool_search_call", "tool_search_output")
_HOUSEKEEPING = ("ghost_snapshot", "compaction", "compaction_summary")
_HEADER = re.compile(r"(?:Command: .*?\n)?((?:Chunk ID|Exit code|Wall time|Script \w+)\b.{0,400}?)\nOutput:\n*", re.S)
_EXIT = re.compile(r"(?:exited with code|Exit code:) (-?\d+)")
_WALL = re.compile(r"Wall time:? (\d{1,9}(?:\.\d+)?)")
_FAILURE = re.compile(r"aborted|(?:\w+ ){0,3}(?:failed|rejected)\b|execution error|unsupported call")


class CodexReader:
    def __init__(self, file: str) -> None:
        self._builder = Builder(file, "codex")
        self._model: str | None = None
        self._total: object = None

    @staticmethod
    def recognises(row: Row) -> bool:
        return (row.get("type") in _ENVELOPES and "payload" in row) or row.get("record_type") == "state"

    def feed(self, place: int, row: Row) -> None:
        builder = self._builder
        builder.at(place, row.get("timestamp"))
        kind = row.get("type")
        if kind in ("session_meta", "turn_context"):
            builder.cwd = str(row["payload"].get("cwd") or builder.cwd)
            self._model = str(row["payload"].get("model") or "") or self._model
        elif kind == "event_msg":
            self._event(row["payload"])
        elif kind == "compacted":
            builder.prompt(text_of(row["payload"].get("message")))
        elif kind == "response_item":
            self._item(row["payload"], row.get("timestamp"))
        elif kind and kind not in _ENVELOPES:
            self._item(row, None)  # The earliest rollouts hold bare items.

    def finish(self) -> Log:
        return self._builder.log

    def _event(self, event: Row) -> None:
        turns = self._builder.log.turns
        if event.get("type") == "token_count" and event.get("info") and turns:
            # The count is sent again whenever the rate limits change.
            usage, total = event["info"]["last_token_usage"], event["info"].get("total_token_usage")
            if total is None or total != self._total:
                turns[-1].usage = Usage(
                    tokens(usage, "input_tokens"), tokens(usage, "output_tokens"), tokens(usage, "cached_input_tokens")
                )
            self._total = total
        elif event.get("type") == "turn_aborted" and self._builder.open:
            self._builder.open.aborted = True
        elif event.get("type") == "task_complete":
            self._builder.open = None

    def _item(self, item: Row, timestamp: object) -> None:
        builder, kind = self._builder, item.get("type")
        if kind in _CALLS:
            call_id = str(item.get("call_id") or item["id"])
            if not builder.repeats(call_id):
                builder.call(call_id, item.get("name", "shell"), _arguments(item))
                turn = builder.turn()
                turn.key, turn.model = turn.key or call_id, self._model
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._output(item)
        elif kind in ("message", "reasoning", *_HOSTED):
            text = text_of(item.get("content"))
            if not (timestamp and builder.repeats((timestamp, kind, hash(text), item.get("encrypted_content")))):
                self._words(item.get("role"), text)
        elif kind not in _HOUSEKEEPING:
            builder.log.set_aside[UNKNOWN] += 1

    def _words(self, role: object, text: str) -> None:
        if role == "user":
            self._builder.prompt(text)
        elif role in ("developer", "system"):
            self._builder.context(text)
        else:
            turn = self._builder.turn()
            turn.model = self._model
            turn.text += text if role else ""

    def _output(self, item: Row) -> None:
        self._builder.open = None
        text = text_of(item.get("output"))
        call = self._builder.result(item["call_id"], text, bool(_FAILURE.match(text)))
        if call is None:
            return
        if header := _HEADER.match(text):
            code, wall = _EXIT.search(header[1]), _WALL.search(header[1])
            call.result = text[header.end() :]
            call.failed |= bool(code and code[1] != "0")
            call.running = "running" in header[1]
            call.reported = float(wall[1]) if wall else None
        elif text.startswith('{"output":'):
            wrapped = arguments_of(text)
            call.result = text_of(wrapped.get("output", text))
            call.failed = bool(wrapped.get("metadata", {}).get("exit_code"))


def _arguments(item: Row) -> object:
    if "input" in item:
        return {"input": item["input"]}
    return item.get("arguments") or item.get("action")
