"""What a search index must do. `SearchIndexContract` in the tests holds each backend to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from evqueues.model import EvqueuesError

if TYPE_CHECKING:  # The processes that parse mail start a third sooner without it.
    from evqueues.search.query import Name, Node

FORMAT = 5
"""Raise it with any change to the fields, the words or the text that is read. Indexes are then rebuilt."""

HEADER_FIELDS = ("from", "to", "cc", "bcc")
WRAPPER_FIELDS = {name: f"envelope_{name}" for name in ("subject", "filename", "body", *HEADER_FIELDS)}
"""For each field of a message, the one for what its journal reports say and hold themselves."""

LABELS = ("sender", "person", "filetype")
"""The From address; "name<address" for From, To and Cc; and the endings of the files' names."""

UNREAD_FLAG, GUESSED_FLAG = "unread ", "guessed "
"""Each stands before a field's name. The field may lack words; or it may also have wrong ones."""
JOINED_FLAG = "joined"
"""The entry is that of several reports."""

JOURNAL = "journal"
"""To a participant, the id of the one mailbox that all the journals' mail is in."""


class IndexUnavailable(EvqueuesError):
    """The index is missing, damaged or being rebuilt."""


class IndexDown(IndexUnavailable):
    """Its cluster does not answer, or refuses. Nothing says that the index is damaged, so it is not rebuilt."""


class PrefixTooShort(IndexUnavailable):
    """The index is sound, but too many of its words fit a phrase's star."""


@dataclass(frozen=True, slots=True, order=True)
class Span:
    """An address in lower case, from one second until before another."""

    address: str
    since: int
    until: int


@dataclass(frozen=True, slots=True)
class Participation:
    """Who sent or received a journaled message."""

    addresses: frozenset[str]
    first: int
    last: int
    """It was delivered between these seconds, and only who had an address all that time took part."""
    size: int
    """Of their copy. The report's would tell how many recipients it has."""

    def admits(self, spans: Iterable[Span]) -> bool:
        return any(
            one.address in self.addresses and one.since <= self.first and self.last < one.until
            for one in spans
        )


@dataclass(slots=True)
class Entry:
    """One hit: an item, or all reports of one journaled message."""

    ids: list[str]
    """The first one stands for the hit."""
    mailbox_id: str
    folders: list[str]
    received: int
    size: int
    stamp: int = 0
    """A digest of what the catalog said of it, to tell whether it must be indexed again."""
    flags: set[str] = field(default_factory=set)
    """Any of attachment, unindexed and sent, and those above."""
    texts: dict[str, list[str]] = field(default_factory=dict)
    addresses: dict[str, list[str]] = field(default_factory=dict)
    sent_at: int | None = None
    """By the Date header. Without one, `received` stands in."""
    thread: list[str] = field(default_factory=list)
    """Keys in hex. Entries that share one belong to one conversation."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """Distinct values to count by, for each of LABELS."""
    message: int = 0
    """Equal for the copies of one message, and 0 if they cannot be told."""
    participation: Participation | None = None


@dataclass(frozen=True, slots=True)
class Scope:
    """What somebody may search."""

    everything: bool = False
    """All mailboxes and journals, with envelopes and Bcc."""
    mailboxes: frozenset[str] = frozenset()
    """The ids of one's own mailboxes."""
    folders: frozenset[tuple[str, str]] = frozenset()
    """Shared folders, as mailbox id and folder name."""
    journal: frozenset[Span] = frozenset()
    """The addresses by which one took part in journaled mail. That is in JOURNAL and in no folder, has the size of
    one's copy, and is never `unindexed`, which its report may be the cause of."""
    within: "Node | None" = None
    """The mail of one's cases, in place of all the above. A Resolver searches it as it would `everything`, and no
    backend sees this field. Code that goes by the other fields alone finds nothing."""

    def sees(self, mailbox_id: str, folder: str) -> bool:
        return self.everything or mailbox_id in self.mailboxes or (mailbox_id, folder) in self.folders


@dataclass(frozen=True, slots=True)
class Search:
    """A query, who asks it, and what only the catalog can say about it."""

    tree: "Node"
    """A backend gets it from a Resolver, so without `word~` and `thread:`."""
    scope: Scope
    mailbox_ids: Callable[["Name"], list[str]] = lambda _: []
    """The mailboxes that a `mailbox:` term means."""
    shared_items: Callable[[str, str], Sequence[str]] = lambda *_: ()
    """The ids that a shared folder shows, by mailbox id and folder name."""
    mailbox_id: str | None = None
    folder: str | None = None
    once: bool = False
    """Leave out a participant's copy if the same message also matches in a mailbox, or earlier in a journal."""


