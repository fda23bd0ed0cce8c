"""Entries of a batch whose arguments refer to earlier entries' results."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from abreast.core.calls import Arguments, Output, Result
from abreast.core.errors import ToolError
from abreast.dispatch.outputs import as_json
lazy from abreast.dispatch.selection import Selector, compiled

_FROM, _ITEM = "$from", "$item"


@dataclass(slots=True)
class Link:
    """One entry with references. `first` is the position in the turn of its batch's entry 0."""

    index: int
    first: int
    arguments: Arguments
    for_each: Any

    def sources(self) -> list[int]:
        """The indexes of the entries that it refers to. Raises `ToolError` for a reference that cannot work."""
        if self.for_each is not None and not (_is_reference(self.for_each) and _FROM in self.for_each):
            raise ToolError('for_each must be a reference such as {"$from": 0, "path": "orders"}')
        found = set()
        for reference in _references([self.for_each, self.arguments]):
            if stray := reference.keys() - ({_ITEM} if _ITEM in reference else {_FROM, "path"}):
                raise ToolError(f"the reference {as_json(reference)[:200]} has the unknown key {min(stray)!r}")
            compiled(_path_of(reference))
            if _ITEM in reference:
                if self.for_each is None:
                    raise ToolError("$item works only in an entry that has for_each")
            elif type(source := reference[_FROM]) in (int, float) and source in range(self.index):
                found.add(int(source))
            else:
                raise ToolError(f"$from must be the index of an earlier entry, counted from 0, not {source!r:.50}")
        return sorted(found)

    def resolve(self, results: Mapping[int, Result], most: int) -> list[Arguments]:
        """The arguments of each call that the entry stands for."""
        values = {index: _value_of(result) for index, result in results.items()}
        selector = Selector()

        def filled(item: Any) -> Arguments:
            def select(reference: dict[str, Any]) -> Any:
                return selector.select(_path_of(reference), item if _ITEM in reference else values[reference[_FROM]])

            arguments = _replaced(self.arguments, select)
            if not isinstance(arguments, dict):
                raise ToolError("the reference that stands for all the arguments must select an object")
            return arguments

        if self.for_each is None:
            return [filled(None)]
        items = selector.select(_path_of(self.for_each), values[self.for_each[_FROM]])
        if not isinstance(items, list) or not items:
            raise ToolError(f"for_each selects nothing to repeat over: it needs a list, and got {as_json(items)[:200]}")
        if len(items) > most:
            raise ToolError(f"for_each selects {len(items)} items, and the limit is {most}. Slice it, as in [:{most}]")
        return [filled(item) for item in items]

    def outcome(self, arguments: Sequence[Arguments], results: Sequence[Result]) -> Output:
        files = tuple(file for result in results for file in result.files)
        if self.for_each is None:
            (only,) = results
            return Output(only.text, only.status, files, only.value, overflow=only.overflow)
        values = [_value_of(result) for result in results]
        rows = [
            as_json({"arguments": given, "status": result.status, "result": value})
            for given, result, value in zip(arguments, results, values, strict=True)
        ]
        all_ok = all(result.status == "ok" for result in results)
        return Output("[\n" + ",\n".join(rows) + "\n]", "ok" if all_ok else "error", files, values)


def has_references(entry: dict[str, Any]) -> bool:
    return entry.get("for_each") is not None or any(_references(entry.get("arguments")))


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and (_FROM in value or _ITEM in value)


def _references(value: Any) -> Iterator[dict[str, Any]]:
    unseen = [value]
    while unseen:
        value = unseen.pop()
        if _is_reference(value):
            yield value
        elif isinstance(value, dict | list):
            unseen.extend(value.values() if isinstance(value, dict) else value)


def _replaced(value: Any, select: Callable[[dict[str, Any]], Any]) -> Any:
    if _is_reference(value):
        return select(value)
    if isinstance(value, dict):
        return {key: _replaced(item, select) for key, item in value.items()}
    return [_replaced(item, select) for item in value] if isinstance(value, list) else value


def _path_of(reference: dict[str, Any]) -> object:
    return reference[_ITEM] if _ITEM in reference else reference.get("path", "@")


def _value_of(result: Result) -> Any:
    if result.value is not None:
        return result.value
    try:
        return json.loads(result.text)
    except ValueError, RecursionError:
        return result.text
