"""Process Item: retries, and the messages that somebody asked to have archived."""

from contextlib import nullcontext
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select

from evqueues.catalog import locations, tables, work
from evqueues.catalog.records import Mailbox
from evqueues.catalog.tables import Cause, LocationState, folders, is_folder
from evqueues.jobs.execute import Job
from evqueues.model import Origin
from evqueues.pipeline.poison import parked
from evqueues.pipeline.steps.context import MailboxContext, is_obsolete, open_mailbox
from evqueues.pipeline.steps.failing_folders import isolate_folder_failure
from evqueues.pipeline.steps.identify import follow
from evqueues.pipeline.steps.scan import BUDGET, scan_mailbox
from evqueues.pipeline.steps.select import examine, take, take_own
from evqueues.queues import TaskName


def ask_to_archive(
    db: Connection, mailbox: Mailbox, folder: str | None, keys: list[str] | None, run: str
) -> None:
    """An explicit request for some messages of a folder, for all of them, or for the whole mailbox."""
    args = {"request": {"folder": folder, "keys": keys}}
    work.enqueue(db, TaskName.PROCESS_ITEM, mailbox=mailbox, origin=Origin.REQUEST, args=args, run=run)


def ask_for_archive_folder(db: Connection, mailbox: Mailbox) -> None:
    """A scan of the folder that the mailbox's user drags mail to."""
    args = {"request": {"dragged": True}}
    # Under a restore's lock, or a message that is just being put back would look as if it were dragged in.
    lock = f"restore {mailbox.id}"
    work.enqueue(
        db,
        TaskName.PROCESS_ITEM,
        mailbox=mailbox,
        origin=Origin.REQUEST,
        target=mailbox.id,
        args=args,
        lock=lock,
    )


def process_item(job: Job) -> None:
    if is_obsolete(job):
        return
    with open_mailbox(job) as context:
        take_own(context)
        if request := job.row.args.get("request"):
            _take_requested(context, request)


def _take_requested(context: MailboxContext, request: dict[str, Any]) -> None:
    """One batch at a time, so that a leaver's whole mailbox does not keep other people waiting."""
    job, dragged = context.job, request.get("dragged")
    name = context.policy.archive_folder if dragged else request["folder"]
    if dragged and not (name and context.enabled):
        return
    after = job.row.args.get("after", 0)
    if not after and not scan_mailbox(context, BUDGET, only=name):
        job.requeue()
        return
    wanted = [context.here, locations.unowned, tables.locations.c.id > after]
    if name:
        named = select(folders.c.id).where(is_folder(context.mailbox.id, name))
        wanted.append(tables.locations.c.folder_id == named.scalar_subquery())
    if request.get("keys"):
        wanted.append(tables.locations.c.key.in_(request["keys"]))
    if dragged:
        _follow_restored(context, *wanted)
        # What was asked for before, or restored into this folder, is not asked for again.
        wanted += [
            locations.in_state(*locations.UNIDENTIFIED, LocationState.KEPT),
            tables.locations.c.cause.is_distinct_from(Cause.REQUEST),
            (tables.locations.c.size <= context.config.storage.max_message_size)
            | locations.in_state(LocationState.MOVED),
        ]
    else:
        wanted += [locations.in_state(*locations.TAKEABLE), ~parked]
    rows = context.locations(*wanted, limit=context.config.storage.batch_size)
    for folder, batch in context.batches(rows):
        # A request for one folder fails with it, and is tried again.
        with nullcontext() if name else isolate_folder_failure(context, folder, batch):
            if taken := examine(context, folder, batch, Cause.REQUEST):
                take(context, folder, taken, Cause.REQUEST)
    if dragged and any(row.state == LocationState.MOVED for row in rows):
        # So that the folder it came from no longer counts as one of its locations.
        scan_mailbox(context, BUDGET)
    if len(rows) == context.config.storage.batch_size:
        # Dragged mail needs no cursor: what has been looked at no longer matches.
        job.requeue(after=0 if dragged else rows[-1].id)


def _follow_restored(context: MailboxContext, *where: ColumnElement[bool]) -> None:
    """Identify mail that was restored into the archive folder: to a rebuilt catalog it looks as if dragged there."""
    former = tables.locations.alias()
    expected = exists().where(
        former.c.mailbox_id == tables.locations.c.mailbox_id,
        former.c.received == tables.locations.c.received,
        former.c.folder_id == tables.locations.c.folder_id,
        former.c.token == locations.RESTORED_HERE,
    )
    if rows := context.locations(*where, locations.in_state(LocationState.MOVED), expected):
        follow(context, rows)
        with context.job.write_mailbox() as db:
            for row in rows:
                locations.stop_expecting_restored(
                    db, context.here, tables.locations.c.received == row.received
                )
