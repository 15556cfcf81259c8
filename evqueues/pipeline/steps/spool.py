"""Fetching pending messages into the spool, and handing them to Storage Archive."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from evqueues.catalog import item_states, locations, runs, work
from evqueues.catalog.events import Requested, record
from evqueues.catalog.records import FolderRecord, LocationWithItem
from evqueues.catalog.tables import Cause
from evqueues.model import PENDING_MARK
from evqueues.pipeline.steps.advance import advance_stored, fail
from evqueues.pipeline.steps.context import MailboxContext, batch_label, in_batches
from evqueues.pipeline.steps.identify import Identity, identify, record_seen, record_shortcuts
from evqueues.pipeline.steps.replacement import saving
from evqueues.queues import TaskName
from evqueues.servers.protocol import ConvertingSession, Fetched, Mail
from evqueues.vault.pack import Owner, Record, encode_pack
from evqueues.vault.paths import new_batch, spool_name

SPOOL_LEVEL = -3
"""The spool is short-lived, so it is compressed for speed."""


def fetch_and_spool(context: MailboxContext, folder: FolderRecord, rows: Sequence[LocationWithItem]) -> None:
    """What is fetched at once from a very large folder still makes batches, and so packs, of the usual size."""
    fetched = context.session.fetch(folder.name, [row.key for row in rows])
    for batch in in_batches(context.config, rows):
        mails = {row.key: fetched.mails[row.key] for row in batch if row.key in fetched.mails}
        errors = {row.key: fetched.errors[row.key] for row in batch if row.key in fetched.errors}
        _spool(context, folder, batch, Fetched(mails, errors))
        context.job.dispatch()


def _spool(
    context: MailboxContext, folder: FolderRecord, rows: Sequence[LocationWithItem], fetched: Fetched
) -> None:
    found = identify(context, fetched.mails, {row.key for row in rows if row.cause == Cause.REQUEST})
    if marked_shortcuts := [key for key, mail in fetched.mails.items() if found[key].token and _marked(mail)]:
        context.session.mark(folder.name, marked_shortcuts, False)
    new_records, export_errors = _new_records(context, folder, fetched.mails, found)
    batch, spooled = new_batch(), {record.id for record, _ in new_records}
    if new_records:
        context.archive.spool.create(spool_name(batch), encode_pack(new_records, SPOOL_LEVEL))
    originals = [row for row in rows if row.key in found and not found[row.key].token]
    savings = {
        row.id: saving(context, folder, fetched.mails[row.key]) for row in originals if context.policy.quota
    }

    with context.job.write_mailbox() as db:
        store = _ask_storage(db, context, batch, new_records) if new_records else None
        fetches = [
            locations.Spooled(
                row,
                fetched.mails[row.key].entry,
                found[row.key].item_id,
                store if found[row.key].item_id in spooled else None,
                savings.get(row.id),
                export_errors.get(row.key),
            )
            for row in originals
        ]
        locations.mark_spooled(db, context.job.row.id, fetches)
        in_vault = [one.entry.size for one in fetches if one.store_work_id is None]
        runs.count(db, context.job.row.id, len(in_vault), sum(in_vault))
        _record_others(db, context, folder, rows, fetched, found)
        if len(spooled) < len(originals):
            advance_stored(db, context.config, locations.among(originals))
    context.job.count(archived=len(originals), failed=len(fetched.errors))


def _marked(mail: Mail) -> bool:
    return PENDING_MARK in mail.entry.flags


def _new_records(
    context: MailboxContext, folder: FolderRecord, mails: dict[str, Mail], found: dict[str, Identity]
) -> tuple[list[tuple[Record, bytes]], dict[str, str]]:
    """What the vault lacks of these messages, and why some could not be exported."""
    keys = {identity.item_id: key for key, identity in found.items() if not identity.token}.values()
    owner = Owner(context.mailbox.id, context.mailbox.server, context.mailbox.name, context.mailbox.journal)
    records = {key: _record(owner, folder.name, found[key], mails[key]) for key in keys}
    new_records = [(records[key], mails[key].raw) for key in keys if not found[key].stored]
    unexported = [key for key in keys if not found[key].exported]
    changes = context.policy.rule_for(folder.name).after_archive != "keep"
    if not (changes and unexported and isinstance(context.session, ConvertingSession)):
        return new_records, {}
    exported = context.session.export(folder.name, unexported)
    for key, stream in exported.streams.items():
        digest = hashlib.sha256(stream).hexdigest()
        new_records.append(
            (replace(records[key], form=context.kind, sha256=digest, size=len(stream)), stream)
        )
    return new_records, exported.errors


def _record(owner: Owner, folder: str, identity: Identity, mail: Mail) -> Record:
    return Record(
        id=identity.item_id,
        sha256=identity.sha256.hex(),
        size=len(mail.raw),
        mailbox=owner,
        folder=folder,
        received=mail.entry.received,
        flags=sorted(mail.entry.flags - {PENDING_MARK}),
        fingerprint=mail.fingerprint.hex() if mail.fingerprint else None,
    )


def _ask_storage(
    db: Connection, context: MailboxContext, batch: str, new_records: list[tuple[Record, bytes]]
) -> int:
    mailbox = context.mailbox
    # An item's MIME comes before its export stream, so it is the MIME that makes the row.
    item_states.add(
        db, mailbox.id, ((r.id, bytes.fromhex(r.sha256), r.size, r.received) for r, _ in new_records)
    )
    return work.enqueue(
        db,
        TaskName.STORE_ITEM,
        mailbox=mailbox,
        label=batch_label(mailbox, len({record.id for record, _ in new_records})),
        args={"batch": batch},
        run=runs.of_work(db, context.job.row.id),
        spooled=sum(len(raw) for _, raw in new_records),
    )


def _record_others(
    db: Connection,
    context: MailboxContext,
    folder: FolderRecord,
    rows: Sequence[LocationWithItem],
    fetched: Fetched,
    found: dict[str, Identity],
) -> None:
    """Record the messages that need no storing: shortcuts, stored items, and messages that are unreadable or gone."""
    record_shortcuts(db, rows, found, context.mine)
    new_here = [
        row for row in rows if row.key in found and (not row.file_id or row.item_id != found[row.key].item_id)
    ]
    record_seen(db, folder, {row.key: found[row.key] for row in new_here}, fetched.mails)
    locations.forget_missing(
        db, [row for row in rows if row.key not in found and row.key not in fetched.errors], context.mine
    )
    if fetched.errors:
        unreadable = locations.find(
            db, context.mine, locations.among(r for r in rows if r.key in fetched.errors)
        )
        fail(db, context.config, [(row, fetched.errors[row.key]) for row in unreadable])
    asked = [found[row.key] for row in rows if row.key in found and row.cause == Cause.REQUEST]
    if again := [identity.item_id for identity in asked if identity.restored]:
        item_states.unmark_restored(db, again)
        record(db, Requested(again))
