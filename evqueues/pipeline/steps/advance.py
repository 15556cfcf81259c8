"""Sending locations on to their next message: Update Shortcut, Operation Failed or a retry."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from evqueues.catalog import locations, mailboxes, runs, tables, work
from evqueues.catalog.database import Row, T, batched
from evqueues.catalog.events import Placed
from evqueues.catalog.location_events import record_locations
from evqueues.catalog.records import Location, Mailbox
from evqueues.catalog.tables import LocationState, files, folders, items
from evqueues.config.settings import Config
from evqueues.jobs.execute import retry_delay
from evqueues.model import Origin
from evqueues.pipeline.steps import large_folders
from evqueues.pipeline.steps.context import batch_label, in_batches
from evqueues.pipeline.steps.policy import note_evaluated_by, policy_in_force, round_trip_is_due
from evqueues.queues import TaskName

KEEPS = "the policy keeps originals"
UNPROVEN = "originals stay until `evqueues check --round-trip` has passed"
COPIED = "copied for a legal hold"

TRIES = 3
"""After this many tries together a batch is cut into pieces, lest one message hold up the others."""

_PIECES = 16
_FEW_FAILURES = 1000

_FOR_JOURNALS = {
    TaskName.UPDATE_SHORTCUT: TaskName.POST_PROCESS,
    TaskName.OPERATION_FAILED: TaskName.JOURNAL_OPERATION_FAILED,
    TaskName.PROCESS_ITEM: TaskName.JOURNAL_PROCESS_ITEM,
}


def enqueue_batches(
    db: Connection, config: Config, message: TaskName, rows: Iterable[Location], **columns: Any
) -> None:
    """Make locations the batches of new work. A journal's go on the J queue of the same meaning."""
    for mailbox, origin, group in _by_mailbox_and_origin(db, rows):
        for batch in in_batches(config, group):
            _enqueue(db, message, mailbox, origin, batch, **columns)


