"""Verifying a share at a time: `verify --share` and Verify Vault.

Both go on round the files from where either stopped. A round ends at the file that was newest when it began,
so a vault that grows cannot keep the old files from their turn, and no clock decides whose turn it is.
"""

import math
import time
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, func, select

from evqueues.archive.catch_up import Progress, no_progress
from evqueues.archive.handle import Archive
from evqueues.archive.texts import refs_named, text_name
from evqueues.catalog import work
from evqueues.catalog.database import batched
from evqueues.catalog.settings import VERIFIED_AT, VERIFY_OWED, VERIFY_ROUND
from evqueues.catalog.tables import files, texts
from evqueues.config.settings import Config
from evqueues.jobs.execute import Job
from evqueues.queues import TaskName
from evqueues.recovery.findings import Findings, check_file, note
from evqueues.recovery.verify import check_entered, check_texts, replica_in_use, verify
from evqueues.units import DAY, MB
from evqueues.vault.marker import MARKER, require_marker
from evqueues.vault.paths import LEDGER
from evqueues.vault.stores.protocol import FileStore

TURN_BYTES, TURN_SECONDS = 64 * MB, 5.0
_OPENING = 65536
"""What a file costs beside its bytes, so that many small ones count too."""


@dataclass
class Round:
    after: int = 0
    until: int = 0
    began_at: float = 0


def verify_all(archive: Archive, progress: Progress, head: str | None = None) -> Findings:
    began = time.time()
    findings = verify(archive, progress, head)
    with archive.catalog.write() as db:
        # A head that was mistyped is no damage for `status` to go on showing.
        note(db, Findings(damage=[one for one in findings.damage if one.file != LEDGER]))
        VERIFIED_AT.set(db, began)
    return findings


def verify_share(archive: Archive, share: float, progress: Progress = no_progress) -> Findings:
    with archive.catalog.read() as db:
        weight = math.ceil(share * _weight(db))
    return _verify_next(archive, weight, math.inf, progress)[0]


def _weight(db: Connection) -> int:
    return int(db.scalar(select(func.sum(files.c.size + _OPENING))) or 0)


def _verify_next(archive: Archive, weight: int, deadline: float, progress: Progress) -> tuple[Findings, int]:
    """Read the next files until they weigh this much. Gives their weight too."""
    require_marker(archive.vault, archive.marker)
    archive.require_keys()
    findings, done, checked = Findings(), 0, {MARKER}
    replica = replica_in_use(findings, archive)
    with archive.catalog.read() as db:
        current, finished = Round(**VERIFY_ROUND.get(db) or {}), None
    while done < weight and not (done and time.monotonic() > deadline):
        if current.after >= current.until:
            current = Round(0, archive.catalog.scalar(select(func.max(files.c.id))) or 0, time.time())
        ahead = select(files).where(files.c.id > current.after, files.c.id <= current.until)
        rows = archive.catalog.rows(ahead.order_by(files.c.id).limit(2))
        if not current.until or (rows and rows[0].name in checked):
            break
        for row in rows[:1]:
            progress(done // MB, weight // MB)
            if row.segment:
                with findings.checking(row.name):
                    check_file(archive.vault, row)
                    _check_its_texts(findings, archive, replica, row.name, checked)
            check_entered(findings, archive, replica, row, row.sha256)
            checked.add(row.name)
            done += row.size + _OPENING
        current.after = rows[0].id if len(rows) == 2 else current.until
        if current.after == current.until:
            finished = current.began_at
    with archive.catalog.write() as db:
        note(db, findings, checked)
        VERIFY_ROUND.set(db, asdict(current))
        if finished:
            VERIFIED_AT.set(db, max(finished, VERIFIED_AT.get(db) or 0))
    return findings, done


def _check_its_texts(
    findings: Findings, archive: Archive, replica: FileStore | None, name: str, checked: set[str]
) -> None:
    """A typed text has its turn with the segments that name it."""
    refs = [ref for ref in refs_named(archive.vault, name) if text_name(ref) not in checked]
    for some in batched(refs):
        check_texts(findings, archive, replica, texts.c.ref.in_(some))
    checked.update(map(text_name, refs))


def add_share(db: Connection, config: Config, elapsed: float) -> None:
    """Ask for the share of this many seconds. A long stop, or a jump of the clock, counts as a day at most."""
    if every := config.storage.verify_every:
        weight = _weight(db)
        owed = min(weight, (VERIFY_OWED.get(db) or 0) + math.ceil(weight * min(elapsed, DAY) / every))
        VERIFY_OWED.set(db, owed)
        if owed > 0:
            work.enqueue(db, TaskName.VERIFY_VAULT, target="vault")


def verify_vault(job: Job) -> None:
    """One turn. What it reads beyond its share is taken off the next."""
    with job.catalog.read() as db:
        weight = min(VERIFY_OWED.get(db) or 0, TURN_BYTES)
    findings, done = _verify_next(job.archive, weight, time.monotonic() + TURN_SECONDS, no_progress)
    job.count(bytes_read=done, damaged=len(findings.damage))
    with job.write() as db:
        VERIFY_OWED.set(db, owed := (VERIFY_OWED.get(db) or 0) - done)
    if done and owed > 0:
        job.requeue()
