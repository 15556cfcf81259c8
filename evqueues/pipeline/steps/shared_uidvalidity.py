"""Telling inboxes apart that have one UIDVALIDITY. IMAP promises only that it differs from the folder's last one.

Some servers count it from 1 in every mailbox. Dovecot takes the time, which mailboxes share that were made at once.
"""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, exists, select

from evqueues.catalog import locations, tables
from evqueues.catalog.database import Catalog
from evqueues.catalog.records import Mailbox
from evqueues.catalog.tables import MailboxState, folders, is_folder, mailboxes
from evqueues.model import Entry
from evqueues.servers.names import INBOX
from evqueues.servers.protocol import Session

_SAMPLE = 24


def is_distinctive(identity: str | None) -> bool:
    """A time or a random number is far larger than a count."""
    return identity is not None and not (identity.isdigit() and int(identity) < 100_000_000)


def is_its_alone(catalog: Catalog, mailbox: Mailbox, identity: str | None) -> bool:
    """Whether an inbox with this identity can be no other archive's."""
    if not (identity and is_distinctive(identity)):
        return False
    return not (identity.isdigit() and catalog.scalar(select(exists(_others(mailbox, identity)))))


def folders_its_alone(catalog: Catalog, mailbox: Mailbox) -> dict[str, str]:
    """By name, the identities of the folders beside the inbox that no other archive's folder of that name has."""
    theirs = select(folders).where(folders.c.mailbox_id == mailbox.id, folders.c.name != INBOX)
    known = {row.name: row.identity for row in catalog.rows(theirs) if is_distinctive(row.identity)}
    named = select(folders.c.name, folders.c.identity).where(
        folders.c.mailbox_id.in_(_others(mailbox)),
        folders.c.identity.in_(theirs.with_only_columns(folders.c.identity).correlate(None)),
    )
    shared = {row.name for row in catalog.rows(named) if known.get(row.name) == row.identity}
    return {name: one for name, one in known.items() if not (name in shared and one.isdigit())}


def inbox_cursor(catalog: Catalog, mailbox: Mailbox) -> str:
    """On IMAP it begins with UIDVALIDITY and UIDNEXT."""
    inbox = is_folder(mailbox.id, INBOX)
    return catalog.scalar(select(folders.c.cursor).where(inbox)) or ""


def may_be_another_inbox(catalog: Catalog, session: Session, mailbox: Mailbox, identity: str | None) -> bool:
    """Whether its UIDs start again, name other messages than they did, or name those of another archive."""
    if identity is None or is_its_alone(catalog, mailbox, identity):
        return False
    uids, new = re.compile(rf"{identity}:(\d+):"), list[str]()
    if before := uids.match(cursor := inbox_cursor(catalog, mailbox)):
        scan = session.scan(INBOX, cursor)
        if (now := uids.match(scan.cursor)) and int(now[1]) < int(before[1]):
            return True
        new = list(scan.keys[-_SAMPLE:])
    inbox = select(folders.c.id).where(is_folder(mailbox.id, INBOX))
    column = tables.locations.c
    standing = select(column.key, column.received).where(
        column.folder_id == inbox.scalar_subquery(), locations.on_server, locations.unowned
    )
    known = catalog.rows(standing.order_by(column.key).limit(_SAMPLE))
    entries = session.describe(INBOX, {*new, *(row.key for row in known)})
    there = [row for row in known if row.key in entries]
    if any(entries[row.key].received != row.received for row in there):
        return True
    arrived = [entries[key] for key in new if key in entries]
    return 2 * len(there) < _SAMPLE and _are_anothers(catalog, mailbox, identity, arrived)


def _are_anothers(catalog: Catalog, mailbox: Mailbox, identity: str, arrived: Sequence[Entry]) -> bool:
    """Mail to everybody has one date and size everywhere, but seldom one UID. A vanished archive has kept no UIDs."""
    if not arrived:
        return False
    column = tables.locations.c
    query = (
        select(column.key, column.received, column.size, mailboxes.c.state)
        .join_from(tables.locations, mailboxes)
        .where(
            column.mailbox_id.in_(_others(mailbox, identity).correlate(None)),
            column.received.in_({one.received for one in arrived}),
        )
    )
    theirs = {
        (row.key, row.received, row.size)
        for row in catalog.rows(query)
        if row.key or row.state != MailboxState.ACTIVE
    }
    return any((key, one.received, one.size) in theirs for one in arrived for key in (one.key, None))


def _others(mailbox: Mailbox, identity: str | None = None) -> Select[Any]:
    """The server's other archives. One that looks new or was joined to another may be of this very mailbox."""
    query = select(mailboxes.c.id).where(
        mailboxes.c.server == mailbox.server,
        mailboxes.c.id != mailbox.id,
        mailboxes.c.state != MailboxState.MERGED,
        mailboxes.c.unconfirmed.is_not(True),
    )
    return query.where(mailboxes.c.identity == identity) if identity else query
