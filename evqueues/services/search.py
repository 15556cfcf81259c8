"""What the search page and the message page ask of the index. Text is read forgivingly, and never refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC

from evqueues.archive.handle import Archive
from evqueues.compliance import audit
from evqueues.search import counts as counting
from evqueues.search import forgiving, searcher
from evqueues.search import suggestions as suggesting
from evqueues.search.backends.protocol import JOURNAL
from evqueues.search.counts import Counts, Person
from evqueues.search.forgiving import Reading
from evqueues.search.hits import Hit, hits_for
from evqueues.search.query import ITEM_ID, Thread, exactly, sought, term, zone_named, zone_of
from evqueues.search.resolver import Resolver
from evqueues.search.searcher import Order
from evqueues.search.suggestions import Suggestion
from evqueues.services.access import NoSuchItem, require_readable
from evqueues.services.actor import Actor
from evqueues.services.case_access import confined_to
from evqueues.services.mail import readable_hits, scope_of
from evqueues.units import HOUR

MAX_CONVERSATION = 100
_DRIFT = 200
"""How far a hit may have moved in the list, by new or removed mail, and still be found there."""


@dataclass(frozen=True)
class Asked:
    text: str = ""
    zone: str = "UTC"
    """The one in which dates are shown. An unknown one counts as UTC."""
    order: Order = "newest"
    mailbox_id: str | None = None
    folder: str | None = None


@dataclass(frozen=True)
class Found:
    total: int
    hits: list[Hit]
    query: str
    """What was run, in the documented language. It finds the same in an export and on the command line."""
    exact: str
    """The query without other forms of its words."""
    forms: dict[str, list[str]]
    """For each word, the nearest of its other forms that are in the actor's mail."""
    as_text: list[str]
    ignored: list[str]
    """As in Reading."""
    aliases: list[str]
    """The other addresses that were searched for the people in the query, and are in the actor's mail."""
    without_aliases: str


@dataclass(frozen=True)
class Neighbours:
    previous: str | None
    next: str | None
    position: int
    total: int


def find(archive: Archive, actor: Actor, asked: Asked, *, limit: int, offset: int) -> Found:
    with _reading(archive, actor, asked) as (index, read):
        found = searcher.results(archive, index, read.tree, asked.order, limit, offset)
        named = {one.text.rstrip("~"): index.forms_in_scope(one) for one in sought(read.tree) if one.forms}
    actor.audit(
        archive, "searched", query=read.query, mailbox=asked.mailbox_id, folder=asked.folder, hits=found.total
    )
    hits, named = readable_hits(archive, actor, found.hits), {word: its for word, its in named.items() if its}
    others = sorted({one for some in found.aliases.values() for one in some})
    alone = exactly(read.query, found.aliases)
    return Found(found.total, hits, read.query, read.exact, named, read.as_text, read.ignored, others, alone)


def counts(archive: Archive, actor: Actor, asked: Asked) -> Counts:
    with _reading(archive, actor, asked) as (index, read):
        _audit_if_new(archive, actor, asked, read)
        return counting.counts(index, read.tree, zone_of(read.query) or zone_named(asked.zone) or UTC)


def suggestions(archive: Archive, actor: Actor, asked: Asked, *, thorough: bool = False) -> list[Suggestion]:
    """A page should not wait for the `thorough` ones."""
    narrowed = bool(asked.mailbox_id or asked.folder)
    with _reading(archive, actor, asked) as (index, read):
        _audit_if_new(archive, actor, asked, read)
        return suggesting.suggestions(index, read.query, narrowed=narrowed, thorough=thorough)


def people(archive: Archive, actor: Actor, typed: str) -> list[Person]:
    archive.require_vault()
    with searcher.reading(archive, scope_of(archive, actor)) as index:
        found = counting.people(index, typed)
    if found and (actor.sees_envelopes or actor.granted or actor.shared or actor.participant):
        query = term("participant", typed.strip()[:100])
        actor.audit(archive, "searched", once=True, query=query, completion=True, hits=len(found))
    return found


