"""Writing the catalog's copy of the audit trail."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, literal, select

from evqueues.catalog import events, texts
from evqueues.catalog.arrays import each_of
from evqueues.catalog.database import batched, insert_new
from evqueues.catalog.events import Audited
from evqueues.catalog.tables import listed_items, trail, trail_items


def storable(text: str) -> str:
    """A command's arguments may hold bytes that are no text."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def note(db: Connection, who: str, action: str, /, **detail: Any) -> None:
    """Record an action with the transaction that does it. The storage worker seals it.

    The action is one of compliance/actions.py. The detail is JSON, and has nothing out of a message. Entries are found
    by its `items`, `list_id` and `case_id`.
    """
    detail = texts.map_texts(detail, storable)
    event = events.with_texts(db, Audited(storable(who), action, detail))
    enter(db, event, events.record(db, event))


def entry_of(event: events.Event | None) -> Audited | None:
    """The entry that a ledger event makes, as the `trail` table has it."""
    detail: dict[str, Any]
    match event:
        case Audited(action="restored") if "done" not in event.detail:
            # Release 0.1.0 recorded the request under this name.
            who, action, detail = event.who, "restore_requested", dict(event.detail)
        case Audited():
            who, action, detail = event.who, event.action, dict(event.detail)
        case events.PackGivenUp() if event.items:
            who, action, detail = event.who, "lost", {"file": event.name, "items": event.items}
        case events.SegmentsLost():
            who, action, detail = event.who, "lost", {"segments": event.segments}
        case events.Held():
            named = list(dict.fromkeys(map(_label, event.mailboxes)))
            detail = {"case": event.case, "mailboxes": named, "query": event.query, "reason": event.reason}
            who, action = event.who, "held"
        case events.HoldsReleased():
            who, action, detail = event.who, "released", {"case": event.case, "reason": event.reason}
        case events.Removed():
            why = {"category" if event.action == "expired" else "reason": event.reason}
            detail = {"mailbox": _label(event.mailbox), **why, "items": list(event.items)}
            who, action = event.who, event.action
        case _:
            return None
    if isinstance(event, events.Held | events.HoldsReleased) and event.case_id:
        detail |= {**(event.way_in or {}), "case_id": event.case_id}
    return Audited(who, action, texts.as_refs(detail))


def _label(mailbox: events.NamedMailbox) -> str:
    return f"{mailbox['server']}/{mailbox['name']}"


def enter(db: Connection, event: events.Event, at: float) -> None:
    if (entry := entry_of(event)) is None:
        return
    keys = {name: entry.detail.get(name) for name in ("list_id", "case_id")}
    row = trail.insert().values(at=at, who=entry.who, action=entry.action, detail=entry.detail, **keys)
    trail_id = db.scalar(row.returning(trail.c.id))
    if named := [one for one in entry.detail.get("items") or () if isinstance(one, str)]:
        rows = each_of(db, named).add_columns(literal(trail_id))
        db.execute(insert_new(trail_items).from_select(["item_id", "trail_id"], rows))


def enter_listed(db: Connection, event: events.Listed) -> None:
    if event.items:
        rows = [{"item_id": one} for one in event.items]
        db.execute(insert_new(listed_items).values(list_id=event.list_id), rows)


def note_segment(db: Connection, number: int, times: Collection[float]) -> None:
    for some in batched(list(times)):
        db.execute(
            trail.update().where(trail.c.at.in_(some), trail.c.segment.is_(None)).values(segment=number)
        )


def note_restore(db: Connection, restored: Sequence[str], errors: Mapping[str, str]) -> None:
    """Record what became of a restore, in the name of whoever last asked for it."""
    # The action is an expression, so that the requests are found by their items and not by its index.
    asked = select(trail.c.who, trail.c.at).where(trail.c.action + "" == "restore_requested")
    named = asked.add_columns(trail_items.c.item_id).join(trail_items, trail_items.c.trail_id == trail.c.id)
    listed = asked.add_columns(listed_items.c.item_id).join(
        listed_items, listed_items.c.list_id == trail.c.list_id
    )
    for some in batched([*restored, *errors], 1000):
        requests = [
            *db.execute(named.where(trail_items.c.item_id.in_(some))),
            *db.execute(listed.where(listed_items.c.item_id.in_(some))),
        ]
        askers = {row.item_id: row.who for row in sorted(requests, key=lambda row: row.at)}
        outcomes = defaultdict(list)
        for item_id in some:
            outcomes[askers.get(item_id, "a worker"), errors.get(item_id)].append(item_id)
        for (who, error), ids in outcomes.items():
            if error:
                note(db, who, "restore_failed", error=error, items=ids)
            else:
                note(db, who, "restored", done=len(ids), items=ids)
