"""The keys of the `settings` table, each with the type of its JSON value."""

from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar

from sqlalchemy import Connection, bindparam, select

from evqueues.catalog.tables import settings

T = TypeVar("T")
_VALUE = select(settings.c.value).where(settings.c.name == bindparam("name"))


@dataclass(frozen=True)
class Setting(Generic[T]):
    name: str

    def get(self, db: Connection) -> T | None:
        value: T | None = db.scalar(_VALUE, {"name": self.name})
        return value

    def set(self, db: Connection, value: T | None) -> None:
        """None deletes it."""
        db.execute(settings.delete().where(settings.c.name == self.name))
        if value is not None:
            db.execute(settings.insert().values(name=self.name, value=value))

    def of(self, *parts: object) -> "Setting[T]":
        """The setting of one server, mailbox or store."""
        return Setting(" ".join((self.name, *map(str, parts))))


class Backup(TypedDict):
    at: float
    by: str


class FailedLogins(TypedDict):
    since: float
    noted: int
    """How many have an audit entry."""
    more: dict[str, int]
    """The others, by name."""


class AlertTarget(TypedDict):
    told: int
    """The number of the last notice that it has got."""
    next_try: float
    error: str | None
    error_since: float | None


class Noticed(TypedDict):
    first: float
    last: float
    summary: str
    told: bool


class Notice(TypedDict):
    number: int
    label: str
    summary: str
    body: str


class AlertState(TypedDict):
    problems: dict[str, Noticed]
    outbox: list[Notice]
    targets: dict[str, AlertTarget]
    numbered: int
    summary_day: str
    sent_at: float | None


ALERTS = Setting[AlertState]("alerts")
VAULT_MARKER = Setting[dict[str, Any]]("marker")
"""The fields of the vault's `Marker`."""
WEB_SECRET = Setting[str]("web_secret")
CLOCK = Setting[dict[str, Any]]("clock")
NEWEST_EVENT = Setting[float]("newest_event")
UPKEEP_AT = Setting[float]("upkeep_at")
IMAP_VALIDITY = Setting[int]("imap_validity")
"""The last UIDVALIDITY that was given."""

# Accounts
ACCOUNT_KEYS = Setting[list[str]]("account_keys")
FAILED_LOGINS = Setting[FailedLogins]("failed_logins")
"""Those of the hour that is running."""
SETUP_LINKS = Setting[dict[str, float]]("setup_links")
"""The digests of the links that make the first administrator, each with its end."""

# Mail servers
RELEASE_DIGEST = Setting[str]("release_digest")
LISTED = Setting[list[str]]("listed")
"""Of a server: the mailboxes that it listed."""
POLLED_UP_TO = Setting[str]("polled_up_to")
"""Of a server: the last mailbox that the round through the archive folders has reached, until that ends."""
GROUPS_READ = Setting[dict[str, bool]]("groups_read")
"""Of a server: the keys of `groups` that the directory was asked about, and whether its answer is believed."""
GROUPS_ASKED_AT = Setting[float]("groups_asked_at")
"""Of a server: when a synchronisation last asked the directory about its groups, with or without an answer."""
DIRECTORY_CONFIRMED_AT = Setting[float]("directory_confirmed_at")
"""When an administrator last said that a short answer of the directory is right."""
DIRECTORY_READ_AT = Setting[float]("directory_read_at")
"""The time of its last answer that was not in doubt."""
DIRECTORY_ASKED_AT = Setting[float]("directory_asked_at")
ROUND_TRIP = Setting[str]("round_trip")
"""Of a server: the address at which a round trip succeeded."""
PROBES = Setting[dict[str, Any]]("probes")
"""Of a server and a mailbox id, which is empty for the server as a whole."""
WRITTEN_PROBES = Setting[dict[str, dict[str, Any]]]("written_probes")
"""Of a mailbox id."""
SMTP_PARKED = Setting[dict[str, float]]("smtp_parked")
SMTP_LISTED = Setting[tuple[float | None, int]]("smtp_listed")
"""When a long spool was last listed, unless it is to be listed again at once, and how many entries it had."""
SMTP_TRICKLE = Setting[tuple[float, float]]("smtp_trickle")
"""When Store SMTP was first and last asked for, since the mail last paused."""
SMTP_REFUSALS = Setting[list[list[Any]]]("smtp_refusals")

# The vault
REPLICA = Setting[str]("replica")
REPLICAS = Setting[list[str]]("replicas")
"""Every replica that was ever in use."""
LAST_BACKUP = Setting[Backup]("last_backup")
TRIGGERED_BACKUP = Setting[int]("triggered_backup")
TIDIED_AT = Setting[float]("tidied_at")
COMPACTED_AT = Setting[float]("compacted_at")
MERGE_BEFORE = Setting[float]("merge_before")
FORGOTTEN_DROPS = Setting[str]("forgotten_drops")
"""The greatest name among the dropped packs that only the ledger still knows of."""
LOCKED_PACKS = Setting[dict[str, float | None]]("locked_packs")
"""Of a store: the dropped packs that Object Lock keeps there, each with its lock's end."""
OBJECT_LOCK = Setting[tuple[float, str]]("object_lock")
"""When locks were last extended, and a digest of the rules then."""
VERIFY_ROUND = Setting[dict[str, Any]]("verify_round")
VERIFIED_AT = Setting[float]("verified_at")
VERIFY_ASKED_AT = Setting[float]("verify_asked_at")
VERIFY_OWED = Setting[int]("verify_owed")

# Removals
EXPIRED_AT = Setting[float]("expired_at")
REMOVED_AT = Setting[float]("removed_at")
"""The time of the last removal whose compaction has yet to be asked for."""
SCRUB = Setting[dict[str, int]]("scrub")
"""`asked` and `done` count the requests; `erased` is the last one that wants the catalog's files written anew."""

# The search index
INDEX = Setting[dict[str, Any]]("index")
INDEX_PROBED_AT = Setting[float]("index_probed_at")
"""When the index worker was last asked to see whether the cluster answers."""
INDEX_HOME = Setting[dict[str, Any]]("index_home")
INDEX_REBUILD = Setting[bool]("index_rebuild")
"""Asks the index worker to build anew."""
INDEX_SUSPECT = Setting[bool]("index_suspect")
"""Asks the index worker to check every file."""
