"""How long an item is kept: the longest that any of its locations gives. See docs/retention.md."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from sqlalchemy import Connection, Select, select

from evqueues.archive.apply import record_and_apply
from evqueues.archive.archiving_days import IMPLAUSIBLE, note_archiving_days
from evqueues.archive.handle import Archive
from evqueues.catalog import clock, provisioning
from evqueues.catalog.database import Row, batched
from evqueues.catalog.events import Dated
from evqueues.catalog.locations import shift_found_at
from evqueues.catalog.records import Mailbox
from evqueues.catalog.tables import (
    MailboxState,
    archiving_days,
    files,
    folders,
    items,
    locations,
    mailbox_names,
    mailboxes,
)
from evqueues.config.retention import FOREVER
from evqueues.config.settings import Config
from evqueues.model import EARLIEST
from evqueues.storage.smtp_spool import SMTP_SERVER
from evqueues.units import DAY

_Assignment = tuple[str | None, str | None]
"""The names of a mailbox's policy and of its own category."""


@dataclass(frozen=True, slots=True)
class Term:
    category: str
    ends: float
    """Infinite for mail that is kept forever."""


def kept_items() -> Select[Any]:
    """The items in the vault, with what `Retention.of` needs to know of them."""
    dated = items.join(files).outerjoin(archiving_days, archiving_days.c.item_id == items.c.id)
    facts = (files.c.sealed_at, archiving_days.c.at.label("archived_at"), IMPLAUSIBLE.label("implausible"))
    return select(items, *facts).select_from(dated).where(items.c.removed_at.is_(None))


def accept_clock(archive: Archive) -> None:
    """Go by the clock as it is. It may have been slow before its jump, so undated mail gets that much longer."""
    note_archiving_days(archive)
    with archive.catalog.write() as db:
        (gained, _), now = clock.gained(db), time.time()
        clock.accept(db)
        if gained:
            for rows in batched(db.execute(select(archiving_days)).all(), 1000):
                record_and_apply(db, Dated({row.item_id: min(row.at + gained, now) for row in rows}))
            shift_found_at(db, gained, now)


def _starts(item: Row, located: Sequence[Row]) -> tuple[float, float]:
    """The earliest and the latest time at which the item, or a copy of it, may have come.

    A date that lay ahead when it was archived counts once it has come: the clock may have been slow then.
    """
    horizon = time.time() + DAY
    archived = item.archived_at or (item.sealed_at if item.implausible else None)
    times = [archived] if archived else []
    if not archived or EARLIEST <= item.received <= horizon:
        times.append(item.received)
    for location in located:
        if location.received != item.received:
            times.append(
                location.received
                if EARLIEST <= location.received <= horizon
                else location.found_at or location.since
            )
    return min(times), max(times)


class Retention:
    """Today's config applied to the catalog as one transaction sees it."""

    def __init__(self, db: Connection, config: Config) -> None:
        self._db = db
        self._config = config
        self._assignments: dict[str, list[tuple[float, _Assignment]]] = {}
        self._listed: dict[str, set[str] | None] = {}
        self._categories: dict[tuple[_Assignment, str], str] = {}

    def of(self, rows: Sequence[Row]) -> dict[str, Term]:
        """The terms of some rows of `kept_items`."""
        located = defaultdict(list)
        dates = (locations.c.received, locations.c.found_at, locations.c.since)
        query = select(locations.c.item_id, folders.c.name, *dates).join_from(locations, folders)
        for location in self._db.execute(query.where(locations.c.item_id.in_([row.id for row in rows]))):
            located[location.item_id].append(location)
        return {row.id: self._term(row, located[row.id]) for row in rows}

    def _term(self, item: Row, located: Sequence[Row]) -> Term:
        first, start = _starts(item, located)
        if item.mailbox_id not in self._assignments:
            self._assignments[item.mailbox_id] = self._assignments_of(item.mailbox_id)
        categories = {
            self._category(assignment, folder)
            for until, assignment in self._assignments[item.mailbox_id]
            if first <= until + DAY
            for folder in {location.name for location in located}
        }
        longest = max(sorted(categories), key=self._period, default=FOREVER)
        return Term(longest, start + self._period(longest))

    def _period(self, category: str) -> float:
        """A category that has left the config keeps its mail forever."""
        known = self._config.retention.get(category)
        return inf if known is None or known.keep_for is None else known.keep_for

    def _category(self, assignment: _Assignment, folder: str) -> str:
        if (assignment, folder) not in self._categories:
            name, own = assignment
            policy = self._config.policies.get(name or "")
            if policy is None:
                given = [FOREVER if name else own]
            else:
                by_folder = policy.folder_retention(folder)
                given = [own, by_folder] if own or by_folder else [policy.retention]
            self._categories[assignment, folder] = max(filter(None, given), key=self._period, default=FOREVER)
        return self._categories[assignment, folder]

    def _assignments_of(self, mailbox_id: str) -> list[tuple[float, _Assignment]]:
        """What applies to an archive's mail, each with the time up to which that mail must have come."""
        db = self._db
        mailbox = db.execute(select(mailboxes).where(mailboxes.c.id == mailbox_id)).one()
        joined = select(mailboxes.c.id).where(mailboxes.c.merged_into == mailbox_id)
        theirs = (mailbox_names.c.mailbox_id == mailbox_id) | mailbox_names.c.mailbox_id.in_(joined)
        if not self._is_known(mailbox):
            return [(inf, (None, None))]
        today = self._by_config(mailbox.server, mailbox.name, mailbox)
        found = [(inf, today)] if today else []
        found += [(until, (policy, own)) for until, policy, own in mailbox.former_assignments or ()]
        for had in db.execute(select(mailbox_names).where(theirs)):
            if had.until is not None:
                then = self._by_config(had.server, had.name, mailbox) or (None, None)
                found.append((had.until, (had.policy, had.retention) if had.assigned else then))
            elif had.assigned and not self._is_archived(mailbox):
                found.append((inf, (had.policy, had.retention)))
        return found

    def _by_config(self, server: str, name: str, mailbox: Mailbox) -> _Assignment | None:
        if server == SMTP_SERVER and self._config.smtp:
            return None, self._config.smtp.retention
        settings = self._config.servers.get(server)
        if settings is None:
            return None
        given = settings.assignment(name, mailbox.journal, settings.rule_of(mailbox.groups))
        in_no_group = settings.groups and not mailbox.journal and given == (None, None)
        return None if in_no_group else given

    def _is_known(self, mailbox: Mailbox) -> bool:
        server = self._config.servers.get(mailbox.server)
        if server is None or mailbox.state != MailboxState.ACTIVE:
            return True
        return provisioning.has_known_policy(self._db, server, mailbox)

    def _is_archived(self, mailbox: Mailbox) -> bool:
        """Whether the config still covers this mailbox, so that only the config counts."""
        server = self._config.servers.get(mailbox.server)
        if server is None or mailbox.state != MailboxState.ACTIVE:
            return False
        if not mailbox.journal and mailbox.server not in self._listed:
            listed = server.listed_mailboxes()
            self._listed[mailbox.server] = None if listed is None else set(listed)
        return provisioning.is_archived(server, mailbox, self._listed.get(mailbox.server))
