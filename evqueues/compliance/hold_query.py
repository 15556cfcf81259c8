"""What a hold covers: of some items, and of the whole archive."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, func, select

from evqueues.archive.handle import Archive
from evqueues.catalog.database import Row, batched
from evqueues.catalog.holds import mailboxes_under
from evqueues.catalog.packs import is_live
from evqueues.catalog.tables import index_queue, items
from evqueues.config.settings import Config
from evqueues.search import copies, generations, searcher
from evqueues.search.addresses import held_aliases, with_aliases
from evqueues.search.backends.protocol import IndexUnavailable, Scope
from evqueues.search.copies import copies_of, key_of
from evqueues.search.documents import describe
from evqueues.search.hold_matching import Candidate, HoldMatcher, could_match
from evqueues.search.owners import in_mailboxes, with_owners
from evqueues.search.query import PEOPLE, Group, Node, Not, Thread, Words, address_in, leaves, parse
from evqueues.search.resolver import Resolver
from evqueues.units import DAY

_COPIES_APART = DAY
_MOST_COMPARED = 200_000
"""Matches whose other copies a preview still counts."""


@dataclass(frozen=True, slots=True)
class Covered:
    matched: Set[str] = frozenset()
    """With the other copies of a message that matches."""
    unchecked: Set[str] = frozenset()
    """These might match: the index lacks them, lags, or lacks a part that counts."""
    links: Set[str] = frozenset()
    """All items in a conversation that the query names. Without one of them, it could fall apart."""

    @property
    def ids(self) -> set[str]:
        return {*self.matched, *self.unchecked, *self.links}


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much a hold covers today."""

    matches: int | None
    """None if the index is needed to tell, and is being built."""
    copies: int | None = 0
    """Other copies of these messages. None if there are too many matches to count them."""
    unread: int = 0
    """Mail that could match in a part which the index has not read."""
    unindexed: int = 0
    """Mail that waits for the index, and is held until then."""
    unknown: Sequence[str] = ()
    """Addresses in the query by which a search finds nothing, so that they may be mistyped."""

    @property
    def nothing(self) -> bool:
        return self.matches == 0


def _tree(db: Connection, query: str) -> Node:
    return with_aliases(with_owners(db, parse(query)), partial(held_aliases, db))


def covered_by(db: Connection, config: Config, hold: Row, rows: Sequence[Row]) -> Covered:
    """Of these stored items. The hold may be a released one."""
    under = mailboxes_under(db, hold, {row.mailbox_id for row in rows})
    within = {row.id for row in rows if not hold.mailboxes or row.mailbox_id in under}
    if not hold.query:
        return Covered(within)
    tree = _tree(db, hold.query)
    threaded = any(isinstance(node, Thread) for node, _ in leaves(tree))
    ids = [row.id for row in rows if threaded or row.id in within]
    if not ids:
        return Covered()
    candidates = {
        row.id: Candidate(
            row.mailbox_id, one.ids[0], one.stamp, (row.received, one.row.received), (row.size, one.row.size)
        )
        for one in describe(db, ids)
        for row in (one.row, *one.later_rows)
    }
    state, unknown = generations.load(db), set(ids) - set(candidates)

    def check(matcher: HoldMatcher) -> Covered:
        verdicts = matcher.evaluate(tree)
        matched = verdicts.surely | (matcher.found(tree) & verdicts.possibly)
        if not hold.mailboxes:
            matched |= matcher.copies_of_found(tree)
        return Covered(matched & within, (verdicts.possibly | unknown) & within, matcher.in_threads(tree))

    if state.is_current(config, state.live):
        with suppress(IndexUnavailable), generations.index(config, str(state.live)).reader() as reader:
            return check(HoldMatcher(reader, candidates))
    return check(HoldMatcher(None, candidates))


def may_have_waiting_copies(db: Connection, hold: Row, rows: Sequence[Row]) -> set[str]:
    """Those of these items of which a copy that the hold matches could be waiting for the index.

    Copies differ in who got them, as a journal's report knows a blind copy, and arrive at about the same time.
    """
    if hold.mailboxes or not hold.query or not rows:
        return set()
    if not any(
        isinstance(node, Words) and node.field in ("", *PEOPLE) for node, _ in leaves(parse(hold.query))
    ):
        return set()
    dates = [row.received for row in rows]
    near = items.c.received.between(min(dates) - _COPIES_APART, max(dates) + _COPIES_APART)
    queued = items.c.id.in_(select(index_queue.c.item_id).where(index_queue.c.reread.is_(None)))
    waiting = db.scalars(
        select(items.c.received).where(queued, is_live, near).order_by(items.c.received)
    ).all()
    return {
        row.id
        for row in rows
        if bisect_left(waiting, row.received - _COPIES_APART)
        < bisect_right(waiting, row.received + _COPIES_APART)
    }


def coverage(archive: Archive, mailbox_ids: Set[str], query: str | None) -> Coverage:
    """With no mailboxes, in all."""
    counted = select(func.count()).select_from(items).where(items.c.file_id.is_not(None), is_live)
    counted = counted.where(items.c.mailbox_id.in_(mailbox_ids)) if mailbox_ids else counted
    if query is None:
        return Coverage(archive.catalog.scalar(counted))
    with archive.catalog.read() as db:
        tree = _tree(db, query)
        waiting = db.scalar(counted.where(items.c.id.in_(select(index_queue.c.item_id))))
    place = [in_mailboxes(*mailbox_ids)] if mailbox_ids else []
    sought = (node for node, negated in leaves(parse(query)) if isinstance(node, Words) and not negated)
    try:
        with searcher.searching(archive, query, Scope(everything=True)) as asked:
            unknown = [one for node in sought if (one := address_in(node)) and not asked.finds(node)]
            index = asked.unconfined()  # The hold's tree has its addresses and owners already.
            matches = index.count(Group(True, (tree, *place)))
            unread = index.count(Group(True, (could_match(tree), Not(tree), *place)))
            others = 0 if place else _other_copies(index, tree) if matches <= _MOST_COMPARED else None
    except IndexUnavailable:
        return Coverage(None)
    return Coverage(matches, others, unread, waiting or 0, tuple(dict.fromkeys(unknown)))


def _other_copies(index: Resolver, tree: Node) -> int:
    keys = {key_of(one) for one in copies.matches(index, tree)}
    return sum(index.count(Group(True, (copies_of(some), Not(tree)))) for some in batched(list(keys)))
