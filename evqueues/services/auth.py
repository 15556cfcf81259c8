"""From a password to a login, and from a session to its actor."""

import logging
import math
import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from werkzeug.security import check_password_hash

from evqueues.archive.account_keys import KEY_FILE, decrypt
from evqueues.archive.handle import Archive
from evqueues.catalog import accounts as logins
from evqueues.catalog import mailboxes, people
from evqueues.catalog.accounts import Allowance, Attempt, Login, Via
from evqueues.catalog.database import Row
from evqueues.catalog.records import Mailbox
from evqueues.catalog.rights import local_part
from evqueues.catalog.settings import WEB_SECRET
from evqueues.config.patterns import fold
from evqueues.config.settings import Config
from evqueues.directory.protocol import DirectoryError
from evqueues.model import EvqueuesError
from evqueues.pipeline.steps.mailbox_identity import recognize
from evqueues.servers.passwords import open_as_owner, open_impatiently
from evqueues.servers.protocol import Session
from evqueues.services.access import actor_of, unlocked_since, waits
from evqueues.services.actor import Actor
from evqueues.services.directory_login import (
    Found,
    is_password_of,
    is_stranger,
    password_holder,
    takes_passwords,
)
from evqueues.services.login_names import Known, mailbox_meant
from evqueues.services.login_trail import note_failure, note_login
from evqueues.services.members import is_barred
from evqueues.services.shared_folders import confirm_rights
from evqueues.units import HOUR, MINUTE

log = logging.getLogger(__name__)

MAX_LENGTH = 500
WAITS = "Your mailbox looks new, so its archive waits until an administrator has confirmed whose it is."
DISABLED = "Your account was disabled or gone when the archive last read the directory."
UNKNOWN = "The archive does not know you yet. You can log in after it has next read the directory."
_OUTAGE = "The {} cannot check your password just now. Try again later."


