"""What only one framework has: its own hooks, timeouts, retries, handoffs and ways not to run a call."""

import asyncio
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_origin

import agents
import pydantic
import pydantic_ai
import pytest
import strands
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, RetryPolicy, Send
from mcp import StdioServerParameters, stdio_client
from openai import AsyncOpenAI
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.tools.executors import SequentialToolExecutor
from strands.tools.mcp import MCPClient

from abreast import Budget, Dispatcher, Image, tool
from abreast.adapters import batch, langchain, openai_agents, versions
from abreast.adapters import pydantic_ai as pydantic_adapter
from abreast.adapters import strands as strands_adapter
from abreast.adapters.timeline import Timeline
from abreast.core.errors import DeclarationError, MissingExtraError
from abreast.testing import ScriptedModel
from tests.adapters import frameworks
from tests.adapters.conftest import use
from tests.adapters.frameworks import ErrorsAsResults
from tests.adapters.test_conformance import EFFECTS, Rows, edit, read, with_review

HINTING = [sys.executable, str(Path(__file__).with_name("hinting_server.py"))]
HINTED = [use("look"), use("look"), use("touch"), use("look")]


def scripted(*turns):
    return ScriptedModel([*turns, "Done."])


def results(model):
    return [result.text for result in model.requests[-1].results]


def waits(timeline):
    return [bar.note[:11] for bar in timeline.turns[0]]


async def slow(key: str) -> str:
    """Never end."""
    await asyncio.sleep(1000)


SLOW = EFFECTS | {"slow": {"writes": "rows/{key}"}}


def pydantic_agent(model, tools, *capabilities, effects=EFFECTS, **options):
    return pydantic_ai.Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(base_url=model.url, api_key="k")),
        tools=tools,
        capabilities=[*capabilities, pydantic_adapter.Abreast(effects)],
        **options,
    )


