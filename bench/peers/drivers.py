"""How each runtime is set up. A driver takes (url, setting, stream) and gives `start`, which makes a conversation.

Settings: `default`; `safe`, the runtime's documented way to keep order; `abreast`, its adapter; `hook`, a hook
around each call that does nothing, which is the least that any adapter could cost. Turn limits are
lifted and each runtime keeps one HTTP client. All else is as it comes.
"""

import asyncio
import json
import os
import time
from functools import partial
from pathlib import Path

from bench.peers import tools
from bench.peers.tools import EFFECTS, TOOLS, WRITERS, schema

PROMPT = "Go."
MAX_TURNS = 100_000
dispatch_cpu: list[float] = []
"""Seconds inside each `Dispatcher.run`."""


def _client(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key="scripted")


def dispatcher():
    from abreast import Dispatcher, tool

    return Dispatcher([tool(function, **EFFECTS.get(function.__name__, {})) for function in TOOLS])


def abreast(url, setting, stream):
    """Your own loop: the OpenAI SDK and a dispatcher."""
    client, runner = _client(url), dispatcher()
    ask = partial(client.chat.completions.create, model="scripted", tools=runner.schemas("openai-chat"), stream=stream)

    async def converse():
        messages = [{"role": "user", "content": PROMPT}]
        while True:
            response = await ask(messages=messages)
            before = time.process_time()
            turn = await runner.run(response)
            messages += turn.messages
            dispatch_cpu.append(time.process_time() - before)
            if not turn.results:
                return

    return lambda: converse


def bare_sdk(url, setting, stream):
    """The floor: the same loop, awaiting each call in turn with no checks."""
    offered = [{"type": "function", "function": schema(function)} for function in TOOLS]
    ask = partial(_client(url).chat.completions.create, model="scripted", tools=offered)

    async def converse():
        messages = [{"role": "user", "content": PROMPT}]
        while (message := (await ask(messages=messages)).choices[0].message).tool_calls:
            messages.append(message.to_dict())
            for call in message.tool_calls:
                text = await getattr(tools, call.function.name)(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": text})

    return lambda: converse


def pydantic_ai(url, setting, stream):
    from pydantic_ai import Agent, Tool, UsageLimits
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Idle(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            return await handler(args)

    capabilities = [Idle()] if setting == "hook" else []
    if setting == "abreast":
        from abreast.adapters.pydantic_ai import Abreast

        capabilities = [Abreast(effects=EFFECTS)]
    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=_client(url))),
        tools=[Tool(function, sequential=setting == "safe" and function in WRITERS) for function in TOOLS],
        capabilities=capabilities,
    )

    async def listen(context, events):
        await _drain(events)

    options = {"usage_limits": UsageLimits(request_limit=None), "event_stream_handler": listen if stream else None}
    return lambda: partial(agent.run, PROMPT, **options)


def openai_agents(url, setting, stream):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
    from agents.run_config import ToolExecutionConfig

    model = OpenAIChatCompletionsModel("scripted", _client(url))
    idle = {}
    if setting == "hook":
        from agents import ToolGuardrailFunctionOutput, ToolInputGuardrail, ToolOutputGuardrail

        def allow(data):
            return ToolGuardrailFunctionOutput.allow()

        idle = {
            "tool_input_guardrails": [ToolInputGuardrail(allow)],
            "tool_output_guardrails": [ToolOutputGuardrail(allow)],
        }
    agent = Agent("bench", model=model, tools=[function_tool(function, **idle) for function in TOOLS])
    if setting == "abreast":
        from abreast.adapters.openai_agents import Abreast

        agent = Abreast(effects=EFFECTS).wrap(agent)
    execution = ToolExecutionConfig(max_function_tool_concurrency=1) if setting == "safe" else None
    options = {"max_turns": MAX_TURNS, "run_config": RunConfig(tracing_disabled=True, tool_execution=execution)}
    if stream:
        return lambda: lambda: _drain(Runner.run_streamed(agent, PROMPT, **options).stream_events())
    return lambda: partial(Runner.run, agent, PROMPT, **options)


def langchain(url, setting, stream):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_openai import ChatOpenAI

    @wrap_tool_call
    async def idle(request, handler):
        return await handler(request)

    middleware = [idle] if setting == "hook" else []
    if setting == "abreast":
        from abreast.adapters.langchain import Abreast

        middleware = [Abreast(effects=EFFECTS)]
    agent = create_agent(ChatOpenAI(model="scripted", base_url=url, api_key="scripted"), TOOLS, middleware=middleware)
    state = {"messages": [("user", PROMPT)]}
    config = {"recursion_limit": MAX_TURNS} | ({"max_concurrency": 1} if setting == "safe" else {})
    if stream:
        return lambda: lambda: _drain(agent.astream(state, config, stream_mode="messages"))
    return lambda: partial(agent.ainvoke, state, config)


def strands(url, setting, stream):
    from strands import Agent, tool
    from strands.middleware import ExecuteToolStage
    from strands.models.openai import OpenAIModel
    from strands.tools.executors import SequentialToolExecutor

    model = OpenAIModel(client=_client(url), model_id="scripted", stream=stream)
    offered = [tool(function) for function in TOOLS]

    async def idle(context, next_fn):
        async for event in next_fn(context):
            yield event

    def start():
        options = {"tool_executor": SequentialToolExecutor()} if setting == "safe" else {}
        if setting == "abreast":
            from abreast.adapters.strands import Abreast

            options = {"plugins": [Abreast(effects=EFFECTS)]}
        agent = Agent(model, tools=offered, callback_handler=None, **options)
        if setting == "hook":
            agent.add_middleware(ExecuteToolStage, idle)
        return partial(agent.invoke_async, PROMPT)

    return start


def hermes(url, setting, stream):
    """Hermes keeps order by default, and chooses for itself whether to stream. `safe` drops its pause between calls."""
    model = {"default": "scripted", "provider": "custom", "base_url": url, "context_length": 100_000_000}
    security = {"allow_lazy_installs": False, "tirith_enabled": False}
    Path(os.environ["HERMES_HOME"], "config.yaml").write_text(json.dumps({"model": model, "security": security}))
    from run_agent import AIAgent
    from tools.registry import registry

    tools.blocking = True
    for function in TOOLS:
        registry.register(function.__name__, "bench", schema(function), partial(_run_blocking, function), override=True)

    def start():
        agent = AIAgent(
            base_url=url,
            api_key="scripted",
            provider="custom",
            model="scripted",
            enabled_toolsets=["bench"],
            max_iterations=MAX_TURNS,
            quiet_mode=True,
            skip_context_files=True,
            skip_memory=True,
            **({"tool_delay": 0} if setting == "safe" else {}),
        )
        return partial(asyncio.to_thread, agent.run_conversation, PROMPT)

    return start


def _run_blocking(function, arguments, **context):
    """With `tools.blocking` set, a tool never suspends, so one step finishes it."""
    try:
        next(function(**arguments).__await__())
    except StopIteration as finished:
        return finished.value


async def _drain(events):
    async for _ in events:
        pass
