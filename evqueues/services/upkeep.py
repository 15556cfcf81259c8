"""The periodic table: the work that the clock asks for. Times are kept in the catalog, so any clock can ask."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection, exists, select

from evqueues.archive.handle import Archive
from evqueues.catalog import growth, scrubbing, settings, tallies, work
from evqueues.catalog.settings import Setting
from evqueues.catalog.tables import events, files, smtp_entries
from evqueues.compliance import extend_locks, retention_changes
from evqueues.compliance.removal import follow_up
from evqueues.config.settings import Config
from evqueues.jobs.periodic import is_due
from evqueues.model import Origin
from evqueues.pipeline.schedule import enqueue_scheduled_work
from evqueues.pipeline.synchronize_system import ask_for_directory
from evqueues.queues import TaskName
from evqueues.recovery.verify_vault import add_share
from evqueues.search import generations
from evqueues.services.login_trail import sum_up_failures
from evqueues.storage import smtp_queue
from evqueues.storage.backup.mark_secured import ask_for_backup_check, unsecured
from evqueues.storage.compact_vault import ask_to_compact
from evqueues.storage.smtp_refusals import review_refusals
from evqueues.storage.tidy_vault import tidying_is_due
from evqueues.units import DAY, HOUR, MINUTE


@dataclass(frozen=True)
class Periodic:
    ask: Callable[[Connection, Archive, float, float | None], None]
    """Queues the work. It gets the time, and the time at which it was last called."""
    asked_at: Setting[float]
    every: Callable[[Config], float | None]
    """In seconds. None or 0 turns it off."""

    def ask_if_due(self, db: Connection, archive: Archive, now: float, *, at_once: bool = False) -> bool:
        last, every = self.asked_at.get(db), self.every(archive.config)
        if not every or not (at_once or is_due(last, now, every)):
            return False
        self.asked_at.set(db, now)
        self.ask(db, archive, now, last)
        return True


def _backlog(db: Connection, archive: Archive, now: float, _last: float | None) -> None:
    """Queue Tidy Vault, Index Items and Check Backup where something waits for them."""
    retention_changes.note_changes(db, archive.config)
    if db.scalar(select(exists().select_from(events))) or tidying_is_due(db, now) or scrubbing.is_due(db):
        work.enqueue(db, TaskName.TIDY_VAULT, target="vault")
    generations.ask_if_due(db, archive.config)
    review_refusals(db, archive.config)
    growth.note(db, now)
    sum_up_failures(db)
    waiting = unsecured | ~files.c.replicated if archive.replica else unsecured
    new_replica = archive.replica and settings.REPLICA.get(db) != str(archive.replica)
    if (
        db.scalar(select(exists().where(waiting) | exists().select_from(smtp_entries)))
        or new_replica
        or archive.config.smtp
    ):
        ask_for_backup_check(db, urgent=True)


def _compact(db: Connection, _archive: Archive, now: float, last: float | None) -> None:
    if last is not None:
        ask_to_compact(db, now - DAY)


def _verify(db: Connection, archive: Archive, now: float, last: float | None) -> None:
    if last is not None and now > last:
        add_share(db, archive.config, now - last)


def _expire(db: Connection, *_: object) -> None:
    work.enqueue(db, TaskName.EXPIRE_ITEMS, origin=Origin.SCHEDULE, target="vault")


def _directory(db: Connection, archive: Archive, *_: object) -> None:
    ask_for_directory(db, archive.config)


BACKLOG = Periodic(_backlog, settings.UPKEEP_AT, lambda _: 15)
COMPACT = Periodic(_compact, settings.COMPACTED_AT, lambda _: DAY)
VERIFY = Periodic(
    _verify, settings.VERIFY_ASKED_AT, lambda config: min(HOUR, config.storage.verify_every or 0)
)
EXPIRE = Periodic(_expire, settings.EXPIRED_AT, lambda config: config.expiry.every)
DIRECTORY = Periodic(
    _directory, settings.DIRECTORY_ASKED_AT, lambda config: HOUR if config.directory else None
)


def ask_for_upkeep(archive: Archive, *, at_once: bool = False, now: float | None = None) -> None:
    """Ask for the vault's upkeep. It removes no mail, so a command that waits for the queues asks too."""
    now = now or time.time()
    with archive.catalog.write() as db:
        if at_once:
            smtp_queue.hurry(db)
        if BACKLOG.ask_if_due(db, archive, now, at_once=at_once):
            tallies.fold(db)
            COMPACT.ask_if_due(db, archive, now)
            VERIFY.ask_if_due(db, archive, now)


def ask_for_due_work(archive: Archive) -> None:
    """All that a tick asks for. Each step reads the clock anew, since the one before may have waited."""
    enqueue_scheduled_work(archive, time.time())
    ask_for_upkeep(archive)
    now = time.time()
    with archive.catalog.write() as db:
        EXPIRE.ask_if_due(db, archive, now)
        DIRECTORY.ask_if_due(db, archive, now)
        removed_at = settings.REMOVED_AT.get(db)
    if is_due(removed_at or now, now, MINUTE):
        follow_up(archive)  # The process that removed the mail has died.
    extend_locks.ask_if_due(archive, time.time())
