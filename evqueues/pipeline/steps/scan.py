"""Bringing a mailbox's locations in line with what is on the server."""

import time
from collections.abc import Sequence, Set

from sqlalchemy import ColumnElement, Connection, and_, func, select

from evqueues.catalog import locations, mailbox_names, mailboxes, provisioning, tables, work
from evqueues.catalog.database import batched
from evqueues.catalog.events import Assigned, record
from evqueues.catalog.locations import Scanned
from evqueues.catalog.records import FolderRecord, Location
from evqueues.catalog.tables import LocationState, folders
from evqueues.jobs.execute import retry_delay
from evqueues.model import FAILED_FOLDER, PENDING_MARK, Entry
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.pipeline.steps.failing_folders import report_folders, require_local
from evqueues.pipeline.steps.folder_rights import note_scan
from evqueues.pipeline.steps.policy import PolicyEvaluator, digest
from evqueues.pipeline.steps.quiet_folders import pass_over_quiet
from evqueues.pipeline.steps.reused_keys import changed_under_their_keys
from evqueues.queues import TaskName
from evqueues.servers.protocol import ConvertingSession, ServerError
from evqueues.servers.scratch import is_scratch

BUDGET = 20_000
"""New messages that a pass looks at before it lets other mailboxes have a turn."""


def scan_mailbox(
    context: MailboxContext, budget: int | None = None, only: str | None = None, *, thorough: bool = False
) -> bool:
    """Add new messages and forget vanished ones. False if the budget ran out first.

    A thorough scan also compares what the catalog knows of a folder that seems not to have changed.
    """
    _apply_policy_change(context)
    _record_assignment(context)
    listed, failed = _list_folders(context)
    wanted = [folder for folder in listed if only in (None, folder.name) and folder.name not in failed]
    quiet = pass_over_quiet(context, wanted, thorough)
    left, sound, first_error = _Budget(budget), list(quiet), None
    for folder in wanted:
        if folder.name not in quiet and not left.is_spent:
            try:
                if problem := _scan_folder(context, folder, left, thorough):
                    failed[folder.name] = problem
                sound.append(folder.name)
            except ServerError as error:
                require_local(error)
                failed[folder.name], first_error = str(error), first_error or error
    if first_error and not sound:
        raise first_error  # It is the mailbox that fails, and so the job is tried again.
    report_folders(context, failed, None if only is None and not left.is_spent else sound)
    return not left.is_spent


