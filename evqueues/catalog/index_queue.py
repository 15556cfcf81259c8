"""The queue of items for the index worker. The IMAP server learns from it too which items have changed."""

import time
from collections.abc import Iterable
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, Text, exists, func, literal, select

from evqueues.catalog import imap_changes, locks, work
from evqueues.catalog.arrays import as_rows, one_of
from evqueues.catalog.database import Row
from evqueues.catalog.locks import Last
from evqueues.catalog.settings import REMOVED_AT
from evqueues.catalog.tables import index_queue, items, locations, unindexed, unpurged
from evqueues.queues import TaskName

_COLUMNS = ("item_id", "at", "reread")


class Reread(StrEnum):
    """Why an item that has not changed is read again."""

    OCR = "ocr"
    RETRY = "retry"
    """Pictures on which OCR has failed are tried again too."""


def touch(db: Connection, item_ids: Iterable[str | None], reread: Reread | None = None) -> None:
    """Note that stored items are new, or may have other folders. One that has not changed costs little."""
    if some := sorted(set(filter(None, item_ids))):
        touch_where(db, one_of(items.c.id, some), reread)


def touch_at(db: Connection, location_ids: Iterable[int]) -> None:
    """Touch the items that are at these locations."""
    if some := list(location_ids):
        touch_where(db, items.c.id.in_(select(locations.c.item_id).where(one_of(locations.c.id, some))))


def touch_where(db: Connection, chosen: ColumnElement[bool], reread: Reread | None = None) -> None:
    stored = select(items.c.id, literal(time.time()), literal(reread and reread.value, Text)).where(
        chosen, items.c.file_id.is_not(None)
    )
    in_vault_order = stored.order_by(items.c.file_id)
    if locks.has_scope(db) and locks.may_overlap(db):
        # Added while the row of Index Items is locked, they get their ids in the order of the commits.
        # The index and the IMAP server both rely on that: neither looks below an id that it has seen.
        if rows := db.execute(in_vault_order).all():
            ask_for_indexing(db)
            locks.before_commit(db, (Last.INDEX_QUEUE,), _append, *rows)
    elif db.execute(index_queue.insert().from_select(_COLUMNS, in_vault_order)).rowcount:
        ask_for_indexing(db)


def _append(db: Connection, *rows: Row) -> None:
    db.execute(
        index_queue.insert().from_select(_COLUMNS, as_rows([index_queue.c[name] for name in _COLUMNS], rows))
    )


def dequeue(db: Connection, done: ColumnElement[bool]) -> None:
    imap_changes.keep(db, done)
    db.execute(index_queue.delete().where(done))


def retry_unindexed(db: Connection) -> int:
    touch_where(db, items.c.id.in_(select(unindexed.c.item_id)), Reread.RETRY)
    ask_for_indexing(db, urgent=True)
    return db.scalar(select(func.count()).select_from(unindexed)) or 0


def purge_is_due(db: Connection) -> bool:
    """Not while mail is being removed, or each batch would have the same files rewritten."""
    return REMOVED_AT.get(db) is None and bool(db.scalar(select(exists().select_from(unpurged))))


def ask_to_purge(db: Connection) -> None:
    if purge_is_due(db):
        work.ask(db, TaskName.PURGE_INDEX, "index")


def ask_for_ocr(db: Connection, *, urgent: bool = False) -> None:
    work.ask(db, TaskName.RECOGNIZE_TEXT, "index", urgent=urgent)


def ask_for_indexing(db: Connection, *, urgent: bool = False) -> None:
    work.ask(db, TaskName.INDEX_ITEMS, "index", urgent=urgent)
