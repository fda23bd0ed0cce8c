"""Declares each built-in tool: its schema, its effects and what it may do unasked."""

import math
from collections.abc import Callable
from functools import partial

from abreast.core.calls import Arguments, Ask
from abreast.core.declarations import EffectsOf
from abreast.core.effects import Effects
from abreast.core.tools import Tool
from abreast.tools.shell import Policy, Rules
from abreast.tools.workspace import editing, jobs, reading, searching, terminal
from abreast.tools.workspace.root import Root
from abreast.tools.workspace.schema import Schema


def file_tools(root: Root, policy: Policy, images: bool) -> list[Tool]:
    def permission(decide: Callable[[str], Ask | None], arguments: Arguments) -> Ask | None:
        path = arguments.get("path", ".")
        root.resolve(path)  # Raises for a path outside: nobody is asked about what would be refused anyway.
        return decide(root.absolute(path))

    def reads(arguments: Arguments) -> Effects:
        return Effects(reads=(root.resource(arguments["path"]),))

    def writes(arguments: Arguments) -> Effects:
        return Effects(writes=(root.resource(arguments["path"]),), relinks=False)

    def declare(function: Callable[..., object], about: str, schema: Schema, effects: EffectsOf, **fixed: bool) -> Tool:
        ask = partial(permission, policy.write if effects is writes else policy.read)
        tool = Tool(function.__name__, about, schema, partial(function, root, **fixed), effects=effects, permission=ask)
        tool.may_write = effects is writes  # A read with broken arguments must not skip later side effects.
        return tool

    about_reading = reading.DESCRIPTION + (reading.ABOUT_IMAGES if images else "")
    return [
        declare(reading.read_file, about_reading, reading.PARAMETERS, reads, images=images),
        declare(searching.search_files, searching.DESCRIPTION, searching.PARAMETERS, partial(searching.effects, root)),
        declare(editing.write_file, editing.WRITE_DESCRIPTION, editing.WRITE_PARAMETERS, writes),
        declare(editing.patch, editing.PATCH_DESCRIPTION, editing.PATCH_PARAMETERS, writes),
    ]


def command_tools(policy: Policy, rules: Rules | None, owned: jobs.Jobs) -> list[Tool]:
    """Both time themselves, so that a command that runs out of time is known to have ended."""
    shell = terminal.Terminal(policy, rules, owned)
    run = Tool(
        "terminal",
        terminal.DESCRIPTION,
        terminal.PARAMETERS,
        shell.run,
        effects=shell.effects,
        permission=shell.permission,
        timeout=math.inf,
    )
    run.notices = owned.notices
    process = Tool(
        jobs.PROCESS,
        jobs.DESCRIPTION,
        jobs.PARAMETERS,
        owned.process,
        effects=jobs.effects,
        permission=lambda arguments: None,  # A job was approved when it started.
        timeout=math.inf,
    )
    return [run, process]
