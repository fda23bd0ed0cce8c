"""The body of the next request, kept as bytes that only ever grow at the end."""

from collections import deque

from abreast.agent.encoding import encode, pack, unpack
from abreast.agent.model import Model
from abreast.agent.providers.base import Body, Fields, Schemas
from abreast.agent.run import Step

BYTES_PER_TOKEN = 3.5
"""A little under what prose and code take, so that estimates err on the large side."""

_FILE_TOKENS = 1600
"""About one image or page."""

_MOST_BYTES_PER_TOKEN = 8
"""Some servers leave cached or dropped tokens out of their count, so a count far too low for the bytes is raised."""


class Prompt:
    def __init__(self, model: Model, system: str, tools: Schemas) -> None:
        self._model = model
        self._tools = tools
        provider = model.provider
        self._head = encode(_given(provider.prefix(system, tools)) | {provider.history_field: []})[:-2]
        self._opening = pack(provider.opening(system))
        self._usual_tail = self._tail(None, None)
        self.fixed_tokens = int((len(self._head) + len(self._opening) + len(self._usual_tail)) / BYTES_PER_TOKEN)
        """The part that compaction cannot shrink."""
        self._clear()

    def _clear(self) -> None:
        self._parts = [self._head, self._opening] if self._opening else [self._head]
        self._text_bytes = 0
        # A provider looks only a few blocks back from a breakpoint, so the last request's one is marked again.
        self._marked: deque[int] = deque(maxlen=2)
        self.tokens = self.fixed_tokens
        """The provider's last count, and an estimate for what has come since."""
        self.awaits_reply = False
        self.turns = 0
        """Replies since the prefix began."""

    def add(self, step: Step) -> None:
        if step.kind == "compaction":
            self._clear()
        if step.packed:
            self._append(step.packed, from_user=step.kind != "reply")
        if step.kind == "reply":
            self.turns += 1
            if step.usage.input_tokens:
                self.tokens = max(step.usage.total_tokens, self._text_bytes // _MOST_BYTES_PER_TOKEN)
            self.add_results(step)

    def add_results(self, step: Step) -> None:
        if step.packed_results:
            files = [file for result in step.results.values() for file in result.files]
            self._append(step.packed_results, from_user=True, unread=sum(len(file.data) * 4 // 3 for file in files))
            self.tokens += _FILE_TOKENS * len(files)

    def _append(self, packed: bytes, *, from_user: bool, unread: int = 0) -> None:
        """`unread` bytes are base64, which a model does not take as text."""
        if len(self._parts) > 1:
            self._parts.append(b",")
        if from_user and self._model.provider.breakpoints:
            self._marked.append(len(self._parts))
        self._parts.append(packed)
        size = max(0, len(packed) - unread)
        self._text_bytes += size
        self.tokens += int(size / BYTES_PER_TOKEN)
        self.awaits_reply = from_user

    def body(self, max_output: int | None = None, forced: str | None = None) -> Body:
        parts = [*self._parts, self._tail(max_output, forced) if max_output or forced else self._usual_tail]
        for index in self._marked:
            *rest, last = unpack(parts[index])
            parts[index] = pack([*rest, self._model.provider.marked(last)])
        return parts

    def _tail(self, max_output: int | None, forced: str | None) -> bytes:
        fields = self._model.provider.options(self._tools, max_output, forced)
        for name, value in self._model.params.items():
            is_group = name.endswith("Config") and isinstance(value, dict)  # Gemini and Bedrock nest their settings.
            fields[name] = value | (fields.get(name) or {}) if is_group else value
        return b"],%b" % encode(given)[1:] if (given := _given(fields)) else b"]}"


def _given(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}
