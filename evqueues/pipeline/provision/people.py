"""How an answer of the directory differs from the catalog's people, groups and addresses."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from evqueues.catalog import people
from evqueues.catalog.events import AddressSpan, GroupFacts, PersonFacts
from evqueues.catalog.problems import Problem
from evqueues.catalog.settings import DIRECTORY_CONFIRMED_AT, DIRECTORY_READ_AT
from evqueues.catalog.tables import PersonState
from evqueues.directory.names import name_key
from evqueues.directory.protocol import DirectoryError, Person, Snapshot
from evqueues.units import DAY

_NAMED = 5
_FEW_IN_A_DAY = 5


@dataclass(frozen=True)
class PeoplePlan:
    before: Mapping[str, PersonFacts]
    after: Mapping[str, PersonFacts]
    changed: list[PersonFacts]
    groups: list[GroupFacts]
    gone_groups: list[str]
    doubts: list[Problem]


def is_much_shorter(lost: int, had: int) -> bool:
    """More than a tenth or than 100, or half. One is never much, and two only of four."""
    return lost > max(2, min(had // 10, 100)) or (lost > 1 and 2 * lost >= had)


def some_of(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")


def confirm_or_mend(server: str = "") -> str:
    confirm = shlex.join(filter(None, ("evqueues", "mailbox", "confirm-gone", server)))
    return f"mend the directory and run `evqueues sync`, or if it is right, run `{confirm}`"


def plan_people(db: Connection, snapshot: Snapshot, now: float, *, accept: bool = False) -> PeoplePlan:
    """An answer in doubt still adds people. It ends rights and gives none, and makes nobody a leaver."""
    if not snapshot.people:
        raise DirectoryError("the directory gave no people at all")
    before, groups_before = people.all_people(db), people.all_groups(db)
    within = _groups_above(snapshot)
    told = _groups(snapshot, within)
    missing = {
        one["id"]: one
        for one in before.values()
        if one["state"] != PersonState.LEFT and one["id"] not in snapshot.people
    }
    lacking = [
        *_people_lacking(db, before.values(), missing.values(), now),
        *_groups_lacking(snapshot, within, before, groups_before),
    ]
    doubts = [] if accept else _doubts(lacking)
    groups = _joined(groups_before, told) if doubts else told
    previous = DIRECTORY_READ_AT.get(db) or max((one["since"] for one in before.values()), default=None)
    after = dict(before)
    for person in snapshot.people.values():
        old = before.get(person.id)
        after[person.id] = new = _facts(person, within[person.id], old, previous, now)
        if doubts:
            had = _nested(old["groups"], groups_before) - set(old["withheld"]) if old else set()
            new["groups"] = sorted({*(old["groups"] if old else ()), *within[person.id]})
            kept = had & _nested(within[person.id], told)
            new["withheld"] = sorted(_nested(new["groups"], groups) - kept)
            if old and old["state"] == PersonState.DISABLED:
                new.update({"state": old["state"], "since": old["since"]})
    for old in missing.values():
        after[old["id"]] = new = old.copy()
        if doubts:
            new["withheld"] = sorted(_nested(old["groups"], groups))
        else:
            new.update({"state": PersonState.LEFT, "since": now, "groups": [], "withheld": []})
            new["addresses"] = _spans(old["addresses"], (), previous, now)
    return PeoplePlan(
        before,
        after,
        [one for key, one in after.items() if one != before.get(key)],
        [one for key, one in groups.items() if one != groups_before.get(key)],
        sorted(groups_before.keys() - groups.keys()),
        doubts,
    )


def _groups_above(snapshot: Snapshot) -> defaultdict[str, list[str]]:
    """By the id of each person and group, those of the groups that it is directly in, sorted."""
    above = defaultdict(list)
    for key, group in sorted(snapshot.groups.items()):
        for member in (*group.people, *group.groups):
            above[member].append(key)
    return above


def _groups(snapshot: Snapshot, within: Mapping[str, list[str]]) -> dict[str, GroupFacts]:
    names = defaultdict(list)
    for key, groups in sorted(snapshot.group_names.items()):
        for group in groups:
            names[group.id].append(key)
    return {
        key: GroupFacts(id=key, name=group.name, groups=within[key], names=names[key])
        for key, group in snapshot.groups.items()
    }


def _joined(before: Mapping[str, GroupFacts], told: Mapping[str, GroupFacts]) -> dict[str, GroupFacts]:
    joined = {**before, **{key: one.copy() for key, one in told.items()}}
    for key in before.keys() & told.keys():
        joined[key]["groups"] = sorted({*before[key]["groups"], *told[key]["groups"]})
    return joined


def _nested(direct: Iterable[str], groups: Mapping[str, GroupFacts]) -> set[str]:
    found, new = set[str](), set(direct)
    while new:
        found |= new
        new = {above for one in new if one in groups for above in groups[one]["groups"]} - found
    return found


def _people_lacking(
    db: Connection, before: Collection[PersonFacts], missing: Collection[PersonFacts], now: float
) -> Iterator[str]:
    """The last day's leavers count too, against an answer that shrinks a little at a time."""
    believed_at, lately = (
        DIRECTORY_READ_AT.get(db) or now,
        max(now - DAY, DIRECTORY_CONFIRMED_AT.get(db) or 0),
    )
    # Joiners whom an answer in doubt has added do not make its loss look smaller.
    had = sum(one["state"] != PersonState.LEFT and one["since"] <= believed_at for one in before)
    left = sum(one["state"] == PersonState.LEFT and one["since"] > lately for one in before)
    lacking = f"{len(missing):,} of its people ({some_of(one['login'] for one in missing)})"
    if is_much_shorter(len(missing), had):
        yield lacking
    elif missing and left + len(missing) > max(_FEW_IN_A_DAY, (left + had) // 10):
        yield f"{lacking}, after many others within a day"


def _groups_lacking(
    snapshot: Snapshot,
    within: Mapping[str, list[str]],
    before: Mapping[str, PersonFacts],
    groups: Mapping[str, GroupFacts],
) -> Iterator[str]:
    gone = [one["name"] for key, one in groups.items() if key not in snapshot.groups]
    if is_much_shorter(len(gone), len(groups)):
        yield f"{len(gone):,} of its groups ({some_of(gone)})"
    stayed = before.keys() & snapshot.people.keys()
    had = sum(len(before[key]["groups"]) for key in stayed)
    if is_much_shorter(had - sum(len(within[key]) for key in stayed), had):
        lost = sum(len(set(before[key]["groups"]).difference(within[key])) for key in stayed)
        yield f"{lost:,} of its memberships"


def _doubts(lacking: Sequence[str]) -> list[Problem]:
    """Confirming compares the words, so they hold no total that joiners would change."""
    cause = f"it lacks {' and '.join(lacking)}, as if it were cut short; nobody counts as a leaver meanwhile"
    return [Problem("the directory's answer", cause, confirm_or_mend())] if lacking else []


def _facts(
    person: Person, groups: list[str], old: PersonFacts | None, previous: float | None, now: float
) -> PersonFacts:
    state = PersonState.DISABLED if person.disabled else PersonState.ACTIVE
    logins = {person.login, *person.other_logins}
    return PersonFacts(
        id=person.id,
        login=person.login,
        mailbox=person.mailbox,
        display_name=person.display_name,
        address=next(iter(person.addresses), None),
        state=state,
        since=old["since"] if old and old["state"] == state else now,
        groups=groups,
        created=person.created,
        changed=old["changed"] if old else person.changed,
        withheld=[],
        logins=sorted(set(map(name_key, logins))),
        addresses=_spans(old["addresses"] if old else [], person.addresses, previous, now),
    )


def _spans(
    old: list[AddressSpan], addresses: Collection[str], previous: float | None, now: float
) -> list[AddressSpan]:
    spans = [span.copy() for span in old]
    held = {span["address"]: span for span in spans if span["until"] is None}
    for address, span in held.items():
        if address not in addresses:
            span.update({"seen_at": max(previous or 0, span["since"]), "until": now})
    return spans + [
        AddressSpan(address=address, absent_at=previous, since=now, seen_at=None, until=None)
        for address in addresses
        if address not in held
    ]
