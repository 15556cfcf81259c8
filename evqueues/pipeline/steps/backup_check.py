"""Whether a file of the vault may be relied on, asked just before something is removed."""

from functools import cache

from sqlalchemy import ColumnElement, false, func, select

from evqueues.archive.handle import Archive
from evqueues.catalog.database import Row
from evqueues.catalog.packs import is_securable, key_is_shown, live_uses
from evqueues.catalog.tables import files, part_uses, parts
from evqueues.config.settings import Config
from evqueues.jobs.execute import Defer
from evqueues.jobs.reasons import WaitReason
from evqueues.model import EvqueuesError, VaultError
from evqueues.units import HOUR
from evqueues.vault.marker import require_marker
from evqueues.vault.pack import MissingPart
from evqueues.vault.pack_cache import PackCache
from evqueues.vault.paths import measure
from evqueues.vault.replica_place import NoSecondCopy, require_apart

BY_REPLICA = "the replica"
READ_BACK = ", with a sample read back"
"""Ends the evidence of a backup out of which a sample was read."""


def unproven(config: Config) -> ColumnElement[bool]:
    """Of a row of `files`: it was secured on a backup's word alone, and that is not enough today."""
    if config.storage.takes_backups_on_trust:
        return false()
    return (files.c.secured_by != BY_REPLICA) & ~files.c.secured_by.endswith(READ_BACK)


class KeyNotShown(Defer, EvqueuesError):
    def __str__(self) -> str:
        return f"waiting for {WaitReason.KEY_COPY}; `evqueues key verify COPY` shows it"


class BackupVerifier:
    """Remembers its answers, so it serves one job."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._immediately = archive.config.storage.release == "immediately"
        self.holds = cache(self._holds)
        self._is_safe = cache(self._is_backed_up)
        self._damage = cache(self._find_damage)

    def covers(self, file_id: int) -> bool:
        """Whether the originals of a pack's items may go. VaultError on damage, or if a replica is not there.

        After False the pack is not secured, so `advance_stored` leaves its items alone. It does not ask that under
        `release = "immediately"`, where only a key can be lacking; so there the work is put off instead.
        """
        if self.holds(file_id):
            self.require_sound(file_id)
            return True
        if self._immediately and self._archive.catalog.scalar(
            select(files.c.id).where(files.c.id == file_id)
        ):
            raise KeyNotShown(WaitReason.KEY_COPY, HOUR)
        return False

    def require_sound(self, file_id: int) -> None:
        if problem := self._damage(file_id):
            raise VaultError(f"{problem}; run `evqueues repair`")

    def holds_part(self, digest: str, without: int | None = None) -> list[str]:
        """The packs that have a shared part and are safe."""
        query = select(files.c.id, files.c.name).join_from(parts, files).where(parts.c.sha256 == digest)
        return [
            row.name
            for row in self._archive.catalog.rows(query)
            if row.id != without and self._is_safe(row.id)
        ]

    def _find_damage(self, file_id: int) -> str | None:
        """A backup may have copied the damage, so an item that still reads back is not enough."""
        archive = self._archive
        for file in archive.catalog.rows(select(files).where(files.c.id == file_id)):
            try:
                if measure(archive.vault, file.name) != (file.size, file.sha256):
                    return f"{archive.vault}/{file.name} is damaged"
            except FileNotFoundError:
                if archive.catalog.scalar(select(files.c.id).where(files.c.id == file_id)):
                    return f"{archive.vault}/{file.name} is missing"
        # A part that is in one pack is proved by reading the item. One in several may be read from any.
        needed = parts.c.sha256.in_(live_uses().where(part_uses.c.file_id == file_id))
        several = select(parts.c.sha256).where(needed).group_by(parts.c.sha256).having(func.count() > 1)
        for row in archive.catalog.rows(several):
            try:
                PackCache(archive.vault, self.holds_part).check_part(row.sha256)
            except MissingPart as error:
                return str(error)
        return None

    def _holds(self, file_id: int) -> bool:
        """The pack is safe, and so is each part that its live items draw on."""
        catalog = self._archive.catalog
        own = select(parts.c.sha256).where(parts.c.file_id == file_id)
        elsewhere = live_uses().where(part_uses.c.file_id == file_id, part_uses.c.sha256.not_in(own))
        needed = catalog.rows(elsewhere.distinct())
        if self._is_safe(file_id) and all(self.holds_part(row.sha256) for row in needed):
            return True
        this = (files.c.id == file_id) & files.c.secured_at.is_not(None)
        if catalog.scalar(select(files.c.id).where(this)):
            with catalog.write() as db:
                db.execute(files.update().where(this, ~is_securable()).values(secured_at=None))
        return False

    def _is_backed_up(self, file_id: int) -> bool:
        """The file itself is backed up, and its key has a second copy."""
        archive = self._archive
        query = select(files, unproven(archive.config).label("unproven"))
        found = archive.catalog.rows(query.where(files.c.id == file_id, key_is_shown()))
        if not found or self._immediately:
            return bool(found)
        [file] = found
        if file.secured_by is None:
            return False
        if self._in_replica(file) if file.secured_by == BY_REPLICA else not file.unproven:
            return True
        with archive.catalog.write() as db:
            unsecured = {"secured_at": None, "secured_by": None, "replicated": False}
            db.execute(
                files.update()
                .where(files.c.id == file_id, files.c.secured_by == file.secured_by)
                .values(unsecured)
            )
        return False

    def _in_replica(self, file: Row) -> bool:
        archive = self._archive
        if not archive.replica:
            return False
        try:
            require_apart(archive.config, file.name)
        except NoSecondCopy:
            return False  # Check Backup says why, when it comes to copy the file again.
        require_marker(archive.replica, archive.marker)
        there = archive.replica.size(file.name) is not None
        return there and measure(archive.replica, file.name) == (file.size, file.sha256)
