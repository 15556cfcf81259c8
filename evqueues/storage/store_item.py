"""Store Item: from the spool into the vault."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select

from evqueues.archive.handle import Archive
from evqueues.archive.register_pack import envelope_digest
from evqueues.catalog import locations, runs, work
from evqueues.catalog.arrays import one_of
from evqueues.catalog.tables import envelopes, items
from evqueues.jobs.execute import Defer, Job, explain
from evqueues.jobs.reasons import WaitReason
from evqueues.mime.journal_report import read_report
from evqueues.model import VaultError
from evqueues.pipeline.steps.advance import advance_stored, fail
from evqueues.pipeline.steps.spool_limits import in_backup_mode
from evqueues.storage.backup.mark_secured import ask_for_backup_check
from evqueues.storage.dedup import write_pack
from evqueues.vault.pack import MIME, Pack, Record
from evqueues.vault.paths import pack_name, spool_name


def wait_out_backup_mode(job: Job) -> None:
    with job.catalog.read() as db:
        if in_backup_mode(db):
            raise Defer(WaitReason.BACKUP_MODE, still=in_backup_mode)


def store_item(job: Job) -> None:
    """Store one spooled batch. What cannot be stored is failed in the catalog first, and then the task fails."""
    wait_out_backup_mode(job)
    archive, batch = job.archive, job.row.args["batch"]
    cause = "it was not in its batch, or has been removed from the archive"
    try:
        spooled = Pack(archive.spool, spool_name(batch))
        mails = []
        for record in spooled.records:
            try:
                mails.append((record, spooled.read(record)))
            except VaultError as error:
                cause = str(error)
                job.fail_when_done(error)
        store(archive, batch, mails)
        job.count(stored=len({record.id for record, _ in mails}))
    except Exception as error:
        cause = f"it could not be stored: {explain(error)}"
        job.fail_when_done(error)
    with job.write_mailbox() as db:
        rows = locations.find_with_items(db, locations.owned_by(job.row.id))
        stored = [row for row in rows if row.file_id]
        locations.unassign(db, stored)
        runs.count(db, job.row.id, len(stored), sum(row.size for row in stored))
        advance_stored(db, job.config, locations.among(stored))
        fail(db, job.config, [(row, cause) for row in rows if not row.file_id])
        work.change(db, job.row.id, spooled=0)
        work.wake(db, WaitReason.SPOOL_FULL)
        if stored and archive.replica:
            ask_for_backup_check(db)
    job.count(failed=len(rows) - len(stored))
    archive.spool.delete(spool_name(batch))


def store(archive: Archive, batch: str, mails: Sequence[tuple[Record, bytes]]) -> None:
    """Put in one pack those of the mails that the vault lacks and has not removed, and read it back."""
    archive.require_vault()
    columns = (items.c.id, items.c.export, items.c.file_id, items.c.removed_at, envelopes.c.digest)
    ids = [record.id for record, _ in mails]
    known = items.c.file_id.is_not(None) | items.c.removed_at.is_not(None)
    rows = archive.catalog.rows(
        select(*columns).outerjoin_from(items, envelopes).where(one_of(items.c.id, ids), known)
    )
    removed = {row.id for row in rows if row.removed_at is not None}
    rows = [row for row in rows if row.file_id]
    held = {row.id for row in rows}
    seen = {(row.id, MIME, row.digest or "") for row in rows} | {(row.id, row.export, "") for row in rows}
    new_records = []
    for record, raw in mails:
        delivery = (record.id, record.form, envelope_digest(record.envelope))
        if delivery not in seen and record.id not in removed:
            if record.form != MIME and record.id in held:
                # An item lives in one pack, so a stream that comes later takes the stored MIME along.
                new_records.append(archive.read(record.id))
            if record.form == MIME or record.id in held or (record.id, MIME, "") in seen:
                seen.add(delivery)
                new_records.append((_with_envelope(record, raw), raw))
    if new_records:
        # The name comes from the batch, so a second try finds the pack that the first one wrote.
        write_pack(archive, pack_name(batch), new_records)


def _with_envelope(record: Record, raw: bytes) -> Record:
    if not record.mailbox.journal or record.form != MIME:
        return record
    return replace(record, envelope=read_report(raw).as_json() | (record.envelope or {}))
