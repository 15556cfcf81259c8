"""Who somebody is, and what they may read. All of it comes from the catalog as it is now."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from evqueues.archive.handle import Archive, Removed
from evqueues.catalog import accounts as logins
from evqueues.catalog import cases, mailboxes, people, rights, sharing, tables
from evqueues.catalog.accounts import AccountRole, Login, Via
from evqueues.catalog.database import Row
from evqueues.catalog.items import folders_of, item_query, location_query
from evqueues.catalog.records import Mailbox
from evqueues.catalog.tables import MailboxState, accounts, folders, items, locations
from evqueues.compliance.case_scope import CaseScope, in_scope
from evqueues.config.patterns import fold
from evqueues.config.settings import Config
from evqueues.services.actor import Actor, Right
from evqueues.services.grants import granted_to, reader_names
from evqueues.services.members import Member, active_since, is_barred, subject_of
from evqueues.services.readers import shared_with
from evqueues.units import MINUTE

_PERSONAL = ~tables.mailboxes.c.journal & (tables.mailboxes.c.state != MailboxState.MERGED)

CONFIRMED_FOR = 2 * MINUTE
"""How long a right on a folder counts after the mail server has confirmed it."""


class NoSuchItem(Exception):
    """There is none, or it is not the actor's to read. Nothing tells which."""


class NotOwner(Exception):
    """The actor may read the item, but its mailbox is not theirs."""


@dataclass(frozen=True)
class Readable:
    item: Row
    folders: list[str]
    """Where it stands, as far as this actor may know."""
    with_envelope: bool = False


def readable(
    db: Connection, config: Config, actor: Actor, ids: Sequence[str], *, removed: bool = False
) -> dict[str, Readable]:
    """Those of these items that the actor may read, or with `removed` once could. Nothing else decides that.

    For a member of a case it may raise IndexUnavailable.
    """
    located = defaultdict(list)
    for location in db.execute(location_query().where(locations.c.item_id.in_(ids))):
        located[location.item_id].append(location)
    shared = defaultdict(set)
    there = sharing.shared_locations(locations.c.item_id, folders.c.mailbox_id, folders.c.name)
    for row in db.execute(there.where(locations.c.item_id.in_(ids))) if actor.shared else ():
        if (row.mailbox_id, row.name) in actor.shared:
            shared[row.item_id].add(row.name)
    found = {}
    wanted = (items.c.removed_at if removed else items.c.file_id).is_not(None)
    rows = db.execute(item_query(config, tombstones=removed).where(items.c.id.in_(ids), wanted)).all()
    others = [item for item in rows if not actor.reads_all_of(item.mailbox_id)]
    in_cases = in_scope(db, config, actor.cases, others)
    for item in rows:
        if actor.reads_all_of(item.mailbox_id) or item.id in in_cases:
            found[item.id] = Readable(
                item, folders_of(located[item.id]), actor.auditor or item.id in in_cases
            )
        elif item.id in shared:
            found[item.id] = Readable(item, sorted(shared[item.id]))
    return found


def require_readable(archive: Archive, actor: Actor, item_id: str) -> Readable:
    archive.require_vault()
    with archive.catalog.read() as db:
        if found := readable(db, archive.config, actor, [item_id]).get(item_id):
            return found
        if readable(db, archive.config, actor, [item_id], removed=True):
            raise Removed.of(db, item_id)
    raise NoSuchItem


def require_own(archive: Archive, actor: Actor, item_id: str) -> Row:
    item = require_readable(archive, actor, item_id).item
    if item.mailbox_id not in actor.own:
        raise NotOwner
    return item


def named(db: Connection, name: str) -> list[Mailbox]:
    """People's archives with this name, whatever its case, open or not."""
    return [row for row in rights.with_key(db, rights.NAME, name.strip()) if not row.journal]


