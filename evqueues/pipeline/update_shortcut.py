"""Update Shortcut and Post Process Archived Item: the one place where originals are replaced or deleted.

For each batch: check everything again, record the intent, and `replace_originals`. A worker that dies at any step
leaves the intent for `finish_intents`.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import func, select

from evqueues.catalog import locations, tables
from evqueues.catalog.records import FolderRecord, LocationWithItem
from evqueues.catalog.tables import Cause, LocationState, files, items
from evqueues.jobs.execute import Defer, Job
from evqueues.model import VaultError
from evqueues.pipeline.steps import large_folders
from evqueues.pipeline.steps.advance import advance_stored, fail, retry_due
from evqueues.pipeline.steps.backup_check import BackupVerifier
from evqueues.pipeline.steps.context import MailboxContext, open_mailbox
from evqueues.pipeline.steps.failing_folders import require_local
from evqueues.pipeline.steps.late_appends import remove_late_shortcuts
from evqueues.pipeline.steps.policy import PolicyEvaluator, Skip, note_evaluated_by
from evqueues.pipeline.steps.removed_items import clean_up_mailbox
from evqueues.pipeline.steps.replace import Step, replace_originals
from evqueues.pipeline.steps.replacement import Replacement, replacement
from evqueues.pipeline.steps.resume_replace import finish_intents, wait_for_earlier_intents, write_owed
from evqueues.pipeline.steps.scan import scan_mailbox
from evqueues.servers.protocol import ClockedSession, Mail, SelectingSession, ServerError
from evqueues.units import DAY, HOUR
from evqueues.vault.pack import Record
from evqueues.vault.paths import segment_name

RESTORED = Skip("restored")
YOUNG_THERE = "too young by the mail server's clock, which differs from this host's"


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    kept: list[tuple[LocationWithItem, Skip]] = field(default_factory=list)
    failed: list[tuple[LocationWithItem, str]] = field(default_factory=list)
    unsecured: list[LocationWithItem] = field(default_factory=list)
    gone: list[LocationWithItem] = field(default_factory=list)


def update_shortcut(job: Job) -> None:
    if job.row.args.get("removed"):
        clean_up_mailbox(job)
        return
    job.archive.require_vault()
    with open_mailbox(job) as context:
        large_folders.close_batch(job)
        finish_intents(context)
        verifier = BackupVerifier(job.archive)
        look_again = False
        factor = partial(large_folders.factor, job.config, context.mailbox)
        for folder, batch in context.batches(context.locations(context.mine, locations.on_server), factor):
            if isinstance(context.session, SelectingSession):
                context.session.will_change(folder.name)
            plan = _plan(context, folder, batch, verifier)
            _leave_on_server(context, folder, plan)
            replace_originals(context, folder, _record_intent(context, folder, plan.steps))
            look_again |= bool(plan.gone)
        write_owed(context)
        if look_again and not context.mailbox.journal:
            # A message that was moved away took its mark along, and is to be followed.
            scan_mailbox(context)
        remove_late_shortcuts(context)
        with job.write_mailbox() as db:
            retry_due(db, job.config, context.here)


def _plan(
    context: MailboxContext, folder: FolderRecord, rows: Sequence[LocationWithItem], verifier: BackupVerifier
) -> Plan:
    try:
        fetched = context.session.fetch(folder.name, [row.key for row in rows])
    except ServerError as error:
        _require_failable(error, rows)
        context.job.fail_when_done(error)
        return Plan(failed=[(row, str(error)) for row in rows])
    evaluator = context.evaluator(folder)
    plan = Plan()
    for row in rows:
        mail = fetched.mails.get(row.key)
        if row.key in fetched.errors:
            plan.failed.append((row, fetched.errors[row.key]))
        elif mail is None:
            plan.gone.append(row)
        else:
            try:
                _plan_one(plan, context, row, mail, _verdict(context, folder, evaluator, row, mail), verifier)
            except VaultError as error:
                plan.failed.append((row, str(error)))
            except ServerError as error:
                _require_failable(error, [row])
                plan.failed.append((row, str(error)))
    young = _too_young_by_server_clock(context, folder, evaluator, plan.steps)
    plan.kept += [(step.row, Skip(YOUNG_THERE, time.time())) for step in plan.steps if step.row.id in young]
    plan.steps = [step for step in plan.steps if step.row.id not in young]
    return plan


def _require_failable(error: ServerError, rows: Sequence[LocationWithItem]) -> None:
    """Raise the error again unless it can be these messages' alone. Only a look at the server can end an intent."""
    require_local(error)
    if any(row.state != LocationState.PENDING for row in rows):
        raise error


