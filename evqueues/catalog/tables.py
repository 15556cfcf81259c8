"""The catalog's tables: identity, place and state, and no message text. Times are seconds since 1970."""

import re
from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.engine.default import DefaultExecutionContext

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

RowId = BigInteger().with_variant(Integer, "sqlite")


def _index_where_set(column: str) -> Index:
    is_set = text(f"{column} IS NOT NULL")
    return Index(None, column, sqlite_where=is_set, postgresql_where=is_set)


class MailboxState(StrEnum):
    """A mailbox's state."""

    ACTIVE = "active"
    VANISHED = "vanished"
    CLOSED = "closed"
    MERGED = "merged"


class PersonState(StrEnum):
    """What the directory says of a person's account."""

    ACTIVE = "active"
    DISABLED = "disabled"
    LEFT = "left"


class LocationState(StrEnum):
    """A location's state."""

    FOUND = "found"
    """Seen, and not yet taken or skipped."""
    MOVED = "moved"
    """Looks like a known message in another folder; Process Moved Items in Folder will tell."""
    SKIPPED = "skipped"
    PENDING = "pending"
    FAILED = "failed"
    REPLACING = "replacing"
    """The intent to replace or delete the original is on record; the server shows how far it got."""
    OWED = "owed"
    """The mailbox is over quota, so the original goes first and its shortcut follows."""
    KEPT = "kept"
    SHORTCUT = "shortcut"
    RESTORED = "restored"
    DELETED = "deleted"
    """Deleted by policy, as an original or as an old shortcut. It still counts as a location of the item."""
    IMPORTED = "imported"
    """Came from a file, and belongs in this folder though it is not there."""
    GONE = "gone"


class Cause(StrEnum):
    """Why a message was taken."""

    AGE = "age"
    QUOTA = "quota"
    REQUEST = "request"


settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

servers = Table(
    "servers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("paused_at", Double),
    Column("period", BigInteger, comment="start of the last scheduled period that got its run"),
    Column("synchronized_at", Double),
    Column("polled_at", Double, comment="last look into the archive folders"),
    Column("error", Text),
    Column("error_since", Double),
    Column("rests_until", Double),
)

IS_VANISHED = text("state = 'vanished'")
"""Of a row of `mailboxes`. SQLite uses a partial index only for a query that has the same words."""

mailboxes = Table(
    "mailboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("server", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("journal", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("merged_into", Text, index=True),
    Column("grants", JSON, comment="who may read it by an administrator's word"),
    Column("policy_digest", Text, comment="of the policy that its locations were judged by"),
    Column("quota_used", BigInteger),
    Column("quota_limit", BigInteger),
    Column("processed_at", Double),
    Column("synchronized_at", Double),
    Column("identity", Text, index=True, comment="of its inbox, when it was last known as its owner's"),
    Column("subject", Text, comment="the identity provider and its id for the owner"),
    Column("unconfirmed", Boolean, comment="it looks new, and its logins wait for an administrator"),
    Column("person_id", Text, index=True, comment="its owner in the directory"),
    Column("adopting", Boolean, comment="tied to them by its name, and its mailbox is not yet recognised"),
    Column("groups", JSON, comment="the keys of `groups` that its owner is in, each with the group inside"),
    Column("former_assignments", JSON, comment="until, policy and category, from each group that they left"),
    Index(None, "server", "name"),
    Index(None, "server", sqlite_where=IS_VANISHED, postgresql_where=IS_VANISHED),
)

people = Table(
    "people",
    metadata,
    Column("id", Text, primary_key=True, comment="the directory's permanent id"),
    Column("login", Text, nullable=False),
    Column("mailbox", Text),
    Column("display_name", Text, nullable=False),
    Column("address", Text, comment="the primary one"),
    Column("state", Text, nullable=False),
    Column("since", Double, nullable=False, comment="in this state"),
    Column("groups", JSON, nullable=False, comment="the ids of those that they are directly in"),
    Column("created", Double, comment="when the account was made, if the directory tells"),
    Column("changed", Double, comment="when the entry had last been changed, as of the first reading of it"),
    Column("withheld", JSON, nullable=False, comment="those, nested too, that an answer in doubt lacked"),
)

mailbox_keys = Table(
    "mailbox_keys",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("mailbox_id", Text, primary_key=True, index=True),
    comment="finds archives by their names and grants",
)

