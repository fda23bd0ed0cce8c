"""The tables of jobs, in the store's SQLite file or in PostgreSQL."""

import os
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from abreast.agent.store import Store, StoreError
from abreast.core.errors import InputError, needs_extra
from abreast.dispatch.paths import is_there

FORMAT_VERSION = 1

Location = str | os.PathLike[str] | None
"""A file's path or a `postgresql://` URL. By default, the store in the user's data folder."""

_PATIENCE = 60
_CONNECT_TIMEOUT = 5
_TABLES = (
    "fanout_format (version INTEGER NOT NULL)",
    "fanout_jobs (id TEXT PRIMARY KEY, created DOUBLE PRECISION NOT NULL, spec TEXT NOT NULL)",
    # Apart from the spec, because it is rewritten for every request.
    "fanout_states (job TEXT PRIMARY KEY, state TEXT NOT NULL, is_open INTEGER NOT NULL)",
    "fanout_items (job TEXT, number INTEGER, item TEXT NOT NULL, status TEXT, outcome TEXT, PRIMARY KEY (job, number))",
    "fanout_proposals (job TEXT, id INTEGER, number INTEGER NOT NULL, call TEXT NOT NULL, state TEXT NOT NULL, "
    "detail TEXT NOT NULL, PRIMARY KEY (job, id))",
)


class Database(ABC):
    """One connection, which threads take in turn. Queries mark their values with `?`."""

    name: str
    """For messages. It holds no password."""
    url: str
    """As SQLAlchemy spells it."""
    _errors: type[Exception]
    _begin: str

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._connection: Any = None

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def run(self, query: str, *values: Any) -> list[Any]:
        with self._using() as connection:
            cursor = connection.execute(self._spelled(query), values)
            return list(cursor.fetchall()) if cursor.description else []

    def run_many(self, query: str, values: Sequence[Iterable[Any]]) -> None:
        with self._using() as connection:
            connection.cursor().executemany(self._spelled(query), values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            self.run(self._begin)
            try:
                yield
            except BaseException:
                self.close()  # Which rolls back, even on a connection that is in no state to be told so.
                raise
            self.run("COMMIT")

    @contextmanager
    def _using(self) -> Iterator[Any]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                    self._prepare()
                yield self._connection
            except self._errors as error:
                self.close()
                raise StoreError(f"Cannot use {self.name} ({self._cause(error)}). Check the store.") from None

    def _prepare(self) -> None:
        if not self._has_tables():
            with self.transaction():
                self._keep_others_out()
                if not self._has_tables():
                    for table in _TABLES:
                        self.run(f"CREATE TABLE {table}")
                    self.run("INSERT INTO fanout_format VALUES (?)", FORMAT_VERSION)
        if (found := self.run("SELECT max(version) FROM fanout_format")[0][0]) != FORMAT_VERSION:
            self.close()
            raise StoreError(
                f"The jobs in {self.name} have format {found}, and this abreast reads {FORMAT_VERSION}. "
                "Upgrade abreast, or choose another store."
            )

    @abstractmethod
    def locked_state(self, job: str) -> tuple[str, float]:
        """In a transaction: a job's state, which is ours until it ends, and the time that all workers go by."""

    @abstractmethod
    def make_durable(self) -> None:
        """From now on, a commit survives a power cut."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _has_tables(self) -> bool: ...

    @abstractmethod
    def _keep_others_out(self) -> None: ...

    def _spelled(self, query: str) -> str:
        return query

    def _cause(self, error: Exception) -> str:
        return str(error).strip().partition("\n")[0]


class _SQLite(Database):
    _errors = sqlite3.Error
    _begin = "BEGIN IMMEDIATE"

    def __init__(self, location: Location, create: bool) -> None:
        super().__init__()
        with Store(location) as store:
            self._path, self.name = store.path, str(store.path)
            if not is_there(store.path):
                if not create:
                    raise InputError(f"There are no jobs in {store.path}, which does not exist. Check the store.")
                try:
                    store.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                    store.path.touch(0o600)
                except OSError as error:
                    raise StoreError(f"Cannot make {store.path}: {error.strerror}. Choose another store.") from None
            store.runs(1)  # The file is the agent's store too, which sets it up, and refuses another program's.
        self.url = f"sqlite:///{self._path}"
        self._synchronous = "NORMAL"

    def locked_state(self, job: str) -> tuple[str, float]:
        return self.run("SELECT state FROM fanout_states WHERE job = ?", job)[0][0], time.time()

    def make_durable(self) -> None:
        self._synchronous = "FULL"
        self.close()

    def _connect(self) -> Any:
        connection = sqlite3.connect(self._path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False)
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        return connection

    def _has_tables(self) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = 'fanout_format'"))

    def _keep_others_out(self) -> None:
        """The transaction has done so."""


class _PostgreSQL(Database):
    _begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def __init__(self, url: str) -> None:
        super().__init__()
        with needs_extra("cluster"):
            import psycopg
        self._errors = psycopg.Error
        self._driver = psycopg
        self.url = "postgresql://" + url.partition("://")[2]
        try:
            parts = urlsplit(self.url)
            self._password = psycopg.conninfo.conninfo_to_dict(self.url).get("password")
        except ValueError, psycopg.Error:
            raise InputError("The store's URL is malformed. Write postgresql://USER:PASSWORD@HOST/DATABASE.") from None
        self.name = f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{unquote(parts.path).rpartition('@')[2]}"
        self._synchronous = "off"

    def locked_state(self, job: str) -> tuple[str, float]:
        # The outer query reads the clock after the wait for the lock.
        locked = "SELECT state FROM fanout_states WHERE job = ? FOR UPDATE"
        state, now = self.run(f"SELECT state, extract(epoch FROM clock_timestamp()) FROM ({locked}) AS locked", job)[0]
        return state, float(now)

    def make_durable(self) -> None:
        self._synchronous = "on"
        self.close()

    def _connect(self) -> Any:
        connection = self._driver.connect(self.url, autocommit=True, connect_timeout=_CONNECT_TIMEOUT)
        # A frozen worker must not keep a job locked. A branch that a server's crash forgets is merely run again.
        connection.execute(
            f"SET idle_in_transaction_session_timeout = '{_PATIENCE}s'; SET synchronous_commit = {self._synchronous}"
        )
        return connection

    def _has_tables(self) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE tablename = 'fanout_format' AND schemaname = current_schema()"
        return bool(self.run(query))

    def _keep_others_out(self) -> None:
        self.run("SELECT pg_advisory_xact_lock(?)", int.from_bytes(b"abreast"))

    def _spelled(self, query: str) -> str:
        return query.replace("%", "%%").replace("?", "%s")

    def _cause(self, error: Exception) -> str:
        cause = super()._cause(error)
        return cause.replace(str(self._password), "[password]") if self._password else cause


def open_database(location: Location, *, create: bool = True) -> Database:
    scheme, is_url, _ = location.partition("://") if isinstance(location, str) else ("", "", "")
    if not is_url:
        return _SQLite(location, create)
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise InputError(f"A store is a file's path or a postgresql:// URL, and this is a {scheme[:20]}:// URL.")
    return _PostgreSQL(str(location))
