"""Locations: where on a server a message or its shortcut is, or was. Each change of state is one function here.

The usual way is found → pending → replacing → gone, with a new location for the shortcut. A location with a
`work_id` belongs to that job. The conditions in each UPDATE guard against what other jobs did since it was read.
"""

import time
from collections import namedtuple
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Insert, Select, bindparam, case, exists, func, select

from evqueues.catalog.arrays import as_rows, one_of
from evqueues.catalog.clock import no_earlier_than_ledger
from evqueues.catalog.database import batched, insert_new
from evqueues.catalog.index_queue import touch, touch_at
from evqueues.catalog.rarely import rarely
from evqueues.catalog.records import FolderRecord, Location, LocationWithItem
from evqueues.catalog.tables import Cause, LocationState, files, folders, is_folder, items, locations
from evqueues.model import EARLIEST, PENDING_MARK, Entry, Origin

INTENTS = (LocationState.REPLACING, LocationState.OWED)
UNDER_WAY = (LocationState.PENDING, *INTENTS)
OFF_THE_SERVER = (LocationState.DELETED, LocationState.IMPORTED)
UNIDENTIFIED = (LocationState.FOUND, LocationState.MOVED, LocationState.SKIPPED)
CANDIDATES = (LocationState.FOUND, LocationState.SKIPPED, LocationState.KEPT)
"""A pass evaluates the policy for these when they are due."""
TAKEABLE = (*UNIDENTIFIED, LocationState.KEPT, LocationState.RESTORED, LocationState.FAILED)

REMOVED = "its item has expired or was erased, so it is not archived again"
TOO_LARGE = "larger than storage.max_message_size"
UNEVALUATED = "not yet held against the policy"
BEING_WRITTEN = "its shortcut is owed, and the server has not answered yet"
SUSPENDED = "its shortcut is owed since its mailbox went away or changed"
RELEASED = "the original was released"
"""The reason of a former location whose original evqueues has replaced or deleted, and not put back."""

RESTORED_HERE = "restored"
"""The token of the former location where, by the ledger, a restored original is that no scan has seen yet."""

Condition = ColumnElement[bool]

unowned = locations.c.work_id.is_(None)
on_server = locations.c.key.is_not(None)
is_intent = locations.c.state.in_(INTENTS)
awaits_retry = rarely(locations.c.state.in_((LocationState.FAILED, LocationState.OWED)))


class Scanned(NamedTuple):
    """A message that a scan found, and its first state."""

    entry: Entry
    state: LocationState
    reason: str | None = None
    due_at: float | None = None


class Spooled(NamedTuple):
    """A pending original after its fetch."""

    location: Location
    entry: Entry
    item_id: str
    store_work_id: int | None
    """Its Store Item, unless the vault has it already."""
    saving: int | None
    export_error: str | None


class Written(NamedTuple):
    """A shortcut or an original that evqueues has appended to a folder."""

    item_id: str
    key: str | None
    size: int
    received: int
    token: str | None = None
    since: int | None = None


# Queries


def owned_by(work_id: int) -> Condition:
    return locations.c.work_id == work_id


def in_state(*states: LocationState) -> Condition:
    return locations.c.state == states[0] if len(states) == 1 else locations.c.state.in_(states)


def among(rows: Iterable[Location]) -> Condition:
    return one_of(locations.c.id, ids(rows))


def of_items(item_ids: Iterable[str] | Select[Any]) -> Condition:
    column = locations.c.item_id
    return column.in_(item_ids) if isinstance(item_ids, Select) else one_of(column, item_ids)


@cache
def with_items() -> Select[Any]:
    """Locations with what is known of their items and packs, which may be nothing."""
    return (
        select(
            locations,
            items.c.sha256,
            items.c.restored_at,
            items.c.removed_at,
            items.c.file_id,
            items.c.export,
            files.c.name.label("pack"),
            files.c.secured_at,
        )
        .select_from(locations.outerjoin(items).outerjoin(files))
        .order_by(locations.c.id)
    )


def find(db: Connection, *where: Condition) -> Sequence[Location]:
    """In no order: with ORDER BY id, SQLite would read the whole table rather than use an index."""
    return db.execute(select(locations).where(*where)).all()


