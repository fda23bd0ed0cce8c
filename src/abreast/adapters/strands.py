"""For Strands: `Agent(..., plugins=[Abreast(effects={...})])`."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from abreast.adapters.batch import Batch, Entry, Fate
from abreast.adapters.catalog import Declaration, Described
from abreast.adapters.gate import Gate, Offer, Options
from abreast.adapters.timeline import Timeline
from abreast.adapters.versions import framework
from abreast.core.calls import Call, File, Image
from abreast.core.tools import Tool
from abreast.dispatch.admission import skipped

with framework("strands"):
    from strands import Agent
    from strands.hooks import AfterToolCallEvent, AfterToolsEvent, BeforeToolCallEvent, BeforeToolsEvent
    from strands.middleware import ExecuteToolContext, ExecuteToolStage, InvokeModelContext, InvokeModelStage
    from strands.plugins import Plugin
    from strands.tools.tools import InvalidToolUseNameException, PythonAgentTool, validate_tool_use
    from strands.types._events import ToolInterruptEvent
    from strands.types.events import ToolResultEvent
    from strands.types.tools import AgentTool, ToolSpec, ToolUse

__all__ = ["Abreast", "Timeline"]


class Abreast(Plugin):
    """Runs each turn's calls as concurrently as their effects allow, with the outcome of running them in order.

    Agents that share one instance also order their calls with each other's.
    """

    name = "abreast"

    def __init__(self, effects: Mapping[str, Declaration] | None = None, **options: Unpack[Options]) -> None:
        self._gate = Gate(effects, options)
        super().__init__()

    def init_agent(self, agent: Agent) -> None:
        agent.tool_registry.process_tools([self._native(offer) for offer in self._gate.offers])
        turns = _Turns(self._gate)
        agent.add_middleware(InvokeModelStage.Input, self._guided)
        agent.add_middleware(ExecuteToolStage, turns.execute)
        agent.hooks.add_callback(BeforeToolsEvent, turns.open)
        agent.hooks.add_callback(BeforeToolCallEvent, turns.announce, order=-math.inf)
        agent.hooks.add_callback(AfterToolCallEvent, turns.finish, order=math.inf)
        agent.hooks.add_callback(AfterToolsEvent, turns.close, order=-math.inf)

    def _guided(self, context: InvokeModelContext) -> InvokeModelContext:
        self._gate.catalog.check(_tools_of(context.agent), _describe)
        prompt = context.system_prompt
        if not self._gate.guidance:
            return context
        if isinstance(prompt, list):
            return context.replace(system_prompt=[*prompt, {"text": self._gate.guidance}])
        return context.replace(system_prompt=self._gate.guided(prompt))

    def _native(self, offer: Offer) -> AgentTool:
        async def run(use: ToolUse, /, **invocation_state: Any) -> Any:
            result = await self._gate.run(offer.name, use["input"])
            content = [{"text": result.text}, *map(_block_of, result.files)]
            status = "success" if result.status == "ok" else "error"
            return {"toolUseId": use["toolUseId"], "status": status, "content": content}

        spec: ToolSpec = {
            "name": offer.name,
            "description": offer.description,
            "inputSchema": {"json": offer.parameters},
        }
        return PythonAgentTool(offer.name, spec, run)


@dataclass(slots=True)
class _InHand:
    batch: Batch
    entry: Entry
    agent: Any


class _Turns:
    """One agent's turns. A task handles one call at a time, and is done with it once it ends or takes up another."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._batch: Batch | None = None
        self._in_hand: dict[object, _InHand] = {}

    def open(self, event: BeforeToolsEvent) -> None:
        tools, fates = _tools_of(event.agent), _fates_before_pause(event.agent)
        entries = []
        for use in (block["toolUse"] for block in event.message["content"] if "toolUse" in block):
            fate = fates.get(use["toolUseId"]) if _is_well_named(use) else "error"
            entries.append(Entry(_call_of(use), self._find(tools.get(use["name"])), fate))
        self._batch = self._gate.open(entries, event.agent.session_id)

    def close(self, event: AfterToolsEvent) -> None:
        self._batch = None
        self._put_down(asyncio.current_task())

    def announce(self, event: BeforeToolCallEvent[Any]) -> None:
        task, call_id = asyncio.current_task(), event.tool_use["toolUseId"]
        if (held := self._in_hand.get(task)) and held.entry.call.id == call_id:
            return  # A hook has asked for another try.
        self._put_down(task)
        batch = self._batch
        entry = batch.announce(call_id) if batch else None
        if task and batch and entry:
            self._in_hand[task] = _InHand(batch, entry, event.agent)
            task.add_done_callback(self._put_down)

    async def execute(
        self, context: ExecuteToolContext, next_fn: Callable[[ExecuteToolContext], AsyncGenerator[Any]]
    ) -> AsyncGenerator[Any]:
        held, use = self._in_hand.get(asyncio.current_task()), context.tool_use
        if held and not held.entry.arrived:
            await self._gate.enter(held.batch, held.entry, _call_of(use), self._find(context.tool))
            if context.cancel_signal.is_set() and not held.entry.refusal:
                held.entry.refusal = skipped("the agent was cancelled while it waited").text
                self._gate.leave(held.batch, held.entry, "skipped")
        if held and held.entry.hold:
            # An interrupt that asks nothing: the call gets no result, so it runs when the agent resumes.
            yield ToolInterruptEvent(use, [])
        elif held and held.entry.refusal:
            content: Any = [{"text": held.entry.refusal}]
            yield ToolResultEvent({"toolUseId": use["toolUseId"], "status": "error", "content": content})
        else:
            async for event in next_fn(context):
                yield event

    def finish(self, event: AfterToolCallEvent[Any]) -> None:
        task = asyncio.current_task()
        held = self._in_hand.get(task)
        if not (task and held):
            return
        held.entry.failed = event.result["status"] != "success"
        if event.retry:
            return
        del self._in_hand[task]
        task.remove_done_callback(self._put_down)
        self._gate.leave(held.batch, held.entry, "denied" if event.cancel_message else "ok")
        blocks = event.result["content"]
        texts = [b["text"] if "text" in b else json.dumps(b["json"], default=str) for b in blocks if _is_text(b)]
        if cut := self._gate.fit(held.batch, held.entry, "\n".join(texts)):
            event.result = {**event.result, "content": [{"text": cut}, *(b for b in blocks if not _is_text(b))]}

    def _put_down(self, task: asyncio.Task[Any] | None) -> None:
        """The call has no result: it was interrupted, sent to the background or cancelled."""
        if held := self._in_hand.pop(task, None):
            fate: Fate = "paused" if _is_pausing(held.agent) else "missing"
            self._gate.leave(held.batch, held.entry, "interrupted" if task and task.cancelled() else fate)

    def _find(self, tool: AgentTool | None) -> Tool | None:
        return self._gate.catalog.find(tool.tool_name, tool, _describe) if tool else None


