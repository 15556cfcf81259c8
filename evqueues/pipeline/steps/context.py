"""A job's session with one mailbox, and whether its server may be used now."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import groupby
from typing import Protocol, TypeVar

from sqlalchemy import ColumnElement, Connection, select

from evqueues.archive.handle import Archive
from evqueues.catalog import clock, locations, mailboxes, tables, work
from evqueues.catalog.provisioning import eligible, is_archived
from evqueues.catalog.records import FolderRecord, Location, LocationWithItem, Mailbox
from evqueues.catalog.tables import folders
from evqueues.config.server import ServerConfig
from evqueues.config.settings import Config
from evqueues.jobs.execute import Defer, Job
from evqueues.jobs.reasons import WaitReason
from evqueues.model import EvqueuesError, UsageError
from evqueues.pipeline.steps.listing import mailboxes_of, no_such_mailbox
from evqueues.pipeline.steps.mailbox_identity import require_same_mailbox
from evqueues.pipeline.steps.policy import PolicyEvaluator, policy_in_force
from evqueues.servers.connect import connect
from evqueues.servers.protocol import Session

BATCH_BYTES = 32 * 1024 * 1024
_FEWEST = 8


class _HasSize(Protocol):
    @property
    def size(self) -> int: ...


S = TypeVar("S", bound=_HasSize)
L = TypeVar("L", bound=Location)


class MailboxContext:
    def __init__(self, job: Job, mailbox: Mailbox, session: Session) -> None:
        self.job = job
        self.archive = job.archive
        self.config = job.config
        self.catalog = job.catalog
        self.mailbox = mailbox
        self.session = session
        self.kind: str = server_config(job).kind
        with job.catalog.read() as db:
            self.policy = policy_in_force(
                db, job.config, mailbox.server, mailbox.name, mailbox.journal, mailbox
            )
        self.mine: ColumnElement[bool] = tables.locations.c.work_id == job.row.id
        self.here: ColumnElement[bool] = tables.locations.c.mailbox_id == mailbox.id
        self.rights_read: set[int] = set()

    @cached_property
    def enabled(self) -> bool:
        """Whether today's config still has this mailbox archived."""
        return _enabled(self.config.servers[self.mailbox.server], self.mailbox)

    @cached_property
    def identities(self) -> list[str]:
        """The ids that this archive's items derive from: its own, then those of mailboxes joined to it."""
        merged = self.catalog.rows(
            select(tables.mailboxes.c.id).where(tables.mailboxes.c.merged_into == self.mailbox.id)
        )
        return [self.mailbox.id, *(row.id for row in merged)]

    def evaluator(self, folder: FolderRecord) -> PolicyEvaluator:
        with self.catalog.read() as db:
            gained, _ = clock.gained(db)
        return PolicyEvaluator(self.config, self.policy, folder.name, folder.use, time.time(), gained)

    def locations(self, *where: ColumnElement[bool], limit: int | None = None) -> Sequence[LocationWithItem]:
        with self.catalog.read() as db:
            return locations.find_with_items(db, *where, limit=limit)

    def batches(
        self, rows: Iterable[L], factor: Callable[[int | None], int] = lambda _: 1
    ) -> Iterator[tuple[FolderRecord, list[L]]]:
        """Locations in batches, each from one folder. `factor` lengthens them, by the folder's number of messages."""
        for folder_id, group in groupby(
            sorted(rows, key=lambda row: row.folder_id), lambda row: row.folder_id
        ):
            folder = self.catalog.rows(select(folders).where(folders.c.id == folder_id))[0]
            for batch in in_batches(
                self.config, group, self.job.row.args.get("throttled", 0), factor(folder.total)
            ):
                yield folder, batch


def _enabled(server: ServerConfig, mailbox: Mailbox) -> bool:
    return is_archived(server, mailbox, None if mailbox.journal else server.listed_mailboxes())