class Denied(Exception):
    """The text is for the person who tried to log in."""

    def __init__(self, text: str, status: int = 403, retry_after: int | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after = retry_after


class NeedsCode(Exception):
    """The password of an account with a second factor was right."""

    def __init__(self, login: Login) -> None:
        self.login = login


def cookie_secret(archive: Archive) -> str:
    with archive.catalog.write() as db:
        secret = WEB_SECRET.get(db) or secrets.token_hex(32)
        WEB_SECRET.set(db, secret)
    return str(secret)


def admitted(archive: Archive, login: Login) -> Login:
    """The login as of now, unless the directory keeps its person out."""
    with archive.catalog.read() as db:
        since = unlocked_since(db, archive.config, login)
    if math.isinf(since):
        raise Denied(DISABLED)
    return replace(login, active_since=since)


def begin_session(archive: Archive, login: Login, address: str, by: str | None = None) -> str:
    with archive.catalog.write() as db:
        actor = actor_of(db, archive.config, login) or Actor(login.name, "web")
        token = logins.begin_session(db, login, archive.config.web.session_lifetime)
    note_login(archive, actor, by or login.via, address)
    return token


def end_session(archive: Archive, token: str) -> None:
    with archive.catalog.write() as db:
        logins.end_session(db, token)


def authenticate(
    archive: Archive, token: str, *, reading_mail: bool = False, item_id: str | None = None
) -> Actor | None:
    if not token:
        return None
    archive.keep_up()  # A catalog from a backup may not know that the account or its rights have ended.
    with archive.catalog.read() as db:
        login = logins.login_of(db, token)
    return current_actor(archive, login, reading_mail=reading_mail, item_id=item_id) if login else None


def current_actor(
    archive: Archive, login: Login, *, reading_mail: bool = False, item_id: str | None = None
) -> Actor | None:
    """For `reading_mail`, the mail server first confirms the shared folders that are due: all, or one item's."""
    with archive.catalog.read() as db:
        actor = actor_of(db, archive.config, login)
    if reading_mail and actor and actor.unconfirmed:
        confirm_rights(archive, actor, item_id)
        return current_actor(archive, login)
    return actor


def name_allowance(name: str) -> Allowance:
    """For the password of a local account."""
    return _allowance("account", name.strip())


def _allowance(kind: str, name: str) -> Allowance:
    return Allowance(f"{kind} {fold(name)}", free=5, fades=HOUR)


def network_of(address: str) -> IPv4Network | IPv6Network | None:
    """The addresses that count as one client."""
    try:
        client = ip_address(address)
    except ValueError:
        return None
    client = getattr(client, "ipv4_mapped", None) or client
    return ip_network(
        (client, 64 if client.version == 6 and not client.is_loopback else client.max_prefixlen), strict=False
    )


def _address_allowances(address: str) -> list[Allowance]:
    """None for loopback, which is everybody at once behind a proxy that is not trusted."""
    network = network_of(address)
    return (
        [Allowance(f"address {network}", free=30, fades=MINUTE)]
        if network and not network.is_loopback
        else []
    )


def is_own_password(archive: Archive, account: Row, password: str) -> bool:
    """No password fits a hash whose key is lost."""
    with archive.catalog.read() as db:
        hashed = decrypt(db, archive.config, account.password_hash)
    if hashed is None:
        log.warning(
            "the password of %s is lost with %s; `evqueues user password` sets one", account.name, KEY_FILE
        )
    return hashed is not None and check_password_hash(hashed, password)


def by_password(archive: Archive, name: str, password: str, address: str, server: str = "") -> str:
    """Gives the token of a new session."""
    return begin_session(
        archive, check_password(archive, name, password, address, server, via="web"), address
    )


def check_password(
    archive: Archive, name: str, password: str, address: str, server: str = "", *, via: str
) -> Login:
    """Raises NeedsCode if the password is right and not enough.

    An account's password has a brake of its own, since only that can be tried in an outage. Any other password
    goes to the directory or to one mail server, and never to both.
    """
    archive.keep_up()  # A catalog from a backup may have accounts and passwords that have ended.
    name, client = name.strip(), _address_allowances(address)
    password = password if len(password) <= MAX_LENGTH else ""
    servers = password_servers(archive.config)
    with archive.catalog.read() as db:
        account = logins.by_name(db, name)
    login, holder, attempts = None, None, []
    if account and account.password_hash:
        attempts.append(admit(archive, [name_allowance(name), *client]))
        if not attempts[0].wait and is_own_password(archive, account, password):
            login = Login(account.name, Via.LOCAL, [], time.time())
    if login is None:
        with archive.catalog.read() as db:
            if wait := logins.wait_for(db, client):  # Spares the directory, too.
                raise too_many(wait)
        holder = _holder(archive, name, server, has_account=bool(attempts))
        if holder or not attempts:
            attempt = admit(archive, [_holder_allowance(holder, name), *client])
            attempts.append(attempt)
            if holder and not attempt.wait:
                login = _check(archive, holder, password, attempt)
    if login is None:
        if not all(one.wait for one in attempts):
            note_failure(archive, _known_name(account, holder), "wrong password", address, via)
        raise _refusal(max(one.wait for one in attempts), address, not server and len(servers) > 1, name)
    with archive.catalog.write() as db:
        owned = (
            [row.id for row in people.archives_of(db, login.person)] if login.person else login.mailbox_ids
        )
        # Another password that is not the account's is a wrong guess at it, unless one person has both.
        theirs = account and set(account.mailbox_ids) & set(owned)
        for attempt in reversed(attempts) if theirs else attempts[-1:]:
            logins.forgive(db, attempt)
        waiting = waits(db, account.mailbox_ids if account and login.via == Via.LOCAL else login.mailbox_ids)
    try:
        if waiting:
            raise Denied(WAITS)
        if login.person:
            recognize_archives_of(archive, login.person)
        login = admitted(archive, login)
    except Denied as error:
        note_failure(archive, login.name, str(error), address, via)
        raise
    if account and login.via == Via.LOCAL and account.second_factor:
        raise NeedsCode(login)
    return login


def _known_name(account: Row | None, holder: Found | Known | None) -> str | None:
    if account:
        return str(account.name)
    return holder.person.login if isinstance(holder, Found) else holder.name if holder else None


def _holder(archive: Archive, name: str, server: str, has_account: bool) -> Found | Known | None:
    servers = password_servers(archive.config)
    if not takes_passwords(archive.config):
        return mailbox_meant(archive, name, servers, server)
    try:
        return password_holder(archive, name, servers, server)
    except DirectoryError as error:
        log.warning("a login could not be checked: %s", error)
        if has_account and is_stranger(archive, name):
            return None
        raise Denied(_OUTAGE.format("directory"), 503) from None


def _holder_allowance(holder: Found | Known | None, typed: str) -> Allowance:
    """A name that nobody has is braked too, or the brake would tell which names exist."""
    if isinstance(holder, Found):
        return _allowance("person", holder.person.id)
    return _allowance("name", holder.name if holder else local_part(typed.rpartition("\\")[2]))


def admit(archive: Archive, allowances: list[Allowance]) -> Attempt:
    with archive.catalog.write() as db:
        return logins.admit(db, allowances)


def too_many(wait: float) -> Denied:
    when = f"{int(wait) + 1} seconds" if wait < 2 * MINUTE else f"{int(wait / MINUTE) + 1} minutes"
    return Denied(f"Too many failed logins. Try again in {when}.", 429, int(wait) + 1)


def _refusal(wait: float, address: str, choose_server: bool, name: str) -> Denied:
    if wait:
        return too_many(wait)
    log.warning("failed login from %s", address)
    text = "The name or the password is wrong."
    if "@" not in name:
        text += " If others have this name too, give your whole mail address."
    if choose_server:
        text += " If several mail servers have this name, choose yours."
    return Denied(text)


def _check(archive: Archive, holder: Found | Known, password: str, attempt: Attempt) -> Login | None:
    """None if the password is wrong. Any other refusal is no failed login, so it forgives the attempt."""
    try:
        if isinstance(holder, Known):
            return _by_mail_server(archive, holder, password)
        if not is_password_of(archive, holder, password):
            return None
        return Login(holder.person.login, Via.DIRECTORY, [], time.time(), person=holder.person.id)
    except (EvqueuesError, Denied) as error:
        with archive.catalog.write() as db:
            logins.forgive(db, attempt)
        if isinstance(error, Denied):
            raise
        log.warning("a login could not be checked: %s", error)
        raise Denied(
            _OUTAGE.format("mail server" if isinstance(holder, Known) else "directory"), 503
        ) from None


def _by_mail_server(archive: Archive, mailbox: Known, password: str) -> Login | None:
    session = _open(archive, mailbox, password)
    if session is None:
        return None
    with closing(session):
        with archive.catalog.write() as db:
            if archive.config.directory and not mailbox.person and is_barred(db, mailbox.name):
                raise Denied(DISABLED)
            row = mailboxes.provision(db, mailbox.server, mailbox.name)
        return Login(mailbox.name, Via.MAIL, [recognized(archive, row, session).id], time.time())


def _open(archive: Archive, mailbox: Known, password: str) -> Session | None:
    """Tries that get no answer have a brake of their own, which ends as soon as the server answers again.

    With one of two password databases down, Dovecot takes a right password and is "unavailable" for a wrong one.
    """
    config = archive.config.servers[mailbox.server]
    unanswered = _allowance(f"unanswered by {mailbox.server}", mailbox.name)
    attempt = admit(archive, [unanswered])
    if attempt.wait:
        # A password that is nobody's guess. It raises while the server cannot tell that it is wrong.
        if session := open_as_owner(config, mailbox.name, secrets.token_urlsafe()):
            session.close()
        with archive.catalog.write() as db:
            logins.clear_failures(db, unanswered)
    session = open_as_owner(config, mailbox.name, password)
    with archive.catalog.write() as db:
        logins.forgive(db, attempt)
    return session


def password_servers(config: Config) -> list[str]:
    """The servers that can check a mailbox's password."""
    servers = config.servers if config.web.mail_login else {}
    return [name for name, server in servers.items() if server.kind == "imap" and server.has_people]


def recognized(archive: Archive, mailbox: Mailbox, session: Session | None = None) -> Mailbox:
    """The archive of the mailbox that has this one's name now. No run may have seen a new one yet."""
    catalog, server = archive.catalog, archive.config.server(mailbox.server)
    with closing(session or open_impatiently(mailbox.server, server, mailbox.name)) as opened:
        recognize(catalog, catalog.write, mailbox, opened, thorough=bool(mailbox.unconfirmed))
    with catalog.read() as db:
        if now := mailboxes.active(db, mailbox.server, mailbox.name):
            return now
    raise Denied(WAITS)


def recognize_archives_of(archive: Archive, person_id: str) -> Sequence[Mailbox]:
    """An archive that only its name ties to a person is theirs once the mail server has shown the same mailbox."""
    with archive.catalog.read() as db:
        if people.by_id(db, person_id) is None:
            raise Denied(UNKNOWN)
        doubted = [row for row in people.archives_of(db, person_id) if row.adopting or row.unconfirmed]
    for row in doubted:
        try:
            recognized(archive, row)
        except EvqueuesError as error:
            log.warning("the mailbox %s/%s cannot be recognised: %s", row.server, row.name, error)
    with archive.catalog.read() as db:
        theirs = people.archives_of(db, person_id)
    if any(row.unconfirmed for row in theirs):
        raise Denied(WAITS)
    return [row for row in theirs if not row.adopting]
