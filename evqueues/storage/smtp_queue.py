"""Which of the SMTP spool's entries wait for the vault, and when Store SMTP is asked for.

Stored entries stay in the spool until the next backup, so it is too long to list for each batch. The listener tells the
catalog of each entry, and a listing now and then finds those of which it could not.
"""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, Select, func, select

from evqueues.archive.handle import Archive
from evqueues.catalog import work
from evqueues.catalog.database import batched, insert_new
from evqueues.catalog.locks import JOURNALING
from evqueues.catalog.settings import SMTP_LISTED, SMTP_TRICKLE
from evqueues.catalog.tables import smtp_entries
from evqueues.config.settings import Config
from evqueues.jobs.periodic import is_due
from evqueues.pipeline.smtp_poison import parked
from evqueues.queues import TaskName
from evqueues.units import HOUR, MINUTE
from evqueues.vault.paths import SPOOL_SMTP

_SHORT_SPOOL = 500
"""One with fewer entries is listed at each look."""

_LISTED_IN_A_SECOND = 30
"""On average. So listing takes the same share of the time, however long the spool is."""

_LONGEST_GATHERING = MINUTE


def ask_to_store_smtp(db: Connection) -> None:
    work.ask(db, TaskName.STORE_SMTP, "spool", label="SMTP")


def ask_once_gathered(db: Connection, config: Config) -> float | None:
    """Ask for Store SMTP if entries wait, or give the seconds for which they are left to gather.

    A full batch goes at once, and so does the first mail after a pause. A trickle gathers for as long as it has
    lasted, up to a minute, or each of its messages would get a pack and a ledger segment.
    """
    now, batch_size = time.time(), config.storage.batch_size
    if not (number := len(db.scalars(_waiting(db).limit(batch_size)).all())):
        return None
    began, last = SMTP_TRICKLE.get(db) or (now, now)
    if is_due(last, now, 2 * _LONGEST_GATHERING):
        began = last = now
    if number < batch_size and (left := last + min(last - began, _LONGEST_GATHERING) - now) > 0:
        return left
    SMTP_TRICKLE.set(db, (began, now))
    ask_to_store_smtp(db)
    return None


def hurry(db: Connection) -> None:
    """Have the next look list the spool, and leave nothing to gather."""
    if listed := SMTP_LISTED.get(db):
        SMTP_LISTED.set(db, (None, listed[1]))
    SMTP_TRICKLE.set(db, None)


def announce(db: Connection, names: Sequence[str]) -> None:
    """An entry that has left the spool meanwhile does no harm: Store SMTP forgets it again."""
    if names:
        db.execute(insert_new(smtp_entries), [{"name": name} for name in names])


def find_unannounced(archive: Archive) -> None:
    now = time.time()
    with archive.catalog.read() as db:
        at, number = SMTP_LISTED.get(db) or (None, 0)
    if not is_due(at, now, min(number / _LISTED_IN_A_SECOND, HOUR)):
        return
    if not number and (number := _announce_listed(archive)) < _SHORT_SPOOL:
        return
    # Noted before the listing that it stands for, or it would undo a `hurry` for an entry that came meanwhile.
    with archive.catalog.write(JOURNALING) as db:
        SMTP_LISTED.set(db, (now, number))
    number = _announce_listed(archive)
    with archive.catalog.write(JOURNALING) as db:
        if listed := SMTP_LISTED.get(db):
            SMTP_LISTED.set(db, (listed[0], number) if number >= _SHORT_SPOOL else None)


def _announce_listed(archive: Archive) -> int:
    names = archive.spool.names(SPOOL_SMTP)
    for some in batched(names):
        known = archive.catalog.rows(select(smtp_entries.c.name).where(smtp_entries.c.name.in_(some)))
        if new := sorted(set(some) - {row.name for row in known}):
            with archive.catalog.write(JOURNALING) as db:
                announce(db, new)
    return len(names)


def spool_length(archive: Archive) -> int:
    """Of a long spool, the entries that the catalog knows."""
    known = archive.catalog.scalar(select(func.count()).select_from(smtp_entries))
    return int(known) if known >= _SHORT_SPOOL else len(archive.spool.names(SPOOL_SMTP))


def next_entries(db: Connection, number: int) -> list[str]:
    """The oldest that wait. Those that could not be read last time come on top, so that they hold up no others."""
    failed = smtp_entries.c.error.is_not(None)
    sound = db.scalars(_waiting(db).where(~failed).limit(number)).all()
    again = _waiting(db).where(failed)
    if len(sound) == number:
        again = again.where(smtp_entries.c.name < sound[-1])
    return sorted([*sound, *db.scalars(again)])


def _waiting(db: Connection) -> Select[str]:
    waits = smtp_entries.c.file_id.is_(None) & smtp_entries.c.name.not_in(list(parked(db)))
    return select(smtp_entries.c.name).where(waits).order_by(smtp_entries.c.file_id, smtp_entries.c.name)


def unstored(archive: Archive) -> list[str]:
    """By the spool itself: the entries that wait, with those that could not be read and without the parked ones."""
    stored = select(smtp_entries.c.name).where(smtp_entries.c.file_id.is_not(None))
    with archive.catalog.read() as db:
        known = {*db.scalars(stored), *parked(db)}
    return [name for name in archive.spool.names(SPOOL_SMTP) if name not in known]