def is_obsolete(job: Job) -> bool:
    """Whether a job that failed holds no mail and the config has let go of its mailbox, which may not exist."""
    if not job.row.error:
        return False
    with job.catalog.read() as db:
        mailbox = mailboxes.by_id(db, job.row.mailbox_id)
        held = db.scalar(
            select(tables.locations.c.id).where(tables.locations.c.work_id == job.row.id).limit(1)
        )
    return not held and not _enabled(server_config(job), mailbox)


def in_batches(config: Config, rows: Iterable[S], throttled: int = 0, factor: int = 1) -> Iterator[list[S]]:
    """Cut locations into batches that are bounded in number and in bytes.

    A throttled batch starts again, so each time that the work was throttled halves them.
    """
    longest = factor * min(config.storage.batch_size, max(_FEWEST, config.storage.batch_size >> throttled))
    batch: list[S] = []
    size = 0
    for row in rows:
        if batch and (len(batch) == longest or size + row.size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch


def batch_label(mailbox: Mailbox, length: int) -> str:
    return f"{mailbox.server}/{mailbox.name}, batch of {length}"


def pause_reason(server: str) -> str:
    return f"evqueues resume {server}"


def backoff_reason(server: str) -> str:
    return f"server {server}"


def raise_if_paused(job: Job) -> None:
    """Put the job off if its server is paused, or if it is scheduled work outside a period."""
    name = job.row.server
    with job.catalog.read() as db:
        server = mailboxes.server_row(db, name)
    if server and server.paused_at:
        raise Defer(
            pause_reason(name), 600, lambda db: (now := mailboxes.server_row(db, name)) and now.paused_at
        )
    if job.row.queue.endswith(".A5") and server_config(job).period_start(time.time()) is None:
        # Straight back to the queue, which no worker takes from until the next period.
        raise Defer(None, 0)


def server_config(job: Job) -> ServerConfig:
    if job.row.server not in job.config.servers:
        raise EvqueuesError(f"{job.config.path} no longer has [servers.{job.row.server}]")
    return job.config.servers[job.row.server]


@contextmanager
def open_mailbox(job: Job, *, pausable: bool = True) -> Iterator[MailboxContext]:
    """Log in to the job's mailbox, unless its server is paused or in its backoff."""
    if pausable:
        raise_if_paused(job)
    name = job.row.server
    with job.catalog.read() as db:
        mailbox = mailboxes.by_id(db, job.row.mailbox_id)
        server = mailboxes.server_row(db, name)
        throttled_until = work.put_off_until(db, mailbox.id, WaitReason.THROTTLING)
    if throttled_until > time.time():
        raise Defer(WaitReason.THROTTLING, throttled_until - time.time())
    if server and server.rests_until and server.rests_until > time.time():
        raise Defer(
            backoff_reason(name),
            server.rests_until - time.time(),
            lambda db: (now := mailboxes.server_row(db, name)) and now.rests_until,
        )
    with closing(connect(name, server_config(job)).open(mailbox.name)) as session:
        if server and server.error:
            with job.write() as db:
                mailboxes.set_server_error(db, name, None)
                work.wake(db, backoff_reason(name))
        require_same_mailbox(job, mailbox, session)
        yield MailboxContext(job, mailbox, session)


def require_mailboxes(archive: Archive, name: str, wanted: Sequence[str], *, journals: bool = False) -> None:
    """Refuse names that the server does not have, or that the config keeps from being archived."""
    config, server = archive.config, archive.config.server(name)
    known = [*mailboxes_of(archive, name), *(server.journal_mailboxes if journals else ())] if wanted else []
    for mailbox in wanted:
        if mailbox in server.journal_mailboxes and not journals:
            raise UsageError(f'"{mailbox}" is a journal mailbox, which is always taken whole')
        if mailbox not in known:
            raise no_such_mailbox(server, name, mailbox, known)
        if mailbox not in server.journal_mailboxes and not eligible(server, mailbox):
            raise UsageError(f'"{mailbox}" is excluded or disabled under [servers.{name}] in {config.path}')


def end_backoff(db: Connection, name: str) -> None:
    """A person's request tries a server that was down, without waiting for its next try."""
    mailboxes.change_server(db, name, rests_until=None)
    work.wake(db, backoff_reason(name))
