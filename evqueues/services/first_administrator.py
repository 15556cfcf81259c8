"""The one-time link that makes the first administrator."""

import secrets
import time

from sqlalchemy import Connection, select

from evqueues.archive.handle import Archive
from evqueues.catalog import accounts as logins
from evqueues.catalog import cases, rights
from evqueues.catalog.accounts import AccountRole, Login, Via
from evqueues.catalog.settings import SETUP_LINKS
from evqueues.catalog.tables import accounts as table
from evqueues.config.patterns import fold
from evqueues.config.settings import Config
from evqueues.model import UsageError
from evqueues.services import accounts, auth
from evqueues.services.account_changes import changing
from evqueues.services.actor import Actor, Right
from evqueues.units import DAY

LIFETIME = DAY


class SpentLink(Exception):
    """It is wrong, used or too old, or there is an administrator by now."""


def is_wanted(archive: Archive) -> bool:
    with archive.catalog.read() as db:
        return not _has_administrator(db, archive.config)


def _has_administrator(db: Connection, config: Config) -> bool:
    by_account = any(AccountRole.ADMINISTRATOR in roles for roles in db.scalars(select(table.c.roles)))
    return by_account or bool(config.directory and config.directory.admin_groups)


def new_key(archive: Archive, actor: Actor) -> str | None:
    """The secret part of a link, or None if there is an administrator. The first to be used ends them all."""
    actor.require(Right.OPERATOR)
    key = secrets.token_urlsafe(24)
    with archive.catalog.write() as db:
        if _has_administrator(db, archive.config):
            SETUP_LINKS.set(db, None)
            return None
        SETUP_LINKS.set(db, _open_links(db) | {logins.digest(key): time.time() + LIFETIME})
    return key


def _open_links(db: Connection) -> dict[str, float]:
    return {digest: end for digest, end in (SETUP_LINKS.get(db) or {}).items() if end > time.time()}


def _require_open(db: Connection, config: Config, key: str) -> None:
    if logins.digest(key) not in _open_links(db) or _has_administrator(db, config):
        raise SpentLink


def check_key(archive: Archive, key: str) -> None:
    with archive.catalog.read() as db:
        _require_open(db, archive.config, key)


def create(archive: Archive, key: str, name: str, password: str, address: str) -> str:
    """Gives the token of the administrator's first session."""
    check_key(archive, key)
    hashed = accounts.hash_password(password)
    with changing(archive) as db:
        _require_open(db, archive.config, key)
        if cases.is_member_name(db, name) or rights.with_key(db, rights.GRANT, name.strip()):
            raise UsageError(f'mail was granted to the name "{name}"; choose another')
        # The operator handed the link out, so the password needs nobody's approval.
        by_link = Actor("(setup link)", "web", frozenset(Right))
        accounts.insert(db, archive, by_link, name, hashed, [AccountRole.ADMINISTRATOR])
        SETUP_LINKS.set(db, None)
    return auth.begin_session(archive, Login(fold(name.strip()), Via.LOCAL, [], time.time()), address)