def _call_of(use: ToolUse) -> Call:
    return Call(use["toolUseId"], use["name"], use["input"] if isinstance(use["input"], dict) else {})


def _tools_of(agent: Any) -> dict[str, AgentTool]:
    return {**agent.tool_registry.registry, **agent.tool_registry.dynamic_tools}


def _describe(tool: AgentTool) -> Described:
    spec: Any = tool.tool_spec
    schema = spec["inputSchema"].get("json", spec["inputSchema"])
    return Described(schema, getattr(tool, "__wrapped__", None), spec.get("annotations", {}).get("readOnlyHint"))


def _is_well_named(use: ToolUse) -> bool:
    try:
        validate_tool_use(use)
    except InvalidToolUseNameException:
        return False
    return True


def _is_text(block: Any) -> bool:
    return "text" in block or "json" in block


def _block_of(file: File) -> dict[str, Any]:
    about = {"format": file.media_type.partition("/")[2], "source": {"bytes": file.data}}
    return {"image": about} if isinstance(file, Image) else {"document": about | {"name": "document"}}


# Strands has no public view of a pause in progress. These two read the state that its sessions save.
def _is_pausing(agent: Any) -> bool:
    return any(interrupt.response is None for interrupt in agent._interrupt_state.interrupts.values())


def _fates_before_pause(agent: Any) -> dict[str, Fate]:
    state = agent._interrupt_state
    pending = state.pending_tool_execution if state.activated else None
    results = pending.completed_tool_results if pending else ()
    return {result["toolUseId"]: "ok" if result["status"] == "success" else "error" for result in results}
