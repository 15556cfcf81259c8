"""Entering the vault's files in the catalog: those just written, and those that it does not know."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import ColumnElement, func, select

from evqueues.archive.apply import apply_sealed
from evqueues.archive.register_pack import enter_checked, enter_file, file_facts
from evqueues.archive.strangers import strangers_among
from evqueues.archive.texts import learn, note_stored
from evqueues.catalog import clock, imap_uids, packs, trail
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Catalog
from evqueues.catalog.events import Audited, Event, FolderEvent, PackDropped, PackWritten, parse, refs_of
from evqueues.catalog.packs import holders
from evqueues.catalog.tables import copies, dropped, events, files, items
from evqueues.model import VaultError
from evqueues.vault.keys import KeyTrouble
from evqueues.vault.pack import MissingPart, Pack, Record
from evqueues.vault.pack_cache import PackCache
from evqueues.vault.paths import LEDGER, PACKS, VOLUMES, confirm, measure, numbers_in, segment_name
from evqueues.vault.segment import Segment, has_segment, load_segment, read_segment, segment_facts
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore, NewerFormat, is_no_damage
from evqueues.vault.volume import Volume

log = logging.getLogger(__name__)

_LAST_SEGMENT = select(func.max(files.c.segment))

Sealed = dict[str, dict[str, Any]]
"""By a pack's name, the size and the hash that the ledger has for it."""

Progress = Callable[[int, int], None]
"""Takes what is done, and the total."""


def no_progress(done: int, total: int) -> None:
    """The progress of work that nobody watches."""


def last_segment(catalog: Catalog) -> int:
    return catalog.scalar(_LAST_SEGMENT) or 0


def catch_up(catalog: Catalog, vault: FileStore, *, thorough: bool, progress: Progress = no_progress) -> None:
    """Learn what the vault holds beyond the catalog. Only a thorough look lists the packs every time."""
    last = last_segment(catalog)
    if last and not has_segment(vault, last):
        raise VaultError(
            f"the catalog is ahead of the vault: {vault}/{segment_name(last)} is missing; "
            "put the vault's newer files back from a later backup, or run `evqueues repair`"
        )
    if not (thorough or has_segment(vault, last + 1)):
        return
    ledger = {
        name: numbers[-1]
        for name in vault.names(LEDGER if thorough else VOLUMES)
        if (numbers := numbers_in(name))
    }
    newest = max(ledger.values(), default=0)
    adopt_packs(catalog, vault, progress=progress)
    while has_segment(vault, last + 1):
        last += 1
        enter_segment(catalog, vault, last)
    entered = {
        row.name for row in catalog.rows(select(files.c.name).where(files.c.segment > 0, packs.is_volume))
    }
    for name in ledger.keys() - entered:
        # The newest segment keeps a row of its own, whose hash the next one names.
        if name.startswith(VOLUMES) and ledger[name] < last:
            enter_volume(catalog, vault, name)
    if newest > last:
        raise VaultError(
            f"the ledger has a gap: {vault}/{segment_name(last + 1)} is missing; "
            "put it back from a backup, or run `evqueues repair`"
        )


def adopt_packs(
    catalog: Catalog, vault: FileStore, sealed: Sealed | None = None, progress: Progress = no_progress
) -> None:
    """Of a damaged pack that the ledger vouches for, the items that still read back are adopted."""
    unknown = strangers_among(catalog, vault, vault.names(PACKS)).unknown
    if sealed is None:
        sealed = _sealed_since(catalog, vault) if unknown else {}
    # An item that lacked a shared part last time may be whole now.
    incomplete = select(files.c.name).select_from(
        copies.join(items).join(files, files.c.id == copies.c.file_id)
    )
    incomplete = incomplete.where(items.c.file_id.is_(None), packs.is_live).distinct()
    # Packs may draw on each other in a circle, so their parts are found before any of them is entered.
    found, names = defaultdict(list), []
    successors: dict[str, str] = {}
    for name in unknown:
        with _unless_damaged(vault, name, sealed):
            pack = Pack(vault, name)
            for digest in pack.shared:
                found[digest].append(name)
            successors |= dict.fromkeys(pack.replaces, name)
            names.append(name)
    cache = PackCache(vault, lambda digest: [*holders(catalog, digest), *found.get(digest, ())])
    names += (known := [row.name for row in catalog.rows(incomplete)])
    for done, name in enumerate(names):
        progress(done, len(names))
        with _unless_damaged(vault, name, sealed):
            pack = cache.pack(name)
            # A damaged successor must not take items over from a pack that may have them whole.
            has_rivals = name in sealed and any(on_disk(vault).size(old) is not None for old in pack.replaces)
            facts = None if has_rivals and not _matches_ledger(vault, name, sealed) else sealed.get(name)
            tolerated = VaultError if facts or name in known else MissingPart
            unreadable = {stored.id for stored in pack.records if not _reads(pack, stored, tolerated)}
            if name in sealed and not facts:
                raise VaultError(f"{pack} is damaged: it is not the file that the ledger names")
            enter_checked(catalog, vault, pack, unreadable, facts)
    if successors:
        with catalog.write() as db:
            for old, new in successors.items():
                packs.succeed(db, [old], new)


