"""Runs in a SQLite file: a row for each, and a log that is only ever added to."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

lazy from platformdirs import user_data_path

from abreast.agent import owners
from abreast.agent.entries import FORMAT_VERSION, Entry, read_summary, replay, write_summary
from abreast.agent.masks import Masks
from abreast.agent.run import Run, Summary
from abreast.core.errors import AbreastError, InputError
from abreast.dispatch.paths import is_there

APPLICATION_ID = int.from_bytes(b"abrs")

_SCHEMA = (
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT, summary BLOB NOT NULL)",
    "CREATE TABLE log (place INTEGER PRIMARY KEY, kind TEXT NOT NULL, data BLOB NOT NULL, messages BLOB NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_PLACES = 1 << 32
"""An entry's place is its run's number times this, plus its own. So a run's entries lie together, with no index."""


class StoreError(AbreastError):
    """The store cannot be read or written, or another process is driving the run."""


@dataclass(slots=True)
class _Driven:
    """A run that is being driven through this `Store` object."""

    next_place: int
    masks: Masks

    def insert(self, db: sqlite3.Connection, entries: Sequence[Entry]) -> None:
        """One statement, which is a transaction in itself."""
        mask, rows = self.masks.put_on, enumerate(entries, self.next_place)
        values = [value for at, (kind, data, packed) in rows for value in (at, kind, mask(data), mask(packed))]
        db.execute("INSERT INTO log VALUES " + ", ".join(["(?, ?, ?, ?)"] * len(entries)), values)
        self.next_place += len(entries)


