"""Fixing an export's set, so that mail which arrives or moves later changes nothing in it."""

import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from evqueues.archive.handle import Archive
from evqueues.catalog import exports, tables
from evqueues.catalog.database import Row, batched, insert_new
from evqueues.catalog.exports import ExportState, Repeat
from evqueues.catalog.packs import is_stored
from evqueues.catalog.tables import MailboxState, dropped, export_entries, files, items, mailboxes
from evqueues.model import UsageError
from evqueues.search.documents import describe
from evqueues.search.entries import Described, StoredItem
from evqueues.search.query import parse
from evqueues.search.searcher import searching
from evqueues.transfer.exporter.summary import Chosen, Options
from evqueues.transfer.gaps import Gaps, gaps
from evqueues.transfer.selection import Selection
from evqueues.units import DAY

_SLICE = 1000


class HitsChanged(UsageError):
    """The search no longer gives the set that was shown."""


@dataclass(frozen=True)
class Hits:
    """Stands for the set that a search found at one moment."""

    total: int
    mark: int
    """The newest of their packs. What is stored or indexed later nearly always lies after it."""
    digest: str


@dataclass(frozen=True)
class Wanted:
    selection: Selection
    items: Sequence[str] | None = None
    """Exactly these, in place of the query."""
    hits: Hits | None = None
    """Exactly what the query found then."""
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allowed: Callable[[Connection, Sequence[str]], Collection[str]] = lambda _, ids: ids


def hits_now(archive: Archive, selection: Selection) -> Hits:
    total = mark = digest = 0
    for ids in _hits(archive, selection, narrowed=True):
        newest = archive.catalog.scalar(select(func.max(items.c.file_id)).where(items.c.id.in_(ids)))
        total, mark, digest = total + len(ids), max(mark, newest or 0), digest ^ _digest(ids)
    return Hits(total, mark, f"{digest:x}")


def _digest(ids: Iterable[str]) -> int:
    """The same in any order, and those of slices combine by XOR."""
    digest = 0
    for one in ids:
        digest ^= int.from_bytes(hashlib.sha256(one.encode()).digest()[:16])
    return digest


def choose(archive: Archive, wanted: Wanted, options: Options, **columns: Any) -> Row:
    """Record a new export. A bad query or a missing index raises, and leaves nothing behind."""
    archive.require_vault()
    # First, since the index may catch up while it is searched.
    missed = (
        gaps(archive, wanted.selection, by_index=wanted.hits is not None)
        if wanted.items is None or wanted.selection.needs_index
        else Gaps()
    )
    export_id, now = secrets.token_hex(8), time.time()
    columns |= {"id": export_id, "query": wanted.selection.query, "options": asdict(options), "asked_at": now}
    with archive.catalog.write() as db:
        blank: dict[str, Any] = {"chosen": {}, "progress": {}, "generation": 0, "expires_at": now + DAY}
        db.execute(tables.exports.insert().values(state=ExportState.DIRECT, **columns, **blank))
    try:
        taken = later = 0
        for ids in _slices(archive, wanted):
            with archive.catalog.read() as db:
                described = describe(db, list(wanted.allowed(db, ids)))
                found = _as_of(db, described, wanted.hits.mark) if wanted.hits else described
            if wanted.hits:
                left_out = {i for one in described for i in one.ids}.difference(*(one.ids for one in found))
                taken ^= _digest(set(ids) - left_out)
                later += len(described) - len(found)
            entries = [entry for one in found for entry in _entries(one, wanted, options)]
            missed.unindexed.difference_update(ids, *(one.ids for one in found))
            if wanted.items is not None:
                missed.counts["unavailable"] += len(set(ids).difference(*(one.ids for one in found)))
            if entries:
                with archive.catalog.write() as db:
                    db.execute(insert_new(export_entries).values(export_id=export_id), entries)
        if wanted.hits and wanted.hits.digest != f"{taken:x}":
            raise HitsChanged("the hits have changed since they were shown")
        with archive.catalog.read() as db:
            chosen, digest = _counted(db, export_id, wanted.selection, missed, later)
        asked = repr((columns["name"], columns["who"], columns["case_id"], columns["query"], options, digest))
        with archive.catalog.write() as db:
            exports.change(
                db, export_id, chosen=asdict(chosen), digest=hashlib.sha256(asked.encode()).hexdigest()
            )
            export = exports.by_id(db, export_id)
    except BaseException:
        with archive.catalog.write() as db:
            exports.delete(db, export_id)
        raise
    assert export
    return export


