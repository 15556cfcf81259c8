"""Synchronize System: reading the directory and a server's list, and a Synchronize Mailbox for each mailbox."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, select

from evqueues.catalog import mailboxes, problems, provisioning, succession, tables, work
from evqueues.catalog.database import batched
from evqueues.catalog.settings import GROUPS_ASKED_AT, GROUPS_READ, LISTED
from evqueues.catalog.unmatched import note_listed
from evqueues.config.settings import Config
from evqueues.jobs.execute import Defer, Job
from evqueues.jobs.periodic import is_due
from evqueues.model import Origin
from evqueues.pipeline.provision.apply import DIRECTORY, apply_archives, apply_config
from evqueues.pipeline.provision.archives import ArchivePlan
from evqueues.pipeline.provision.run import plan_archives, synchronize_people
from evqueues.pipeline.steps import missing_mailboxes
from evqueues.pipeline.steps.context import raise_if_paused, server_config
from evqueues.pipeline.synchronize_mailbox import ask_for_mailbox
from evqueues.queues import TaskName
from evqueues.servers.connect import connect
from evqueues.units import HOUR

_LOCK = "the directory"
"""One reading at a time, so that an older answer never overwrites a newer one."""


def ask_to_synchronize(db: Connection, config: Config, name: str, origin: Origin) -> None:
    urgent, lock = origin != Origin.SCHEDULE, _LOCK if config.directory else None
    server = config.servers[name]
    work.enqueue(
        db, TaskName.SYNCHRONIZE_SYSTEM, server=name, origin=origin, target=name, urgent=urgent, lock=lock
    )
    if server.journal_mailboxes:
        message, lock = TaskName.JOURNAL_SYNCHRONIZE_SYSTEM, None if server.has_people else lock
        work.enqueue(db, message, server=name, origin=origin, target=name, urgent=urgent, lock=lock)
    mailboxes.change_server(db, name, synchronized_at=time.time())


def ask_for_directory(db: Connection, config: Config, origin: Origin = Origin.SCHEDULE) -> None:
    """A synchronisation that opens only the mailboxes which it adds or renames."""
    for name, server in config.servers.items():
        message = TaskName.SYNCHRONIZE_SYSTEM if server.has_people else TaskName.JOURNAL_SYNCHRONIZE_SYSTEM
        work.enqueue(
            db,
            message,
            server=name,
            origin=origin,
            target=f"{name} changes",
            lock=_LOCK,
            args={"changes": True},
        )
    if not config.servers:
        work.enqueue(db, TaskName.SYNCHRONIZE_DIRECTORY, origin=origin, target="directory", lock=_LOCK)


def has_unread_groups(db: Connection, job: Job) -> bool:
    return server_config(job).groups.keys() != (GROUPS_READ.of(job.row.server).get(db) or {}).keys()


def _needs_reading(db: Connection, job: Job) -> bool:
    """Where only commands start work, nothing reads the directory every hour."""
    asked_at = GROUPS_ASKED_AT.of(job.row.server).get(db)
    is_old = bool(server_config(job).groups) and is_due(asked_at, time.time(), 2 * HOUR)
    return is_old or has_unread_groups(db, job)


def wait_for_groups(job: Job) -> None:
    """Put a run off until a synchronisation has lately asked the directory about the server's groups."""
    with job.catalog.read() as db:
        if not _needs_reading(db, job):
            return
    with job.write() as db:
        ask_to_synchronize(db, job.config, job.row.server, job.origin)
    raise Defer(_waiting_reason(job.row.server), 600, lambda db: _needs_reading(db, job))


def _waiting_reason(server: str) -> str:
    return f"Synchronize System of {server}"


def synchronize_system(job: Job) -> None:
    args = job.row.args
    if args.get("begun") == job.row.asked_at:
        raise_if_paused(job)
        _ask_for_mailboxes(job, args["after"], args["since"])
        return
    began = time.time()
    _provision(job)
    _ask_for_mailboxes(job, "", began if args.get("changes") else None)


