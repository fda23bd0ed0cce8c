"""The built-in tools for one folder: files, search, commands and background jobs."""

import os
from collections.abc import Callable, Iterable
from typing import Self

from abreast.core.tools import Tool
lazy from abreast.tools.shell import Allow, Policy, Rules
lazy from abreast.tools.workspace.jobs import Jobs
lazy from abreast.tools.workspace.root import Root
lazy from abreast.tools.workspace.toolset import command_tools, file_tools


class Workspace(list[Tool]):
    """A list of tools, and the owner of the jobs that they start."""

    def __init__(self, tools: Iterable[Tool], jobs: Jobs) -> None:
        super().__init__(tools)
        self._jobs = jobs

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
    images: bool = False,
    on_problem: Callable[[str], object] | None = None,
) -> Workspace:
    """`read_file`, `search_files`, `write_file`, `patch`, `terminal` and `process`, for one folder.

    Args:
        allow: What runs unasked: "reads", "writes" or "all". The rest goes to the dispatcher's `approve`.
        allow_commands: Prefixes of commands that also run unasked, such as "git commit".
        shell_rules: What further programs read and write.
        protect: Further paths that need approval to write under `allow="writes"`.
        images: Whether `read_file` shows images. A model that takes only text refuses a history that holds one.
        on_problem: Told of each job that is stopped at the close. By default, a warning is logged.
    """
    folder = Root(root)
    policy = Policy(folder.path, allow, allow_commands, protect)
    jobs = Jobs(on_problem)
    return Workspace([*file_tools(folder, policy, images), *command_tools(policy, shell_rules, jobs)], jobs)
