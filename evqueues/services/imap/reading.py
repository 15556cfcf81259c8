"""Reading and searching the mail of a folder that a mail program has open."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evqueues.archive.handle import Archive, Removed
from evqueues.catalog import imap_uids
from evqueues.catalog.database import batched
from evqueues.catalog.imap_uids import Stored
from evqueues.catalog.tombstones import with_fellow_reports
from evqueues.model import VaultError
from evqueues.search import searcher
from evqueues.search.query import Node
from evqueues.services.access import NoSuchItem, readable
from evqueues.services.actor import Actor
from evqueues.services.imap.folders import Folder, View
from evqueues.services.imap.memory import SMALL, Room
from evqueues.services.journal import read_copy
from evqueues.services.mail import scope_of
from evqueues.units import HOUR
from evqueues.vault.pack import Pack

log = logging.getLogger(__name__)

_IN_AN_ENTRY = 1000


class Reader:
    """One connection's reading of one folder. The trail gets each thing once an hour, not for each command."""

    def __init__(self, folder: Folder, room: Room) -> None:
        self.folder, self.room = folder, room
        self._audited: set[str] = set()
        """Items, and the folder's key once it was browsed."""
        self._audited_since = time.monotonic()
        self._last: dict[str, bytes] = {}

    def rest(self, unless: str | None = None) -> None:
        """Let go of the last message, which is kept because mail programs fetch a large one in many pieces."""
        if unless not in self._last:
            self._last = {}
            self.room.leave()

    @property
    def _place(self) -> dict[str, Any]:
        return {"mailbox": self.folder.mailbox_id, "folder": self.folder.name or None}

    def note_browsing(self, archive: Archive, actor: Actor) -> None:
        """Before any header is sent."""
        if self._not_audited([self.folder.key]):
            actor.audit(archive, "synchronized", once=True, **self._place)
            self._audited.add(self.folder.key)

    def note_search(self, archive: Archive, actor: Actor, query: str, hits: int) -> None:
        actor.audit(archive, "searched", query=query, **self._place, hits=hits)

    def note_reading(self, archive: Archive, actor: Actor, item_ids: Sequence[str]) -> None:
        """Before anything of these messages' bodies is sent."""
        if new := self._not_audited(item_ids):
            with archive.catalog.write() as db:
                for some in batched(sorted(new), _IN_AN_ENTRY):
                    actor.audit_in(db, "read", items=some)
            self._audited.update(new)

    def _not_audited(self, keys: Sequence[str]) -> list[str]:
        if time.monotonic() - self._audited_since > HOUR:
            self._audited, self._audited_since = set(), time.monotonic()
        return [one for one in keys if one not in self._audited]

    def read(
        self, archive: Archive, actor: Actor, item_ids: Sequence[str], *, whole: bool
    ) -> dict[str, bytes | None]:
        """Each message, or if not `whole` at least its header. The caller notes what it does with them.

        One that was removed, or is no longer the actor's to read, is left out. None stands for a damaged one.
        Ask for a large message alone, and be ready for Crowded.
        """
        self.folder.require_right(actor)
        archive.require_vault()
        found: dict[str, bytes | None] = {}
        for pack, digest, row in _in_reading_order(archive, self._allowed(archive, actor, item_ids)):
            try:
                if self.folder.view is View.PARTICIPANT:
                    self._make_room(row)
                    found[row.id] = read_copy(archive, actor, row.id)[1]
                else:
                    found[row.id] = self._last.get(row.id) or self._message(archive, pack, digest, row, whole)
            except (NoSuchItem, Removed):
                continue
            except VaultError as error:
                log.error("item %s cannot be read: %s", row.id, error)
                found[row.id] = None
        if whole:
            self._last = {one: raw for one in item_ids[-1:] if (raw := found.get(one))}
        return found

    def _message(self, archive: Archive, pack: Pack | None, digest: str, row: Stored, whole: bool) -> bytes:
        try:
            if pack and not whole and (start := pack.before_shared(digest, SMALL)):
                return start
            if pack:
                self._make_room(row)
                return pack.read_by_hash(row.id, digest)
        except VaultError:
            pass  # Compaction may have moved it, which the archive's slower way copes with.
        self._make_room(row)
        return archive.read_by_hash(row.id, row.pack, digest)

    def _make_room(self, row: Stored) -> None:
        if row.size > SMALL:
            self.room.take(row.size)

    def _allowed(self, archive: Archive, actor: Actor, item_ids: Sequence[str]) -> list[Stored]:
        with archive.catalog.read() as db:
            rows = imap_uids.stored(db, item_ids)
            if self.folder.view is View.PARTICIPANT:
                return rows  # `read_copy` decides.
            owners = {one for one in {row.mailbox_id for row in rows} if actor.reads_all_of(one)}
            others = [row.id for row in rows if row.mailbox_id not in owners]
            shared = readable(db, archive.config, actor, others) if others else {}
        return [row for row in rows if row.mailbox_id in owners or row.id in shared]

    def search(self, archive: Archive, actor: Actor, tree: Node) -> set[str]:
        """The ids that match in the folder's mailbox. The index may not yet know which folder has them now."""
        self.folder.require_right(actor)
        with searcher.reading(archive, scope_of(archive, actor), self.folder.mailbox_id) as index:
            found = [one for ids in index.reader.all_ids(index.search(tree, once=False)) for one in ids]
        if actor.auditor:
            with archive.catalog.read() as db:
                found = with_fellow_reports(db, found)
        return set(found)


def _in_reading_order(archive: Archive, rows: list[Stored]) -> Iterator[tuple[Pack | None, str, Stored]]:
    """Each with its pack, if that opens, and its hash. Neighbours share a frame, which is then unpacked once."""
    by_pack = defaultdict(list)
    for row in rows:
        by_pack[row.pack].append((row.sha256.hex(), row))
    for name, theirs in by_pack.items():
        try:
            pack = archive.pack(name)
        except VaultError:
            pack = None
        for _, digest, row in sorted(
            [(pack.position(digest) if pack else 0, digest, row) for digest, row in theirs]
        ):
            yield pack, digest, row
