"""Telling whether the mailbox that has a name on the server is the one that the name's archive was made for."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from evqueues.catalog import locations, mailboxes, rights, succession, tables
from evqueues.catalog.database import Catalog, Row, batched
from evqueues.catalog.records import Mailbox
from evqueues.catalog.tables import LocationState, MailboxState, accounts, folders, items
from evqueues.config.patterns import fold
from evqueues.jobs.execute import Job, LeaseLost
from evqueues.mime.signature import claimed_item
from evqueues.model import Entry, item_id
from evqueues.pipeline.steps.shared_uidvalidity import (
    folders_its_alone,
    inbox_cursor,
    is_distinctive,
    is_its_alone,
    may_be_another_inbox,
)
from evqueues.queues import TaskName
from evqueues.servers.names import INBOX
from evqueues.servers.protocol import ServerDown, ServerError, Session, Throttled
from evqueues.units import MB

_SAMPLE = 24
"""Known messages that are looked for. Half must be there, since anybody may have a few of a colleague's."""
_FETCHED = 100
_LARGEST_FETCHED = 1 * MB

Write = Callable[[], AbstractContextManager[Connection]]


def require_same_mailbox(job: Job, mailbox: Mailbox, session: Session) -> None:
    """Raises LeaseLost if the mailbox belongs to another archive, which then has the work."""
    message = job.row.message
    thorough = message == TaskName.SYNCHRONIZE_MAILBOX or (
        bool(mailbox.unconfirmed) and message == TaskName.PROCESS_MAILBOX
    )
    if mailbox.journal:
        return
    identity = None
    with _ignoring_folder_errors():
        identity = session.identity(INBOX)
    if _recognize(job.catalog, job.write, mailbox, session, identity, thorough):
        job.dispatch()
        raise LeaseLost


def recognize(catalog: Catalog, write: Write, mailbox: Mailbox, session: Session, *, thorough: bool) -> bool:
    """Give the name to the archive that the mailbox belongs to. True if that is not this one.

    Unless the inbox has changed, only a thorough check goes through the mail for that of an earlier archive.
    """
    return _recognize(catalog, write, mailbox, session, session.identity(INBOX), thorough)


def _recognize(
    catalog: Catalog, write: Write, mailbox: Mailbox, session: Session, identity: str | None, thorough: bool
) -> bool:
    if mailbox.person_id and mailbox.identity is None:
        _require_renamed_on_server(catalog, session, mailbox, identity)
    if _give_name(catalog, write, mailbox, session, identity, thorough):
        return True
    if mailbox.adopting and (identity is not None or mailbox.identity is None):
        with write() as db:
            now = mailboxes.by_id(db, mailbox.id)
            if now.adopting and (now.name, now.person_id) == (mailbox.name, mailbox.person_id):
                mailboxes.update_identity(db, mailbox.id, adopting=None)
    return False


def _require_renamed_on_server(
    catalog: Catalog, session: Session, mailbox: Mailbox, identity: str | None
) -> None:
    """The directory may give a renamed person's name to a joiner while the server still has their mail under it."""
    with catalog.read() as db:
        others = succession.renamed_from(db, mailbox)
    for other in others:
        if _is_back(catalog, session, other, mailbox, identity):
            raise ServerError(
                f'the mailbox "{mailbox.name}" still has the mail of the person who is now "{other.name}" in '
                "the directory; rename it on the mail server too"
            )


