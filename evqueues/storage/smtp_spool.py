"""Mail from SMTP. It has no original to go back to, so it leaves the spool only once it is secured.

An entry is a pack of one record whose owner has no id yet, so that taking mail needs no catalog.
"""

import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select, true

from evqueues.archive.handle import Archive
from evqueues.catalog.database import batched
from evqueues.catalog.locks import JOURNALING
from evqueues.catalog.packs import live_in
from evqueues.catalog.tables import files, items, smtp_entries
from evqueues.config.backends import S3Location
from evqueues.config.settings import StorageConfig
from evqueues.model import VaultError
from evqueues.pipeline.steps.backup_check import BackupVerifier
from evqueues.pipeline.steps.spool import SPOOL_LEVEL
from evqueues.units import GB
from evqueues.vault.pack import Owner, Record, encode_pack
from evqueues.vault.paths import SPOOL_SMTP, new_batch
from evqueues.vault.stores.protocol import FileStore

SMTP_SERVER = "smtp"
"""The server name of the journals that SMTP fills. Each is named by its address."""

_RESERVE = GB
"""What is left free on the spool's disk, for the vault and the catalog, without which the spool could not empty."""


def spool_delivery(spool: FileStore, journal: str, envelope: dict[str, Any], raw: bytes) -> str:
    """Make one delivery durable, and give its entry's name. Raises OSError if that fails."""
    owner = Owner("", SMTP_SERVER, journal, journal=True)
    record = Record(
        "",
        hashlib.sha256(raw).hexdigest(),
        len(raw),
        owner,
        "INBOX",
        int(time.time()),
        [],
        {"smtp": envelope},
    )
    name = f"{SPOOL_SMTP}/{new_batch()}.pack"
    spool.create(name, encode_pack([(record, raw)], SPOOL_LEVEL))
    return name


def spooled_bytes(spool: FileStore) -> int:
    return spool.space(SPOOL_SMTP)


def why_full(root: Path | S3Location, storage: StorageConfig, used: Callable[[int], int]) -> str | None:
    """Why the spool takes no more mail, if so. `used` measures it, and is called only with a limit that is set."""
    if (limit := storage.journal_spool_limit) and used(limit) >= limit:
        return "it has reached storage.journal_spool_limit"
    if isinstance(root, Path):
        disk = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists()))
        if disk.free < min(_RESERVE, disk.total // 10):
            return f"the disk of {root} is nearly full"
    return None


def drop_removed(archive: Archive, *which: ColumnElement[bool]) -> None:
    """Take out of the spool the entries whose items were expired or erased."""
    removed = exists().where(items.c.id == smtp_entries.c.item_id, items.c.removed_at.is_not(None))
    _drop(
        archive,
        [row.name for row in archive.catalog.rows(select(smtp_entries.c.name).where(removed, *which))],
    )


def _drop(archive: Archive, names: list[str]) -> None:
    for some in batched(names):
        for name in some:
            archive.spool.delete(name)
        with archive.catalog.write(JOURNALING) as db:
            db.execute(smtp_entries.delete().where(smtp_entries.c.name.in_(some)))


def drop_secured(archive: Archive) -> None:
    """Take out of the spool the entries whose packs are backed up and still read back."""
    backed_up = true() if archive.config.storage.release == "immediately" else files.c.secured_at.is_not(None)
    oldest = select(func.min(smtp_entries.c.file_id)).scalar_subquery()
    spooled = (files.c.id >= oldest) & exists().where(smtp_entries.c.file_id == files.c.id)
    packs = archive.catalog.rows(select(files.c.id, files.c.name).where(spooled, backed_up))
    if packs:
        archive.require_vault()
    verifier, damage = BackupVerifier(archive), None
    for file_id, pack in packs:
        # They are named before the pack is checked, so that it is checked for all of them.
        entries = archive.catalog.rows(select(smtp_entries.c.name).where(smtp_entries.c.file_id == file_id))
        if not verifier.holds(file_id):
            continue
        try:
            verifier.require_sound(file_id)
            opened = archive.pack(pack)
            with archive.catalog.read() as db:
                live = live_in(db, file_id)
            opened.check(live)
        except VaultError as error:
            damage = error  # Its entries stay, but must not keep the others there until the spool is full.
            continue
        _drop(archive, [row.name for row in entries])
    if damage:
        raise damage