class _Budget:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self.used = 0
        self.is_spent = False

    def allows(self, listed: int) -> bool:
        """The next pass lists the folder again, so a very large one gets a larger budget."""
        self.is_spent = self._limit is not None and self.used >= max(self._limit, listed // 3)
        return not self.is_spent


def _scan_folder(
    context: MailboxContext, folder: FolderRecord, budget: _Budget, thorough: bool
) -> str | None:
    """Bring one folder up to date. Gives what is wrong with it, if the server does not list all that it has."""
    uncounted = folder.cursor is not None and folder.total is None
    scan = context.session.scan(folder.name, None if uncounted else folder.cursor)
    note_scan(context, folder, scan)
    with context.catalog.read() as db:
        newest = locations.newest(db)
    _forget(context, folder, scan.gone)
    if not _add_new(context, folder, scan.keys, budget):
        if scan.total and not uncounted:  # The size of its batches follows from that.
            with context.job.write_mailbox() as db:
                db.execute(folders.update().where(folders.c.id == folder.id).values(total=scan.total))
        return None
    total = folder.total if scan.total is None else scan.total
    used = budget.used
    problem = _match_count(context, folder, total, budget)
    if budget.is_spent:
        return None
    if thorough or scan.total is not None:
        # Mail below the cursor that nobody knew is a sign of a folder that was put back.
        suspect = budget.used > used or uncounted
        if changed := changed_under_their_keys(context, folder, newest, thorough, suspect):
            for rows in batched(changed):
                _add_again(context, folder, rows)
            # Those that have gone may have made up the count for mail that nobody knows.
            problem = _match_count(context, folder, total, budget)
            if budget.is_spent:
                return None
    if (scan.cursor, total) != (folder.cursor, folder.total):
        with context.job.write_mailbox() as db:
            db.execute(
                folders.update().where(folders.c.id == folder.id).values(cursor=scan.cursor, total=total)
            )
    return problem


def _match_count(
    context: MailboxContext, folder: FolderRecord, total: int | None, budget: _Budget
) -> str | None:
    """List the whole folder if the catalog counts another number of messages. Gives what is wrong with it."""
    if total is None or context.catalog.scalar(select(func.count()).where(_inside(folder))) == total:
        return None
    known = context.catalog.rows(select(tables.locations.c.key).where(_inside(folder), locations.unowned))
    keys = context.session.list_keys(folder.name)
    _forget(context, folder, sorted({row.key for row in known} - set(keys)))
    return _unlisted(context, folder, len(keys), total) if _add_new(context, folder, keys, budget) else None


def _inside(folder: FolderRecord) -> ColumnElement[bool]:
    return and_(tables.locations.c.folder_id == folder.id, locations.on_server)


def _unlisted(context: MailboxContext, folder: FolderRecord, listed: int, total: int) -> str | None:
    """Mail may have left between the count and the listing, so it takes a second count to be sure."""
    if listed >= total or isinstance(context.session, ConvertingSession):
        return None
    scan = context.session.scan(folder.name, None)
    if scan.total and len(scan.keys) < scan.total:
        return f"the server lists only {len(scan.keys):,} of its {scan.total:,} messages"
    return None


def _apply_policy_change(context: MailboxContext) -> None:
    """After a change of policy, all that is still on the server is evaluated again, stored or not."""
    current = digest(context.config, context.policy)
    with context.catalog.read() as db:
        if mailboxes.by_id(db, context.mailbox.id).policy_digest == current:
            return
    with context.job.write_mailbox() as db:
        locations.reevaluate_all(db, context.mailbox.id)
        mailboxes.change(db, context.mailbox.id, policy_digest=current)


def _list_folders(context: MailboxContext) -> tuple[Sequence[FolderRecord], dict[str, str]]:
    """The mailbox's folders, and by name why some cannot be looked into."""
    present = select(folders).where(folders.c.mailbox_id == context.mailbox.id, folders.c.present)
    known = context.catalog.rows(present)
    listed = [folder for folder in context.session.folders() if not is_scratch(folder.name)]
    uses = {folder.name: folder.use for folder in listed}
    failed = {folder.name: folder.problem for folder in listed if folder.problem}
    # A folder that cannot be read may hide those below it. They have not gone.
    below = tuple(f"{name}/" for name in failed)
    hidden = {row.name: row.use for row in known if row.name not in uses and row.name.startswith(below)}
    uses |= hidden
    if uses != {row.name: row.use for row in known}:
        with context.job.write_mailbox() as db:
            for row in known:
                if row.name not in uses:
                    this = folders.update().where(folders.c.id == row.id)
                    db.execute(this.values(present=False, cursor=None, total=None))
                    locations.forget(
                        db,
                        db.execute(select(tables.locations.c.id).where(_inside(row))).all(),
                        locations.unowned,
                    )
            for name, use in uses.items():
                folder = locations.folder_named(db, context.mailbox.id, name)
                db.execute(folders.update().where(folders.c.id == folder.id).values(present=True, use=use))
            known = db.execute(present).all()
    return [row for row in known if row.name not in hidden], failed


def _add_new(context: MailboxContext, folder: FolderRecord, keys: Sequence[str], budget: _Budget) -> bool:
    """Add those that are new. False if the budget ran out first."""
    for some in batched(keys):
        if not budget.allows(len(keys)):
            return False
        query = select(tables.locations.c.key).where(
            tables.locations.c.folder_id == folder.id, tables.locations.c.key.in_(some)
        )
        known = {row.key for row in context.catalog.rows(query)}
        new = [key for key in some if key not in known]
        if entries := list(context.session.describe(folder.name, new).values()) if new else []:
            evaluator = context.evaluator(folder)
            with context.job.write_mailbox() as db:
                skipped = _add(db, context, folder, evaluator, entries)
            if context.job.row.message == TaskName.PROCESS_MAILBOX:
                context.job.count(skipped=skipped)
            budget.used += len(entries)
    return True


def _add_again(context: MailboxContext, folder: FolderRecord, rows: Sequence[Location]) -> None:
    """Each key may name no message now, another one, or the same with another date or a mark. Its bytes will tell."""
    entries = list(context.session.describe(folder.name, [row.key for row in rows]).values())
    largest = context.config.storage.max_message_size
    known = {row.key for row in rows if row.item_id} & {
        entry.key for entry in entries if entry.size <= largest
    }
    evaluator = context.evaluator(folder)
    with context.job.write_mailbox() as db:
        locations.forget(db, rows, locations.unowned)
        if entries:
            _add(db, context, folder, evaluator, entries, known)


def _add(
    db: Connection,
    context: MailboxContext,
    folder: FolderRecord,
    evaluator: PolicyEvaluator,
    entries: Sequence[Entry],
    known: Set[str] = frozenset(),
) -> int:
    """Gives the number that the policy skips."""
    familiar = set() if context.mailbox.journal else likely_moved(db, context, entries) | known
    found = [_first_state(context, folder, evaluator, entry, entry.key in familiar) for entry in entries]
    locations.add_scanned(db, folder, found)
    if familiar:
        work.enqueue(
            db,
            TaskName.PROCESS_MOVED_ITEMS,
            mailbox=context.mailbox,
            target=str(folder.id),
            args={"folder": folder.id},
        )
    return sum(one.state == LocationState.SKIPPED for one in found)


def likely_moved(db: Connection, context: MailboxContext, entries: Sequence[Entry]) -> set[str]:
    """The messages that look like an item or its shortcut: a move keeps the date and the size."""
    dated = tables.locations.c.received.in_({entry.received for entry in entries})
    query = select(tables.locations.c.received, tables.locations.c.size, tables.locations.c.state).distinct()
    known = db.execute(query.where(context.here, dated, tables.locations.c.item_id.is_not(None))).all()
    shapes = {(row.received, row.size) for row in known}
    # A shortcut's size is unknown while it is being written, and to a catalog that was made from the vault.
    replaced = {
        row.received
        for row in known
        if row.state in (LocationState.REPLACING, LocationState.OWED, LocationState.GONE)
    }
    return {e.key for e in entries if (e.received, e.size) in shapes or e.received in replaced}


def _first_state(
    context: MailboxContext, folder: FolderRecord, evaluator: PolicyEvaluator, entry: Entry, familiar: bool
) -> Scanned:
    if familiar:
        return Scanned(entry, LocationState.MOVED)
    if skip := evaluator.skip_reason(entry):
        # A stray mark is cleared by the next pass, so the message is due at once.
        return Scanned(
            entry, LocationState.SKIPPED, skip.reason, 0 if PENDING_MARK in entry.flags else skip.due_at
        )
    if context.mailbox.journal and folder.name == FAILED_FOLDER:
        due_at = time.time() + retry_delay(context.config, 0)
        return Scanned(entry, LocationState.FAILED, f"found in {FAILED_FOLDER}", due_at)
    return Scanned(entry, LocationState.FOUND, None, 0)


def _forget(context: MailboxContext, folder: FolderRecord, keys: Sequence[str]) -> None:
    for some in batched(keys):
        known = select(tables.locations.c.id, tables.locations.c.key).where(
            _inside(folder), locations.unowned
        )
        if missing := context.catalog.rows(known.where(tables.locations.c.key.in_(some))):
            # A listing can miss a message that is being renamed.
            there = context.session.describe(folder.name, [row.key for row in missing])
            with context.job.write_mailbox() as db:
                locations.forget(db, [row for row in missing if row.key not in there], locations.unowned)


def _record_assignment(context: MailboxContext) -> None:
    """Keep on record what the config gives a mailbox, for the day when the config no longer names it."""
    mailbox, server = context.mailbox, context.config.servers[context.mailbox.server]
    policy, retention = server.assignment(mailbox.name, mailbox.journal, server.rule_of(mailbox.groups))
    with context.catalog.read() as db:
        if mailbox_names.assignment(db, mailbox) == (policy, retention) or not context.enabled:
            return
        if not provisioning.has_known_policy(db, server, mailbox):
            return
    with context.job.write_mailbox() as db:
        mailbox_names.assign(db, mailbox.id, mailbox.server, mailbox.name, policy, retention)
        record(db, Assigned(mailbox.id, mailbox.server, mailbox.name, policy, retention))
