"""What the catalog and the vault have for the index's entries."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import Connection, select

from evqueues.archive.handle import Archive
from evqueues.catalog.arrays import one_of
from evqueues.catalog.items import folders_of
from evqueues.catalog.tables import envelopes, files, folders, items, locations, mailboxes
from evqueues.model import VaultError
from evqueues.search.entries import Described, StoredItem
from evqueues.search.tokenizer import fold

_SENT_NAMES = (
    *("sent", "sent items", "sent mail", "sent messages", "sent-mail"),
    *("gesendet", "gesendete elemente", "gesendete objekte", "envoyes", "elements envoyes", "enviados"),
)


_STORED = (
    select(*items.c["id", "mailbox_id", "sha256", "size", "received", "file_id"])
    .add_columns(files.c.name.label("pack"), *mailboxes.c["server", "name", "journal"])
    .select_from(items.join(files).join(mailboxes))
    .where(items.c.removed_at.is_(None))
)
_LOCATED = select(
    locations.c.item_id, *locations.c["id", "state", "since"], folders.c.name.label("folder"), folders.c.use
).join_from(locations, folders)


@lru_cache(maxsize=1024)
def is_authors_folder(name: str, use: str | None) -> bool:
    """Whether the mail in a folder was written by the mailbox's owner, so that its Bcc header is theirs."""
    top = fold(name).removeprefix("inbox/").removeprefix("[gmail]/").partition("/")[0]
    return use in ("sent", "drafts") or top in _SENT_NAMES


def describe(db: Connection, item_ids: Sequence[str]) -> list[Described]:
    """The entries that these items belong to, in the vault's order. One that is unstored or removed has none."""
    keys = select(envelopes.c.message_key).where(one_of(envelopes.c.item_id, item_ids))
    reports, key_of = defaultdict(list), {}
    related = select(*envelopes.c["item_id", "message_key", "envelope"]).where(
        envelopes.c.message_key.in_(keys)
    )
    # Not by pack, or compaction changes stamps.
    for item_id, key, envelope in db.execute(related.order_by(envelopes.c.digest)):
        reports[item_id].append(envelope)
        key_of[item_id] = key
    wanted = sorted({*item_ids, *reports})
    rows = map(StoredItem._make, db.execute(_STORED.where(one_of(items.c.id, wanted))).all())
    located, authored = defaultdict(list), set()
    for at in db.execute(_LOCATED.where(one_of(locations.c.item_id, wanted))).all():
        item_id, *_, folder, use = at
        located[item_id].append(at)
        if is_authors_folder(folder, use):
            authored.add(item_id)
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.received, row.id)):
        groups[row.mailbox_id, key_of.get(row.id, row.id)].append(row)
    described = [
        Described(
            ids=[row.id for row in group],
            row=group[0],
            later_rows=group[1:],
            folders=sorted({name for row in group for name in folders_of(located[row.id])}),
            sent=group[0].id in authored,
            envelopes=[envelope for row in group for envelope in reports.get(row.id, ())],
        )
        for group in groups.values()
    ]
    return sorted(described, key=lambda one: one.row.file_id)


def in_reading_order(archive: Archive, described: Sequence[Described]) -> list[Described]:
    """Neighbours in a pack share a frame, which is then unpacked once."""
    by_pack = defaultdict(list)
    for one in described:
        by_pack[one.row.pack].append(one)
    for name, theirs in by_pack.items():
        with suppress(VaultError):
            position = archive.pack(name).position
            theirs.sort(key=lambda one: position(one.row.sha256.hex()))
    return [one for theirs in by_pack.values() for one in theirs]


def read_stored(archive: Archive, item: StoredItem) -> bytes:
    return archive.read_by_hash(item.id, item.pack, item.sha256.hex())
