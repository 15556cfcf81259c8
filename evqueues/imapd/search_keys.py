"""Reads the keys of a SEARCH, RFC 3501 section 6.4.4, into a tree."""

import re
from calendar import timegm
from dataclasses import dataclass
from datetime import date
from typing import Literal

from evqueues.imapd.syntax import Bad, No, Ranges, Scanner
from evqueues.search.query import ALWAYS
from evqueues.units import DAY

MAX_KEYS = 400
MAX_DEPTH = 150
"""Clients write a choice among many as a chain of ORs."""

_CHARSETS = (b"UTF-8", b"US-ASCII", b"ISO-8859-1")
_FLAGS = ("ANSWERED", "DELETED", "DRAFT", "FLAGGED", "SEEN")
_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_DATE = re.compile(rb"([0-9]{1,2})-([a-z]{3})-([0-9]{4})")


@dataclass(frozen=True)
class Both:
    """All of the keys. Of none, every message."""

    keys: tuple["Key", ...] = ()


@dataclass(frozen=True)
class Not:
    key: "Key"


@dataclass(frozen=True)
class Among:
    ranges: Ranges
    by_uid: bool


@dataclass(frozen=True)
class Flag:
    name: str
    """In upper case."""


@dataclass(frozen=True)
class Between:
    """From `low` until before `high`."""

    what: Literal["size", "received", "sent"]
    low: int = -ALWAYS
    high: int = ALWAYS


@dataclass(frozen=True)
class Header:
    name: str
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    body_only: bool


Leaf = Among | Flag | Between | Header | Text
Key = Both | Not | Leaf


def parse(scanner: Scanner) -> Key:
    charset = b"UTF-8"
    if scanner.skip(b"CHARSET "):
        if (charset := scanner.string().upper()) not in _CHARSETS:
            raise No(f"[BADCHARSET ({b' '.join(_CHARSETS).decode()})] Unknown charset")
        scanner.space()
    reader = _Reader(scanner, "latin-1" if charset == b"ISO-8859-1" else "utf-8")
    return Both(tuple(scanner.several(lambda: reader.key(0))))


class _Reader:
    def __init__(self, scanner: Scanner, encoding: str) -> None:
        self.scanner = scanner
        self.encoding = encoding
        self.keys = 0

    def key(self, depth: int) -> Key:
        scanner = self.scanner
        self.keys += 1
        if self.keys > MAX_KEYS or depth > MAX_DEPTH:
            raise No(f"[LIMIT] A search may have {MAX_KEYS} keys, nested {MAX_DEPTH} deep")
        if scanner.data.startswith(b"(", scanner.at):
            return Both(tuple(scanner.bracketed(lambda: self.key(depth + 2))))
        if scanner.at_ranges():
            return Among(scanner.ranges(), by_uid=False)
        name = scanner.word()
        if name == "NOT":
            scanner.space()
            return Not(self.key(depth + 1))
        if name == "OR":
            scanner.space()
            one = self.key(depth + 1)
            scanner.space()
            return Not(Both((Not(one), Not(self.key(depth + 1)))))
        return self.named(name)

    def named(self, name: str) -> Key:
        scanner = self.scanner
        match name:
            case "ALL" | "OLD":
                return Both()
            case "NEW" | "RECENT":
                return Not(Both())
            case "KEYWORD" | "UNKEYWORD":
                keyword = Flag(scanner.space().word())
                return keyword if name == "KEYWORD" else Not(keyword)
            case "UID":
                return Among(scanner.space().ranges(), by_uid=True)
            case "LARGER":
                return Between("size", low=scanner.space().number() + 1)
            case "SMALLER":
                return Between("size", high=scanner.space().number())
            case "BEFORE" | "ON" | "SINCE" | "SENTBEFORE" | "SENTON" | "SENTSINCE":
                day = self.day()
                low, high = {"BEFORE": (-ALWAYS, day), "ON": (day, day + DAY), "SINCE": (day, ALWAYS)}[
                    name.removeprefix("SENT")
                ]
                return Between("sent" if name.startswith("SENT") else "received", low, high)
            case "FROM" | "TO" | "CC" | "BCC" | "SUBJECT":
                return Header(name.lower(), self.text())
            case "HEADER":
                return Header(self.text().lower(), self.text())
            case "BODY" | "TEXT":
                return Text(self.text(), body_only=name == "BODY")
        if name.removeprefix("UN") not in _FLAGS:
            raise Bad("Unknown search key")
        return Flag(f"\\{name}") if name in _FLAGS else Not(Flag(f"\\{name.removeprefix('UN')}"))

    def text(self) -> str:
        try:
            return self.scanner.space().string().decode(self.encoding)
        except UnicodeDecodeError:
            raise Bad("A search string is not UTF-8") from None

    def day(self) -> int:
        found = _DATE.fullmatch(self.scanner.space().string().lower())
        try:
            if found:
                return timegm(date(int(found[3]), _MONTHS.index(found[2]) + 1, int(found[1])).timetuple())
        except ValueError:
            pass
        raise Bad("A date is written as 31-Mar-2024")
