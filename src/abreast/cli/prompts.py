"""Asks the person at the terminal: for a turn's approvals, and the model's own questions."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from abreast.cli.screen import Screen
from abreast.core.calls import Call
from abreast.core.text import columns, counted, leading, safe_line
from abreast.dispatch.timeline import paint

Answer = bool | Literal["always"]

_ANSWERS: dict[str, Answer] = {"y": True, "yes": True, "n": False, "no": False, "a": "always", "always": "always"}
_PREVIEW_LINES = 20
_PREVIEWED = ("write_file", "patch")
"""Their text is only stored. The arguments of any other tool are always shown whole."""


def parse_answers(typed: str, count: int) -> list[Answer] | None:
    """One answer for all, or one for each: "y", "y n a", "yna". None if it is neither."""
    words = re.split(r"[\s,]+", typed.strip().lower())
    if len(words) == 1 and words[0] not in _ANSWERS:
        words = list(words[0])
    elif len(words) == 1:
        words *= count
    if len(words) != count or not all(word in _ANSWERS for word in words):
        return None
    return [_ANSWERS[word] for word in words]


class Person:
    """An approver for a dispatcher."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen

    async def __call__(self, call: Call) -> Answer:
        return (await self.ask_all([call]))[0]

    async def ask_all(self, calls: Sequence[Call]) -> list[Answer]:
        screen = self.screen
        each = f" (one answer for all, or {len(calls)} in order)" if len(calls) > 1 else ""
        async with screen.asking():
            self._show(calls, whole=False)
            screen.remark(f"Answer yes, no or always{each}.")
            while (typed := await screen.read_line("Allow? [y/n/a] ")) is not None:
                if answers := parse_answers(typed, len(calls)):
                    return answers
                if typed.lower() in ("v", "view"):
                    self._show(calls, whole=True)
        return [False] * len(calls)

    async def clarify(self, question: str, choices: list[str]) -> str | None:
        screen = self.screen
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        text = "\n".join([question, *(f"{number}. {choice}" for number, choice in numbered.items())])
        async with screen.asking():
            screen.lines("", paint("The model asks:", "bold", screen.color), *self._quoted(text))
            typed = await screen.read_line("Your answer: ")
        return typed and numbered.get(typed, typed)

    def _show(self, calls: Sequence[Call], *, whole: bool) -> None:
        screen = self.screen
        screen.lines("", paint(f"Approval is needed for {counted(len(calls), 'call')}:", "bold", screen.color))
        for call in calls:
            why = f": {call.ask.reason}" if call.ask else ""
            screen.remark(safe_line(f"{call.position} {call.name}{why}", 400), "denied")
            for name, value in call.arguments.items():
                lines = self._argument(name, value)
                if not whole and call.name in _PREVIEWED and len(lines) > _PREVIEW_LINES + 1:
                    lines[_PREVIEW_LINES:] = [f"  ({len(lines) - _PREVIEW_LINES:,} more lines; v shows them)"]
                screen.lines(*lines)

    def _argument(self, name: str, value: object) -> list[str]:
        text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
        heading = safe_line(f"  {name}:", self.screen.width)
        if "\n" not in text and columns(line := f"{heading} {safe_line(text)}") <= self.screen.width:
            return [line]
        return [heading, *self._quoted(text)]

    def _quoted(self, text: str) -> Iterator[str]:
        """Every row has a margin, so that the model's text cannot pass for the prompt's own."""
        room = max(self.screen.width - 5, 2)
        for line in text.removesuffix("\n").split("\n"):
            line = safe_line(line.expandtabs(4))
            start = 0
            while True:
                row = leading(line[start : start + room], room)
                yield f"  │ {row}"
                start += len(row)
                if start >= len(line):
                    break
