"""The catalog on PostgreSQL, made to behave as it does on SQLite."""

import atexit
import os
import re
import time
from collections.abc import Callable
from typing import Any

from psycopg.abc import Buffer
from psycopg.adapt import Loader
from sqlalchemy import URL, Column, Connection, Engine, String, Text, create_engine
from sqlalchemy.dialects.sqlite.dml import OnConflictDoNothing
from sqlalchemy.event import listens_for
from sqlalchemy.ext.compiler import compiles

from evqueues.catalog import locks
from evqueues.model import EvqueuesError

MAX_SKEW = 20
"""Seconds that a host's clock may be off. Schedules, ages and retention go by it."""

_WRITE_LOCK = int.from_bytes(b"evqueues")

# A host that is cut off in the middle of a write loses the lock before those who wait for it give up.
_BEGIN_WRITE = """
    SET LOCAL idle_in_transaction_session_timeout = '45s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
"""
_ALONE = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
_BESIDE_OTHERS = f"SELECT pg_advisory_xact_lock_shared({_WRITE_LOCK})"

_DEFAULTS = {
    "application_name": "evqueues",
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}

_UNSTORABLE = re.compile("[\x00\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")


def begin_write(db: Connection, scope: locks.LockScope | None, wait: float) -> None:
    db.info["skew"] = _skew(db)
    limits = f"SET LOCAL lock_timeout = '{wait}s'; {_BEGIN_WRITE}"
    # At a higher level, a writer's snapshot would be from before it had the lock.
    db.exec_driver_sql(
        f"BEGIN ISOLATION LEVEL READ COMMITTED; {limits} {_BESIDE_OTHERS if scope else _ALONE}"
    )
    if scope and not locks.enter(db, scope):
        # Its rows may be anybody's. Two who kept their shared locks would wait for each other.
        db.exec_driver_sql(f"ROLLBACK AND CHAIN; {limits} {_ALONE}")


def _skew(db: Connection) -> float:
    """The least by which the server's clock must differ from ours, so that a slow answer does not count."""
    before = time.time()
    theirs = float(db.exec_driver_sql("SELECT date_part('epoch', clock_timestamp())").scalar_one())
    skew = theirs - min(max(theirs, before), time.time())
    if abs(skew) > MAX_SKEW:
        raise EvqueuesError(
            f"this host's clock is {abs(skew):,.0f} s {'behind' if skew > 0 else 'ahead of'} PostgreSQL's, "
            "so it changes nothing; set both by NTP"
        )
    return skew


def make_engine(url: URL, pid: int) -> Engine:
    made = create_engine(
        url.set(drivername="postgresql+psycopg", query={**_DEFAULTS, **url.query, "client_encoding": "utf8"}),
        isolation_level="AUTOCOMMIT",  # The driver's own BEGIN would cost a round trip, even for one query.
        pool_size=2,
        max_overflow=30,
        execution_options={"preserve_rowcount": True},
        # A prepared statement's general plan cannot tell a state that few rows have from one that most have.
        connect_args={"prepare_threshold": None},
    )
    made.dialect.colspecs = {**made.dialect.colspecs, String: _AnyText}
    atexit.register(lambda: made.dispose(close=os.getpid() == pid))

    @listens_for(made, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.adapters.register_loader("numeric", _PlainNumber)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise EvqueuesError(
                f"the database at catalog_url is in {encoding}; create it with ENCODING 'UTF8'"
            )

    return made


class _PlainNumber(Loader):
    """A sum of integers would come as a Decimal, which mixes with neither floats nor JSON."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)


class _AnyText(String):
    """PostgreSQL refuses NUL and lone surrogates, so they are kept as U+FFFF and their number."""

    render_bind_cast = True

    def bind_processor(self, dialect: object) -> Callable[[Any], Any]:
        return lambda text: (
            _UNSTORABLE.sub(lambda found: f"\uffff{ord(found[0]):04x}", text)
            if isinstance(text, str)
            else text
        )

    def result_processor(self, dialect: object, coltype: object) -> Callable[[Any], Any]:
        return lambda text: (
            _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)
            if isinstance(text, str) and "\uffff" in text
            else text
        )


@compiles(Text, "postgresql")
def _in_byte_order(_type: Text, _compiler: object, **context: Any) -> str:
    """Ranges of ids need it, and it keeps indexes sound when the server's C library changes."""
    return 'TEXT COLLATE "C"' if isinstance(context.get("type_expression"), Column) else "TEXT"


@compiles(OnConflictDoNothing, "postgresql")
def _insert_new(_clause: OnConflictDoNothing, _compiler: object, **_: object) -> str:
    return "ON CONFLICT DO NOTHING"
