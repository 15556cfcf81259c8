"""Where the vault is, how it grows, and how far it is backed up."""

import time
from dataclasses import dataclass

from sqlalchemy import func, select

from evqueues.archive.handle import Archive
from evqueues.catalog import growth, tallies
from evqueues.catalog.settings import LAST_BACKUP, VERIFIED_AT
from evqueues.catalog.tables import backups, damage, files
from evqueues.formatting import timestamp
from evqueues.services.actor import Actor, Right
from evqueues.units import DAY

DAYS = 90
_RATE_OVER = 30


@dataclass(frozen=True)
class StorageFigures:
    vault: str
    replica: str | None
    encrypted: bool
    waits_for_backup: bool
    """Whether originals are released only after a backup."""
    items: int
    files: int
    first_day: str | None
    days: list[growth.Sizes]
    """At the end of each day from `first_day` on, in UTC. The last is now."""
    daily_growth: int | None
    """Of the vault, in bytes, over the last month. None until a whole day is on record."""
    unsecured_files: int
    unsecured_bytes: int
    unsecured_since: str | None
    last_backup: str | None
    last_backup_by: str | None
    backup_began: str | None
    """Of a backup that has not ended."""
    verified: str | None
    damaged_files: int


def storage_figures(archive: Archive, actor: Actor) -> StorageFigures:
    actor.require(Right.ADMINISTRATOR)
    storage, today = archive.config.storage, int(time.time()) // DAY * DAY
    unsecured = select(func.count(), func.coalesce(func.sum(files.c.size), 0), func.min(files.c.sealed_at))
    with archive.catalog.read() as db:
        first_day = today - (DAYS - 1) * DAY
        days = growth.series(db, first_day, DAY, DAYS)
        # From the end of the first day on record to the end of yesterday.
        whole = min(_RATE_OVER, (today - (growth.first_noted(db) or today)) // DAY - 1)
        number, size, since = db.execute(unsecured.where(files.c.secured_at.is_(None))).one()
        backup = LAST_BACKUP.get(db)
        return StorageFigures(
            vault=str(archive.config.vault_dir),
            replica=str(storage.replica) if storage.replica else None,
            encrypted=storage.key_file is not None,
            waits_for_backup=storage.release == "after_backup",
            items=db.execute(tallies.all_items()).one().number,
            files=db.execute(tallies.all_files()).one().number,
            first_day=timestamp(first_day),
            days=days,
            daily_growth=(days[-2].vault_bytes - days[-2 - whole].vault_bytes) // whole
            if whole > 0
            else None,
            unsecured_files=number,
            unsecured_bytes=int(size),
            unsecured_since=timestamp(since),
            last_backup=timestamp(backup["at"]) if backup else None,
            last_backup_by=backup["by"] if backup else None,
            backup_began=timestamp(db.scalar(select(func.max(backups.c.began_at)))),
            verified=timestamp(VERIFIED_AT.get(db)),
            damaged_files=db.scalar(select(func.count(damage.c.file.distinct()))) or 0,
        )
