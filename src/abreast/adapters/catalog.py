"""Finds the effects of a framework's tools: in the user's mapping, on the function, or in an MCP hint."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

from abreast.core.calls import Arguments
from abreast.core.declarations import EffectsOf, Resources
from abreast.core.effects import ANYTHING, UNDECLARED, Effects
from abreast.core.errors import DeclarationError, did_you_mean
from abreast.core.tools import Tool
lazy from abreast.tools.shell import shell_effects

_HINTED = Effects(reads=(ANYTHING,), reason="it is marked read-only", declared=False)


class Declaration(TypedDict, total=False):
    """What `@tool` would be given, for a tool that belongs to the framework."""

    read_only: bool
    reads: Resources
    writes: Resources
    effects: EffectsOf
    shell: str
    """The parameter that holds a shell command, which is run in the working directory."""
    max_concurrency: int
    optional: bool
    """The agent may lack this tool, or gain it later."""


class Described(NamedTuple):
    """What a framework knows about one of its tools."""

    schema: dict[str, Any]
    function: object = None
    read_only_hint: bool | None = None


class Catalog:
    def __init__(self, declarations: Mapping[str, Declaration], handed: Mapping[str, Tool]) -> None:
        for name, declaration in declarations.items():
            _check_form(name, declaration)
        self._declarations = declarations
        self._handed = handed
        self._unmatched = {name for name, declaration in declarations.items() if not declaration.get("optional")}
        self._found: dict[str, tuple[object, Described, Tool]] = {}

    def find(self, name: str, native: Any, describe: Callable[[Any], Described]) -> Tool:
        """A stand-in that carries the tool's effects and limit. It is never called."""
        known = self._found.get(name)
        if known is None or known[0] is not native:
            # Some frameworks make their tool objects afresh for each turn.
            described = describe(native)
            tool = known[2] if known and known[1] == described else self._resolve(name, described)
            known = self._found[name] = (native, described, tool)
        return known[2]

    def check(self, tools: Mapping[str, Any], describe: Callable[[Any], Described], others: Iterable[str] = ()) -> None:
        """Fail if the mapping names a tool or parameter that is not there. `others` are tools known only by name."""
        for name in self._declarations.keys() & tools.keys():
            self.find(name, tools[name], describe)
        if self._unmatched:
            self._unmatched = self._unmatched.difference(tools, others)
        for name in sorted(self._unmatched):
            hint = did_you_mean(name, tools) or f" Its tools are: {', '.join(list(tools)[:30])}."
            remedy = 'If it is not always there, add "optional": True to its entry.'
            raise DeclarationError(f"effects= names {name!r}, and the agent has no such tool.{hint} {remedy}")

    def _resolve(self, name: str, native: Described) -> Tool:
        if name in self._declarations:
            return _stand_in(name, native.schema, self._declarations[name])
        if name in self._handed:
            return self._handed[name]
        function: Any = native.function
        decorated = inspect.unwrap(function, stop=lambda wrapper: isinstance(wrapper, Tool))
        if not isinstance(decorated, Tool):
            return _stand_in(name, {}, {"effects": lambda arguments: _HINTED} if native.read_only_hint else {})
        if decorated.permission:
            remedy = "Pass it as Abreast(tools=[...]) instead."
            raise DeclarationError(f"Tool {name!r} has a permission check, which the framework would ignore. {remedy}")
        return decorated


def effects_of(tool: Tool | None, arguments: Arguments) -> Effects:
    """The arguments may not have been validated yet, and the framework has the last word on them."""
    if tool is None:
        return Effects()
    try:
        valid = tool.validate(arguments)
    except Exception:
        valid = arguments
    try:
        return tool.effects(valid)
    except Exception:  # An effects function is written for valid arguments, and may raise anything on others.
        return UNDECLARED


def _check_form(name: str, declaration: Declaration) -> None:
    if not isinstance(declaration, Mapping):
        example = '{"writes": "file:{path}"}'
        raise DeclarationError(f"effects[{name!r}] must be a dict such as {example}, not {declaration!r:.60}.")
    options = list(Declaration.__annotations__)
    for key in declaration:
        if key not in options:
            hint = did_you_mean(str(key), options) or f" The options are: {', '.join(options)}."
            raise DeclarationError(f"effects[{name!r}] has no option {key!r}.{hint}")
    if "shell" in declaration and declaration.keys() & {"read_only", "reads", "writes", "effects"}:
        raise DeclarationError(f"effects[{name!r}]: shell replaces the other ways to declare effects. Keep one.")


def _stand_in(name: str, schema: dict[str, Any], declaration: Declaration) -> Tool:
    options: dict[str, Any] = {key: value for key, value in declaration.items() if key not in ("shell", "optional")}
    properties = schema.get("properties", {})
    if "shell" in declaration:
        options["effects"] = _shell(name, declaration["shell"], properties)
    tool = Tool(name, "", schema, _never_called, **options)
    tool.validate = _number_reader([key for key, about in properties.items() if _is_number(about)])
    return tool


def _never_called() -> None:
    """The framework runs the real function."""


def _shell(name: str, parameter: str, properties: Mapping[str, Any]) -> EffectsOf:
    if parameter not in properties:
        raise DeclarationError(f"Tool {name!r} has no parameter {parameter!r}. It has: {', '.join(properties)}.")
    return lambda arguments: shell_effects(arguments[parameter])


def _is_number(schema: Any) -> bool:
    kinds = [each.get("type") for each in schema.get("anyOf", [schema])] if isinstance(schema, dict) else []
    return "string" not in kinds and ("integer" in kinds or "number" in kinds)


def _number_reader(numbers: list[str]) -> Callable[[Arguments], Arguments]:
    """Frameworks take "017" for 17, so both must name one resource."""

    def read(arguments: Arguments) -> Arguments:
        for key in numbers:
            if isinstance(text := arguments.get(key), str):
                with suppress(ValueError):
                    arguments = arguments | {key: int(text) if text.isdigit() else float(text)}
        return arguments

    return read
