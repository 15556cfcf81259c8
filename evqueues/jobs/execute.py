"""Running one row of work: its lease, its transactions, and what happens when it cannot go on."""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, exists, select
from sqlalchemy.exc import DBAPIError, OperationalError

from evqueues.archive.handle import Archive
from evqueues.catalog import connection_limit, runs, work
from evqueues.catalog.database import Catalog, Row
from evqueues.catalog.locks import LockScope
from evqueues.config.settings import Config
from evqueues.jobs.reasons import WaitReason
from evqueues.jobs.watchdog import Watchdog
from evqueues.model import BrokerError, EvqueuesError, Origin, catalog_failure
from evqueues.queues import JobRef, Publisher, TaskName

log = logging.getLogger(__name__)

_UNFORESEEN = re.compile(r"(^|: )(\w*(?:Error|Exception)|error): .*", re.DOTALL)
_ANY_DUE = select(exists().where(work.IS_DUE))


class Defer(Exception):
    """The work is sound but has to wait. `work.wake` with the same reason ends the wait early.

    `still` tells whether the reason still holds, because a wake that comes while the work runs misses it.
    """

    def __init__(
        self, waits_for: str | None, delay: float = 30, still: Callable[[Connection], object] = lambda _: True
    ) -> None:
        self.still = still
        self.waits_for = waits_for
        self.delay = delay


class LeaseLost(Exception):
    """The work was cancelled, or another worker has it now."""


class Job:
    """One run of a row of work. When the run has ended, it says what came of it."""

    def __init__(self, archive: Archive, publisher: Publisher, row: Row) -> None:
        self.archive = archive
        self.config = archive.config
        self.catalog = archive.catalog
        self.publisher = publisher
        self.row = row
        self.origin = Origin(row.origin)
        self.next_args: dict[str, Any] | None = None
        self.counts: Counter[str] = Counter()
        self.error: Exception | None = None
        self.ending = ""
        """Why the row is not finished, if that is no failure."""

    @contextmanager
    def write(self, scope: LockScope | None = None) -> Iterator[Connection]:
        """A transaction that happens only while this worker still has the work."""
        with self.catalog.write(scope) as db:
            if not work.renew(db, self.row):
                raise LeaseLost
            yield db

    def write_mailbox(self) -> AbstractContextManager[Connection]:
        """As `write`, for changes of the job's own mailbox alone. Those of other mailboxes go on beside it."""
        return self.write(LockScope([self.row.mailbox_id]))

    def requeue(self, **args: Any) -> None:
        """Carry on from the back of the queue once this run ends."""
        self.next_args = (self.next_args or self.row.args) | args

    def count(self, **counts: int) -> None:
        """Add to the task's result: `count(archived=250, skipped=3)` shows as "archived 250, skipped 3"."""
        self.counts.update(counts)

    def fail_when_done(self, error: Exception) -> None:
        """Fail the task with an error that the handler deals with itself. The row ends as if there were none."""
        self.error = self.error or error

    def put_off(self, db: Connection, waits_for: str | None, delay: float, **columns: Any) -> None:
        """End this run without a failure, and make the row wait. A handler raises `Defer` instead."""
        work.put_back(db, self.row.id, delay, waits_for=waits_for, **columns)
        self.ending = f"put off: waiting for {waits_for}" if waits_for else "put off"

    def dispatch(self) -> None:
        dispatch(self.archive, self.publisher)

    def summary(self) -> str:
        counts = ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in self.counts.items() if n)
        return "; ".join(filter(None, (counts, self.ending))) or "done"


def retry_later(db: Connection, job: Job, error: Exception) -> None:
    """Record a failed run, and when to try again."""
    row = job.row
    work.put_back(
        db,
        row.id,
        retry_delay(job.config, row.failures),
        waits_for=None if is_expected(error) else WaitReason.CRASHED,
        failures=row.failures + 1,
        error=explain(error),
        error_since=row.error_since or time.time(),
    )
    job.error = error


