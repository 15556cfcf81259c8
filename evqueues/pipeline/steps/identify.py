"""Identifying what a message on the server is: an item's shortcut, an item's original, or new mail."""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from evqueues.catalog import locations, tables
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import batched
from evqueues.catalog.events import Placed
from evqueues.catalog.location_events import record_dated
from evqueues.catalog.records import FolderRecord, Item, Location
from evqueues.catalog.tables import MailboxState, items, mailboxes
from evqueues.catalog.tombstones import past_expired
from evqueues.mime.signature import read_proof
from evqueues.model import PENDING_MARK, EvqueuesError, item_id
from evqueues.pipeline.steps.advance import advance_stored
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.servers.connect import connect
from evqueues.servers.protocol import Mail

ORPHAN = "a shortcut of a former mailbox; `evqueues mailbox link`, `rename` or `move` joins the two"


@dataclass(frozen=True, slots=True)
class Identity:
    item_id: str
    sha256: bytes
    """Of the message on the server."""
    stored: bool = False
    exported: bool = False
    restored: bool = False
    removed: bool = False
    token: str | None = None
    """Set if the message is the item's shortcut."""
    orphan: bool = False
    """It is a shortcut into the archive of a mailbox that vanished, which may yet be linked to this one."""


def new_token() -> str:
    """Names one writing of a shortcut, and tells when it was."""
    return f"{int(time.time())}-{secrets.token_hex(4)}"


def identify(
    context: MailboxContext, mails: dict[str, Mail], requested: Collection[str] = ()
) -> dict[str, Identity]:
    """What is `requested` may be replaced even if it was restored, so only its exact bytes identify it."""
    journal, key = context.mailbox.journal, context.archive.shortcut_key
    digests = {name: hashlib.sha256(mail.raw).digest() for name, mail in mails.items()}
    proofs = {
        name: proof for name, mail in mails.items() if not journal and (proof := read_proof(mail.raw, key))
    }
    contents = {name: mails[name].fingerprint or digest for name, digest in digests.items()}
    candidates = {
        name: [item_id(owner, content) for owner in context.identities] for name, content in contents.items()
    }
    wanted = [
        *(proof.item for proof in proofs.values()),
        *(one for some in candidates.values() for one in some),
    ]
    query = select(items).where(items.c.file_id.is_not(None) | items.c.removed_at.is_not(None))
    known: dict[str, Item] = {
        row.id: row for row in context.catalog.rows(query.where(one_of(items.c.id, wanted)))
    }
    owners = {known[proof.item].mailbox_id for proof in proofs.values() if proof.item in known}
    former = {owner for owner in owners - {context.mailbox.id} if _may_have_become(context, owner)}

    converted = _restored_with_crlf(context, {name: mails[name] for name in mails if name not in requested})

    def identity(name: str) -> Identity:
        proof = proofs.get(name)
        if proof and (item := known.get(proof.item)):
            foreign = item.mailbox_id != context.mailbox.id
            if not foreign or item.mailbox_id in former:
                return Identity(item.id, digests[name], stored=True, token=proof.token, orphan=foreign)
        for candidate in candidates[name]:
            if item := known.get(candidate):
                if item.removed_at:
                    with context.catalog.read() as db:
                        candidate, item = past_expired(db, item, contents[name], mails[name].entry.received)
                if item is None:
                    return Identity(candidate, digests[name])
                if item.removed_at:  # The vault wants nothing of it.
                    return Identity(item.id, digests[name], stored=True, exported=True, removed=True)
                exported, restored = item.export is not None, item.restored_at is not None
                return Identity(item.id, digests[name], stored=True, exported=exported, restored=restored)
        if name in converted:
            return Identity(converted[name], digests[name], stored=True, exported=True, restored=True)
        return Identity(candidates[name][0], digests[name])

    return {name: identity(name) for name in mails}


