"""Tokens, and the logins of programs. A token has its user's rights as they are at each use."""

import math
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from sqlalchemy import ColumnElement, Connection, select

from evqueues.archive.apply import record_and_apply
from evqueues.archive.handle import Archive
from evqueues.catalog import accounts as logins
from evqueues.catalog.accounts import Allowance, Login
from evqueues.catalog.database import Row
from evqueues.catalog.events import TokenAdded, TokenRevoked
from evqueues.catalog.tables import tokens
from evqueues.config.patterns import fold
from evqueues.config.settings import Config
from evqueues.formatting import timestamp
from evqueues.model import NotFound, UsageError
from evqueues.services import auth, login_trail
from evqueues.services.access import actor_of, unlocked_since
from evqueues.services.account_changes import changing
from evqueues.services.actor import Actor, Forbidden, Right
from evqueues.services.auth import Denied
from evqueues.services.token_users import identities, is_called, login_meant
from evqueues.units import DAY, HOUR, MINUTE

DEFAULT_LIFETIME = 90 * DAY
LONGEST_LIFETIME = 365 * DAY
"""Of a token that somebody makes for themselves."""
MOST_TOKENS = 50
"""Of one user."""
MAX_NAME = 100
_PREFIX = "evq_"
_SHAPE = re.compile(_PREFIX + "[0-9a-f]{64}")
_ENDED = "This login has ended."


class NoSuchToken(NotFound):
    """There is none, or it is not the actor's to see."""


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    user: str
    read_only: bool
    state: Literal["active", "expired", "blocked"]
    """Blocked while its user cannot log in."""
    created: str | None
    expires: str | None
    last_used: str | None
    """Exact to an hour."""


def authenticate(
    archive: Archive,
    token: str,
    address: str,
    *,
    via: str,
    reading_mail: bool = False,
    item_id: str | None = None,
) -> Actor:
    """Raises Denied with status 401, or 429 after many failures. A good token is never made to wait."""
    archive.keep_up()  # A catalog from a backup may not know that it was revoked.
    row = _token_row(archive, tokens.c.digest == logins.digest(token)) if _SHAPE.fullmatch(token) else None
    if row is None:
        raise _refusal(archive, None, "The token is wrong, or was revoked.", address, via)
    try:
        actor = _actor_of(archive, row, via, reading_mail, item_id)
    except Denied as error:
        raise _refusal(archive, row, str(error), address, via) from None
    if abs((now := time.time()) - (row.used_at or 0)) > HOUR:
        with archive.catalog.write() as db:
            db.execute(tokens.update().where(tokens.c.id == row.id).values(used_at=now))
        if (row.used_at or 0) // DAY != now // DAY:
            login_trail.note_login(archive, actor, "token", address)
    return actor


def log_in(archive: Archive, name: str, password: str, address: str, *, via: str) -> Actor:
    """For a program that gives a name, and a password or a token in its place. Raises Denied."""
    if _SHAPE.fullmatch(password):
        actor = authenticate(archive, password, address, via=via)
        with archive.catalog.read() as db:
            if is_called(db, actor, name):
                return actor
        raise Denied("The token is not this user's.", 401)
    try:
        login = auth.check_password(archive, name, password, address, via=via)
    except auth.NeedsCode as error:
        login_trail.note_failure(
            archive, error.login.name, "a password without its second factor", address, via
        )
        raise Denied("This account has a second factor. Use a token as the password.") from None
    if (found := auth.current_actor(archive, login)) is None:
        raise Denied(_ENDED)
    actor = replace(found, via=via)
    login_trail.note_login(archive, actor, login.via, address)
    return actor


def renew(archive: Archive, actor: Actor, *, reading_mail: bool = False, item_id: str | None = None) -> Actor:
    """The actor of a long connection, with the rights that it has now. Raises Denied once its login has ended."""
    assert actor.login and actor.via
    archive.keep_up()  # A catalog from a backup may not know that it has.
    if actor.token:
        if row := _token_row(archive, tokens.c.id == actor.token):
            return _actor_of(archive, row, actor.via, reading_mail, item_id)
    elif time.time() < actor.login.at + archive.config.web.session_lifetime and (
        found := auth.current_actor(archive, actor.login, reading_mail=reading_mail, item_id=item_id)
    ):
        return replace(found, via=actor.via)
    raise Denied(_ENDED, 401)


def _token_row(archive: Archive, which: ColumnElement[bool]) -> Row | None:
    return next(iter(archive.catalog.rows(select(tokens).where(which))), None)


def _login_of(row: Row) -> Login:
    """A new password ends the logins that were made before it, and leaves the tokens."""
    return replace(Login(**row.identity), at=math.inf)


def _actor_of(archive: Archive, row: Row, via: str, reading_mail: bool, item_id: str | None) -> Actor:
    if row.expires_at <= time.time():
        raise Denied("The token has expired.", 401)
    if actor := auth.current_actor(archive, _login_of(row), reading_mail=reading_mail, item_id=item_id):
        return replace(actor, via=via, token=row.id, read_only=row.read_only)
    raise Denied("The token's user cannot log in.", 401)


