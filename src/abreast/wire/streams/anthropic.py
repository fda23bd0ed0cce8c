"""Anthropic's message events. Those that the SDK's stream helper adds are ignored."""

from abreast.wire.arguments import Draft
from abreast.wire.data import Data, without_nulls
from abreast.wire.streams.base import Growing, Pieces
from abreast.wire.streams.blocks import BlockStream, with_input


class AnthropicStream(BlockStream):
    def feed(self, event: Data) -> Pieces:
        kind = event.get("type")
        if kind == "content_block_delta":
            index, delta = event.get("index"), event["delta"]
            if index not in self.by_index and delta.get("type") == "text_delta":
                return [*self._start(index, {"type": "text"}), *self._delta(self.by_index[index], delta)]
            return self._delta(self.by_index[index], delta)
        if kind == "content_block_start":
            return self._start(event.get("index"), event["content_block"])
        if kind == "content_block_stop":
            if not event.get("incomplete"):
                self.close(event.get("index"))
        elif kind == "message_start":
            if self.blocks:
                raise ValueError("a second message began")
            self.head.update(event.get("message") or {})
            # A call made by code on the server may come whole, in this event.
            content = self.head.get("content") or ()
            return [piece for index, block in enumerate(content) for piece in self._start(index, block)]
        elif kind == "message_delta":
            self.head.update(without_nulls(event.get("delta") or {}))
            counts = {key: value for key, value in (event.get("usage") or {}).items() if value}
            self.head["usage"] = {**(self.head.get("usage") or {}), **counts}
            return self.release(self.head.get("stop_reason"))
        return ()

    def _start(self, index: object, data: Data) -> Pieces:
        kind, block = data.get("type"), Growing(dict(data))
        if kind == "tool_use":
            block.draft = self.draft(data.get("id"), data.get("name"))
            block.draft.value = data.get("input") or None
        calls = self.open(index, block, moves_on=kind != "fallback")
        if kind == "text" and data.get("text"):
            return [*calls, *self._delta(block, {"type": "text_delta", "text": block.data.pop("text")})]
        return calls

    def _delta(self, block: Growing, delta: Data) -> Pieces:
        kind = delta.get("type")
        if kind == "text_delta":
            block.add("text", text := delta["text"])
            return (text,) if text else ()
        if kind == "input_json_delta" or "partial_json" in delta:
            if piece := delta["partial_json"]:
                draft = block.draft = block.draft or Draft(None, None)
                draft.value = None
                draft.add(piece)
                return self.release() if draft.whole else ()
        elif kind == "thinking_delta":
            block.add("thinking", delta["thinking"])
        elif kind == "signature_delta":
            block.data["signature"] = delta["signature"]
        elif kind == "citations_delta":
            block.data["citations"] = [*(block.data.get("citations") or ()), delta["citation"]]
        elif kind == "compaction_delta":
            block.data.update({key: value for key, value in delta.items() if key != "type"})
        return ()

    def response(self) -> Data:
        content = [
            with_input(block.data, block.draft, server_run=block.data.get("type") != "tool_use")
            if block.draft
            else block.joined()
            for block in self.blocks
        ]
        return {**self.head, "content": content, "stop_reason": self.head.get("stop_reason")}
