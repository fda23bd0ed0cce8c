"""Limits on what all the proposals of a job may add up to."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from abreast.core.calls import Arguments
from abreast.core.errors import DeclarationError, InputError, did_you_mean
from abreast.core.tools import Tool
from abreast.fanout.template import find_column

_WRITTEN = re.compile(r"(?P<tool>[^=]+)\.(?P<argument>[^.=]+)=(?P<limit>\d+(\.\d+)?)(/(?P<per>.+))?")


@dataclass(slots=True, frozen=True)
class Ceiling:
    """The sum of `argument` over the calls to `tool` may not pass `limit`.

    `per` names another argument or a column of the items. Without it, the sum is over the whole job.
    """

    tool: str
    argument: str
    limit: float
    per: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.limit, int | float | Decimal) or _amount(self.limit) is None:
            raise DeclarationError(f"A ceiling's limit is a number, 0 or more, not {self.limit!r}.")
        object.__setattr__(self, "limit", float(self.limit))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _WRITTEN.fullmatch(text.strip())):
            raise InputError(f"{text!r} is not a ceiling. Write TOOL.ARGUMENT=LIMIT/PER: refund.amount=150/ticket_id.")
        return cls(match["tool"], match["argument"], float(match["limit"]), match["per"])

    def __str__(self) -> str:
        return f"{self.tool}.{self.argument}={self.limit:.15g}" + (f"/{self.per}" if self.per else "")

    def check(self, tools: Mapping[str, Tool], columns: Collection[str] = ()) -> None:
        """A ceiling with a mistyped name would hold nothing back."""
        if self.tool not in tools:
            raise InputError(f"The ceiling {self} names no tool that is offered.{did_you_mean(self.tool, tools)}")
        names = tools[self.tool].parameters.get("properties", {})
        if self.argument not in names:
            raise InputError(f"The ceiling {self} names no argument of {self.tool}. It has: {', '.join(names)}.")
        if self.per and self.per not in names and find_column(self.per, columns) is None:
            hint = did_you_mean(self.per, [*names, *columns])
            raise InputError(f"In the ceiling {self}, {self.per} is no argument of {self.tool} and no column.{hint}")

    def share(self, arguments: Arguments, declared: Collection[str], item: Any) -> tuple[str, Decimal] | None:
        """The group that a call counts toward and how much, or None if that cannot be told."""
        group: Any = "the job"
        # Only an argument that the tool declares, or a model could add one to stand in for the column.
        if self.per and self.per in declared:
            group = arguments.get(self.per)
        elif self.per:
            column = find_column(self.per, item) if isinstance(item, Mapping) else None
            group = None if column is None else item[column]
        if isinstance(group, float) and group.is_integer():
            group = int(group)
        amount = _amount(arguments.get(self.argument))
        if amount is None or group is None or isinstance(group, list | dict) or not str(group).strip():
            return None
        return str(group).strip().casefold(), amount


def merged(old: Sequence[Ceiling], new: Sequence[Ceiling]) -> list[Ceiling]:
    """A new ceiling replaces the one on the same tool, argument and group."""
    return list({(ceiling.tool, ceiling.argument, ceiling.per): ceiling for ceiling in (*old, *new)}.values())


def _amount(value: Any) -> Decimal | None:
    """Decimal, so that 0.1 and 0.2 fit under 0.3. A negative amount must not make room for others."""
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    return amount if amount.is_finite() and 0 <= amount < 10**30 else None
