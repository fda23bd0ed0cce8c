"""Turns `reads=`, `writes=` and `read_only=` into a function from a call's arguments to its effects."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from enum import Enum
from string import Formatter
from typing import Any

from abreast.core.calls import Arguments
from abreast.core.effects import ANYTHING, FILE, READS_ANYTHING, UNDECLARED, Effects
from abreast.core.errors import DeclarationError, did_you_mean
from abreast.core.validation import parameters_of

Resources = str | Iterable[str] | Callable[..., str | Iterable[str] | None]
EffectsOf = Callable[[Arguments], Effects]
_Names = Callable[[Arguments], tuple[str, ...]]

MAX_NAMES = 1000
"""A template that lists would expand past this many names claims their parent instead."""


def declare(
    tool: str,
    parameters: Collection[str] | None,
    *,
    read_only: bool = False,
    reads: Resources | None = None,
    writes: Resources | None = None,
) -> EffectsOf:
    """Check a declaration against the tool's parameter names (None: any name), and compile it."""
    if read_only and writes is not None:
        raise DeclarationError(f"Tool {tool!r} is read_only and declares writes. Keep one of the two.")
    if reads is None and writes is None:
        fixed = READS_ANYTHING if read_only else UNDECLARED
        return lambda arguments: fixed
    read_names = _compile(tool, parameters, reads)
    if writes is None:
        return lambda arguments: Effects(read_names(arguments))
    write_names = _compile(tool, parameters, writes)
    return lambda arguments: Effects(read_names(arguments), write_names(arguments))


def checked(effects_of: EffectsOf) -> EffectsOf:
    """A user's own effects function, whose mistakes must fail the call and never mislead the schedule."""

    def effects(arguments: Arguments) -> Effects:
        found = effects_of(arguments)
        if not isinstance(found, Effects):
            raise TypeError(f"effects= must return Effects, not {found!r:.80}")
        reads, writes = _as_names(found.reads), _as_names(found.writes)
        return found if (reads, writes) == (found.reads, found.writes) else replace(found, reads=reads, writes=writes)

    return effects


def _as_names(found: str | Iterable[str] | None) -> tuple[str, ...]:
    return (found,) if isinstance(found, str) else tuple(map(str, found or ()))


def _compile(tool: str, parameters: Collection[str] | None, resources: Resources | None) -> _Names:
    if resources is None:
        return lambda arguments: ()
    if callable(resources):
        return _compile_function(tool, parameters, resources)
    if isinstance(resources, str) or not isinstance(resources, Iterable):
        return _Template(tool, parameters, resources).fill
    templates = [_Template(tool, parameters, text) for text in resources]
    return lambda arguments: tuple(name for template in templates for name in template.fill(arguments))


def _compile_function(tool: str, parameters: Collection[str] | None, function: Callable[..., Any]) -> _Names:
    """The function takes arguments by name, or all of them as one dict if its only parameter names none."""
    signature = parameters_of(function)
    named = [p for p in signature if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    takes_rest = any(p.kind is p.VAR_KEYWORD for p in signature)
    unknown = [p.name for p in named if p.default is p.empty and p.name not in (parameters or ())]
    takes_dict = len(signature) == 1 and len(unknown) == 1
    if not takes_dict:
        for name in unknown:
            _check_parameter(tool, parameters, name, "its effects function")
    defaults = {p.name: None if p.default is p.empty else p.default for p in named}

    def names(arguments: Arguments) -> tuple[str, ...]:
        if takes_dict:
            found = function(arguments)
        elif takes_rest:
            found = function(**(defaults | arguments))
        else:
            found = function(**{name: arguments.get(name, default) for name, default in defaults.items()})
        return _as_names(found)

    return names


def _check_parameter(tool: str, parameters: Collection[str] | None, name: str, where: str) -> None:
    if parameters is not None and name not in parameters:
        hint = did_you_mean(name, parameters) or f" Its parameters are: {', '.join(parameters) or 'none'}."
        raise DeclarationError(f"Tool {tool!r} has no parameter {name!r}, which {where} names.{hint}")


class _Template:
    """`orders/{order_id}`, or `orders/{order.id}`. A list gives a name for each item; no value gives the parent."""

    def __init__(self, tool: str, parameters: Collection[str] | None, text: object) -> None:
        if not isinstance(text, str) or not text.strip():
            raise DeclarationError(f"Tool {tool!r} declares {text!r}; a resource is a name such as 'orders/{{id}}'.")
        try:
            parsed = list(Formatter().parse(text))
        except ValueError as error:
            raise DeclarationError(f"Tool {tool!r} has a malformed template {text!r}: {error}.") from None
        self._pieces: list[tuple[str, list[str]]] = []
        for literal, field, spec, conversion in parsed:
            if spec or conversion:
                raise DeclarationError(f"Tool {tool!r}: the template {text!r} may hold only plain {{names}}.")
            path = [] if field is None else field.replace("[", ".").replace("]", "").split(".")
            if path:
                _check_parameter(tool, parameters, path[0], f"the template {text!r}")
            self._pieces.append((literal, path))

    def fill(self, arguments: Arguments) -> tuple[str, ...]:
        name = ""
        for literal, path in self._pieces:
            value = arguments.get(path[0]) if path else ""
            if path and (len(path) > 1 or type(value) not in (str, int) or value == ""):
                return self._expand(arguments)
            name = f"{name}{literal}{value}"
        return (name,)

    def _expand(self, arguments: Arguments) -> tuple[str, ...]:
        names = [""]
        for literal, path in self._pieces:
            values = _values(arguments, path) if path else [""]
            if not values or len(values) * len(names) > MAX_NAMES:
                return tuple(_parent(name + literal) for name in names)
            names = [name + literal + value for name in names for value in values]
        return tuple(names)


def _parent(start: str) -> str:
    """The narrowest resource that holds every name with this start."""
    if start.startswith(FILE):
        return FILE + "/"
    return start.rpartition("/")[0] or ANYTHING


def _values(value: Any, path: list[str]) -> list[str]:
    """The spellings of the values at the path, or none if any is missing or has no plain spelling."""
    for depth, step in enumerate(path):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list | tuple):
            if not step.isdigit():
                return _each(value, path[depth:])
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = getattr(value, step, None)
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, list | tuple | set | frozenset):
        return _each(value, [])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, Mapping) or hasattr(value, "__pydantic_fields__"):
        return []
    return [str(value)]


def _each(items: Iterable[Any], path: list[str]) -> list[str]:
    found = [_values(item, path) for item in items]
    return [value for values in found for value in values] if all(found) else []
