"""Longer passes and larger batches for a very large IMAP folder.

A server goes through a whole folder to open it, to mark mail in it and to expunge from it. So the work that is done for
each such walk grows with the folder, and a message costs about the same at any size.
"""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, exists, func, select

from evqueues.catalog import locations, locks, tables
from evqueues.catalog.records import Location, Mailbox
from evqueues.catalog.tables import folders, work
from evqueues.catalog.work import change
from evqueues.config.settings import Config
from evqueues.jobs.execute import Job
from evqueues.model import Origin
from evqueues.pipeline.steps.context import MailboxContext, batch_label, in_batches

LARGE = 20_000
"""Each so many messages in a folder earn it another usual pass or batch in the same job."""

_MOST = 10
_is_queued = work.c.sent_at.is_not(None) & work.c.lease_until.is_(None)


def factor(config: Config, mailbox: Mailbox, total: int | None) -> int:
    """How many times its usual share a job takes from a folder with so many messages."""
    return max(1, min((total or 0) // LARGE, _MOST)) if config.servers[mailbox.server].kind == "imap" else 1


def pass_factor(context: MailboxContext) -> int:
    """By the mailbox's largest folder. A pass is not made longer while a person's request waits."""
    largest = select(func.max(folders.c.total)).where(folders.c.mailbox_id == context.mailbox.id)
    most = factor(context.config, context.mailbox, context.catalog.scalar(largest))
    return 1 if most == 1 or request_waits(context) else most


def request_waits(context: MailboxContext) -> bool:
    asked = (work.c.server == context.mailbox.server) & (work.c.origin == Origin.REQUEST)
    return bool(context.catalog.scalar(select(exists().where(asked, _is_queued))))


def close_batch(job: Job) -> None:
    """A job that has begun may be put off for the sake of one message, so it is topped up no more."""
    if job.row.lock:
        with job.write_mailbox() as db:
            change(db, job.row.id, args=job.row.args | {"begun": True})


def top_up(
    db: Connection, config: Config, mailbox: Mailbox, lock: str, rows: Sequence[Location], factor: int
) -> Sequence[Location]:
    """Add to the batch of the job that waits for this lock, and give the rest. Once it is full, it waits no longer.

    A job that has run before gets no more, lest one message hold up the others.
    """
    waiting = select(work.c.id).where(work.c.lock == lock, work.c.lease_until.is_(None), work.c.failures == 0)
    job = db.execute(
        select(work).where(locks.unlocked(db, work, waiting.order_by(work.c.id.desc()).limit(1)))
    ).first()
    if job is None or job.args:
        return rows
    had = db.execute(select(tables.locations.c.size).where(locations.owned_by(job.id))).all()
    added = max(0, len(next(in_batches(config, [*had, *rows], factor=factor))) - len(had))
    locations.assign(db, rows[:added], job.id)
    change(db, job.id, label=batch_label(mailbox, len(had) + added))
    if added < len(rows):
        change(db, job.id, lock=None)
        if job.waits_for == lock:
            change(db, job.id, waits_for=None, due_at=time.time())
    return rows[added:]
