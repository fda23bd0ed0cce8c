"""The few questions that only the file system can answer."""

import os
from collections.abc import Iterator

from abreast.tools.shell.steps import Unclear

MAX_ENTRIES = 20_000


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def real_path(path: str) -> str | None:
    """Where a path leads, whether or not anything is there. None if that cannot be told.

    `realpath` alone passes over a loop or an overlong name, and leaves the links after it unresolved.
    """
    for _ in range(2):
        try:
            return os.path.realpath(path, strict=True)
        except (FileNotFoundError, NotADirectoryError):
            path = os.path.realpath(path)
        except (OSError, ValueError, RecursionError):
            return None
    return path


def links_below(folder: str) -> Iterator[str]:
    """The symbolic links at any depth in a folder. Raises `Unclear` rather than look at too many entries."""
    pending, count = [folder], 0
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    if count > MAX_ENTRIES:
                        raise Unclear(f"it may follow a link among more than {MAX_ENTRIES:,} files")
                    if entry.is_symlink():
                        yield entry.path
                    elif entry.is_dir():
                        pending.append(entry.path)
        except OSError:
            continue  # The command cannot list it either.