def find_with_items(
    db: Connection, *where: Condition, limit: int | None = None
) -> Sequence[LocationWithItem]:
    rows = db.execute(with_items().where(*where).limit(limit))
    return list(map(_with_item()._make, rows.all()))


@cache
def _with_item() -> Any:
    """The pipeline reads dozens of attributes for each message, and a named tuple gives one ten times as fast."""
    return namedtuple("LocationWithItem", with_items().selected_columns.keys())


def ids(rows: Iterable[Location]) -> list[int]:
    return [row.id for row in rows]


def newest(db: Connection) -> int:
    """Ids only grow, so they tell what was found since, whatever the clock does."""
    return db.scalar(select(func.max(locations.c.id))) or 0


def folder_named(db: Connection, mailbox_id: str, name: str) -> FolderRecord:
    """A folder's row, made if there is none."""
    db.execute(insert_new(folders).values(mailbox_id=mailbox_id, name=name, present=False))
    return db.execute(select(folders).where(is_folder(mailbox_id, name))).one()


def found_at(db: Connection, received: int, now: float) -> int | None:
    """The value of that column for a message with this date that is first seen now."""
    return int(no_earlier_than_ledger(db, now)) if received < EARLIEST else None


# Scanning, and identifying what was found


def add_scanned(db: Connection, folder: FolderRecord, found: Iterable[Scanned]) -> None:
    now = time.time()
    rows = [
        {
            "key": entry.key,
            "size": entry.size,
            "received": entry.received,
            "found_at": found_at(db, entry.received, now),
            "state": state,
            "reason": reason,
            "due_at": due_at,
            "marked": PENDING_MARK in entry.flags,
        }
        for entry, state, reason, due_at in found
    ]
    new = insert_new(locations).values(mailbox_id=folder.mailbox_id, folder_id=folder.id, since=int(now))
    _insert(db, new, rows)


def forget(db: Connection, rows: Sequence[Location], *only_if: Condition) -> None:
    """Messages are no longer on the server. An item keeps the row as a former location."""
    _leave_server(db, rows, LocationState.GONE, *only_if)


def forget_missing(db: Connection, rows: Sequence[Location], *only_if: Condition) -> None:
    """Forget messages that were not found. Their folder may only be away, so its next scan is a whole one."""
    if rows:
        forget(db, rows, *only_if)
        db.execute(
            folders.update().where(folders.c.id.in_({row.folder_id for row in rows})).values(cursor=None)
        )


def adopt_moved(db: Connection, mailbox_id: str, origin: Origin) -> int:
    """Name the run that gets back those of a mailbox's moved messages that turn out to be new. Gives their number."""
    return _update_where(
        db, in_state(LocationState.MOVED), locations.c.mailbox_id == mailbox_id, origin=origin
    )


def identify_shortcuts(
    db: Connection, found: Sequence[tuple[Location, str, str]], *only_if: Condition
) -> None:
    """Each as (location, item id, token). A token begins with the time when its shortcut was written."""
    touch_at(db, (row.id for row, item_id, _ in found if row.item_id not in (None, item_id)))
    changes = [
        _idle(LocationState.SHORTCUT)
        | {"row": row.id, "item_id": item_id, "token": token, "found_at": None}
        | {"since": int(token.partition("-")[0])}
        for row, item_id, token in found
    ]
    _update_each(db, changes, *only_if)


def identify_original(
    db: Connection, row: Location, item_id: str, *, marked: bool, restored: bool, removed: bool
) -> None:
    """A message that was moved or copied here is a stored item's original."""
    if removed:
        values = _idle(LocationState.SKIPPED, REMOVED, 0 if marked else None)
    elif marked:
        # It was moved while pending, and is still wanted for the reason that it was taken for.
        taken = select(locations.c.cause).where(
            locations.c.item_id == item_id, locations.c.cause.is_not(None)
        )
        cause = db.scalar(taken.order_by(locations.c.id.desc()).limit(1)) or Cause.AGE
        values = _idle(LocationState.PENDING) | {"marked": True, "cause": cause}
    elif restored:
        values = _idle(LocationState.RESTORED)
    else:
        values = _idle(LocationState.KEPT, "moved or copied here since it was archived", 0)
    _update(db, [row], **values, item_id=item_id)


def leave_unidentified(db: Connection, row: Location, reason: str) -> None:
    """A message is new or unreadable, so it is the next pass's."""
    _update(db, [row], **_idle(LocationState.SKIPPED, reason, 0))