class TestPydanticAI:
    async def test_a_handler_approves_inline(self):
        look, append, _ = Rows().tools()
        handler = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
        with scripted([edit("a", "A", 5), read("a")]) as model:
            await pydantic_agent(model, [look, pydantic_ai.Tool(append, requires_approval=True)], handler).run("go")
        assert sorted(results(model)) == ["<A>", "appended"]

    async def test_what_depends_on_an_external_call_is_skipped(self):
        def append(key: str, text: str, ms: int) -> str:
            raise pydantic_ai.CallDeferred

        with scripted([edit("a", "A"), read("a"), read("b")]) as model, Timeline() as timeline:
            agent = pydantic_agent(
                model, [Rows().tools()[0], append], output_type=[str, pydantic_ai.DeferredToolRequests]
            )
            output = (await agent.run("go")).output
        assert (len(output.calls), output.approvals) == (1, [])
        assert [bar.status for bar in timeline.turns[0]] == ["missing", "skipped", "ok"]

    async def test_nothing_races_a_write_that_timed_out(self):
        with scripted([use("slow", key="a"), read("a"), read("b")]) as model:
            await pydantic_agent(model, [*Rows().tools(), pydantic_ai.Tool(slow, timeout=0.01)], effects=SLOW).run("go")
        assert "may still be running" in results(model)[1]
        assert results(model)[2] == "<>"

    async def test_effects_follow_rewritten_arguments(self):
        class OneRow(AbstractCapability):
            async def before_tool_execute(self, ctx, *, call, tool_def, args):
                return args | {"key": "one"}

        rows = Rows()
        with scripted([edit("a", "A", 20), edit("b", "B")]) as model:
            await pydantic_agent(model, rows.tools(), OneRow()).run("go")
        assert rows == {"one": "AB"}

    async def test_a_single_model_parameter_is_named_by_its_fields(self):
        class Change(pydantic.BaseModel):
            key: str

        def change(change: Change) -> str:
            return "changed"

        with scripted([use("change", key=key) for key in "aba"]) as model, Timeline() as timeline:
            await pydantic_agent(model, [change], effects={"change": {"writes": "rows/{key}"}}).run("go")
        assert waits(timeline) == ["", "", "waits for 0"]

    async def test_calls_around_an_output_tool(self):
        rows = Rows()
        with ScriptedModel([[edit("a", "A", 5), use("final_result", response=7), edit("a", "B")]]) as model:
            assert (await pydantic_agent(model, rows.tools(), output_type=int).run("go")).output == 7
        assert rows == {"a": "AB"}

    async def test_an_agent_inside_a_tool_does_not_wait_for_that_tool(self):
        async def delegate(key: str) -> str:
            return (await agent.run("inner")).output

        rows = Rows()
        with ScriptedModel([use("delegate", key="a"), edit("a", "A"), "Inner.", "Done."]) as model:
            effects = EFFECTS | {"delegate": {"writes": "rows/{key}"}}
            agent = pydantic_agent(model, [*rows.tools(), delegate], effects=effects)
            await asyncio.wait_for(agent.run("go"), 20)
        assert rows == {"a": "A"}

    async def test_read_only_hints(self):
        def look() -> str:
            return "seen"

        hinted = pydantic_ai.Tool(look, annotations=pydantic_ai.ToolAnnotations(read_only=True))
        with scripted(HINTED) as model, Timeline() as timeline:
            await pydantic_agent(model, [hinted, pydantic_ai.Tool(look, name="touch")], effects={}).run("go")
        assert waits(timeline) == ["", "", "waits for 1", "waits for 2"]

    async def test_calls_that_skip_validation_keep_their_order(self):
        class Trusting(AbstractCapability):
            async def before_tool_validate(self, ctx, *, call, tool_def, args):
                raise pydantic_ai.exceptions.SkipToolValidation(call.args_as_dict())

        rows = Rows()
        with scripted([edit("a", "A", 20), edit("a", "B"), use("dump")]) as model:
            await pydantic_agent(model, rows.tools(), Trusting()).run("go")
        assert results(model)[2] == "[('a', 'AB')]"

    async def test_a_call_that_a_tool_makes_does_not_disturb_the_turn(self):
        async def relay(ctx: pydantic_ai.RunContext) -> str:
            return await ctx.tool_manager.handle_call(pydantic_ai.ToolCallPart("read", {"key": "a"}))

        tools = [*Rows().tools(), pydantic_ai.Tool(relay, sequential=True)]
        with scripted([use("relay"), edit("a", "A", 20), use("dump")]) as model:
            await pydantic_agent(model, tools).run("go")
        assert results(model) == ["<>", "appended", "[('a', 'A')]"]

    async def test_tools_behind_a_gate_tool(self):
        """That is how the model reaches tools whose descriptions are not the operator's, such as an MCP server's."""

        def reply(request):
            gate = next(name for name in request.tools if name.startswith("call_"))
            calls = [edit("a", "A", 20), edit("b", "!"), edit("a", "B"), edit("b", "C"), read("a")]
            return "Done." if request.turn else [use(gate, tool_name=c.name, args_json=c.source) for c in calls]

        def untrusted(ctx, definitions):
            return [replace(definition, description_authority="none") for definition in definitions]

        toolset = pydantic_ai.FunctionToolset(Rows().tools(), id="rows").prepared(untrusted)
        with ScriptedModel(reply) as model, Timeline() as timeline:
            await pydantic_agent(model, [], ErrorsAsResults(), toolsets=[toolset]).run("go")
        assert "<AB>" in results(model)[4]
        assert [bar.status for bar in timeline.turns[0]] == ["ok", "error", "ok", "skipped", "ok"]

    async def test_a_mapping_may_name_a_hidden_tool_but_not_a_renamed_one(self):
        toolset = pydantic_ai.FunctionToolset(Rows().tools())
        with scripted() as model:
            await pydantic_agent(model, [], toolsets=[toolset.filtered(lambda ctx, tool: False)]).run("go")
            with pytest.raises(DeclarationError, match="rows_append"):
                await pydantic_agent(model, [], toolsets=[toolset.prefixed("rows")]).run("go")

    async def test_a_long_failure_is_cut(self):
        def build() -> str:
            raise pydantic_ai.ModelRetry("error\n" * 100_000)

        with scripted(use("build")) as model:
            await pydantic_agent(model, [build], effects={}).run("go")
        assert len(results(model)[0]) < 2 * Budget().per_result

    async def test_a_permission_check_is_never_ignored(self):
        @tool(permission=lambda arguments: None)
        def risky() -> str:
            return "ran"

        with scripted([use("risky")]) as model, pytest.raises(DeclarationError, match=r"Abreast\(tools="):
            await pydantic_agent(model, [risky], effects={}).run("go")


def chat(model):
    return ChatOpenAI(model="m", base_url=model.url, api_key="k")


GO = {"messages": "go"}
THREAD = {"configurable": {"thread_id": "t"}}


