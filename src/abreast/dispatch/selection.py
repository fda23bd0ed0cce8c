"""JMESPath, with a bound on its work: a short path can double its input at every step."""

from collections.abc import Sequence
from typing import Any

import jmespath
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from abreast.core.errors import ToolError
from abreast.dispatch.outputs import as_json

MAX_PATH_LENGTH = 500
MAX_SELECTED = 2_000_000
"""The most characters and values that the references of one entry may build and select, over all its repeats."""
MAX_STEPS = 200_000

_BUILDERS = ("multi_select_list", "multi_select_dict", "function_expression")


def compiled(path: object) -> Any:
    if not isinstance(path, str) or len(path) > MAX_PATH_LENGTH:
        raise ToolError(f"a path is a JMESPath expression of at most {MAX_PATH_LENGTH} characters")
    try:
        return jmespath.compile(path or "@")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{path!r} is not JMESPath: {str(error).splitlines()[0]}") from None


class Selector(TreeInterpreter):  # type: ignore[misc]
    """Selects for one entry."""

    def __init__(self) -> None:
        self._room = _Room()
        self._steps = 0
        super().__init__(jmespath.Options(custom_functions=self._room))

    def select(self, path: object, value: Any) -> Any:
        try:
            selected = self.visit(compiled(path).parsed, value)
        except (ArithmeticError, TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"the path {path!r} failed: {str(error)[:300]}") from None
        if selected is None:
            holds = f"has the keys {', '.join(value)}" if isinstance(value, dict) else f"is {as_json(value)}"
            raise ToolError(f"the path {path!r} selects nothing. What it was applied to {holds[:300]}")
        self._room.take_for(selected)
        return selected

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise ToolError(f"its paths take more than {MAX_STEPS:,} steps. Use simpler ones")
        found = super().visit(node, *args, **kwargs)
        if node["type"] in _BUILDERS:
            self._room.take_for(found)
        return found


class _Room(Functions):  # type: ignore[misc]
    _left = MAX_SELECTED

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        match function_name, resolved_args:
            case "join", [str(separator), Sequence() as parts]:
                self._take(len(separator) * len(parts))
        return super().call_function(function_name, resolved_args)

    def take_for(self, value: Any) -> None:
        unseen = [value]
        while unseen:
            value = unseen.pop()
            self._take(len(value) + 1 if isinstance(value, str | list | dict) else 1)
            if isinstance(value, dict):
                unseen += [*value, *value.values()]
            elif isinstance(value, list):
                unseen += value

    def _take(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ToolError(f"its paths select more than {MAX_SELECTED:,} characters. Select less")