def actor_of(db: Connection, config: Config, login: Login) -> Actor | None:
    """None if the login no longer holds: its account has changed or ended, or its mailbox has gone or looks new."""
    account = logins.by_name(db, login.name)
    if login.via == Via.LOCAL:
        if account is None or account.password_hash is None or account.changed_at > login.at:
            return None
        if logins.has_unapproved_password(account):
            roles = set(account.roles) & {AccountRole.ADMINISTRATOR}
            return Actor(login.name, "web", frozenset(map(Right, roles)), login=login, unapproved=True)
        ids = account.mailbox_ids
        if waits(db, ids):
            return None
        own = _active(db, ids)
    else:
        ids, own = login.mailbox_ids, _active(db, login.mailbox_ids)
        if not _is_offered(config, login) or len(own) < len(ids) or any(row.unconfirmed for row in own):
            return None
    # Enabling an account again revives no earlier login.
    if unlocked_since(db, config, login) > login.active_since:
        return None
    member = _member(db, login, own) if config.directory else None
    if login.person:
        theirs = people.archives_of(db, login.person)
        own += [
            row for row in theirs if not (row.adopting or row.unconfirmed or row.journal or row.id in ids)
        ]
    if account and login.via == Via.LOCAL:
        roles, by_name = set(account.roles), True
    else:
        roles = _roles_of_external_login(db, login, own)
        roles |= member.roles(db, config.directory) if member and config.directory else set()
        by_name = (
            not own and login.via == Via.OIDC and (not account or account.subject in (None, login.subject))
        )
    readers = reader_names(db, own, [login.name] if by_name else [], member)
    # A case names a mailbox's owner by id. A name there is one account's, whose second factor no other login has.
    elsewhere = account and account.password_hash and login.via != Via.LOCAL
    others = {fold(row.name) for row in own} | {fold(login.name)}
    as_member = readers - (others - {fold(login.name)} if by_name and not elsewhere else others)
    shared, now = shared_with(db, config, own, member), time.time()
    confirmed = {row.id: row for row in shared if abs(now - (row.readers_at or 0)) <= CONFIRMED_FOR}
    return Actor(
        member.person.login if member and login.person else login.name,
        via="web",
        login=login,
        rights=frozenset(Right(role) for role in AccountRole if role in roles),
        own=frozenset(row.id for row in own),
        granted=granted_to(db, readers) - {row.id for row in own},
        cases=[CaseScope.of(db, row) for row in cases.of_member(db, as_member)],
        shared=frozenset((row.mailbox_id, row.name) for row in confirmed.values()),
        unconfirmed=[row for row in shared if row.id not in confirmed],
        participant=member.person.id if member and config.web.journal_access == "participants" else None,
    )


def _is_offered(config: Config, login: Login) -> bool:
    if login.person and config.directory is None:
        return False
    web = config.web
    offered = {Via.MAIL: web.mail_login, Via.DIRECTORY: web.directory_login, Via.OIDC: bool(web.oidc)}
    return offered.get(Via(login.via), True)


def unlocked_since(db: Connection, config: Config, login: Login) -> float:
    """Since when the directory has let the person log in, by whichever way. Infinite if it does not now."""
    if config.directory is None:
        return 0
    account = logins.by_name(db, login.name) if login.via == Via.LOCAL else None
    theirs = tables.mailboxes.c.id.in_(account.mailbox_ids if account else login.mailbox_ids)
    owners = db.scalars(select(tables.mailboxes.c.person_id).where(theirs))
    if known := {one for one in (login.person, *owners) if one}:
        return active_since(db, known)
    domain = config.web.oidc and config.web.oidc.domain
    names = [login.name, f"{login.name}@{domain}"] if domain else [login.name]
    return math.inf if not account and any(is_barred(db, name) for name in names) else 0


def _member(db: Connection, login: Login, own: Sequence[Mailbox]) -> Member | None:
    owners = {row.person_id for row in own if row.person_id and not row.adopting}
    person_id = login.person or (owners.pop() if len(owners) == 1 else None)
    person = people.by_id(db, person_id) if person_id else None
    return Member.of(db, person) if person else None


def waits(db: Connection, mailbox_ids: Sequence[str]) -> bool:
    """Whether the mailbox that has the name of one of these archives looks new."""
    theirs = select(tables.mailboxes).where(
        tables.mailboxes.c.id.in_(mailbox_ids), tables.mailboxes.c.state != MailboxState.CLOSED
    )
    holders = (mailboxes.active(db, row.server, row.name) for row in db.execute(theirs).all())
    return any(row and row.unconfirmed for row in holders)


def _active(db: Connection, ids: list[str]) -> list[Mailbox]:
    query = select(tables.mailboxes).where(
        tables.mailboxes.c.id.in_(ids), tables.mailboxes.c.state == MailboxState.ACTIVE, _PERSONAL
    )
    return list(db.execute(query))


def _roles_of_external_login(db: Connection, login: Login, own: Sequence[Mailbox]) -> set[str]:
    """An account without a password follows its mailbox. One that has none, its person or its first user."""
    ids = {row.id for row in own}
    return {
        role
        for account in db.execute(select(accounts).where(accounts.c.password_hash.is_(None)))
        if ids.intersection(account.mailbox_ids) or _is_theirs(account, login)
        for role in account.roles
    }


def _is_theirs(account: Row, login: Login) -> bool:
    if login.person and account.subject == subject_of(login.person):
        return True
    by_name = not account.mailbox_ids and account.name == fold(login.name)
    return by_name and login.subject is not None and account.subject in (None, login.subject)
