"""The end of a condemned pack: out of the catalog, into the ledger, and then off the disks."""

import time
from contextlib import suppress
from pathlib import PurePosixPath

from sqlalchemy import ColumnElement, Connection, exists, func, select, true

from evqueues.archive.handle import Archive
from evqueues.archive.ledger import seal
from evqueues.archive.strangers import forget_drops, strangers_among
from evqueues.catalog import packs
from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Row, batched, insert_new
from evqueues.catalog.events import PackDropped, record
from evqueues.catalog.settings import FORGOTTEN_DROPS, LOCKED_PACKS, REPLICA
from evqueues.catalog.tables import backups, dropped, files, items, work
from evqueues.config.settings import Config
from evqueues.jobs.execute import Defer, Job
from evqueues.jobs.reasons import WaitReason
from evqueues.model import VaultError
from evqueues.pipeline.steps.backup_check import BackupVerifier
from evqueues.queues import TaskName
from evqueues.storage.smtp_spool import drop_removed
from evqueues.vault.marker import require_marker
from evqueues.vault.pack import Pack
from evqueues.vault.pack_cache import PackCache
from evqueues.vault.paths import PACKS, SPOOL_BATCHES
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import FileStore, Locked, VersionedStore

_TURN_SECONDS = 10
_DELETED_IN_A_TURN = 10_000


def backup_runs(db: Connection, config: Config) -> bool:
    """Also one that does not pause storage, for as long as backup mode could last."""
    now = time.time()
    unpaused = (backups.c.pauses_until == backups.c.began_at) & (
        backups.c.began_at > now - config.storage.backup_mode_limit
    )
    return bool(db.scalar(select(exists().where((backups.c.pauses_until > now) | unpaused))))


def _not_during_a_backup(db: Connection, config: Config) -> None:
    if backup_runs(db, config):
        raise Defer(WaitReason.BACKUP_MODE)


def drop_condemned(job: Job, damage: list[VaultError]) -> bool:
    """Drop the packs of which all that lives is secured elsewhere. True if there is more to do at once."""
    verifier, deadline, more = BackupVerifier(job.archive), time.monotonic() + _TURN_SECONDS, False
    proved: set[int] = set()
    # A day's packs wait for the backup of their successors, and each turn would look into all of them.
    unsafe = select(files.c.name).where(files.c.secured_at.is_(None), ~packs.is_safe_to_merge(job.config))
    unsafe = unsafe.where(~packs.is_condemned).correlate(None)
    lives = exists().where(items.c.file_id == files.c.id, packs.is_live)
    ready = files.c.successor.is_(None) | files.c.successor.not_in(unsafe) | ~lives
    for old in job.catalog.rows(select(files).where(packs.is_condemned, ready).order_by(files.c.id)):
        try:
            more |= _drop(job, old, verifier, proved)
        except VaultError as error:
            damage.append(error)
        if more and time.monotonic() > deadline:
            break
    return more


def _drop(job: Job, old: Row, verifier: BackupVerifier, proved: set[int]) -> bool:
    archive = job.archive
    with job.catalog.read() as db:
        if db.scalar(select(dropped.c.name).where(dropped.c.name == old.name)):
            return False
        live, needed = packs.live_in(db, old.id), packs.needed_in(db, old.id)
        new = packs.heir(db, old.successor) if live else None
        kept = packs.live_in(db, new.id if new else None)
        outdated = old.successor and (not live <= kept or packs.only_in(db, old.id))
    if outdated:  # A pack that was adopted later needs a part, or the successor is lost.
        with job.write() as db:
            db.execute(files.update().where(files.c.id == old.id).values(successor=None))
        return True
    if live and not (new and verifier.holds(new.id)):
        return False
    others = {digest: verifier.holds_part(digest, without=old.id) for digest in needed}
    if not all(others.values()):
        return False
    for digest in needed:
        PackCache(archive.vault, others.__getitem__).check_part(digest)
    if new and new.id not in proved:
        archive.pack(new.name).check(kept)
        proved.add(new.id)
    with job.write() as db:
        _not_during_a_backup(db, job.config)
        if unneeded := packs.live_in(db, old.id) <= live and set(packs.needed_in(db, old.id)) <= set(needed):
            successor = new.name if new else None
            db.execute(insert_new(dropped).values(name=old.name, successor=successor, at=time.time()))
            record(db, PackDropped(old.name, successor))
            packs.apply_drops(db, files.c.id == old.id)
    job.count(packs_dropped=int(unneeded))
    return True


