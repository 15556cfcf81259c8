"""The answer to SEARCH.

The listing answers for flags, sizes and dates of arrival, and the index for text. Where IMAP asks more exactly than
the index knows, as for a substring of a header, the index narrows the choice and the headers of the rest decide.
A set of messages is an integer, with a bit for each position.
"""

import re
from calendar import timegm
from collections.abc import Iterable, Sequence
from contextlib import suppress
from email.utils import parsedate_tz

from evqueues.imapd.fetch import Asker, batches, mails_at
from evqueues.imapd.search_keys import Among, Between, Both, Flag, Header, Key, Leaf, Not, Text
from evqueues.imapd.selection import Selection
from evqueues.imapd.syntax import No
from evqueues.mime import parts
from evqueues.mime.dates import parse_date
from evqueues.mime.headers import Headers, header_text
from evqueues.search.backends.protocol import IndexUnavailable, PrefixTooShort
from evqueues.search.query import Bound, Group, Node, Words
from evqueues.search.tokenizer import MAX_WORD_BYTES, fold, tokens
from evqueues.units import DAY

_INDEXED = ("from", "to", "cc", "subject")
"""Not Bcc, which the index shows only of the mail that one has sent."""
_NARROWING_WORDS = 3

Estimate = tuple[int, int]
"""Those that surely match, and those that may."""


def search(selection: Selection, asker: Asker, key: Key, typed: str) -> list[int]:
    """The positions of the messages that match."""
    searcher = _Searcher(selection, asker)
    sure, possible = searcher.estimate(key)
    if sure != possible:
        searcher.decide(_positions(possible & ~sure))
        sure = searcher.estimate(key)[0]
    found = [at for at in _positions(sure) if at not in selection.gone]
    if any(isinstance(leaf, Header | Text) for leaf in searcher.known):
        selection.reader.note_search(*asker(), typed, hits=len(found))
    return found


def _positions(bits: int) -> list[int]:
    return [at for at, bit in enumerate(f"{bits:b}"[::-1]) if bit == "1"]


def _bits(matching: Iterable[bool]) -> int:
    return int("0" + "".join("01"[one] for one in matching)[::-1], 2)


class _Searcher:
    def __init__(self, selection: Selection, asker: Asker) -> None:
        self.selection, self.listing, self.asker = selection, selection.listing, asker
        self.everything = (1 << len(self.listing.uids)) - 1
        self.known: dict[Leaf, Estimate] = {}

    def estimate(self, key: Key) -> Estimate:
        if isinstance(key, Not):
            sure, possible = self.estimate(key.key)
            return self.everything & ~possible, self.everything & ~sure
        if isinstance(key, Both):
            sure = possible = self.everything
            for one in key.keys:
                its = self.estimate(one)
                sure, possible = sure & its[0], possible & its[1]
            return sure, possible
        if key not in self.known:
            self.known[key] = self._estimate(key)
        return self.known[key]

    def _estimate(self, leaf: Leaf) -> Estimate:
        match leaf:
            case Header():
                return 0, self._narrowed(leaf)
            case Between(what="sent"):
                # The index has the moment, and IMAP asks for the day as it is written, in whichever time zone.
                return self._sent(leaf.low + DAY, leaf.high - DAY), self._sent(
                    leaf.low - DAY, leaf.high + DAY
                )
            case Between():
                values = self.listing.sizes if leaf.what == "size" else self.listing.received
                bits = _bits(leaf.low <= value < leaf.high for value in values)
            case Among():
                bits = self._bits_at(self.selection.positions(leaf.ranges, by_uid=leaf.by_uid, lenient=True))
            case Flag():
                having = {flags for flags in set(self.listing.flags) if leaf.name in flags.upper().split()}
                bits = _bits(flags in having for flags in self.listing.flags)
            case Text():
                bits = self._text(leaf)
        return bits, bits

    def _bits_at(self, positions: Iterable[int]) -> int:
        return _bits(map(set(positions).__contains__, range(len(self.listing.uids))))

    def _indexed(self, tree: Node) -> int:
        return _bits(map(self.selection.reader.search(*self.asker(), tree).__contains__, self.listing.ids))

    def _sent(self, low: int, high: int) -> int:
        return self._indexed(Group(True, (Bound("sent after", low), Bound("sent before", high))))

    def _narrowed(self, leaf: Header) -> int:
        words = [word for word in tokens(leaf.text) if len(word.encode()) <= MAX_WORD_BYTES]
        if words and leaf.name in _INDEXED:
            longest = sorted(words, key=len)[-_NARROWING_WORDS:]
            inside = (
                Words(leaf.name, word, (word,), prefix=True, position=0, suffix=True) for word in longest
            )
            with suppress(IndexUnavailable):
                return self._indexed(Group(True, tuple(inside)))
        return self.everything

    def _text(self, leaf: Text) -> int:
        if not leaf.text.strip():
            return self.everything
        words = tuple(tokens(leaf.text))
        if not words or any(len(word.encode()) > MAX_WORD_BYTES for word in words):
            raise No(f"[CANNOT] Only words of up to {MAX_WORD_BYTES} letters and digits can be searched for")
        field = "body" if leaf.body_only else ""
        try:
            return self._indexed(Words(field, leaf.text, words, prefix=True, position=0, suffix=True))
        except PrefixTooShort:
            return self._indexed(Words(field, leaf.text, words, prefix=False, position=0))

    def decide(self, positions: list[int]) -> None:
        """Settle every key for these messages, reading each header once."""
        undecided = (leaf for leaf, (sure, possible) in self.known.items() if sure != possible)
        matching: dict[Leaf, list[int]] = {leaf: [] for leaf in undecided}
        for batch in batches(self.selection, positions):
            self._match(batch, matching)
        for leaf, found in matching.items():
            sure, possible = self.known[leaf]
            bits = sure | (possible & self._bits_at(found))
            self.known[leaf] = (bits, bits)

    def _match(self, batch: Sequence[int], matching: dict[Leaf, list[int]]) -> None:
        mails = mails_at(self.selection, self.asker, batch, whole=False)
        for at in batch:
            if raw := mails.get(self.listing.ids[at]):
                headers = parts.read_headers(raw)
                for leaf, found in matching.items():
                    found += [at] if _holds(leaf, raw, headers, self.listing.received[at]) else ()


def _holds(leaf: Leaf, raw: bytes, headers: Headers, received: int) -> bool:
    if isinstance(leaf, Between):
        return leaf.low <= _written(headers.get("date"), received) < leaf.high
    assert isinstance(leaf, Header)
    wanted = fold(re.sub(r"\s+", " ", leaf.text))
    values = (
        value if value.isascii() else parts.parse(raw).recoded(value) for value in headers.each(leaf.name)
    )
    return any(wanted in fold(header_text(value)) for value in values)


def _written(date: bytes, received: int) -> int:
    """The time on the sender's clock, as if that were UTC."""
    with suppress(ValueError, OverflowError):
        if fields := parsedate_tz(date[:256].decode("latin-1")):
            return timegm((*fields[:3], 0, 0, 0))
    return parse_date(date) or received