def disown_shortcuts(
    db: Connection, rows: Iterable[Location], reason: str, due_at: float | None, *only_if: Condition
) -> None:
    """Shortcuts that were edited, or are another archive's, stand for none of this archive's items."""
    _update(db, rows, *only_if, **_idle(LocationState.SKIPPED, reason, due_at), item_id=None, token=None)


# The policy


def reevaluate_all(db: Connection, mailbox_id: str) -> None:
    """The policy has changed, so all that is still on the server is due, stored or not."""
    free = (locations.c.mailbox_id == mailbox_id, unowned)
    _update_where(db, *free, in_state(LocationState.FOUND), state=LocationState.SKIPPED, reason=UNEVALUATED)
    _update_where(db, *free, in_state(*CANDIDATES), due_at=0, saving=None, cause=None)


def skip(
    db: Connection,
    work_id: int,
    skipped: Iterable[tuple[LocationWithItem, str, float | None]],
    missing: Sequence[Location],
) -> None:
    """The policy leaves messages, each as (location, reason, due_at). Those that were `missing` are forgotten."""
    # Spelled without IN, which a statement that runs once for each row cannot hold.
    free = owned_by(work_id) | (unowned & (locations.c.state != LocationState.PENDING) & on_server)
    forget_missing(db, missing, free)
    changes = [
        _idle(
            LocationState.KEPT if row.file_id and not row.removed_at else LocationState.SKIPPED, reason, due
        )
        | ({"row": row.id, "since": row.since} if row.reason == reason else {"row": row.id})
        for row, reason, due in skipped
    ]
    _update_each(
        db,
        changes,
        free,
        locations.c.state != LocationState.SHORTCUT,
        locations.c.state != LocationState.RESTORED,
    )


def postpone(db: Connection, rows: Iterable[Location], error: str) -> None:
    """Their folder has failed, so those that no job holds are left for the next run."""
    state = case((in_state(LocationState.KEPT), LocationState.KEPT.value), else_=LocationState.SKIPPED.value)
    _update(db, rows, unowned, in_state(*CANDIDATES), state=state, reason=error, due_at=time.time())


def make_pending(
    db: Connection,
    rows: Sequence[Location],
    work_id: int,
    origin: Origin,
    cause: Cause | None,
    *,
    mark: bool,
    copy_only: bool,
) -> None:
    """A job takes messages. Without a cause each keeps its own, unless it is only copied for a legal hold."""
    free = owned_by(work_id) | (unowned & in_state(*TAKEABLE))
    _update(
        db,
        rows,
        free,
        state=LocationState.PENDING,
        since=case((locations.c.failures == 0, int(time.time())), else_=locations.c.since),
        work_id=work_id,
        origin=origin,
        due_at=None,
        marked=mark or locations.c.marked,
        cause=None if copy_only else cause or locations.c.cause,
    )


def cancel(db: Connection, rows: Sequence[LocationWithItem]) -> None:
    """Pending and failed messages become ordinary ones. Their marks stay on record for Operation Failed."""
    for state, stored in ((LocationState.KEPT, True), (LocationState.SKIPPED, False)):
        values = _idle(state, "its run was cancelled", 0) | {"marked": locations.c.marked, "cause": None}
        _update(db, (row for row in rows if bool(row.file_id) == stored), **values)


# Storing


def assign(db: Connection, rows: Iterable[Location], work_id: int) -> None:
    _update(db, rows, work_id=work_id)


def unassign(db: Connection, rows: Iterable[Location]) -> None:
    _update(db, rows, work_id=None)


def mark_spooled(db: Connection, work_id: int, spooled: Iterable[Spooled]) -> None:
    """The size and date are set anew: the server may not have known them, or the key is another message's now."""
    changes = [
        {
            "row": row.id,
            "item_id": item_id,
            "work_id": store_work_id,
            "saving": saving,
            "reason": export_error,
            "marked": row.marked or PENDING_MARK in entry.flags,
            "size": entry.size,
            "received": entry.received,
            "found_at": row.found_at or int(time.time()) if entry.received < EARLIEST else None,
        }
        for row, entry, item_id, store_work_id, saving, export_error in spooled
    ]
    _update_each(db, changes, owned_by(work_id))