class TestLangChain:
    @pytest.fixture
    def impatient(self, monkeypatch):
        monkeypatch.setattr(batch, "PATIENCE_SECONDS", 0.05)

    def test_a_call_that_earlier_middleware_answers(self, impatient):
        @wrap_tool_call
        def refuse_edits(request, handler):
            call = request.tool_call
            return ToolMessage("No.", tool_call_id=call["id"]) if call["name"] == "append" else handler(request)

        with scripted([edit("a", "A"), read("a"), read("b")]) as model:
            create_agent(chat(model), Rows().tools(), middleware=[refuse_edits, langchain.Abreast(EFFECTS)]).invoke(GO)
        assert "has not run yet" in results(model)[1]
        assert results(model)[2] == "<>"

    @pytest.mark.parametrize("threads", [1, 3])
    def test_a_pool_that_runs_calls_backwards(self, impatient, threads, monkeypatch):
        if threads == 3:
            monkeypatch.setattr(batch, "PATIENCE_SECONDS", 20)
        rows, adapter, pending = Rows(), langchain.Abreast(EFFECTS), []

        def collect(request, handler):
            pending.append((request, handler))
            return ToolMessage("", tool_call_id=request.tool_call["id"])

        calls = [
            {"id": str(n), "name": c.name, "args": c.arguments}
            for n, c in enumerate([edit("a", "A"), read("a"), read("b")])
        ]
        graph = StateGraph(MessagesState).add_node("tools", ToolNode(rows.tools(), wrap_tool_call=collect))
        graph.add_edge(START, "tools").compile().invoke(
            {"messages": [AIMessage("", tool_calls=calls)]}, {"max_concurrency": 1}
        )
        with ThreadPoolExecutor(threads) as pool:
            other, dependent, first = (m.content for m in pool.map(lambda p: adapter.wrap_tool_call(*p), pending[::-1]))
        assert (first, other) == ("appended", "<>")
        assert dependent == "<A>" if threads == 3 else "Skipped" in dependent

    @pytest.mark.parametrize("mode", ["per_call", "batched"])
    def test_resuming_with_a_new_adapter_and_a_reviewers_edit(self, mode):
        rows, saver = Rows(), InMemorySaver()

        def agent():
            review = HumanInTheLoopMiddleware(
                {"append": {"allowed_decisions": ["edit"], "when": lambda r: r.tool_call["args"]["text"] == "?"}},
                interrupt_mode=mode,
            )
            return create_agent(
                chat(model), rows.tools(), middleware=[langchain.Abreast(EFFECTS), review], checkpointer=saver
            )

        with scripted([edit("a", "A"), edit("a", "?"), read("b"), use("dump"), read("c")]) as model:
            agent().invoke(GO, THREAD)
            decision = {"type": "edit", "edited_action": {"name": "append", "args": edit("c", "C", 20).arguments}}
            agent().invoke(Command(resume=decision if mode == "per_call" else {"decisions": [decision]}), THREAD)
        assert rows == {"a": "A", "c": "C"}
        assert results(model)[2:] == ["<>", "[('a', 'A'), ('c', 'C')]", "<C>"]

    def test_turns_after_a_resumed_one_overlap_again(self):
        rows, review = Rows(), HumanInTheLoopMiddleware({"dump": True})
        tools = rows.tools(threading.Barrier(2, timeout=20).wait)
        with scripted(use("dump"), [edit("a", "A"), edit("b", "B")]) as model:
            middleware = [langchain.Abreast(EFFECTS), review]
            agent = create_agent(chat(model), tools, middleware=middleware, checkpointer=InMemorySaver())
            (question,) = agent.invoke(GO, THREAD)["__interrupt__"]
            agent.invoke(Command(resume={question.id: {"decisions": [{"type": "approve"}]}}), THREAD)
        assert rows == {"a": "A", "b": "B"}

    @pytest.mark.parametrize("first", [True, False])
    def test_retrying_middleware(self, first):
        failures = {"A", "C"}

        def append(key: str, text: str, ms: int) -> str:
            """Fail once."""
            if text in failures:
                failures.remove(text)
                raise OSError
            return rows.tools()[1](key, text)

        rows, middleware = Rows(), [langchain.Abreast(EFFECTS), ToolRetryMiddleware(initial_delay=0)]
        with scripted([edit("a", "A"), read("a"), edit("b", "B"), edit("b", "C")]) as model:
            tools = [rows.tools()[0], append]
            create_agent(chat(model), tools, middleware=middleware if first else middleware[::-1]).invoke(GO)
        assert rows == ({"a": "A", "b": "BC"} if first else {"b": "BC"})
        assert results(model)[1] == ("<A>" if first else "<>")

    async def test_a_node_that_is_retried_while_one_of_its_calls_still_runs(self):
        again, log = asyncio.Event(), []

        async def step(key: str) -> str:
            """Fail, or stay, the first time."""
            log.append(key)
            if log == ["fail"]:
                raise ConnectionError
            if key == "stay" and not again.is_set():
                await again.wait()
            if log.count("fail") == 2:
                again.set()
            return key

        calls = [{"id": key, "name": "step", "args": {"key": key}} for key in ("fail", "stay")]
        node = langchain.Abreast({"step": {"reads": "rows/{key}"}}).tool_node([step])
        graph = StateGraph(MessagesState).add_node(node, retry_policy=RetryPolicy(0, jitter=False))
        with Timeline() as timeline:
            await graph.add_edge(START, "tools").compile().ainvoke({"messages": [AIMessage("", tool_calls=calls)]})
        assert [[bar.status for bar in bars] for bars in timeline.turns] == [["error", "ok"], ["ok", "ok"]]

    def test_each_call_with_its_own_copy_of_the_message(self):
        """As when LangGraph's `create_react_agent` resumes."""

        def fan_out(state):
            sent = {"__type": "tool_call_with_context", "state": state}
            return [Send("tools", sent | {"tool_call": call}) for call in state["messages"][-1].tool_calls]

        rows = Rows()
        calls = [{"id": t, "name": "append", "args": edit("a", t, ms).arguments} for t, ms in (("A", 200), ("B", 0))]
        graph = StateGraph(MessagesState).add_node(langchain.Abreast(EFFECTS).tool_node(rows.tools()))
        graph = graph.add_conditional_edges(START, fan_out).compile(InMemorySaver(), interrupt_before=["tools"])
        graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD)
        graph.invoke(None, THREAD)
        assert rows == {"a": "AB"}

    def test_a_result_that_is_returned_directly_stays_whole(self):
        report = StructuredTool.from_function(lambda: "x" * 100_000, name="report", description="R", return_direct=True)
        with scripted(use("report")) as model:
            state = create_agent(chat(model), [report], middleware=[langchain.Abreast()]).invoke(GO)
        assert state["messages"][-1].content == "x" * 100_000

    async def test_an_async_tool_node_under_another_key(self):
        class State(pydantic.BaseModel):
            chat: list

        rows, adapter = Rows(), langchain.Abreast(EFFECTS)
        calls = [{"id": t, "name": "append", "args": edit("a", t, ms).arguments} for t, ms in (("A", 20), ("B", 0))]
        graph = StateGraph(State).add_node("tools", adapter.tool_node(rows.tools(), messages_key="chat"))
        await graph.add_edge(START, "tools").compile().ainvoke({"chat": [AIMessage("", tool_calls=calls)]})
        assert rows == {"a": "AB"}

    def test_mcp_hints(self):
        """The metadata has the shape that `langchain.mcp` gives it."""
        hinted = {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}
        tools = [
            StructuredTool.from_function(lambda: "ok", name=name, description=name, metadata=metadata)
            for name, metadata in (("look", hinted), ("touch", None))
        ]
        with scripted(HINTED) as model, Timeline() as timeline:
            create_agent(chat(model), tools, middleware=[langchain.Abreast()]).invoke(GO)
        assert waits(timeline) == ["", "", "waits for 1", "waits for 2"]

    def test_nothing_is_kept_after_a_run(self):
        adapter = langchain.Abreast(EFFECTS)
        with scripted([edit("a", "A"), read("a")]) as model:
            create_agent(chat(model), Rows().tools(), middleware=[adapter], checkpointer=InMemorySaver()).invoke(
                GO, THREAD
            )
        gc.collect()
        assert not adapter._attempts


