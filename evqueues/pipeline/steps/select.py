"""Taking messages: apply the policy, and mark them pending."""

from collections.abc import Sequence

from evqueues.catalog import locations, runs, tables
from evqueues.catalog.records import FolderRecord, LocationWithItem
from evqueues.catalog.tables import Cause
from evqueues.jobs.execute import Defer, LeaseLost, explain
from evqueues.model import PENDING_MARK
from evqueues.pipeline.steps.advance import enqueue_batches, fail
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.pipeline.steps.failing_folders import require_local
from evqueues.pipeline.steps.folder_rights import note_taking
from evqueues.pipeline.steps.policy import Skip, note_evaluated_by
from evqueues.pipeline.steps.spool import fetch_and_spool
from evqueues.pipeline.steps.spool_limits import storage_blocker
from evqueues.queues import TaskName
from evqueues.servers.protocol import ServerError, Throttled


def examine(
    context: MailboxContext,
    folder: FolderRecord,
    rows: Sequence[LocationWithItem],
    cause: Cause | None = None,
) -> list[LocationWithItem]:
    """The messages that the policy takes as they are now. The others get their reason.

    Without a cause, each is evaluated for the one that it was taken for before.
    """
    entries = context.session.describe(folder.name, [row.key for row in rows])
    evaluator = context.evaluator(folder)
    taken, left, stray_marks = [], [], []
    for row in rows:
        if entry := entries.get(row.key):
            skip = evaluator.skip_reason(entry, cause or Cause(row.cause or Cause.AGE), row.found_at)
            if skip := Skip(locations.REMOVED) if row.removed_at else skip:
                left.append((row, skip.reason, skip.due_at))
                stray_marks += [row.key] if PENDING_MARK in entry.flags else []
            else:
                taken.append(row)
    if stray_marks:
        context.session.mark(folder.name, stray_marks, False)
    if len(taken) < len(rows):
        with context.job.write_mailbox() as db:
            locations.skip(db, context.job.row.id, left, [row for row in rows if row.key not in entries])
            note_evaluated_by(db, context.config, context.mailbox.id, context.policy)
        context.job.count(skipped=len(left))
    return taken


def take(
    context: MailboxContext,
    folder: FolderRecord,
    rows: Sequence[LocationWithItem],
    cause: Cause | None = None,
    *,
    copy_only: bool = False,
) -> None:
    """Take one batch from one folder. On any error its messages get Operation Failed.

    What is only copied, for a legal hold, has no mark and no cause, and so `advance_stored` leaves it in place.
    """
    note_taking(context, folder)
    job = context.job
    marks = not copy_only and context.policy.rule_for(folder.name).after_archive != "keep"
    with job.write_mailbox() as db:
        waits_for = storage_blocker(db, context.config, context.mailbox.journal)
        if waits_for and job.row.waits_for == waits_for:
            raise _put_off(context, waits_for)
        locations.make_pending(db, rows, job.row.id, job.origin, cause, mark=marks, copy_only=copy_only)
        held = locations.among(rows) & context.mine
        rows = locations.find_with_items(db, held)
    if not rows:
        return
    try:
        if marks:
            context.session.mark(folder.name, [row.key for row in rows], True)
        if waits_for:
            _defer(context, rows, waits_for)
        fetch_and_spool(context, folder, rows)
    except LeaseLost:
        # A cancel's Operation Failed may have come before the mark that it was to take off.
        if marks and (stray := context.locations(locations.among(rows), ~tables.locations.c.marked)):
            context.session.mark(folder.name, [row.key for row in stray if row.key], False)
        raise
    except (Defer, Throttled):
        raise
    except Exception as error:
        with job.write_mailbox() as db:
            fail(db, context.config, [(row, explain(error)) for row in locations.find(db, held)])
        raise


def _defer(context: MailboxContext, rows: Sequence[LocationWithItem], waits_for: str) -> None:
    """Storage Archive cannot take the batch, so it comes back as Process Item, and the rest is put off."""
    with context.job.write_mailbox() as db:
        run = runs.of_work(db, context.job.row.id)
        enqueue_batches(db, context.config, TaskName.PROCESS_ITEM, rows, waits_for=waits_for, run=run)
    raise _put_off(context, waits_for)


def _put_off(context: MailboxContext, waits_for: str) -> Defer:
    return Defer(
        waits_for, still=lambda db: storage_blocker(db, context.config, context.mailbox.journal) == waits_for
    )


def take_own(context: MailboxContext) -> None:
    """Take the job's own batch: a retry's, or the one that its last run left unfinished."""
    for folder, batch in context.batches(context.locations(context.mine)):
        try:
            take(context, folder, examine(context, folder, batch))
        except ServerError as error:
            require_local(error)
            with context.job.write_mailbox() as db:
                left = locations.find(db, locations.among(batch), context.mine)
                fail(db, context.config, [(row, str(error)) for row in left])
            context.job.fail_when_done(error)
