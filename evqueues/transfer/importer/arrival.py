"""When a message came. A file's time, a Maildir name and a From line may only tell when it was copied."""

import re
import time
from collections.abc import Iterable
from itertools import chain

from evqueues.mime.dates import parse_date
from evqueues.mime.headers import VALUE, Headers
from evqueues.model import EARLIEST
from evqueues.servers.maildir.content import is_ours
from evqueues.transfer.importer import status_headers
from evqueues.transfer.mbox import Separator
from evqueues.units import DAY

_RECEIVED = re.compile(rb"\nreceived" + VALUE, re.IGNORECASE)
_MAILDIR_NAME = re.compile(r"[0-9]{9,10}(?=[._])")
_TAKEOUT_SENDER = re.compile(rb"[0-9]+@xxx")
_SENDERS_OF_COPIES = (b"-", b"", b"MAILER-DAEMON")
"""Thunderbird, and Python's mailbox module, stamp the time of writing."""
_ZONE = re.compile(rb" [+-][0-9]{4}")
_ONE_RUN = 600
"""Seconds between two stamps that one export or sync may have written."""


def first_usable(*moments: int | None) -> int | None:
    """Clocks that were never set, and dates in the future, say nothing."""
    latest = time.time() + DAY
    return next((moment for moment in moments if moment and EARLIEST <= moment <= latest), None)


def of_file(headers: Headers, name: str, changed: int) -> int:
    return _delivered(headers) or _written(headers) or maildir_time(name) or changed


def maildir_time(name: str) -> int | None:
    """A Maildir name begins with the time at which the file was written."""
    match = _MAILDIR_NAME.match(name)
    return first_usable(int(match[0])) if match else None


def in_maildir(headers: Headers, name: str, changed: int) -> int:
    """The file's time is the mail server's date, unless a copy or a sync has set it."""
    told, named = _delivered(headers) or _written(headers), maildir_time(name)
    if is_ours(name) and changed <= (named or changed) + DAY:
        return changed
    if named and first_usable(changed) and (told or 0) - DAY <= changed < named - DAY:
        return changed  # Older than the file itself, so it was set on purpose, as IMAP's APPEND does.
    if told:
        return next((stamp for stamp in (changed, named) if stamp and abs(stamp - told) <= DAY), told)
    return changed if not named or abs(changed - named) <= DAY else named


def in_mbox(
    headers: Headers, separator: Separator | None, neighbours: Iterable[Separator | None], changed: int
) -> int:
    """`neighbours` are the From lines before and after the message's own."""
    delivered = _delivered(headers)
    if not separator:
        return delivered or _written(headers) or changed
    if delivered and not _ZONE.search(separator.date):
        return delivered  # A stamp without a zone is somebody's local time.
    stamp, told = _stamp(separator), delivered or _written(headers)
    if not (stamp and told) or _TAKEOUT_SENDER.fullmatch(separator.sender):
        return stamp or told or changed
    if separator.sender in _SENDERS_OF_COPIES or stamp < told - DAY:
        return told
    # A stamp that is long after the header's, and is that of its neighbour or of the file, is an export's.
    others = filter(None, chain([changed], map(_stamp, neighbours)))
    return told if stamp > told + DAY and any(abs(stamp - other) <= _ONE_RUN for other in others) else stamp


def _stamp(separator: Separator | None) -> int | None:
    if not separator or separator.begins_patch:
        return None
    return _moment(separator.date)


def _delivered(headers: Headers) -> int | None:
    """When the last server that gave a date took the message."""
    values = (match[1].translate(None, b"\r\n") for match in _RECEIVED.finditer(headers.block))
    dates = (_moment(value) for value in values if b";" in value)
    return next(filter(None, dates), None)


def _written(headers: Headers) -> int | None:
    return first_usable(status_headers.written(headers))


def _moment(value: bytes) -> int | None:
    return first_usable(parse_date(value)) if value else None
