"""Lists of content blocks: their text, the files that may go in them, and what cannot be sent back."""

from typing import Any

from abreast.core.calls import File, Result
from abreast.wire.data import Data, clean, to_json
from abreast.wire.reply import Reply

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
IMAGES_AND_PDF = IMAGES | {PDF}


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


def shown(result: Result, media_types: frozenset[str], max_bytes: int) -> tuple[str, list[File]]:
    """A result's text, which is never blank, and the files that the provider takes. The text names the others."""
    text = clean(result.text)
    if not result.files:
        return text if text and not text.isspace() else _blank(result), []
    lines, files = [text] if text.strip() else [], []
    for file in result.files:
        label = clean(f"{file.name} ({file.media_type}, {len(file.data):,} bytes)")
        if file.media_type not in media_types or not file.data:
            lines.append(f"[{label} is not shown: this model's API does not take it.]")
        elif len(file.data) > max_bytes:
            lines.append(f"[{label} is not shown: this model's API takes at most {max_bytes:,} bytes.]")
        else:
            files.append(file)
    return "\n".join(lines) or "(see the attachment)", files


def _blank(result: Result) -> str:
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
