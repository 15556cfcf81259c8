"""How the restore of somebody's own messages stands, in words for them."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select

from evqueues.archive.handle import Archive
from evqueues.catalog import mailboxes
from evqueues.catalog.database import Row
from evqueues.catalog.tables import LocationState, folders, items, locations, work
from evqueues.mime.parts import parse
from evqueues.mime.view import view_of
from evqueues.model import DELETED, EvqueuesError, VaultError
from evqueues.queues import TaskName
from evqueues.servers.passwords import open_impatiently
from evqueues.services.access import readable, require_own
from evqueues.services.actor import Actor
from evqueues.services.requests import restore_failures
from evqueues.units import MINUTE

log = logging.getLogger(__name__)

_PATIENCE = 3
"""Seconds for the mail server, which must not keep anybody from reading the archive."""

_ARCHIVED = {LocationState.SHORTCUT, LocationState.OWED, LocationState.DELETED}
_DOWNLOAD = "Download it, and open the file in your mail program."
_ADVICE = {
    r"disk seems to be full|no space left|disk space": (
        "The mail server has run out of disk space. Tell your administrator, and restore it again later."
    ),
    r"too.?(big|large)|larger than|no message over|SizeExceeded": (
        f"It is larger than your mail server accepts. {_DOWNLOAD}"
    ),
    r"over.?quota|quota.*exceeded|exceeded.*quota|disk quota|HTTP 507": (
        "Your mailbox is full. Delete some mail and empty the trash, then restore it again."
    ),
    r"NOPERM|permission denied|access.?denied|read-only": (
        "The mail server does not allow adding to its folder. "
        "Move its shortcut to another folder and restore it again, or ask your administrator."
    ),
    r"gives its bytes": f"Your mail server cannot store this message as it is. {_DOWNLOAD}",
    r"did not give back": f"The mail server changed the message while storing it. {_DOWNLOAD}",
    r"^its mailbox has gone": "Your mailbox was moved or replaced meanwhile. Restore it again.",
    r"^the server refused": (
        "The mail server refused it. Try again later, and tell your administrator if it fails again."
    ),
}
"""By the recorded cause, which quotes the server. The first that matches counts."""
_UNREADABLE = "The archive's copy or the folder in your mailbox could not be read. Tell your administrator."


RestoreState = Literal[
    "archived", "in place", "queued", "delayed", "failed", "back", "restored", "trash", "left"
]


@dataclass(frozen=True)
class Progress:
    item_id: str
    state: RestoreState
    """After a restore it is "back" if the server shows it now, "left" if not, and "restored" if that is unknown."""
    folders: Sequence[str] = ()
    restored_at: float | None = None
    from_mime: bool = False
    """Whether it came back without what only Exchange keeps."""
    advice: str | None = None
    """What went wrong, and what to do."""
    cause: str | None = None
    """In the server's words, which may name hosts and files. For administrators only."""

    @property
    def done(self) -> bool:
        return self.state in ("back", "restored", "trash")

    @property
    def under_way(self) -> bool:
        return self.state in ("queued", "delayed")


def own_ids(archive: Archive, actor: Actor, item_ids: Sequence[str]) -> list[str]:
    """Those of these items that the actor can restore, in their order."""
    archive.require_vault()
    with archive.catalog.read() as db:
        found = readable(db, archive.config, actor, item_ids)
    return [one for one in item_ids if one in found and found[one].item.mailbox_id in actor.own]


def progress_of(archive: Archive, actor: Actor, item_ids: Sequence[str]) -> list[Progress]:
    """Raises for an item that is not their own."""
    return _progress(archive, actor, [require_own(archive, actor, one).id for one in dict.fromkeys(item_ids)])


def progress_of_own(archive: Archive, actor: Actor, item_ids: Sequence[str]) -> list[Progress]:
    """Other people's items are left out."""
    return _progress(archive, actor, own_ids(archive, actor, item_ids))