def keep_stored(db: Connection, rows: Iterable[Location], reason: str, due_at: float | None = None) -> None:
    """Pending originals are stored, and stay on the server."""
    _update(db, rows, **_idle(LocationState.KEPT, reason, due_at), failures=0)


def keep_skipped(db: Connection, item_ids: Collection[str]) -> None:
    """These items are stored now, and their originals were skipped while they were on the way."""
    _update_where(db, of_items(item_ids), in_state(LocationState.SKIPPED), state=LocationState.KEPT)


def skip_removed(db: Connection, rows: Iterable[Location]) -> None:
    """Pending originals turn out to be those of removed items."""
    _update(db, rows, **_idle(LocationState.SKIPPED, REMOVED), failures=0)


def detach_removed(db: Connection, rows: Sequence[Location]) -> None:
    """Their items were removed. Taking them from their jobs ends any replacement that has no intent on record."""
    originals = _forget_owed(db, rows)
    for marked in (False, True):
        # The next pass clears a stray mark.
        values = _idle(LocationState.SKIPPED, REMOVED, 0 if marked else None)
        _update(db, [row for row in originals if row.marked == marked], **values, failures=0, token=None)


def detach_lost(db: Connection, rows: Sequence[Location]) -> None:
    """Their items' pack was lost. An original that is still there is archived again by the next run."""
    _update(db, _forget_owed(db, rows), **_idle(LocationState.SKIPPED, "its copy was lost", 0), token=None)


# Failures and retries


def fail(db: Connection, failures: Iterable[tuple[Location, str, float]]) -> None:
    """Each as (location, cause, seconds until its next try)."""
    now = time.time()
    changes = [
        {
            "row": row.id,
            "state": LocationState.FAILED,
            "reason": cause,
            "failures": row.failures + 1,
            "token": None,
            "due_at": now + delay,
            "since": row.since if row.failures else int(now),
        }
        for row, cause, delay in failures
    ]
    _update_each(db, changes)


def park(db: Connection, rows: Iterable[Location]) -> None:
    """Failed messages get no next try until a person asks for one."""
    _update(db, rows, due_at=None)


def unmark(db: Connection, rows: Iterable[Location], work_id: int) -> None:
    """Operation Failed has taken the pending marks off."""
    _update(db, rows, owned_by(work_id), work_id=None, marked=False)


def move_failed(
    db: Connection, rows: Sequence[Location], work_id: int, target: FolderRecord, keys: Mapping[str, str]
) -> None:
    """A journal's failures were moved. `keys` has the new key for each old one, where the server gave it."""
    _delete_scanned(db, target, keys.values())
    changes = [
        {"row": row.id, "folder_id": target.id, "key": keys[row.key]} for row in rows if row.key in keys
    ]
    _update_each(db, changes, owned_by(work_id))
    forget(db, [row for row in rows if row.key not in keys], owned_by(work_id))


def retry_now(db: Connection, *where: Condition) -> int:
    """A person ends the delay of failed items and owed shortcuts. Gives their number."""
    waiting = in_state(LocationState.FAILED, LocationState.OWED)
    return _update_where(db, waiting, *where, due_at=0, origin=Origin.RUN_NOW)


def retry_after_clock_change(db: Connection, beyond: float, now: float) -> None:
    """End the retry delays that reach beyond a time."""
    waiting = in_state(LocationState.FAILED, LocationState.OWED)
    _update_where(db, locations.c.due_at > beyond, waiting, due_at=now)


def reevaluate_after_clock_change(db: Connection, now: float, before: float) -> None:
    """Unread or flagged mail is due again from the moment that it was evaluated, which now lies ahead."""
    _update_where(db, locations.c.due_at > now, in_state(*CANDIDATES), locations.c.due_at < before, due_at=0)


def shift_found_at(db: Connection, gained: float, now: float) -> None:
    """A clock that has jumped ahead may have been slow before, so undated mail counts as found that much later."""
    later = locations.c.found_at + int(gained)
    _update_where(db, locations.c.found_at.is_not(None), found_at=case((later < now, later), else_=int(now)))


# Replacing and deleting originals


