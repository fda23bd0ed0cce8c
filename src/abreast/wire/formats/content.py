"""Lists of content blocks: their text, and what cannot be sent back."""

from typing import Any

from abreast.core.calls import Result
from abreast.wire.data import Data, clean, to_json
from abreast.wire.reply import Reply

NO_RESULT = "No result was recorded; it may have run. Check its effects before you repeat it."


def text_and_rest(content: Any, separator: str = "\n") -> tuple[str, list[Data]]:
    if content is None or isinstance(content, str):
        return content or "", []
    if not isinstance(content, list):
        return to_json(content), []
    texts, rest = [], []
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif isinstance(block.get("text"), str) and block.get("type") != "reasoning_text":
            texts.append(block["text"])
        else:
            rest.append(block)
    return separator.join(texts), rest


def shown(result: Result) -> str:
    """A result's text, which is never blank."""
    if result.text and not result.text.isspace():
        return clean(result.text)
    return "(no output)" if result.status == "ok" else f"({result.status}, with no output)"


def replayable(blocks: list[Data], reply: Reply, kinds: list[str]) -> list[Data]:
    """Claude's content without what it would refuse. `kinds` marks blocks as empty, blank or thinking."""
    last_thought = max((at for at, kind in enumerate(kinds) if kind == "thinking"), default=-1)
    # White space stays where a later signature covers it.
    kept = [at for at, kind in enumerate(kinds) if kind != "empty" and (kind != "blank" or at < last_thought)]
    said_nothing = all(kinds[at] for at in kept)
    if not reply.ended_properly or (said_nothing and reply.stop_reason != "pause"):
        while kept and kinds[kept[-1]]:
            kept.pop()
    return [blocks[at] for at in kept]


def blankness(text: str) -> str:
    return "" if text.strip() else "blank" if text else "empty"
