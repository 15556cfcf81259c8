"""The UIDs under which mail programs know archived mail. Only the IMAP server gives them, when a folder is opened."""

import json
import time
from array import array
from collections.abc import Collection, Mapping, Sequence
from sys import intern
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Text, bindparam, cast, exists, func, select, tuple_

from evqueues.catalog import sharing
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Row, batched
from evqueues.catalog.packs import is_stored
from evqueues.catalog.settings import IMAP_VALIDITY
from evqueues.catalog.tables import (
    LocationState,
    files,
    folders,
    imap_changes,
    imap_folders,
    imap_messages,
    is_folder,
    items,
    locations,
)

_STORED = (
    select(*items.c["id", "mailbox_id", "sha256", "size", "received"], files.c.name)
    .join_from(items, files)
    .where(is_stored)
)


class Stored(NamedTuple):
    id: str
    mailbox_id: str
    sha256: bytes
    size: int
    received: int
    pack: str


class Messages(NamedTuple):
    """Columns, by rising UID: an object for each message would take several times the memory."""

    uids: "array[int]"
    ids: list[str]
    sizes: "array[int]"
    received: "array[int]"
    flags: list[str]
    """Each message's, with spaces between them."""


def _shown(located: Select[*tuple[Any, ...]], mailbox_id: str, name: str) -> Select[*tuple[Any, ...]]:
    here = is_folder(mailbox_id, name)
    return located.join(items, items.c.id == locations.c.item_id).where(here, is_stored)


def _counts() -> ColumnElement[bool]:
    """`folders_of` in SQL: an item is where it is, or else where it was last."""
    other = locations.alias()
    later = tuple_(other.c.since, other.c.id) > tuple_(locations.c.since, locations.c.id)
    outranked = exists().where(
        other.c.item_id == locations.c.item_id, (other.c.state != LocationState.GONE) | later
    )
    return (locations.c.state != LocationState.GONE) | ~outranked


def sizes_in(
    db: Connection, mailbox_id: str, name: str, only: Collection[str] | None, *, shared: bool
) -> dict[str, int]:
    """The size of each item that a folder shows to its owner, or to those it is shared with."""
    located: Select[*tuple[Any, ...]]
    if shared:
        located = sharing.shared_locations(items.c.id, items.c.size)
    else:
        located = select(items.c.id, items.c.size).select_from(locations.join(folders)).where(_counts())
    if only is None:
        return dict(db.execute(_shown(located, mailbox_id, name)).all())
    # With the folder in its WHERE, SQLite would go through all of that for each batch.
    placed = located.add_columns(folders.c.mailbox_id, folders.c.name).join(
        items, items.c.id == locations.c.item_id
    )
    return {
        item_id: size
        for some in batched(sorted(only))
        for item_id, size, *place in db.execute(placed.where(is_stored, locations.c.item_id.in_(some)))
        if place == [mailbox_id, name]
    }


def stored(db: Connection, item_ids: Sequence[str]) -> list[Stored]:
    """Those of these items that are stored and not removed."""
    if not item_ids:
        return []
    return list(map(Stored._make, db.execute(_STORED.where(one_of(items.c.id, item_ids))).all()))


def folder(db: Connection, key: str) -> Row | None:
    return db.execute(select(imap_folders).where(imap_folders.c.key == key)).first()


def add_folder(db: Connection, key: str, mailbox_id: str) -> None:
    """No two folders have one UIDVALIDITY, since a name may come to mean another. It follows the clock, so that it
    also grows when the catalog is lost."""
    if folder(db, key) is None:
        validity = max(int(time.time()), (IMAP_VALIDITY.get(db) or 0) + 1)
        IMAP_VALIDITY.set(db, validity)
        db.execute(
            imap_folders.insert().values(validity=validity, key=key, mailbox_id=mailbox_id, next_uid=1)
        )


def messages(db: Connection, validity: int) -> Messages:
    """Each column comes as one text, which takes a fraction of the time of a row for each message."""
    one = imap_messages.c
    joined = [
        *(func.aggregate_strings(cast(column, Text), ",") for column in one["uid", "size", "received"]),
        func.aggregate_strings(one.item_id, "\n"),
        func.aggregate_strings(func.coalesce(one.flags, ""), "\n"),
    ]
    *numbers, ids, flags = db.execute(select(*joined).where(one.validity == validity)).one()
    if ids is None:
        return Messages(array("q"), [], array("q"), array("q"), [])
    uids, sizes, received = (json.loads(f"[{text}]") for text in numbers)
    columns: list[list[Any]] = [uids, ids.split("\n"), sizes, received, list(map(intern, flags.split("\n")))]
    if uids != sorted(uids):  # The columns agree in their order, but SQL promises none.
        order = sorted(range(len(uids)), key=uids.__getitem__)
        columns = [list(map(column.__getitem__, order)) for column in columns]
    return Messages(
        array("q", columns[0]), columns[1], array("q", columns[2]), array("q", columns[3]), columns[4]
    )


def unflagged(db: Connection, validity: int) -> dict[str, int]:
    """The UID of each item whose flags could not be read."""
    query = select(imap_messages.c.item_id, imap_messages.c.uid).where(imap_messages.c.flags.is_(None))
    return dict(db.execute(query.where(imap_messages.c.validity == validity)).all())


def advance(db: Connection, state: Row, added: int, seen: int | None) -> Row | None:
    """Begins each write to a folder, and gives its new row. None if somebody else has written since `state`."""
    unchanged = (imap_folders.c.validity == state.validity) & (imap_folders.c.revision == state.revision)
    new = {"revision": state.revision + 1, "next_uid": state.next_uid + added, "seen": seen}
    return db.execute(imap_folders.update().where(unchanged).values(new).returning(imap_folders)).first()


def append(db: Connection, validity: int, first_uid: int, new: Sequence[Mapping[str, object]]) -> None:
    if rows := [{"validity": validity, "uid": uid, **one} for uid, one in enumerate(new, first_uid)]:
        db.execute(imap_messages.insert(), rows)


def set_flags(db: Connection, validity: int, flags: Mapping[int, str]) -> None:
    one = (imap_messages.c.validity == validity) & (imap_messages.c.uid == bindparam("its_uid"))
    if flags:
        rows = [{"its_uid": uid, "flags": its} for uid, its in flags.items()]
        db.execute(imap_messages.update().where(one), rows)


def expunge(db: Connection, validity: int, uids: Sequence[int]) -> None:
    for some in batched(uids):
        db.execute(
            imap_messages.delete().where(imap_messages.c.validity == validity, imap_messages.c.uid.in_(some))
        )


def forget_all(db: Connection) -> None:
    """A catalog that was put back from a backup would give UIDs again that clients know as other messages."""
    db.execute(imap_messages.delete())
    db.execute(imap_folders.delete())
    db.execute(imap_changes.delete())
