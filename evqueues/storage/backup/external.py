"""Backups that somebody else makes: their lists, backup mode, and the evidence that ends them."""

import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import ColumnElement, exists, func, select

from evqueues.archive.handle import Archive
from evqueues.archive.ledger import seal
from evqueues.catalog import problems, tables, work
from evqueues.catalog.database import Row
from evqueues.catalog.settings import TRIGGERED_BACKUP
from evqueues.catalog.tables import backups, files
from evqueues.jobs.reasons import WaitReason
from evqueues.model import EvqueuesError, UsageError
from evqueues.pipeline.steps.backup_check import READ_BACK
from evqueues.queues import TaskName
from evqueues.storage.backup.mark_secured import REFUSED_BACKUP, listed, secure
from evqueues.storage.backup.sample import read_back
from evqueues.units import DAY
from evqueues.vault.triggers import TXT_TRIGGER, XML_TRIGGER, read_xml_trigger, retire

RENEWAL = 5
"""Seconds between the calls of `prolong` while a backup command runs."""

NO_PROOF = "a backup counts only when a sample of it reads back"
HOW_TO_PROVE = (
    'set storage.backup_read_command, such as ["restic", "dump", "latest", "{path}"] or '
    '["cat", "/mnt/backup/vault/{name}"], or else storage.trust_backup = true, and back up again'
)

_WRITERS = (TaskName.STORE_ITEM, TaskName.STORE_SMTP, TaskName.TIDY_VAULT, TaskName.COMPACT_VAULT)


def begin(archive: Archive, *, hooks: bool, pause: bool = True) -> Row:
    """List the vault's sealed files for a backup that is about to begin, and enter backup mode."""
    archive.require_vault(thorough=True)
    if archive.vault.size(TXT_TRIGGER) is not None:
        # It speaks of an earlier backup, whose list nobody took.
        retire(archive.vault, TXT_TRIGGER)
    length = 0 if not pause else archive.config.storage.backup_mode_limit if hooks else 6 * RENEWAL
    with archive.catalog.write() as db:
        now = time.time()
        db.execute(backups.delete().where(~backups.c.hooks, backups.c.began_at < now - 30 * DAY))
        values = {"began_at": now, "last_file_id": 0, "pauses_until": now + length, "hooks": hooks}
        backup_id = db.execute(backups.insert().values(values).returning(backups.c.id)).scalar_one()
    try:
        if pause:
            _let_writers_finish(archive)
        seal(archive)
        last = archive.catalog.scalar(select(func.max(files.c.id))) or 0
        listed(archive)  # Raises if one of them is missing.
    except BaseException:
        end(archive, backup_id)
        raise
    with archive.catalog.write() as db:
        return db.execute(
            backups.update().where(backups.c.id == backup_id).values(last_file_id=last).returning(backups)
        ).one()


def _let_writers_finish(archive: Archive) -> None:
    """A half-written file that vanishes under a backup program makes it fail. The list does not depend on this."""
    deadline = time.monotonic() + 20
    writing = exists().where(tables.work.c.message.in_(_WRITERS), tables.work.c.lease_until > time.time())
    while archive.catalog.scalar(select(writing)) and time.monotonic() < deadline:
        time.sleep(0.1)


def prolong(archive: Archive, backup: Row) -> None:
    """Keep backup mode on. If the process that runs the backup dies, the mode ends by itself."""
    with archive.catalog.write() as db:
        db.execute(
            backups.update().where(backups.c.id == backup.id).values(pauses_until=time.time() + 6 * RENEWAL)
        )


def begun(archive: Archive, backup_id: int | None) -> Sequence[Row]:
    """The backups that hooks have begun, oldest first, or the one with this id."""
    rows = archive.catalog.rows(select(backups).where(backups.c.hooks).order_by(backups.c.id))
    rows = [row for row in rows if backup_id in (None, row.id)]
    if not rows:
        which = "no backup" if backup_id is None else f"no backup {backup_id}"
        raise UsageError(
            f"{which} has begun; `evqueues backup begin` comes before the backup, and this after it"
        )
    return rows


