"""The checks before a call is scheduled: its tool, its arguments and its effects."""

import copy
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from abreast.core.calls import Arguments, Ask, Call, Output
from abreast.core.effects import ANYTHING, FILE, Effects
from abreast.core.errors import ToolError
from abreast.core.tools import Tool
from abreast.dispatch.outputs import as_json, describe_error
from abreast.dispatch.toolbox import Toolbox

NO_EFFECTS = Effects()
UNKNOWN_TARGET = Effects(writes=("\0unknown",), reason="its arguments are not valid")
"""A write too broken to say where. It conflicts with barriers, so no commit follows a malformed patch."""


@dataclass(slots=True)
class Admitted:
    """A call with its tool and the keyword arguments for it, or with the answer that it gets instead of running."""

    call: Call
    tool: Tool | None
    arguments: Arguments
    refusal: Output | None = None

    def refuse(self, refusal: Output) -> None:
        self.refusal = refusal
        if not self.call.effects.known_side_effect:
            self.call.effects = NO_EFFECTS

    def show_as_validated(self) -> None:
        """Give the call the values that its tool will get, as JSON data, or `"17"` would pass a hook that bars `17`."""
        written = self.call.arguments
        if self.tool is None or self.refusal:
            return
        for name in written.keys() & self.arguments.keys():
            if (value := self.arguments[name]) is not written[name]:
                with suppress(Exception):  # Its type may refuse its own JSON form.
                    shown = {name: json.loads(as_json(value))}
                    # What a hook passes is validated afresh, so it must come back the same.
                    if self.tool.validate(copy.deepcopy(written | shown))[name] == value:
                        self.call.arguments = self.call.arguments | shown

    def assess(self) -> Effects:
        """The call's effects as things stand now."""
        if self.tool is None or self.refusal:
            return self.call.effects
        try:
            return self.tool.effects(self.arguments)
        except Exception as error:
            why = str(error) if isinstance(error, ToolError) else f"its effects raised {describe_error(error)}"
            self.refusal = not_run(why)
            return UNKNOWN_TARGET if self.tool.may_write else NO_EFFECTS

    def ask(self, can_ask: bool, allowed: Collection[str]) -> Ask | None:
        """Why the call needs approval just now. The user's own tools need it only if there is an approver."""
        if self.tool is None or self.refusal or self.tool.name in allowed:
            return None
        if self.tool.permission:
            try:
                ask = self.tool.permission(self.arguments)
                if ask is None or isinstance(ask, Ask):
                    return ask
                raise ToolError(f"its permission check returned {ask!r:.80}, not an Ask or None")
            except Exception as error:
                why = str(error) if isinstance(error, ToolError) else f"its permission check raised {error!r}"
                self.refusal = denied(why)
                return None
        writes = self.call.effects.writes
        if not (can_ask and writes):
            return None
        what = "may have side effects" if ANYTHING in writes else f"writes {', '.join(writes).replace(FILE, '')}"
        return Ask(f"it {what}", f"--allow-tool {self.tool.name}")


def not_run(why: str) -> Output:
    return Output(_sentence("Not run", why), "error")


def denied(why: str) -> Output:
    return Output(_sentence("Denied, and not run", why), "denied")


def skipped(why: str) -> Output:
    return Output(_sentence("Skipped, and not run", why), "skipped")


def only_reads(call: Call) -> str:
    return (
        f"only declared reads may take referred arguments, and {call.name} is not one (an MCP server's hint counts "
        "only with trust: true). Call it in the next turn, with the values written out"
    )


def _sentence(outcome: str, why: str) -> str:
    return f"{outcome}: {why}" + ("" if why.endswith((".", "?", "!", "}")) else ".")


def admit(call: Call, toolbox: Toolbox) -> Admitted:
    tool = toolbox.find(call.name)
    call.effects = NO_EFFECTS
    if tool is None:
        return Admitted(call, None, {}, not_run(call.problem or toolbox.explain_unknown(call.name)))
    try:
        if call.problem:
            raise ToolError(call.problem)
        admitted = Admitted(call, tool, _validated(tool, call.arguments))
    except ToolError as error:
        call.effects = _effects_of_invalid(tool, call.arguments)
        return Admitted(call, tool, {}, not_run(str(error)))
    call.effects = admitted.assess()
    return admitted


def _validated(tool: Tool, arguments: Arguments) -> Arguments:
    try:
        for value in arguments.values():
            if isinstance(value, list | dict):
                # The history holds the originals, and a tool may change what it is given.
                return tool.validate(copy.deepcopy(arguments))
        return tool.validate(arguments)
    except ToolError as error:
        schema = json.dumps(tool.parameters, ensure_ascii=False, separators=(",", ":"))
        raise ToolError(f"invalid arguments for {tool.name}. {error}. Call it again to this schema: {schema}") from None
    except Exception as error:
        raise ToolError(f"checking the arguments raised {describe_error(error)}") from None


def _effects_of_invalid(tool: Tool, arguments: Arguments) -> Effects:
    """What the call would have written, as far as its arguments tell, so that what depends on it is skipped."""
    if not tool.may_write:
        return NO_EFFECTS
    try:
        effects = tool.effects(arguments)
        is_fixed = isinstance(tool.writes, str | list | tuple) and "{" not in "".join(tool.writes)
        if not effects.known_side_effect:
            return NO_EFFECTS
        if is_fixed or (arguments and effects != _effects_of_nothing(tool)):
            return effects
    except Exception:  # An effects function is written for valid arguments, and may raise anything on others.
        return UNKNOWN_TARGET
    return UNKNOWN_TARGET


def _effects_of_nothing(tool: Tool) -> Effects | None:
    try:
        return tool.effects({})
    except Exception:
        return None
