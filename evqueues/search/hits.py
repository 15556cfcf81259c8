"""What a search shows of each message that it finds."""

from collections import ChainMap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace

from evqueues.archive.handle import Archive
from evqueues.catalog.database import batched
from evqueues.config.backends import S3Location
from evqueues.formatting import timestamp
from evqueues.mime import parts
from evqueues.mime.addresses import addresses
from evqueues.mime.dates import parse_date
from evqueues.mime.extract.content import has_attachment
from evqueues.mime.headers import header_text
from evqueues.mime.journal_report import split_report
from evqueues.mime.text import clean
from evqueues.model import VaultError
from evqueues.search.backends.protocol import JOURNAL, Scope
from evqueues.search.documents import describe, is_authors_folder
from evqueues.search.entries import Described
from evqueues.search.passages import Passages
from evqueues.search.query import Words
from evqueues.search.snippet import Snippet

JOURNAL_NAME = "Journal"

_RECIPIENT_BYTES = 2000
_SIDE_BY_SIDE = 25
_SMALL = 1_000_000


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
    marked_subject: Snippet
    file: str | None
    """The attachment that the snippet is from."""
    sent: bool
    """The mailbox's owner wrote it."""
    recipients: str
    """To and Cc."""
    sent_at: int | None

    def as_json(self) -> dict[str, object]:
        fields = asdict(self) | {"received": timestamp(self.received), "sent_at": timestamp(self.sent_at)}
        del fields["marked_subject"]
        return fields | {"snippet": "".join(text for text, _ in self.snippet)}


def hits_for(archive: Archive, ids: list[str], scope: Scope, words: list[Words]) -> list[Hit]:
    # The index may lag behind a move out of a shared folder.
    found = [
        one
        for one in described(archive, ids)
        if _folders(one, scope) or scope.sees(one.row.mailbox_id, "") or (scope.journal and one.row.journal)
    ]
    passages = Passages(archive.config, words)
    distant = isinstance(archive.config.vault_dir, S3Location)
    hits: dict[str, Hit] = {}
    for some in batched(found, _SIDE_BY_SIDE):
        ahead = _side_by_side(archive, [one for one in some if one.row.size <= _SMALL]) if distant else {}
        for one in some:
            # A variable for the message would hold a large one while the next is read.
            show = _participants_hit if scope.journal and one.row.journal else _hit
            if hit := show(one, ahead.get(one.row.id) or _message(archive, one), scope, passages):
                hits |= dict.fromkeys(one.ids, hit)
    return [hits[item_id] for item_id in ids if item_id in hits]


def described(archive: Archive, ids: list[str]) -> Iterator[Described]:
    for some in batched(ids):
        with archive.catalog.read() as db:
            found = describe(db, some)
        yield from found


def _side_by_side(archive: Archive, small: list[Described]) -> dict[str, bytes]:
    """Opening a pack in a bucket takes a round trip, or three for a large one."""

    def read(pack: str) -> dict[str, bytes]:
        own = Archive(archive.config, archive.catalog, read_ahead=True)  # Threads cannot share open packs.
        return {one.row.id: _message(own, one) for one in small if one.row.pack == pack}

    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        return dict(ChainMap(*pool.map(read, {one.row.pack for one in small})))


def _message(archive: Archive, one: Described) -> bytes:
    try:  # `describe` has just left out what was removed.
        return archive.read_by_hash(one.row.id, one.row.pack, one.row.sha256.hex())
    except VaultError:
        return b"Subject: (cannot be read from the vault)\n\n"


def _folders(one: Described, scope: Scope) -> list[str]:
    return [name for name in one.folders if scope.sees(one.row.mailbox_id, name)]


def _participants_hit(one: Described, raw: bytes, scope: Scope, passages: Passages) -> Hit | None:
    """It tells nothing of the report or of which journal has it."""
    copy = one.copy(raw)
    if copy is None or not copy.participation.admits(scope.journal):
        return None
    hit = _hit_of(one, copy.message, scope, passages)
    return replace(
        hit,
        server="",
        mailbox=JOURNAL_NAME,
        mailbox_id=JOURNAL,
        sha256=copy.sha256.hex(),
        size=copy.participation.size,
        sent=any(span.address in addresses(hit.sender.lower()) for span in scope.journal),
    )


def _hit(one: Described, raw: bytes, scope: Scope, passages: Passages) -> Hit:
    return _hit_of(one, split_report(raw)[0] if one.row.journal else parts.parse(raw), scope, passages)


def _hit_of(one: Described, message: parts.Part, scope: Scope, passages: Passages) -> Hit:
    row, folders = one.row, _folders(one, scope)
    subject, sender = (header_text(message.header(name)) for name in ("subject", "from"))
    to, cc = (header_text(message.header(name)[:_RECIPIENT_BYTES]) for name in ("to", "cc"))
    # A folder that the asker may not see must not show through.
    whole = scope.everything or row.mailbox_id in scope.mailboxes
    filed = one.sent if whole else any(is_authors_folder(name, None) for name in folders)
    file, snippet = passages.of(message)
    return Hit(
        id=row.id,
        server=row.server,
        mailbox=row.name,
        mailbox_id=row.mailbox_id,
        sha256=row.sha256.hex(),
        folders=folders,
        subject=subject,
        marked_subject=passages.subjects.marked(subject),
        sender=sender,
        received=row.received,
        size=row.size,
        has_attachment=has_attachment(message),
        snippet=[(clean(text), is_match) for text, is_match in snippet],
        file=file and clean(file),
        sent=filed or row.name.casefold() in addresses(sender.casefold()),
        recipients=", ".join(filter(None, (to, cc))),
        sent_at=parse_date(message.headers.get("date")),
    )