def _refusal(archive: Archive, row: Row | None, text: str, address: str, via: str) -> Denied:
    """Loopback is braked too, since that keeps nobody with a good token out."""
    allowances = [Allowance(f"tokens from {auth.network_of(address)}", free=30, fades=MINUTE)]
    with archive.catalog.read() as db:
        wait = logins.wait_for(db, allowances)
    if wait := wait or auth.admit(archive, allowances).wait:
        return auth.too_many(wait)
    reason = f"the token {row.id} no longer counts" if row else "wrong token"
    login_trail.note_failure(archive, row.identity["name"] if row else None, reason, address, via)
    return Denied(text, 401)


def add(
    archive: Archive,
    actor: Actor,
    name: str,
    user: str | None = None,
    *,
    read_only: bool = False,
    lifetime: int = DEFAULT_LIFETIME,
) -> str:
    """Gives the token, which nothing can show again. Only the operator makes one for another `user`."""
    if user is not None:
        actor.require(Right.OPERATOR)
    name = name.strip()
    if not name or not name.isprintable() or len(name) > MAX_NAME:
        raise UsageError(f"a token's name is one line of at most {MAX_NAME} characters")
    if lifetime <= 0 or (lifetime > LONGEST_LIFETIME and not actor.operator):
        raise UsageError("a token lasts at least a second, and one that you make yourself at most a year")
    secret, now = _PREFIX + secrets.token_hex(32), time.time()
    with changing(archive) as db:
        login = actor.own_login() if user is None else _usable_login(db, archive.config, user)
        theirs = [row for row in tokens_of(db, login) if row.expires_at > now]
        if any(fold(row.name) == fold(name) for row in theirs):
            raise UsageError(f'{login.name} has a token "{name}" already; revoke it, or choose another name')
        if len(theirs) >= MOST_TOKENS:
            raise UsageError(f"{login.name} has {MOST_TOKENS} tokens, which is the limit; revoke one first")
        token = TokenAdded(
            secrets.token_hex(6), logins.digest(secret), name, asdict(login), read_only, now, now + lifetime
        )
        record_and_apply(db, token)
        limits = {"read_only": read_only, "expires": timestamp(token.expires_at)}
        actor.audit_in(db, "token_added", id=token.id, name=name, user=login.name, **limits)
    return secret


def _usable_login(db: Connection, config: Config, user: str) -> Login:
    login = login_meant(db, config, user)
    login = replace(login, active_since=unlocked_since(db, config, login))
    if math.isinf(login.active_since) or actor_of(db, config, login) is None:
        raise UsageError(
            f'"{user}" cannot log in now: they are disabled, or their mailbox is closed or looks new'
        )
    return login


def tokens_of(db: Connection, login: Login) -> list[Row]:
    mine = identities(db, login)
    return [row for row in _all(db) if mine & identities(db, _login_of(row))]


def _all(db: Connection) -> Sequence[Row]:
    return db.execute(select(tokens).order_by(tokens.c.created_at, tokens.c.id)).all()


def _visible(db: Connection, actor: Actor, user: str | None, *, own: bool) -> Sequence[Row]:
    if own or not actor.administrator:
        if user is not None or actor.login is None:
            raise Forbidden(Right.ADMINISTRATOR)
        return tokens_of(db, actor.login)
    return [row for row in _all(db) if user is None or fold(row.identity["name"]) == fold(user.strip())]


def listing(archive: Archive, actor: Actor, user: str | None = None, *, own: bool = False) -> list[Token]:
    """An administrator gets everybody's, unless they ask for their `own`. Oldest first."""
    with archive.catalog.read() as db:
        return [_described(db, archive.config, row) for row in _visible(db, actor, user, own=own)]


def _described(db: Connection, config: Config, row: Row) -> Token:
    expired = row.expires_at <= time.time()
    return Token(
        row.id,
        row.name,
        row.identity["name"],
        row.read_only,
        "expired" if expired else "active" if actor_of(db, config, _login_of(row)) else "blocked",
        *map(timestamp, (row.created_at, row.expires_at, row.used_at)),
    )


def revoke(archive: Archive, actor: Actor, which: str, user: str | None = None) -> Token:
    """By its id or its name: one's own, or as an administrator anybody's."""
    actor.require_writing()
    with changing(archive) as db:
        visible = _visible(db, actor, user, own=False)
        found = [row for row in visible if row.id == which] or [
            row for row in visible if fold(row.name) == fold(which.strip())
        ]
        if not found:
            raise NoSuchToken(f'there is no token "{which}"')
        if len(found) > 1:
            choices = ", ".join(f"{row.id} ({row.identity['name']})" for row in found)
            raise UsageError(f'{len(found)} tokens are called "{which}"; give the id of one: {choices}')
        revoked = _described(db, archive.config, found[0])
        revoke_rows(db, actor, found)
    return revoked


def revoke_rows(db: Connection, actor: Actor, rows: Sequence[Row]) -> None:
    for row in rows:
        record_and_apply(db, TokenRevoked(row.id))
        actor.audit_in(db, "token_revoked", id=row.id, name=row.name, user=row.identity["name"])


def of_account(db: Connection, account: Row) -> list[Row]:
    """Those that go with it. A namesake who logs in another way keeps theirs."""
    local = account.password_hash is not None
    return [
        row
        for row in _all(db)
        if fold(row.identity["name"]) == account.name and (row.identity["via"] == logins.Via.LOCAL) == local
    ]
