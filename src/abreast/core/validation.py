"""Schemas from type hints, and the check of a call's arguments against either kind of schema."""

import contextlib
import inspect
import json
from annotationlib import Format
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Annotated, Any, NamedTuple, get_origin, get_type_hints

lazy import docstring_parser
lazy import jsonschema_rs
lazy from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
lazy from pydantic.fields import FieldInfo
lazy from pydantic.json_schema import GenerateJsonSchema
lazy from pydantic_core import PydanticUndefined

from abreast.core.calls import Arguments
from abreast.core.errors import DeclarationError, ToolError

Validator = Callable[[Arguments], Arguments]
"""Returns the keyword arguments for the tool's function, or raises `ToolError`."""

_MOST_COMPLAINTS = 8
_FRAMEWORKS = ("pydantic_ai", "agents", "langchain_core", "langgraph", "strands")
_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime", "RunnableConfig", "BaseStore")


class Signature(NamedTuple):
    description: str
    schema: dict[str, Any]
    validate: Validator
    contexts: list[str]
    """The parameters that an agent framework fills in. The model never sees them."""


def _invalid(complaints: list[tuple[Any, str]]) -> ToolError:
    lines = [f"{'.'.join(map(str, where)) or 'arguments'}: {what[:300]}" for where, what in complaints]
    return ToolError("; ".join(lines))


def schema_validator(tool: str, schema: dict[str, Any]) -> Validator:
    """Compiled on first use, since a catalogue may hold thousands of tools that are never called."""
    compiled = cache(partial(compile_schema, tool, schema))

    def validate(arguments: Arguments) -> Arguments:
        if compiled().is_valid(arguments):
            return arguments
        errors = islice(compiled().iter_errors(arguments), _MOST_COMPLAINTS)
        raise _invalid([(error.instance_path, error.message) for error in errors])

    return validate


def compile_schema(tool: str, schema: dict[str, Any]) -> Any:
    def refuse(uri: str) -> Any:
        raise ValueError("remote references are never fetched")

    try:
        return jsonschema_rs.validator_for(schema, retriever=refuse)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise DeclarationError(f"Tool {tool!r} has a broken schema: {str(error).splitlines()[0]}") from None


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A hint may name what does not exist yet, such as the class whose body is running."""
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())


def describe(tool: str, function: Callable[..., Any], skip_first: bool) -> Signature:
    """A function's description, JSON Schema and validator, from its signature and docstring."""

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if not inspect.isroutine(inner):
        inner = type(inner).__call__
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    notes = {param.arg_name: param.description for param in docstring.params if param.description}
    parameters = parameters_of(function)[skip_first:]
    takes_rest = any(p.kind is p.VAR_KEYWORD for p in parameters)
    # What a partial has bound, such as a key or a user's id, is not the model's to see or to change.
    bound = function.keywords.keys() if isinstance(function, partial) else frozenset[str]()
    parameters = [p for p in parameters if p.kind is not p.VAR_KEYWORD and p.name not in bound]
    for p in parameters:
        if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL):
            raise DeclarationError(f"Tool {tool!r}: a model passes arguments by name, which {p.name!r} forbids.")
    try:
        hints = _hints(inner, parameters)
        contexts = [p.name for p in parameters if _is_context(hints[p.name])]
        parameters = [p for p in parameters if p.name not in contexts]
        # Fields are numbered and aliased, because a parameter may have a name that pydantic keeps for itself.
        names = {f"field_{number}": p.name for number, p in enumerate(parameters)}
        fields: dict[str, Any] = {}
        for field, p in zip(names, parameters, strict=True):
            hint, default = hints[p.name], ... if p.default is p.empty else p.default
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], PydanticUndefined
            if p.name in notes:
                hint = Annotated[hint, Field(description=notes[p.name])]
            hint = Annotated[hint, Field(alias=p.name)]
            fields[field] = hint if default is ... or default is PydanticUndefined else (hint, default)
        config = ConfigDict(extra="allow" if takes_rest else "forbid", coerce_numbers_to_str=True)
        model = create_model(tool, __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except (PydanticUserError, NameError) as error:
        raise DeclarationError(f"Tool {tool!r} has a type hint with no schema: {str(error).splitlines()[0]}") from None
    schema.pop("title", None)
    validator = model.__pydantic_validator__

    def check_as_json(arguments: Arguments, error: ValidationError) -> Any:
        """Strict types take a date or an enum from its spelling only in JSON, which is what a model writes."""
        with contextlib.suppress(TypeError, ValueError):
            return validator.validate_json(json.dumps(arguments))
        raise _invalid([(e["loc"], e["msg"]) for e in error.errors()[:_MOST_COMPLAINTS]]) from None

    def validate(arguments: Arguments) -> Arguments:
        try:
            valid = validator.validate_python(arguments)
        except ValidationError as error:
            valid = check_as_json(arguments, error)
        values = {names[field]: value for field, value in valid.__dict__.items()}
        if not takes_rest:
            return values
        if taken := bound & arguments.keys():
            raise _invalid([([name], "Extra inputs are not permitted") for name in sorted(taken)])
        return values | dict(valid.__pydantic_extra__)

    return Signature((docstring.description or "").strip(), schema, validate, contexts)


def _is_context(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        hint = hint.__origin__
    kind = get_origin(hint) or hint
    return getattr(kind, "__name__", "") in _CONTEXTS and kind.__module__.partition(".")[0] in _FRAMEWORKS


def _hints(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Only the parameters' hints are resolved: the return type may be one that is imported just for checking."""

    def holder() -> None: ...

    holder.__annotations__ = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    module = getattr(inspect.unwrap(function), "__globals__", {})
    # A postponed annotation may name a type that is local to a function or class whose body is still running.
    nearby: dict[str, Any] = {}
    owners = getattr(function, "__qualname__", "")
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module and owners.startswith(frame.f_code.co_qualname + "."):
            nearby = dict(frame.f_locals) | nearby
    return get_type_hints(holder, module, nearby, include_extras=True)
