"""For LangChain: `create_agent(..., middleware=[Abreast(...)])`. For LangGraph: `Abreast(...).tool_node(tools)`."""

import base64
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import RLock
from typing import Any, Unpack

from abreast.adapters.batch import Batch, Entry, Fate
from abreast.adapters.catalog import Declaration, Described
from abreast.adapters.gate import Gate, Offer, Options
from abreast.adapters.timeline import Timeline
from abreast.adapters.versions import framework
from abreast.core.calls import Call, Image
from abreast.core.tools import Tool
from abreast.dispatch.threads import run_blocking

with framework("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.errors import GraphBubbleUp, GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.runtime import ExecutionInfo
    from langgraph.types import Command

__all__ = ["Abreast", "Timeline"]


_NOT_AGAIN = "Not tried again: a later call that conflicts with it has been let through. Call it again if need be."


@dataclass(slots=True)
class _Attempt:
    """One go at the calls of a message. A node that is retried, or invoked again, makes another."""

    batch: Batch
    seen: dict[str, tuple[weakref.ref[Any], Entry]] = field(default_factory=dict)
    """For each call that has come, its `ToolRuntime`, which is the same when earlier middleware tries it again."""


class Abreast(AgentMiddleware[Any, Any]):
    """Runs each turn's calls as concurrently as their effects allow, with the outcome of running them in order.

    List it first, so that it learns at once when other middleware answers or interrupts a call.
    """

    def __init__(self, effects: Mapping[str, Declaration] | None = None, **options: Unpack[Options]) -> None:
        self._gate = Gate(effects, options)
        self.tools = [self._native(offer) for offer in self._gate.offers]
        self._attempts: dict[object, _Attempt] = {}
        self._lock = RLock()

    @property
    def guidance(self) -> str:
        """For the system prompt of a graph that uses `tool_node`."""
        return self._gate.guidance

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` with these tools and ours. Bind `node.tools_by_name.values()` to the model."""
        wrappers: dict[str, Any] = {"wrap_tool_call": self.wrap_tool_call, "awrap_tool_call": self.awrap_tool_call}
        node = ToolNode([*tools, *self.tools], **wrappers, **options)
        self._gate.catalog.check(node.tools_by_name, _describe)
        return node

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(self._guided(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(self._guided(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        call = _call_of(request.tool_call)
        batch, entry = self._announce(request, call)
        try:
            self._gate.enter_sync(batch, entry, call, self._find(request.tool))
            return _refusal(entry) or self._finished(batch, entry, request, handler(request))
        except BaseException as error:
            self._gate.leave(batch, entry, _fate_of(error))
            raise

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        call = _call_of(request.tool_call)
        batch, entry = self._announce(request, call)
        try:
            await self._gate.enter(batch, entry, call, self._find(request.tool))
            return _refusal(entry) or self._finished(batch, entry, request, await handler(request))
        except BaseException as error:
            self._gate.leave(batch, entry, _fate_of(error))
            raise

    def _guided(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        self._gate.catalog.check({tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}, _describe)
        if not self.guidance:
            return request
        system = request.system_message or SystemMessage("")
        if isinstance(system.content, str):
            content: Any = self._gate.guided(system.content)
        else:
            content = [*system.content, {"type": "text", "text": self.guidance}]
        return request.override(system_message=system.model_copy(update={"content": content}))

    def _find(self, tool: BaseTool | None) -> Tool:
        """A tool that is not registered may still be supplied by later middleware, so it is a barrier."""
        return self._gate.catalog.find(tool.name if tool else "unregistered", tool, _describe)

    def _announce(self, request: ToolCallRequest, call: Call) -> tuple[Batch, Entry]:
        """Calls come one to a task, and share only the model's message, so an attempt lives as long as that does."""
        reply, answers = _turn_of(request)
        if reply is None:
            return self._gate.open_alone(call, _thread_of(request))
        key = _identity_of(reply, request)
        with self._lock:
            attempt = self._attempts.get(key)
            if attempt is None:
                weakref.finalize(reply, self._attempts.pop, key, None)
                attempt = self._attempts[key] = _Attempt(self._open(request, reply, answers))
            entry = attempt.batch.announce(call.id)
            runtime, before = attempt.seen.get(call.id, (None, None))
            if entry is None and runtime and runtime() is not request.runtime:
                attempt = self._attempts[key] = _Attempt(self._open(request, reply, answers))
                entry = attempt.batch.announce(call.id)
            if entry:
                attempt.seen[call.id] = (weakref.ref(request.runtime), entry)
                return attempt.batch, entry
        batch, entry = self._gate.open_alone(call, _thread_of(request))
        if before and (before.refusal or attempt.batch.is_overtaken(before)):
            entry.refusal = before.refusal or _NOT_AGAIN
        return batch, entry

    def _open(self, request: ToolCallRequest, reply: AIMessage, answers: Sequence[Any]) -> Batch:
        tools = {tool.name: tool for tool in request.runtime.tools}
        self._gate.catalog.check(tools, _describe)
        fates = _fates_in(answers)
        # Calls with broken JSON are listed apart, with no position, so any other call may be one that comes after.
        broken = [Call(call["id"] or "", call["name"] or "") for call in reply.invalid_tool_calls]
        entries = [Entry(call, self._find(tools[call.name]), "error") for call in broken if call.name in tools]
        for call in map(_call_of, reply.tool_calls):
            # The call that gives a structured response is answered before the others are sent.
            tool = self._find(tools.get(call.name)) if call.name in tools or call.id not in fates else None
            entries.append(Entry(call, tool, fates.get(call.id)))
        configurable, info = request.runtime.config.get("configurable", {}), request.runtime.execution_info
        saver = configurable.get(CONFIG_KEY_CHECKPOINTER)
        # Given the request, this would keep the message alive, and so the batch.
        recall = partial(_fates_in_checkpoint, saver, configurable.get("thread_id"), info) if saver and info else None
        return self._gate.open(entries, _thread_of(request), one_by_one=_may_be_edited(request), recall=recall)

    def _finished(self, batch: Batch, entry: Entry, request: ToolCallRequest, outcome: Any) -> Any:
        messages = [message for message in _tool_messages(outcome) if message.tool_call_id == entry.call.id]
        self._gate.leave(batch, entry, "error" if any(message.status == "error" for message in messages) else "ok")
        if request.tool and request.tool.return_direct:  # This is the run's output, and not for the model.
            return outcome
        for message in messages:
            content = message.content
            if cut := self._gate.fit(batch, entry, content if isinstance(content, str) else str(message.text)):
                blocks = [] if isinstance(content, str) else [b for b in content if isinstance(b, dict)]
                others = [block for block in blocks if block.get("type") != "text"]
                message.content = [{"type": "text", "text": cut}, *others] if others else cut
        return outcome

    def _native(self, offer: Offer) -> BaseTool:
        async def run(**arguments: Any) -> Any:
            result = await self._gate.run(offer.name, arguments)
            if result.status != "ok":
                raise ToolException(result.text)
            files = [
                {
                    "type": "image" if isinstance(file, Image) else "file",
                    "base64": base64.b64encode(file.data).decode(),
                    "mime_type": file.media_type,
                }
                for file in result.files
            ]
            return [{"type": "text", "text": result.text}, *files] if files else result.text

        return StructuredTool(
            name=offer.name,
            description=offer.description,
            args_schema=offer.parameters,
            func=lambda **arguments: run_blocking(run(**arguments)),
            coroutine=run,
            handle_tool_error=True,
        )


def _call_of(call: Any) -> Call:
    return Call(call["id"] or "", call["name"], call["args"])


def _identity_of(reply: AIMessage, request: ToolCallRequest) -> object:
    """The same for all the calls of one step of one run, even if each has its own copy of the message."""
    info = request.runtime.execution_info
    if info is None:
        return id(reply)
    # A resumed run has the same checkpoint, but a stream writer of its own.
    return reply.id or id(reply), info.checkpoint_id, weakref.ref(request.runtime.stream_writer)


def _thread_of(request: ToolCallRequest) -> str | None:
    thread = request.runtime.config.get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)


def _describe(tool: BaseTool | None) -> Described:
    if tool is None:
        return Described({})
    metadata = tool.metadata or {}
    annotations = metadata.get("mcp", {}).get("tool", {}).get("annotations", metadata)
    hint = annotations.get("read_only_hint", annotations.get("readOnlyHint"))
    return Described({"properties": tool.args}, getattr(tool, "func", None) or getattr(tool, "coroutine", None), hint)


def _turn_of(request: ToolCallRequest) -> tuple[AIMessage | None, Sequence[Any]]:
    """The model's message, and what follows it. A `ToolNode` may keep its messages under any key."""
    state = request.state
    fields = {"messages": state} if isinstance(state, list) else state if isinstance(state, Mapping) else vars(state)
    turns = [turn for messages in fields.values() if isinstance(messages, list) and (turn := _last_turn(messages))]
    if len(turns) > 1:
        turns = [turn for turn in turns if any(call["id"] == request.tool_call["id"] for call in turn[0].tool_calls)]
    return turns[0] if turns else (None, ())


def _last_turn(messages: list[Any]) -> tuple[AIMessage, Sequence[Any]] | None:
    for index in reversed(range(len(messages))):
        if isinstance(messages[index], AIMessage):
            return messages[index], messages[index + 1 :]
    return None


def _refusal(entry: Entry) -> ToolMessage | None:
    if entry.hold:
        # An interrupt that asks nothing: the task stays unfinished, and runs again when the graph resumes.
        raise GraphInterrupt(())
    if entry.refusal:
        return ToolMessage(entry.refusal, tool_call_id=entry.call.id, name=entry.call.name, status="error")
    return None


def _fate_of(error: BaseException) -> Fate:
    if isinstance(error, GraphBubbleUp):
        return "paused" if isinstance(error, GraphInterrupt) else "ok"
    return "error" if isinstance(error, Exception) else "interrupted"


def _tool_messages(value: Any) -> Iterator[ToolMessage]:
    if isinstance(value, ToolMessage):
        yield value
    elif isinstance(value, Command):
        yield from _tool_messages(list(value.update.values()) if isinstance(value.update, dict) else value.update)
    elif isinstance(value, list):
        for item in value:
            yield from _tool_messages(item)


def _fates_in(values: Sequence[Any]) -> dict[str, Fate]:
    return {m.tool_call_id: "error" if m.status == "error" else "ok" for m in _tool_messages(list(values))}


def _fates_in_checkpoint(saver: Any, thread: object, info: ExecutionInfo) -> dict[str, Fate]:
    """Calls that ended before an interrupt do not run again, and until the step ends only the checkpoint has them."""
    namespace = info.checkpoint_ns.rpartition("|")[0]
    where = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": info.checkpoint_id}
    saved = saver.get_tuple({"configurable": where})
    return _fates_in([value for *_, value in saved.pending_writes or ()]) if saved else {}


def _may_be_edited(request: ToolCallRequest) -> bool:
    """Whether a reviewer may have changed a call's arguments, which later middleware would apply unseen."""
    configurable = request.runtime.config.get("configurable", {})
    scratchpad = configurable.get("__pregel_scratchpad")
    resumed = scratchpad is not None and (scratchpad.resume or scratchpad.get_null_resume(False) is not None)
    edited = isinstance(request.state, Mapping) and request.state.get("hitl_edited_tool_calls")
    # Answers given by id stay in the config for the whole run, but belong to its first step.
    answered = configurable.get("__pregel_resume_map") and configurable.get("__pregel_resuming")
    return bool(resumed or edited or answered)