def neighbours(
    archive: Archive, actor: Actor, asked: Asked, item_id: str, position: int
) -> Neighbours | None:
    """The hits before and after one that stood at about this position, from 0. None if it is not there."""
    start = max(0, position - _DRIFT)
    with _reading(archive, actor, asked) as (index, read):
        _audit_if_new(archive, actor, asked, read)
        total, ids = searcher.page(index, read.tree, asked.order, 2 * _DRIFT + 1, start)
    if item_id not in ids or (start and item_id == ids[0]):
        return None
    at = ids.index(item_id)
    if at == len(ids) - 1 and start + len(ids) < total:
        return None
    return Neighbours(ids[at - 1] if at else None, next(iter(ids[at + 1 :]), None), start + at, total)


def conversation(archive: Archive, actor: Actor, item_id: str) -> list[Hit]:
    """The item's thread in the order of writing, or of a longer one the part around the item.

    Of a message that several mailboxes have, the copy in the item's own mailbox stands for all.
    """
    try:
        found = require_readable(archive, actor, item_id)
        mailbox_id = found.item.mailbox_id
        if found.with_envelope and not actor.auditor:
            actor = confined_to(actor, actor.cases)
    except NoSuchItem:
        if not (actor.participant and ITEM_ID.fullmatch(item_id)):
            raise
        mailbox_id = JOURNAL  # If it is not theirs, the search finds nothing.
    with searcher.reading(archive, scope_of(archive, actor)) as index:
        # A journal's copy must stay in its own conversation, though a mailbox has the message too.
        search = index.search(Thread(item_id), once=mailbox_id != JOURNAL)
        ids = index.reader.page(search, 100 * MAX_CONVERSATION, 0, by_score=False)[1]
    at = ids.index(item_id) if item_id in ids else 0
    start = max(0, min(at - MAX_CONVERSATION // 2, len(ids) - MAX_CONVERSATION))
    hits = hits_for(archive, ids[start : start + MAX_CONVERSATION], index.scope, [])
    hits = readable_hits(archive, actor, hits)
    shown = _from_one_place(sorted(hits, key=lambda hit: (hit.id != item_id, hit.mailbox_id != mailbox_id)))
    if any(hit.id != item_id and hit.mailbox_id not in actor.own for hit in shown):
        actor.audit(archive, "searched", once=True, query=f"thread:{item_id}", hits=len(shown))
    return sorted(shown, key=lambda hit: (hit.sent_at or hit.received, hit.received))


def _from_one_place(hits: list[Hit]) -> list[Hit]:
    """Each message from the first mailbox that has it. The journal's number of copies would tell of a Bcc."""
    home: dict[object, str] = {}
    shown = []
    for hit in hits:
        place = hit.id if hit.mailbox_id == JOURNAL else hit.mailbox_id
        if home.setdefault((hit.sender, hit.subject, hit.sent_at, *hit.snippet), place) == place:
            shown.append(hit)
    return shown


def _audit_if_new(archive: Archive, actor: Actor, asked: Asked, read: Reading) -> None:
    """These calls follow a search, which has its entry. One that does not is a search of its own."""
    detail = {"query": read.query, "mailbox": asked.mailbox_id, "folder": asked.folder}
    theirs = audit.recent_details(archive, actor.name, "searched", HOUR)
    if not any(detail.items() <= known.items() for known in theirs):
        actor.audit(archive, "searched", query=read.query, mailbox=asked.mailbox_id, folder=asked.folder)


@contextmanager
def _reading(archive: Archive, actor: Actor, asked: Asked) -> Iterator[tuple[Resolver, Reading]]:
    archive.require_vault()
    with searcher.reading(archive, scope_of(archive, actor), asked.mailbox_id, asked.folder) as index:
        read = forgiving.read(asked.text, asked.zone, lambda word: bool(index.forms_in_scope(word)))
        if not searcher.can_run(archive, read.tree):
            read = forgiving.read(asked.text, asked.zone, lambda _: False, plain=True)
        yield index, read