def commit(archive: Archive, backup: Row, evidence: str) -> int:
    """Secure a finished backup's list, and give the number of its files."""
    try:
        return _secure(archive, files.c.id <= backup.last_file_id, evidence)
    finally:
        end(archive, backup.id)


def finish(archive: Archive, hook: str, candidates: Sequence[Row]) -> int:
    """Run `commit`, `end` or `abort` for one of these backups, and give the number of files secured.

    If there are several, nobody knows which is meant. So a success counts for the oldest, and anything else
    ends the newest: the lists that stay open are then never longer than those of the jobs that still run.
    """
    oldest, ended, count = candidates[0], candidates[-1], 0
    try:
        if hook == "commit":
            count, ended = _secure(archive, files.c.id <= oldest.last_file_id, "`backup commit`"), oldest
        elif hook == "end":
            count = apply_triggers(archive) or 0
            with archive.catalog.read() as db:
                ended = oldest if TRIGGERED_BACKUP.get(db) == oldest.id else ended
    finally:
        end(archive, ended.id)
    return count


def _secure(archive: Archive, covered: ColumnElement[bool], evidence: str) -> int:
    rows, storage = listed(archive, covered), archive.config.storage
    if storage.backup_read_command:
        # With nothing new to secure, the backup must still show itself to be one.
        newest = select(files).where(covered).order_by(files.c.id.desc()).limit(1)
        try:
            read_back(archive, rows or archive.catalog.rows(newest))
        except EvqueuesError as error:
            note_failure(archive, str(error), "mend the backup or that command, and back up again")
            raise EvqueuesError(f"nothing is secured: {error}") from error
        evidence += READ_BACK
    elif not storage.takes_backups_on_trust:
        note_failure(archive, NO_PROOF, HOW_TO_PROVE)
        raise UsageError(f"nothing is secured: {NO_PROOF}; {HOW_TO_PROVE}")
    with archive.catalog.write() as db:
        secure(db, archive.config, rows, evidence)
    return len(rows)


def note_failure(archive: Archive, cause: str, remedy: str = "mend the backup, and run it again") -> None:
    """It stands as a problem until a backup counts."""
    with archive.catalog.write() as db:
        problem = problems.Problem("the last backup", f"it secured nothing: {cause}", remedy)
        problems.report(db, REFUSED_BACKUP, [problem])


def end(archive: Archive, backup_id: int) -> None:
    with archive.catalog.write() as db:
        if db.scalar(backups.delete().where(backups.c.id == backup_id).returning(backups.c.hooks)):
            # A job that failed never ended its backup mode, and must not keep storage paused after this one.
            db.execute(backups.update().where(backups.c.hooks).values(pauses_until=0))
        work.wake(db, WaitReason.BACKUP_MODE)


def apply_triggers(archive: Archive) -> int | None:
    """Secure what a trigger file vouches for, and give the number of files. None if there is no usable one."""
    vault, now = archive.vault, time.time()
    by_hooks = select(backups).where(backups.c.hooks).order_by(backups.c.id)
    with suppress(FileNotFoundError):  # Somebody else has just used it.
        if vault.size(XML_TRIGGER) is not None:
            before, vendor = read_xml_trigger(vault, now)
            count = _secure(
                archive, files.c.sealed_at < before, f"{XML_TRIGGER} of {vendor or 'a backup product'}"
            )
            retire(vault, XML_TRIGGER)
            return count
        running = archive.catalog.rows(by_hooks) if vault.size(TXT_TRIGGER) is not None else ()
        if any(row.pauses_until > now for row in running):
            # The job of a backup whose mode has lapsed may have left it.
            count = _secure(archive, files.c.id <= running[0].last_file_id, TXT_TRIGGER)
            with archive.catalog.write() as db:
                TRIGGERED_BACKUP.set(db, running[0].id)
            retire(vault, TXT_TRIGGER)
            return count
    return None
