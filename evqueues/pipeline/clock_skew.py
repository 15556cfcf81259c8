"""What follows when the clock jumps: after it was put back, nothing waits for a time that was set before."""

import logging
import time

from sqlalchemy import Column, ColumnElement, Connection, Table

from evqueues.catalog import clock, database, locations, tables, work
from evqueues.catalog.tables import backups, servers
from evqueues.config.settings import Config
from evqueues.jobs.reasons import WaitReason
from evqueues.units import DAY, HOUR, show_duration

log = logging.getLogger(__name__)


def check_clock(db: Connection, config: Config) -> None:
    if (jump := clock.observe(db)) < 0:
        log.warning("the clock has been put back by %s", show_duration(-jump))
        _end_waits(db, jump)
    _end_impossible_waits(db, config)


def clock_doubt(db: Connection, config: Config) -> str | None:
    """What a jump ahead holds up, if the config removes anything by age."""
    rules = [rule for policy in config.policies.values() for rule in (policy, *policy.folders.values())]
    gained, _ = clock.gained(db)
    if gained > HOUR and (config.retention or any(rule.after_archive != "keep" for rule in rules)):
        return (
            f"the clock has jumped ahead by {show_duration(gained)}, or evqueues was down for that long, "
            "so mail is replaced and expires that much later"
        )
    return None


def _end_waits(db: Connection, jump: float) -> None:
    now = time.time()
    _limit(db, tables.work.c.due_at, now, now)
    _limit(db, servers.c.rests_until, now, now)
    locations.retry_after_clock_change(db, now, now)
    locations.reevaluate_after_clock_change(db, now, now - jump + clock.SLACK)
    _limit(db, backups.c.pauses_until, now, backups.c.pauses_until + jump, backups.c.began_at > now)


def _end_impossible_waits(db: Connection, config: Config) -> None:
    """No wait is set this far ahead. The clock may have gone there and back between two sweeps."""
    now, lease = time.time(), database.now(db) + work.LEASE
    soon = now + clock.SLACK
    late = soon + config.retry.max_delay
    _limit(db, tables.work.c.lease_until, lease + 1, lease)
    _limit(db, tables.work.c.asked_at, soon, now)
    _limit(
        db, tables.work.c.due_at, soon, now, tables.work.c.waits_for.is_(None), tables.work.c.error.is_(None)
    )
    _limit(
        db,
        tables.work.c.due_at,
        late + HOUR,
        now,
        tables.work.c.waits_for.is_distinct_from(WaitReason.THROTTLING),
    )
    _limit(db, tables.work.c.due_at, late + DAY, now)
    _limit(db, servers.c.rests_until, late, now)
    locations.retry_after_clock_change(db, late, now)
    mode = now + config.storage.backup_mode_limit
    _limit(db, backups.c.pauses_until, mode + clock.SLACK, mode)
    _limit(db, backups.c.pauses_until, soon + clock.SLACK, soon, ~backups.c.hooks)


def _limit(
    db: Connection, column: Column[float], beyond: float, to: object, *where: ColumnElement[bool]
) -> None:
    table: Table = column.table
    db.execute(table.update().where(column > beyond, *where).values({column.name: to}))
