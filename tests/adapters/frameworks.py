"""The four real frameworks behind one small interface, each talking to the scripted model."""

import asyncio
import uuid
from dataclasses import dataclass, field

import agents
import pydantic_ai
import strands
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from openai import AsyncOpenAI
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from strands.hooks import BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.tools.executors import SequentialToolExecutor

from abreast.adapters import langchain, openai_agents
from abreast.adapters import pydantic_ai as pydantic_adapter
from abreast.adapters import strands as strands_adapter


@dataclass
class Setup:
    url: str
    tools: list
    options: dict | None
    """For `Abreast`. None leaves the adapter out."""
    ask: tuple = ()
    """Tools that need the framework's own approval."""
    pool: int | None = None
    """The framework's own limit on calls at once."""
    stream: bool = False
    pauses: list = field(default_factory=list)
    """The names of the tools asked about, at each pause."""

    def client(self):
        return AsyncOpenAI(base_url=self.url, api_key="k", max_retries=0)

    def adapters(self, module):
        return [] if self.options is None else [module.Abreast(**self.options)]


# Each of these builds one agent, and gives `run(prompt, decide)`. `decide(tool name)` answers an approval.


class ErrorsAsResults(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        return f"Error: {error}"


def pydantic(setup):
    agent = pydantic_ai.Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(openai_client=setup.client())),
        instructions="Be brief.",
        tools=[pydantic_ai.Tool(f, requires_approval=f.__name__ in setup.ask) for f in setup.tools],
        capabilities=[ErrorsAsResults(), *setup.adapters(pydantic_adapter)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        max_tool_concurrency=setup.pool,
        retries=100,
    )

    async def listen(context, events):
        async for _ in events:
            pass

    async def run(prompt="go", decide=None):
        options = {"event_stream_handler": listen if setup.stream else None}
        result = await agent.run(prompt, **options)
        while isinstance(result.output, pydantic_ai.DeferredToolRequests):
            asked = result.output.approvals
            setup.pauses.append([call.tool_name for call in asked])
            answers = pydantic_ai.DeferredToolResults(approvals={c.tool_call_id: decide(c.tool_name) for c in asked})
            result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers, **options)

    return run


def openai(setup):
    tools = [agents.function_tool(f, needs_approval=f.__name__ in setup.ask) for f in setup.tools]
    model = agents.OpenAIChatCompletionsModel("m", setup.client())
    agent = agents.Agent("a", instructions="Be brief.", model=model, tools=tools)
    for adapter in setup.adapters(openai_agents):
        agent = adapter.wrap(agent)
    config = agents.RunConfig(
        tool_execution=agents.ToolExecutionConfig(max_function_tool_concurrency=setup.pool),
        tool_not_found_behavior="return_error_to_model",
    )

    async def step(given):
        if not setup.stream:
            return await agents.Runner.run(agent, given, run_config=config)
        result = agents.Runner.run_streamed(agent, given, run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    async def run(prompt="go", decide=None):
        result = await step(prompt)
        while result.interruptions:
            state = await agents.RunState.from_json(agent, result.to_state().to_json())
            setup.pauses.append([item.name for item in result.interruptions])
            for item in state.get_interruptions():
                (state.approve if decide(item.name) else state.reject)(item)
            result = await step(state)

    return run


def langchain_agent(setup, interrupt_mode="per_call", blocking=False):
    middleware = [*setup.adapters(langchain), ToolErrorMiddleware(lambda error, request: f"Error: {error}")]
    if setup.ask:
        middleware.append(HumanInTheLoopMiddleware(dict.fromkeys(setup.ask, True), interrupt_mode=interrupt_mode))
    model = ChatOpenAI(model="m", base_url=setup.url, api_key="k", streaming=setup.stream)
    graph = create_agent(
        model, setup.tools, system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver()
    )
    return graph_runner(setup, graph, blocking)


def graph_runner(setup, graph, blocking):
    def answer(question, decide):
        if "action_requests" in question:
            return {"decisions": [answer(each, decide) for each in question["action_requests"]]}
        setup.pauses[-1].append(question["name"])
        return {"type": "approve" if decide(question["name"]) else "reject"}

    async def run(prompt="go", decide=None):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "max_concurrency": setup.pool}
        given = {"messages": [("user", prompt)]}
        while True:
            state = await (asyncio.to_thread(graph.invoke, given, config) if blocking else graph.ainvoke(given, config))
            if not state.get("__interrupt__"):
                return
            setup.pauses.append([])
            given = Command(resume={each.id: answer(each.value, decide) for each in state["__interrupt__"]})

    return run


def langchain_sync(setup):
    return langchain_agent(setup, "batched", blocking=True)


def tool_node(setup):
    (adapter,) = setup.adapters(langchain)
    node = adapter.tool_node(setup.tools, handle_tool_errors=True)
    model = ChatOpenAI(model="m", base_url=setup.url, api_key="k", streaming=setup.stream)
    model = model.bind_tools(list(node.tools_by_name.values()))
    system = ("system", f"Be brief.\n\n{adapter.guidance}".strip())
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke([system, *state["messages"]])]})
    graph.add_node("tools", node).add_edge(START, "model").add_edge("tools", "model")
    return graph_runner(setup, graph.add_conditional_edges("model", tools_condition).compile(), blocking=True)


def strands_agent(setup):
    model = OpenAIModel(client=setup.client(), model_id="m", stream=setup.stream)
    tools, plugins = [strands.tool(f) for f in setup.tools], setup.adapters(strands_adapter)

    def approve(event: BeforeToolCallEvent):
        if event.tool_use["name"] in setup.ask and event.interrupt("approve", reason=event.tool_use["name"]) != "yes":
            event.cancel_tool = "Rejected."

    async def run(prompt="go", decide=None):
        # An agent holds one conversation, so concurrent runs share the plugin.
        agent = strands.Agent(
            model,
            system_prompt="Be brief.",
            tools=tools,
            plugins=plugins,
            callback_handler=None,
            tool_executor=SequentialToolExecutor() if setup.pool else None,
        )
        agent.add_hook(approve)
        result = await agent.invoke_async(prompt)
        while result.stop_reason == "interrupt":
            setup.pauses.append([each.reason for each in result.interrupts])
            answers = [
                {"interruptId": i.id, "response": "yes" if decide(i.reason) else "no"} for i in result.interrupts
            ]
            result = await agent.invoke_async([{"interruptResponse": answer} for answer in answers])

    return run


FOUR = [pydantic, openai, langchain_agent, strands_agent]
PAUSING = [*FOUR, langchain_sync]
ALL = [*PAUSING, tool_node]