def _restored_with_crlf(context: MailboxContext, mails: dict[str, Mail]) -> dict[str, str]:
    """The item of each message that has Unix line ends in the vault, and that a restore gave IMAP's."""
    query = (
        select(items.c.id, items.c.sha256, tables.locations.c.received)
        .join_from(tables.locations, items)
        .where(
            one_of(tables.locations.c.received, {mail.entry.received for mail in mails.values()}),
            context.here,
            items.c.restored_at.is_not(None),
            items.c.removed_at.is_(None),
        )
    )
    rows = context.catalog.rows(query)
    dates, by_digest = {row.received for row in rows}, {row.sha256: row.id for row in rows}
    digests = {}
    for name, mail in mails.items():
        if mail.entry.received in dates and not mail.fingerprint:
            digests[name] = hashlib.sha256(mail.raw.replace(b"\r\n", b"\n")).digest()
    return {name: by_digest[digest] for name, digest in digests.items() if digest in by_digest}


def _may_have_become(context: MailboxContext, mailbox_id: str) -> bool:
    """Whether another mailbox may be this one under its old name or server, be that synchronised or not."""
    if context.mailbox.unconfirmed:  # It may be anybody's.
        return True
    [other] = context.catalog.rows(select(mailboxes).where(mailboxes.c.id == mailbox_id))
    server = context.config.servers.get(other.server)
    if other.state != MailboxState.ACTIVE or server is None or other.name == context.mailbox.name:
        return True
    if server.first_group(other.groups):
        return False
    try:
        return other.name not in connect(other.server, server).mailboxes()
    except EvqueuesError:
        return True


def follow(context: MailboxContext, rows: Sequence[Location]) -> None:
    """Fetch messages that may be items in another folder, and record what they are."""
    unchanged = locations.unowned & locations.in_state(*locations.UNIDENTIFIED)
    for folder, batch in context.batches(rows):
        fetched = context.session.fetch(folder.name, [row.key for row in batch])
        found = identify(context, fetched.mails)
        with context.job.write_mailbox() as db:
            batch = list(locations.find(db, locations.among(batch), unchanged))
            locations.forget_missing(
                db, [row for row in batch if row.key not in found and row.key not in fetched.errors]
            )
            record_shortcuts(db, batch, found)
            for row in batch:
                if (one := found.get(row.key)) is None:
                    if row.key in fetched.errors:
                        locations.leave_unidentified(db, row, fetched.errors[row.key])
                elif not one.stored:
                    locations.leave_unidentified(db, row, row.reason or locations.UNEVALUATED)
                elif not one.token:
                    marked = PENDING_MARK in fetched.mails[row.key].entry.flags
                    locations.identify_original(
                        db, row, one.item_id, marked=marked, restored=one.restored, removed=one.removed
                    )
            record_seen(db, folder, found, fetched.mails)
            advance_stored(db, context.config, locations.among(batch))
        del fetched  # Or two large messages would be held at once.


def record_shortcuts(
    db: Connection, rows: Sequence[Location], found: dict[str, Identity], *only_if: locations.Condition
) -> None:
    """Record those of the messages that have turned out to be shortcuts."""
    ours, orphans = [], []
    for row in rows:
        if (one := found.get(row.key)) and one.token:
            if one.orphan:
                orphans.append(row)
            else:
                ours.append((row, one.item_id, one.token))
    locations.identify_shortcuts(db, ours, *only_if)
    locations.disown_shortcuts(db, orphans, ORPHAN, None, *only_if)


def record_seen(
    db: Connection, folder: FolderRecord, found: dict[str, Identity], mails: dict[str, Mail]
) -> None:
    """Record in the ledger the stored items that were seen in this folder."""
    placed = {
        (one.item_id, mails[key].entry.received)
        for key, one in found.items()
        if one.stored and not one.orphan
    }
    record_dated(db, Placed, folder, sorted(placed))


def follow_dated(context: MailboxContext, dates: Iterable[int]) -> None:
    """Identify the unknown messages with these dates: an item's copies and shortcuts all have its date."""
    for some in batched(sorted(set(dates))):
        unknown = locations.unowned & locations.in_state(*locations.UNIDENTIFIED)
        small_enough = tables.locations.c.size <= context.config.storage.max_message_size
        follow(
            context,
            context.locations(context.here, tables.locations.c.received.in_(some), unknown, small_enough),
        )
