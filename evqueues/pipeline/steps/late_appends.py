"""Shortcuts and restored originals that a slow server appended after evqueues had given up and written others."""

import time
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from evqueues.catalog import locations, tables
from evqueues.catalog.database import insert_new
from evqueues.catalog.records import FolderRecord, Location
from evqueues.catalog.tables import LocationState, abandoned_tokens
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.pipeline.steps.failing_folders import isolate_folder_failure
from evqueues.pipeline.steps.shortcuts import remove_shortcuts
from evqueues.units import DAY

_SHORTCUTS_REMEMBERED = 30 * DAY
_RESTORES_REMEMBERED = 7 * DAY
_RESTORE = "restore:"


def abandon_shortcuts(db: Connection, intents: Sequence[Location]) -> None:
    """Note that no shortcut with these intents' tokens is wanted, whenever it turns up."""
    if rows := [{"token": row.token, "item_id": row.item_id} for row in intents if row.token]:
        now = time.time()
        db.execute(abandoned_tokens.delete().where(abandoned_tokens.c.at < now - _SHORTCUTS_REMEMBERED))
        db.execute(insert_new(abandoned_tokens).values(at=now), rows)


def remove_late_shortcuts(context: MailboxContext) -> None:
    """One stays if it is all that the mailbox has of its message."""
    tokens, other = select(abandoned_tokens.c.token), tables.locations.alias()
    wanted = exists().where(
        other.c.item_id == tables.locations.c.item_id,
        other.c.key.is_not(None),
        (other.c.state != LocationState.SHORTCUT) | other.c.token.not_in(tokens),
    )
    theirs = locations.of_items(select(abandoned_tokens.c.item_id)) & tables.locations.c.token.in_(tokens)
    if context.catalog.scalar(tokens.limit(1)):
        late = context.locations(
            theirs,
            context.here,
            locations.in_state(LocationState.SHORTCUT),
            locations.unowned,
            wanted,
        )
        for folder, batch in context.batches(late):
            with isolate_folder_failure(context, folder, batch):
                remove_shortcuts(context, batch)


def abandon_restore(context: MailboxContext, folder: FolderRecord, item_ids: Sequence[str]) -> None:
    """An original carries no token, so this notes how many copies of each the folder is to have at most."""
    rows = context.locations(tables.locations.c.folder_id == folder.id, locations.of_items(item_ids))
    copies = Counter(row.item_id for row in rows if row.state != LocationState.GONE)
    tokens = [
        {"token": f"{_RESTORE}{one}:{folder.id}:{copies[one] or 1}", "item_id": one} for one in set(item_ids)
    ]
    with context.job.write() as db:
        db.execute(
            abandoned_tokens.delete().where(abandoned_tokens.c.token.in_([t["token"] for t in tokens]))
        )
        db.execute(insert_new(abandoned_tokens).values(at=time.time()), tokens)


def remove_late_restores(context: MailboxContext) -> None:
    """A surplus copy goes only if one with its bytes, date and flags stays beside it."""
    recent = abandoned_tokens.c.token.startswith(_RESTORE) & (
        abandoned_tokens.c.at > time.time() - _RESTORES_REMEMBERED
    )
    most: dict[tuple[str, int], int] = {}
    for row in context.catalog.rows(select(abandoned_tokens).where(recent)):
        folder_id, copies = map(int, row.token.split(":")[-2:])
        most[row.item_id, folder_id] = max(copies, most.get((row.item_id, folder_id), 0))
    if not most or context.session.cannot_remove():
        return
    theirs = locations.of_items(select(abandoned_tokens.c.item_id).where(recent))
    restored = context.locations(
        theirs, context.here, locations.in_state(LocationState.RESTORED), locations.unowned
    )
    for pair, count in Counter((row.item_id, row.folder_id) for row in restored).items():
        if count > most.get(pair, count):
            for folder, batch in context.batches(r for r in restored if (r.item_id, r.folder_id) == pair):
                with isolate_folder_failure(context, folder, batch):
                    _remove_surplus(context, folder, batch, most[pair])


def _remove_surplus(
    context: MailboxContext, folder: FolderRecord, rows: Sequence[Location], most: int
) -> None:
    mails = context.session.fetch(folder.name, [row.key for row in rows]).mails
    seen, doubles = set(), []
    for row in rows:
        if mail := mails.get(row.key):
            looks = (mail.fingerprint or mail.raw, mail.entry.received, mail.entry.flags)
            if looks in seen:
                doubles.append(row)
            seen.add(looks)
    if surplus := doubles[: max(0, len(mails) - most)]:
        context.session.remove(folder.name, [row.key for row in surplus])
        with context.job.write() as db:
            locations.forget(db, surplus, locations.unowned)
