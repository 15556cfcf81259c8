"""An export that needs no worker: it is written straight to a folder, a file or a download."""

import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from evqueues.archive.handle import Archive
from evqueues.archive.ledger import seal
from evqueues.catalog import exports
from evqueues.catalog.database import Row
from evqueues.model import EvqueuesError, UsageError, VaultError
from evqueues.storage.export_files import delete_export
from evqueues.transfer.exporter.run import Turn, note, steps_of
from evqueues.transfer.exporter.summary import Format, chosen_of, manifest_head, summarize
from evqueues.units import DAY

UNFINISHED = "UNFINISHED.txt"

_NOT_WRITTEN = frozenset(
    [
        "pst",
        "ost",
        "olm",
        "nsf",
        "msg",
        "mbx",
        "dbx",
        "eml",
        "emlx",
        "mht",
        "pdf",
        "tif",
        "tiff",
        "csv",
        "dat",
        "opt",
        "json",
        "xml",
        "txt",
        "rtf",
        "htm",
        "html",
        "doc",
        "docx",
        "xls",
        "xlsx",
        "tar",
        "gz",
        "tgz",
        "bz2",
        "xz",
        "zst",
        "7z",
        "rar",
        "iso",
    ]
)
"""Endings of kinds of files that no export is."""


def require_fitting_name(target: Path, form: Format, *, zipped: bool) -> None:
    ending = target.suffix.lower().removeprefix(".")
    if ending == "zip" and zipped:
        return
    if ending in _NOT_WRITTEN or ending == "zip" or (ending == "mbox" and (form != "mbox" or zipped)):
        hint = f"; --format {ending} writes a file for each message" if ending in ("eml", "pdf") else ""
        if ending in ("pst", "ost"):
            hint = "; evqueues writes eml, mbox, Maildir and PDF, but no Outlook data files"
        made = "a zip file, so end its name in .zip" if zipped else "a folder, so leave that ending out"
        raise UsageError(f"{target.name} would not be a .{ending} file: this export is {made}{hint}")


def require_unused(target: Path, *, zipped: bool) -> None:
    if os.path.lexists(target) and (zipped or not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is there already; an export needs a new file, or a new or empty folder")


def save_file(target: Path, chunks: Iterator[bytes]) -> None:
    """Whole or not at all. Only its owner can read it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}.unfinished")
    with ExitStack() as stack:
        file = stack.enter_context(open(draft, "xb", opener=partial(os.open, mode=0o600)))
        stack.callback(draft.unlink, missing_ok=True)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
        draft.rename(target)


class DirectExport:
    """It leaves nothing in the archive but its entries in the audit trail."""

    def __init__(
        self, archive: Archive, export: Row, progress: Callable[[int, int], None] = lambda *_: None
    ) -> None:
        self._archive, self._export, self._progress = archive, export, progress
        self.summary = summarize(export, {})
        self.problems: list[Row] = []

    @property
    def head(self) -> dict[str, Any]:
        """The manifest without its items."""
        return manifest_head(self._export, self.summary, time.time())

    def to_file(self, target: Path) -> None:
        with closing(self.chunks()) as chunks:
            save_file(target, chunks)

    def to_folder(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir(mode=0o700, exist_ok=True)
        (target / UNFINISHED).write_text("This export has not ended, and lacks mail.\n")
        for _ in self.chunks(target):
            pass
        (target / UNFINISHED).unlink()

    def chunks(self, folder: Path | None = None) -> Generator[bytes, None, None]:
        archive, export = self._archive, self._export
        total, turn, whole = steps_of(export), Turn(archive, export, folder), False
        # Before the first byte leaves, so that an export whose process is killed is on record too.
        with archive.catalog.write() as db:
            note(db, export, "export_requested", messages=chosen_of(export).messages)
        try:
            while True:
                yield from turn.chunks(lambda done: self._progress(done, total))
                turn.list_items()
                with archive.catalog.write() as db:
                    exports.change(db, export.id, expires_at=time.time() + DAY)
                    if exports.by_id(db, export.id) is None:
                        raise EvqueuesError(
                            "some of the export's mail has just been removed; export it again"
                        )
                    turn.save(db)
                    saved = exports.by_id(db, export.id)
                    if whole := turn.finished:
                        self.summary, self.problems = turn.summary, exports.problems_of(db, export.id)
                        return
                assert saved
                turn = Turn(archive, saved, folder)
        finally:
            if not whole:
                turn.list_items()
            with archive.catalog.write() as db:
                turn.note_written(db, whole=whole)
            delete_export(archive, export.id)
            with suppress(VaultError, OSError):  # The entries wait in the catalog.
                seal(archive)
