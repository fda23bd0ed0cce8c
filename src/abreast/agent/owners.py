"""Tells whether whoever drives a run is still alive.

An owner holds an exclusive lock on an empty file of its own, and the system frees the lock when the process dies.
SQLite takes the lock, because its locks work alike on every system, and between connections of one process too.
"""

import os
import sqlite3
import weakref
from contextlib import closing
from pathlib import Path

from abreast.dispatch.paths import is_there


class Owner:
    def __init__(self, store: Path) -> None:
        self.name = os.urandom(8).hex()
        path = _lock_file(store, self.name)
        path.touch(0o600)
        lock = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        self.resign = weakref.finalize(self, _resign, lock, path, os.getpid())


def _resign(lock: sqlite3.Connection, path: Path, process: int) -> None:
    if os.getpid() == process:  # A forked child must leave its parent's lock alone.
        lock.close()
        path.unlink(missing_ok=True)


def _lock_file(store: Path, name: str) -> Path:
    return store.with_name(f"{store.name}-{int(name, 16):016x}.lock")


def is_alive(store: Path, name: str) -> bool:
    path = _lock_file(store, name)
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.OperationalError:
        return is_there(path)
    return False


def bury(store: Path, name: str) -> None:
    """Remove a dead owner's file. Names are never used twice, so nobody can be about to lock it."""
    _lock_file(store, name).unlink(missing_ok=True)
