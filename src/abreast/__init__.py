"""Run an LLM agent's tool calls as early and as concurrently as is safe."""

lazy from abreast.agent import Agent
lazy from abreast.audit import partition, same_turn
lazy from abreast.core.calls import Ask, Call, File, Image, Output, Result
lazy from abreast.core.effects import Effects
lazy from abreast.core.errors import AbreastError, ToolError
lazy from abreast.core.tools import Tool, tool
lazy from abreast.dispatch.budget import Budget
lazy from abreast.dispatch.context import current_call
lazy from abreast.dispatch.dispatcher import Dispatcher
lazy from abreast.dispatch.hooks import Deny
lazy from abreast.dispatch.turn import Turn
lazy from abreast.fanout import Caps, Ceiling, Fanout, Job, Owner, delegation
lazy from abreast.tools.mcp import mcp_servers
lazy from abreast.tools.shell import shell_effects
lazy from abreast.tools.workspace import workspace
lazy from abreast.wire.repair import repair

__all__ = [
    "AbreastError",
    "Agent",
    "Ask",
    "Budget",
    "Call",
    "Caps",
    "Ceiling",
    "Deny",
    "Dispatcher",
    "Effects",
    "Fanout",
    "File",
    "Image",
    "Job",
    "Output",
    "Owner",
    "Result",
    "Tool",
    "ToolError",
    "Turn",
    "current_call",
    "delegation",
    "mcp_servers",
    "partition",
    "repair",
    "same_turn",
    "shell_effects",
    "tool",
    "workspace",
]
