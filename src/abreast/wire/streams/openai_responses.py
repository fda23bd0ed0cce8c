"""Responses events. Servers key them by item id, by call id or by position."""

from typing import Any

from abreast.wire.data import Data
from abreast.wire.formats.base import Format
from abreast.wire.formats.openai_responses import CALLS, refusal_in
from abreast.wire.streams.base import Growing, Pieces, Stream

_KEYS = ("item_id", "call_id", "output_index")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class OpenAIResponsesStream(Stream):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._items: list[Growing] = []
        self._by_key: dict[Any, list[Growing]] = {}
        self._keys_of: dict[Growing, set[Any]] = {}
        """The items that are still open."""
        self._final: Data = {}
        self._refusal: list[str] = []

    def feed(self, event: Data) -> Pieces:
        kind = event.get("type")
        if kind == "response.function_call_arguments.delta":
            item = self._call_of(event)
            if item and item.draft:
                item.draft.add(event["delta"])
                return self.release() if item.draft.whole else ()
        elif kind == "response.output_text.delta":
            item = self._item_of(event) or self._last_message(event)
            item.add("text", text := event["delta"])
            return (text,) if text else ()
        elif kind == "response.refusal.delta":
            self._refusal.append(event["delta"])
        elif kind == "response.output_item.added":
            self._add(event, event["item"])
            return self.release()
        elif kind == "response.function_call_arguments.done":
            item = self._call_of(event)
            if item and item.draft and not item.draft.whole:
                item.draft.restart(event["arguments"])
                return self.release()
        elif kind == "response.output_item.done":
            return self._finish_item(event, event["item"])
        elif kind == "response.created":
            self.head.update(event.get("response") or {})
        elif kind in _ENDS:
            self._final = {"status": kind.removeprefix("response."), **(event.get("response") or {})}
            return self.release(self._final["status"])
        return ()

    def _item_of(self, event: Data, *ids: Any) -> Growing | None:
        """The open item that an event is about. Where ids repeat, deltas go to the newest and ends to the oldest."""
        for key in (event.get("item_id"), *ids, event.get("call_id"), event.get("output_index")):
            if items := self._by_key.get(key):
                if len(items) > 1 and (placed := self._by_key.get(event.get("output_index"))):
                    items = placed if len(placed) == 1 else items
                return items[0] if ids else items[-1]
        return None

    def _call_of(self, event: Data) -> Growing | None:
        """The call that some arguments belong to. To drop them would leave a call that runs on its defaults."""
        if any(event.get(key) in self._by_key for key in _KEYS):
            return self._item_of(event)
        unfinished = [item for item in self._keys_of if item.draft and not item.draft.whole]
        if len(unfinished) > 1:
            raise ValueError("arguments came that fit no call")
        return unfinished[0] if unfinished else None

    def _last_message(self, event: Data) -> Growing:
        last = self._items[-1] if self._items else None
        if last and last in self._keys_of and last.data.get("type") == "message":
            return last
        return self._add(event, {"type": "message", "role": "assistant"})

    def _add(self, event: Data, data: Data) -> Growing:
        item = Growing(data)
        if data.get("type") in CALLS:
            item.draft = self.draft(data.get("call_id") or data.get("id"), data.get("name"))
            item.draft.add(data.get("arguments") or "")
        self._items.append(item)
        keys = {data.get("id"), data.get("call_id"), event.get("output_index"), event.get("item_id")} - {None, ""}
        self._keys_of[item] = keys
        for key in keys:
            self._by_key.setdefault(key, []).append(item)
        return item

    def _finish_item(self, event: Data, data: Data) -> Pieces:
        item = self._item_of(event, data.get("id"), data.get("call_id"))
        if item is None or item.data.get("type") != data.get("type"):
            item = self._add(event, data)
        item.data = data
        for key in self._keys_of.pop(item):
            self._by_key[key].remove(item)
        if item.draft and data.get("status") in ("completed", None):  # this event also closes a cut-off call
            item.draft.name = data.get("name")
            if data["type"] == "custom_tool_call":
                item.draft.settle({"input": data.get("input")})
            elif data.get("arguments"):
                item.draft.settle(data["arguments"])
        return self.release()

    def response(self) -> Data:
        output = [whole for item in self._items if (whole := self._whole(item))]
        final = self._final.get("output") or []
        if len(final) >= len(self._items):  # some servers leave it empty
            # The reasoning to replay is the copy that closed the item.
            signed = {item.get("id"): item for item in output if item.get("encrypted_content")}
            output = [signed.get(item.get("id"), item) if item.get("type") == "reasoning" else item for item in final]
        if self._refusal and not refusal_in(output):
            content = [{"type": "refusal", "refusal": "".join(self._refusal)}]
            output = [*output, {"type": "message", "role": "assistant", "content": content}]
        return {**self.head, "status": "", **self._final, "output": output}

    def _whole(self, item: Growing) -> Data | None:
        data, is_open = item.data, item in self._keys_of
        if item.draft and data["type"] == "function_call":
            return {**data, "arguments": item.draft.raw} if is_open or not data.get("arguments") else data
        if not is_open:
            return data
        if item.draft:
            return {"input": "", **data, "status": "incomplete"}
        if text := "".join(item.texts.get("text", ())):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            status = "completed" if self._final.get("status") == "completed" else "incomplete"
            return {**data, "content": content, "status": status}
        return None