def _give_name(
    catalog: Catalog, write: Write, mailbox: Mailbox, session: Session, identity: str | None, thorough: bool
) -> bool:
    changed = identity is not None and identity != mailbox.identity
    reset = False
    with _ignoring_folder_errors():
        reset = may_be_another_inbox(catalog, session, mailbox, identity)
    changed = changed or reset
    if not (changed or thorough):
        return False
    with catalog.read() as db:
        earlier = succession.predecessors(db, mailbox)
    itself = not changed or _is_same_mailbox(catalog, session, mailbox, identity, reset)
    old = next((one for one in earlier if _is_back(catalog, session, one, mailbox, identity)), None)
    if not (changed or old):
        return False
    with write() as db:
        now = mailboxes.by_id(db, mailbox.id)
        moved_on = now.name != mailbox.name or now.identity not in (mailbox.identity, identity)
        if now.state != MailboxState.ACTIVE or moved_on:
            return True
        if old and mailboxes.by_id(db, old.id).state != MailboxState.VANISHED:
            old = None
        if old and not (itself and succession.is_being_changed(db, now.id)):
            succession.take_up(db, old, now, identity, joining=itself)
        elif not itself and now.identity == mailbox.identity:
            succession.begin_anew(db, now, identity)
        else:
            if identity not in (None, now.identity):
                mailboxes.update_identity(db, now.id, identity=identity)
            return False
    return True


def _is_same_mailbox(
    catalog: Catalog, session: Session, mailbox: Mailbox, identity: str | None, reset: bool
) -> bool:
    """Whether a mailbox whose inbox is not the known one has only been renumbered or migrated."""
    with catalog.read() as db:
        samples = _samples(db, mailbox.id)
    if mailbox.identity is None and not reset:
        validity = inbox_cursor(catalog, mailbox).partition(":")[0]  # All that an earlier release kept.
        if validity == identity:
            return True
        if not (validity.isdigit() and str(identity).isdigit()):
            standing = [row for row in samples[0] if row.key]
            if not standing or any(_is_on_server(session, row) for row in standing):
                return True
    with catalog.read() as db:
        if not _has_something_to_inherit(db, mailbox):
            return True
    return _has_its_folder(catalog, session, mailbox) or _has_half(catalog, session, mailbox, samples, set())


def _is_on_server(session: Session, row: Row) -> bool:
    with _ignoring_folder_errors():
        return bool(session.describe(row.folder, [row.key]))
    return False


def _is_back(catalog: Catalog, session: Session, old: Mailbox, begun: Mailbox, identity: str | None) -> bool:
    if identity == old.identity and is_its_alone(catalog, old, identity):
        return True
    with catalog.read() as db:
        samples = _samples(db, old.id)
        again = (items.c.mailbox_id == begun.id) & items.c.id.in_(
            [item_id(begun.id, row.sha256) for row in chain(*samples) if row.sha256]
        )
        archived_twice = set(db.scalars(select(items.c.sha256).where(again)))
    return _has_its_folder(catalog, session, old) or _has_half(catalog, session, old, samples, archived_twice)


def _has_something_to_inherit(db: Connection, mailbox: Mailbox) -> bool:
    if mailbox.grants or mailboxes.has_items(db, mailbox.id):
        return True
    if rights.with_key(db, rights.GRANT, mailbox.id, mailbox.name):
        return True
    tied = {one for ids in db.scalars(select(accounts.c.mailbox_ids)) for one in ids}
    return bool({mailbox.id, fold(mailbox.name)} & tied)


def _has_its_folder(catalog: Catalog, session: Session, mailbox: Mailbox) -> bool:
    known = folders_its_alone(catalog, mailbox)
    for folder in session.folders() if known else ():
        with _ignoring_folder_errors():
            if (
                not folder.problem
                and folder.name in known
                and session.identity(folder.name) == known[folder.name]
            ):
                return True
    return False


