"""The config's patterns compared with the names that the catalog knows, and what waits for a mistyped one."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from sqlalchemy import Connection, Text, case, cast, func, select

from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Row
from evqueues.catalog.provisioning import rule_for
from evqueues.catalog.settings import LISTED
from evqueues.catalog.tables import folders, locations, mailbox_names, mailboxes
from evqueues.config.groups import GroupRule
from evqueues.config.policy import Policy
from evqueues.config.settings import Config
from evqueues.config.unmatched import (
    MAILBOX_KEYS,
    Names,
    Unmatched,
    archive_folder,
    might_keep_longer,
    might_leave,
    of_policy,
    of_server,
)
from evqueues.model import ConfigError

_BETWEEN = "\x1e/\x1e"


def note_listed(db: Connection, server: str, names: Iterable[str]) -> None:
    """Remember what a server lists, since a mailbox that the config leaves out gets no row."""
    if LISTED.of(server).get(db) != (listed := sorted(names)):
        LISTED.of(server).set(db, listed)


def _mailboxes(db: Connection, config: Config, server: str) -> set[str]:
    """With those that have left or were renamed, for whose mail an entry still counts."""
    settings = config.servers[server]
    names = {*settings.journal_mailboxes, *(LISTED.of(server).get(db) or ())}
    with suppress(ConfigError):  # The runs fail for it, and say so.
        names.update(settings.listed_mailboxes() or ())
    return names | set(db.scalars(select(mailbox_names.c.name).where(mailbox_names.c.server == server)))


def _add_folders(
    db: Connection, config: Config, names: Names, without: Collection[tuple[str, str]] = ()
) -> None:
    """Of the policies that name folders. Mailboxes are read by kind, and one by one only where the name decides."""
    by_name = [name for name, server in config.servers.items() if server.mailbox_policies]
    decides = mailboxes.c.server.in_(by_name) | one_of(mailboxes.c.name, [one for _, one in without])
    groups = func.coalesce(cast(mailboxes.c.groups, Text), "null")
    kind = mailboxes.c.server + _BETWEEN + groups + _BETWEEN + case((decides, mailboxes.c.name), else_="")
    theirs = mailboxes.c.server.in_(config.servers) & ~mailboxes.c.journal
    kinds = defaultdict(list)
    for one in db.scalars(select(kind).where(theirs).distinct()):
        server, its_groups, mailbox = one.split(_BETWEEN, 2)
        settings = config.servers[server]
        policy = settings.policy_name(mailbox, settings.rule_of(json.loads(its_groups)))
        if policy and _names_folders(config.policies[policy]):
            kinds[policy, (server, mailbox) in without].append(one)
    for (policy, is_former), alike in kinds.items():
        owners = select(mailboxes.c.id).where(theirs, one_of(kind, alike))
        each = select(folders.c.present, folders.c.name).where(folders.c.mailbox_id.in_(owners))
        found = each.distinct().subquery()
        # One text is read several times as fast as a row for each name.
        query = select(found.c.present, func.aggregate_strings(found.c.name, _BETWEEN)).group_by(
            found.c.present
        )
        for present, joined in db.execute(query):
            known = names.folders if present and not is_former else names.former_folders
            known[policy].update(joined.split(_BETWEEN))


def _names_folders(policy: Policy) -> bool:
    return bool(policy.exclude_folders or policy.folders or policy.archive_folder)


def known_names(db: Connection, config: Config, without: Collection[tuple[str, str]] = ()) -> Names:
    """The folders of the mailboxes in `without`, by server and name, count only as former ones."""
    names = Names()
    for name, server in config.servers.items():
        is_listed = LISTED.of(name).get(db) is not None or (
            not server.groups and (server.mailboxes or server.mailboxes_file or server.users_file)
        )
        if any(getattr(server, key) for key in MAILBOX_KEYS) and (is_listed or not server.has_people):
            names.mailboxes[name] = _mailboxes(db, config, name)
    if any(map(_names_folders, config.policies.values())):
        _add_folders(db, config, names, without)
    return names


def _folders_of(db: Connection, server: str, mailbox: str) -> Sequence[Row]:
    theirs = (mailboxes.c.server == server) & (mailboxes.c.name == mailbox)
    query = select(folders.c.name, folders.c.present).join_from(folders, mailboxes)
    return db.execute(query.where(theirs)).all()


def _near_misses(
    db: Connection, config: Config, server: str, mailbox: str, journal: bool, given: GroupRule | None
) -> list[Unmatched] | None:
    """Those that may be meant for this mailbox or its folders.

    None if no pattern even looks like one. Only otherwise are the other mailboxes looked at.
    """
    settings = config.servers[server]
    found: list[Iterable[Unmatched]] = []
    if suspects := {miss.pattern for miss in of_server(server, settings, [mailbox]) if miss.meant}:
        found.append(of_server(server, settings, _mailboxes(db, config, server) | {mailbox}, suspects))
    name = None if journal else settings.policy_name(mailbox, given)
    if name and ((policy := config.policies[name]).exclude_folders or policy.folders):
        own = _folders_of(db, server, mailbox)
        present, every = [row.name for row in own if row.present], [row.name for row in own]
        if any(
            miss.meant and miss.key != "archive_folder" for miss in of_policy(name, policy, present, every)
        ):
            _add_folders(db, config, names := Names())
            found.append(of_policy(name, policy, names.folders[name], names.former_folders[name]))
    return [miss for some in found for miss in some if miss.meant] if found else None


def allowing_for_typos(db: Connection, config: Config, server: str, mailbox: str, policy: Policy) -> Policy:
    """An ordinary mailbox's policy, under which the originals that a mistyped pattern might protect stay."""
    misses = _near_misses(db, config, server, mailbox, False, rule_for(db, config, server, mailbox))
    if misses is None and not policy.archive_folder:
        return policy
    present = {row.name for row in _folders_of(db, server, mailbox) if row.present}
    if misses is not None:
        # A first run knows no folders yet. So that what it spares is evaluated again, each set of misses,
        # the empty one too, makes another policy.
        policy = policy.sparing(
            {
                miss.what: [
                    name for name in present if might_leave(miss, config, server, mailbox, name, policy)
                ]
                for miss in misses
            }
        )
    return policy.model_copy(update={"archive_folder": archive_folder(policy, present)})


def kept_for_typos(db: Connection, config: Config, rows: Collection[Row]) -> dict[str, str]:
    """For each of these items to which a mistyped pattern might give a longer retention, in words which."""
    kept = {}
    theirs = mailboxes.c.id.in_({row.mailbox_id for row in rows}) & mailboxes.c.server.in_(config.servers)
    for box in db.execute(select(mailboxes).where(theirs)).all():
        ids = [row.id for row in rows if row.mailbox_id == box.id]
        placed = select(locations.c.item_id, folders.c.name).join_from(locations, folders)
        given = config.servers[box.server].rule_of(box.groups)
        for miss in _near_misses(db, config, box.server, box.name, box.journal, given) or ():
            for item_id, folder in db.execute(placed.where(locations.c.item_id.in_(ids))):
                if might_keep_longer(
                    miss, config, box.server, box.name, folder, journal=box.journal, given=given
                ):
                    kept[item_id] = f"{miss.what} {miss.cause} Correct it or remove it"
    return kept
