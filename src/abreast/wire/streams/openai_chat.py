"""Chat Completions chunks. No event ends a call, and compatible servers differ on how one begins."""

from typing import Any

from abreast.core.calls import Call
from abreast.wire.arguments import Draft
from abreast.wire.data import Data, error_text, to_json
from abreast.wire.formats.base import Format
from abreast.wire.formats.content import text_and_rest
from abreast.wire.formats.openai_chat import OpenAIChat
from abreast.wire.streams.base import Growing, Pieces, Stream

_TEXT_FIELDS = ("refusal", "reasoning", "reasoning_content", "reasoning_text", "thinking")
_CALL_FIELDS = frozenset({"index", "id", "type", "function", "custom"})


class OpenAIChatStream(Stream):
    format: OpenAIChat

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._message = Growing({})
        self._parts: list[Growing] = []
        """The content, once a server has sent any of it as a list."""
        self._details: list[Growing] = []
        self._by_index: dict[Any, Draft] = {}
        self._by_id: dict[Any, Draft] = {}
        self._extras: dict[Draft, Data] = {}
        self._free_text: dict[Draft, Growing] = {}
        self._repeated: dict[Draft, tuple[Any, Any]] = {}
        self._stop = ""
        self._ends_on_usage = False

    def feed(self, event: Data) -> Pieces:
        if not self.head.get("id"):
            self.head.update(id=event.get("id"), model=event.get("model") or self.head.get("model"))
        self._ends_on_usage = False
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            self._ends_on_usage = "usage" not in self.head and bool(self.drafts or self._message.texts) and _idle(event)
            self.head["usage"] = usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                return self._choice(choice)
        return ()

    def _choice(self, choice: Data) -> Pieces:
        out: list[str | Call] = []
        fields = choice.get("delta")
        if not fields and not (self.drafts or self._message.texts or self._parts):
            fields = choice.get("message")  # a server that cannot stream sends all in one chunk
        for key, value in (fields or {}).items():
            if value is None:
                continue
            if key == "content":
                if text := self._content(value):
                    out.append(text)
            elif key == "tool_calls":
                for delta in value:
                    self._call(delta)
                out += self.release()
            else:
                self._other(key, value)
        if error := choice.get("error"):
            self.error = error_text(error)
        if usage := choice.get("usage"):  # Kimi
            self.head["usage"] = usage
        # A last chunk that says "stop" does not undo an earlier "length".
        if (stop := choice.get("finish_reason")) and self.format.stop_reasons.get(self._stop or "stop") == "end":
            self._stop = self.format.true_stop(stop, choice)
            for draft, free_text in self._free_text.items():
                draft.value = free_text.joined()
            out += self.release(self._stop)
        return out

    def _content(self, content: Any) -> str:
        if isinstance(content, str) and not self._parts:
            self._message.add("content", content)
            return content
        if earlier := "".join(self._message.texts.pop("content", ())):
            self._parts.append(Growing({"type": "text", "text": earlier}))
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            kind = part.get("type")
            last = self._parts[-1] if self._parts and self._parts[-1].data.get("type") == kind else None
            if last and kind == "text":
                last.add("text", part["text"])
            elif last and kind == "thinking" and isinstance(part["thinking"], list):  # Mistral
                last.data["thinking"] += part["thinking"]
            elif part.get("text") != "":
                self._parts.append(Growing({key: list(v) if isinstance(v, list) else v for key, v in part.items()}))
        return text_and_rest(content, "")[0]

    def _other(self, key: str, value: Any) -> None:
        if key == "reasoning_details":
            for detail in value:
                self._detail(detail)
        elif key in _TEXT_FIELDS and isinstance(value, str):
            self._message.add(key, value)
        elif isinstance(value, list):
            self._message.data.setdefault(key, []).extend(value)
        else:
            _merge(self._message.data, key, value)

    def _detail(self, detail: Data) -> None:
        """OpenRouter streams one block of reasoning as many, and its signature last."""
        last = self._details[-1] if self._details else None
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if (
            last is None
            or key is None
            or last.data.get("signature")
            or any(last.data.get(name) != detail.get(name) for name in ("type", "index"))
        ):
            self._details.append(Growing(dict(detail)))
        else:
            last.add(key, detail.get(key) or "")
            last.data.update({name: value for name, value in detail.items() if value and name != key})

    def _call(self, delta: Data) -> None:
        function = delta.get("function") or delta.get("custom") or {}
        index, id, name = delta.get("index"), delta.get("id"), function.get("name")
        piece = function.get("arguments") or ""
        if not isinstance(piece, str):
            piece = to_json(piece)
        draft = self._by_index.get(index)
        if draft is None or draft.whole or id or name:
            draft = self._route(draft, index, id, name, piece)
            if draft is None:
                return
            self._by_index[index] = self._by_index[None] = draft
        draft.add(piece)
        if delta.get("custom"):
            self._free_text.setdefault(draft, Growing({})).add("input", function.get("input") or "")
        if not delta.keys() <= _CALL_FIELDS:
            extras = self._extras.setdefault(draft, {})
            for key in delta.keys() - _CALL_FIELDS:
                _merge(extras, key, delta[key])

    def _route(self, draft: Draft | None, index: Any, id: Any, name: Any, piece: str) -> Draft | None:
        """The call that a delta belongs to, which may be a new one. None if it only repeats a whole call."""
        if id and not name and id in self._by_id and (draft is None or draft.id != id):
            return self._by_id[id]
        if draft is None:
            return self._begin(id, name)
        if id and draft.id and id != draft.id and (name or draft.whole):
            return self._begin(id, name)
        if draft.whole and draft.name:
            return self._after_whole(draft, index, id, name, piece)
        if name and draft.name and name != draft.name and draft.pieces:
            return self._begin(id, name)
        if name and name != draft.name:
            draft.name = (draft.name or "") + name
        draft.id = draft.id or id
        return draft

    def _after_whole(self, draft: Draft, index: Any, id: Any, name: Any, piece: str) -> Draft | None:
        if name and name != draft.name:
            return self._begin(id, name)
        if not piece.lstrip().startswith("{"):
            draft.id = draft.id or id
            if name:  # a mere repeat, unless more arguments follow
                self._repeated[draft] = (id, name)
            return draft
        if id and id == draft.id and index is not None and piece == draft.raw:
            return None
        if not name and draft in self._repeated:
            id, name = self._repeated[draft]
        # After "{}" these may be the call's real arguments, or another call's. Together they are malformed.
        return draft if not name and draft.raw == "{}" else self._begin(id, name)

    def _begin(self, id: Any, name: Any) -> Draft:
        self._by_id[id] = draft = self.draft(id, name)
        return draft

    def response(self) -> Data:
        message = self._message.joined()
        if self._parts:
            message["content"] = [part.joined() for part in self._parts]
        if self._details:
            message["reasoning_details"] = [detail.joined() for detail in self._details]
        message["tool_calls"] = list(map(self._call_block, self.drafts))
        # Some servers give no finish reason. Their last choice is empty, and bears the only usage.
        billed = self._ends_on_usage and all(draft.whole for draft in self.drafts)
        ending = {"finish_reason": self._stop} if self._stop or billed else {"unfinished": True}
        return {**self.head, "choices": [{"message": message, **ending}]}

    def _call_block(self, draft: Draft) -> Data:
        extras = self._extras.get(draft, {})
        if draft in self._free_text:
            return {"id": draft.id, "custom": {"name": draft.name, **self._free_text[draft].joined()}, **extras}
        return {"id": draft.id, "type": "function", "function": {"name": draft.name, "arguments": draft.raw}, **extras}


def _idle(event: Data) -> bool:
    """A chunk without choices does not count: it is due after a finish reason, so that one went missing."""
    deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
    return bool(deltas) and not any(value for delta in deltas for key, value in delta.items() if key != "role")


def _merge(data: Data, key: str, value: Any) -> None:
    earlier = data.get(key)
    if isinstance(earlier, dict) and isinstance(value, dict):
        data[key] = merged = dict(earlier)
        for inner, item in value.items():
            _merge(merged, inner, item)
    elif value is not None:
        data[key] = value