folder_readers = Table(
    "folder_readers",
    metadata,
    Column("key", Text, primary_key=True),
    Column("folder_id", RowId, primary_key=True, index=True),
    comment="finds folders by their readers",
)

person_logins = Table(
    "person_logins",
    metadata,
    Column("person_id", Text, primary_key=True),
    Column("key", Text, primary_key=True, index=True, comment="the `name_key` of a login name"),
)

person_addresses = Table(
    "person_addresses",
    metadata,
    Column("person_id", Text, primary_key=True),
    Column("address", Text, primary_key=True, index=True),
    Column("absent_at", Double, comment="the last reading before; empty if the very first one showed it"),
    Column("since", Double, primary_key=True, comment="the first reading that showed it"),
    Column("seen_at", Double, comment="the last reading that showed it; empty while they have it"),
    Column("until", Double, comment="the first reading that no longer did; empty while they have it"),
    comment="who has had each address. A change happened somewhere between two readings of the directory",
)

directory_groups = Table(
    "directory_groups",
    metadata,
    Column("id", Text, primary_key=True, comment="the directory's permanent id"),
    Column("name", Text, nullable=False),
    Column("groups", JSON, nullable=False, comment="the ids of those that it is directly in"),
)

group_names = Table(
    "group_names",
    metadata,
    Column("group_id", Text, primary_key=True),
    Column("key", Text, primary_key=True, index=True, comment="the `name_key` of a name that may mean it"),
)

folders = Table(
    "folders",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("mailbox_id", ForeignKey("mailboxes.id"), nullable=False),
    Column("name", Text, nullable=False),
    Column("use", Text),
    Column("present", Boolean, nullable=False),
    Column("cursor", Text),
    Column("readers", JSON),
    Column("total", BigInteger, comment="of its messages, as the server told it with the cursor"),
    Column("identity", Text, comment="differs for a folder that is made anew under the same name"),
    Column("readers_at", Double, comment="when the server last told its readers"),
    UniqueConstraint("mailbox_id", "name"),
)


def is_folder(mailbox_id: str, name: str) -> ColumnElement[bool]:
    return (folders.c.mailbox_id == mailbox_id) & (folders.c.name == name)


files = Table(
    "files",
    metadata,
    Column("id", RowId, primary_key=True, comment="given after the file is sealed, so it orders backups"),
    Column("name", Text, nullable=False, unique=True),
    Column("segment", BigInteger, unique=True, comment="its number, if it is a ledger segment"),
    Column("size", BigInteger, nullable=False),
    Column("sha256", LargeBinary, nullable=False),
    Column("sealed_at", Double, nullable=False),
    Column("replicated", Boolean, nullable=False, index=True),
    Column("key_id", Text, comment="empty if it is not encrypted"),
    Column("secured_by", Text, comment="the evidence that the file itself is in a backup"),
    Column("secured_at", Double, index=True, comment="since when its keys and its shared parts are safe too"),
    Column("condemned_at", Double, index=True, comment="while set, nothing new may refer to its parts"),
    Column("successor", Text, comment="the pack that compaction wrote to take its place"),
    sqlite_autoincrement=True,
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("used", Boolean, nullable=False, default=False, comment="a file of the vault has needed it"),
    Column("shown_at", Double, comment="when `key verify` saw a second copy"),
)

dropped = Table(
    "dropped",
    metadata,
    Column("name", Text, primary_key=True),
    Column("successor", Text),
    Column("at", Double, nullable=False),
    Column("segment_id", RowId, comment="the file of the ledger that names it; empty until that is sealed"),
    Column("deleted", Boolean, nullable=False, default=False, index=True, comment="from vault and replica"),
    comment="packs that compaction has given up",
)

damage = Table(
    "damage",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("file", Text, nullable=False, index=True),
    Column("problem", Text, nullable=False),
    Column("unreadable", Integer, nullable=False, comment="the number of items"),
    Column("found_at", Double, nullable=False),
    comment="what was wrong with files when they were last verified",
)

parts = Table(
    "parts",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("file_id", ForeignKey("files.id"), primary_key=True, index=True),
    comment="the packs that hold each shared part",
    sqlite_with_rowid=False,
)

