"""The web app's accounts, its logins, and the count of failed ones."""

import hashlib
import secrets
import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, select

from evqueues.catalog import events
from evqueues.catalog.database import Row, insert_new
from evqueues.catalog.tables import accounts, login_failures, web_sessions
from evqueues.config.patterns import fold
from evqueues.units import DAY, MINUTE

MAX_DELAY = 15 * MINUTE
UNRECORDED = accounts.c.recorded.is_(None)


class AccountRole(StrEnum):
    """What an account's role adds to reading one's own mail."""

    AUDITOR = "auditor"
    ADMINISTRATOR = "administrator"
    ERASER = "eraser"


class Via(StrEnum):
    """Who vouched for a login."""

    LOCAL = "local"
    MAIL = "mail"
    OIDC = "oidc"
    DIRECTORY = "directory"
    OPERATOR = "operator"
    """Only for a token, which the command line made for them."""


class Unapproved(StrEnum):
    """What an administrator gave an account, and what opens no mail until somebody else has approved it."""

    AUDITOR = "auditor"
    TEMPORARY_PASSWORD = "temporary password"
    """The one that the administrator chose."""
    PASSWORD = "password"
    """The one that took its place, which the administrator may have chosen too."""


@dataclass(frozen=True)
class Login:
    """What was proved at login. Roles and rights are looked up anew for each request."""

    name: str
    via: str
    mailbox_ids: list[str]
    at: float
    subject: str | None = None
    """The identity provider, and its id for the person."""
    person: str | None = None
    """The directory's id for them. Their archives are then looked up for each request too."""
    active_since: float = 0
    """When the directory's account was last found new or enabled, by the synchronisation's clock."""


@dataclass(frozen=True)
class Allowance:
    """How many failed logins cost no wait, and every how many seconds one is forgotten."""

    key: str
    free: int
    fades: int


@dataclass(frozen=True)
class Attempt:
    """A try that counts as failed until it is forgiven, unless it has to wait."""

    wait: float
    """The seconds until it may be made."""
    at: float
    earlier: dict[str, Row | None]
    """What each allowance that it was counted against had on record before."""


def by_name(db: Connection, name: str) -> Row | None:
    return db.execute(select(accounts).where(accounts.c.name == fold(name.strip()))).first()


def add(db: Connection, name: str, **values: Any) -> None:
    _record(db, events.AccountChanged(fold(name.strip()), changed_at=time.time(), **values))


def change(db: Connection, account: Row, **values: Any) -> None:
    _record(db, replace(events.AccountChanged.of(account), **values))


def _record(db: Connection, event: events.AccountChanged) -> None:
    events.record(db, event)
    put(db, event)


def put(db: Connection, event: events.AccountChanged) -> None:
    db.execute(insert_new(accounts).values(event.data))
    db.execute(accounts.update().where(accounts.c.name == event.name).values(**event.data, recorded=True))


def has_unapproved_password(account: Row) -> bool:
    return bool({Unapproved.TEMPORARY_PASSWORD, Unapproved.PASSWORD}.intersection(account.unapproved))


def begin_session(db: Connection, login: Login, lifetime: int) -> str:
    """Give the token for the cookie. The catalog keeps only its digest."""
    token, now = secrets.token_urlsafe(32), time.time()
    db.execute(web_sessions.delete().where(web_sessions.c.expires_at < now))
    db.execute(
        web_sessions.insert().values(digest=digest(token), identity=asdict(login), expires_at=now + lifetime)
    )
    return token


def login_of(db: Connection, token: str) -> Login | None:
    current = (web_sessions.c.digest == digest(token)) & (web_sessions.c.expires_at > time.time())
    identity = db.scalar(select(web_sessions.c.identity).where(current))
    return Login(**identity) if identity else None


def end_session(db: Connection, token: str) -> None:
    db.execute(web_sessions.delete().where(web_sessions.c.digest == digest(token)))


def _failures(db: Connection, allowance: Allowance) -> Row | None:
    key = digest(allowance.key)  # People type their password into the name field.
    return db.execute(select(login_failures).where(login_failures.c.key == key)).first()


def wait_for(db: Connection, allowances: list[Allowance]) -> float:
    """The seconds until a try may be made."""
    wait = 0.0
    for allowance in allowances:
        row = _failures(db, allowance)
        if row and (excess := round(row.failures) - allowance.free) >= 0:
            wait = max(wait, min(15 * 2 ** min(excess, 10), MAX_DELAY) - max(0, time.time() - row.at))
    return wait


def admit(db: Connection, allowances: list[Allowance]) -> Attempt:
    """Counting first keeps tries that come side by side from all being the first."""
    now = time.time()
    db.execute(login_failures.delete().where(login_failures.c.at < now - DAY))
    if wait := wait_for(db, allowances):
        return Attempt(wait, now, {})
    counts, earlier = {}, {}
    for allowance in allowances:
        key = digest(allowance.key)
        earlier[key] = row = _failures(db, allowance)
        counts[key] = (max(0, row.failures - max(0, now - row.at) / allowance.fades) if row else 0) + 1
    db.execute(login_failures.delete().where(login_failures.c.key.in_(counts)))
    db.execute(login_failures.insert(), [{"key": k, "failures": n, "at": now} for k, n in counts.items()])
    return Attempt(0, now, earlier)


def forgive(db: Connection, attempt: Attempt) -> None:
    """Take back the failure that `admit` counted, and unless another has come since, the wait that it began."""
    for key, row in attempt.earlier.items():
        theirs = login_failures.update().where(login_failures.c.key == key)
        before = {"failures": row.failures, "at": row.at} if row else {"failures": 0}
        if not db.execute(theirs.where(login_failures.c.at == attempt.at).values(before)).rowcount:
            db.execute(theirs.values(failures=login_failures.c.failures - 1))


def clear_failures(db: Connection, allowance: Allowance) -> None:
    db.execute(login_failures.delete().where(login_failures.c.key == digest(allowance.key)))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
