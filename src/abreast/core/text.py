"""Makes text from models, tools and logs safe to show on a terminal."""

import re
import unicodedata

# Controls (so every escape sequence), direction marks, line separators, tag characters and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def safe_text(text: str) -> str:
    """Keep lines and tabs, and spell out whatever a terminal would act on. A stream may be cut anywhere."""
    return _ACTIVE.sub(lambda match: _escaped(match[0]), text.replace("\r\n", "\n"))


def safe_line(text: str, width: int | None = None) -> str:
    """One line in which every character can be seen, cut with an ellipsis to `width` columns."""
    if width is not None:
        text = text[: 4 * max(width, 0) + 1]
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escaped(character) for character in text)
    if width is None or (columns(text) <= width and len(text) <= 4 * width):
        return text
    return leading(text, width - 1) + "…" if width > 0 else ""


def columns(text: str) -> int:
    """How wide a safe line is on a terminal."""
    return len(text) if text.isascii() else sum(map(_columns_of, text))


def leading(text: str, width: int) -> str:
    """The longest start of a safe line that fits in `width` columns."""
    for index, character in enumerate(text):
        width -= _columns_of(character)
        if width < 0:
            return text[:index]
    return text


def _columns_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def counted(count: int, noun: str) -> str:
    """As in "1 call" and "1,200 calls"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
