"""What is stuck, since when, and what would free it."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, func, literal, select, true

from evqueues.catalog import clock, packs, problems
from evqueues.catalog.database import Row
from evqueues.catalog.holds import in_force, mailboxes_named, mailboxes_under
from evqueues.catalog.locations import awaits_retry
from evqueues.catalog.provisioning import beside_groups, is_archived
from evqueues.catalog.tables import (
    LocationState,
    MailboxState,
    backups,
    dropped,
    files,
    items,
    locations,
    mailboxes,
    servers,
    smtp_entries,
    unindexed,
    work,
)
from evqueues.catalog.unmatched import known_names
from evqueues.config.settings import Config
from evqueues.config.unmatched import unmatched
from evqueues.formatting import count
from evqueues.jobs.idle import why_closed
from evqueues.jobs.reasons import WaitReason
from evqueues.monitoring.census import Counted, awaits_backup
from evqueues.monitoring.disks import is_full
from evqueues.monitoring.logins import login_remedy
from evqueues.monitoring.model import DiskStatus, Kind
from evqueues.pipeline import smtp_poison
from evqueues.pipeline.clock_skew import clock_doubt
from evqueues.pipeline.poison import parked
from evqueues.pipeline.steps.policy import round_trip_is_due
from evqueues.queues import TaskName
from evqueues.search import poison
from evqueues.units import show_duration

UNPARK = "`evqueues retry` tries it again"
_NAMED = 10
_PARKED = "parked"
_APART = 50
"""Of one kind on one server, the oldest so many failures have a line each. The rest share one."""
HELD_BUT_NOT_REACHED = "no run reaches a mailbox of that name, so nothing new is copied"
KEY_REMEDY = "copy the key file to a safe place, and run `evqueues key verify COPY`"

_REMEDIES: dict[str, str] = {
    WaitReason.KEY_COPY: KEY_REMEDY,
    WaitReason.CONNECTION: "it goes on by itself; a higher max_connections would let more run at once",
    WaitReason.INDEX_HOST: "start that worker, or wait ten minutes for another to build the index anew",
    WaitReason.THROTTLING: "it goes on by itself, as soon as the server allows",
    WaitReason.BACKUP_MODE: "`evqueues backup commit`, `backup end` or `backup abort`",
    WaitReason.SPOOL_FULL: "a storage worker that keeps up, or a higher storage.spool_limit",
}


@dataclass(frozen=True)
class Blocker:
    what: str
    since: float
    cause: str
    remedy: str
    failure: bool = False
    server: str | None = None
    mailbox: str | None = None
    part_of: tuple[Kind, str] | None = None
    """The kind and subject of the problem that it makes. Each failure makes one."""
    number: int = 1
    """Of messages or pieces of work."""


_FAILED_MAIL = (Kind.FAILURES, "")
"""Failing work has its task as the subject, so that one failure which stands hides no other from the alerts."""


def next_try(due_at: float | None) -> str:
    delay = (due_at or 0) - time.time()
    return (
        f"the next try is in {show_duration(delay)}, or at once with `evqueues retry`"
        if delay >= 1
        else "the next try is due"
    )


def backup_remedy(config: Config) -> str:
    if config.storage.replica:
        return f"the copy to {config.storage.replica}, which the storage worker or `evqueues backup` makes"
    if not (config.storage.backup_read_command or config.storage.trust_backup):
        return "storage.replica, or `evqueues backup -- COMMAND` with storage.backup_read_command or trust_backup set"
    return "a backup: `evqueues backup -- COMMAND`, `backup begin` and `commit`, a trigger file, or storage.replica"


def blockers(
    db: Connection,
    config: Config,
    refusing: Collection[str],
    measured: Sequence[DiskStatus],
    only: Sequence[str] = (),
) -> list[Blocker]:
    """Those that health is judged by.

    `refusing` names the servers that refuse every login. `only` leaves out what concerns mailboxes of other names.
    """
    theirs = mailboxes.c.name.is_(None) | mailboxes.c.name.in_(only) if only else true()
    return [
        *_of_servers(db, config, refusing),
        *_of_failing_work(db, config, refusing, theirs),
        *_of_messages(db, theirs),
        *_of_storage(db),
        *_of_parked(db),
        *_of_clock(db, config),
        *_of_problems(db, config, theirs),
        *_of_patterns(db, config),
        *_of_disk(measured),
    ]


def plain_waits(db: Connection, config: Config, counted: Counted) -> list[Blocker]:
    """What waits in the ordinary course of things."""
    found = [*_of_waiting_work(db, config), *_of_backup(db, config, counted), *_of_compaction(db, config)]
    return [*found, *_of_holds(db, config)]


def in_order(found: Iterable[Blocker]) -> list[Blocker]:
    return sorted(found, key=lambda wait: (not wait.failure, wait.since))


def _of_servers(db: Connection, config: Config, refusing: Collection[str]) -> Iterator[Blocker]:
    for name in config.servers:
        if round_trip_is_due(db, config, name):
            since = db.scalar(select(func.min(mailboxes.c.since)).where(mailboxes.c.server == name))
            remedy = "`evqueues check --round-trip MAILBOX`"
            cause = "shortcut and delete are off until a probe message has made the round trip"
            part_of = Kind.ROUND_TRIP, name
            yield Blocker(f"server {name}", since or time.time(), cause, remedy, server=name, part_of=part_of)
    for row in db.execute(select(servers).where(servers.c.name.in_(config.servers))):
        name, what = row.name, f"server {row.name}"
        if row.paused_at:
            remedy = f"`evqueues resume {name}`"
            yield Blocker(what, row.paused_at, "paused", remedy, server=name, part_of=(Kind.PAUSED, name))
        if row.error:
            kind, remedy = Kind.SERVER_DOWN, next_try(row.rests_until)
            if name in refusing:
                kind, remedy = Kind.LOGIN, login_remedy(config.servers[name])
            yield Blocker(what, row.error_since, row.error, remedy, True, name, part_of=(kind, name))


def of_row(config: Config, row: Row) -> tuple[str, str]:
    """What one row of work waits for, and what would free it."""
    if row.lease_until:
        return "a worker has it", "it is being done"
    if row.error:
        return row.error, next_try(row.due_at)
    if closed := why_closed(config, row.queue):
        return (
            f"waiting for {closed}",
            f"`evqueues run-now {row.server}` does not wait for a period"
            if row.queue.endswith(".A5")
            else "put it back in the config",
        )
    if row.waits_for and row.sent_at is None and row.waits_for != row.lock:
        return f"waiting for {row.waits_for}", _REMEDIES.get(row.waits_for, row.waits_for)
    return f"queued on {row.queue}", "a running worker: `evqueues up`, or `evqueues wait`"


def _work_label(message: str, whose: str | None, number: int) -> str:
    return (
        TaskName(message).label + (f" for {whose}" if whose else "") + (f" ({number})" if number > 1 else "")
    )


def _lines(db: Connection, each: Select[*tuple[Any, ...]], kinds: Sequence[str], *more: str) -> Sequence[Row]:
    """Bound a list that has a row for each `server`, mailbox `name` and `cause`, with its `n` and `since`.

    A line is one such row, or has the sum of `n` and the least of the other columns over `rows` of them.
    """
    found = each.subquery()
    kind = [found.c[name] for name in ("server", *kinds)]
    place = (
        func.row_number()
        .over(partition_by=kind, order_by=list(found.c["since", "name", "cause"]))
        .label("place")
    )
    ranked = select(found, place).subquery()
    kind, apart = [ranked.c[one.name] for one in kind], case((ranked.c.place <= _APART, ranked.c.place))
    query = select(
        *kind,
        apart.label("apart"),
        *(func.min(ranked.c[name]).label(name) for name in ("name", "cause", "since", *more)),
        func.sum(ranked.c.n).label("n"),
        func.count().label("rows"),
        func.count(ranked.c.name.distinct()).label("mailboxes"),
        func.count(ranked.c.cause.distinct()).label("causes"),
    )
    return db.execute(query.group_by(*kind, "apart").order_by("since", "name")).all()


def _mailbox(line: Row) -> str | None:
    return line.name if line.mailboxes == 1 else None


def _place(line: Row) -> str:
    if line.mailboxes > 1:
        return f"{line.mailboxes:,} more mailboxes of {line.server}"
    return "/".join(filter(None, (line.server, line.name)))


def _cause(line: Row) -> str:
    return str(line.cause if line.causes == 1 else f"one of {line.causes:,} causes: {line.cause}")


def _of_failing_work(
    db: Connection, config: Config, refusing: Collection[str], theirs: ColumnElement[bool]
) -> Iterator[Blocker]:
    grouping = (work.c.message, work.c.error.label("cause"), work.c.server, mailboxes.c.name)
    each = (
        select(
            *grouping,
            func.count().label("n"),
            func.min(func.coalesce(work.c.error_since, work.c.asked_at)).label("since"),
            func.min(work.c.due_at).label("due"),
            func.count(work.c.lease_until).label("running"),
            (func.count().filter(work.c.waits_for == WaitReason.LOGIN) > 0).label("refused"),
        )
        .outerjoin_from(work, mailboxes, mailboxes.c.id == work.c.mailbox_id)
        .outerjoin(servers, servers.c.name == work.c.server)
        .where(work.c.error.is_not(None), work.c.error.is_distinct_from(servers.c.error), theirs)
    )
    mend = {name: login_remedy(server) for name, server in config.servers.items()}
    for row in _lines(db, each.group_by(*grouping), ("message", "refused"), "due", "running"):
        remedy, part_of = (
            "it is being done" if row.running else next_try(row.due),
            (Kind.FAILURES, row.message),
        )
        if row.refused and row.server in refusing:
            remedy, part_of = mend[row.server], (Kind.LOGIN, row.server)
        elif row.refused and row.server in mend:
            remedy = f"correct the mailbox's name, or {mend[row.server]}"
        what = _work_label(row.message, _place(row), row.n)
        yield Blocker(what, row.since, _cause(row), remedy, True, row.server, _mailbox(row), part_of, row.n)


def _of_waiting_work(db: Connection, config: Config) -> Iterator[Blocker]:
    reason = case((work.c.waits_for.in_(_REMEDIES), work.c.waits_for)).label("reason")
    figures = (
        func.count().label("n"),
        func.min(work.c.asked_at).label("since"),
        func.min(work.c.id).label("id"),
    )
    query = select(work.c.queue, reason, *figures).where(work.c.error.is_(None), work.c.lease_until.is_(None))
    alike: dict[tuple[str, str | None, str, str], list[Row]] = {}
    for group in db.execute(query.group_by(work.c.message, work.c.queue, "reason")).all():
        if group.reason or why_closed(config, group.queue):
            row = db.execute(select(work).where(work.c.id == group.id)).one()
            alike.setdefault((row.message, row.server, *of_row(config, row)), []).append(group)
    for (message, server, cause, remedy), groups in alike.items():
        what = _work_label(message, server, sum(one.n for one in groups))
        yield Blocker(what, min(one.since for one in groups), cause, remedy, server=server)


def _of_messages(db: Connection, theirs: ColumnElement[bool]) -> Iterator[Blocker]:
    state = case((parked, _PARKED), else_=locations.c.state)
    grouping = (mailboxes.c.server, mailboxes.c.name, state.label("kind"), locations.c.reason.label("cause"))
    figures = (
        func.count().label("n"),
        func.min(locations.c.since).label("since"),
        func.min(locations.c.due_at).label("due"),
    )
    held = awaits_retry & locations.c.reason.is_not(None)
    each = select(*grouping, *figures).join_from(locations, mailboxes).where(held, theirs)
    for row in _lines(
        db, each.group_by(mailboxes.c.server, mailboxes.c.name, "kind", locations.c.reason), ["kind"], "due"
    ):
        what, remedy = count(row.n, "message"), next_try(row.due)
        if row.kind == LocationState.OWED:
            remedy = f"room in the mailbox; {remedy}"
        elif row.kind == _PARKED:
            remedy = f"it stays on the server; {UNPARK}"
        if row.rows == 1:
            alike = (column == getattr(row, column.name) for column in grouping)
            first = select(locations.c.id, locations.c.item_id).join_from(locations, mailboxes)
            first = first.where(held, *alike).order_by(locations.c.id + 0).limit(_NAMED)
            ids = named([one.item_id or f"m{one.id}" for one in db.execute(first)], row.n)
            what, remedy = (
                (ids, remedy) if row.kind == _PARKED else (what, f"{remedy}; `evqueues why` tells of {ids}")
            )
        what = f"{what} of {_place(row)}"
        yield Blocker(
            what, row.since, _cause(row), remedy, True, row.server, _mailbox(row), _FAILED_MAIL, row.n
        )


def _of_storage(db: Connection) -> Iterator[Blocker]:
    unshown = select(files.c.key_id, func.min(files.c.sealed_at)).where(~packs.key_is_shown())
    for key_id, since in db.execute(unshown.where(files.c.secured_at.is_(None)).group_by(files.c.key_id)):
        cause = "no second copy of it has been shown, so no original that needs it is released"
        yield Blocker(f"key {key_id}", since, cause, KEY_REMEDY, part_of=(Kind.KEY_COPY, ""))
    for error in db.scalars(select(smtp_entries.c.error).where(smtp_entries.c.error.is_not(None))):
        remedy = "put that file back from a backup of the spool"
        yield Blocker("mail from SMTP", time.time(), error, remedy, True, part_of=_FAILED_MAIL)


def _of_backup(db: Connection, config: Config, counted: Counted) -> Iterator[Blocker]:
    if config.storage.release == "after_backup":
        spooled = select(func.count(), func.min(files.c.sealed_at)).join_from(smtp_entries, files)
        for thing, (number, since) in (
            ("original", (counted.originals, counted.originals_since)),
            ("SMTP spool file", db.execute(spooled.where(awaits_backup())).one()),
        ):
            if number:
                yield Blocker(
                    count(number, thing), since, "stored, but not yet backed up", backup_remedy(config)
                )
    for row in db.execute(select(backups).where(backups.c.pauses_until > time.time())):
        remedy = _REMEDIES[WaitReason.BACKUP_MODE] if row.hooks else "the end of the backup command"
        yield Blocker("storage", row.began_at, f"in backup mode for backup {row.id}", remedy)


def _of_compaction(db: Connection, config: Config) -> Iterator[Blocker]:
    old = select(func.count(), func.min(files.c.condemned_at)).where(packs.is_condemned)
    number, since = db.execute(old.where(files.c.successor.is_not(None))).one()
    if number:
        remedy = KEY_REMEDY if config.storage.release == "immediately" else backup_remedy(config)
        cause = "compacted, but kept with any removed mail in it until what replaces it is secured"
        yield Blocker(count(number, "pack"), since, cause, remedy)
    number, since = db.execute(select(func.count(), func.min(dropped.c.at)).where(~dropped.c.deleted)).one()
    if number and config.storage.replica:
        cause = "dropped, but kept in the replica until that has every newer file"
        yield Blocker(count(number, "pack"), since, cause, backup_remedy(config))


def _of_problems(db: Connection, config: Config, theirs: ColumnElement[bool]) -> Iterator[Blocker]:
    each = problems.current(config).where(theirs).add_columns(mailboxes.c.name, literal(1).label("n"))
    for row in _lines(db, each, ["topic"], "what", "remedy"):
        what, remedy = row.what, row.remedy
        if row.rows > 1:
            what, remedy = (
                f"{row.rows:,} more problems of this kind",
                "each is listed once older ones are mended",
            )
        part_of = Kind.REPORTED, row.topic
        yield Blocker(what, row.since, _cause(row), remedy, True, row.server or None, _mailbox(row), part_of)


def _of_parked(db: Connection) -> Iterator[Blocker]:
    unread = items.c.id.in_(select(unindexed.c.item_id).where(poison.is_parked))
    if rows := sorted(
        db.execute(select(items.c.id, files.c.sealed_at).join_from(items, files).where(unread))
    ):
        what, since = named([row.id for row in rows]), min(row.sealed_at for row in rows)
        yield Blocker(
            what,
            since,
            poison.CAUSE,
            f"it is in the vault; {UNPARK}",
            True,
            part_of=_FAILED_MAIL,
            number=len(rows),
        )
    if entries := smtp_poison.parked(db):
        what, since = named(list(entries)), min(entries.values())
        yield Blocker(
            what,
            since,
            smtp_poison.CAUSE,
            f"it stays in the spool; {UNPARK}",
            True,
            part_of=_FAILED_MAIL,
            number=len(entries),
        )


def named(names: list[str], total: int | None = None) -> str:
    total = total or len(names)
    more = f" and {total - _NAMED:,} more" if total > _NAMED else ""
    return f"message{'s' * (len(names) > 1)} {', '.join(names[:_NAMED])}{more}"


def _of_disk(measured: Sequence[DiskStatus]) -> Iterator[Blocker]:
    """A catalog that cannot be written cannot hold the reason why."""
    for disk in measured:
        if disk["holds"] == "data" and is_full(disk):
            cause, remedy = f"the disk of {disk['path']} is full", "make room, and it goes on by itself"
            yield Blocker("all work", time.time(), cause, remedy, True, part_of=(Kind.DISK, "data"))


def _of_clock(db: Connection, config: Config) -> Iterator[Blocker]:
    if doubt := clock_doubt(db, config):
        yield Blocker(
            "the age of mail", clock.gained(db)[1], doubt, clock.REMEDY, part_of=(Kind.CLOCK_JUMP, "")
        )


def _of_patterns(db: Connection, config: Config) -> Iterator[Blocker]:
    for miss in unmatched(config, known_names(db, config)):
        since = time.time()
        with suppress(OSError):
            since = min(since, config.path.stat().st_mtime)
        part_of = (Kind.PATTERN, "") if miss.failure else None
        yield Blocker(miss.what, since, miss.cause, miss.remedy, miss.failure, part_of=part_of)


def _of_holds(db: Connection, config: Config) -> Iterator[Blocker]:
    """A leaver's mailbox may be gone for good. But it may also have a name now that nothing links to the old."""
    listed = {name: beside_groups(server) for name, server in config.servers.items()}

    def copied_of(ids: Collection[str]) -> set[str]:
        theirs = mailboxes.c.id.in_(ids) & (mailboxes.c.state == MailboxState.ACTIVE)
        return {
            row.id
            for row in db.execute(select(mailboxes).where(theirs))
            if row.journal
            or (
                row.server in config.servers
                and is_archived(config.servers[row.server], row, listed[row.server])
            )
        }

    for hold in in_force(db):
        ids = {one["id"] for one in hold.mailboxes}
        copied = ids if copied_of(ids) == ids else copied_of(mailboxes_under(db, hold))
        for one in {one["name"]: one for one in hold.mailboxes}.values():
            if one["id"] not in copied and not copied & mailboxes_named(db, [one], copied):
                what = f'the hold on {one["name"]} for the case "{hold.case_name}"'
                remedy = (
                    "if the person still has one, have the config archive it, and hold it by its new name"
                )
                yield Blocker(what, hold.placed_at, HELD_BUT_NOT_REACHED, remedy)
