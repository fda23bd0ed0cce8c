"""For pydantic-ai: `Agent(..., capabilities=[Abreast(effects={...})])`."""

import copy
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Unpack

from abreast.adapters.batch import Batch, Entry, Fate
from abreast.adapters.catalog import Declaration, Described
from abreast.adapters.gate import Gate, Offer, Options
from abreast.adapters.timeline import Timeline
from abreast.adapters.versions import framework
from abreast.core.calls import Call

with framework("pydantic-ai"):
    from pydantic_ai import (
        AbstractToolset,
        BinaryContent,
        CallToolsNode,
        FunctionToolset,
        RunContext,
        Tool,
        ToolApproved,
        ToolCallPart,
        ToolDefinition,
        ToolDenied,
        ToolReturn,
        ToolReturnPart,
        WrapperToolset,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import (
        ApprovalRequired,
        CallDeferred,
        ModelRetry,
        SkipToolExecution,
        SkipToolValidation,
        ToolFailed,
    )
    from pydantic_ai.toolsets import ToolsetTool

__all__ = ["Abreast", "Timeline"]

_EXECUTING: ContextVar[tuple[Gate, Batch, Entry] | None] = ContextVar("abreast.executing", default=None)
_OUTCOMES: dict[str, Fate] = {"success": "ok", "denied": "denied", "interrupted": "interrupted", "skipped": "skipped"}
_KINDS: dict[str, Fate] = {"unapproved": "paused", "external": "missing"}


class _Step:
    """The calls of one model response. They run in waves, around output tools and approvals, and each is a batch.

    pydantic-ai validates a whole wave before it runs any of it, so the calls that have just passed validation are
    exactly those to expect.
    """

    def __init__(self, calls: list[ToolCallPart], fates: dict[str, Fate]) -> None:
        self.calls = calls
        self.names = {call.tool_call_id: call.tool_name for call in calls}
        self.fates = fates
        self.validated: set[str] = set()
        self.batch: Batch | None = None

    def announce(self, gate: Gate, ctx: RunContext[Any], call_id: str) -> tuple[Batch, Entry] | None:
        if call_id in self.validated:
            self.batch = self._next_wave(gate, ctx)
        entry = self.batch.announce(call_id) if self.batch else None
        return (self.batch, entry) if self.batch and entry else None

    def _next_wave(self, gate: Gate, ctx: RunContext[Any]) -> Batch:
        tools = (ctx.tool_manager.tools if ctx.tool_manager else None) or {}
        earlier = {entry.call.id: entry for entry in self.batch.entries} if self.batch else {}
        entries = []
        for call in self.calls:
            id, native = call.tool_call_id, tools.get(call.tool_name)
            kind = native.tool_def.kind if native else "output"
            tool = None if kind == "output" else gate.catalog.find(call.tool_name, native, _describe)
            entry = Entry(Call(id, call.tool_name), tool)
            if id not in self.validated:
                entry.call.arguments = call.args_as_dict()
                entry.fate = self.fates.get(id) or _KINDS.get(kind, "ok")
                if (before := earlier.get(id)) and (before.announced or before.fate == "paused"):
                    # A handler has either denied a paused call or left it pending, and does not say which.
                    entry.fate = "missing" if before.fate in ("paused", None) else before.fate
                    entry.lingers, self.fates[id] = before.lingers, entry.fate or "missing"
            entries.append(entry)
        self.validated = set()
        return gate.open(entries, ctx.conversation_id)


class Abreast(AbstractCapability[Any]):
    """Runs each turn's calls as concurrently as their effects allow, with the outcome of running them in order."""

    def __init__(self, effects: Mapping[str, Declaration] | None = None, **options: Unpack[Options]) -> None:
        self._gate = Gate(effects, options)
        self._toolset = FunctionToolset[Any]([self._native(offer) for offer in self._gate.offers], id="abreast")
        self._step = _Step([], {})

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_instructions(self) -> str | None:
        return self._gate.guided(None)

    def get_toolset(self) -> AbstractToolset[Any]:
        return self._toolset

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Gated(toolset, self._gate)

    async def for_run(self, ctx: RunContext[Any]) -> Abreast:
        return copy.copy(self)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self._step = _Step(node.model_response.tool_calls, _fates_on_resume(ctx, node.tool_call_results or {}))
        return node

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        step, id = self._step, call.tool_call_id
        if step.names.get(id) != call.tool_name:  # A tool has made this call.
            return await handler(args)
        if tool_def.kind == "function" or ctx.tool_call_approved:
            step.validated.add(id)
        try:
            return await handler(args)
        except SkipToolValidation:
            raise
        except Exception as error:
            step.validated.discard(id)
            step.fates[id] = _fate_of(error.__cause__ if _is_deferral(error.__cause__) else error)
            raise

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        """Sees every way in which a call can end. The wait itself is in `_Gated`, where the arguments are final."""
        gate, id = self._gate, call.tool_call_id
        if self._step.names.get(id, call.tool_name) != call.tool_name:
            # The model reaches a loaded capability's tools through one tool, which passes the call on under its id.
            return await handler(args)
        batch, entry = self._step.announce(gate, ctx, id) or gate.open_alone(
            Call(id, call.tool_name), ctx.conversation_id
        )
        if entry.tool:
            entry.call.arguments = args
        _EXECUTING.set((gate, batch, entry))
        try:
            value = await handler(args)
        except BaseException as error:
            gate.leave(batch, entry, _fate_of(error))
            raise
        gate.leave(batch, entry, "ok")
        # What a tool asks of another is for code to use, and must stay whole.
        return self._fitted(batch, entry, value) if batch is self._step.batch else value

    def _fitted(self, batch: Batch, entry: Entry, value: Any) -> Any:
        if isinstance(value, str):
            return self._gate.fit(batch, entry, value) or value
        if isinstance(value, ToolReturn):
            fitted = self._fitted(batch, entry, value.return_value)
            return value if fitted is value.return_value else replace(value, return_value=fitted)
        part = ToolReturnPart(entry.call.name, value, entry.call.id)
        cut = self._gate.fit(batch, entry, part.model_response_str())
        return value if cut is None else [cut, *part.files] if part.files else cut

    def _native(self, offer: Offer) -> Tool[Any]:
        async def run(**arguments: Any) -> Any:
            result = await self._gate.run(offer.name, arguments)
            if result.status != "ok":
                raise ToolFailed(result.text)
            files = [BinaryContent(file.data, media_type=file.media_type) for file in result.files]
            return [result.text, *files] if files else result.text

        return Tool.from_schema(run, offer.name, offer.description, offer.parameters)


@dataclass
class _Gated(WrapperToolset[Any]):
    gate: Gate

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        self.gate.catalog.check(tools, _describe, _hidden(self.wrapped, tools))
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        gate, batch, entry = _EXECUTING.get() or (None, None, None)
        if gate is not self.gate or not (batch and entry) or entry.call.id != ctx.tool_call_id:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if not entry.arrived:  # Another capability may try a call again.
            call = Call(entry.call.id, name, _by_parameter(tool_args, tool))
            await gate.enter(batch, entry, call, gate.catalog.find(name, tool, _describe))
        if entry.hold:
            raise ApprovalRequired({"abreast": "It depends on an earlier call that needs approval."})
        if entry.refusal:
            raise ToolFailed(entry.refusal)
        try:
            entry.failed = False
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        except Exception as error:
            entry.failed = True
            if isinstance(error, ModelRetry) and isinstance(error.__context__, TimeoutError):
                gate.leave(batch, entry, "interrupted")
            if isinstance(error, ToolFailed | ModelRetry):
                error.message = gate.fit(batch, entry, error.message) or error.message
            raise


def _hidden(toolset: AbstractToolset[Any], offered: Mapping[str, ToolsetTool[Any]]) -> Iterator[str]:
    """The function tools that are not on offer for now, under their own name or any other."""
    leaves: list[AbstractToolset[Any]] = []
    toolset.apply(leaves.append)
    shown = {id(_source(tool)) for tool in offered.values()}
    for leaf in leaves:
        if isinstance(leaf, FunctionToolset):
            yield from (name for name, tool in leaf.tools.items() if id(tool.function_schema) not in shown)


def _source(tool: Any) -> Any:
    """The schema of the function behind a tool, if there is one."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def _by_parameter(arguments: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """A function whose only parameter is a model is offered that model's fields, and a mapping names those."""
    if len(arguments) != 1 or not getattr(_source(tool), "single_arg_name", None):
        return arguments
    (value,) = arguments.values()
    names = tool.tool_def.parameters_json_schema.get("properties", ())
    return {
        name: value.get(name) if isinstance(value, dict) else getattr(value, name, None) for name in names
    } | arguments


def _describe(tool: ToolsetTool[Any]) -> Described:
    definition = tool.tool_def
    hint = definition.annotations.read_only if definition.annotations else None
    return Described(definition.parameters_json_schema, getattr(_source(tool), "function", None), hint)


def _is_deferral(error: BaseException | None) -> bool:
    return isinstance(error, ApprovalRequired | CallDeferred)


def _fate_of(error: BaseException | None) -> Fate:
    if isinstance(error, ApprovalRequired):
        return "paused"
    if isinstance(error, CallDeferred):
        return "missing"
    if isinstance(error, SkipToolExecution):
        return "denied" if isinstance(error.result, ToolDenied) else "ok"
    return "error" if isinstance(error, Exception) else "interrupted"


def _fates_on_resume(ctx: RunContext[Any], answers: Mapping[str, Any]) -> dict[str, Fate]:
    """How the calls that will not run now have ended: before the pause, or by the answer that they were given."""
    fates: dict[str, Fate] = {}
    for message in reversed(ctx.messages if answers else ()):
        if message.kind == "response":
            break
        returns = [part for part in message.parts if isinstance(part, ToolReturnPart)]
        fates |= {part.tool_call_id: _OUTCOMES.get(part.outcome, "error") for part in returns}
    for id, answer in answers.items():
        if isinstance(answer, ToolDenied):
            fates[id] = "denied"
        elif isinstance(answer, Exception):
            fates[id] = "error"
        elif not isinstance(answer, ToolApproved):
            fates.setdefault(id, "ok")
    return fates
