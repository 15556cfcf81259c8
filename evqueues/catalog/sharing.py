"""Which mail a folder's readers get: what is in that very folder, and what policy deleted from it.

A folder's row goes by its name, so when another folder takes the name, the earlier locations become `unshared`.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from evqueues.catalog import imap_changes, locations, tables
from evqueues.catalog.database import batched
from evqueues.catalog.events import Deleted, FolderChanged, record
from evqueues.catalog.records import FolderRecord, Location
from evqueues.catalog.tables import LocationState, folders, is_folder

_TAKEN_OFF = locations.in_state(LocationState.DELETED, LocationState.OWED)


def shared_locations(*columns: Any) -> Select[Any]:
    """Never former locations, since their owner may have moved the mail away, nor imports, which never were there."""
    there = locations.on_server | (_TAKEN_OFF & folders.c.identity.is_not(None))
    query = select(*columns).select_from(tables.locations.join(folders))
    return query.where(
        there, tables.locations.c.item_id.is_not(None), tables.locations.c.unshared.is_not(True)
    )


def shared_items(db: Connection, mailbox_id: str, folder: str) -> Sequence[str]:
    return db.scalars(shared_locations(tables.locations.c.item_id).where(is_folder(mailbox_id, folder))).all()


def has_identity(db: Connection, mailbox_id: str, folder: str) -> bool:
    return db.scalar(select(folders.c.identity).where(is_folder(mailbox_id, folder))) is not None


def note_identity(db: Connection, folder: FolderRecord, identity: str) -> None:
    """The caller sees to the locations that have keys, which the server can be asked about."""
    if _set_identity(db, folder.mailbox_id, folder.name, identity, _TAKEN_OFF):
        record(db, FolderChanged(folder.mailbox_id, folder.name, identity))


def _set_identity(
    db: Connection, mailbox_id: str, name: str, identity: str, doubted: ColumnElement[bool]
) -> bool:
    other = folders.update().where(is_folder(mailbox_id, name), folders.c.identity.is_distinct_from(identity))
    folder_id = db.scalar(other.values(identity=identity, readers_at=None).returning(folders.c.id))
    if folder_id is not None:
        db.execute(
            tables.locations.update()
            .where(tables.locations.c.folder_id == folder_id, doubted)
            .values(unshared=True)
        )
        imap_changes.doubt(db, mailbox_id, only_shared=True)
    return folder_id is not None


def set_unshared(db: Connection, ids: Sequence[int], unshared: bool, *only_if: ColumnElement[bool]) -> None:
    for some in batched(ids):
        these = tables.locations.c.id.in_(some)
        db.execute(tables.locations.update().where(these, *only_if).values(unshared=unshared))
        imap_changes.doubt(db, select(tables.locations.c.mailbox_id).where(these), only_shared=True)


def folder_identity(db: Connection, rows: Sequence[Location]) -> str | None:
    """The identity of the folder that these locations are in, if they all are in the one that has its name now."""
    query = (
        select(folders.c.identity, tables.locations.c.unshared)
        .join_from(tables.locations, folders)
        .distinct()
    )
    found = db.execute(query.where(tables.locations.c.id.in_([row.id for row in rows]))).all()
    return found[0].identity if found and not any(row.unshared for row in found) else None


def apply_folder_changed(db: Connection, event: FolderChanged) -> None:
    folder = locations.folder_named(db, event.mailbox, event.folder)
    _set_identity(db, folder.mailbox_id, folder.name, event.identity, _TAKEN_OFF | locations.on_server)


def unshare_if_elsewhere(db: Connection, folder: FolderRecord, event: Deleted) -> None:
    """Mail may have been deleted from an earlier folder of this name."""
    if folder.identity is None or folder.identity != event.identity:
        theirs = (tables.locations.c.folder_id == folder.id) & locations.of_items(event.items)
        db.execute(tables.locations.update().where(theirs, _TAKEN_OFF).values(unshared=True))
