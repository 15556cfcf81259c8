"""Entering one file of the vault in the catalog."""

import hashlib
import json
import time
from collections import defaultdict
from functools import partial
from typing import Any

from sqlalchemy import Connection, select

from evqueues.catalog import growth, item_states, locations, mailboxes, packs, tables
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Catalog, batched, insert_new, now
from evqueues.catalog.events import PackWritten, record
from evqueues.catalog.index_queue import touch
from evqueues.catalog.locks import LockScope
from evqueues.catalog.packs import holders
from evqueues.catalog.tables import (
    MailboxState,
    copies,
    damage,
    dropped,
    envelopes,
    files,
    items,
    part_uses,
    parts,
)
from evqueues.vault.pack import Pack, Record
from evqueues.vault.pack_cache import PackCache
from evqueues.vault.paths import measure
from evqueues.vault.stores.encrypted import key_id
from evqueues.vault.stores.protocol import FileStore


def enter_pack(catalog: Catalog, vault: FileStore, name: str) -> None:
    """Reassemble a pack's items from the vault, and only then count them as stored."""
    pack = PackCache(vault, partial(holders, catalog)).pack(name)
    pack.check()
    enter_checked(catalog, vault, pack, set())


def enter_checked(
    catalog: Catalog, vault: FileStore, pack: Pack, incomplete: set[str], sealed: dict[str, Any] | None = None
) -> None:
    """Enter a pack whose items have all been read back, except the incomplete. Twice does no harm.

    `sealed` is the size and hash that the ledger has for it, and that count whatever has become of the file.
    """
    used = {step["part"] for steps in pack.recipes.values() for step in steps}
    for digest in () if sealed else set(pack.shared) - used:
        pack.part(digest)  # It is kept for other packs, so no item here has proved it.
    facts = file_facts(vault, pack.name)
    # Any other pack changes what is known of other packs, or of damage.
    is_new_mail = not (sealed or incomplete or pack.replaces)
    with catalog.write(LockScope({r.mailbox.id for r in pack.records}) if is_new_mail else None) as db:
        if db.scalar(select(dropped.c.name).where(dropped.c.name == pack.name)):
            return
        if enter_file(db, facts | (sealed or {})):
            if not sealed:
                record(db, PackWritten(pack.name, facts["size"], facts["sha256"].hex()))
            elif incomplete or sealed["sha256"] != facts["sha256"]:
                problem = f"{pack} is damaged, or needs a part from a pack that is"
                found = {"problem": problem, "unreadable": len(incomplete), "found_at": time.time()}
                db.execute(damage.insert().values(file=pack.name, **found))
            packs.succeed(db, pack.replaces, pack.name)
        file_id = db.execute(select(files.c.id).where(files.c.name == pack.name)).scalar_one()
        whole: set[str] = set()
        for some in batched(list(pack.by_id.values())):
            entered, new = _enter_items(db, {stored.id: stored for stored in some}, file_id, incomplete)
            whole |= entered
            if new and not (sealed or pack.replaces):
                growth.note_stored(db, new)
        for item_id in whole & pack.exports.keys():
            _enter_export(db, pack.exports[item_id], file_id)
        if journaled := [_envelope_row(r, file_id) for r in pack.records if r.envelope and r.id in whole]:
            db.execute(insert_new(envelopes), journaled)
        _enter_parts(db, pack, file_id)
        touch(db, () if pack.replaces else whole)


def file_facts(vault: FileStore, name: str) -> dict[str, Any]:
    size, sha256 = measure(vault, name)
    return {"name": name, "size": size, "sha256": sha256, "key_id": key_id(vault, name)}


def enter_file(db: Connection, facts: dict[str, Any]) -> int | None:
    """The file's id, if it is new."""
    if facts["key_id"]:
        packs.note_key(db, facts["key_id"], used=True)
    file_id: int | None = db.scalar(
        insert_new(files).values(**facts, sealed_at=now(db), replicated=False).returning(files.c.id)
    )
    return file_id


def _enter_export(db: Connection, stream: Record, file_id: int) -> None:
    """An item is read from the pack that has its export stream."""
    unexported = (items.c.id == stream.id) & items.c.export.is_(None)
    former = db.scalar(select(items.c.file_id).where(unexported))
    item_states.mark_exported(db, stream.id, stream.form, file_id)
    if former not in (None, file_id):
        moved = (copies.c.item_id == stream.id) & (copies.c.file_id == file_id)
        db.execute(copies.update().where(moved).values(file_id=former))


def _enter_parts(db: Connection, pack: Pack, file_id: int) -> None:
    if pack.shared:
        db.execute(insert_new(parts).values(file_id=file_id), [{"sha256": one} for one in pack.shared])
    if uses := [
        {"item_id": stored.id, "sha256": step["part"]}
        for stored in pack.records
        for step in pack.recipe(stored)
        if step.get("shared")
    ]:
        db.execute(insert_new(part_uses).values(file_id=file_id), uses)


def _enter_items(
    db: Connection, records: dict[str, Record], file_id: int, incomplete: set[str]
) -> tuple[set[str], int]:
    """Give the ids of those that are whole and not removed, and how many of them were not stored before."""
    named = one_of(items.c.id, records)
    unknown = defaultdict(list)
    known = {
        row.id: row
        for row in db.execute(select(items.c.id, items.c.file_id, items.c.removed_at).where(named))
    }
    for item_id in records.keys() - known.keys():
        unknown[records[item_id].mailbox, records[item_id].folder].append(records[item_id])
    for (owner, folder), group in unknown.items():
        values = {"server": owner.server, "name": owner.name, "journal": owner.journal, "since": time.time()}
        db.execute(insert_new(tables.mailboxes).values(id=owner.id, state=MailboxState.ACTIVE, **values))
        mailbox_id = mailboxes.by_id(db, owner.id).merged_into or owner.id
        item_states.add(db, mailbox_id, ((r.id, bytes.fromhex(r.sha256), r.size, r.received) for r in group))
        locations.add_former(db, locations.folder_named(db, mailbox_id, folder), [r.id for r in group])
    if removed := {row.id for row in known.values() if row.removed_at is not None}:
        packs.ask_for_compaction(db)
    whole = records.keys() - incomplete - removed
    first = {one for one in whole if one not in known or known[one].file_id is None}
    for stored in map(records.__getitem__, first):
        # The fetch that is stored first is the item's bytes, whichever was made first.
        if stored.fingerprint:
            item_states.set_content(db, stored.id, bytes.fromhex(stored.sha256), stored.size)
    item_states.mark_stored(db, first, file_id)
    if others := records.keys() - first - {row.id for row in known.values() if row.file_id == file_id}:
        db.execute(insert_new(copies).values(file_id=file_id), [{"item_id": one} for one in others])
    locations.keep_skipped(db, whole)
    return whole, len(first)


def envelope_digest(envelope: dict[str, Any] | None) -> str:
    """Tells apart the deliveries of one message. All else in an envelope follows from the message's bytes."""
    smtp = (envelope or {}).get("smtp")
    return hashlib.sha256(json.dumps(smtp, sort_keys=True).encode()).hexdigest()[:32] if smtp else ""


def _envelope_row(stored: Record, file_id: int) -> dict[str, Any]:
    envelope = stored.envelope or {}
    return {
        "item_id": stored.id,
        "digest": envelope_digest(envelope),
        "message_key": envelope["message_key"],
        "kind": envelope["kind"],
        "envelope": envelope,
        "file_id": file_id,
    }
