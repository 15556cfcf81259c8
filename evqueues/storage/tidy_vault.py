"""Tidy Vault: sealing the ledger, and clearing away what killed workers and removals have left."""

import time
from pathlib import PurePosixPath

from sqlalchemy import Connection, select

from evqueues.archive.ledger import seal
from evqueues.catalog import item_states, scrubbing
from evqueues.catalog.settings import TIDIED_AT
from evqueues.catalog.tables import reports
from evqueues.catalog.tables import work as work_rows
from evqueues.jobs.execute import Job
from evqueues.jobs.periodic import is_due
from evqueues.model import VaultError
from evqueues.queues import TaskName
from evqueues.storage.backup.mark_secured import ask_for_backup_check
from evqueues.storage.export_files import tidy_exports
from evqueues.storage.merge_ledger import merge_ledger
from evqueues.storage.set_aside import clear_set_aside
from evqueues.storage.store_item import wait_out_backup_mode
from evqueues.storage.text_files import adopt_texts, delete_erased
from evqueues.units import DAY, HOUR
from evqueues.vault.paths import SPOOL_BATCHES, new_batch
from evqueues.vault.private import close_vault


def tidying_is_due(db: Connection, now: float) -> bool:
    return is_due(TIDIED_AT.get(db), now, HOUR)


def tidy_vault(job: Job) -> None:
    wait_out_backup_mode(job)
    archive, now = job.archive, time.time()
    with job.catalog.read() as db:
        thorough, after_removal = tidying_is_due(db, now), scrubbing.is_due(db)
    if thorough:
        archive.require_vault(thorough=True)
        close_vault(archive.config.storage.replica)
        _discard_leftovers(job, now)
        adopt_texts(archive)
    seal(archive)
    if thorough or job.row.args.get("merging"):
        try:
            if merge_ledger(job):
                job.requeue(merging=True)
        except (
            VaultError,
            OSError,
        ) as error:  # It is tried again in an hour, and sealing must not wait that long.
            job.fail_when_done(error)
    if archive.replica:
        with job.write() as db:
            ask_for_backup_check(db)
    try:
        if thorough or after_removal:
            clear_set_aside(archive)
            delete_erased(archive, thorough=thorough)
            tidy_exports(archive)
    finally:
        if after_removal:
            scrubbing.scrub(job.catalog, job.config.catalog_path)


def _discard_leftovers(job: Job, now: float) -> None:
    """Remove what killed workers and finished reports have left. None of it is the only copy of anything."""
    archive = job.archive
    for store in filter(None, (archive.vault, archive.spool, archive.replica)):
        store.discard_unfinished(now - DAY)
    stores = job.catalog.rows(select(work_rows.c.args).where(work_rows.c.message == TaskName.STORE_ITEM))
    wanted = {row.args["batch"] for row in stores}
    for name in archive.spool.names(SPOOL_BATCHES):
        if (batch := PurePosixPath(name).stem) not in wanted and batch < new_batch(now - HOUR):
            archive.spool.delete(name)
    with job.write() as db:
        db.execute(reports.delete().where(reports.c.at < now - 30 * DAY))
        if not wanted:
            item_states.delete_unused(db)
        TIDIED_AT.set(db, now)