def keep_originals(
    db: Connection, work_id: int, kept: Iterable[tuple[LocationWithItem, str | None, float | None]]
) -> None:
    """The last check lets originals stay, each as (location, reason, due_at). No reason means it was restored."""
    changes = [
        {"row": row.id, "failures": 0, "token": None}
        | (
            _idle(LocationState.RESTORED)
            if reason is None
            else _idle(LocationState.SKIPPED if row.removed_at else LocationState.KEPT, reason, due_at)
        )
        for row, reason, due_at in kept
    ]
    _update_each(db, changes, owned_by(work_id))


def wait_for_backup(db: Connection, rows: Iterable[Location], work_id: int) -> None:
    """Their packs are not secured after all."""
    _update(db, rows, owned_by(work_id), state=LocationState.PENDING, work_id=None, token=None)


def begin_replacing(db: Connection, intents: Sequence[tuple[Location, str | None, list[str] | None]]) -> None:
    """Record intents, each as (location, its shortcut's token, the flags that nothing else will have)."""
    common = {"state": LocationState.REPLACING, "since": int(time.time()), "intent_after": newest(db)}
    _update(db, (row for row, _, _ in intents), **common, token=None, flags=None)
    own = [{"row": row.id, "token": token, "flags": flags} for row, token, flags in intents]
    _update_each(db, [one for one in own if one["token"] is not None or one["flags"] is not None])


def add_shortcuts(
    db: Connection, folder: FolderRecord, written: Iterable[Written], *, new_folder: bool = True
) -> None:
    """Without a key, the row only lets the next scan know the shortcut by its date and size."""
    _put(db, folder, [_written(one, LocationState.SHORTCUT) for one in written], new_folder=new_folder)


def keep_unreplaceable(db: Connection, rows: Iterable[Location], reason: str) -> None:
    """Give up intents for good: the originals stay."""
    _update(db, rows, **_idle(LocationState.KEPT, reason), token=None)


def finish_replacing(db: Connection, rows: Sequence[Location]) -> None:
    """Originals have gone. Their folder still counts by their shortcuts, so the index needs no update."""
    if rows:
        _update_where(db, among(rows), **_off(LocationState.GONE, RELEASED))


def finish_deleting(db: Connection, rows: Sequence[Location]) -> None:
    """Originals have gone. Their folder still counts by this state, so the index needs no update."""
    if rows:
        _update_where(db, among(rows), **_off(LocationState.DELETED, RELEASED))


def mark_deleted(db: Connection, rows: Sequence[Location]) -> None:
    """The policy has deleted old shortcuts."""
    _leave_server(db, rows, LocationState.DELETED)


def mark_released(db: Connection, rows: Sequence[Location], state: LocationState) -> None:
    """An interrupted job's originals are found to have gone, or the shortcuts that were owed for them are written."""
    _update(db, rows, **_off(state, RELEASED))


# Shortcuts that are owed to a full mailbox


def owe_shortcuts(db: Connection, owed: Iterable[tuple[Location, Collection[str]]]) -> None:
    """Each as (location, the flags that its shortcut is to have)."""
    _update_each(
        db, [{"row": row.id, "state": LocationState.OWED, "flags": sorted(flags)} for row, flags in owed]
    )


def mark_original_gone(db: Connection, owed: Iterable[Location]) -> None:
    _update(db, owed, key=None)


def wake_owed(db: Connection, mailbox_id: str) -> None:
    """There may be room now."""
    _update_where(db, in_state(LocationState.OWED), locations.c.mailbox_id == mailbox_id, due_at=0)


def begin_writing_owed(db: Connection, rows: Iterable[Location], new_tokens: Mapping[int, str]) -> None:
    """If another batch makes room from here on, it sets `due_at` again, and `postpone_owed` keeps that."""
    _update(db, rows, due_at=None, reason=BEING_WRITTEN)
    _update_each(db, [{"row": row, "token": token} for row, token in new_tokens.items()])


def postpone_owed(db: Connection, row: Location, error: str, delay: float) -> None:
    due_at = func.coalesce(locations.c.due_at, time.time() + delay)
    reason = f"its shortcut is owed: {error}"
    _update(db, [row], work_id=None, due_at=due_at, reason=reason, failures=row.failures + 1)


def suspend_owed(db: Connection, mailbox_id: str) -> None:
    """The name may be somebody else's now. As former locations they hold nothing up, and keep token and flags."""
    owed = find(db, in_state(LocationState.OWED), locations.c.mailbox_id == mailbox_id)
    _update(db, owed, **_idle(LocationState.GONE, SUSPENDED), key=None)


