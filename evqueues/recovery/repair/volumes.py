"""A damaged volume of the ledger is taken apart: what is sound of it, in any copy, goes back into files of its own."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import select

from evqueues.archive.catch_up import fits_catalog
from evqueues.archive.handle import Archive
from evqueues.archive.register_pack import enter_file
from evqueues.catalog import packs
from evqueues.catalog.tables import damage, dropped, files
from evqueues.model import VaultError
from evqueues.recovery.repair.from_copy import hash_of, repair_copy, set_aside
from evqueues.storage.backup.replica import diverged, has_diverged, reads
from evqueues.vault.paths import VOLUMES, numbers_in, segment_name
from evqueues.vault.segment import open_segment, read_segment, segment_facts
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore
from evqueues.vault.volume import Volume


def repair_volumes(archive: Archive, replica: FileStore | None, mended: list[str], *, give_up: bool) -> None:
    """Unless segments may be given up, a volume is only taken apart if all of them are found."""
    vault = archive.vault
    known = {row.name: row.sha256 for row in archive.catalog.rows(select(files).where(packs.is_volume))}
    # The newest first, since each is vouched for by the segment after it.
    for name in sorted(filter(numbers_in, {*known, *vault.names(VOLUMES)}), reverse=True):
        if name in known and replica and (done := repair_copy(vault, replica, name, known[name])):
            mended.append(done)
        if hash_of(vault, name) == known[name] if name in known else _is_sound(archive, name):
            continue
        found = _sound_segments(vault, replica, name)
        if give_up or len(found) == len(numbers_in(name)):
            _take_apart(archive, replica, name, found)
            mended.append(
                f"{name} is taken apart; sound segments: {len(found):,} of {len(numbers_in(name)):,}"
            )


def _is_sound(archive: Archive, name: str) -> bool:
    vault = archive.vault
    return fits_catalog(archive.catalog, vault, name) and all(reads(vault, one) for one in numbers_in(name))


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except (VaultError, OSError) as error:
        if isinstance(error, ConnectionError | PermissionError):
            raise


def _copies(stores: list[FileStore], name: str, number: int) -> Iterator[bytes]:
    for store in stores:
        with _unless_damaged():
            yield Volume(store, name).segment(number)
        with _unless_damaged():
            yield on_disk(store).read(segment_name(number))


def _sound_segments(vault: FileStore, replica: FileStore | None, name: str) -> dict[int, bytes]:
    """Back along the chain. Before a segment that was written anew, and not just garbled, none is believed."""
    stores, numbers = [store for store in (vault, replica) if store], numbers_in(name)
    following = numbers[-1] + 1
    if replica and has_diverged(replica, vault, following):
        raise VaultError(diverged(replica, following))
    expected = next((read_segment(one, following).previous for one in stores if reads(one, following)), None)
    found = {}
    for number in reversed(numbers):
        readable = {}
        for stored in _copies(stores, name, number):
            with _unless_damaged():
                readable[stored] = open_segment(vault, number, stored)
        for stored, segment in readable.items():
            if expected in (None, hashlib.sha256(stored).hexdigest()) or expected == segment.stands_in_for:
                found[number], expected = stored, segment.previous
                break
        else:
            if readable:
                break
            expected = None
    return found


def _take_apart(archive: Archive, replica: FileStore | None, name: str, found: dict[int, bytes]) -> None:
    """The volume goes last, so that after a crash another run finds all that this one did."""
    stores, numbers = [store for store in (archive.vault, replica) if store], numbers_in(name)
    for store in stores:
        for number in numbers:
            own, stored = segment_name(number), found.get(number)
            if stored and _has(store, own, stored):
                continue
            set_aside(store, own)
            if stored:
                with suppress(FileExistsError):
                    on_disk(store).create(own, [stored])
                if not _has(store, own, stored):
                    raise VaultError(f"{store}/{own} did not read back as it was copied from {name}")
    facts = [_facts(archive.vault, number, found) for number in numbers]
    with archive.catalog.write() as db:
        if volume_id := db.scalar(files.delete().where(files.c.name == name).returning(files.c.id)):
            ids = [enter_file(db, one) for one in facts]
            db.execute(dropped.update().where(dropped.c.segment_id == volume_id).values(segment_id=ids[-1]))
        db.execute(damage.delete().where(damage.c.file == name))
    for store in reversed(stores):
        set_aside(store, name)


def _has(store: FileStore, name: str, stored: bytes) -> bool:
    with _unless_damaged():
        return on_disk(store).read(name) == stored
    return False


def _facts(vault: FileStore, number: int, found: dict[int, bytes]) -> dict[str, Any]:
    """A lost segment is entered with the hash by which the next names it, for its stand-in to give."""
    if number in found:
        return segment_facts(number, found[number])
    digest = ""
    with _unless_damaged():
        after = number + 1
        digest = (
            open_segment(vault, after, found[after]) if after in found else read_segment(vault, after)
        ).previous
    return segment_facts(number, b"") | {"sha256": bytes.fromhex(digest)}
