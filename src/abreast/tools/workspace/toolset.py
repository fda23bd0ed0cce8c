"""Declares each built-in tool: its schema, its effects and what it may do unasked."""

import math
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from abreast.core.calls import Arguments, Ask
from abreast.core.declarations import EffectsOf
from abreast.core.effects import Effects
from abreast.core.tools import Tool
from abreast.tools.shell import Allow, Policy, Rules
from abreast.tools.workspace import editing, jobs, reading, searching, terminal
from abreast.tools.workspace.root import Root
from abreast.tools.workspace.schema import Schema


class Workspace(list[Tool]):
    """A list of tools, and the owner of the jobs that they start."""

    def __init__(self, tools: Iterable[Tool], owned: jobs.Jobs) -> None:
        super().__init__(tools)
        self._jobs = owned

    def close(self) -> None:
        """Stop the background jobs that are still running. The program's exit does so too."""
        self._jobs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def workspace(
    root: str | os.PathLike[str] = ".",
    *,
    allow: Allow = "reads",
    allow_commands: Iterable[str] = (),
    shell_rules: Rules | None = None,
    protect: Iterable[str | os.PathLike[str]] = (),
) -> Workspace:
    """`read_file`, `search_files`, `write_file`, `patch`, `terminal` and `process`, for one folder.

    Args:
        allow: What runs unasked: "reads", "writes" or "all". The rest goes to the dispatcher's `approve`.
        allow_commands: Prefixes of commands that also run unasked, such as "git commit".
        shell_rules: What further programs read and write.
        protect: Further paths that need approval to write under `allow="writes"`.
    """
    folder = Root(root)
    policy = Policy(folder.path, allow, allow_commands, protect)
    owned = jobs.Jobs()
    return Workspace([*_file_tools(folder, policy), *_command_tools(policy, shell_rules, owned)], owned)


def _file_tools(root: Root, policy: Policy) -> list[Tool]:
    def permission(decide: Callable[[str], Ask | None], arguments: Arguments) -> Ask | None:
        path = arguments.get("path", ".")
        root.resolve(path)  # Raises for a path outside: nobody is asked about what would be refused anyway.
        return decide(root.absolute(path))

    def reads(arguments: Arguments) -> Effects:
        return Effects(reads=(root.resource(arguments["path"]),))

    def writes(arguments: Arguments) -> Effects:
        return Effects(writes=(root.resource(arguments["path"]),), relinks=False)

    def declare(function: Callable[..., object], about: str, schema: Schema, effects: EffectsOf) -> Tool:
        ask = partial(permission, policy.write if effects is writes else policy.read)
        return Tool(function.__name__, about, schema, partial(function, root), effects=effects, permission=ask)

    return [
        declare(reading.read_file, reading.DESCRIPTION, reading.PARAMETERS, reads),
        declare(searching.search_files, searching.DESCRIPTION, searching.PARAMETERS, partial(searching.effects, root)),
        declare(editing.write_file, editing.WRITE_DESCRIPTION, editing.WRITE_PARAMETERS, writes),
        declare(editing.patch, editing.PATCH_DESCRIPTION, editing.PATCH_PARAMETERS, writes),
    ]


def _command_tools(policy: Policy, rules: Rules | None, owned: jobs.Jobs) -> list[Tool]:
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
