"""Restoring into another mailbox. The copies are new mail there, and the archive does not change."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select

from evqueues.catalog import item_states, tables
from evqueues.catalog.items import describe_items, item_query
from evqueues.catalog.records import LocationWithItem
from evqueues.catalog.tables import LocationState, folders, is_folder, items
from evqueues.mime.journal_report import original_of
from evqueues.mime.parts import read_headers
from evqueues.model import DELETED, PENDING_MARK, VaultError
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.servers.names import INBOX, folder_name
from evqueues.servers.protocol import Appended, ConvertingSession, Fetched, NewMail, Session
from evqueues.servers.putting_back import put_back


@dataclass(frozen=True, slots=True)
class Failures:
    """The cause for each item that was not restored."""

    final: dict[str, str] = field(default_factory=dict)
    passing: dict[str, str] = field(default_factory=dict)
    """The server failed, and may not at another try."""

    def __contains__(self, item_id: str) -> bool:
        return item_id in self.final or item_id in self.passing


def read_back(session: Session, folder: str, outcomes: Iterable[Appended]) -> Fetched:
    """What was appended and cannot be read is taken out again, or each try would leave one more copy."""
    fetched = session.fetch(folder, [outcome.key for outcome in outcomes if outcome.key])
    if fetched.errors and not session.cannot_remove():
        session.remove(folder, list(fetched.errors))
    errors = {key: f"it cannot be read back: {cause}" for key, cause in fetched.errors.items()}
    return Fetched(fetched.mails, errors)


def with_server_line_ends(session: Session, raw: bytes) -> bytes:
    """Mail from a file or a Maildir may have Unix line ends, where IMAP knows only CRLF."""
    return raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") if session.cannot_restore(raw) else raw


def copy_items(context: MailboxContext, ids: Sequence[str], under: str) -> Failures:
    """Append what the mailbox lacks, by a scan that was just made."""
    failures = Failures()
    wanted: dict[str, dict[str, NewMail]] = defaultdict(dict)
    with context.catalog.read() as db:
        described = describe_items(
            db, db.execute(item_query(context.config).where(items.c.id.in_(ids))).all()
        )
    by_id = {facts["id"]: facts for facts in described}
    for item_id in ids:
        try:
            mail, journaled = _mail(context, item_id)
        except VaultError as error:
            failures.final[item_id] = str(error)
            continue
        if not mail.export and (reason := context.session.cannot_restore(mail.raw)):
            failures.final[item_id] = f"{reason}; `evqueues show --raw` gives its bytes"
            continue
        for name in (None if journaled else by_id[item_id]["folders"]) or [INBOX]:
            wanted[folder_name(under, name)][item_id] = mail
    for folder, mails in wanted.items():
        _copy_into(context, folder, mails, failures)
    return failures


def _mail(context: MailboxContext, item_id: str) -> tuple[NewMail, bool]:
    """Of journal mail it is the message inside the report."""
    stored, raw = context.archive.read(item_id)
    journaled = stored.mailbox.journal
    stream = None if journaled else context.archive.read_export(item_id, "", context.kind)
    raw = original_of(raw) if journaled else raw
    flags = frozenset(stored.flags) - {PENDING_MARK, DELETED}
    return NewMail(
        raw if stream else with_server_line_ends(context.session, raw), stored.received, flags, stream
    ), journaled


def _likeness(session: Session, raw: bytes) -> bytes:
    """A converting server gives other bytes than it was given, so there these headers must do."""
    headers = read_headers(raw)
    if isinstance(session, ConvertingSession) and headers.get("message-id"):
        return headers.get("message-id")
    return hashlib.sha256(raw).digest()


def _copy_into(context: MailboxContext, folder: str, mails: dict[str, NewMail], failures: Failures) -> None:
    session = context.session
    there = _already_there(context, folder, {mail.received for mail in mails.values()})
    owed: dict[tuple[bytes, int], list[str]] = defaultdict(list)
    for item_id, mail in mails.items():
        if (mark := (_likeness(session, mail.raw), _date(mail.received))) not in there:
            owed[mark].append(item_id)
    results = put_back(session, folder, [mails[ids[0]] for ids in owed.values()]) if owed else []
    outcomes = [result.outcome for result in results]
    for ids, result in zip(owed.values(), results, strict=True):
        if result.from_mime:
            with context.job.write() as db:
                item_states.set_restore_note(db, ids, result.from_mime)
    back = read_back(session, folder, outcomes)
    for ids, outcome in zip(owed.values(), outcomes, strict=True):
        came = back.mails.get(outcome.key or "")
        if outcome.error:
            failures.final.update(dict.fromkeys(ids, f"the server refused it: {outcome.error}"))
        elif outcome.key in back.errors:
            failures.passing.update(dict.fromkeys(ids, back.errors[outcome.key]))
        elif outcome.key and not (came and (came.fingerprint or came.raw == mails[ids[0]].raw)):
            failures.final.update(dict.fromkeys(ids, "the server did not give back what was put in"))


def _date(received: int) -> int:
    """A server may move an impossible date to the nearest that it can keep."""
    return max(received, 0)


def _already_there(context: MailboxContext, folder: str, dates: set[int]) -> set[tuple[bytes, int]]:
    """The folder's messages of these dates, with those that its own archive has taken since."""
    named = select(folders.c.id).where(is_folder(context.mailbox.id, folder))
    dated = tables.locations.c.received.in_(dates | set(map(_date, dates)))
    rows: Sequence[LocationWithItem] = context.locations(
        context.here,
        dated,
        tables.locations.c.folder_id == named.scalar_subquery(),
        tables.locations.c.state != LocationState.GONE,
    )
    there = set()
    for row in rows:
        if row.file_id and isinstance(context.session, ConvertingSession):
            with suppress(VaultError):
                there.add(
                    (_likeness(context.session, context.archive.read(row.item_id)[1]), _date(row.received))
                )
        elif row.file_id:
            there.add((row.sha256, _date(row.received)))
    for _, batch in context.batches(row for row in rows if row.key and not row.file_id):
        for mail in context.session.fetch(folder, [row.key for row in batch]).mails.values():
            there.add((_likeness(context.session, mail.raw), _date(mail.entry.received)))
    return there
