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
        except FileNotFoundError, NotADirectoryError:
            path = os.path.realpath(path)
        except OSError, ValueError, RecursionError:
            return None
    return path


def entries_below(*folders: str) -> Iterator[os.DirEntry[str]]:
    """What lies at any depth in these folders, passing no link. Raises `Unclear` rather than look at too much."""
    pending, count = list(folders), 0
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    if count > MAX_ENTRIES:
                        raise Unclear(f"it may follow a link among more than {MAX_ENTRIES:,} files")
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except OSError:
            continue  # The command cannot list it either.


def links_below(*folders: str) -> Iterator[str]:
    return (entry.path for entry in entries_below(*folders) if entry.is_symlink())


def holds_link(paths: list[str]) -> bool:
    """Whether any of these is a link, or has one below it."""
    return any(map(os.path.islink, paths)) or any(links_below(*paths))
