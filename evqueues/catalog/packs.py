"""Packs and their shared parts: what is in them, when they are secured, and how they are dropped."""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, bindparam, exists, false, or_, select

from evqueues.catalog import work
from evqueues.catalog.database import Catalog, Row, insert_new
from evqueues.catalog.tables import (
    copies,
    damage,
    dropped,
    envelopes,
    files,
    items,
    keys,
    part_claims,
    part_uses,
    parts,
    smtp_entries,
)
from evqueues.config.settings import Config
from evqueues.queues import TaskName
from evqueues.units import HOUR

CLAIM_LASTS = HOUR

is_pack = files.c.segment.is_(None)
is_volume = files.c.name.startswith("ledger/volumes/")
is_condemned = files.c.condemned_at.is_not(None)
is_live = items.c.removed_at.is_(None)
is_stored = items.c.file_id.is_not(None) & is_live
"""An item that is in the vault, and has not been removed."""


def ask_for_compaction(db: Connection) -> None:
    work.ask(db, TaskName.COMPACT_VAULT, "vault", urgent=True)


def key_is_shown(file: FromClause = files) -> ColumnElement[bool]:
    return file.c.key_id.is_(None) | file.c.key_id.in_(select(keys.c.id).where(keys.c.shown_at.is_not(None)))


def is_safe_to_merge(config: Config) -> ColumnElement[bool]:
    """Of a row of `files`. Files that no backup takes would only be doubled, since the old ones could not go."""
    return key_is_shown() if config.storage.release == "immediately" else files.c.secured_at.is_not(None)


def is_securable() -> ColumnElement[bool]:
    """Of a row of `files`: it is in a backup under a key with a second copy, and so is each part that it needs."""
    holder = files.alias()
    safe = select(parts.c.sha256).join_from(parts, holder).where(holder.c.secured_by.is_not(None))
    safe = safe.where(key_is_shown(holder), parts.c.sha256 == part_uses.c.sha256)
    lacking = live_uses().where(part_uses.c.file_id == files.c.id, ~safe.exists())
    return files.c.secured_by.is_not(None) & key_is_shown() & ~lacking.exists()


def held_in(file_id: int | None) -> Select[Any]:
    """The ids of the items of which a pack has a record."""
    if file_id is None:
        return select(items.c.id).where(false())
    copied = items.c.id.in_(select(copies.c.item_id).where(copies.c.file_id == file_id))
    return select(items.c.id).where((items.c.file_id == file_id) | copied)


def live_in(db: Connection, file_id: int | None) -> set[str]:
    return set(db.scalars(held_in(file_id).where(is_live)))


def needed_in(db: Connection, file_id: int) -> list[str]:
    """The shared parts of a pack that somebody needs."""
    return list(db.scalars(select(parts.c.sha256).where(parts.c.file_id == file_id, is_needed())))


def only_in(db: Connection, file_id: int) -> bool:
    """Whether a pack has the only copy of a shared part that somebody needs."""
    other = parts.alias()
    elsewhere = exists().where(other.c.sha256 == parts.c.sha256, other.c.file_id != file_id)
    only = select(parts.c.sha256).where(parts.c.file_id == file_id, is_needed(), ~elsewhere)
    return db.scalar(only.limit(1)) is not None


def condemn(db: Connection, *where: ColumnElement[bool]) -> int:
    return db.execute(
        files.update().where(is_pack, ~is_condemned, *where).values(condemned_at=time.time())
    ).rowcount


def succeed(db: Connection, names: list[str], successor: str) -> None:
    if names:
        condemn(db, files.c.name.in_(names))
        db.execute(files.update().where(files.c.name.in_(names)).values(successor=successor))


def note_key(db: Connection, key_id: str, **values: Any) -> None:
    db.execute(insert_new(keys).values(id=key_id))
    # Each new pack notes its key, and a row that is not changed is not locked.
    differs = or_(*(keys.c[name].is_distinct_from(value) for name, value in values.items()))
    db.execute(keys.update().where(keys.c.id == key_id, differs).values(values))


def heir(db: Connection, name: str | None) -> Row | None:
    """The last pack in the line of successors that begins with this name, if the catalog has it."""
    while name:
        row = db.execute(select(files).where(files.c.name == name)).first()
        gone = db.execute(select(dropped).where(dropped.c.name == name)).first()
        if row and not gone and not row.successor:
            return row
        name = gone.successor if gone else row.successor if row else None
    return None


def apply_drops(db: Connection, *which: ColumnElement[bool]) -> None:
    """Take the dropped packs out of the catalog, and hand what lives in them to their successors.

    One stays while something that lives is only in it: a later part of the ledger tells where that went.
    """
    for old in db.execute(
        select(files.c.id, files.c.name).join(dropped, dropped.c.name == files.c.name).where(*which)
    ).all():
        new = heir(db, old.name)
        new_id = new.id if new else None
        if not live_in(db, old.id) <= live_in(db, new_id) or only_in(db, old.id):
            continue
        removed = held_in(old.id).where(~is_live)
        db.execute(envelopes.delete().where(envelopes.c.item_id.in_(removed)))
        db.execute(smtp_entries.update().where(smtp_entries.c.item_id.in_(removed)).values(file_id=None))
        db.execute(items.update().where(items.c.file_id == old.id, ~is_live).values(file_id=None))
        for table in (items, envelopes, smtp_entries):
            db.execute(table.update().where(table.c.file_id == old.id).values(file_id=new_id))
        at_home = exists().where(items.c.id == copies.c.item_id, items.c.file_id == new_id)
        db.execute(copies.delete().where(copies.c.file_id == new_id, at_home))
        for table in (copies, parts, part_uses):
            db.execute(table.delete().where(table.c.file_id == old.id))
        db.execute(files.delete().where(files.c.id == old.id))
        db.execute(damage.delete().where(damage.c.file == old.name))


_HOLDERS = (
    select(files.c.name)
    .join_from(parts, files)
    .where(parts.c.sha256 == bindparam("digest"))
    .order_by(files.c.id.desc())
)


def holders(catalog: Catalog, digest: str, *where: ColumnElement[bool]) -> list[str]:
    """The names of the packs that hold a part, newest first."""
    query = _HOLDERS.where(*where) if where else _HOLDERS
    return [row.name for row in catalog.rows(query, {"digest": digest})]


def live_uses() -> Select[Any]:
    return select(part_uses.c.sha256).join_from(part_uses, items).where(items.c.removed_at.is_(None))


def is_needed() -> ColumnElement[bool]:
    """Of a row of `parts`: a live item has it, or a pack that is being written refers to it."""
    claimed = exists().where(
        part_claims.c.sha256 == parts.c.sha256,
        ~part_claims.c.writes,
        part_claims.c.at > time.time() - CLAIM_LASTS,
    )
    return live_uses().where(part_uses.c.sha256 == parts.c.sha256).exists() | claimed
