"""Run an LLM agent's tool calls as early and as concurrently as is safe."""

from typing import TYPE_CHECKING

from abreast.core.lazy import export_lazily

if TYPE_CHECKING:
    from abreast.agent import Agent as Agent
    from abreast.audit import partition as partition
    from abreast.audit import same_turn as same_turn
    from abreast.core.calls import Ask as Ask
    from abreast.core.calls import Call as Call
    from abreast.core.calls import File as File
    from abreast.core.calls import Image as Image
    from abreast.core.calls import Output as Output
    from abreast.core.calls import Result as Result
    from abreast.core.effects import Effects as Effects
    from abreast.core.errors import AbreastError as AbreastError
    from abreast.core.errors import ToolError as ToolError
    from abreast.core.tools import Tool as Tool
    from abreast.core.tools import tool as tool
    from abreast.dispatch.budget import Budget as Budget
    from abreast.dispatch.context import current_call as current_call
    from abreast.dispatch.dispatcher import Dispatcher as Dispatcher
    from abreast.dispatch.hooks import Deny as Deny
    from abreast.dispatch.turn import Turn as Turn
    from abreast.fanout import Caps as Caps
    from abreast.fanout import Ceiling as Ceiling
    from abreast.fanout import Fanout as Fanout
    from abreast.fanout import Job as Job
    from abreast.fanout import Owner as Owner
    from abreast.fanout import delegation as delegation
    from abreast.tools.mcp import mcp_servers as mcp_servers
    from abreast.tools.shell import shell_effects as shell_effects
    from abreast.tools.workspace import workspace as workspace
    from abreast.wire.repair import repair as repair

_HOMES = {
    "AbreastError": "core.errors",
    "Agent": "agent",
    "Ask": "core.calls",
    "Budget": "dispatch.budget",
    "Call": "core.calls",
    "Caps": "fanout",
    "Ceiling": "fanout",
    "Deny": "dispatch.hooks",
    "Dispatcher": "dispatch.dispatcher",
    "Effects": "core.effects",
    "Fanout": "fanout",
    "File": "core.calls",
    "Image": "core.calls",
    "Job": "fanout",
    "Output": "core.calls",
    "Owner": "fanout",
    "Result": "core.calls",
    "Tool": "core.tools",
    "ToolError": "core.errors",
    "Turn": "dispatch.turn",
    "current_call": "dispatch.context",
    "delegation": "fanout",
    "mcp_servers": "tools.mcp",
    "partition": "audit",
    "repair": "wire.repair",
    "same_turn": "audit",
    "shell_effects": "tools.shell",
    "tool": "core.tools",
    "workspace": "tools.workspace",
}
export_lazily(globals(), _HOMES)