def run(
    archive: Archive,
    publisher: Publisher,
    work_id: int,
    attempt: int,
    handler: Callable[[Job], None],
    on_error: Callable[[Connection, Job, Exception], None] = retry_later,
) -> Job | None:
    """Do the work that a message names, and commit its outcome. None if the message cannot claim it."""
    with archive.catalog.write(LockScope()) as db:
        row = work.claim(db, work_id, attempt, archive.config)
    if row is None:
        return None
    log.info("%s begins: %s", TaskName(row.message).label, row.label or row.queue)
    job, raised = Job(archive, publisher, row), None
    with _heartbeat(job):
        try:
            handler(job)
        except Exception as error:
            raised = error
    try:
        # A failure may put a whole server off, and the reason of a wait must not end while the wait begins.
        with job.write(None if raised else work.scope_of(row)) as db:
            if row.lock:
                work.free_lock(db, row.lock)
            part_of = _tell_run(db, job, raised)
            if raised is None:
                work.finish(db, row, job.next_args)
                job.ending = "" if job.next_args is None else "more to do"
            elif isinstance(raised, Defer):
                job.put_off(db, raised.waits_for, raised.delay if raised.still(db) else 0)
            else:
                on_error(db, job, raised)
            if part_of and job.error and raised:
                runs.count(db, row.id, stuck=explain(job.error))
            runs.end_if_done(db, part_of)
            if work.DEATHS in row.args:
                work.forget_deaths(db, row.id)
            connection_limit.free(db, job.config, row)
    except LeaseLost:
        job.ending = "cancelled, or given to another worker"
    job.dispatch()
    return job


def _tell_run(db: Connection, job: Job, raised: Exception | None) -> str | None:
    """Note what the job has overcome or worked around, while its row is still there. Gives its run."""
    if (part_of := runs.of_work(db, job.row.id)) and raised is None:
        runs.unstick(db, part_of, job.row)
        if job.error:
            runs.count(db, job.row.id, error=explain(job.error))
    return part_of


def is_expected(error: Exception) -> bool:
    """Whether the cause lies outside the code: a server, a disk, the catalog or the config."""
    return isinstance(error, EvqueuesError | OSError | OperationalError)


def explain(error: Exception) -> str:
    if isinstance(error, OperationalError):
        text = catalog_failure(error.orig)
    elif isinstance(error, EvqueuesError | OSError):
        text = str(error)
    else:
        text = unforeseen(error)
    return text.encode(errors="replace").decode()[:1000]


def unforeseen(error: Exception) -> str:
    """Its kind and its text, in a form that `without_mail` knows whatever the class is called."""
    text = f"{type(error).__name__}: {error}"
    return text if _UNFORESEEN.match(text) else f"Exception: {text}"


def without_mail(cause: str) -> str:
    """A cause for those who may read no mail, which the text of an unforeseen error may quote."""
    return _UNFORESEEN.sub(r"\1an unforeseen \2", cause)


def retry_delay(config: Config, failures: int) -> float:
    return float(min(config.retry.first_delay * 2 ** min(failures, 30), config.retry.max_delay))


@contextmanager
def _heartbeat(job: Job) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        catalog = Catalog(job.catalog.place)  # Its own, so that its commits are not taken for progress.
        with closing(Watchdog(job.config)) as watchdog:
            while not done.wait(work.LEASE / 4):
                watchdog.look(job.catalog.commits)
                with suppress(DBAPIError, EvqueuesError), catalog.write(LockScope()) as db:
                    work.renew(db, job.row)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def dispatch(archive: Archive, publisher: Publisher) -> bool:
    """Publish the work that is due. If Redis cannot take it, it stays due, and the answer is False."""
    more = archive.catalog.scalar(_ANY_DUE)
    while more:
        with archive.catalog.write(LockScope()) as db:
            rows = work.take_due(db)
        if not _publish(archive, publisher, rows):
            return False
        more = len(rows) == work.SENT_AT_ONCE
    return True


def _publish(archive: Archive, publisher: Publisher, rows: Sequence[Row]) -> bool:
    for done, row in enumerate(rows):
        try:
            task, origin = TaskName(row.message), Origin(row.origin)
            publisher.send(JobRef(task, row.id, row.attempt, row.server, origin, row.label))
        except BrokerError as error:
            log.info("%s; the work waits in the catalog", error)
            with archive.catalog.write() as db:
                work.unsend(db, rows[done:])
            return False
    return True
