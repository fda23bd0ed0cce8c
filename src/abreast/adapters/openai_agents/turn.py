"""One turn of an OpenAI agent, from the model's response or a resumed run to its last result."""

import asyncio
import copy
import inspect
import json
import math
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from abreast.adapters.batch import Batch, Entry, Fate
from abreast.adapters.catalog import Described
from abreast.adapters.gate import Gate
from abreast.adapters.versions import framework
from abreast.core.calls import Arguments, Call

with framework("openai-agents"):
    import agents
    from agents import Agent, FunctionTool, RunContextWrapper, ToolGuardrailFunctionOutput
    from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function

MAX_PAUSED_CALLS = 10_000
"""How many paused calls are remembered, so that on resuming a rejection skips what depends on it."""

_ALLOW = ToolGuardrailFunctionOutput.allow()


class GuardedTurn:
    """Gates calls with tool guardrails, which run outside a tool's timeout and may answer in its place.

    The SDK starts a task for each call, in order, and the task reaches our first hook without suspending. So once a
    call has come, an earlier one that has not is paused or rejected.
    """

    def __init__(self, gate: Gate, paused: OrderedDict[tuple[str, str], Batch]) -> None:
        self._gate = gate
        self._paused = paused
        self._tools: dict[str, FunctionTool] = {}
        self._guarded: dict[str, FunctionTool] = {}
        self._batch: Batch | None = None
        self._in_hand: dict[str, Entry] = {}
        self._passed_over = 0
        self._cleared: set[str] = set()
        self._unscreened: set[str] = set()

    def guarded(self, tool: FunctionTool) -> FunctionTool:
        guarded = self._guarded[tool.qualified_name] = copy.copy(tool)
        self._tools[tool.qualified_name] = tool
        before, after = tool.tool_input_guardrails or [], tool.tool_output_guardrails or []
        # The user's guardrails see each call in its proper order, and its whole output.
        screened = [agents.ToolInputGuardrail[Any](self._screened, "abreast")] if before else []
        guarded.tool_input_guardrails = [agents.ToolInputGuardrail(self._admit, "abreast"), *before, *screened]
        ran = [agents.ToolOutputGuardrail[Any](self._ran, "abreast")] if after else []
        guarded.tool_output_guardrails = [*ran, *after, agents.ToolOutputGuardrail(self._fit, "abreast")]
        return set_function_tool_failure_error_function(guarded, partial(self._failed, tool))

    def expect(self, context: RunContextWrapper[Any], items: list[Any]) -> None:
        known = [(name, item) for item in items if (name := _qualified_name(item)) in self._tools]
        entries = [self._entry(item.call_id, name, item.arguments) for name, item in known]
        batch = self._batch = self._gate.open(entries, None)
        may_pause = False
        for name, item in known:
            own = self._tools[name].needs_approval
            may_pause = may_pause or bool(own)
            if not may_pause:
                continue
            self._paused[item.call_id, item.arguments] = batch
            if len(self._paused) > MAX_PAUSED_CALLS:
                self._paused.popitem(last=False)
            guarded = self._guarded[name]
            if guarded.needs_approval is own:
                guarded.needs_approval = partial(self._needs_approval, name)
                if not callable(own):
                    # Or the SDK would ask about any arguments that validation changes, to protect a rule of ours.
                    guarded.on_invoke_tool = partial(guarded.on_invoke_tool)

    async def _needs_approval(self, name: str, context: RunContextWrapper[Any], arguments: Any, call_id: str) -> bool:
        """The only way to keep a call back across a pause is to ask about it too.

        A call that must be skipped is skipped now, unasked, since the run may resume where nobody knows why.
        """
        batch, entry = self._take(context, call_id, name, json.dumps(arguments))
        await self._gate.enter(batch, entry, entry.call, entry.tool)
        own = False if entry.refusal else self._tools[name].needs_approval
        needed = own(context, arguments, call_id) if callable(own) else own
        if entry.hold or (await needed if inspect.isawaitable(needed) else needed):
            self._gate.leave(batch, entry, "paused")
            return True
        self._cleared.add(call_id)
        return False

    async def _admit(self, data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context = data.context
        name, call_id = context.qualified_tool_name, context.tool_call_id
        if self._precedes_approval(context):
            return _ALLOW
        self._resume(call_id, context.tool_arguments)
        entry = self._in_hand.get(call_id)
        if entry is None:
            batch, entry = self._take(context, call_id, name, context.tool_arguments)
            await self._gate.enter(batch, entry, entry.call, entry.tool)
        if entry.refusal:
            return ToolGuardrailFunctionOutput.reject_content(entry.refusal)
        if self._tools[name].is_enabled is not True:
            await _require_enabled(self._tools[name], context, data.agent)
        if self._tools[name].tool_input_guardrails:
            self._unscreened.add(call_id)
        return _ALLOW

    def _precedes_approval(self, context: Any) -> bool:
        """The SDK can be set to run input guardrails an extra time, before it pauses a call."""
        execution = context.run_config and context.run_config.tool_execution
        name, call_id = context.qualified_tool_name, context.tool_call_id
        if not (execution and execution.pre_approval_tool_input_guardrails) or call_id in self._cleared:
            return False
        return bool(self._guarded[name].needs_approval) and context.is_tool_approved(name, call_id) is None

    def _resume(self, call_id: str, arguments: str) -> None:
        """On resuming there is no model response, so take up the batch that paused."""
        before = self._paused.pop((call_id, arguments), None)
        if before and self._batch is None:
            entries = [Entry(replace(e.call), e.tool, None if e.fate == "paused" else e.fate) for e in before.entries]
            self._batch = self._gate.open(entries, None)
            self._paused.update({key: self._batch for key, batch in self._paused.items() if batch is before})

    def _take(self, context: RunContextWrapper[Any], call_id: str, name: str, arguments: str) -> tuple[Batch, Entry]:
        batch = self._batch = self._batch or self._gate.open([], None)
        entry = batch.announce(call_id) or batch.append(self._entry(call_id, name, arguments))
        entry.announced = True
        for earlier in batch.entries[self._passed_over : entry.call.position]:
            if not earlier.announced:
                rejected = context.is_tool_approved(earlier.call.name, earlier.call.id) is False
                self._gate.leave(batch, earlier, "denied" if rejected else "paused")
        self._passed_over = entry.call.position
        self._in_hand[call_id] = entry
        if task := asyncio.current_task():
            task.add_done_callback(partial(self._task_ended, batch, entry))
        return batch, entry

    def _screened(self, data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        self._unscreened.discard(data.context.tool_call_id)
        return _ALLOW

    async def _failed(self, tool: FunctionTool, context: Any, error: Exception) -> Any:
        if entry := self._in_hand.get(context.tool_call_id):
            entry.failed = True
        return await maybe_invoke_function_tool_failure_error_function(function_tool=tool, context=context, error=error)

    def _ran(self, data: agents.ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        if self._batch and (entry := self._in_hand.get(data.context.tool_call_id)):
            timeout = self._tools[entry.call.name].timeout_seconds or math.inf
            timed_out = entry.started is not None and perf_counter() - entry.started >= timeout
            self._gate.leave(self._batch, entry, "interrupted" if timed_out else "ok")
        return _ALLOW

    def _fit(self, data: agents.ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        self._ran(data)
        if _may_be_final(data.agent, data.context):
            return _ALLOW
        entry, text = self._in_hand.get(data.context.tool_call_id), _text_of(data.context.tool_call, data.output)
        cut = self._gate.fit(self._batch, entry, text) if self._batch and entry and text else None
        return ToolGuardrailFunctionOutput.reject_content(cut) if cut else _ALLOW

    def _task_ended(self, batch: Batch, entry: Entry, task: asyncio.Task[Any]) -> None:
        if entry.fate:
            return
        fate: Fate = "missing"  # An agent used as a tool has paused.
        if task.cancelled():
            fate = "interrupted"
        elif task.exception():
            fate = "error"
        elif entry.call.id in self._unscreened:
            fate = "denied"
        self._gate.leave(batch, entry, fate)

    def _entry(self, call_id: str, name: str, arguments: str) -> Entry:
        tool = self._gate.catalog.find(name, self._tools[name], describe)
        return Entry(Call(call_id, name, parse_arguments(arguments)), tool)


async def _require_enabled(tool: FunctionTool, context: RunContextWrapper[Any], agent: Agent[Any]) -> None:
    """The SDK checks this again before a call runs, but only for the agent's own tool objects, and ours are copies."""
    enabled = tool.is_enabled(context, agent) if callable(tool.is_enabled) else tool.is_enabled
    if not (await enabled if inspect.isawaitable(enabled) else enabled):
        raise agents.ModelBehaviorError(f"Tool {tool.name} is currently disabled for agent {agent.name}.")


def _may_be_final(agent: Agent[Any], context: Any) -> bool:
    """Whether the result may become the run's output, which is for the program and must stay whole."""
    behavior = agent.tool_use_behavior
    if isinstance(behavior, dict):
        return not {context.tool_name, context.qualified_tool_name}.isdisjoint(behavior["stop_at_tool_names"])
    return behavior != "run_llm_again"


def describe(tool: FunctionTool) -> Described:
    annotations = tool.mcp_annotations
    hint = annotations.read_only_hint if annotations else None
    return Described(tool.params_json_schema, getattr(tool, "__wrapped__", None), hint)


def _qualified_name(item: Any) -> str:
    return f"{item.namespace}.{item.name}" if item.namespace and item.namespace != item.name else str(item.name)


def parse_arguments(arguments: str) -> Arguments:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return {}


def _text_of(call: Any, output: Any) -> str:
    """What the model would read. Empty if there are images or files, which a cut could not keep."""
    if isinstance(output, str):
        return output
    sent = agents.ItemHelpers.tool_call_output_item(call, output)["output"]
    if isinstance(sent, str):
        return sent
    parts: list[Any] = list(sent)
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else ""
