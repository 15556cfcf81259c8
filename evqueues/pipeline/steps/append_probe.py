"""Finding out, before an original goes, whether its IMAP server would give it back as it was.

A small message with the same oddity is written beside the original, read back and deleted. Each mailbox is
tested by itself, since one address can front several kinds of server.
"""

import secrets
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from sqlalchemy import select

from evqueues.catalog import probes
from evqueues.catalog.records import FolderRecord
from evqueues.catalog.tables import work
from evqueues.config.server import ImapConfig
from evqueues.pipeline.steps.context import MailboxContext
from evqueues.pipeline.steps.failing_folders import require_local
from evqueues.pipeline.steps.policy import Skip
from evqueues.servers.imap.oddities import ANY_MAIL, Oddity, oddities
from evqueues.servers.names import MAX_PROBE_SIZE, PROBE_FLAGS
from evqueues.servers.protocol import Mail, NewMail, ServerError
from evqueues.units import DAY

NO_ROOM = "the mailbox has no room yet to test whether it could be put back exactly"

_TRUSTED_FOR = DAY
_SIGN_OF_EXCHANGE = b"\nx-ms-exchange-organization-"


@dataclass
class _Known:
    """What one session knows."""

    address: str
    mailbox: dict[str, probes.Outcome]
    server: dict[str, probes.Outcome]
    leftovers: dict[str, probes.Written]
    no_room: bool = False
    failed: dict[str, str] = field(default_factory=dict)
    """By folder, why no probe is written there."""


_known: WeakKeyDictionary[MailboxContext, _Known] = WeakKeyDictionary()


def known_not_exact(context: MailboxContext, mail: Mail) -> Skip | None:
    """By earlier probes alone. It writes nothing."""
    if known := _known_outcomes(context):
        outcomes = known.server | known.mailbox
        if not all(outcome.exact for outcome in outcomes.values()):
            for oddity in oddities(mail.raw):
                if (outcome := outcomes.get(oddity.name)) and not outcome.exact and _is_fresh(outcome):
                    return Skip(probes.NOT_EXACT + oddity.name)
    return None


def not_exact(context: MailboxContext, folder: FolderRecord, mail: Mail) -> Skip | None:
    """Why an original that is about to go must stay. Raises ServerError if its folder cannot be tested."""
    if not (known := _known_outcomes(context)):
        return None
    _remove_leftovers(context, known)
    for oddity in oddities(mail.raw):
        outcome = known.mailbox.get(oddity.name)
        if not (outcome and _is_fresh(outcome)):
            outcome = _test(context, known, folder, oddity) or outcome or known.server.get(oddity.name)
        if outcome and not outcome.exact:
            return Skip(probes.NOT_EXACT + oddity.name)
        if not outcome and (oddity is not ANY_MAIL or _may_be_converted(mail)):
            # A full mailbox takes no probe. Its ordinary mail goes, and makes room to test for the rest.
            return Skip(NO_ROOM, time.time())
    return None


def _known_outcomes(context: MailboxContext) -> _Known | None:
    """None where there is nothing to test: evqueues writes a Maildir's files itself, and Exchange has streams."""
    server, mailbox_id = context.mailbox.server, context.mailbox.id
    if context not in _known and isinstance(config := context.config.servers[server], ImapConfig):
        address = f"{config.host}:{config.port}"
        with context.catalog.read() as db:
            _known[context] = _Known(
                address,
                probes.outcomes(db, address, server, mailbox_id),
                probes.outcomes(db, address, server),
                probes.written(db, mailbox_id),
            )
    return _known.get(context)


def _is_fresh(outcome: probes.Outcome) -> bool:
    return 0 <= time.time() - outcome.at < _TRUSTED_FOR


def _may_be_converted(mail: Mail) -> bool:
    header = mail.raw[: mail.raw.find(b"\r\n\r\n")]
    return len(mail.raw) != mail.entry.size or _SIGN_OF_EXCHANGE in b"\n" + header.lower()


def _test(
    context: MailboxContext, known: _Known, folder: FolderRecord, oddity: Oddity
) -> probes.Outcome | None:
    """None if there is no room."""
    if folder.name in known.failed:
        raise ServerError(known.failed[folder.name])
    if known.no_room:
        return None
    try:
        exact = _round_trip(context, folder, oddity)
    except ServerError as error:
        require_local(error)
        known.failed[folder.name] = f"cannot test whether mail could be put back into {folder.name}: {error}"
        raise ServerError(known.failed[folder.name]) from error
    if exact is None:
        known.no_room = True
        return None
    with context.job.write_mailbox() as db:
        known.mailbox[oddity.name] = probes.note_outcome(
            db, known.address, context.mailbox, oddity.name, exact
        )
    return known.mailbox[oddity.name]


def _round_trip(context: MailboxContext, folder: FolderRecord, oddity: Oddity) -> bool | None:
    """Whether the probe came back the same. None if there is no room for it."""
    token = secrets.token_hex(16)
    raw, written = (
        oddity.probe(token),
        probes.Written(folder.name, folder.cursor, int(time.time()), context.job.row.id),
    )
    _note(context, token, written)
    [outcome] = context.session.append(
        folder.name, [NewMail(raw, written.received, PROBE_FLAGS)], create=False
    )
    if outcome.error:
        _note(context, token, None)
        if outcome.over_quota:
            return None
        if oddity is ANY_MAIL:
            raise ServerError(outcome.error)
        # The oddity is the cause only if the folder takes other mail.
        return None if _round_trip(context, folder, ANY_MAIL) is None else False
    found = context.session.fetch(folder.name, [outcome.key]).mails if outcome.key else {}
    found = _with_token(found, token) or _find(context, token, written)
    if not found:
        raise ServerError("the test message cannot be read back")
    context.session.remove(folder.name, found.keys())
    _note(context, token, None)
    return all(mail.raw == raw for mail in found.values())


def _remove_leftovers(context: MailboxContext, known: _Known) -> None:
    """Of workers that died, or lost the line, between writing a probe and deleting it."""
    while known.leftovers:
        token, written = known.leftovers.popitem()
        running = select(work.c.id).where(work.c.id == written.work_id, work.c.lease_until > time.time())
        if written.work_id != context.job.row.id and context.catalog.scalar(running):
            continue
        try:
            found = _find(context, token, written)
            context.session.remove(written.folder, found.keys())
        except ServerError as error:
            require_local(error)
            known.failed[written.folder] = f"a test message cannot be deleted from {written.folder}: {error}"
            continue
        # One that is not there may yet arrive.
        if found or time.time() - written.received > DAY:
            _note(context, token, None)


def _find(context: MailboxContext, token: str, written: probes.Written) -> dict[str, Mail]:
    entries = context.session.describe(
        written.folder, context.session.scan(written.folder, written.cursor).keys
    )
    likely = [
        key
        for key, entry in entries.items()
        if entry.flags >= PROBE_FLAGS
        or (abs(entry.received - written.received) < DAY and entry.size <= MAX_PROBE_SIZE)
    ]
    return _with_token(context.session.fetch(written.folder, likely).mails, token)


def _with_token(mails: dict[str, Mail], token: str) -> dict[str, Mail]:
    return {key: mail for key, mail in mails.items() if token.encode() in mail.raw}


def _note(context: MailboxContext, token: str, written: probes.Written | None) -> None:
    with context.job.write_mailbox() as db:
        probes.note_written(db, context.mailbox.id, token, written)
