"""The parts of PATH that a workspace controls."""

import os
import shutil

from abreast.tools.shell.disk import inside


def split_path(root: str, path: str | None = None) -> tuple[list[str], list[str]]:
    """The entries of PATH, or of a list like it, that are relative or lie in the workspace, and the others."""
    own: list[str] = []
    others: list[str] = []
    for entry in os.get_exec_path() if path is None else path.split(os.pathsep):
        (own if not os.path.isabs(entry) or _within(entry, root) else others).append(entry)
    return own, others


def find_program(name: str, root: str | os.PathLike[str]) -> str | None:
    """Where a program is on PATH, leaving out whatever the workspace could have put there."""
    return shutil.which(name, path=os.pathsep.join(split_path(os.path.realpath(root))[1]))


def from_workspace(name: str, folder: str, root: str) -> bool:
    """Whether a shell in `folder` would find this program in the workspace."""
    for entry in os.get_exec_path():
        path = os.path.join(folder, entry, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return _within(os.path.dirname(path), root) or _within(path, root)
    return False


def _within(path: str, root: str) -> bool:
    # With / as the workspace, the system's own programs would count as the workspace's.
    return root != os.sep and (inside(path, root) or inside(os.path.realpath(path), root))
