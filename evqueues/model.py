"""The words that every layer shares: errors, states and the facts about one message."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

SEEN = "\\Seen"
FLAGGED = "\\Flagged"
DRAFT = "\\Draft"
DELETED = "\\Deleted"
PENDING_MARK = "$EvqueuesPending"
"""The keyword that shows people a pending message. It is a hint: the catalog decides."""

FAILED_FOLDER = "Failed to Store"

EARLIEST = 315_705_600
"""3 January 1980. An earlier received date is none: clocks that were never set give 1601, 1970 or 1 January 1980."""


class EvqueuesError(Exception):
    """A failure whose text tells a person the cause. A command prints it and exits 1."""


class UsageError(EvqueuesError):
    """A wrong request. A command prints it and exits 2."""


class NotFound(UsageError):
    """There is no such thing, or it is not the actor's to see."""


class ConfigError(UsageError):
    """A wrong config. The text names the file, the key and the fix."""


class BrokerError(EvqueuesError):
    """Redis cannot be reached."""


class VaultError(EvqueuesError):
    """The vault, spool or replica is missing, damaged or out of step with the catalog."""


CATALOG_LOCKED = "another process holds its write lock"


def is_lock_timeout(cause: object) -> bool:
    """Whether the catalog's driver, SQLite's or PostgreSQL's, has given up waiting for another writer."""
    codes = (getattr(cause, "sqlite_errorname", None), getattr(cause, "sqlstate", None))
    return "SQLITE_BUSY" in codes or "55P03" in codes


def catalog_failure(cause: object) -> str:
    """For an error of the catalog's driver. Its own words are the useful part, but for those about a lock."""
    return f"the catalog cannot be used: {CATALOG_LOCKED if is_lock_timeout(cause) else cause}"


class Origin(StrEnum):
    """Who asked for a piece of work. It picks the queue, for the work and for its retries."""

    RUN_NOW = "run-now"
    SCHEDULE = "schedule"
    REQUEST = "request"


class State(StrEnum):
    """An item's state as people see it."""

    PENDING = "pending"
    STORED = "stored"
    SECURED = "secured"
    ARCHIVED = "archived"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Entry:
    """What a server says about one message without giving its bytes."""

    key: str
    """Names the message within its folder, and never a different message later."""
    size: int
    received: int
    """When the server received it, in seconds since 1970. Before EARLIEST if the server cannot tell."""
    flags: frozenset[str]
    """IMAP's spelling on every kind of server, without \\Recent."""
    untouchable: str | None = None
    """Why it must be neither archived nor changed, such as "an Enterprise Vault shortcut"."""
    error: str | None = None
    """Why the server cannot read it. Its size, date and flags are then unknown."""


def item_id(mailbox_id: str, sha256: bytes) -> str:
    """The id of the message with this digest in this mailbox's archive."""
    return hashlib.sha256(mailbox_id.encode() + b":" + sha256).hexdigest()[:32]
