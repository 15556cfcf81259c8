"""One pass over a mailbox or a journal: find what is due, and take it."""

import time
from collections.abc import Sequence
from functools import partial

from sqlalchemy import select

from evqueues.catalog import locations, mailboxes, runs, tables
from evqueues.catalog.records import LocationWithItem
from evqueues.catalog.tables import Cause, LocationState
from evqueues.jobs.periodic import is_due
from evqueues.pipeline.steps import large_folders
from evqueues.pipeline.steps.context import MailboxContext, raise_if_paused
from evqueues.pipeline.steps.failing_folders import isolate_folder_failure
from evqueues.pipeline.steps.policy import digest
from evqueues.pipeline.steps.scan import BUDGET, scan_mailbox
from evqueues.pipeline.steps.select import examine, take, take_own
from evqueues.queues import TaskName
from evqueues.units import MINUTE


def take_due(context: MailboxContext, limit: int, *, thorough: bool = False) -> bool:
    """Take `limit` messages that the policy asks for, or more in a very large folder. True if there may be more."""
    take_own(context)
    scanned = context.job.row.args.get("scanned")
    most = limit * large_folders.pass_factor(context)
    if _journal_scan_is_due(context, scanned) or not _has_backlog(context, most):
        began = time.monotonic()
        if not scan_mailbox(context, BUDGET, thorough=thorough):
            return True
        scanned = (time.time(), time.monotonic() - began)
        most = limit * large_folders.pass_factor(context)
    if not _take_known(context, most, limit):
        return False
    if context.mailbox.journal:
        context.job.requeue(scanned=scanned)
    return True


def _take_known(context: MailboxContext, limit: int, usual: int) -> bool:
    with context.job.write_mailbox() as db:
        # Process Moved Items in Folder gives back to this run whatever turns out to be new. What it has
        # followed before this point is due below.
        if locations.adopt_moved(db, context.mailbox.id, context.job.origin):
            follows = tables.work.c.message == TaskName.PROCESS_MOVED_ITEMS
            run = runs.of_work(db, context.job.row.id)
            runs.adopt(db, run, follows, tables.work.c.mailbox_id == context.mailbox.id)
    rows: list[LocationWithItem] = []
    for state in locations.CANDIDATES:
        # What this run has put off is due after the run was asked for, so the run comes to an end.
        due = (
            locations.in_state(state) & context.here & (tables.locations.c.due_at < context.job.row.asked_at)
        )
        some = (
            select(tables.locations.c.id)
            .where(due, locations.unowned)
            .order_by(tables.locations.c.due_at)
            .limit(limit - len(rows))
        )
        rows += context.locations(tables.locations.c.id.in_(some))
    done = 0
    for folder, batch in context.batches(
        rows, partial(large_folders.factor, context.config, context.mailbox)
    ):
        if done >= usual and large_folders.request_waits(context):
            return True
        done += len(batch)
        raise_if_paused(context.job)
        found = [row for row in batch if _just_evaluated(context, row)]
        others = [row for row in batch if not _just_evaluated(context, row)]
        with isolate_folder_failure(context, folder, batch):
            if taken := found + (examine(context, folder, others, Cause.AGE) if others else []):
                take(context, folder, taken, Cause.AGE)
    if len(rows) == limit:
        return True
    with context.job.write_mailbox() as db:
        mailboxes.change(db, context.mailbox.id, processed_at=time.time())
    return False


def _journal_scan_is_due(context: MailboxContext, scanned: Sequence[float] | None) -> bool:
    """`status` tells a journal's backlog, so it is listed every minute, or as often as takes a tenth of the time.

    `scanned` is when this run last listed it, and for how many seconds.
    """
    at, took = scanned or (None, 0)
    return context.mailbox.journal and is_due(at, time.time(), max(MINUTE, 10 * took))


def _has_backlog(context: MailboxContext, limit: int) -> bool:
    """Whether a whole pass is known already, so that listing a large mailbox again can wait for a later one."""
    if context.mailbox.policy_digest != digest(context.config, context.policy):
        return False
    waiting = (
        locations.in_state(*locations.CANDIDATES)
        & context.here
        & (tables.locations.c.due_at == 0)
        & locations.unowned
    )
    return (
        context.catalog.scalar(select(tables.locations.c.id).where(waiting).offset(limit - 1).limit(1))
        is not None
    )


def _just_evaluated(context: MailboxContext, row: LocationWithItem) -> bool:
    """What was found before this run, by a synchronisation, may have been flagged or made unread since."""
    return bool(row.state == LocationState.FOUND and row.since >= int(context.job.row.asked_at))
