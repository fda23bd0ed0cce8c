"""Which of a turn's files a provider takes. One that it refuses would spoil the history for good."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

from abreast.core.calls import File, Result

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"
IMAGES_AND_PDF = IMAGES | {PDF}

MAX_IMAGES = 20
MAX_DOCUMENTS = 5
MAX_TURN_BYTES = 14_000_000
"""In base64, this still fits Gemini's limit of 20 MB for a request, which is the lowest."""
MAX_NOTE = 200
"""The most characters that are added to the text of a result with files. The budget leaves room for them."""

_SIGNATURE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL)
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


@dataclass(slots=True, frozen=True)
class FileRules:
    media_types: frozenset[str]
    max_image_bytes: int = MAX_TURN_BYTES
    max_document_bytes: int = MAX_TURN_BYTES
    max_pixels: int | None = None
    """On the longer side of an image."""


def admitted(results: Sequence[Result], rules: FileRules) -> list[Result]:
    """The results with only the files that may be sent. Their text names the others."""
    sent: list[File] = []
    return [_admit(result, rules, sent) if result.files else result for result in results]


def _admit(result: Result, rules: FileRules, sent: list[File]) -> Result:
    first, refused = len(sent), []
    for file in map(_truly_typed, result.files):
        if reason := _objection(file, rules) or _excess(file, sent):
            refused.append(
                f"{file.name[:40]} ({file.media_type[:30]}, {len(file.data):,} bytes) is not shown: {reason}."
            )
        else:
            sent.append(file)
    lines = [result.text] if result.text.strip() else []
    if refused:
        lines.append(f"[{refused[0]}{f' Nor are {len(refused) - 1} more.' if refused[1:] else ''}]")
    return replace(result, text="\n".join(lines) or "(see the attachment)", files=tuple(sent[first:]))


def _truly_typed(file: File) -> File:
    """Claude refuses an image whose bytes belie its media type, and `Image(data)` says PNG unless told otherwise."""
    found = _SIGNATURE.match(file.data) if file.media_type.startswith("image/") else None
    return replace(file, media_type=f"image/{found.lastgroup}") if found else file


def _objection(file: File, rules: FileRules) -> str | None:
    if file.media_type not in rules.media_types or not file.data:
        return "this model's API does not take it"
    max_bytes = rules.max_image_bytes if file.media_type in IMAGES else rules.max_document_bytes
    if len(file.data) > max_bytes:
        return f"this model's API takes at most {max_bytes:,} bytes"
    if rules.max_pixels and _longer_side(file) > rules.max_pixels:
        return f"this model's API takes at most {rules.max_pixels:,} pixels a side"
    return None


def _excess(file: File, sent: list[File]) -> str | None:
    is_image = file.media_type in IMAGES
    alike = sum((other.media_type in IMAGES) == is_image for other in sent)
    size = sum(len(other.data) for other in (*sent, file))
    fits = alike < (MAX_IMAGES if is_image else MAX_DOCUMENTS) and size <= MAX_TURN_BYTES
    return None if fits else "this turn has no room for it. Ask for it again"


def _longer_side(file: File) -> int:
    """From the header of a PNG or JPEG, as full-page screenshots are. Otherwise 0."""
    data, at = file.data, 2
    if file.media_type == "image/png" and data[12:16] == b"IHDR":
        return max(int.from_bytes(data[16:20]), int.from_bytes(data[20:24]))
    while file.media_type == "image/jpeg" and at + 9 <= len(data) and data[at] == 0xFF:
        marker, size, height, width = struct.unpack_from(">xBHxHH", data, at)
        if marker in _JPEG_FRAMES:
            return int(max(height, width))
        at += 2 + size
    return 0
