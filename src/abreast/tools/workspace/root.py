"""The workspace's folder, and the paths that lie inside it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from abreast.core.effects import FILE
from abreast.core.errors import InputError, ToolError

MAX_PATH = 4096


class Root:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = os.path.realpath(os.path.expanduser(folder))
        if not os.path.isdir(self.path):
            raise InputError(f"The workspace {os.fspath(folder)} is not a folder. Create it, or name another.")

    def absolute(self, path: str) -> str:
        """The path as given, with its links and `..` still in it."""
        return os.path.join(self.path, os.path.expanduser(path) if path.startswith("~/") else path)

    def resource(self, path: str) -> str:
        return FILE + self.absolute(path)

    def resolve(self, path: str) -> str:
        """Where the path leads now, which must be inside the workspace."""
        try:
            real = os.path.realpath(self.absolute(path))
            # At a loop of links, realpath gives up and leaves the rest of the path unresolved.
            settled = os.path.realpath(real) == real
        except ValueError, RecursionError:
            settled = False
        if not settled:
            raise ToolError(f"{path!r} is not a valid path.")
        if os.path.commonpath((self.path, real)) != self.path:
            raise ToolError(f"{path} leads outside the workspace. The file tools work only inside {self.path}.")
        return real

    def relative(self, real: str) -> str:
        return os.path.relpath(real, self.path)

    @contextmanager
    def using(self, path: str) -> Iterator[str]:
        """Resolve the path, and put the system's errors about it into words for the model."""
        real = self.resolve(path)
        try:
            yield real
        except FileNotFoundError:
            # No near names are offered: they would depend on files that the call's effects do not cover.
            raise ToolError(f'{path} does not exist. search_files with target="files" finds names.') from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from None