def resume_owed(db: Connection, mailbox_id: str) -> None:
    """The archive has a mailbox again. Items that were removed, lost or restored meanwhile get no shortcut."""
    stored = exists().where(
        items.c.id == locations.c.item_id, items.c.file_id.is_not(None), items.c.removed_at.is_(None)
    )
    suspended = in_state(LocationState.GONE) & (locations.c.reason == SUSPENDED)
    wanted = suspended & stored & (locations.c.token != RESTORED_HERE)
    wanted &= locations.c.mailbox_id == mailbox_id
    touch(db, db.scalars(select(locations.c.item_id).where(wanted)).all())
    _update_where(db, wanted, state=LocationState.OWED, due_at=0)


# Restoring


def take_over_intents(db: Connection, item_ids: Collection[str], work_id: int) -> None:
    _update_where(db, of_items(item_ids), is_intent, work_id=work_id)


def withdraw_intents(db: Connection, work_id: int) -> None:
    """Those of a job's originals that are still there are merely pending again."""
    _update_where(
        db, owned_by(work_id), on_server, state=LocationState.PENDING, work_id=None, token=None, flags=None
    )


def return_intents(db: Connection, work_id: int) -> None:
    """What a restore took over and did not finish is left to the retries."""
    _update_where(db, owned_by(work_id), work_id=None, due_at=func.coalesce(locations.c.due_at, 0))


def add_restored(db: Connection, folder: FolderRecord, written: Iterable[Written]) -> None:
    _put(db, folder, [_written(one, LocationState.RESTORED) for one in written])


def unmark_released(db: Connection, item_ids: Collection[str]) -> None:
    """Their originals are back, and take up room on the server again."""
    _update_where(db, of_items(item_ids), locations.c.reason == RELEASED, reason=None)


def mark_restored(db: Connection, rows: Iterable[Location]) -> None:
    _update(db, rows, unowned, **_idle(LocationState.RESTORED), cause=None)


# Replaying the ledger, and rebuilding


def add_former(
    db: Connection,
    folder: FolderRecord,
    item_ids: Sequence[str],
    state: LocationState = LocationState.GONE,
    own: Sequence[dict[str, Any]] = (),
) -> None:
    """Note that items were in a folder, when the vault says so and the server has not been seen.

    `own` has for each its `received`, `found_at` and `flags` there: copies of one message differ in these.
    """
    for some in batched(list(zip(item_ids, own or [{}] * len(item_ids), strict=True))):
        query = select(items).where(items.c.id.in_([item_id for item_id, _ in some]))
        found = {row.id: {"size": row.size, "received": row.received} for row in db.execute(query)}
        values = {"key": None, "state": state, "flags": None, "found_at": None, "reason": None}
        _put(db, folder, [values | {"item_id": one} | found[one] | its for one, its in some if one in found])


def released_among(db: Connection, item_ids: Collection[str]) -> set[str]:
    return set(
        db.scalars(select(locations.c.item_id).where(of_items(item_ids), locations.c.reason == RELEASED))
    )


def replay_restore(db: Connection, item_ids: Collection[str], *, everything: bool) -> None:
    """What the restore put back no longer counts as deleted, and is expected where each item was last."""
    unmark_released(db, item_ids)
    put_back = in_state(*OFF_THE_SERVER) if everything else in_state(LocationState.DELETED)
    if _update_where(db, of_items(item_ids), put_back, state=LocationState.GONE):
        touch(db, item_ids)
    last = select(func.max(locations.c.id)).where(of_items(item_ids)).group_by(locations.c.item_id)
    _update_where(db, locations.c.id.in_(last), in_state(LocationState.GONE), token=RESTORED_HERE)


def stop_expecting_restored(db: Connection, *where: Condition) -> None:
    """Restored originals have been seen, here or elsewhere."""
    _update_where(db, *where, locations.c.token == RESTORED_HERE, token=None)