def subject(archive: Archive, actor: Actor, item_id: str) -> str:
    try:
        return view_of(parse(archive.read(require_own(archive, actor, item_id).id)[1])).subject
    except VaultError:
        return "(cannot be read)"


def advice(cause: str) -> str:
    found = (text for pattern, text in _ADVICE.items() if re.search(pattern, cause, re.IGNORECASE))
    return next(found, _UNREADABLE)


def _progress(archive: Archive, actor: Actor, ids: list[str]) -> list[Progress]:
    # The work first: once it has gone, the item's row has its outcome.
    causes, rows = restore_failures(archive, ids), archive.catalog.rows
    jobs = rows(select(work).where(work.c.message == TaskName.RESTORE_ITEM, work.c.mailbox_id.in_(actor.own)))
    found = {item.id: item for item in rows(select(items).where(items.c.id.in_(ids)))}
    named = select(locations, folders.c.name.label("folder"), folders.c.use).join_from(locations, folders)
    located = rows(named.where(locations.c.item_id.in_(ids)))
    restored = [row for row in located if row.state == LocationState.RESTORED and row.key]
    # Not while a page polls, which would log in to the mail server every few seconds.
    present = {} if any(not found[one].restore_error for one in causes) else _ask_server(archive, restored)

    def of(item: Row) -> Progress:
        cause = causes.get(item.id) if actor.administrator else None
        theirs = [row for row in located if row.item_id == item.id]
        if item.restore_error:
            return Progress(item.id, "failed", advice=advice(item.restore_error), cause=cause)
        if item.id in causes and (its_jobs := [job for job in jobs if job.mailbox_id == item.mailbox_id]):
            if any(map(_is_delayed, its_jobs)):
                return Progress(item.id, "delayed", cause=cause)
            return Progress(item.id, "queued")
        return _settled(item, theirs, present)

    return [of(found[item_id]) for item_id in ids]


def _is_delayed(job: Row) -> bool:
    held_up = job.waits_for not in (None, job.lock) or time.time() - job.asked_at > MINUTE
    return bool(job.error or (held_up and not job.lease_until))


def _settled(item: Row, located: Sequence[Row], present: dict[int, bool]) -> Progress:
    standing = [row for row in located if row.key and present.get(row.id, True)]
    if any(row.state in _ARCHIVED for row in located):
        return Progress(item.id, "archived")
    if standing and all(row.use == "trash" for row in standing):
        return Progress(item.id, "trash", _folders(standing))
    if restored := [row for row in standing if row.state == LocationState.RESTORED and row.use != "trash"]:
        state: Literal["back", "restored"] = "back" if restored[0].id in present else "restored"
        return Progress(item.id, state, _folders(restored), item.restored_at, bool(item.restore_note))
    if standing:
        return Progress(item.id, "in place", _folders(standing))
    return Progress(item.id, "left" if item.restored_at else "archived", restored_at=item.restored_at)


def _folders(located: Sequence[Row]) -> list[str]:
    return sorted({row.folder for row in located})


def _ask_server(archive: Archive, located: Sequence[Row]) -> dict[int, bool]:
    """Whether each location still has its message, where the server tells. The last scan may be a day old."""
    present: dict[int, bool] = {}
    by_mailbox: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in located:
        by_mailbox[row.mailbox_id][row.folder].append(row)
    for mailbox_id, by_folder in by_mailbox.items():
        with archive.catalog.read() as db:
            mailbox = mailboxes.by_id(db, mailbox_id)
        try:
            server = archive.config.server(mailbox.server)
            with closing(open_impatiently(mailbox.server, server, mailbox.name, _PATIENCE)) as session:
                for folder, some in by_folder.items():
                    there = session.describe(folder, [row.key for row in some])
                    kept = {key for key, entry in there.items() if DELETED not in entry.flags}
                    present |= {row.id: row.key in kept for row in some}
        except EvqueuesError as error:
            log.warning("restored mail could not be looked for: %s", error)
    return present
