"""A prompt with `{column}` places."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from abreast.core.errors import InputError, did_you_mean

WHOLE = "item"
"""`{item}` is the whole item, unless a column has that name."""

# Braces around quotes or across lines are left alone, so a prompt may hold JSON.
_PLACE = re.compile(r"""\{\{([^{}"'\n]+)\}\}|\{([^{}"'\n]*[^{}"'\s][^\S\n]*)\}""")


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column with this name, or else the only one that differs just in case, spaces or underscores."""
    if name in columns:
        return name
    near = [column for column in columns if _folded(column) == _folded(name)]
    return near[0] if len(near) == 1 else None


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Template:
    """A prompt that names no column gets the whole item after it. `{{name}}` stands for `{name}` itself."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not text.strip():
            raise InputError("The prompt is empty. Write one such as 'Assess order {order_id}'.")
        named = [match[2] for match in _PLACE.finditer(text) if match[2]]
        self._text = text if named else f"{text}\n\n{{{WHOLE}}}"
        self._names = list(dict.fromkeys(named)) or [WHOLE]
        self.columns = [name for name in self._names if name != WHOLE]

    def check(self, columns: Collection[str], where: str) -> None:
        for name in self.columns:
            if find_column(name, columns) is None:
                listing = f" Its columns are: {', '.join(columns)[:300]}." if columns else f" Write {{{WHOLE}}}."
                hint = did_you_mean(name, columns) or listing
                raise InputError(f"The prompt names {{{name}}}, and {where} has no such column.{hint}")

    def fill(self, item: Any) -> str:
        values = self._values(item)
        return _PLACE.sub(lambda match: values[match[2]] if match[2] else f"{{{match[1]}}}", self._text)

    def is_blank(self, item: Any) -> bool:
        """Whether the item would put nothing into the prompt."""
        return not any(value.strip() for value in self._values(item).values())

    def _values(self, item: Any) -> dict[str, str]:
        columns = item if isinstance(item, Mapping) else {}
        found = {name: find_column(name, columns) for name in self._names}
        return {name: as_text(item if column is None else item[column]) for name, column in found.items()}
