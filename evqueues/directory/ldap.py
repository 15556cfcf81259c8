"""A directory that speaks LDAP with the standard schemas, such as OpenLDAP."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID

from ldap.filter import escape_filter_chars

from evqueues.config.directory import LdapConfig
from evqueues.config.fields import CONTROL
from evqueues.directory.addresses import addresses
from evqueues.directory.ldap_connection import Connection, Entry
from evqueues.directory.names import name_key, name_keys
from evqueues.directory.protocol import DirectoryError, Group, Login, Person, Snapshot, Verdict
from evqueues.units import DAY

_LOGIN_PATIENCE = 20
_SENDABLE = re.compile(r"[^\x00\ud800-\udfff]{1,1024}")
"""Servers drop a connection that sends a much longer name or password."""
_OPTIONAL_UID = re.compile(r"#'[01]*'B$")
_MEMBER_ATTRIBUTES = {
    "groupofnames": "member",
    "groupofuniquenames": "uniqueMember",
    "posixgroup": "memberUid",
}
_DISABLING = {
    "nsAccountLock": ("true",),
    "loginDisabled": ("true",),
    "ds-pwp-account-disabled": ("true",),
    "accountStatus": ("disabled", "noaccess", "deleted"),
    "zimbraAccountStatus": ("locked", "closed", "pending"),
}
_ENDS = ("pwdEndTime", "krbPrincipalExpiration")


class LdapDirectory:
    """`ActiveDirectory` overrides what depends on the schema."""

    _person_attributes: tuple[str, ...] = (
        *_DISABLING,
        *_ENDS,
        *("pwdStartTime", "pwdAccountLockedTime", "pwdFailureTime", "shadowExpire", "sambaAcctFlags"),
        *("gidNumber", "createTimestamp", "modifyTimestamp"),
    )
    _group_attributes: tuple[str, ...] = ("objectClass", "gidNumber", *_MEMBER_ATTRIBUTES.values())

    def __init__(self, config: LdapConfig) -> None:
        self._config = config
        self._people_base = config.people_base or config.base
        self._groups_base = config.groups_base or config.base
        self._people_filter = config.people_filter
        self._login_attributes = [config.login_attribute]

    def snapshot(self) -> Snapshot:
        config = self._config
        with Connection(config, config.timeout) as connection:
            people = list(self._people(connection, ""))
            wanted = (config.id_attribute, "cn", "mail", *self._group_attributes)
            entries = list(connection.search(self._groups_base, config.groups_filter, wanted))
            self._refuse_shared_ids([entry for entry, _ in people] + entries)
            return Snapshot((person for _, person in people), self._groups(connection, entries, people))

    def find(self, name: str) -> Person | None:
        if not _is_name(name):
            return None
        with self._for_login() as connection:
            found = self._named(connection, name.strip())
        return found[0][1] if len(found) == 1 else None

    def check_password(self, name: str, password: str) -> Login:
        # With no password, a bind is anonymous and succeeds.
        if not (_is_name(name) and _SENDABLE.fullmatch(password)):
            return Login(Verdict.WRONG)
        with self._for_login() as connection:
            found = self._named(connection, name.strip())
            if len(found) != 1:
                return Login(Verdict.WRONG)
            entry, person = found[0]
            verdict = Verdict.DISABLED if person.disabled else connection.bind(entry.dn, password)
        return Login(verdict, person if verdict is Verdict.RIGHT else None)

    def _for_login(self) -> Connection:
        return Connection(self._config, min(self._config.timeout, _LOGIN_PATIENCE))

    def _named(self, connection: Connection, name: str) -> list[tuple[Entry, Person]]:
        """A login name comes first, since people may be free to write anything into their addresses."""
        text = escape_filter_chars(name)
        by_login = "".join(f"({attribute}={text})" for attribute in self._login_attributes)
        found = list(self._people(connection, f"(|{by_login})"))
        if found or "@" not in name or not self._config.address_attributes:
            return found
        by_address = "".join(f"({one}={text})({one}=smtp:{text})" for one in self._config.address_attributes)
        return list(self._people(connection, f"(|{by_address})"))

    def _people(self, connection: Connection, condition: str) -> Iterator[tuple[Entry, Person]]:
        config, query = self._config, f"(&{self._people_filter}{condition})"
        disabled = set()
        if config.disabled_filter:
            found = connection.search(self._people_base, f"(&{query}{config.disabled_filter})", ["1.1"])
            disabled = {entry.dn for entry in found}
        named = (config.id_attribute, config.mailbox_attribute or "cn", "cn", "displayName")
        wanted = (*named, *self._login_attributes, *config.address_attributes, *self._person_attributes)
        seen = given = 0
        for entry in connection.search(self._people_base, query, wanted):
            seen += 1
            # An entry with no login name is a card in an address book.
            if entry.text(config.login_attribute):
                given += 1
                yield entry, self._person(entry, entry.dn in disabled)
        if seen and not given and not condition:
            raise self._withheld("its people", config.login_attribute, "login_attribute")

    def _person(self, entry: Entry, disabled: bool) -> Person:
        config = self._config
        login = _naming_value(entry, config.login_attribute)
        logins = (one for attribute in self._login_attributes for one in entry.texts(attribute))
        return Person(
            id=self._id(entry),
            login=login,
            mailbox=_naming_value(entry, config.mailbox_attribute or config.login_attribute) or None,
            display_name=entry.text("displayName") or entry.text("cn") or login,
            addresses=addresses(one for name in config.address_attributes for one in entry.texts(name)),
            disabled=disabled or self._is_disabled(entry),
            other_logins=tuple(one for one in logins if one.strip() != login),
            created=_moment(entry.text("createTimestamp") or entry.text("whenCreated")),
            changed=_moment(entry.text("modifyTimestamp") or entry.text("whenChanged")),
        )

    def _id(self, entry: Entry) -> str:
        attribute = self._config.id_attribute
        values = entry.values.get(attribute.lower())
        if not values or not values[0].strip():
            raise self._withheld(f'"{entry.dn}"', attribute, "id_attribute")
        if attribute.lower().endswith("guid") and len(values[0]) == 16:
            return str(UUID(bytes_le=values[0]))
        return values[0].decode(errors="backslashreplace")

    def _refuse_shared_ids(self, entries: list[Entry]) -> None:
        first: dict[str, str] = {}
        for entry in entries:
            if (other := first.setdefault(self._id(entry), entry.dn)) != entry.dn:
                raise DirectoryError(
                    f'"{other}" and "{entry.dn}" have the same {self._config.id_attribute}; '
                    "id_attribute must be one that differs in every entry"
                )

    def _withheld(self, of: str, attribute: str, key: str = "") -> DirectoryError:
        fix = f"let bind_dn read it{key and f', or set {key}'}"
        return DirectoryError(f"{self._config.url} gives no {attribute} for {of}; {fix}")

    def _is_disabled(self, entry: Entry) -> bool:
        now = time.time()
        locked, last_day = entry.text("pwdAccountLockedTime"), entry.text("shadowExpire")
        return (
            any(entry.text(attribute).lower() in values for attribute, values in _DISABLING.items())
            or any(end is not None and end < now for end in map(_moment, map(entry.text, _ENDS)))
            or (_moment(entry.text("pwdStartTime")) or now) > now
            # A lock that follows wrong passwords is the server's to lift, at a later bind.
            or locked.startswith("00000101")
            or bool(locked and not entry.text("pwdFailureTime"))
            or (last_day.isdecimal() and 0 < int(last_day) <= now // DAY)
            or "D" in entry.text("sambaAcctFlags")
        )

    def _groups(
        self, connection: Connection, entries: list[Entry], people: list[tuple[Entry, Person]]
    ) -> Iterator[Group]:
        person_ids = {person.id for _, person in people}
        group_ids = {self._id(entry) for entry in entries}
        ids = self._ids_by_dn(connection, entries, [entry for entry, _ in people])
        by_login, by_primary_group = defaultdict(set), defaultdict(set)
        for entry, person in people:
            by_primary_group[self._primary_group(entry)].add(person.id)
            for login in entry.texts("uid") or [person.login]:
                by_login[login.lower()].add(person.id)
        by_primary_group.pop("", None)
        prefixes = self._name_prefixes(connection)
        for entry in entries:
            self._refuse_hidden_members(connection, entry)
            inside = {ids.get(dn, "") for dn in _member_dns(entry)}
            inside |= by_primary_group.get(self._group_number(entry), set())
            for login in entry.texts("memberUid"):
                if len(holders := by_login.get(login.lower(), set())) > 1:
                    raise DirectoryError(
                        f'"{entry.dn}" has the member "{login}", and {len(holders)} people have that uid; '
                        "rename one, or leave it out with people_base or people_filter"
                    )
                inside |= holders
            accounts = [prefix + name for prefix in prefixes for name in entry.texts("sAMAccountName")]
            yield Group(
                id=self._id(entry),
                name=entry.dn,
                unique_names=name_keys([self._id(entry), entry.dn, *self._security_ids(entry)]),
                short_names=name_keys([*entry.texts("cn"), *entry.texts("mail"), *accounts]),
                people=frozenset(inside & person_ids),
                groups=frozenset(inside & group_ids),
            )

    def _ids_by_dn(self, connection: Connection, groups: list[Entry], people: list[Entry]) -> dict[str, str]:
        """The id for each member as groups spell it, but for those that are no person or group of ours."""
        ids = {entry.dn: self._id(entry) for entry in people + groups}
        unknown = {dn for group in groups for dn in _member_dns(group)} - ids.keys()
        if not unknown:
            return ids
        # Somebody who was renamed or moved after they were read is in their groups under the new name.
        config = self._config
        for base, query in (
            (self._people_base, self._people_filter),
            (self._groups_base, config.groups_filter),
        ):
            for entry in connection.search(base, query, [config.id_attribute]):
                if entry.values:
                    ids.setdefault(entry.dn, self._id(entry))
        by_key = {name_key(dn): one for dn, one in ids.items()}
        return ids | {dn: found for dn in unknown if (found := by_key.get(name_key(dn)))}

    def _refuse_hidden_members(self, connection: Connection, group: Entry) -> None:
        if any(map(group.text, _MEMBER_ATTRIBUTES.values())):
            return
        for kind in group.texts("objectClass"):
            attribute = _MEMBER_ATTRIBUTES.get(kind.lower())
            if attribute and connection.hides(group.dn, attribute):
                raise self._withheld(f'"{group.dn}"', attribute)

    def _primary_group(self, person: Entry) -> str:
        """The `_group_number` of the group that has a person without listing them."""
        return person.text("gidNumber")

    def _group_number(self, group: Entry) -> str:
        return group.text("gidNumber")

    def _security_ids(self, group: Entry) -> list[str]:
        return []

    def _name_prefixes(self, connection: Connection) -> list[str]:
        """What may stand before a group's account name."""
        return []


def _moment(text: str) -> float | None:
    """Of a time as LDAP writes it, such as "20240131120000.0Z"."""
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}").timestamp() if text else None
    except ValueError:
        return None


def _is_name(name: str) -> bool:
    return bool(_SENDABLE.fullmatch(name.strip())) and not CONTROL.search(name.strip())


def _member_dns(group: Entry) -> list[str]:
    unique = (_OPTIONAL_UID.sub("", one) for one in group.texts("uniqueMember"))
    return [dn for dn in (*group.texts("member"), *unique) if dn]


def _naming_value(entry: Entry, attribute: str) -> str:
    """Of several values, the one in the entry's DN, or else the first."""
    values = entry.texts(attribute)
    if len(values) > 1:
        dn = name_key(entry.dn)
        values.sort(key=lambda value: not dn.startswith(name_key(f"{attribute}={value}") + ","))
    return values[0].strip() if values else ""