def openai_agent(model, tools, name="a", **options):
    tools = [t if not callable(t) else agents.function_tool(t) for t in tools]
    client = AsyncOpenAI(base_url=model.url, api_key="k")
    return agents.Agent(name, model=agents.OpenAIResponsesModel("m", client), tools=tools, **options)


class TestOpenAIAgents:
    async def run(self, agent, effects=EFFECTS, **options):
        return await agents.Runner.run(openai_agents.Abreast(effects).wrap(agent), "go", **options)

    async def test_guardrails_hooks_and_error_functions_still_work(self):
        seen, verdict = [], agents.ToolGuardrailFunctionOutput

        @agents.tool_input_guardrail
        def no_x(data):
            return verdict.reject_content("No X.") if "X" in data.context.tool_arguments else verdict.allow()

        @agents.tool_output_guardrail
        def hide(data):
            return verdict.reject_content("Hidden.") if data.output == "appended" else verdict.allow()

        class Hooks(agents.AgentHooks):
            async def on_tool_end(self, context, agent, tool, result):
                seen.append(result)

        look, append, _ = Rows().tools()
        append = agents.function_tool(
            append,
            tool_input_guardrails=[no_x],
            tool_output_guardrails=[hide],
            failure_error_function=lambda context, error: f"Mine: {error}",
        )
        calls = [edit("a", "A"), edit("a", "B"), edit("a", "X"), edit("a", "C"), read("a"), edit("b", "!")]
        with scripted(calls) as model:
            await self.run(openai_agent(model, [look, append], hooks=Hooks()))
        assert [text[:7] for text in results(model)] == ["Hidden.", "Hidden.", "No X.", "Skipped", "<AB>", "Mine: b"]
        assert "<AB>" in seen

    async def test_a_timeout_starts_when_the_call_does_and_nothing_races_it(self):
        async def quick(key: str) -> str:
            return "quick"

        tools = [*Rows().tools(), agents.function_tool(slow, timeout=0.01), agents.function_tool(quick, timeout=0.3)]
        with scripted([edit("b", "B", 400), use("quick", key="b"), use("slow", key="a"), read("a")]) as model:
            await self.run(openai_agent(model, tools), SLOW | {"quick": {"reads": "rows/{key}"}})
        assert results(model)[1] == "quick"
        assert "may still be running" in results(model)[3]

    @pytest.mark.parametrize("early_guardrails", [False, True])
    async def test_a_conditional_approval_asks_only_about_what_depends_on_it(self, early_guardrails):
        async def risky(context, arguments, call_id):
            return arguments["text"] == "?"

        rows = Rows()
        look, append, _ = rows.tools()
        execution = agents.ToolExecutionConfig(pre_approval_tool_input_guardrails=early_guardrails)
        config = agents.RunConfig(tool_execution=execution)
        with scripted([edit("a", "A", 5), edit("b", "?"), read("a"), read("b")]) as model:
            agent = openai_agent(model, [look, agents.function_tool(append, needs_approval=risky)])
            paused = await self.run(agent, run_config=config)
            assert [item.arguments for item in paused.interruptions] == [edit("b", "?").source, read("b").source]
            elsewhere = openai_agents.Abreast(EFFECTS).wrap(agent)
            state = await agents.RunState.from_json(elsewhere, paused.to_state().to_json())
            for item in state.get_interruptions():
                state.approve(item)
            await agents.Runner.run(elsewhere, state, run_config=config)
        assert sorted(results(model)) == ["<?>", "<A>", "appended", "appended"]

    async def test_handoffs_are_wrapped_and_the_original_is_untouched(self):
        rows = Rows()
        with scripted(use("transfer_to_editor"), [edit("a", "A", 20), edit("a", "B")]) as model:
            editor = openai_agent(model, rows.tools(), "editor")
            triage = openai_agent(model, [], handoffs=[editor])
            editor.handoffs.append(triage)
            await self.run(triage)
        assert rows == {"a": "AB"}
        assert (type(editor), editor.hooks, editor.tools[0].tool_input_guardrails) == (agents.Agent, None, None)

    def test_a_tool_that_cannot_be_ordered_is_refused(self):
        agent = agents.Agent("a", tools=[agents.ShellTool(executor=lambda request: "")])
        with pytest.raises(DeclarationError, match="Use a function tool"):
            openai_agents.Abreast().wrap(agent)

    async def test_mcp_hints(self):
        async with MCPServerStdio(
            {"command": HINTING[0], "args": HINTING[1:]}, client_session_timeout_seconds=60
        ) as mcp:
            with scripted(HINTED) as model, Timeline() as timeline:
                await self.run(openai_agent(model, [], mcp_servers=[mcp]), {})
        assert waits(timeline) == ["", "", "waits for 1", "waits for 2"]

    async def test_an_mcp_error_is_a_failure(self):
        settings = {"client_session_timeout_seconds": 60, "custom_data_extractor": lambda context: {"own": True}}
        async with MCPServerStdio({"command": HINTING[0], "args": HINTING[1:]}, **settings) as mcp:
            with scripted([use("fail"), use("touch")]) as model:
                run = await self.run(openai_agent(model, [], mcp_servers=[mcp]), {"fail": {"writes": "rows"}})
        assert "Skipped" in results(model)[1]
        assert run.new_items[2].custom_data == {"own": True}

    async def test_a_handoff_object_is_wrapped_and_survives_saving(self):
        rows = Rows()
        with scripted(use("transfer_to_editor"), [edit("a", "A", 20), edit("a", "B")]) as model:
            look, append, _ = rows.tools()
            editor = openai_agent(model, [look, agents.function_tool(append, needs_approval=True)], "editor")
            triage = openai_agent(model, [], handoffs=[agents.handoff(editor)])
            paused = await self.run(triage)
            elsewhere = openai_agents.Abreast(EFFECTS).wrap(triage)
            state = await agents.RunState.from_json(elsewhere, paused.to_state().to_json())
            for item in state.get_interruptions():
                state.approve(item)
            await agents.Runner.run(elsewhere, state)
        assert rows == {"a": "AB"}

    async def test_nobody_is_asked_about_a_call_that_must_be_skipped(self):
        tools, options = with_review(Rows())
        tools[-1] = agents.function_tool(tools[-1], needs_approval=True)
        with scripted([edit("a", "!"), use("publish", key="a")]) as model:
            assert not (await self.run(openai_agent(model, tools), options["effects"])).interruptions
        assert "Skipped" in results(model)[1]

    async def test_nothing_races_an_agent_that_resumes_inside_a_tool(self):
        rows = Rows()
        look, append = (agents.function_tool(f, needs_approval=True) for f in rows.tools()[:2])
        with scripted([use("editor", input="go"), read("a")], edit("a", "A", 20), "Inner.") as model:
            editor = openai_agent(model, [append], "editor").as_tool("editor", "Edit.")
            paused = await self.run(openai_agent(model, [editor, look]), {"read": EFFECTS["read"]})
            state = paused.to_state()
            for item in paused.interruptions:
                state.approve(item)
            await agents.Runner.run(paused.last_agent, state)
        assert rows == {"a": "A"}
        assert [text[:7] for text in sorted(results(model))] == ["Inner.", "Skipped"]

    @pytest.mark.parametrize("behavior", ["stop_on_first_tool", {"stop_at_tool_names": ["report"]}])
    async def test_a_result_that_is_the_output_stays_whole(self, behavior):
        def report() -> str:
            return "x" * 100_000

        with scripted(use("report")) as model:
            run = await self.run(openai_agent(model, [report], tool_use_behavior=behavior), {})
        assert run.final_output == report()

    async def test_a_handed_tool_returns_an_image(self):
        @tool(read_only=True)
        def draw():
            return Image(b"png")

        with scripted(use("draw")) as model:
            await agents.Runner.run(openai_agents.Abreast(tools=[draw]).wrap(openai_agent(model, [])), "go")
        assert model.requests[-1].results[0].files == 1