def _by_mailbox_and_origin(
    db: Connection, rows: Iterable[Location]
) -> list[tuple[Mailbox, Origin, list[Location]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.mailbox_id, row.origin or Origin.RUN_NOW].append(row)
    return [(mailboxes.by_id(db, one), Origin(origin), group) for (one, origin), group in groups.items()]


def _enqueue(
    db: Connection,
    message: TaskName,
    mailbox: Mailbox,
    origin: Origin,
    batch: Sequence[Location],
    **columns: Any,
) -> None:
    sent = _FOR_JOURNALS[message] if mailbox.journal else message
    label = batch_label(mailbox, len(batch))
    locations.assign(
        db, batch, work.enqueue(db, sent, mailbox=mailbox, origin=origin, label=label, **columns)
    )


def _enqueue_large(db: Connection, config: Config, rows: Sequence[Location], factor: int) -> None:
    """Update Shortcut in a very large folder. One short batch runs at a time, and the next grows meanwhile."""
    for mailbox, origin, group in _by_mailbox_and_origin(db, rows):
        lock = f"replace {mailbox.id} {origin}"
        left = large_folders.top_up(db, config, mailbox, lock, group, factor)
        batches = list(in_batches(config, left, factor=factor))
        for batch in batches:
            _enqueue(
                db,
                TaskName.UPDATE_SHORTCUT,
                mailbox,
                origin,
                batch,
                lock=lock if batch is batches[-1] else None,
            )


def advance_stored(db: Connection, config: Config, *where: ColumnElement[bool]) -> None:
    """Of the pending originals that are stored, finish those that stay, and send on those that are backed up."""
    columns = tables.locations.c[
        "id", "mailbox_id", "size", "origin", "marked", "cause", "item_id", "received", "failures"
    ]
    query = (
        select(*columns, folders.c.name, folders.c.total, files.c.secured_at, items.c.removed_at)
        .select_from(
            tables.locations.join(folders)
            .join(items, items.c.id == tables.locations.c.item_id)
            .outerjoin(files)
        )
        .where(items.c.file_id.is_not(None) | items.c.removed_at.is_not(None))
        .where(locations.in_state(LocationState.PENDING), locations.unowned, *where)
        .order_by(tables.locations.c.id)
    )
    if not (found := db.execute(query).all()):
        return
    _record_duplicates(db, found)
    groups = defaultdict(list)
    due: list[Location] = []
    removed: list[Location] = []
    copied: list[Location] = []
    for row in found:
        if row.removed_at:
            (due if row.marked else removed).append(row)
        elif row.cause is None and not row.marked:
            copied.append(row)
        else:
            groups[row.mailbox_id, row.name].append(row)
    locations.skip_removed(db, removed)
    locations.keep_stored(db, copied, COPIED, 0)
    for (mailbox_id, folder), rows in groups.items():
        mailbox = mailboxes.by_id(db, mailbox_id)
        if mailbox.server not in config.servers:
            continue
        policy = policy_in_force(db, config, mailbox.server, mailbox.name, mailbox.journal, mailbox)
        if policy.rule_for(folder).after_archive == "keep":
            reason = UNPROVEN if round_trip_is_due(db, config, mailbox.server) else KEEPS
            locations.keep_stored(db, [row for row in rows if not row.marked], reason)
            note_evaluated_by(db, config, mailbox_id, policy)
            due += [row for row in rows if row.marked]
            continue
        safe = [row for row in rows if row.secured_at or config.storage.release == "immediately"]
        if (factor := large_folders.factor(config, mailbox, rows[0].total)) > 1:
            # What has failed before stays apart, lest one message hold up thousands.
            _enqueue_large(db, config, [row for row in safe if not row.failures], factor)
            due += [row for row in safe if row.failures]
        else:
            due += safe
    enqueue_batches(db, config, TaskName.UPDATE_SHORTCUT, due)


def _record_duplicates(db: Connection, rows: Sequence[Row]) -> None:
    """A pack names one folder and one date for an item. If it was taken with several at once, the ledger must know."""
    twins = defaultdict(list)
    theirs = select(tables.locations.c.item_id).where(locations.of_items([row.item_id for row in rows]))
    several = theirs.group_by(tables.locations.c.item_id).having(
        (func.min(tables.locations.c.folder_id) != func.max(tables.locations.c.folder_id))
        | (func.min(tables.locations.c.received) != func.max(tables.locations.c.received)),
    )
    if ids := set(db.scalars(several)):
        for row in rows:
            if row.item_id in ids:
                twins[row.mailbox_id, row.name].append(row)
    for group in twins.values():
        record_locations(db, Placed, group[0], group)


def fail(db: Connection, config: Config, failures: Sequence[tuple[Location, str]]) -> None:
    """Send Operation Failed for locations, each with its cause."""
    causes = {row.work_id: cause for row, cause in failures}
    for work_id, number in Counter(row.work_id for row, _ in failures).items():
        runs.count(db, work_id or 0, failed=number, error=causes[work_id])
    locations.fail(db, [(row, cause, retry_delay(config, row.failures)) for row, cause in failures])
    enqueue_batches(db, config, TaskName.OPERATION_FAILED, (row for row, _ in failures))


def retry_due(db: Connection, config: Config, *where: ColumnElement[bool], run: str | None = None) -> None:
    """Send again the failed items and the owed shortcuts whose delay is over."""
    for state, message in (
        (LocationState.FAILED, TaskName.PROCESS_ITEM),
        (LocationState.OWED, TaskName.UPDATE_SHORTCUT),
    ):
        due = locations.in_state(state) & locations.unowned & (tables.locations.c.due_at <= time.time())
        rows = sorted(locations.find(db, due, *where), key=lambda row: row.id)
        for group in _isolate_failures(db, rows) if state == LocationState.FAILED else [rows]:
            enqueue_batches(db, config, message, group, run=run if state == LocationState.FAILED else None)


def _isolate_failures(db: Connection, rows: Sequence[Location]) -> list[Sequence[Location]]:
    """Messages that keep failing go in small groups and then alone. Where very many fail, none is the cause."""
    if all(row.failures < TRIES for row in rows):
        return [rows]
    if (db.scalar(select(func.count()).where(locations.in_state(LocationState.FAILED))) or 0) > _FEW_FAILURES:
        return [rows]
    return [
        [row for row in rows if row.failures < TRIES],
        *batched([row for row in rows if row.failures == TRIES], _PIECES),
        *([row] for row in rows if row.failures > TRIES),
    ]


def in_pieces(batch: Sequence[T]) -> Iterator[Sequence[T]]:
    return batched(batch, -(-len(batch) // _PIECES))


def retry_now(db: Connection, config: Config, *where: ColumnElement[bool], run: str | None = None) -> int:
    """End the delay of failed items and owed shortcuts, because a person asks. Gives their number."""
    count = locations.retry_now(db, *where)
    retry_due(db, config, *where, run=run)
    return count
