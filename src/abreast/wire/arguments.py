"""A call's arguments: parsed strictly, and watched as they stream for the moment they are whole."""

import json
from contextlib import suppress
from math import isfinite
from typing import Any

from abreast.core.calls import Arguments
from abreast.wire.data import SURROGATE, clean, to_json

MAX_ARGUMENT_DEPTH = 100
_TOO_DEEP = f"they nest more than {MAX_ARGUMENT_DEPTH} deep"
_NOT_FINITE = "a number is not finite"
_EXCERPT = 500

CUT_OFF = "The arguments were cut off before their end, so the call did not run. Send it again, in parts if it is long."
NAMELESS = "The call arrived without a tool name, so it did not run. Send it again."

_PROBLEM, _RECEIVED = "_not_run", "_received"
_STAND_IN = f'{{"{_PROBLEM}":'


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(_NOT_FINITE)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def read_arguments(raw: Any) -> tuple[Arguments, str | None]:
    """The arguments in JSON text or data, as a copy; or none, and the reason in words for the model."""
    try:
        value = _parse(raw) if isinstance(raw, str) else raw
        if value is None:  # Groq's way to say "no arguments"
            return {}, None
        if type(value) is not dict:
            return {}, _malformed("they are not a JSON object")
        if _PROBLEM in value and _RECEIVED in value:
            return {}, str(value[_PROBLEM])
        return value if isinstance(raw, str) and _is_harmless(raw) else _checked_copy(value, 1), None
    except json.JSONDecodeError as error:
        ran_out = error.pos >= len(raw.rstrip()) or error.msg.startswith("Unterminated")
        return {}, CUT_OFF if ran_out else _malformed(f"{error.msg.removesuffix(' at')} at character {error.pos}")
    except RecursionError:
        return {}, _malformed(_TOO_DEEP)
    except ValueError as error:
        return {}, _malformed(str(error))


def free_text_arguments(text: Any) -> Any:
    """The raw arguments of a custom tool's call, whose input is text rather than JSON."""
    return text if isinstance(text, str) and is_stand_in(text) else {"input": text}


def is_stand_in(text: str) -> bool:
    return text.startswith(_STAND_IN)


def stand_in(raw: Any, problem: str) -> Arguments:
    """What the history holds in place of unusable arguments.

    Servers refuse a history with broken JSON in it, and an empty object would read back as a call that can run.
    """
    try:
        text = raw if isinstance(raw, str) else to_json(raw)
    except RecursionError, TypeError, ValueError:
        text = ""
    if is_stand_in(text):  # a message that is read again
        with suppress(ValueError, KeyError, RecursionError):
            return {_PROBLEM: problem, _RECEIVED: str(_DECODER.decode(text)[_RECEIVED])}
    return {_PROBLEM: problem, _RECEIVED: clean(text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]} [...]")}


def _malformed(cause: str) -> str:
    return f"The arguments are not valid JSON ({cause}), so the call did not run. Send it again with one JSON object."


def _parse(text: str) -> Any:
    if text.isascii() and text.startswith("{"):  # the usual case, without the search for white space around it
        value, end = _DECODER.raw_decode(text)
        if end == len(text):
            return value
    if not text or text.isspace():
        return None
    if not text.isascii() and SURROGATE.search(text):  # a stream may part the two halves of one character
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return _DECODER.decode(text)


def _is_harmless(text: str) -> bool:
    """Whether JSON text plainly holds no surrogate and no deep nesting, so that its value need not be walked."""
    shallow = len(text) <= 2 * MAX_ARGUMENT_DEPTH or text.count("{") + text.count("[") <= MAX_ARGUMENT_DEPTH
    return shallow and text.isascii() and "\\u" not in text


def _checked_copy(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        if not value.isascii() and SURROGATE.search(value):
            raise ValueError("a string holds half of a surrogate pair")
    elif kind is float:
        if not isfinite(value):
            raise ValueError(_NOT_FINITE)
    elif kind is dict or kind is list:
        if depth > MAX_ARGUMENT_DEPTH:
            raise ValueError(_TOO_DEEP)
        depth += 1
        if kind is list:
            return [_checked_copy(item, depth) for item in value]
        return {_checked_copy(key, depth): _checked_copy(item, depth) for key, item in value.items()}
    return value


class Draft:
    """A call that is still arriving. Each character is scanned once, however the text is divided."""

    __slots__ = ("_depth", "_in_string", "_scanned", "id", "name", "pieces", "value", "whole")

    def __init__(self, id: Any, name: Any) -> None:
        self.id = id
        self.name = name
        self.pieces: list[str] = []
        self.value: Any = None
        """The arguments, where they came in one piece. They override `pieces`."""
        self.whole = False
        self._scanned = self._depth = self._in_string = 0

    @property
    def raw(self) -> Any:
        return "".join(self.pieces) if self.value is None else self.value

    def add(self, piece: str) -> None:
        if not piece:
            return
        closes = piece.rstrip().endswith("}")
        self.pieces.append(piece)
        if closes and not self.whole:
            self._scan()

    def restart(self, text: str) -> None:
        self.pieces.clear()
        self._scanned = self._depth = self._in_string = 0
        self.add(text)

    def settle(self, value: Any) -> None:
        self.value, self.whole = value, True

    def _scan(self) -> None:
        # A scan stops after a brace, so never inside an escape.
        text = "".join(self.pieces[self._scanned :])
        self._scanned = len(self.pieces)
        runs = text.replace("\\\\", "").replace('\\"', "").split('"')
        outside = "".join(runs[self._in_string :: 2])
        self._in_string = (self._in_string + len(runs) - 1) % 2
        self._depth += outside.count("{") - outside.count("}")
        self.whole = self._depth <= 0 and not self._in_string
