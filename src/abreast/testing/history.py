"""A request in terms that are the same for every format."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from abreast.core.errors import AbreastError
from abreast.testing.script import Json, Use
from abreast.testing.signatures import digest


class Refused(AbreastError):
    """The provider would answer this request with a 400."""


@dataclass
class Answer:
    """A tool's result, as the model receives it."""

    id: str
    text: str
    is_error: bool = False
    """Always False in the OpenAI formats, which have no such flag."""
    name: str = ""
    files: int = 0


@dataclass
class Entry:
    """Consecutive content from one side."""

    role: Literal["user", "assistant"]
    text: str = ""
    calls: list[Use] = field(default_factory=list)
    results: list[Answer] = field(default_factory=list)
    thoughts: list[tuple[str, str]] = field(default_factory=list)
    """Each piece of reasoning, with its signature."""


@dataclass
class Prompt:
    system: str
    tools: dict[str, Json]
    """The JSON Schema of each tool offered, by name."""
    history: list[Entry]

    def prefixes(self) -> Iterator[str]:
        """A digest of all that precedes each entry, and lastly of the whole."""
        prefix = digest(json.dumps([self.system, self.tools], sort_keys=True))
        yield prefix
        for entry in self.history:
            calls = [(call.id, call.name, call.parsed) for call in entry.calls]
            results = [(result.id, result.text, result.is_error) for result in entry.results]
            prefix = digest(json.dumps([prefix, entry.role, entry.text, calls, results], sort_keys=True))
            yield prefix


@dataclass
class Request(Prompt):
    """What a script is given, and what `ScriptedModel.requests` holds."""

    format: str
    model: str
    stream: bool
    body: Json = field(repr=False)
    raw: bytes = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    """With lower-case names."""
    received: float = field(default_factory=time.time)

    @property
    def turn(self) -> int:
        """How many replies the history already holds: 0 in a conversation's first request."""
        return sum(entry.role == "assistant" for entry in self.history)

    @property
    def user_texts(self) -> list[str]:
        return [entry.text for entry in self.history if entry.role == "user" and entry.text]

    @property
    def user_text(self) -> str:
        """The newest thing that the user said."""
        return next(reversed(self.user_texts), "")

    @property
    def results(self) -> list[Answer]:
        """The results sent since the model's last reply."""
        found: list[Answer] = []
        for entry in reversed(self.history):
            if entry.role == "assistant":
                break
            found[:0] = entry.results
        return found


def text_of(content: Any) -> str:
    """The text in a string or a list of content blocks."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(json.dumps(block["json"]) if "json" in block else block.get("text") or "" for block in content)


def files_in(content: Any) -> int:
    if not isinstance(content, list):
        return 0
    return sum("text" not in block and "json" not in block for block in content)
