"""The events of lost ledger segments, made again from the catalog."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import Connection, select

from evqueues.catalog import events, people
from evqueues.catalog.accounts import UNRECORDED
from evqueues.catalog.database import Row, batched
from evqueues.catalog.settings import REPLICAS
from evqueues.catalog.tables import (
    LocationState,
    accounts,
    archiving_days,
    dropped,
    files,
    folders,
    holds,
    items,
    keys,
    listed_items,
    locations,
    mailbox_names,
    mailboxes,
    removals,
    texts,
    tokens,
    trail,
)
from evqueues.recovery.repair.reconstruct_cases import SealedReview, of_cases
from evqueues.units import DAY

Timed = Iterator[tuple[float, events.Event]]

_ITEMS_IN_AN_EVENT = 1000
_KINDS: dict[str, type[events.FolderEvent]] = {
    LocationState.DELETED: events.Deleted,
    LocationState.IMPORTED: events.Filed,
}
_OF_OTHER_EVENTS = ("held", "released", "expired", "erased")
"""The audit trail's actions that come with a hold or a removal."""


class SealedEvents:
    """What the rest of the ledger still says, of the things that must not be said twice."""

    def __init__(self) -> None:
        self.keys: set[tuple[Any, ...]] = set()
        self.restored: set[str] = set()
        self.groups: set[str] = set()
        self.accounts: set[str] = set()
        self.tokens: set[str] = set()
        self.review = SealedReview()
        self.since = 0.0
        """The time of the last event before the first lost segment."""

    def add(self, at: float, event: events.Event | None, *, before_loss: bool) -> None:
        if before_loss and not isinstance(event, events.StandIn):
            self.since = at
        match event:
            case events.PackWritten() | events.PackDropped():
                self.keys.add((type(event), event.name))
            case events.Held():
                self.keys.add((events.Held, event.id))
            case events.HoldsReleased():
                self.keys.update((events.HoldsReleased, one) for one in event.holds)
            case events.Removed() | events.Dated():
                self.keys.update((type(event), one) for one in event.items)
            case events.Deleted() | events.Filed():
                self.keys.update((type(event), event.folder, one) for one in event.items)
            case events.Listed():
                self.keys.update((events.Listed, event.list_id, one) for one in event.items)
            case events.TextsErased():
                self.keys.update((events.TextsErased, one) for one in event.refs)
            case events.GroupsChanged():
                self.groups.update(one["id"] for one in event.groups)
            case events.AccountChanged():
                self.accounts.add(event.name)
            case events.Tagged() | events.Noted():
                self.review.add(event)
            case events.TokenAdded():
                self.tokens.add(event.id)
            case events.Restored():
                self.restored.update(event.items)
            case events.Requested():
                self.restored.difference_update(event.items)
            case events.Audited() | events.PackGivenUp() | events.SegmentsLost():
                self.keys.add((events.Audited, at, event.who))


def missing_events(db: Connection, sealed: SealedEvents) -> Timed:
    yield from _of_files(db, sealed)
    yield from _of_directory(db, sealed)
    yield from _of_mailboxes(db)
    yield from _of_accounts(db, sealed)
    yield from _of_locations(db, sealed)
    yield from _of_compliance(db, sealed)
    yield from of_cases(db, sealed.review)
    yield from _of_lists_and_texts(db, sealed)


def _of_files(db: Connection, sealed: SealedEvents) -> Timed:
    for row in db.execute(select(files).where(files.c.segment.is_(None)).order_by(files.c.id)):
        if (events.PackWritten, row.name) not in sealed.keys:
            yield row.sealed_at, events.PackWritten(row.name, row.size, row.sha256.hex())
    for row in db.execute(select(dropped).order_by(dropped.c.at)):
        if (events.PackDropped, row.name) not in sealed.keys:
            yield row.at, events.PackDropped(row.name, row.successor)
    for replica in REPLICAS.get(db) or ():
        yield time.time(), events.ReplicaUsed(replica)
    for row in db.execute(select(keys).where(keys.c.shown_at.is_not(None))):
        yield row.shown_at, events.KeyShown(row.id)


def _of_directory(db: Connection, sealed: SealedEvents) -> Timed:
    now, groups = time.time(), people.all_groups(db)
    if groups or sealed.groups:
        yield now, events.GroupsChanged(list(groups.values()), sorted(sealed.groups - groups.keys()))
    for some in batched(list(people.all_people(db).values()), _ITEMS_IN_AN_EVENT):
        yield now, events.PeopleChanged(some)


def _of_mailboxes(db: Connection) -> Timed:
    """Those that others were joined to come first. A former name ends at the time of the event after it."""
    for mailbox in db.execute(select(mailboxes).order_by(mailboxes.c.merged_into.is_not(None))).all():
        current, at = events.MailboxChanged.of(mailbox), mailbox.since
        theirs = select(mailbox_names).where(mailbox_names.c.mailbox_id == mailbox.id)
        for row in db.execute(theirs.order_by(mailbox_names.c.until.nulls_last())).all():
            if row.until is not None:
                yield at, replace(current, server=row.server, name=row.name, merged_into=None)
                at = row.until
            if row.assigned:
                yield at, events.Assigned(mailbox.id, row.server, row.name, row.policy, row.retention)
        yield at, current