part_uses = Table(
    "part_uses",
    metadata,
    Column("file_id", ForeignKey("files.id"), primary_key=True),
    Column("item_id", ForeignKey("items.id"), primary_key=True, index=True),
    Column("sha256", Text, primary_key=True, index=True),
    comment="the shared parts in the recipes of each pack's items",
    sqlite_with_rowid=False,
)

part_claims = Table(
    "part_claims",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("pack", Text, primary_key=True),
    Column("writes", Boolean, nullable=False, comment="the pack brings the part, rather than refers to it"),
    Column("at", Double, nullable=False),
    comment="the shared parts of packs that are being written",
)

copies = Table(
    "copies",
    metadata,
    Column("item_id", ForeignKey("items.id"), primary_key=True),
    Column("file_id", ForeignKey("files.id"), primary_key=True, index=True),
    comment="the packs that have a record of an item, other than the one that it is read from",
    sqlite_with_rowid=False,
)

items = Table(
    "items",
    metadata,
    Column("id", Text, primary_key=True),
    Column("mailbox_id", ForeignKey("mailboxes.id"), nullable=False),
    Column("sha256", LargeBinary, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("file_id", ForeignKey("files.id"), index=True, comment="empty until it is stored"),
    Column("export", Text, comment="the kind of server whose export stream is stored with it"),
    Column("removed_at", Double, comment="its removal is sealed in the ledger; the row is its tombstone"),
    Column("restored_at", Double, comment="while set, its originals are left alone"),
    Column("restore_error", Text),
    Column("restore_note", Text, comment="what its last restore could not bring back"),
    Column("restore_failed_at", Double),
    _index_where_set("removed_at"),
    _index_where_set("restore_failed_at"),
    sqlite_with_rowid=False,
)

IS_UNREADABLE_REPORT = text("kind = 'unreadable'")
"""Of a row of `envelopes`, as above."""

envelopes = Table(
    "envelopes",
    metadata,
    Column("item_id", ForeignKey("items.id"), primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("message_key", Text, nullable=False, index=True, comment="shared by the reports of one message"),
    Column("kind", Text, nullable=False),
    Column("envelope", JSON, nullable=False),
    Column("file_id", ForeignKey("files.id"), nullable=False, index=True),
    Index(None, "item_id", sqlite_where=IS_UNREADABLE_REPORT, postgresql_where=IS_UNREADABLE_REPORT),
)

locations = Table(
    "locations",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("mailbox_id", ForeignKey("mailboxes.id"), nullable=False),
    Column("folder_id", ForeignKey("folders.id"), nullable=False),
    Column("key", Text, comment="the server's name for it; empty once it is no longer there"),
    Column("size", BigInteger, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("item_id", ForeignKey("items.id"), index=True),
    Column("state", Text, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("reason", Text),
    Column("due_at", Double, comment="when to look or try again"),
    Column("work_id", RowId, comment="the work whose batch it is in"),
    Column("origin", Text),
    Column("cause", Text),
    Column("marked", Boolean, nullable=False, default=False),
    Column("failures", Integer, nullable=False, default=0),
    Column("saving", BigInteger, comment="bytes that its release will free, under a quota policy"),
    Column("token", Text, comment="joins an intent to the shortcut that it wrote"),
    Column("flags", JSON(none_as_null=True), comment="of an original that leaves no shortcut to carry them"),
    Column("found_at", BigInteger, comment="when a message with no usable date was first seen"),
    Column("intent_after", BigInteger, comment="the newest location when its intent was recorded"),
    Column("unshared", Boolean, comment="it is not shown to be in the folder that has the name now"),
    UniqueConstraint("folder_id", "key"),
    Index(None, "mailbox_id", "received"),
    Index(None, "state", "mailbox_id", "due_at"),
    _index_where_set("work_id"),
    sqlite_autoincrement=True,
)

tallies = Table(
    "tallies",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True, comment="the id of a mailbox or of a pack"),
    Column("state", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True, comment="not 0 for a difference that is yet to be folded"),
    Column("number", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    comment="counts of items, locations and files, which triggers keep",
    sqlite_with_rowid=False,
)

IS_SPOOLED = text("spooled > 0")
"""Of a row of `work`, as above."""

work = Table(
    "work",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("key", Text, unique=True, comment="names the target, so that it has one waiting row"),
    Column("message", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("server", Text),
    Column("mailbox_id", Text, index=True),
    Column("label", Text, nullable=False),
    Column("args", JSON, nullable=False),
    Column("lock", Text, index=True, comment="rows with the same lock never run together"),
    Column("spooled", BigInteger, nullable=False, default=0),
    Column("asked_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("sent_at", Double),
    Column("attempt", Integer, nullable=False, default=0),
    Column("lease_until", Double, index=True),
    Column("again", Boolean, nullable=False, default=False, comment="asked for anew while it ran"),
    Column("waits_for", Text),
    Column("failures", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("error_since", Double),
    Column("run", Text, comment="the run that it is part of"),
    _index_where_set("run"),
    Index(None, "spooled", sqlite_where=IS_SPOOLED, postgresql_where=IS_SPOOLED),
    Index(None, "sent_at", "due_at"),
    Index(None, "waits_for", "queue", "due_at"),
    sqlite_autoincrement=True,
)

abandoned_tokens = Table(
    "abandoned_tokens",
    metadata,
    Column("token", Text, primary_key=True),
    Column("item_id", Text, nullable=False),
    Column("at", Double, nullable=False),
    comment="of shortcuts that were given up, and that a slow server may yet write",
)

problems = Table(
    "problems",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("topic", Text, nullable=False),
    Column("server", Text, nullable=False, comment="empty if it is the whole archive's"),
    Column("mailbox_id", Text, nullable=False, index=True, comment="empty if it is no one mailbox's"),
    Column("what", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("remedy", Text, nullable=False),
    Column("since", Double, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("uid", Text, nullable=False, unique=True),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("data", JSON, nullable=False),
    comment="ledger events that are not yet sealed into the vault",
    sqlite_autoincrement=True,
)

backups = Table(
    "backups",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("began_at", Double, nullable=False),
    Column("last_file_id", RowId, nullable=False, comment="its list: the files up to this one"),
    Column("pauses_until", Double, nullable=False),
    Column("hooks", Boolean, nullable=False, comment="begun by `backup begin`"),
    comment="backups that have begun and not ended",
    sqlite_autoincrement=True,
)

smtp_entries = Table(
    "smtp_entries",
    metadata,
    Column("name", Text, primary_key=True),
    Column(
        "file_id", ForeignKey("files.id"), comment="the pack that must be secured before it leaves the spool"
    ),
    Column("item_id", Text),
    Column("error", Text),
    Index(None, "file_id", "name"),
)

index_queue = Table(
    "index_queue",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("item_id", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("reread", Text, comment="why it is to be read even if the catalog says the same of it"),
    comment="items that are new to the index, or whose place has changed",
    sqlite_autoincrement=True,
)

unpurged = Table(
    "unpurged",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("item_id", Text, nullable=False),
    comment="removed items that are out of the index, but whose words may still be in its files",
    sqlite_autoincrement=True,
)


def _causes(insert: DefaultExecutionContext) -> str:
    return re.sub("(?m)^.*: ", "", insert.get_current_parameters()["reason"])  # type: ignore[no-untyped-call]


unindexed = Table(
    "unindexed",
    metadata,
    Column("item_id", ForeignKey("items.id"), primary_key=True),
    Column("reason", Text, nullable=False, comment='a line of "file: cause" for each'),
    Column("causes", Text, default=_causes, comment="the same lines without the files"),
    comment="items of which some part could not be read for the index",
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("server", Text, nullable=False),
    Column("kind", Text, nullable=False, comment="run-now, schedule, report or request"),
    Column("only", JSON, nullable=False, comment="the mailboxes that it was limited to"),
    Column("at", Double, nullable=False, index=True),
    Column("mailbox_id", Text, comment="of a request, whose owner may see it"),
    Column("began_at", Double),
    Column("ended_at", Double),
    Column("cut", Text, comment="how it was cut short"),
    Column("items", BigInteger, nullable=False, server_default="0"),
    Column("bytes", BigInteger, nullable=False, server_default="0"),
    Column("failed", BigInteger, nullable=False, server_default="0", comment="messages"),
    Column("failed_mailboxes", BigInteger, nullable=False, server_default="0"),
    Column("estimated", Boolean, comment="release 0.1.0 kept no result, so its items are counted by time"),
)

imports = Table(
    "imports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("seen_at", Double, nullable=False, comment="when its process last wrote here"),
    Column("ended", Text, comment="done or interrupted"),
    Column("mailboxes", JSON, nullable=False),
    Column("tally", JSON, nullable=False),
    Column("failures", JSON, nullable=False, comment="mailbox, cause and number"),
)

intake = Table(
    "intake",
    metadata,
    Column("minute", Double, primary_key=True),
    Column("items", BigInteger, nullable=False),
    comment="how many new items entered the vault, for the last month",
)

growth = Table(
    "growth",
    metadata,
    Column("step", BigInteger, primary_key=True, comment="a minute, an hour or a day, in seconds"),
    Column("start", BigInteger, primary_key=True),
    Column("mail_bytes", BigInteger, nullable=False),
    Column("vault_bytes", BigInteger, nullable=False),
    Column("saved", BigInteger, nullable=False, comment="on the mail servers"),
    comment="the last sizes that were seen in each step of time",
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("password_hash", Text, comment="encrypted; empty if somebody else checks the login"),
    Column("roles", JSON, nullable=False),
    Column("mailbox_ids", JSON, nullable=False, comment="the archives of the person whose account it is"),
    Column("changed_at", Double, nullable=False),
    Column("subject", Text, comment="the identity provider and its id for this person"),
    Column("second_factor", Text, comment="encrypted: the TOTP secret and the digests of the recovery codes"),
    Column("code_step", BigInteger, comment="the time step of the last code that was taken"),
    Column("unapproved", JSON, comment="what an administrator gave it, and an auditor has yet to approve"),
    Column("recorded", Boolean, comment="empty while the ledger does not have it"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("identity", JSON, nullable=False, comment="the login that it stands for"),
    Column("read_only", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("used_at", Double, comment="exact to an hour"),
)

web_sessions = Table(
    "web_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("identity", JSON, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

login_failures = Table(
    "login_failures",
    metadata,
    Column("key", Text, primary_key=True),
    Column("failures", Double, nullable=False, comment="as of `at`; they fade with time"),
    Column("at", Double, nullable=False, index=True),
)

reports = Table(
    "reports",
    metadata,
    Column("run", Text, primary_key=True),
    Column("mailbox", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("report", JSON, nullable=False),
)


trail = Table(
    "trail",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("who", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", JSON, nullable=False),
    Column("segment", BigInteger, comment="the one of the ledger that it was sealed in"),
    Column("list_id", Text),
    Column("case_id", Text),
    _index_where_set("list_id"),
    _index_where_set("case_id"),
    Index(None, "action", "at"),
    comment="the audit trail",
    sqlite_autoincrement=True,
)

trail_items = Table(
    "trail_items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("trail_id", RowId, primary_key=True),
    comment="finds the entries that name an item",
    sqlite_with_rowid=False,
)

listed_items = Table(
    "listed_items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("list_id", Text, primary_key=True),
    comment="the items of the entries that have too many to name them",
    sqlite_with_rowid=False,
)

texts = Table(
    "texts",
    metadata,
    Column("ref", Text, primary_key=True, comment="the hash of its file's content, by which events name it"),
    Column("salt", Text),
    Column("text", JSON(none_as_null=True), comment="empty if it is erased, or its file is missing"),
    Column("digest", Text, index=True, comment="of the text alone, to find it when it is typed again"),
    Column("stored", Boolean, nullable=False, comment="the vault has its file, or of an erased one may have"),
    Column("replicated", Boolean, nullable=False, index=True),
    Column("erased_at", Double),
    comment="what people have typed into ledger events",
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("case_name", Text, nullable=False),
    Column("mailboxes", JSON, nullable=False, comment="the id, server and name of each; none means all"),
    Column("query", Text),
    Column("reason", Text),
    Column("who", Text, nullable=False),
    Column("placed_at", Double, nullable=False),
    Column("released_at", Double),
    Column("case_id", Text),
)

cases = Table(
    "cases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("custodians", JSON, nullable=False, comment="the name, archives and addresses of each"),
    Column("first_day", Text),
    Column("last_day", Text),
    Column("zone", Text, nullable=False, comment="of these days"),
    Column("members", JSON, nullable=False, comment="written as a mailbox's grants are"),
    Column("searches", JSON, nullable=False, comment="the name and query of each"),
    Column("opened_by", Text, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("closed_at", Double),
)

case_tags = Table(
    "case_tags",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("tag", Text, primary_key=True),
    Column("item_id", Text, primary_key=True),
    sqlite_with_rowid=False,
)

case_notes = Table(
    "case_notes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("item_id", Text, nullable=False),
    Column("case_id", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("ciphertext", Text, nullable=False, comment="its key comes from the item's bytes"),
    Index(None, "case_id", "item_id"),
)

removals = Table(
    "removals",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("action", Text, nullable=False, comment="expired or erased"),
    Column("who", Text, nullable=False),
    Column("reason", Text, nullable=False),
    sqlite_with_rowid=False,
)

mailbox_names = Table(
    "mailbox_names",
    metadata,
    Column("mailbox_id", Text, primary_key=True),
    Column("server", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("until", Double, comment="when the archive got another name, or was joined to another"),
    Column("assigned", Boolean, nullable=False, default=False, comment="the next two are known"),
    Column("policy", Text),
    Column("retention", Text, comment="the mailbox's own category"),
    comment="each name that an archive has had, and what the config last gave it under that name",
)

archiving_days = Table(
    "archiving_days",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    comment="when the items with an implausible date were archived",
)


restores = Table(
    "restores",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("mailbox_id", Text, nullable=False, comment="where it goes"),
    Column("item_id", Text, nullable=False),
    Column("copy", Boolean, nullable=False, comment="it goes there as new mail, and its own places stay"),
    Column("under", Text, nullable=False, comment="the folder that a copy's folders go under"),
    Column("everything", Boolean, comment="also where evqueues has removed nothing"),
    UniqueConstraint("item_id", "mailbox_id", "copy", "under"),
    Index(None, "mailbox_id", "id"),
    comment="items that a bulk restore has yet to put back",
    sqlite_autoincrement=True,
)

imap_folders = Table(
    "imap_folders",
    metadata,
    Column("key", Text, primary_key=True, comment="the folder, and how its reader sees it"),
    Column("validity", BigInteger, nullable=False, unique=True),
    Column("next_uid", BigInteger, nullable=False),
    Column("mailbox_id", Text, index=True),
    Column("revision", BigInteger, nullable=False, server_default="0", comment="rises with each write"),
    Column("seen", BigInteger, comment="its messages are right up to this id of `index_queue`"),
)

imap_changes = Table(
    "imap_changes",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("mailbox_id", Text, nullable=False),
    Column("queued", BigInteger, nullable=False, comment="the item's last id in `index_queue`"),
    Index(None, "mailbox_id", "queued"),
    comment="what has left `index_queue`, for the mailboxes that have UIDs",
    sqlite_with_rowid=False,
)

imap_messages = Table(
    "imap_messages",
    metadata,
    Column("validity", BigInteger, primary_key=True),
    Column("uid", BigInteger, primary_key=True),
    Column("item_id", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("flags", Text, comment="empty while its pack cannot be read"),
    sqlite_with_rowid=False,
)


exports = Table(
    "exports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("case_id", Text),
    Column("query", Text, nullable=False),
    Column("options", JSON, nullable=False),
    Column("digest", Text, comment="of the request and of what it chose"),
    Column("state", Text, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("expires_at", Double, comment="empty while a worker has yet to finish it"),
    Column("chosen", JSON, nullable=False, comment="the counts when its set was fixed"),
    Column("generation", Integer, nullable=False, comment="rises when it is written anew"),
    Column("progress", JSON, nullable=False, comment="where the next turn goes on"),
    comment="exports that are being written, or that wait to be downloaded",
)

export_entries = Table(
    "export_entries",
    metadata,
    Column("export_id", Text, primary_key=True),
    Column("key", Text, primary_key=True, comment="gives the order of writing"),
    Column("item_id", Text, nullable=False),
    Column("message_id", Text, nullable=False, comment="the item that stands for its message in a search"),
    Column("folders", JSON, nullable=False, comment="the first is where it is written"),
    Column("repeat", Text, comment="it is a further `report` or `folder` of a message"),
    Column("tags", JSON, nullable=False),
    Column("outcome", Text, comment="empty unless something is wrong with it"),
    Column("problem", Text),
    comment="the files that each export is to hold",
    sqlite_with_rowid=False,
)

export_parts = Table(
    "export_parts",
    metadata,
    Column("export_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    comment="the pieces of each export's zip file, in the spool",
)