def _plan_one(
    plan: Plan,
    context: MailboxContext,
    row: LocationWithItem,
    mail: Mail,
    verdict: Replacement | Skip,
    verifier: BackupVerifier,
) -> None:
    if isinstance(verdict, Skip):
        plan.kept.append((row, verdict))
    elif not verifier.covers(row.file_id):
        plan.unsecured.append(row)
    else:
        stored = context.archive.check(row.item_id, row.pack)
        if skip := _compare_with_vault(context, row, stored, mail):
            plan.kept.append((row, skip))
        else:
            plan.steps.append(Step(row, mail.entry, verdict, frozenset(stored.flags)))


def _too_young_by_server_clock(
    context: MailboxContext, folder: FolderRecord, evaluator: PolicyEvaluator, steps: Sequence[Step]
) -> set[int]:
    """The locations that only this host's clock calls old enough. If the youngest is old enough, all are."""
    young: set[int] = set()
    if isinstance(session := context.session, ClockedSession):
        of_age = {
            step.row.id: evaluator.of_age_at(step.entry, Cause(step.row.cause or Cause.AGE)) or 0
            for step in steps
        }
        for step in sorted(steps, key=lambda step: -of_age[step.row.id]):
            moment = of_age[step.row.id] - HOUR
            if moment <= step.entry.received:
                continue
            if session.has_reached(folder.name, step.entry, moment) is not False:
                break
            young.add(step.row.id)
    return young


def _compare_with_vault(
    context: MailboxContext, row: LocationWithItem, stored: Record, mail: Mail
) -> Skip | None:
    """Raise unless the vault holds this very message. Say why it stays if it could not be put back."""
    digest = mail.fingerprint or hashlib.sha256(mail.raw).digest()
    if digest.hex() != (stored.fingerprint if mail.fingerprint else stored.sha256):
        raise VaultError("it changed on the server after it was stored")
    if not mail.fingerprint:
        return None
    stream = context.archive.read_export(row.item_id, row.pack, context.kind)
    if stream is None:
        raise VaultError(row.reason or "its export stream is not in the vault yet")
    reason = None if context.mailbox.journal else context.session.cannot_restore(stream)
    return Skip(reason) if reason else None


def _verdict(
    context: MailboxContext,
    folder: FolderRecord,
    evaluator: PolicyEvaluator,
    row: LocationWithItem,
    mail: Mail,
) -> Replacement | Skip:
    if row.removed_at:
        return Skip(locations.REMOVED)
    if row.restored_at:
        return RESTORED
    if not context.enabled:
        return Skip("its mailbox is no longer archived", time.time())
    skip = evaluator.skip_reason(mail.entry, Cause(row.cause or Cause.AGE), row.found_at)
    verdict = skip or replacement(context, folder, evaluator.rule, row.item_id, mail)
    return (
        Skip(mail.must_stay, time.time() + DAY)
        if mail.must_stay and not isinstance(verdict, Skip)
        else verdict
    )


def _leave_on_server(context: MailboxContext, folder: FolderRecord, plan: Plan) -> None:
    """Unmark and record the messages that stay on the server for now."""
    if not (plan.kept or plan.failed or plan.unsecured or plan.gone):
        return
    if marked := [row.key for row, _ in plan.kept if row.marked]:
        context.session.mark(folder.name, marked, False)
    kept = [(row, None if skip is RESTORED else skip.reason, skip.due_at) for row, skip in plan.kept]
    with context.job.write_mailbox() as db:
        locations.keep_originals(db, context.job.row.id, kept)
        note_evaluated_by(db, context.config, context.mailbox.id, context.policy)
        locations.forget_missing(db, plan.gone, context.mine)
        mine = set(db.scalars(select(tables.locations.c.id).where(context.mine)))
        fail(db, context.config, [(row, cause) for row, cause in plan.failed if row.id in mine])
        locations.wait_for_backup(db, plan.unsecured, context.job.row.id)
        advance_stored(db, context.config, locations.among(plan.unsecured))
    context.job.count(kept=len(plan.kept), failed=len(plan.failed))


def _record_intent(context: MailboxContext, folder: FolderRecord, steps: list[Step]) -> list[Step]:
    """Give the steps that may go ahead: a restore, a cancel or a removal may have come since the plan."""
    if not steps:
        return []
    with context.job.write_mailbox() as db:
        last = db.scalar(select(func.max(files.c.segment))) or 0
        if context.archive.vault.size(segment_name(last + 1)) is not None:
            raise Defer(None, 0)  # That segment may hold a removal, which takes its locations from this job.
        query = (
            select(tables.locations.c.id, items.c.restored_at)
            .join_from(tables.locations, items)
            .where(context.mine)
        )
        restored_at = {row.id: row.restored_at for row in db.execute(query)}
        going = [step for step in steps if step.row.id in restored_at and not restored_at[step.row.id]]
        wait_for_earlier_intents(db, context, [step.row for step in going])
        locations.begin_replacing(db, [(step.row, step.replacement.token, step.own_flags) for step in going])
    _leave_on_server(
        context, folder, Plan(kept=[(step.row, RESTORED) for step in steps if restored_at.get(step.row.id)])
    )
    return going