def _provision(job: Job) -> None:
    server, name = server_config(job), job.row.server
    # Before the pause is heeded, which must not keep anybody's rights alive.
    reading = synchronize_people(job.archive, job.write) if server.has_people else None
    raise_if_paused(job)
    apply_config(job.archive, job.write, name)
    if job.row.args.get("changes") and server.kind in ("ews", "graph") and server.listed_mailboxes() is None:
        return  # Asking Exchange for all its mailboxes is too much for every hour.
    listed = connect(name, server).mailboxes()
    plan = plan_archives(job.archive, name, listed, reading) if reading else None
    if plan:
        apply_archives(job.write, name, plan)
        job.count(changed=len(plan.changes))
    with job.catalog.read() as db:
        members = plan.names if plan else provisioning.members(db, name, server)
        expected = missing_mailboxes.expected(db, name, server)
    with job.write() as db:
        note_listed(db, name, {*listed, *members})
        _note(db, job, plan)
        if not server.groups or (reading and not reading.people.doubts):
            for mailbox in missing_mailboxes.review(db, name, server, listed, expected):
                succession.set_aside(db, mailbox.id)
    with job.catalog.read() as db:
        known = set(db.scalars(select(tables.mailboxes.c.name).where(mailboxes.ordinary(name))))
    for some in batched(sorted(filter(server.wants, set(listed) - known)), mailboxes.IN_ONE_WRITE):
        with job.write() as db:
            groups: dict[str, str] | None = {} if plan and server.groups else None
            mailboxes.add_many(db, name, [{"name": one, "groups": groups} for one in some])


def _note(db: Connection, job: Job, plan: ArchivePlan | None) -> None:
    server, name = server_config(job), job.row.server
    if plan is None:
        read = GROUPS_READ.of(name).get(db) or {}
        GROUPS_READ.of(name).set(db, {key: read.get(key, False) for key in server.groups} or None)
    GROUPS_ASKED_AT.of(name).set(db, time.time() if server.groups else None)
    if job.config.directory is None:
        problems.report(db, DIRECTORY, [], server=name)
    work.wake(db, _waiting_reason(name))


def _ask_for_mailboxes(job: Job, after: str, since: float | None) -> None:
    """A few at a time, and then to the back of A7. So a large server fills neither the catalog nor Redis."""
    server, name, column = server_config(job), job.row.server, tables.mailboxes.c
    query = select(tables.mailboxes).where(mailboxes.ordinary(name), column.name > after)
    query = query if since is None else query.where(column.since >= since)
    with job.catalog.read() as db:
        listed = set(LISTED.of(name).get(db) or ())
    with job.write() as db:
        rows = db.execute(query.order_by(column.name).limit(mailboxes.IN_ONE_WRITE)).all()
        for row in rows:
            if provisioning.is_archived(server, row, listed):
                ask_for_mailbox(db, row, job.origin)
                job.count(mailboxes=1)
    if len(rows) == mailboxes.IN_ONE_WRITE:
        job.requeue(begun=job.row.asked_at, after=rows[-1].name, since=since)


def report_missing(job: Job, listed: Sequence[str]) -> None:
    """A run reports a short list at once, and leaves it to a synchronisation to make mailboxes vanish."""
    server, name = server_config(job), job.row.server
    with job.catalog.read() as db:
        expected = missing_mailboxes.expected(db, name, server)
    with job.write() as db:
        note_listed(db, name, listed)
        missing_mailboxes.review(db, name, server, listed, expected)


def synchronize_journals(job: Job) -> None:
    """On a server with people too, it is A7 that reads the directory."""
    server = server_config(job)
    if not server.has_people:
        synchronize_people(job.archive, job.write)
    if job.row.args.get("changes"):
        return
    raise_if_paused(job)
    for names in batched(server.journal_mailboxes, mailboxes.IN_ONE_WRITE):
        with job.write() as db:
            for name in names:
                ask_for_mailbox(db, mailboxes.provision(db, job.row.server, name, journal=True), job.origin)
    job.count(mailboxes=len(server.journal_mailboxes))


def synchronize_directory(job: Job) -> None:
    """Where all mail comes by SMTP, no server's queue could read it."""
    synchronize_people(job.archive, job.write)