def delete_dropped(job: Job) -> bool:
    """Delete what the ledger names as dropped, also where an older backup has brought it back. True if more waits."""
    archive = job.archive
    if job.catalog.scalar(select(exists().where(~dropped.c.deleted, dropped.c.segment_id.is_(None)))):
        seal(archive)
    done = _delete(job, archive.vault, true())
    if archive.replica:
        with job.catalog.read() as db:
            lacking = db.scalar(select(func.min(files.c.id)).where(~files.c.replicated))
            in_use = REPLICA.get(db) == str(archive.replica)
        # The replica must be a whole vault by itself: it needs the successors, and the ledger's word.
        may_go = true() if lacking is None else dropped.c.segment_id < lacking
        done &= _delete(job, archive.replica, may_go) if in_use else set()
    with job.write() as db:
        for some in batched(list(done)):
            db.execute(dropped.update().where(dropped.c.name.in_(some)).values(deleted=True))
        forget_drops(db, (name for name, _ in locked_packs(db, job.config)))
    return len(done) >= _DELETED_IN_A_TURN


def locked_packs(db: Connection, config: Config) -> list[tuple[str, float | None]]:
    """The dropped packs that a lock keeps in the vault or the replica, each with its lock's end."""
    stores = filter(None, (config.vault_dir, config.storage.replica))
    return [pack for store in stores for pack in (LOCKED_PACKS.of(store).get(db) or {}).items()]


def _delete(job: Job, store: FileStore, may_go: ColumnElement[bool]) -> set[str]:
    """Gives those that are dealt with now, and were not before.

    A locked pack is left for a compaction after its lock's end. One that is refused stops no other.
    """
    archive, disk, setting, refusal = job.archive, on_disk(store), LOCKED_PACKS.of(store), None
    entered = exists().where(files.c.name == dropped.c.name)
    named = select(dropped.c.name).where(dropped.c.segment_id.is_not(None), ~entered, may_go)
    with job.catalog.read() as db:
        if not (db.scalar(select(named.exists())) or FORGOTTEN_DROPS.get(db)):
            return set()
    if store is archive.replica:
        require_marker(store, archive.marker)
    listed = disk.remains(PACKS) if isinstance(disk, VersionedStore) else store.names(PACKS)
    there = set(strangers_among(job.catalog, archive.vault, listed).dropped)
    with job.catalog.read() as db:
        due = set(
            db.scalars(named.where(~dropped.c.deleted).order_by(dropped.c.name).limit(_DELETED_IN_A_TURN))
        )
        names = due.union(db.scalars(named.where(one_of(dropped.c.name, there))))
        before = setting.get(db) or {}
    locked = {name: until for name, until in before.items() if name in there and (until or 0) > time.time()}
    for some in batched(sorted(names - locked.keys()), 20):
        with job.write() as db:  # No backup can begin while this transaction is open.
            _not_during_a_backup(db, job.config)
            for name in some:
                try:
                    store.delete(name)
                except Locked as lock:
                    locked[name] = lock.until
                except PermissionError as error:
                    refusal = refusal or error
    if locked != before:
        with job.write() as db:
            setting.set(db, locked or None)
    if refusal:
        raise refusal
    return due


def clear_spool(archive: Archive) -> None:
    """Take removed mail out of the spool: SMTP's entries, and batches that a killed worker had stored."""
    drop_removed(archive)
    stores = archive.catalog.rows(select(work.c.args).where(work.c.message == TaskName.STORE_ITEM))
    wanted = {row.args["batch"] for row in stores}
    for name in archive.spool.names(SPOOL_BATCHES):
        if PurePosixPath(name).stem not in wanted:
            with suppress(VaultError):
                ids = {mail.id for mail in Pack(archive.spool, name).records}
                done = items.c.id.in_(ids) & (items.c.file_id.is_not(None) | ~packs.is_live)
                rows = archive.catalog.rows(select(items.c.removed_at).where(done))
                if len(rows) == len(ids) and any(row.removed_at for row in rows):
                    archive.spool.delete(name)