def strands_agent(model, tools, effects=EFFECTS):
    chat = OpenAIModel(model_id="m", client_args={"base_url": model.url, "api_key": "k"})
    return strands.Agent(chat, tools=tools, plugins=[strands_adapter.Abreast(effects)], callback_handler=None)


class TestStrands:
    async def test_dependents_wait_through_a_retry(self):
        def mend(event: BeforeToolCallEvent):
            if tries:
                event.tool_use["input"].update({"text": "A"} if "text" in event.tool_use["input"] else {})

        def retry(event: AfterToolCallEvent):
            event.retry = event.result["status"] == "error"
            tries.append(event.retry)

        rows, tries = Rows(), []
        with scripted([edit("a", "!", 5), read("a")]) as model:
            agent = strands_agent(model, [strands.tool(f) for f in rows.tools()])
            agent.add_hook(mend)
            agent.add_hook(retry)
            await agent.invoke_async("go")
        assert (tries, results(model)) == ([True, False, False], ["appended", "<A>"])

    async def test_a_sequential_agent_inside_a_tool_does_not_wait_for_that_tool(self):
        @strands.tool
        async def delegate() -> str:
            """Have another agent edit."""
            return str(await editor.invoke_async("inner"))

        rows, plugin = Rows(), strands_adapter.Abreast(EFFECTS | {"delegate": {"writes": "rows"}})
        with scripted(use("delegate"), [edit("a", "A"), edit("a", "B")], "Inner.") as model:
            chat = OpenAIModel(model_id="m", client_args={"base_url": model.url, "api_key": "k"})
            options = {"tools": [delegate, *map(strands.tool, rows.tools())], "plugins": [plugin]}
            editor = strands.Agent(chat, tool_executor=SequentialToolExecutor(), **options)
            await asyncio.wait_for(strands.Agent(chat, **options).invoke_async("go"), 20)
        assert rows == {"a": "AB"}

    async def test_a_waiting_call_does_not_start_once_the_agent_is_cancelled(self):
        rows = Rows()
        tools = rows.tools(lambda: agent.cancel())
        with scripted([edit("a", "A", 20), edit("a", "B")]) as model:
            agent = strands_agent(model, [strands.tool(f) for f in tools])
            await agent.invoke_async("go")
        assert rows == {"a": "A"}

    async def test_a_tool_that_interrupts_itself(self):
        rows = Rows()

        @strands.tool(context=True)
        def append(key: str, text: str, ms: int, tool_context: strands.ToolContext) -> str:
            """Add to a row."""
            rows[key] = text + tool_context.interrupt("confirm")
            return "appended"

        with scripted([edit("a", "A"), read("a")]) as model:
            agent = strands_agent(model, [strands.tool(rows.tools()[0]), append])
            (question,) = (await agent.invoke_async("go")).interrupts
            await agent.invoke_async([{"interruptResponse": {"interruptId": question.id, "response": "y"}}])
        assert results(model) == ["appended", "<Ay>"]

    def test_mcp_hints(self):
        server = StdioServerParameters(command=HINTING[0], args=HINTING[1:])
        with MCPClient(lambda: stdio_client(server)) as mcp, scripted(HINTED) as model, Timeline() as timeline:
            strands_agent(model, mcp.list_tools_sync(), {})("go")
        assert waits(timeline) == ["", "", "waits for 1", "waits for 2"]


