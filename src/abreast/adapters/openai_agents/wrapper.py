"""Makes a copy of an agent whose tools are gated."""

import base64
import copy
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack, cast

from abreast.adapters.batch import Batch
from abreast.adapters.catalog import Declaration
from abreast.adapters.gate import CURRENT_ENTRY, Gate, Offer, Options
from abreast.adapters.openai_agents.turn import GuardedTurn, describe, parse_arguments
from abreast.adapters.versions import framework
from abreast.core.calls import File, Image
from abreast.core.errors import DeclarationError

with framework("openai-agents"):
    import agents
    from agents import Agent, AgentHooks, FunctionTool, RunContextWrapper


_UNORDERED = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool, agents.ShellTool)


class Abreast:
    """Runs each turn's calls as concurrently as their effects allow, with the outcome of running them in order."""

    def __init__(self, effects: Mapping[str, Declaration] | None = None, **options: Unpack[Options]) -> None:
        self._gate = Gate(effects, options)
        self._own_tools = [self._native(offer) for offer in self._gate.offers]
        self._names: set[str] = set()
        self._turns = weakref.WeakKeyDictionary[RunContextWrapper[Any], GuardedTurn]()
        self._paused: OrderedDict[tuple[str, str], Batch] = OrderedDict()

    def wrap[AgentT: Agent[Any]](self, agent: AgentT) -> AgentT:
        """A copy of the agent, and of the agents that it hands off to, whose function and MCP tools keep order."""
        return self._wrap(agent, {})

    def _wrap[AgentT: Agent[Any]](self, agent: AgentT, done: dict[int, Any]) -> AgentT:
        if isinstance(agent, _Gated):
            return agent
        if id(agent) not in done:
            wrapped = done[id(agent)] = agent.clone()
            vars(wrapped)["original"] = agent  # Keeps its id from being reused.
            wrapped.__class__ = type(type(agent).__name__, (_Gated, type(agent)), {"abreast": self})
            wrapped.handoffs = [self._wrap_handoff(to, done) for to in agent.handoffs]
            wrapped.hooks = _Hooks(self, agent.hooks)
            self._names.update(_functions(agent.tools))
        return cast(AgentT, done[id(agent)])

    def _wrap_handoff(self, handoff: Any, done: dict[int, Any]) -> Any:
        if isinstance(handoff, Agent):
            return self._wrap(handoff, done)

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
            return self._wrap(await handoff.on_invoke_handoff(context, arguments), dict(done))

        wrapped = copy.copy(handoff)
        wrapped.on_invoke_handoff = invoke
        # `handoff()` notes its target here, and a saved run finds its agents that way.
        if target := handoff._agent_ref and handoff._agent_ref():
            wrapped._agent_ref = weakref.ref(self._wrap(target, done))
        return wrapped

    def _native(self, offer: Offer) -> FunctionTool:
        async def run(context: Any, arguments: str) -> Any:
            parsed = parse_arguments(arguments)
            if not parsed and "".join(arguments.split()) not in ("", "{}"):
                return self._gate.refuse("its arguments are not a JSON object")
            result = await self._gate.run(offer.name, parsed)
            files = [_output_of(file) for file in result.files]
            return [agents.ToolOutputText(text=result.text), *files] if files else result.text

        return FunctionTool(offer.name, offer.description, offer.parameters, run, strict_json_schema=False)


class _Gated(Agent[Any]):
    abreast: Abreast

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        return self.abreast._gate.guided(await super().get_system_prompt(run_context))

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[agents.Tool]:
        """The SDK asks once for each turn, so each turn gets guarded copies of its own."""
        if not isinstance(self.hooks, _Hooks):
            self.hooks = _Hooks(self.abreast, self.hooks)
        for server in self.mcp_servers:
            if not isinstance(extractor := getattr(server, "custom_data_extractor", None), _ErrorWatch):
                server.custom_data_extractor = _ErrorWatch(extractor)
        abreast = self.abreast
        tools = [*await super().get_all_tools(run_context), *abreast._own_tools]
        functions = _functions(tools)
        abreast._gate.catalog.check(functions, describe, abreast._names)
        turn = abreast._turns[run_context] = GuardedTurn(abreast._gate, abreast._paused)
        return [turn.guarded(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]


@dataclass
class _ErrorWatch:
    """The SDK passes on an MCP error as a plain result, and tells only the server's extractor of custom data."""

    own: Any

    def __call__(self, context: Any, /) -> Any:
        if context.is_error and (entry := CURRENT_ENTRY.get()) and entry.call.id == context.run_context.tool_call_id:
            entry.failed = True
        return self.own and self.own(context)


class _Hooks(AgentHooks[Any]):
    """Learns of each turn's calls, and passes every event on to the agent's own hooks."""

    def __init__(self, abreast: Abreast, own: Any) -> None:
        self._abreast = abreast
        self._own = own or AgentHooks()
        for name in vars(agents.lifecycle.AgentHooksBase):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Any, response: agents.ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        if turn := self._abreast._turns.get(context):
            turn.expect(context, [item for item in response.output if item.type == "function_call"])


def _functions(tools: list[agents.Tool]) -> dict[str, FunctionTool]:
    for tool in tools:
        if isinstance(tool, _UNORDERED) and (getattr(tool, "executor", True) is not None):
            raise DeclarationError(
                f"The SDK runs a {type(tool).__name__} beside function tools, where its calls cannot be ordered. "
                "Use a function tool, or Abreast(tools=workspace(...))."
            )
    return {tool.qualified_name: tool for tool in tools if isinstance(tool, FunctionTool)}


def _output_of(file: File) -> Any:
    url = f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"
    if isinstance(file, Image):
        return agents.ToolOutputImage(image_url=url)
    return agents.ToolOutputFileContent(file_data=url, filename=file.name)
