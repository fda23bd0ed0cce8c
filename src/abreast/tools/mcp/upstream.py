"""One server as the dispatcher sees it: its tools, whose functions cross over to the background loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mcp_types as types
from pydantic_core import to_json

from abreast.core.calls import Arguments, Call, Output
from abreast.core.errors import DeclarationError, ToolError, did_you_mean
from abreast.core.tools import Tool
from abreast.core.validation import compile_schema
from abreast.dispatch.context import CURRENT
from abreast.tools.mcp.background import Background
from abreast.tools.mcp.config import Server
from abreast.tools.mcp.connection import Connection, NoAnswerError, Request
from abreast.tools.mcp.content import output_of
from abreast.tools.mcp.policy import Allow, policy_of
from abreast.tools.mcp.relay import CONNECTOR, unpack


class Upstream:
    def __init__(
        self,
        server: Server,
        allow: Allow,
        background: Background,
        on_change: Callable[[], None],
        report: Callable[[str], None],
    ) -> None:
        self._server = server
        self._allow = allow
        self._background = background
        self._on_change = on_change
        self._report = report
        self._listed: list[types.Tool] | None = None
        self.tools: list[Tool] = []
        self.connection = Connection(server, self._take, report)

    def _take(self, listed: list[types.Tool]) -> None:
        if listed == self._listed:
            return
        self._listed = listed
        tools = []
        for entry in listed:
            try:
                if self._server.offers(entry.name):
                    tools.append(self._tool(entry))
            except DeclarationError as error:
                self._report(f"has a tool that is left out. {self._server.quote(str(error))}")
        names = {entry.name for entry in listed}
        for name in self._server.declarations.keys() - names:
            self._report(f'offers no tool {name!r}, which its "tools" declares.{did_you_mean(name, names)}')
        self.tools = tools
        self._on_change()

    def _tool(self, entry: types.Tool) -> Tool:
        server, schema = self._server, entry.input_schema
        compile_schema(entry.name, schema)
        parameters = schema.get("properties") if schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf")) else None
        hint = entry.annotations.read_only_hint if entry.annotations else None
        policy = policy_of(server, entry.name, parameters, hint, self._allow)
        relayed = CONNECTOR in (entry.meta or {})

        async def call(**arguments: Any) -> Output:
            try:
                if relayed:
                    return (await self._relay([(entry.name, arguments)], policy.reads_only))[0]
                return output_of(await self._send(entry.name, arguments, policy.reads_only))
            except NoAnswerError as error:
                if policy.reads_only:
                    raise  # Unlike an error that is returned, this lets the dispatcher retry a declared read.
                # The servers behind a gateway may outlive it.
                return _unknown_outcome(error, lingers=relayed or not error.over)

        tool = Tool(
            server.prefix + entry.name,
            entry.description or entry.title or "",
            {key: value for key, value in schema.items() if value is not None or key in ("const", "default")},
            call,
            effects=policy.effects,
            permission=policy.permission,
            timeout=math.inf,
            max_concurrency=1 if server.parallel is False else server.max_concurrency,
        )
        # These tell the model, and a gateway's hosts, what has been declared.
        usual, declared = policy.effects({}), server.declarations.get(entry.name, {})
        tool.reads, tool.writes = declared.get("reads"), declared.get("writes") or None
        tool.read_only = usual.safe and tool.reads is None
        tool.may_write = usual.declared or not usual.writes
        tool.pool = server.prefix
        # The gateway cannot skip what depends on a failed write if only we know what it writes.
        tool.connector = self._send_batch if relayed and tool.writes is None else None
        return tool

    async def _send_batch(self, calls: Sequence[Call]) -> list[Output]:
        """Send checked calls to a gateway as one request. It keeps their order."""
        entries = [(call.name.removeprefix(self._server.prefix), call.arguments) for call in calls]
        try:
            return await self._relay(entries, all(call.effects.safe for call in calls))
        except NoAnswerError as error:
            return [Output(str(error), "error") if call.effects.safe else _unknown_outcome(error) for call in calls]
        except ToolError as error:
            return [Output(str(error), "error") for _ in calls]

    async def _relay(self, entries: list[tuple[str, Arguments]], reads_only: bool) -> list[Output]:
        calls = [{"name": name, "arguments": arguments} for name, arguments in entries]
        result = await self._send("tool_call", {"calls": calls}, reads_only, len(calls), {CONNECTOR: True})
        try:
            return unpack(result, len(calls))
        except ValueError:
            raise NoAnswerError(f"The gateway {self._server.name!r} gave results that do not fit the calls.") from None

    async def _send(
        self, name: str, arguments: Arguments, reads_only: bool, calls: int = 1, meta: dict[str, Any] | None = None
    ) -> types.CallToolResult:
        try:
            to_json(arguments)  # The SDK would lose the whole session, and every call in it, to this.
        except ValueError:
            raise ToolError("Not run: an argument holds half of a surrogate pair, or is otherwise not JSON.") from None
        context = CURRENT.get()
        timeout = self._server.timeout or (context.dispatcher.timeout if context else None)
        progress = context.progress if context else lambda message: None
        request = Request(name, arguments, reads_only, timeout and timeout * calls, progress, meta)
        return await self._background.run(self.connection.call(request))


def _unknown_outcome(error: NoAnswerError, lingers: bool = True) -> Output:
    advice = f"may have taken effect{', or may yet,' * lingers} and was not sent again: check before repeating it."
    return Output(f"{error} The call {advice}", "interrupted", lingers=lingers)
