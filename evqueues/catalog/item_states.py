"""The changes of an item's state that other packages make, each as one function."""

import time
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection, exists, select

from evqueues.catalog import imap_changes
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import insert_new
from evqueues.catalog.records import Item
from evqueues.catalog.tables import copies, items, locations

REMOVED = "it has expired or was erased; `evqueues audit` tells when and why"


def add(db: Connection, mailbox_id: str, new: Iterable[tuple[str, bytes, int, int]]) -> None:
    """Add items that are not stored yet, each as (id, sha256, size, received). Known ones stay as they are."""
    db.execute(
        insert_new(items).values(mailbox_id=mailbox_id),
        [{"id": one, "sha256": sha256, "size": size, "received": date} for one, sha256, size, date in new],
    )


def delete_unused(db: Connection) -> None:
    """Delete the items that were never stored and that no location wants any longer."""
    db.execute(
        items.delete().where(
            items.c.file_id.is_(None),
            items.c.removed_at.is_(None),
            ~exists().where(copies.c.item_id == items.c.id),
            ~exists().where(locations.c.item_id == items.c.id),
        )
    )


def mark_stored(db: Connection, ids: Collection[str], file_id: int) -> None:
    db.execute(items.update().where(one_of(items.c.id, ids)).values(file_id=file_id))


def set_content(db: Connection, item_id: str, sha256: bytes, size: int) -> None:
    """Exchange gives other bytes for each fetch, and those that are stored first are the item's."""
    db.execute(items.update().where(items.c.id == item_id).values(sha256=sha256, size=size))


def mark_exported(db: Connection, item_id: str, form: str | None, file_id: int) -> None:
    """An item is read from the first pack that has its export stream."""
    unexported = items.update().where(items.c.id == item_id, items.c.export.is_(None))
    db.execute(unexported.values(export=form, file_id=file_id))


def move_to_repaired_pack(
    db: Connection, item_id: str, file_id: int | None, sha256: bytes, size: int, export: str | None
) -> None:
    live = items.update().where(items.c.id == item_id, items.c.removed_at.is_(None))
    db.execute(live.values(file_id=file_id, sha256=sha256, size=size, export=export))
    imap_changes.doubt(db, select(items.c.mailbox_id).where(items.c.id == item_id))


def request_restore(db: Connection, ids: Collection[str]) -> Sequence[Item]:
    """Clear what the last restore of these items left to say, and give them."""
    asked = items.update().where(items.c.id.in_(ids))
    asked = asked.values(restore_error=None, restore_note=None, restore_failed_at=None)
    return db.execute(asked.returning(items)).all()


def refuse_restore_of_removed(db: Connection, ids: Collection[str]) -> set[str]:
    """Gives the ids of those that are removed."""
    removed = items.update().where(items.c.id.in_(ids), items.c.removed_at.is_not(None))
    return set(db.scalars(removed.values(restore_error=REMOVED).returning(items.c.id)))


def mark_restored(db: Connection, ids: Collection[str], at: float) -> None:
    """From now on their originals are neither replaced nor deleted."""
    db.execute(items.update().where(items.c.id.in_(ids)).values(restored_at=at))


def unmark_restored(db: Connection, ids: Collection[str]) -> None:
    db.execute(items.update().where(items.c.id.in_(ids)).values(restored_at=None))


def fail_restore(db: Connection, item_id: str, error: str) -> None:
    unmark_restored(db, [item_id])
    set_restore_error(db, [item_id], error)


def set_restore_error(db: Connection, ids: Collection[str], error: str) -> None:
    """For a restore that has not touched the items' own locations."""
    failed = items.update().where(items.c.id.in_(ids))
    db.execute(failed.values(restore_error=error, restore_failed_at=time.time()))


def set_restore_note(db: Connection, ids: Collection[str], note: str) -> None:
    db.execute(items.update().where(items.c.id.in_(ids)).values(restore_note=note))