class Store:
    """The file is made on the first write, for its user's eyes only. Threads and processes may share it.

    Args:
        path: By default, `runs.db` in the user's data folder.
        patience: Seconds to wait for another program's lock.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, patience: float = 5.0) -> None:
        if path is None:
            path = user_data_path("abreast") / "runs.db"
        self.path = Path(path).expanduser().resolve()
        self._patience = patience
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._owner: owners.Owner | None = None
        self._driven: dict[str, _Driven] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
            if self._owner:
                self._owner.resign()
            self._connection = self._owner = None
            self._driven.clear()

    def runs(self, limit: int | None = None) -> list[Summary]:
        """The newest first."""
        with suppress(OSError):  # Opening it says what is wrong.
            if not is_there(self.path):
                return []
        with self._using() as db:
            query = "SELECT id, owner, summary FROM runs ORDER BY number DESC LIMIT ?"
            rows = db.execute(query, (-1 if limit is None else limit,)).fetchall()
            return [self.load(id) if owner else read_summary(summary) for id, owner, summary in rows]

    def load(self, id: str, keys: Sequence[str] = ()) -> Run:
        """A run as it stands, by its id or the start of it. Where it quotes one of `keys`, that is put back."""
        masks = Masks(keys)
        with self._using(expecting=id) as db:
            number, _, owner, summary = self._find(db, id)
            run = replay(read_summary(masks.take_off(summary)), _entries(db, number, masks))
            if owner:
                run.status = "running" if self._is_driving(owner, run.id) else "crashed"
            return run

    def create(self, run: Run, entries: Sequence[Entry], keys: Sequence[str] = ()) -> None:
        """Add a run, and be its driver until `release`. None of `keys` is ever written."""
        masks = Masks(keys)
        with self._using() as db:
            with _transaction(db):
                row = run.id, self._name(), masks.put_on(write_summary(run))
                number = db.execute("INSERT INTO runs (id, owner, summary) VALUES (?, ?, ?)", row).lastrowid or 0
                driven = _Driven(number * _PLACES, masks)
                driven.insert(db, entries)
            self._driven[run.id] = driven

    def claim(self, id: str, keys: Sequence[str] = ()) -> Run:
        """Load a run, and be its one driver until `release`."""
        with self._using(expecting=id) as db:
            with _transaction(db):
                number, id, owner, _ = self._find(db, id)
                if owner and self._is_driving(owner, id):
                    raise StoreError(f"Run {id} is already running. Wait for it to end, or stop its process.")
                run = self.load(id, keys)
                if owner and owner != self._name():
                    owners.bury(self.path, owner)
                db.execute("UPDATE runs SET owner = ? WHERE number = ?", (self._name(), number))
                (last,) = db.execute("SELECT max(place) FROM log WHERE place < ?", ((number + 1) * _PLACES,)).fetchone()
            self._driven[id] = _Driven(last + 1, Masks(keys))
            return run

    def append(self, id: str, entries: Sequence[Entry], *, to_disk: bool = False) -> None:
        """All or none. They outlive the process at once, and with `to_disk` a power cut too, as do all before them."""
        with self._using() as db:
            if id not in self._driven:
                raise StoreError(f"The store {self.path} was closed during run {id}. Resume the run.")
            if to_disk:
                db.execute("PRAGMA synchronous = FULL")
            self._driven[id].insert(db, entries)
            if to_disk:
                db.execute("PRAGMA synchronous = NORMAL")

    def describe(self, run: Run) -> None:
        """Record the model and the `meta` that a claimed run goes on with, so that a crash cannot undo them."""
        with self._using() as db:
            if driven := self._driven.get(run.id):
                db.execute(
                    "UPDATE runs SET summary = ? WHERE id = ?", (driven.masks.put_on(write_summary(run)), run.id)
                )

    def release(self, run: Run) -> None:
        """Record how the run ended, and let others drive it."""
        with self._using() as db:
            if driven := self._driven.pop(run.id, None):
                summary = driven.masks.put_on(write_summary(run))
                db.execute("UPDATE runs SET owner = NULL, summary = ? WHERE id = ?", (summary, run.id))

    def _name(self) -> str:
        self._owner = self._owner or owners.Owner(self.path)
        return self._owner.name

    def _is_driving(self, owner: str, id: str) -> bool:
        if self._owner and owner == self._owner.name:
            return id in self._driven
        return owners.is_alive(self.path, owner)

    def _find(self, db: sqlite3.Connection, id: str) -> tuple[int, str, str | None, bytes]:
        query = "SELECT number, id, owner, summary FROM runs WHERE id >= ? AND id < ? LIMIT 2"
        rows = db.execute(query, (id, id + "~")).fetchall() if id.isascii() and id else []
        if len(rows) > 1:
            raise InputError(f"More than one run's id starts with {id!r}. Give more of it.")
        if not rows:
            raise InputError(f"There is no run {id!r} in {self.path}. `abreast show` lists them.")
        return tuple(rows[0])

    @contextmanager
    def _using(self, expecting: str | None = None) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                if self._connection is None:
                    if expecting is not None and not is_there(self.path):
                        raise InputError(f"There is no run {expecting!r}: {self.path} does not exist. Check the path.")
                    self._connection = self._open()
                yield self._connection
            except AbreastError:
                raise
            except (sqlite3.Error, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise StoreError(f"The store {self.path} {_trouble(error)}") from error

    def _open(self) -> sqlite3.Connection:
        if not is_there(self.path):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)
        db = sqlite3.connect(self.path, timeout=self._patience, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        weakref.finalize(self, db.close)
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        db.execute("PRAGMA synchronous = NORMAL")
        if _is_empty(db):
            self.path.chmod(0o600)
            with _transaction(db):
                for statement in _SCHEMA if _is_empty(db) else ():
                    db.execute(statement)
        if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise StoreError(f"{self.path} is another program's database. Choose another path for the store.")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise StoreError(
                f"The store {self.path} has format {version}, and this abreast reads {FORMAT_VERSION}. "
                "Upgrade abreast, or choose another path."
            )
        _use_write_ahead_log(db, self._patience)


def _is_empty(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _use_write_ahead_log(db: sqlite3.Connection, patience: float) -> None:
    """SQLite's own waiting does not cover this switch, in which processes that begin together can meet."""
    deadline = time.monotonic() + patience
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _entries(db: sqlite3.Connection, number: int, masks: Masks) -> list[Entry]:
    query = "SELECT place, kind, data, messages FROM log WHERE place >= ? AND place < ? ORDER BY place"
    rows = db.execute(query, (number * _PLACES, (number + 1) * _PLACES)).fetchall()
    # A lost entry may be the only sign that a write began.
    if len(rows) < 2 or rows[-1][0] % _PLACES != len(rows) - 1:
        raise ValueError("entries of a run are missing")
    return [(kind, masks.take_off(data), masks.take_off(packed)) for _, kind, data, packed in rows]


def _trouble(error: Exception) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return "is locked by another program. Close that program, or choose another path."
    if isinstance(error, OSError) or name.startswith(
        ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IO")
    ):
        return f"cannot be used ({error}). Check its path, its permissions and the free space."
    return f"is damaged or is not a store ({error}). Move it aside, or choose another path."
