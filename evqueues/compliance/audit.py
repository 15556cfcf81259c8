"""The audit trail: who searched, read, exported, restored, held or removed what. See docs/audit.md."""

import os
import pwd
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypedDict

from sqlalchemy import CompoundSelect, Connection, select, tuple_, union_all

from evqueues.archive.apply import record_and_apply
from evqueues.archive.handle import Archive
from evqueues.archive.ledger import seal
from evqueues.catalog import tables, texts, trail
from evqueues.catalog.database import batched
from evqueues.catalog.events import Listed
from evqueues.catalog.trail import storable as storable
from evqueues.formatting import timestamp
from evqueues.model import VaultError
from evqueues.units import MINUTE

_ITEMS_IN_AN_EVENT = 2000
_BATCH = 500
_UNTOLD = ("list_id", "case_id", "rules")
"""Details that are there to find or compare entries by."""

Key = tuple[float, int]
"""An entry's time and id, which give its place in the trail."""


class Entry(TypedDict):
    at: str | None
    who: str
    action: str
    detail: dict[str, Any]
    summary: str
    """The detail in words, with mailboxes by name."""


@dataclass(frozen=True)
class About:
    """One message."""

    item_ids: Sequence[str]
    hold_times: Sequence[float]
    """When the holds that cover it were placed and released."""


def operator() -> str:
    """Who runs this command: the system account and host, and the person behind sudo if there is one."""
    try:
        account = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        account = f"uid {os.getuid()}"
    who, behind = f"{account}@{socket.gethostname()}", os.environ.get("SUDO_USER")
    return storable(f"{who} (sudo by {behind})" if behind and behind != account else who)


def note(archive: Archive, who: str, action: str, /, **detail: Any) -> None:
    """Record an action as `trail.note` does, and seal it, since a command may run with no worker there to do so."""
    note_soon(archive, who, action, **detail)
    with suppress(VaultError, OSError):  # It waits in the catalog, and `status` tells of the vault's trouble.
        seal(archive)


def note_soon(archive: Archive, who: str, action: str, /, **detail: Any) -> None:
    """Record an action for the storage worker to seal, so that a busy web app writes no file for each page."""
    with archive.catalog.write() as db:
        trail.note(db, who, action, **detail)


def note_once(archive: Archive, who: str, action: str, /, **detail: Any) -> None:
    """As `note_soon`, but the same again within a minute is one entry: a page fetches its body separately."""
    if detail not in recent_details(archive, who, action, MINUTE):
        note_soon(archive, who, action, **detail)


def recent_details(archive: Archive, who: str, action: str, seconds: float) -> list[dict[str, Any]]:
    entry = tables.trail.c
    theirs = (entry.action == action) & (entry.at > time.time() - seconds) & (entry.who == storable(who))
    with archive.catalog.read() as db:
        return list(texts.resolve(db, list(db.scalars(select(entry.detail).where(theirs)))))


def list_items(archive: Archive, list_id: str, item_ids: Iterable[str]) -> None:
    """Put the entries that have this `list_id` in these items' trails. Calls add up, and twice does no harm."""
    rest = iter(item_ids)
    while some := list(islice(rest, _ITEMS_IN_AN_EVENT)):
        with archive.catalog.write() as db:
            record_and_apply(db, Listed(list_id, some))


def keyed_entries(
    archive: Archive,
    *,
    who: str | None = None,
    actions: Sequence[str] | None = None,
    about: About | None = None,
    case_id: str | None = None,
    since: float | None = None,
    until: float | None = None,
    before: Key | None = None,
    limit: int | None = None,
) -> Iterator[tuple[Key, Entry]]:
    """The trail, newest first, in flat memory. `who` is any part of the name."""
    entry = tables.trail.c
    query = select(tables.trail).order_by(entry.at.desc(), entry.id.desc())
    if who:
        query = query.where(entry.who.icontains(storable(who), autoescape=True))
    if case_id:
        query = query.where(entry.case_id == storable(case_id))
    if since is not None:
        query = query.where(entry.at >= since)
    if until is not None:
        query = query.where(entry.at < until)
    if about:
        query = query.where(entry.id.in_(_ids_about(about)))
    if actions:
        # As an expression, so that a message's few entries are not looked for among all of one action.
        query = query.where((entry.action + "" if about else entry.action).in_(actions))
    left = sys.maxsize if limit is None else limit
    while left:
        # A read for each batch, since a slow download must not keep a snapshot open.
        with archive.catalog.read() as db:
            older = query.where(tuple_(entry.at, entry.id) < before) if before else query
            rows = db.execute(older.limit(min(left, _BATCH))).all()
            details = texts.resolve(db, [row.detail for row in rows])
            names = _mailbox_names(db, details)
        for row, detail in zip(rows, details, strict=True):
            before = row.at, row.id
            summary = _summary(detail, names)
            yield (
                before,
                Entry(at=timestamp(row.at), who=row.who, action=row.action, detail=detail, summary=summary),
            )
        left = left - len(rows) if len(rows) == _BATCH else 0


def _ids_about(about: About) -> CompoundSelect[Any]:
    other, named, listed = tables.trail.alias().c, tables.trail_items.c, tables.listed_items.c
    lists = select(listed.list_id).where(listed.item_id.in_(about.item_ids))
    return union_all(
        select(named.trail_id).where(named.item_id.in_(about.item_ids)),
        select(other.id).where(other.list_id.in_(lists)),
        select(other.id).where(other.action.in_(("held", "released")), other.at.in_(about.hold_times)),
    )


def _mailbox_names(db: Connection, details: list[dict[str, Any]]) -> dict[str, str]:
    named = [value for detail in details for key, value in detail.items() if key.startswith("mailbox")]
    ids = sorted({one for one in texts.leaves(named) if one.isalnum()})
    query = select(*tables.mailboxes.c["id", "server", "name"])
    rows = (row for some in batched(ids) for row in db.execute(query.where(tables.mailboxes.c.id.in_(some))))
    return {row.id: f"{row.server}/{row.name}" for row in rows}


def _summary(detail: dict[str, Any], mailbox_names: dict[str, str]) -> str:
    """The detail on one line. Of a long list of items it gives the first few, by their short ids."""

    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return f"({_summary(value, mailbox_names)})"
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        if isinstance(value, bool):
            return "yes" if value else "no"
        return mailbox_names.get(value, str(value))

    told = {
        key: value for key, value in detail.items() if key not in _UNTOLD and value not in (None, [], "", {})
    }
    if isinstance(ids := told.get("items"), list):
        told["items"] = ", ".join(one[:8] for one in ids[:3]) + (
            f" and {len(ids) - 3:,} more" if ids[3:] else ""
        )
    return "; ".join(f"{key.replace('_', ' ')}: {shown(value)}" for key, value in told.items())