@dataclass(frozen=True, slots=True)
class Tally:
    values: dict[str, dict[str, int]]
    """For each label, the commonest first."""
    periods: list[int]
    """The mail that was received from each of the rising times until the next."""


class Position(NamedTuple):
    """An entry's place in the order of receipt, which no other entry's arrival changes."""

    received: int
    id: str


class Match(NamedTuple):
    received: int
    id: str
    message: int
    """As in its Entry."""


class Removed(NamedTuple):
    id: str
    received: int
    expired: bool
    """If so, the mail of the following days is likely to go next."""


def fields_for(asked: str) -> list[str]:
    """The fields of a message that are searched for a field of a query."""
    people = [name for name in HEADER_FIELDS if asked in ("", "participant", name)]
    return people + [name for name in ("subject", "filename", "body") if asked in ("", name)]


class IndexReader(Protocol):
    """It gives each entry's first id, and none outside the search's scope.

    From its first call of `stamps` on, if not from its start, it sees no later change.
    """

    def page(self, search: Search, limit: int, offset: int, *, by_score: bool) -> tuple[int, list[str]]:
        """The exact count, and one page of ids, the best or else the highest positions first."""

    def page_after(self, search: Search, limit: int, after: Position | None) -> tuple[int, list[Position]]:
        """The exact count of all matches, and the highest positions below `after`, from the highest down."""

    def all_ids(self, search: Search) -> Iterator[list[str]]:
        """Every match once, as of one moment, in slices, in any order."""

    def all_matches(self, search: Search) -> Iterator[list[Match]]:
        """As `all_ids`, with what it takes to sort the matches and to tell the copies of one message."""

    def stamps(self, search: Search, item_ids: Sequence[str]) -> dict[str, int]:
        """The stamps of the matching entries that have one of these items."""

    def tally(self, search: Search, limits: Mapping[str, int], times: Sequence[int] = ()) -> Tally:
        """Count the matches, in one pass. `limits` says how many values are wanted of LABELS, or of "folder".

        Of mail that is seen through a shared folder, only such folders count.
        """

    def thread_keys(self, search: Search) -> set[str]:
        """Those of all matches."""

    def words(self, fields: Sequence[str], prefix: str) -> set[str]:
        """The words of these fields that begin so. They are anybody's: show none that a search has not found."""


class IndexWriter(Protocol):
    """Changes that take effect at `commit`. The caller sees to it that an embedded index has one writer."""

    @property
    def version(self) -> int:
        """The index has at least this version from now on."""

    @property
    def replaced(self) -> Collection[str]:
        """The items whose entries it has overwritten while other writers may run. Look at them again: another writer
        may have found such an entry up to date, and left it."""

    def begin(self) -> None:
        """Call it before reading what is to be written. No writer that began earlier can undo what follows."""

    def stamps(self, item_ids: Sequence[str]) -> dict[str, int]:
        """The stamps of the entries that have one of these items, by their first ids, without this writer's changes."""

    def add(self, entry: Entry) -> None: ...

    def delete(self, item_ids: Sequence[str]) -> None:
        """Drop every entry so far that has one of these items."""

    def retire(self, received: Mapping[str, int]) -> None:
        """Keep a writer that began earlier from adding an entry with one of these items as its first."""

    def commit(self) -> None: ...

    def close(self) -> None:
        """Give up what is not committed."""


class SearchIndex(Protocol):
    """One generation of the index. Readers and writers raise IndexUnavailable if it is missing or damaged."""

    def create(self) -> None: ...

    def version(self) -> int:
        """A number that grows with each commit that changes something, or -1 if there is no index."""

    def intact(self, *, thorough: bool) -> bool:
        """Whether the index opens. A thorough check also finds damage inside its files."""

    def reader(self) -> AbstractContextManager[IndexReader]: ...

    def writer(self) -> IndexWriter: ...

    def purge(self, removed: Sequence[Removed], progress: dict[str, Any]) -> float | None:
        """Take one step to get the words of deleted entries out of the files. An embedded index must have no writer.

        None once they are gone. Else call it again after so many seconds, with `progress` as it left it.
        """
