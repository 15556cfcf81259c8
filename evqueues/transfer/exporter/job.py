"""Export Items: a turn of an export, whose zip file waits in the spool; and reading that file."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select

from evqueues.archive.handle import Archive
from evqueues.catalog import exports, tables
from evqueues.catalog.database import Row
from evqueues.catalog.exports import ExportState
from evqueues.jobs.execute import Job
from evqueues.model import EvqueuesError, UsageError
from evqueues.storage import export_files
from evqueues.transfer.exporter.run import Turn
from evqueues.units import GB, show_size

RESERVE = 1 * GB
"""What an export leaves free on the spool's disk, since archiving needs it too."""

_CHUNK = 4 << 20
_LAST_REMOVAL = select(func.max(tables.items.c.removed_at)).where(tables.items.c.removed_at.is_not(None))


def export_items(job: Job) -> None:
    archive = job.archive
    with job.catalog.read() as db:
        export = exports.by_id(db, job.row.args["export"])
    if export is None or export.state != ExportState.JOB:
        export_files.delete_unused(archive)
        return
    archive.require_vault()
    require_room(archive, 0)
    turn = Turn(archive, export)
    archive.spool.create(turn.part, turn.chunks())
    turn.list_items()
    with job.write() as db:
        now = exports.by_id(db, export.id)
        overtaken = now is None or (now.generation, now.progress) != (export.generation, export.progress)
        if not overtaken:
            turn.save(db)
            if overtaken := turn.has_removed_mail(db):
                exports.start_over(db, export)
            elif turn.finished:
                ended = time.time()
                kept = ended + job.config.storage.keep_exports
                exports.change(db, export.id, state=ExportState.DONE, finished_at=ended, expires_at=kept)
                turn.note_written(db)
    job.count(written=turn.progress.done - exports.progress_of(export).done)
    if overtaken or turn.finished:
        export_files.delete_unused(archive)
    else:
        job.requeue()


def require_room(archive: Archive, size: int) -> None:
    spool = archive.config.spool_dir
    if isinstance(spool, Path):
        disk = shutil.disk_usage(next(folder for folder in (spool, *spool.parents) if folder.exists()))
        if disk.free < size + min(RESERVE, disk.total // 20):
            need = f", and the export needs up to {show_size(size)}" if size else ""
            raise UsageError(
                f"the spool's disk has only {show_size(disk.free)} free{need}; delete other exports, or export less"
            )


def read_zip(archive: Archive, export: Row, parts: list[Row], start: int, stop: int) -> Iterator[bytes]:
    """A range of a finished export's file. It breaks off if some of its mail is removed meanwhile."""
    offset, last_removal = 0, None
    for part in parts:
        for at in range(max(start - offset, 0), min(stop - offset, part.size), _CHUNK):
            removal = archive.catalog.scalar(_LAST_REMOVAL)
            if removal != last_removal and export_files.start_over_if_stale(archive, export):
                raise EvqueuesError("some of the export's mail has just been removed, so it is written anew")
            last_removal, length = removal, min(_CHUNK, part.size - at, stop - offset - at)
            if len(chunk := archive.spool.read(part.name, at, length)) < length:
                raise EvqueuesError(
                    f"{archive.spool}/{part.name} is cut short; delete the export, and start another"
                )
            yield chunk
        offset += part.size
