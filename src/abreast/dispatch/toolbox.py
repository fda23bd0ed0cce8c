"""A dispatcher's tools: finding one by name, and choosing which the model is shown."""

import copy
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import MethodType

from abreast import wire
from abreast.core.errors import DeclarationError, did_you_mean
from abreast.core.tools import FunctionTool, Tool, ToolLike, ToolSource, tool
from abreast.dispatch.bridge import TOOL_CALL, TOOL_SEARCH, call_tool, search_tool
from abreast.dispatch.guidance import described
from abreast.wire.reply import FormatName
lazy from abreast.dispatch.search import ToolIndex

SCHEMA_SHARE = 0.1
"""Once schemas would take more than this share of the context, tools are deferred."""
MAX_OFFERED = 120
"""OpenAI refuses more than 128 tools, and a few places are kept for our own."""
_CHARACTERS_PER_TOKEN = 4
_MOST_NAMES_LISTED = 30


def flatten(tools: ToolLike) -> Iterator[Tool | ToolSource]:
    if isinstance(tools, MethodType) and isinstance(tools.__func__, FunctionTool):  # @classmethod above @tool
        tools = tools.__func__.bound_to(tools.__self__)
    if isinstance(tools, FunctionTool) and tools.unbound:
        raise DeclarationError(f"Tool {tools.name!r} is a method. Pass it from an instance, as instance.{tools.name}.")
    if isinstance(tools, FunctionTool) and tools.contexts:
        remedy = "Give the tool to that framework, with an adapter."
        raise DeclarationError(f"Tool {tools.name!r} takes a framework's context as {tools.contexts[0]!r}. {remedy}")
    if isinstance(tools, Tool | ToolSource):
        yield tools
    elif callable(tools):
        yield tool(tools)
    elif isinstance(tools, Iterable) and not isinstance(tools, str | bytes | dict):
        for item in tools:
            yield from flatten(item)
    else:
        raise DeclarationError(f"Expected a tool, a function or a list of them, not {tools!r:.80}.")


class Toolbox:
    def __init__(
        self,
        listed: Sequence[Tool | ToolSource],
        deferred: Sequence[Tool | ToolSource],
        *,
        reader: Tool,
        max_batch: int,
        context_window: int,
        chains: bool | None,
    ) -> None:
        self._listed = [item for item in listed if not any(item is other for other in deferred)]
        self._has_deferred = bool(deferred)
        self._own = {t.name: t for t in (reader, search_tool(self.search), call_tool(max_batch))}
        everything = [*self._listed, *map(self._clear_of_own_names, deferred)]
        self._sources = [item for item in everything if not isinstance(item, Tool)]
        self._fixed: dict[str, Tool] = {}
        for item in everything:
            if isinstance(item, Tool):
                if item.name in self._own:
                    raise DeclarationError(f"The tool name {item.name!r} is built in. Give your tool another.")
                if self._fixed.setdefault(item.name, item) is not item:
                    raise DeclarationError(f"Two tools are named {item.name!r}. Rename one with @tool(name=...).")
        self._reader = reader
        self._room = SCHEMA_SHARE * context_window * _CHARACTERS_PER_TOKEN
        self._chains = chains
        self._lock = threading.Lock()
        self._seen: list[Sequence[Tool]] = []
        self._all = self._fixed
        self._offered: list[Tool] | None = None
        self._index: ToolIndex | None = None
        self._names: dict[FormatName, wire.Names] = {}
        self.notifiers = [t.notices for t in self._fixed.values() if t.notices]

    def _clear_of_own_names(self, item: Tool | ToolSource) -> Tool | ToolSource:
        """A deferred catalogue is often somebody else's, so a clash with a built-in name is no reason to refuse it."""
        if isinstance(item, Tool) and item.name in self._own:
            item = copy.copy(item)
            item.name = item.pool = f"deferred_{item.name}"
        return item

    @property
    def loaded(self) -> bool:
        """Whether `tools` is sure not to block."""
        return len(self._seen) == len(self._sources)

    @property
    def tools(self) -> dict[str, Tool]:
        """The user's tools as they are now, deferred ones too."""
        if self._sources:
            current = [source.current_tools() for source in self._sources]
            with self._lock:
                if not self.loaded or any(now is not then for now, then in zip(current, self._seen, strict=True)):
                    self._all = {t.name: t for tools in current for t in tools} | self._fixed
                    self._seen, self._index, self._names = current, None, {}
        return self._all

    def without_sources(self) -> Toolbox:
        """A view that never waits for a server."""
        view = copy.copy(self)
        view._sources, view._seen, view._all, view._names = [], [], self._fixed, {}
        return view

    def find(self, name: str) -> Tool | None:
        return self._fixed.get(name) or self._own.get(name) or self.tools.get(name)

    def names(self, format: FormatName) -> wire.Names:
        tools = self.tools
        if (names := self._names.get(format)) is None:
            names = self._names[format] = wire.Names(format, [*tools, *self._own])
        return names

    def search(self, query: str, limit: int) -> list[Tool]:
        tools = self.tools
        with self._lock:
            if self._index is None:
                self._index = ToolIndex(tools.values())
            return self._index.search(query, limit)

    def explain_unknown(self, name: str) -> str:
        tools = self.tools
        if len(tools) > _MOST_NAMES_LISTED:
            others = f" Look for one with {TOOL_SEARCH}." if self._own[TOOL_SEARCH] in self.offered else ""
        else:
            others = f" The tools are: {', '.join(tools) or 'none'}."
        return f"there is no tool named {name[:200]!r}.{did_you_mean(name, tools) or others}"

    def specifications(self) -> list[tuple[str, str, dict[str, object]]]:
        return [(t.name, t.description if t.name in self._own else described(t), t.parameters) for t in self.offered]

    @property
    def offered(self) -> list[Tool]:
        """What the model is shown. It is chosen once, so that the prompt stays the same as servers change."""
        if self._offered is None:
            self._offered = self._choose()
        return self._offered

    def _choose(self) -> list[Tool]:
        tools = self.tools
        fixed = list({item.name: item for item in self._listed if isinstance(item, Tool)}.values())
        sources = [item for item in self._listed if not isinstance(item, Tool)]
        served = [t for source in sources for t in source.current_tools() if t.name not in self._fixed]
        shown = fixed + served
        if len(_fitting(shown, self._room)) < len(shown):
            shown = fixed if _fitting(fixed, self._room) == fixed else _fitting(fixed, self._room / 2)
        if self._sources or self._has_deferred or len(shown) < len(tools):
            return [*shown, self._own[TOOL_SEARCH], self._own[TOOL_CALL], self._reader]
        lookups = sum(t.writes is None and (t.read_only or t.reads is not None) for t in shown)
        if self._chains or (self._chains is None and lookups > 1):
            return [*shown, self._own[TOOL_CALL], self._reader]
        return [*shown, self._reader] if shown else []


def _fitting(tools: list[Tool], room: float) -> list[Tool]:
    """As many of the first tools as fit in this many characters."""
    for count, item in enumerate(tools):
        room -= len(item.name) + len(item.description) + len(json.dumps(item.parameters, default=str))
        if room < 0 or count == MAX_OFFERED:
            return tools[:count]
    return tools
