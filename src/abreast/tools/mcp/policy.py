"""What an MCP tool's calls may overlap, and whether they run unasked."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from abreast.core.calls import Arguments, Ask
from abreast.core.declarations import EffectsOf, declare
from abreast.core.effects import ANYTHING, FILE, Effects, barrier
from abreast.tools.mcp.config import Server

Allow = Literal["reads", "writes", "all"]


@dataclass(slots=True, frozen=True)
class Policy:
    effects: EffectsOf
    reads_only: bool
    """As far as anyone says. Unlike `Effects.safe`, this takes a server's word."""
    ask: Ask | None

    def permission(self, arguments: Arguments) -> Ask | None:
        return self.ask


def policy_of(server: Server, tool: str, parameters: Collection[str] | None, hint: bool | None, allow: Allow) -> Policy:
    """`hint` is the server's `readOnlyHint`. What the user declared comes before it."""
    declared = server.declarations.get(tool, {})
    just_this = f"--allow-tool {server.prefix}{tool}"
    if declared.get("writes"):
        ask = Ask(f"it writes through the MCP server {server.name!r}", f"{just_this}, or --allow writes")
        return Policy(_anchored(declare(tool, parameters, **declared)), False, ask if allow == "reads" else None)
    if declared.get("read_only") is False:
        hint = False
    elif declared.get("read_only") or declared.get("reads") is not None:
        return Policy(_anchored(declare(tool, parameters, **declared)), True, None)
    effects = _hinted(server, hint)
    asks = not effects.safe and allow != "all"
    return Policy(lambda arguments: effects, bool(hint), _ask(server, hint, just_this) if asks else None)


def _hinted(server: Server, hint: bool | None) -> Effects:
    if hint and server.trust:
        return Effects((ANYTHING,), reason="its trusted server marks it read-only")
    if server.parallel is False and hint:
        return Effects(writes=(ANYTHING,), reason='its server has "supports_parallel_tool_calls" off', declared=False)
    if hint:
        return Effects((ANYTHING,), reason=_only_a_hint(server), declared=False)
    if server.parallel:
        reason = 'its server has "supports_parallel_tool_calls" on, which lets calls overlap but declares no read'
        return Effects((ANYTHING,), reason=reason, declared=False)
    if hint is False and server.trust:
        return barrier("its trusted server marks it as a side effect")
    return Effects(writes=(ANYTHING,), reason="its server does not mark it read-only", declared=False)


def _only_a_hint(server: Server) -> str:
    return f'only the MCP server {server.name!r} says that it is read-only, and that server is not marked "trust": true'


def _ask(server: Server, hint: bool | None, just_this: str) -> Ask:
    if hint:
        in_entry = f'"trust": true, or the tool\'s "reads", in the entry of {server.name!r}'
        return Ask(_only_a_hint(server), f"{just_this}, or {in_entry}")
    return Ask(f"it may have side effects through the MCP server {server.name!r}", f"{just_this}, or --allow all")


def _anchored(effects_of: EffectsOf) -> EffectsOf:
    """A server starts a relative path wherever it likes, so such a path may be any file."""

    def anchor(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(FILE + "/" if n.startswith(FILE) and not os.path.isabs(n[len(FILE) :]) else n for n in names)

    def effects(arguments: Arguments) -> Effects:
        found = effects_of(arguments)
        return Effects(anchor(found.reads), anchor(found.writes))

    return effects
