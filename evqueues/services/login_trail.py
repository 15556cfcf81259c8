"""Logins in the audit trail. It is kept for ever, so neither a stranger nor a mail program may fill it."""

import threading
import time
from collections import Counter

from sqlalchemy import Connection

from evqueues.archive.handle import Archive
from evqueues.catalog import trail
from evqueues.catalog.settings import FAILED_LOGINS, FailedLogins
from evqueues.services.actor import Actor
from evqueues.units import HOUR

UNKNOWN = "(unknown)"
"""Stands for a name that nobody has, which may be a password in the wrong field."""
FAILURES_AN_HOUR = 20
"""How many get an entry each. The rest of the hour's share one."""
_NAMES_COUNTED = 100
_noted: dict[tuple[str | None, ...], float] = {}
_noting = threading.Lock()


def note_login(archive: Archive, actor: Actor, by: str, address: str) -> None:
    """A program's repeats within an hour are one entry."""
    key, now = (str(archive.catalog), actor.name, actor.via, actor.token, address), time.monotonic()
    if actor.via != "web":
        with _noting:
            while _noted and now - _noted[oldest := next(iter(_noted))] > HOUR:
                del _noted[oldest]
            if key in _noted:
                return
            _noted[key] = now
    actor.audit(archive, "logged_in", by=by, address=address)


def note_failure(archive: Archive, who: str | None, reason: str, address: str, via: str) -> None:
    """`who` is a name that the archive knows, and never what was typed."""
    with archive.catalog.write() as db:
        sum_up_failures(db)
        hour = FAILED_LOGINS.get(db) or FailedLogins(since=time.time(), noted=0, more={})
        if hour["noted"] < FAILURES_AN_HOUR:
            hour["noted"] += 1
            trail.note(db, who or UNKNOWN, "login_failed", reason=reason, address=address, via=via)
        else:
            more = hour["more"]
            name = who if who and (who in more or len(more) < _NAMES_COUNTED) else UNKNOWN
            more[name] = more.get(name, 0) + 1
        FAILED_LOGINS.set(db, hour)


def sum_up_failures(db: Connection) -> None:
    """Once the hour is over. The upkeep calls it too, since no further failure may come."""
    hour = FAILED_LOGINS.get(db)
    if hour is None or abs(time.time() - hour["since"]) < HOUR:
        return
    if more := Counter(hour["more"]):
        names = [f"{name} ({times})" for name, times in more.most_common()]
        reason = "more in one hour than are listed"
        trail.note(db, UNKNOWN, "login_failed", reason=reason, count=more.total(), names=names)
    FAILED_LOGINS.set(db, None)
