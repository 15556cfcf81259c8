"""Merging the ledger's segments into volumes, and deleting their own files once the volume is backed up."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from sqlalchemy import func, select

from evqueues.archive.catch_up import enter_volume
from evqueues.archive.handle import Archive
from evqueues.catalog import packs
from evqueues.catalog.database import Row, batched
from evqueues.catalog.settings import REPLICA
from evqueues.catalog.tables import files
from evqueues.jobs.execute import Job
from evqueues.model import VaultError
from evqueues.pipeline.steps.backup_check import BackupVerifier
from evqueues.storage.drop_packs import backup_runs
from evqueues.vault.marker import read_marker
from evqueues.vault.paths import LEDGER, measure, numbers_in, segment_name, segment_number, volume_name
from evqueues.vault.segment import open_segment
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore, is_no_damage
from evqueues.vault.volume import Volume, encode_volume

_TURN_SECONDS = 5


def merge_ledger(job: Job) -> bool:
    """One turn. True if there is more to do at once."""
    deadline = time.monotonic() + _TURN_SECONDS
    return any(time.monotonic() > deadline for _ in _steps(job))


def _steps(job: Job) -> Iterator[None]:
    archive = job.archive
    with job.catalog.read() as db:
        if backup_runs(db, job.config):
            return
        replica_in_use = REPLICA.get(db) == str(archive.replica)
    while rows := _ready_to_merge(archive):
        _write_volume(archive, rows)
        job.count(segments_merged=len(rows))
        yield
    # A bucket refuses under Object Lock, until the lock that is no longer extended has ended. Later files wait too.
    with suppress(PermissionError):
        yield from _delete_merged(job, archive.vault)
    if archive.replica and replica_in_use and read_marker(archive.replica) == archive.marker:
        with suppress(PermissionError):
            yield from _delete_merged(job, archive.replica)


def _ready_to_merge(archive: Archive) -> Sequence[Row]:
    """The next volume's segments, once they and the file after them are backed up.

    Without a backup their own files could not go. The file after them vouches for them all, by the chain.
    """
    oldest = select(func.min(files.c.segment)).where(~packs.is_volume)
    if not (first := archive.catalog.scalar(oldest)):
        return []
    count, safe = len(numbers_in(volume_name(first))), packs.is_safe_to_merge(archive.config)
    ready = safe & files.c.replicated if archive.replica else safe
    query = select(files, ready.label("ready")).where(files.c.segment >= first).order_by(files.c.segment)
    rows = archive.catalog.rows(query.limit(count + 1))
    return rows[:-1] if len(rows) > count and all(row.ready for row in rows) else []


def _write_volume(archive: Archive, rows: Sequence[Row]) -> None:
    """One that is there already was not fit to be adopted, and gives way once all its segments are seen to be sound."""
    disk, name = on_disk(archive.vault), volume_name(rows[0].segment)

    def segments() -> Iterator[bytes]:
        for row in rows:
            if hashlib.sha256(stored := disk.read(row.name)).digest() != row.sha256:
                raise VaultError(f"{disk}/{row.name} is damaged; run `evqueues repair`")
            yield stored

    if disk.size(name) is not None:
        if enter_volume(archive.catalog, archive.vault, name):
            return
        for _ in segments():
            pass
        disk.delete(name)
    with suppress(FileExistsError):
        disk.create(name, encode_volume([row.size for row in rows], segments()))
    if not enter_volume(archive.catalog, archive.vault, name):
        raise VaultError(f"{disk}/{name} did not read back as it was written; run `evqueues repair`")


def _delete_merged(job: Job, store: FileStore) -> Iterator[None]:
    """Also those that an older backup has brought back."""
    archive, verifier = job.archive, BackupVerifier(job.archive)
    for name, numbers in groupby(filter(None, map(segment_number, store.names(LEDGER))), volume_name):
        for row in archive.catalog.rows(select(files).where(files.c.name == name)):
            if not (verifier.holds(row.id) and (store is archive.vault or row.replicated)):
                continue
            if measure(store, name) != (row.size, row.sha256):
                raise VaultError(f"{store}/{name} is damaged; run `evqueues repair`")
            volume, deleted = Volume(store, name), False
            for some in batched(list(numbers), 20):
                spare = [number for number in some if _is_spare(store, volume, number)]
                with job.write() as db:  # No backup can begin while this transaction is open.
                    if backup_runs(db, job.config):
                        return
                    for number in spare:
                        store.delete(segment_name(number))
                        deleted = True
            if deleted:
                yield


def _is_spare(store: FileStore, volume: Volume, number: int) -> bool:
    """A sound file with other bytes is from a ledger that has diverged, which somebody will want to read."""
    try:
        stored = on_disk(store).read(segment_name(number))
        if stored == volume.segment(number):
            return True
        open_segment(store, number, stored)
    except (VaultError, OSError) as error:
        if is_no_damage(error):
            raise
        return True
    return False
