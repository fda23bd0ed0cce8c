"""`Tool` and `@tool`: a function, its schema and its effects."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import WRAPPER_ASSIGNMENTS, partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack, overload, runtime_checkable

from abreast.core.calls import Arguments, Ask, Call, Output
from abreast.core.declarations import EffectsOf, Resources, checked, declare
from abreast.core.effects import Effects
from abreast.core.errors import DeclarationError
from abreast.core.validation import describe, parameters_of, schema_validator

# With these, `inspect` takes a tool for its function, so frameworks see whether it is async.
_LIKE_A_FUNCTION = (*WRAPPER_ASSIGNMENTS, "__code__", "__defaults__", "__kwdefaults__", "__globals__")
Connector = Callable[[list[Call]], Awaitable[Sequence[Output]]]


class Options(TypedDict, total=False):
    read_only: bool
    reads: Resources | None
    writes: Resources | None
    effects: EffectsOf | None
    permission: Callable[[Arguments], Ask | None] | None
    timeout: float | None
    max_concurrency: int | None
    retries: int | None


class Tool:
    """A function that a model may call, described by a JSON Schema. It is called with keyword arguments.

    Args:
        read_only: It may read anything, and writes nothing.
        reads: A resource template, several, or a function of the arguments.
        writes: Likewise. A tool that declares no effects at all is a barrier.
        effects: In place of those three, a function from the dict of arguments to `Effects`.
        permission: Says, just before a call runs, why it needs approval, or None if it does not.
        timeout: Seconds, in place of the dispatcher's. `math.inf` for a tool that times itself.
        max_concurrency: The most calls that run at once, across all turns.
        retries: Further tries after an exception or a timeout, in place of the dispatcher's. Only reads are retried.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any],
        function: Callable[..., Any],
        *,
        read_only: bool = False,
        reads: Resources | None = None,
        writes: Resources | None = None,
        effects: EffectsOf | None = None,
        permission: Callable[[Arguments], Ask | None] | None = None,
        timeout: float | None = None,
        max_concurrency: int | None = None,
        retries: int | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DeclarationError(f"A tool needs a name, not {name!r}.")
        if not callable(function):
            raise DeclarationError(f"Tool {name!r} needs a function, not {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError(f"Tool {name!r} is a generator. Return its result instead.")
        if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
            raise DeclarationError(f"Tool {name!r}: parameters must be the JSON Schema of an object.")
        if effects and (read_only or reads is not None or writes is not None):
            raise DeclarationError(f"Tool {name!r}: effects= replaces read_only=, reads= and writes=.")
        if retries and not (effects or read_only or (reads is not None and writes is None)):
            raise DeclarationError(f"Tool {name!r} may have side effects, and only reads are retried.")
        check_positive(f"Tool {name!r}", timeout=timeout, max_concurrency=max_concurrency)
        self.name = name
        self.description = description
        self.parameters: dict[str, Any] = {"type": "object", "properties": {}} | parameters
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.read_only = read_only
        self.reads = reads
        self.writes = writes
        self.permission = permission
        self.timeout = timeout
        self.max_concurrency = max_concurrency
        self.pool: Hashable = name
        """Tools with the same pool share one `max_concurrency`."""
        self.connector: Connector | None = None
        """Sends several calls in one request. A batch whose tools all have the same connector goes through it."""
        self.retries = retries
        self.may_write = writes is not None or effects is not None
        """Whether a call can be a known side effect, for when its arguments are too broken to tell."""
        self.notices: Callable[[str | None], Sequence[str]] | None = None
        """Gives, once, the news for a conversation that goes out with its next results, such as a job's end."""
        self.validate = schema_validator(name, self.parameters)
        properties = self.parameters["properties"]
        self.defaults = {k: v["default"] for k, v in properties.items() if isinstance(v, dict) and "default" in v}
        is_open = not self.parameters.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf"))
        names = None if is_open else properties
        self._effects = (
            checked(effects) if effects else declare(name, names, read_only=read_only, reads=reads, writes=writes)
        )

    def effects(self, arguments: Arguments) -> Effects:
        """The effects of a call with these arguments, which are best validated first."""
        return self._effects(self.defaults | arguments if self.defaults else arguments)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


class FunctionTool[**P, R](Tool):
    """What `@tool` makes. It can still be called, and on a class it binds as a method does."""

    def __init__(
        self, function: Callable[P, R], name: str | None, description: str | None, **options: Unpack[Options]
    ) -> None:
        self._binds_to_class = isinstance(function, classmethod)
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        name = name or getattr(function.func if isinstance(function, partial) else function, "__name__", "")
        first = next((p.name for p in parameters_of(function)), "") if inspect.isfunction(function) else ""
        in_class = function.__qualname__.rpartition(".")[0].rpartition(".")[2].isidentifier() if first else False
        self.unbound = self._binds_to_class or first == "self" or (first == "cls" and in_class)
        docstring, parameters, validate, self.contexts = describe(name, function, skip_first=self.unbound)
        super().__init__(name, docstring if description is None else description, parameters, function, **options)
        self.validate = validate
        self.defaults = {}
        update_wrapper(self, function, assigned=_LIKE_A_FUNCTION, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result

    if not TYPE_CHECKING:  # A checker would let any attribute pass.

        def __getattr__(self, name: str) -> Any:
            """`update_wrapper` copies only `__annotate__`, which annotations that were set by hand do not have."""
            return self.function.__annotations__ if name == "__annotations__" else self.__getattribute__(name)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool[..., R]:
        if self._binds_to_class:
            instance = owner
        return self if instance is None or not self.unbound else self.bound_to(instance)

    def bound_to(self, instance: object) -> FunctionTool[..., R]:
        bound = copy.copy(self)
        bound.unbound = False
        bound.function = MethodType(self.function, instance)
        update_wrapper(bound, bound.function, assigned=_LIKE_A_FUNCTION, updated=())
        return bound


@overload
def tool[**P, R](
    function: Callable[P, R], /, *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> FunctionTool[P, R]: ...
@overload
def tool[**P, R](
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool[**P, R](
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Any:
    """Make a tool of a function or method, from its type hints and docstring. The options are those of `Tool`."""
    if function is None:
        return lambda function: FunctionTool(function, name, description, **options)
    if not (callable(function) or isinstance(function, classmethod)):
        raise DeclarationError(f"@tool takes its options by name, as in @tool(reads={function!r}).")
    return FunctionTool(function, name, description, **options)


@runtime_checkable
class ToolSource(Protocol):
    """Tools that may change while a program runs, such as those of MCP servers."""

    def current_tools(self) -> Sequence[Tool]:
        """The first call may block. Later ones are quick, and return the same object until something changes."""


ToolLike = Tool | ToolSource | Callable[..., Any] | Iterable["ToolLike"]


def check_positive(owner: str, **settings: float | None) -> None:
    for setting, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise DeclarationError(f"{owner}: {setting} must be a number above 0, not {value!r}.")
