"""The problems that the catalog shows."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, func, select

from evqueues.catalog import mailboxes, tables
from evqueues.catalog.arrays import one_of
from evqueues.catalog.packs import is_live, is_volume
from evqueues.catalog.provisioning import beside_groups, is_archived
from evqueues.catalog.settings import ALERTS
from evqueues.catalog.tables import damage, files, holds, items, removals, servers
from evqueues.config.server import ServerConfig
from evqueues.config.settings import Config
from evqueues.formatting import count, timestamp
from evqueues.monitoring.blockers import KEY_REMEDY, Blocker, backup_remedy, named
from evqueues.monitoring.logins import Refusal, login_remedy
from evqueues.monitoring.model import Kind, Problem, Severity
from evqueues.monitoring.problem import problem, severity_of
from evqueues.queues import TaskName
from evqueues.units import DAY, show_duration

TOPICS = {
    "backup": "the last backup failed",
    "directory": "the directory's answer is missing or in doubt",
    "folders": "some folders cannot be read",
    "missing mailboxes": "many mailboxes seem to be missing",
    "object_lock": "Object Lock does not last as long as it should",
    "other subject": "a login waits for an administrator",
    "search cluster": "the search cluster cannot be used, so indexing waits",
    "smtp_refusals": "journal mail by SMTP is being deferred",
    "unconfirmed": "a mailbox looks new, and its login waits for an administrator",
}
"""What an alert says of each topic of `catalog.problems`, whose own words may name mail."""

SEE_STATUS = "`evqueues status` tells the cause, and what to do"
RESTORE_STANDS = 7 * DAY
"""A restore that cannot succeed must not stay a problem for ever."""

_SHOWN = 10
_OF_BLOCKERS: dict[Kind, tuple[Severity, str, str]] = {
    Kind.PAUSED: ("warning", "server {} is paused", "`evqueues resume {}`"),
    Kind.ROUND_TRIP: (
        "warning",
        "server {} frees no space until a probe has made the round trip",
        "`evqueues check --round-trip MAILBOX`",
    ),
    Kind.KEY_COPY: ("warning", "no second copy of the vault's key has been shown", KEY_REMEDY),
    Kind.CLOCK_JUMP: (
        "warning",
        "the clock has jumped ahead, which holds up shortcuts and expiry",
        SEE_STATUS,
    ),
    Kind.PATTERN: ("warning", "a pattern in the config seems to be mistyped", SEE_STATUS),
}


def of_blockers(config: Config, found: Sequence[Blocker]) -> Iterator[Problem]:
    """One problem for all that is stuck for one reason, however many mailboxes that is."""
    groups: dict[tuple[Kind, str], list[Blocker]] = defaultdict(list)
    for one in found:
        if one.part_of:
            groups[one.part_of].append(one)
    failures = sum(one.number for one in found if one.part_of and one.part_of[0] is Kind.FAILURES)
    for (kind, subject), group in groups.items():
        since = min(one.since for one in group)
        if kind is Kind.REPORTED:
            summary = TOPICS.get(subject, f"there is a problem with {subject.replace('_', ' ')}")
            yield problem(kind, "warning", summary, SEE_STATUS, subject=subject, since=since)
        elif kind is Kind.FAILURES:
            if severity := severity_of(failures, config.health.failures):
                number = sum(one.number for one in group)
                what = f"jobs of {TaskName(subject).label}" if subject else "messages"
                summary = f"{what} that have failed: {number:,}"
                yield problem(kind, severity, summary, SEE_STATUS, subject=subject, since=since)
        elif kind in _OF_BLOCKERS:
            severity, summary, remedy = _OF_BLOCKERS[kind]
            yield problem(
                kind, severity, summary.format(subject), remedy.format(subject), subject=subject, since=since
            )


def of_servers(db: Connection, config: Config, refusing: Mapping[str, Refusal]) -> Iterator[Problem]:
    for name, refusal in refusing.items():
        summary, remedy = f"server {name} refuses every login", login_remedy(config.servers[name])
        yield problem(Kind.LOGIN, "critical", summary, remedy, subject=name, since=refusal.since)
    down = select(servers).where(
        servers.c.error.is_not(None), servers.c.name.in_(config.servers.keys() - refusing)
    )
    for row in db.execute(down):
        summary, remedy = f"server {row.name} is down", "`evqueues check` tries it, and tells the cause"
        yield problem(Kind.SERVER_DOWN, "critical", summary, remedy, subject=row.name, since=row.error_since)


def of_schedules(db: Connection, config: Config) -> Iterator[Problem]:
    for name, server in config.servers.items():
        if server.has_people and "schedule" not in server.model_fields_set:
            summary = f"server {name} has no schedule, so only Run Now archives it"
            remedy = f"give [servers.{name}] a schedule, or `schedule = []` if that is meant"
            yield problem(Kind.NO_SCHEDULE, "warning", summary, remedy, subject=name)
        elif server.schedule:
            yield from _late_passes(db, config, name, server)


def _late_passes(db: Connection, config: Config, name: str, server: ServerConfig) -> Iterator[Problem]:
    """A pass is late from the start of the first period that it missed, so a weekly schedule raises no alarm."""
    now, limit = time.time(), config.health.pass_lag
    column = tables.mailboxes.c
    passed = func.coalesce(column.processed_at, column.since)
    late = mailboxes.ordinary(name) & (passed < _last_start(server, now - limit.warning))
    late &= ~one_of(column.name, _left_out(db, server, late))
    total, since = db.execute(select(func.count(), func.min(passed)).where(late)).one()
    if total:
        oldest = (
            select(column.name, column.processed_at).where(late).order_by(passed, column.name).limit(_SHOWN)
        )
        yield problem(
            Kind.PASS_LAG,
            "critical" if since < _last_start(server, now - limit.critical) else "warning",
            f"mailboxes of {name} with no good pass for up to {show_duration(now - since)}: {total:,}",
            f"mend what fails, or make the scheduled periods longer; `evqueues run-now {name}` catches up",
            subject=name,
            since=since,
            details=(
                f"{name}/{row.name}: last pass {timestamp(row.processed_at) or 'never'}"
                for row in db.execute(oldest).all()
            ),
        )


def _left_out(db: Connection, server: ServerConfig, among: ColumnElement[bool]) -> list[str]:
    """The names of open archives that no run reaches. Only patterns and groups need a look at each."""
    if not (server.groups or server.include or server.exclude or server.disabled):
        return list(server.journal_mailboxes)
    rows = db.execute(select(*tables.mailboxes.c["name", "journal", "groups"]).where(among)).all()
    listed = beside_groups(server) if rows else None
    return [row.name for row in rows if not is_archived(server, row, listed)]


def _last_start(server: ServerConfig, before: float) -> float:
    """Of the scheduled periods, which come round each week."""
    start = before - 8 * DAY
    while (following := server.next_period(start)) is not None and following <= before:
        start = following
    return start


def of_restores(db: Connection) -> Iterator[Problem]:
    failed = (items.c.restore_failed_at > time.time() - RESTORE_STANDS) & is_live
    total, since = db.execute(select(func.count(), func.min(items.c.restore_failed_at)).where(failed)).one()
    if total:
        causes = defaultdict(list)
        newest = (
            select(items.c.id, items.c.restore_error).where(failed).order_by(items.c.restore_failed_at.desc())
        )
        for item_id, cause in db.execute(newest.limit(_SHOWN)):
            causes[cause].append(item_id)
        yield problem(
            Kind.RESTORE,
            "warning",
            f"the restore of {count(total, 'message')} has failed",
            "mend the cause that `evqueues status` tells, and restore again",
            since=since,
            details=(f"{named(ids)}: {cause}" for cause, ids in causes.items()),
        )


def of_vault(db: Connection, config: Config) -> Iterator[Problem]:
    total, since = db.execute(select(func.count(damage.c.file.distinct()), func.min(damage.c.found_at))).one()
    if total:
        yield problem(Kind.DAMAGE, "critical", f"damaged files: {total:,}", "`evqueues repair`", since=since)
    if config.storage.release == "after_backup":
        yield from _unsecured_decisions(db, config)


def _unsecured_decisions(db: Connection, config: Config) -> Iterator[Problem]:
    """A vault that is put back from its backup would forget the hold, or have the erased mail again."""
    unsecured = select(files.c.segment).where(
        files.c.secured_at.is_(None), files.c.secured_by.is_(None), ~is_volume
    )
    # With `+ 0` the few unsecured files are looked at, and not all segments in their order.
    first = db.scalar(select(func.min(unsecured.subquery().c.segment + 0)))
    if first is None:
        return
    before = (files.c.segment == first - 1) & files.c.secured_by.is_not(None)
    backed_up = db.scalar(select(files.c.sealed_at).where(before)) or 0
    erased = select(removals.c.item_id).where(removals.c.item_id == items.c.id, removals.c.action == "erased")
    decisions: dict[str, tuple[ColumnElement[float], ColumnElement[bool]]] = {
        "hold": (holds.c.placed_at, holds.c.released_at.is_(None)),
        "erasure": (items.c.removed_at, erased.exists()),
    }
    for what, (at, counts) in decisions.items():
        if since := db.scalar(select(at).where(at > backed_up, counts).order_by(at).limit(1)):
            summary = f"{'a hold' if what == 'hold' else 'an erasure'} is in no backup yet"
            severity = severity_of(time.time() - since, config.health.unsecured_age) or "warning"
            yield problem(
                Kind.UNSECURED_DECISION, severity, summary, backup_remedy(config), subject=what, since=since
            )


def of_alerts(db: Connection, config: Config) -> Iterator[Problem]:
    state = ALERTS.get(db) if config.alerts else None
    for name, target in (state["targets"] if state else {}).items():
        if target["error"]:
            remedy = "it is tried again by itself; `evqueues check` sends a test"
            summary = f"alerts are not delivered: {target['error']}"
            yield problem(Kind.ALERTS, "warning", summary, remedy, subject=name, since=target["error_since"])
