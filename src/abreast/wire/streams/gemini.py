"""Gemini's chunks. Calls arrive whole, or on Vertex as `partialArgs`: values, each with its JSON path."""

import json
import re
from typing import Any

from abreast.core.calls import Call
from abreast.wire.arguments import MAX_ARGUMENT_DEPTH, Draft, stand_in
from abreast.wire.data import Data
from abreast.wire.formats.base import Format
from abreast.wire.formats.gemini import rest_form
from abreast.wire.streams.base import Growing, Pieces, Stream

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")
_UNPLACED = "The arguments arrived in pieces that do not fit together, so the call did not run. Send it again."


class GeminiStream(Stream):
    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._parts: list[Growing] = []
        self._ending: Data = {"finishReason": ""}
        self._open: _PartialCall | None = None

    def feed(self, event: Data) -> Pieces:
        out: list[str | Call] = []
        for key, value in event.items():
            if key != "candidates" and value is not None:
                self.head[key] = value
        for candidate in rest_form(event.get("candidates") or []):
            if candidate.get("index"):
                continue
            for part in candidate.get("content", {}).get("parts", ()):
                out += self._call(part) if "functionCall" in part else self._other(part)
            # A later chunk does not undo a bad end, but the SDK goes on by itself after CONTINUATION.
            may_change = self._ending["finishReason"] in ("", "STOP", 1, "CONTINUATION")
            if may_change and candidate.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
                self._ending = candidate
        return out

    def _other(self, part: Data) -> Pieces:
        last = self._parts[-1] if self._parts else None
        is_plain = "text" in part and part.keys() <= {"text", "thought"}
        if last and is_plain and last.texts and last.data.get("thought") == part.get("thought"):
            last.add("text", part["text"])
        elif not is_plain:  # a signed part is never joined to another
            self._parts.append(Growing(part))
        elif part["text"]:
            self._parts.append(text := Growing({**part, "text": ""}))
            text.add("text", part["text"])
        return (part["text"],) if part.get("text") and not part.get("thought") else ()

    def _call(self, part: Data) -> Pieces:
        call = part["functionCall"]
        if self._open is None or call.get("name"):
            if self._open is None and not call.keys() - {"willContinue"}:
                return ()
            self._parts.append(block := Growing(part, draft := self.draft(call.get("id"), call.get("name"))))
            self._open = _PartialCall(block.data, draft)
        self._open.add(part)
        if call.get("willContinue"):
            return ()
        self._open.end()
        self._open = None
        return self.release()

    def response(self) -> Data:
        content = {"role": "model", "parts": [part.joined() for part in self._parts]}
        return {**self.head, "candidates": [{**self._ending, "content": content}]}


class _PartialCall:
    """Builds a call's arguments in its part, which says `willContinue` until they are all there."""

    def __init__(self, part: Data, draft: Draft) -> None:
        self._part, self._draft = part, draft
        self._call: Data = part["functionCall"]
        self._arguments: Data = {}
        self._strings: dict[str, list[str]] = {}
        """The pieces of each string that will continue, by path."""
        self._misfit: str | None = None

    def add(self, part: Data) -> None:
        call = part["functionCall"]
        if "thoughtSignature" in part:
            self._part.setdefault("thoughtSignature", part["thoughtSignature"])
        if "args" in call:
            self._call["args"] = call["args"]
        for piece in call.get("partialArgs", ()):
            try:
                self._place(piece)
            except IndexError, KeyError, TypeError, ValueError:
                self._misfit = str(piece.get("jsonPath"))

    def end(self) -> None:
        self._call.pop("partialArgs", None)
        self._call.pop("willContinue", None)
        if self._misfit is not None or self._strings:
            self._call["args"] = stand_in(self._misfit or next(iter(self._strings), ""), _UNPLACED)
        elif self._arguments:
            self._call["args"] = {**self._call.get("args", {}), **self._arguments}
        self._draft.settle(self._call.get("args", {}))

    def _place(self, piece: Data) -> None:
        path = piece["jsonPath"]
        value: Any = piece.get("numberValue", piece.get("boolValue"))
        if "stringValue" in piece or path in self._strings:
            self._strings.setdefault(path, []).append(piece.get("stringValue", ""))
            if piece.get("willContinue"):
                return
            value = "".join(self._strings.pop(path))
        elif isinstance(value, float) and value.is_integer():  # the SDK makes every number a float
            value = int(value)
        _assign(self._arguments, _steps(path), value)


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    at = 1
    while match := _STEP.match(path, at):
        name, index, single, double = match.groups()
        quoted = double if single is None else re.sub(r"""\\.|\"""", _requote, single)
        steps.append(int(index) if index else name or json.loads(f'"{quoted}"'))
        at = match.end()
    if not path.startswith("$") or at != len(path) or not 0 < len(steps) <= MAX_ARGUMENT_DEPTH:
        raise ValueError(path)
    return steps


def _requote(match: re.Match[str]) -> str:
    return {"\\'": "'", '"': '\\"'}.get(match[0], match[0])


def _assign(node: Any, steps: list[str | int], value: Any) -> None:
    for at, step in enumerate(steps, 1):
        if (type(step), type(node)) not in ((int, list), (str, dict)):
            raise TypeError(step)
        child = value if at == len(steps) else [] if isinstance(steps[at], int) else {}
        if step == len(node):
            node.append(child)
        elif at == len(steps) or (isinstance(step, str) and step not in node):
            node[step] = child
        node = node[step]