def _samples(db: Connection, mailbox_id: str) -> list[Sequence[Row]]:
    """A mailbox that was put back from a backup lacks its newest mail, and has what policy deleted last.

    One whose originals went first may have nothing but shortcuts that are not on record yet.
    """
    known = _known_mail(db, mailbox_id)
    oldest = sorted(known, key=lambda row: row.received)[: _SAMPLE // 2]
    deleted = _mail_of(mailbox_id).where(locations.in_state(LocationState.DELETED))
    unanswered = _mail_of(mailbox_id).where(
        locations.in_state(LocationState.OWED), tables.locations.c.reason == locations.BEING_WRITTEN
    )
    latest = (
        query.order_by(tables.locations.c.since.desc()).limit(_SAMPLE) for query in (deleted, unanswered)
    )
    return [known, oldest, *(db.execute(query).all() for query in latest)]


def _mail_of(mailbox_id: str) -> Select[Any]:
    query = select(tables.locations, folders.c.name.label("folder"), items.c.sha256)
    return query.select_from(tables.locations.join(folders).outerjoin(items)).where(
        tables.locations.c.mailbox_id == mailbox_id
    )


def _known_mail(db: Connection, mailbox_id: str) -> list[Row]:
    """The oldest and the newest of what is in a mailbox, or else of what was there last."""
    theirs = tables.locations.c.mailbox_id == mailbox_id
    standing: ColumnElement[bool] = locations.on_server
    if not db.scalar(select(exists().where(theirs, standing))):
        gone = locations.in_state(LocationState.GONE)
        last = db.scalar(select(func.max(tables.locations.c.since)).where(theirs, gone)) or 0
        off = select(tables.locations.c.item_id).where(
            theirs,
            locations.in_state(*locations.OFF_THE_SERVER),
            tables.locations.c.item_id.is_not(None),
        )
        standing = gone & (tables.locations.c.since >= last - 1) & tables.locations.c.item_id.not_in(off)
    query = _mail_of(mailbox_id).where(standing)
    ends = (
        query.order_by(by).limit(_SAMPLE // 2)
        for by in (tables.locations.c.received, tables.locations.c.received.desc())
    )
    return list({row.item_id or row.id: row for end in ends for row in db.execute(end)}.values())


def _has_half(
    catalog: Catalog,
    session: Session,
    mailbox: Mailbox,
    samples: Sequence[Sequence[Row]],
    digests: set[bytes],
) -> bool:
    """Whether half of one of the samples is there.

    Archived mail and shortcuts are known by their bytes; other mail, and very large, by size and date or key.
    """
    known = list(chain(*samples))
    if not known:
        return False
    shapes = {(row.received, row.size) for row in known}
    dates, sizes = {date for date, _ in shapes}, {size for _, size in shapes}
    alike = [(folder, one) for folder, one in _entries(session) if one.received in dates or one.size in sizes]
    seen = {(one.received, one.size) for _, one in alike}
    # A Maildir that is copied keeps its files' names, and may lose their dates.
    named = {(one.key, one.size) for _, one in alike if is_distinctive(one.key.partition(":")[0])}
    alike.sort(key=lambda pair: (pair[1].received not in dates, pair[1].size not in sizes))
    keys = defaultdict(list)
    for folder, one in [pair for pair in alike if pair[1].size <= _LARGEST_FETCHED][:_FETCHED]:
        keys[folder].append(one.key)
    joined = catalog.rows(select(tables.mailboxes.c.id).where(tables.mailboxes.c.merged_into == mailbox.id))
    owners, ids = [mailbox.id, *(row.id for row in joined)], set()
    for folder, some in keys.items():
        with _ignoring_folder_errors():
            for mail in session.fetch(folder, some).mails.values():
                digest = mail.fingerprint or hashlib.sha256(mail.raw).digest()
                ids |= {claimed_item(mail.raw), *(item_id(owner, digest) for owner in owners)}

    def is_there(row: Row) -> bool:
        if row.item_id and (row.item_id in ids or row.sha256 in digests):
            return True
        looks_alike = (row.received, row.size) in seen or (row.key, row.size) in named
        return looks_alike and (not row.item_id or row.size > _LARGEST_FETCHED)

    return any(sample and 2 * sum(map(is_there, sample)) >= len(sample) for sample in samples)


def _entries(session: Session) -> Iterator[tuple[str, Entry]]:
    for folder in session.folders():
        with _ignoring_folder_errors():
            for keys in batched(() if folder.problem else session.list_keys(folder.name)):
                for entry in session.describe(folder.name, keys).values():
                    yield folder.name, entry


@contextmanager
def _ignoring_folder_errors() -> Iterator[None]:
    """A folder that cannot be read proves nothing, and stops no other."""
    try:
        yield
    except (ServerDown, Throttled):
        raise
    except ServerError:
        pass