def copy_from_old_catalog(db: Connection, rows: Sequence[tuple[Location, int, int | None]]) -> None:
    """Each as (location, its new folder_id, its new work_id)."""
    names = [column.name for column in locations.c if column.name != "id"]
    copied = [
        {name: getattr(row, name) for name in names} | {"folder_id": folder_id, "work_id": work_id}
        for row, folder_id, work_id in rows
    ]
    if copied:
        db.execute(insert_new(locations), copied)
        restored = [row.item_id for row, _, _ in rows if row.state == LocationState.RESTORED]
        stop_expecting_restored(db, of_items(restored))


def renumber_intents(db: Connection) -> None:
    """After a rebuild has given all locations new ids."""
    _update_where(db, is_intent, intent_after=newest(db))


def _insert(db: Connection, statement: Insert, rows: Sequence[dict[str, Any]]) -> None:
    """With RETURNING, SQLAlchemy puts many rows into one statement. The triggers then cost a third."""
    db.execute(statement.returning(locations.c.id), rows).all()


def _update(db: Connection, rows: Iterable[Location], *only_if: Condition, **values: Any) -> None:
    if some := ids(rows):
        touch_at(db, some if values.keys() & {"item_id", "key"} else ())
        _update_where(db, one_of(locations.c.id, some), *only_if, **values)
        touch_at(db, some if values.get("item_id") else ())


def _update_where(db: Connection, *where: Condition, **values: Any) -> int:
    return db.execute(locations.update().where(*where).values(values)).rowcount


def _update_each(db: Connection, changes: Sequence[dict[str, Any]], *only_if: Condition) -> None:
    """Give each location its own values. Each dict has the same keys, and names its location as `row`."""
    if not changes:
        return
    if db.dialect.name == "sqlite":
        db.execute(locations.update().where(locations.c.id == bindparam("row"), *only_if), changes)
    else:
        names = [name for name in changes[0] if name != "row"]
        rows = [[each[name] for name in ("row", *names)] for each in changes]
        new = as_rows([locations.c[name] for name in ("id", *names)], rows).subquery().c
        theirs = locations.update().where(locations.c.id == new.id, *only_if)
        db.execute(theirs.values({name: new[name] for name in names}))
    if changes[0].keys() & {"item_id", "folder_id"}:
        touch_at(db, (each["row"] for each in changes))


def _idle(state: LocationState, reason: str | None = None, due_at: float | None = None) -> dict[str, Any]:
    """The values for a location that no job holds any longer."""
    since = int(time.time())
    return {
        "state": state,
        "since": since,
        "reason": reason,
        "due_at": due_at,
        "work_id": None,
        "marked": False,
    }


def _off(state: LocationState, reason: str | None = None) -> dict[str, Any]:
    """What was deleted keeps its flags for a restore."""
    flags = {} if state == LocationState.DELETED else {"flags": None}
    return _idle(state, reason) | {"key": None, "token": None} | flags


def _leave_server(
    db: Connection, rows: Sequence[Location], state: LocationState, *only_if: Condition
) -> None:
    if rows:
        db.execute(locations.delete().where(among(rows), locations.c.item_id.is_(None), *only_if))
    _update(db, rows, *only_if, **_off(state))


def _forget_owed(db: Connection, rows: Sequence[Location]) -> list[Location]:
    """No shortcut can be written for an item that the vault lacks. Gives the originals among the rest."""
    forget(db, [row for row in rows if row.state == LocationState.OWED and not row.key])
    return [row for row in rows if row.key and row.state != LocationState.SHORTCUT]


def _written(one: Written, state: LocationState) -> dict[str, Any]:
    since = int(time.time()) if one.since is None else one.since
    return one._asdict() | {"state": state if one.key else LocationState.GONE, "since": since}


def _delete_scanned(db: Connection, folder: FolderRecord, keys: Iterable[str]) -> None:
    """A scan may have found what evqueues wrote before that was on record."""
    db.execute(locations.delete().where(locations.c.folder_id == folder.id, locations.c.key.in_(keys)))


def _put(
    db: Connection, folder: FolderRecord, rows: Sequence[dict[str, Any]], *, new_folder: bool = True
) -> None:
    if rows:
        _delete_scanned(db, folder, [values["key"] for values in rows if values["key"]])
        common = {"mailbox_id": folder.mailbox_id, "folder_id": folder.id, "since": int(time.time())}
        _insert(db, locations.insert(), [common | values for values in rows])
        touch(db, (values["item_id"] for values in rows if new_folder))
