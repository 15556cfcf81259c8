"""The day of archiving, which stands in for a received date that cannot be right."""

from sqlalchemy import ColumnElement, exists, select

from evqueues.archive.apply import record_and_apply
from evqueues.archive.handle import Archive
from evqueues.catalog import clock
from evqueues.catalog.events import Dated
from evqueues.catalog.tables import archiving_days, files, index_queue, items
from evqueues.model import EARLIEST
from evqueues.units import DAY

IMPLAUSIBLE = (items.c.received < EARLIEST) | (items.c.received > files.c.sealed_at + DAY)


def note_archiving_days(archive: Archive, *queued: ColumnElement[bool]) -> None:
    """Put on record when new items with an implausible date were archived; their pack's age does not last.

    `queued` picks rows of the index's queue.
    """
    undated = (
        select(items.c.id, files.c.sealed_at)
        .join_from(items, files)
        .where(
            items.c.id.in_(select(index_queue.c.item_id).where(*queued)),
            items.c.removed_at.is_(None),
            IMPLAUSIBLE,
        )
        .where(~exists().where(archiving_days.c.item_id == items.c.id))
    )
    while rows := archive.catalog.rows(undated.limit(1000)):
        with archive.catalog.write() as db:
            earliest = clock.no_earlier_than_ledger(db, 0)
            record_and_apply(db, Dated({row.id: max(row.sealed_at, earliest) for row in rows}))