def _slices(archive: Archive, wanted: Wanted) -> Iterator[Sequence[str]]:
    selection = wanted.selection
    if wanted.items is not None:
        yield from batched(wanted.items, _SLICE)
        return
    if selection.needs_index or wanted.hits:
        yield from _hits(archive, selection, narrowed=wanted.hits is not None)
        return
    query = select(items.c.id).where(is_stored, selection.covers(items.c.mailbox_id)).order_by(items.c.id)
    after = ""
    while rows := archive.catalog.rows(query.where(items.c.id > after).limit(_SLICE)):
        yield [row.id for row in rows]
        after = rows[-1].id


def _hits(archive: Archive, selection: Selection, *, narrowed: bool) -> Iterator[Sequence[str]]:
    """`narrowed` leaves a mailbox and a folder to the index, as a page of hits does. The catalog may know better."""
    named: list[str | None] = [*(selection.mailboxes or ())] if narrowed else []
    folder = selection.folder if narrowed else None
    for mailbox_id in named or [None]:
        with searching(archive, selection.query, selection.scope, mailbox_id, folder) as index:
            for ids in index.reader.all_ids(index.search(parse(selection.query))):
                yield from batched(ids, _SLICE)


def _as_of(db: Connection, found: list[Described], mark: int) -> list[Described]:
    """Without what was stored after the mark. A pack that compaction has written since holds older mail."""
    if not (later := {one.row.pack for one in found if one.row.file_id > mark}):
        return found
    for table in (files, dropped):
        later -= set(db.scalars(select(table.c.successor).where(table.c.successor.in_(later))))
    return [one for one in found if any(row.pack not in later for row in (one.row, *one.later_rows))]


def _entries(one: Described, wanted: Wanted, options: Options) -> Iterator[dict[str, Any]]:
    """An entry for each report and folder. For reading, one for the message does."""
    selection, first = wanted.selection, one.row
    folders = selection.folders_of({"mailbox_id": first.mailbox_id, "folders": one.folders})
    if not folders or (selection.mailboxes is not None and first.mailbox_id not in selection.mailboxes):
        return
    copies: list[tuple[StoredItem, list[str], Repeat | None]] = [(first, folders, None)]
    if options.format != "pdf":
        copies += [(first, [folder], Repeat.FOLDER) for folder in folders[1:]]
        copies += [(report, folders[:1], Repeat.REPORT) for report in one.later_rows]
    tags = sorted({tag for item_id in one.ids for tag in wanted.tags.get(item_id, ())})
    for item, its_folders, repeat in copies:
        # By folder, since an mbox is one member of the zip file; then by pack, which is then opened once.
        folder = hashlib.sha256(its_folders[0].encode(errors="replace")).hexdigest()[:16]
        yield {
            "key": f"{item.mailbox_id}{folder}{item.file_id:010x}{max(item.received, 0):010x}{item.id}",
            "item_id": item.id,
            "message_id": first.id,
            "folders": its_folders,
            "repeat": repeat,
            "tags": tags,
        }


def _counted(
    db: Connection, export_id: str, selection: Selection, missed: Gaps, later: int
) -> tuple[Chosen, str]:
    digest, repeats, size = hashlib.sha256(), Counter[str | None](), 0
    query = select(*export_entries.c["key", "repeat", "tags"], items.c.size).where(
        export_entries.c.export_id == export_id
    )
    query = query.join(items, items.c.id == export_entries.c.item_id).order_by(export_entries.c.key)
    for row in db.execute(query, execution_options={"yield_per": _SLICE}):
        digest.update(repr((row.key, row.tags)).encode())
        repeats[row.repeat] += 1
        size += row.size
    named = select(mailboxes).where(
        mailboxes.c.id.in_(selection.mailboxes or ()), mailboxes.c.state != MailboxState.MERGED
    )
    chosen = Chosen(
        messages=repeats[None],
        files=repeats.total(),
        size=size,
        mailboxes=sorted(f"{row.server}/{row.name}" for row in db.execute(named)),
        folder=selection.folder,
        gaps={**missed.counts, "unindexed": len(missed.unindexed)},
        skipped=dict(missed.reasons.most_common()),
        later=later,
    )
    return chosen, digest.hexdigest()
