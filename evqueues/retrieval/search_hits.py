"""What a search shows of each message that it finds."""

from collections.abc import Iterator
from dataclasses import dataclass

from evqueues.archiving.archive import Archive
from evqueues.catalog.database import batched
from evqueues.index.content import Gatherer, has_attachment
from evqueues.index.matching import Scope
from evqueues.index.query import Words
from evqueues.index.snippet import MAX_SEARCHED, Highlighter, Snippet
from evqueues.mime import parts
from evqueues.mime.headers import header_text
from evqueues.mime.report import split_report
from evqueues.mime.text import clean
from evqueues.model import VaultError
from evqueues.storing.indexing_entries import Described, describe

_SNIPPET_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    server: str
    mailbox: str
    mailbox_id: str
    sha256: str
    folders: list[str]
    """Those that the asker may see."""
    subject: str
    sender: str
    received: int
    size: int
    has_attachment: bool
    snippet: Snippet
    """Pieces of plain text, each with whether it is a match."""


def hits_for(archive: Archive, ids: list[str], scope: Scope, words: list[Words]) -> list[Hit]:
    hits = dict(_hits(archive, ids, scope, Highlighter(words)))
    return [hits[item_id] for item_id in ids if item_id in hits]


def described(archive: Archive, ids: list[str]) -> Iterator[Described]:
    for some in batched(ids):
        with archive.catalog.read() as db:
            found = describe(db, some)
        yield from found


def _hits(
    archive: Archive, ids: list[str], scope: Scope, highlighter: Highlighter
) -> Iterator[tuple[str, Hit]]:
    for one in described(archive, ids):
        # The index may lag behind a move out of a shared folder.
        visible = [name for name in one.folders if scope.sees(one.row.mailbox_id, name)]
        if visible or scope.sees(one.row.mailbox_id, ""):
            hit = _hit(archive, one, visible, highlighter)
            yield from ((item_id, hit) for item_id in one.ids)


def _hit(archive: Archive, one: Described, folders: list[str], highlighter: Highlighter) -> Hit:
    row = one.row
    try:  # `describe` has just left out what was removed.
        raw = archive.read_by_hash(row.id, row.pack, row.sha256.hex())
    except VaultError:
        raw = b"Subject: (cannot be read from the vault)\n\n"
    message = split_report(raw)[0] if row.journal else parts.parse(raw)
    # PDF and Office files would take too long here, so a match inside one is not shown.
    gatherer = Gatherer(lambda *_: None, MAX_SEARCHED, _SNIPPET_SECONDS)
    gatherer.message(message)
    snippet = highlighter.snippet([*gatherer.content.texts, *gatherer.content.names])
    return Hit(
        id=row.id,
        server=row.server,
        mailbox=row.name,
        mailbox_id=row.mailbox_id,
        sha256=row.sha256.hex(),
        folders=folders,
        subject=header_text(message.headers.get("subject")),
        sender=header_text(message.headers.get("from") or message.headers.get("sender")),
        received=row.received,
        size=row.size,
        has_attachment=has_attachment(message),
        snippet=[(clean(text), is_match) for text, is_match in snippet],
    )