def _of_accounts(db: Connection, sealed: SealedEvents) -> Timed:
    now = time.time()
    for name in sorted(sealed.accounts - set(db.scalars(select(accounts.c.name)))):
        yield now, events.AccountRemoved(name)
    for row in db.execute(select(accounts).where(~UNRECORDED)):
        yield now, events.AccountChanged.of(row)
    for token_id in sorted(sealed.tokens - set(db.scalars(select(tokens.c.id)))):
        yield now, events.TokenRevoked(token_id)
    for row in db.execute(select(*(tokens.c[field.name] for field in fields(events.TokenAdded)))):
        if row.id not in sealed.tokens:
            yield now, events.TokenAdded(*row)


def _of_locations(db: Connection, sealed: SealedEvents) -> Timed:
    now, groups = time.time(), defaultdict(list)
    recent = locations.c.item_id.is_not(None) & (locations.c.since >= sealed.since - DAY)
    query = select(locations, folders.c.name).join_from(locations, folders).where(recent)
    # A new catalog shows an item in the folder of its last event.
    last = {
        row.item_id: row for row in db.execute(query.order_by(locations.c.key.is_not(None), locations.c.id))
    }
    for row in db.execute(query.where(locations.c.state.in_(_KINDS))):
        if (_KINDS[row.state], row.name, row.item_id) not in sealed.keys:
            groups[_KINDS[row.state], row.mailbox_id, row.name].append(row)
    latest = {row.item_id: row for row in db.execute(query.order_by(locations.c.received))}
    for row in latest.values():
        if row.received > last[row.item_id].received:
            yield now, _in_folder(events.Placed, [row])
    for row in last.values():
        groups[events.Placed, row.mailbox_id, row.name].append(row)
    for (kind, _, _), rows in groups.items():
        for theirs in batched(rows, _ITEMS_IN_AN_EVENT):
            yield now, _in_folder(kind, theirs)
    restored = set(db.scalars(select(items.c.id).where(items.c.restored_at.is_not(None))))
    for some in batched(sorted(restored - sealed.restored), _ITEMS_IN_AN_EVENT):
        yield now, events.Restored(some)
    for some in batched(sorted(sealed.restored - restored), _ITEMS_IN_AN_EVENT):
        yield now, events.Requested(some)


def _in_folder(kind: type[events.FolderEvent], rows: Sequence[Row]) -> events.Event:
    ids, dates, flags = zip(*((row.item_id, row.received, row.flags) for row in rows), strict=True)
    return kind(rows[0].mailbox_id, rows[0].name, ids, dates, flags)


def _of_compliance(db: Connection, sealed: SealedEvents) -> Timed:
    entries = db.execute(select(trail).where(trail.c.at >= sealed.since - DAY).order_by(trail.c.id)).all()
    for row in entries:
        if row.action not in _OF_OTHER_EVENTS and (events.Audited, row.at, row.who) not in sealed.keys:
            yield row.at, events.Audited(row.who, row.action, row.detail)
    releases = {row.at: row for row in entries if row.action == "released"}
    ways_in = {
        row.at: {key: row.detail[key] for key in ("via", "token") if key in row.detail}
        for row in entries
        if row.action in ("held", "released")
    }
    for row in db.execute(select(holds).order_by(holds.c.placed_at)):
        if lost := (events.Held, row.id) not in sealed.keys:
            yield (
                row.placed_at,
                events.Held(
                    row.id,
                    row.who,
                    row.case_name,
                    row.mailboxes,
                    row.query,
                    row.reason,
                    row.case_id,
                    ways_in.get(row.placed_at) or events.ABSENT,
                ),
            )
        if row.released_at and (lost or (events.HoldsReleased, row.id) not in sealed.keys):
            entry = releases.get(row.released_at)
            who, reason = (entry.who, entry.detail["reason"]) if entry else ("", None)
            way_in = ways_in.get(row.released_at) or events.ABSENT
            yield (
                row.released_at,
                events.HoldsReleased(row.case_name, [row.id], who, reason, row.case_id, way_in),
            )
    days = [
        row for row in db.execute(select(archiving_days)) if (events.Dated, row.item_id) not in sealed.keys
    ]
    for dated in batched(days, _ITEMS_IN_AN_EVENT):
        yield time.time(), events.Dated({row.item_id: row.at for row in dated})
    groups = defaultdict(list)
    for row in db.execute(select(removals, items).join(items, items.c.id == removals.c.item_id)):
        if (events.Removed, row.id) not in sealed.keys:
            groups[row.removed_at, row.action, row.who, row.reason, row.mailbox_id].append(row)
    for (at, action, who, reason, mailbox_id), rows in groups.items():
        mailbox = db.execute(select(mailboxes).where(mailboxes.c.id == mailbox_id)).one()
        yield at, events.Removed.of(action, who, reason, mailbox, rows)


def _of_lists_and_texts(db: Connection, sealed: SealedEvents) -> Timed:
    lists = defaultdict(list)
    for row in db.execute(select(listed_items)):
        if (events.Listed, row.list_id, row.item_id) not in sealed.keys:
            lists[row.list_id].append(row.item_id)
    for list_id, ids in lists.items():
        for some in batched(ids, _ITEMS_IN_AN_EVENT):
            yield time.time(), events.Listed(list_id, some)
    erased = db.scalars(select(texts.c.ref).where(texts.c.erased_at.is_not(None)))
    if refs := [ref for ref in erased if (events.TextsErased, ref) not in sealed.keys]:
        yield time.time(), events.TextsErased(refs)
