"""What the index should hold for an item. Each parser process imports this, so it leaves catalog and vault out."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from evqueues.mime.extract.content import Gatherer
from evqueues.model import EvqueuesError, VaultError
from evqueues.search.backends.protocol import JOINED_FLAG, WRAPPER_FIELDS, Entry
from evqueues.search.fields import EntryReader
from evqueues.search.participants import Copy, copy_of

Parsed = tuple[Entry, list[str]]


class StoredItem(NamedTuple):
    """Its fields are read ten times as fast as a row's."""

    id: str
    mailbox_id: str
    sha256: bytes
    size: int
    received: int
    file_id: int
    pack: str
    server: str
    name: str
    journal: bool
    """The last three are its mailbox's."""


@dataclass(slots=True)
class Described:
    """An item, or the reports of one journaled message, as the catalog has it."""

    ids: list[str]
    row: StoredItem
    """Of the first item."""
    later_rows: list[StoredItem]
    folders: list[str]
    sent: bool
    envelopes: list[dict[str, Any]]

    @property
    def stamp(self) -> int:
        facts = json.dumps([self.ids, self.row.mailbox_id, self.folders, self.sent, self.envelopes])
        return int.from_bytes(hashlib.blake2b(facts.encode(), digest_size=7).digest())

    def copy(self, raw: bytes) -> Copy | None:
        """The participants' copy of a journaled message, from the bytes of its first item."""
        return copy_of(raw, self.envelopes, [row.received for row in (self.row, *self.later_rows)])


def entry_for(
    read: Callable[[StoredItem], bytes], gatherer: Callable[[], Gatherer], one: Described, parked: str = ""
) -> Parsed:
    """The entry, and what could not be read for it. Even a message that is lost is found by its folders.

    `parked` is the cause, if the message is not to be read.
    """
    row = one.row
    entry = Entry(one.ids, row.mailbox_id, one.folders, row.received, row.size, one.stamp)
    reader = EntryReader(entry, gatherer)
    if parked:
        reader.problem("the message", parked)
        entry.stamp = 0
    for item in () if parked else (row, *one.later_rows):
        try:
            _read(reader, entry, one, item, read(item))
        except VaultError as error:
            reader.problem(str(error), "cannot be read from the vault")
            entry.stamp = 0
        except (EvqueuesError, OSError):
            raise
        except Exception as error:
            reader.problem("the message", f"cannot be parsed ({type(error).__name__})")
    if one.envelopes:
        _add_envelopes(entry, one.envelopes)
    if one.sent or row.name.casefold() in (sender.casefold() for sender in entry.addresses.get("from", ())):
        entry.flags.add("sent")
    if one.later_rows:
        entry.flags.add(JOINED_FLAG)
    return entry, reader.finish()


def _read(reader: EntryReader, entry: Entry, one: Described, row: StoredItem, raw: bytes) -> None:
    (reader.read_journaled if row.journal else reader.read)(raw)
    if row.journal and row is one.row and (copy := one.copy(raw)):
        entry.participation = copy.participation


def _add_envelopes(entry: Entry, given: list[dict[str, Any]]) -> None:
    found: dict[str, list[str | None]] = defaultdict(list)
    for envelope in given:
        found["from"] += (
            envelope["sender"],
            envelope["on_behalf_of"],
            envelope.get("smtp", {}).get("mail_from"),
        )
        for to in envelope["recipients"]:
            field = "to" if to["field"] == "recipient" else to["field"]
            found[field] += (to["address"], to["expanded"], to["forwarded"])
    for name, listed in found.items():
        distinct = list(dict.fromkeys(filter(None, listed)))
        entry.texts.setdefault(WRAPPER_FIELDS[name], []).extend(distinct)
        entry.addresses.setdefault(WRAPPER_FIELDS[name], []).extend(distinct)
