"""Repairing a file with its exact copy, from the replica to the vault or the other way."""

from contextlib import suppress

from sqlalchemy import select

from evqueues.archive.handle import Archive
from evqueues.archive.strangers import strangers_among
from evqueues.catalog.tables import files
from evqueues.model import VaultError
from evqueues.storage.backup.replica import diverged, has_diverged, reads
from evqueues.vault.keys import KeyTrouble
from evqueues.vault.marker import MARKER, Marker, read_marker
from evqueues.vault.paths import (
    LEDGER,
    PACKS,
    SET_ASIDE,
    chunks,
    measure,
    new_batch,
    numbers_in,
    segment_name,
    segment_number,
    volume_name,
)
from evqueues.vault.segment import read_segment, segment_hash, segment_numbers, stored_segment
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore, NewerFormat, is_no_damage


def hash_of(store: FileStore, name: str) -> bytes | None:
    """None for a file that is missing, or that the disk cannot give."""
    try:
        return segment_hash(store, number) if (number := segment_number(name)) else measure(store, name)[1]
    except OSError as error:
        if is_no_damage(error) or isinstance(error, PermissionError):
            raise
        return None


def set_aside(store: FileStore, name: str) -> str | None:
    """Move a file out of the way, under its own name, which an encrypted one needs. Gives its new path."""
    if on_disk(store).size(name) is None:
        return None
    aside = f"{SET_ASIDE}/{new_batch()}/{name}"
    on_disk(store).create(aside, chunks(store, name))
    if measure(store, aside) != measure(store, name):
        raise VaultError(f"{store}/{aside} did not read back, so {name} stays where it is")
    store.delete(name)
    return f"{store}/{aside}"


def _copy(source: FileStore, target: FileStore, name: str, digest: bytes) -> str:
    number = segment_number(name)
    with suppress(FileExistsError):
        on_disk(target).create(name, [stored_segment(source, number)] if number else chunks(source, name))
    if hash_of(target, name) != digest:
        raise VaultError(f"{target}/{name} did not read back as it was copied from {source}")
    return f"{target}/{name} is copied from {source}"


def repair_copy(vault: FileStore, replica: FileStore, name: str, digest: bytes) -> str | None:
    """If just one of the two has the file with this hash, give it to the other, and say so."""
    in_vault, in_replica = (hash_of(store, name) == digest for store in (vault, replica))
    if in_vault == in_replica:
        return None
    source, target = (vault, replica) if in_vault else (replica, vault)
    if (number := segment_number(name)) and on_disk(target).size(volume_name(number)) is not None:
        return None  # It is the volume that needs repair.
    try:
        if (number := max(numbers_in(name), default=0)) and has_diverged(target, source, number):
            if target is replica:
                raise VaultError(diverged(replica, number))
            set_aside(vault, name)  # It was written, not garbled, and somebody will want to read it.
    except (KeyTrouble, NewerFormat):  # Damage to a file's header looks like either.
        set_aside(target, name)
    # The sound copy has all that the damaged one could, and a kept one would outlast an erasure.
    target.delete(name)
    return _copy(source, target, name, digest)


def repair_marker(archive: Archive, store: FileStore, marker: Marker) -> list[str]:
    """Write the catalog's marker again, if a file of this archive shows that the right disk is mounted."""
    try:
        if read_marker(store):
            return []
    except VaultError as error:
        if is_no_damage(error) or isinstance(error.__cause__, PermissionError):
            raise
    oldest = archive.catalog.rows(select(files).order_by(files.c.id).limit(20))
    if not any(hash_of(store, row.name) == row.sha256 for row in oldest):
        return []
    store.delete(MARKER)
    store.create(MARKER, [marker.encode()])
    return [f"{store}/{MARKER} is written again"]


def copy_missing_packs(archive: Archive, replica: FileStore) -> list[str]:
    """Copy the packs that neither vault nor catalog has. They come before the segments that name them."""
    lacking = sorted(set(replica.names(PACKS)) - set(archive.vault.names(PACKS)))
    names = strangers_among(archive.catalog, archive.vault, lacking).unknown
    return [
        _copy(replica, archive.vault, name, digest) for name in names if (digest := hash_of(replica, name))
    ]


def repair_segments(archive: Archive, replica: FileStore, mended: list[str]) -> None:
    """Repair the ledger in both. A segment that the catalog lacks is sound if it follows the one before."""
    vault = archive.vault
    rows = archive.catalog.rows(select(files.c.name, files.c.sha256).where(files.c.segment > 0))
    known = {row.name: row.sha256 for row in rows}
    for number in sorted(segment_numbers(replica.names(LEDGER))):
        name, digest = segment_name(number), known.get(segment_name(number))
        if volume_name(number) in known:
            continue
        if digest is None and not reads(vault, number) and reads(replica, number):
            if number > 1 and reads(vault, number - 1):
                before = (
                    segment_hash(vault, number - 1).hex(),
                    read_segment(vault, number - 1).stands_in_for,
                )
                if read_segment(replica, number).previous not in before:
                    raise VaultError(diverged(replica, number))
            digest = hash_of(replica, name)
        if digest and (done := repair_copy(vault, replica, name, digest)):
            mended.append(done)
