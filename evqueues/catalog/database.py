"""Opening the catalog, and its transactions."""

import atexit
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
)
from sqlalchemy import Row as _Row
from sqlalchemy.dialects.sqlite import Insert, insert
from sqlalchemy.event import listens_for
from sqlalchemy.exc import DBAPIError

from evqueues.catalog import locks
from evqueues.config.file_modes import touch_private

Row = _Row[*tuple[Any, ...]]
T = TypeVar("T")

LOCK_WAIT = 60.0
"""Seconds that a writer waits for another."""


class Catalog:
    """In a SQLite file, or on PostgreSQL, whose driver is imported only if it is used."""

    def __init__(self, place: Path | URL) -> None:
        self.place = place
        self.commits = 0

    def __str__(self) -> str:
        return str(self.place)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One snapshot, which no writer disturbs or waits for."""
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ" if isinstance(self.place, URL) else "BEGIN"
        with self._connect(lambda db: db.exec_driver_sql(begin))[0] as db:
            yield db

    @contextmanager
    def write(self, scope: locks.LockScope | None = None) -> Iterator[Connection]:
        """A transaction that no other writer overlaps. With a scope, only those of other scopes may: see locks.py."""
        with self._connect(lambda db: self._begin_write(db, scope))[0] as db:
            with locks.shared_rows_last(db) if scope else nullcontext():
                yield db
            db.commit()
        self.commits += 1

    def _begin_write(self, db: Connection, scope: locks.LockScope | None) -> None:
        if isinstance(self.place, URL):
            from evqueues.catalog.postgres import begin_write

            begin_write(db, scope, LOCK_WAIT)
        else:
            # A deferred transaction fails at once, without waiting, if another process writes first.
            db.exec_driver_sql("BEGIN IMMEDIATE")

    def unbracketed(self) -> Connection:
        """On PostgreSQL, a connection for the statements that cannot run in a transaction."""
        return self._connect(lambda db: db.exec_driver_sql("SELECT 1"))[0]

    def rows(self, query: Any, parameters: Mapping[str, Any] | None = None) -> Sequence[Row]:
        """One statement sees one snapshot, so it needs no transaction around it."""
        db, rows = self._connect(lambda db: db.execute(query, parameters).all())
        db.close()
        return rows

    def scalar(self, query: Any) -> Any:
        db, value = self._connect(lambda db: db.scalar(query))
        db.close()
        return value

    def _connect(self, first: Callable[[Connection], T], *, retry: bool = True) -> tuple[Connection, T]:
        """A connection, and what its first use gave. That use finds out if the server has dropped it while idle."""
        db = self._engine().connect()
        try:
            return db, first(db)
        except BaseException as error:
            db.close()
            if not (retry and isinstance(error, DBAPIError) and error.connection_invalidated):
                raise
        return self._connect(first, retry=False)

    def close(self) -> None:
        """Drop this process's idle connections."""
        self._engine().dispose()

    def _engine(self) -> Engine:
        return _engine(self.place, os.getpid())


@cache
def _engine(place: Path | URL, pid: int) -> Engine:
    """One engine for each process, since a connection must not cross a fork."""
    if isinstance(place, URL):
        from evqueues.catalog.postgres import make_engine

        return make_engine(place, pid)

    def connect() -> sqlite3.Connection:
        with suppress(OSError):  # SQLite says what is wrong.
            touch_private(place)  # Its -wal and -shm get the same mode.
        return sqlite3.connect(place, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False)

    engine = create_engine(URL.create("sqlite", database=str(place)), creator=connect)
    # The last connection to close empties the write-ahead log into the file. Frozen objects may keep it to the end.
    atexit.register(lambda: engine.dispose(close=os.getpid() == pid))

    @listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # FULL, because an intent must be on disk before the mail server is asked to act on it.
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "foreign_keys=ON",
            "secure_delete=ON",
            "journal_size_limit=4194304",
        ):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def now(db: Connection) -> float:
    """In a write, the time by the catalog's own clock: for times that another host will compare."""
    return time.time() + float(db.info.get("skew", 0))


def insert_new(table: Table) -> Insert:
    """An insert that passes over rows which are there already."""
    return insert(table).on_conflict_do_nothing()


def batched(things: Sequence[T], size: int = 2000) -> Iterator[Sequence[T]]:
    """Slices of at most `size`. The default fits the parameters of one statement."""
    return (things[start : start + size] for start in range(0, len(things), size))
