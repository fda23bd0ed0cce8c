"""Fits a turn's results to the model's context: a cap for each, a cap for all, and a spill for the rest."""

from dataclasses import dataclass, replace

from abreast.core.calls import Result
from abreast.core.errors import DeclarationError
from abreast.dispatch.previews import Preview, first_lines, well_formed
from abreast.dispatch.spills import READ_OUTPUT, Spills
from abreast.wire.formats.files import MAX_NOTE

MIN_RESULT = 300
"""No result is cut to fewer characters than this, so there is always room to say that it is cut."""


@dataclass(slots=True, frozen=True)
class Budget:
    """The most characters of text, notices included, in one result and in all the results of a turn."""

    per_result: int = 40_000
    per_turn: int = 120_000

    def __post_init__(self) -> None:
        for name, value in (("per_result", self.per_result), ("per_turn", self.per_turn)):
            if type(value) is not int or value <= 0:
                raise DeclarationError(f"Budget: {name} must be a whole number of characters above 0, not {value!r}.")

    @property
    def cap(self) -> int:
        """The most that a result can keep, which is what a tool that pages should aim for."""
        return max(min(self.per_result, self.per_turn), MIN_RESULT)


def fit(
    results: list[Result], budget: Budget, spills: Spills, conversation: str | None, reserve: int = 0
) -> list[Result]:
    """The results within the budget, with room for `reserve` characters after the last. Changed ones are copies."""
    results = [result if result.text.isascii() else _mended(result) for result in results]
    cap = min(budget.cap, _share([len(result.text) + _added(result) for result in results], budget.per_turn - reserve))
    for at, result in enumerate(results):
        room = min(cap, budget.per_result - reserve) if result is results[-1] else cap
        room = max(room - _added(result), MIN_RESULT)
        if len(result.text) > room:
            results[at] = _cut(result, room, spills, conversation)
    return results


def _added(result: Result) -> int:
    """Room for the wire to name the files that it cannot send."""
    return MAX_NOTE if result.files else 0


def _mended(result: Result) -> Result:
    text = well_formed(result.text)
    return result if text == result.text else replace(result, text=text)


def _share(sizes: list[int], room: int) -> int:
    """The highest cap under which the sizes fit the room: small results stay whole, and the largest give way."""
    if sum(sizes) > room:
        for done, size in enumerate(sorted(sizes)):
            even_share = room // (len(sizes) - done)
            if size > even_share:
                room = even_share
                break
            room -= size
    return max(room, MIN_RESULT)


def _cut(result: Result, cap: int, spills: Spills, conversation: str | None) -> Result:
    preview = Preview.parse(result.text, result.overflow) if result.overflow else None
    if preview is None and result.name == READ_OUTPUT:
        # A hook has rewritten the page. Its source is a spill already, so it gets no other.
        note = "\n(Cut here. Read fewer outputs in one turn to see more.)"
        return replace(result, text=first_lines(result.text, cap - len(note)) + note)
    preview = (preview or spills.keep(result.text, conversation)).within(cap)
    return replace(result, text=str(preview), overflow=preview.overflow)
