"""Claude Code's session logs: one row for each content block, and the rows of a turn share a message id."""

from abreast.audit.log import Log, LoggedTurn
from abreast.audit.readers.builder import REPEATED, SUB_AGENT, UNKNOWN, Builder, Row, text_of, tokens
from abreast.core.calls import Usage

_HOUSEKEEPING = frozenset(
    "agent-name ai-title custom-title file-history-delta file-history-snapshot last-prompt mode "  # noqa: SIM905
    "permission-mode pr-link progress queue-operation result summary system".split()
)
_NO_OUTPUT = ("(Bash completed with no output)", "(No content)", "Tool ran without output or errors")


class ClaudeCodeReader:
    def __init__(self, file: str) -> None:
        self._main = Builder(file, "claude-code")
        self._side = Builder(file, "claude-code")
        self._side_rows = 0
        self._turns: dict[str, LoggedTurn] = {}

    @staticmethod
    def recognises(row: Row) -> bool:
        if "leafUuid" in row or row.get("type") == "file-history-snapshot":
            return True
        return row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)

    def feed(self, place: int, row: Row) -> None:
        kind = row.get("type")
        if kind == "progress" and (row.get("data") or {}).get("type") == "agent_progress":
            self._main.log.set_aside[SUB_AGENT] += 1
        elif kind in ("user", "assistant", "attachment"):
            self._conversation_row(place, row)
        elif kind not in _HOUSEKEEPING:
            self._main.log.set_aside[UNKNOWN] += 1

    def finish(self) -> Log:
        """A sub-agent's rows are left out of its parent's log, and read when they have a file of their own."""
        if self._side.log.turns and not self._main.log.turns:
            self._side.log.set_aside += self._main.log.set_aside
            return self._side.log
        if self._side_rows:
            self._main.log.set_aside[SUB_AGENT] += self._side_rows
        return self._main.log

    def _conversation_row(self, place: int, row: Row) -> None:
        is_side = bool(row.get("isSidechain") or row.get("parent_tool_use_id"))
        self._side_rows += is_side
        builder = self._side if is_side else self._main
        if row.get("uuid") and builder.repeats(row["uuid"]):
            return
        builder.at(place, row.get("timestamp"))
        builder.cwd = str(row.get("cwd") or builder.cwd)
        if row["type"] == "assistant":
            self._assistant(builder, row["message"])
        elif row["type"] == "user":
            _user(builder, row)
        elif row["attachment"].get("type") == "queued_command":
            builder.prompt(text_of(row["attachment"].get("prompt")))

    def _assistant(self, builder: Builder, message: Row) -> None:
        if message.get("model") == "<synthetic>":
            return
        blocks = _blocks(message)
        ids = [block["id"] for block in blocks if block.get("type") == "tool_use"]
        if ids and builder.repeats(tuple(ids)):
            return
        key = str(message.get("id") or "")
        known = self._turns.get(key)
        if known and known is not next(reversed(builder.log.turns), None) and not ids:
            builder.log.set_aside[REPEATED] += 1
            return
        # Results may arrive while the turn still streams, so only the id tells where a turn ends.
        builder.open = known if key else builder.open
        turn = builder.turn()
        if key:
            turn.key, self._turns[key] = key, turn
        turn.model = str(message.get("model") or "") or None
        turn.usage = _usage(message.get("usage") or {})
        for block in blocks:
            if block.get("type") == "tool_use":
                builder.call(block["id"], block["name"], block.get("input"))
            elif block.get("type") == "text":
                turn.text += text_of(block.get("text"))
            else:
                turn.thought += len(text_of(block.get("thinking")))


def _user(builder: Builder, row: Row) -> None:
    builder.open = None
    for block in _blocks(row["message"]):
        if block.get("type") == "tool_result":
            text = text_of(block.get("content"))
            call = builder.result(block["tool_use_id"], "" if text in _NO_OUTPUT else text, bool(block.get("is_error")))
            details = row.get("toolUseResult")
            if call and isinstance(details, dict):
                call.reported = (tokens(details, "totalDurationMs") or tokens(details, "durationMs")) / 1000 or None
                call.running = bool(details.get("backgroundTaskId") or details.get("isAsync"))
        else:
            # Text that the harness adds, such as a skill or a summary, steers the model just as a user's does.
            builder.prompt(text_of(block))


def _blocks(message: Row) -> list[Row]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _usage(usage: Row) -> Usage:
    read, written = tokens(usage, "cache_read_input_tokens"), tokens(usage, "cache_creation_input_tokens")
    return Usage(tokens(usage, "input_tokens") + read + written, tokens(usage, "output_tokens"), read, written)