def _sealed_since(catalog: Catalog, vault: FileStore) -> Sealed:
    """The packs that the segments beyond the catalog name."""
    sealed: Sealed = {}
    number = last_segment(catalog) + 1
    while has_segment(vault, number):
        for _, event in events_of(read_segment(vault, number)):
            if isinstance(event, PackWritten):
                note_sealed(sealed, event)
        number += 1
    return sealed


def note_sealed(sealed: Sealed, event: PackWritten) -> None:
    sealed.setdefault(event.name, {"size": event.size, "sha256": bytes.fromhex(event.sha256)})


def events_of(segment: Segment) -> list[tuple[float, Event | None]]:
    """Each with its time. None stands for a kind that this release does not know."""
    return [(one["at"], parse(one["kind"], one["data"])) for one in segment.events]


def _matches_ledger(vault: FileStore, name: str, sealed: Sealed) -> bool:
    """Whether a pack is the file that the ledger names, if it names one."""
    return name not in sealed or measure(vault, name)[1] == sealed[name]["sha256"]


@contextmanager
def _unless_damaged(vault: FileStore, name: str, sealed: Sealed) -> Iterator[None]:
    try:
        yield
    except (KeyTrouble, NewerFormat) as error:
        if _matches_ledger(vault, name, sealed):  # Damage to a file's header looks like either.
            raise
        log.warning("not adopted: %s", error)
    except (VaultError, FileNotFoundError) as error:
        if isinstance(error.__cause__, ConnectionError):
            raise  # The pack may be sound, and the ledger must not be replayed without its items.
        log.warning("not adopted: %s", error)


def _reads(pack: Pack, stored: Record, tolerated: type[VaultError]) -> bool:
    """A removed item may lack a part, as its parts need not wait for its own pack to be compacted."""
    try:
        pack.read(stored)
    except tolerated as error:
        if isinstance(error, KeyTrouble | NewerFormat) or isinstance(error.__cause__, ConnectionError):
            raise
        return False
    return True


def _is_recorded_first(event: Event | None) -> bool:
    """Unlike a removal or a hold, these are news only to a catalog that was put back."""
    reading = isinstance(event, Audited) and event.action in ("read", "synchronized")
    return reading or isinstance(event, PackWritten | FolderEvent)


def enter_segment(catalog: Catalog, vault: FileStore, number: int) -> None:
    """Read a ledger segment back. Its events are now sealed; those that this catalog did not record are applied."""
    segment, stored = load_segment(vault, number)
    with suppress(FileNotFoundError):
        confirm(vault, segment_name(number))
    facts, parsed = segment_facts(number, stored), events_of(segment)
    refs = {ref for raw in segment.events for ref in refs_of(raw["kind"], raw["data"])}
    learn(catalog, vault, refs)
    with catalog.write() as db:
        if number <= (db.scalar(_LAST_SEGMENT) or 0) or (file_id := enter_file(db, facts)) is None:
            return
        was_behind = False
        sealed = one_of(events.c.uid, [raw["uid"] for raw in segment.events])
        recorded = set(db.scalars(events.delete().where(sealed).returning(events.c.uid)))
        for raw, (at, event) in zip(segment.events, parsed, strict=True):
            is_new = raw["uid"] not in recorded
            apply_sealed(event, db, at, vault, file_id, is_new=is_new)
            was_behind |= is_new and _is_recorded_first(event)
        if was_behind:
            imap_uids.forget_all(db)
        note_stored(db, refs)
        trail.note_segment(db, number, {at for at, _ in parsed})
        clock.note_ledger(db, max((at for at, _ in parsed), default=0))
        if any(isinstance(event, PackDropped) for _, event in parsed):
            packs.apply_drops(db)


def _in_volume(name: str) -> ColumnElement[bool]:
    """Of a row of `files`: it is of one of the volume's segments."""
    numbers = numbers_in(name)
    return files.c.segment.between(numbers[0], numbers[-1]) & ~packs.is_volume


def fits_catalog(catalog: Catalog, vault: FileStore, name: str) -> bool:
    """Whether a volume is whole, and has those of its segments that the catalog knows as they were sealed."""
    try:
        volume = Volume(vault, name)
        rows = catalog.rows(select(files.c.segment, files.c.sha256).where(_in_volume(name)))
        return volume.is_whole() and all(
            hashlib.sha256(volume.segment(number)).digest() == sealed for number, sealed in rows
        )
    except OSError as error:
        if is_no_damage(error):
            raise
        return False


def enter_volume(catalog: Catalog, vault: FileStore, name: str) -> bool:
    """Read a volume back, and give it one row in place of its segments'. False if it is damaged."""
    if not fits_catalog(catalog, vault, name):
        return False
    facts = file_facts(vault, name) | {"segment": numbers_in(name)[-1]}
    with catalog.write() as db:
        merged = db.execute(
            files.delete().where(_in_volume(name)).returning(files.c.segment, files.c.id, files.c.key_id)
        ).all()
        # A volume has no key of its own. It counts under the oldest that it needs.
        key_id = next((row.key_id for row in sorted(merged) if row.key_id), None)
        if file_id := enter_file(db, facts | {"key_id": key_id}):
            named = dropped.c.segment_id.in_([row.id for row in merged])
            db.execute(dropped.update().where(named).values(segment_id=file_id))
    return True