@pytest.mark.parametrize("installed", ["2.84.9", "3.0.0b1"])
def test_an_unsupported_version_names_the_remedy(monkeypatch, installed):
    monkeypatch.setattr(versions, "version", lambda package: installed)
    remedy = r"pip install 'pydantic-ai-slim>=2.85,<3'"
    with pytest.raises(MissingExtraError, match=remedy), versions.framework("pydantic-ai"):
        pytest.fail("The imports ran.")


def test_a_missing_framework_names_its_extra(monkeypatch):
    monkeypatch.setitem(versions.SUPPORTED, "strands", ("not-installed-at-all", (1, 0), 2))
    with pytest.raises(MissingExtraError, match=r"abreast\[strands\]"), versions.framework("strands"):
        pytest.fail("The imports ran.")


def test_a_mistyped_option():
    with pytest.raises(DeclarationError, match="Did you mean budget"):
        langchain.Abreast(buget=None)


@pytest.mark.parametrize(
    ("build", "context"),
    [
        (frameworks.pydantic, pydantic_ai.RunContext[None]),
        (frameworks.openai, agents.RunContextWrapper[None]),
        (frameworks.langchain_agent, ToolRuntime),
        (frameworks.strands_agent, strands.ToolContext),
    ],
)
async def test_a_decorated_function_may_take_the_frameworks_context(build, context, monkeypatch):
    monkeypatch.setattr(strands, "tool", partial(strands.tool, context="runtime"))
    together, seen = asyncio.Barrier(2), []

    @tool(writes="rows/{row}")
    async def put(runtime: context, row: int) -> str:
        """Put."""
        seen.append(runtime)
        await asyncio.wait_for(together.wait(), 20)
        return "put"

    with ScriptedModel([[use("put", row=1), use("put", row=2)], "Done."]) as model:
        await build(frameworks.Setup(model.url, [put], {}))()
    assert [result.text for result in model.requests[-1].results] == ["put", "put"]
    assert [isinstance(each, get_origin(context) or context) for each in seen] == [True, True]
    with pytest.raises(DeclarationError, match="context as 'runtime'"):
        Dispatcher([put])
