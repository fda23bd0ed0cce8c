"""Bedrock's ConverseStream events. Only calls and server results announce their blocks."""

from base64 import b64decode

from abreast.wire.arguments import Draft
from abreast.wire.data import Data, base64, error_text
from abreast.wire.streams.base import Growing, Pieces
from abreast.wire.streams.blocks import BlockStream, with_input


class BedrockStream(BlockStream):
    def feed(self, event: Data) -> Pieces:
        for kind, body in event.items():
            if kind == "contentBlockDelta":
                return self._delta(body.get("contentBlockIndex"), body["delta"])
            if kind == "contentBlockStart":
                return self._start(body.get("contentBlockIndex"), body.get("start") or {})
            if kind == "contentBlockStop":
                self.close(body.get("contentBlockIndex"))
            elif kind == "messageStop":
                self.head["stopReason"] = body["stopReason"]
                return self.release(body["stopReason"])
            elif kind == "metadata":
                self.head["usage"] = body.get("usage")
            elif kind.endswith("Exception"):
                self.error = f"{kind}: {error_text(body)}"
        return ()

    def _start(self, index: object, start: Data) -> Pieces:
        block = Growing({kind: dict(fields) for kind, fields in start.items()})
        if (call := self.format.call_of(start)) is not None:
            block.draft = self.draft(call.get("toolUseId"), call.get("name"))
        elif "toolUse" in start:
            block.draft = Draft(None, None)
        elif "toolResult" in start:
            block.data["toolResult"]["content"] = []
        return self.open(index, block)

    def _delta(self, index: object, delta: Data) -> Pieces:
        calls = () if index in self.by_index else self.open(index, Growing({}))
        block = self.by_index[index]
        if "toolUse" in delta:
            if block.draft is None:
                raise ValueError("arguments came for a call that never began")
            block.draft.add(delta["toolUse"]["input"])
            return self.release() if block.draft.whole else ()
        if "text" in delta:
            block.add("text", delta["text"])
            return [*calls, delta["text"]] if delta["text"] else calls
        if "reasoningContent" in delta:
            for key, piece in delta["reasoningContent"].items():
                if key == "redactedContent":
                    block.data.setdefault(key, []).append(piece)
                else:
                    block.add("thought" if key == "text" else key, piece)
        elif "citation" in delta:
            block.data.setdefault("citations", []).append(delta["citation"])
        elif "toolResult" in delta:
            block.data["toolResult"]["content"] += delta["toolResult"]
        elif "image" in delta:
            block.data.setdefault("chunks", []).append(delta["image"].get("source", {}).get("bytes", b""))
        return calls

    def response(self) -> Data:
        content = [whole for block in self.blocks if (whole := self._whole(block))]
        message = {"role": "assistant", "content": content}
        return {"stopReason": None, **self.head, "output": {"message": message}}

    def _whole(self, block: Growing) -> Data:
        data = block.joined()
        if block.draft:
            return {"toolUse": with_input(data["toolUse"], block.draft, server_run=self.format.call_of(data) is None)}
        if "redactedContent" in data:
            return {"reasoningContent": {"redactedContent": _join_blobs(data["redactedContent"])}}
        if "thought" in data or "signature" in data:
            signature = {"signature": data["signature"]} if data.get("signature") else {}
            return {"reasoningContent": {"reasoningText": {"text": data.get("thought", ""), **signature}}}
        if "citations" in data:
            return {"citationsContent": {"content": [{"text": data.get("text", "")}], "citations": data["citations"]}}
        if "image" in data:
            source = _join_blobs(data["chunks"]) if "chunks" in data and "stopReason" in self.head else None
            return {"image": {**data["image"], "source": {"bytes": source}}} if source else {}
        return data


def _join_blobs(pieces: list[bytes] | list[str]) -> bytes | str:
    """Bytes from boto3 stay bytes, and base64 from the raw API stays base64."""
    data = b"".join(b64decode(piece) if isinstance(piece, str) else piece for piece in pieces)
    return base64(data) if isinstance(pieces[0], str) else data
