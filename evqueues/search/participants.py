"""Who took part in a journaled message, and the copy of it that they may have. See docs/journaling.md."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evqueues.mime.addresses import addresses
from evqueues.mime.dates import parse_date
from evqueues.mime.headers import VALUE, Headers, header_text
from evqueues.mime.journal_report import attached_message, authors
from evqueues.mime.parts import OPAQUE, Part, parse
from evqueues.search.backends.protocol import Participation
from evqueues.units import DAY

_LONGEST_DELAY = 8 * DAY
"""For which a sender tries to deliver to a journal that is down."""

# Named one by one, since any server on the way may note its recipients, in Received or a header of its own making.
_AUTHORED = re.compile(
    rb"\n(?:from|sender|reply-to|to|cc|subject|date|message-id|in-reply-to|references|thread-topic|thread-index"
    rb"|mime-version|content-[a-z0-9-]++|x-ms-tnef-correlator|importance|priority|x-priority|sensitivity|keywords"
    rb"|comments|organization|list-id|auto-submitted|precedence|user-agent|x-mailer)" + VALUE,
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Copy:
    participation: Participation
    message: Part
    """With all its headers."""
    head: bytes

    @property
    def raw(self) -> bytes:
        return self.head + self.message.body

    @property
    def sha256(self) -> bytes:
        digest = hashlib.sha256(self.head)
        digest.update(self.message.body)
        return digest.digest()


def copy_of(raw: bytes, envelopes: Sequence[dict[str, Any]], received: Sequence[int]) -> Copy | None:
    """From the bytes of a message's first report, and the envelopes and times of all its reports.

    None if the message cannot be parted from what names its recipients, as in Outlook's formats.
    """
    kinds = {envelope["kind"] for envelope in envelopes}
    message = parse(raw) if kinds == {"plain"} else attached_message(raw) if kinds == {"report"} else None
    if message is None or (message.type == OPAQUE and message.children):
        return None
    block = message.headers.block
    end = b"\r\n" if b"\r" in block else b"\n"
    if not (lines := [found[0][1:].removesuffix(b"\r") + end for found in _AUTHORED.finditer(block)]):
        return None
    head, first = b"".join(lines) + end, _earliest_delivery(message.headers, min(received))
    parties = {one.lower() for envelope in envelopes for one in _parties(envelope, message) if one}
    size = len(head) + len(message.body)
    return Copy(Participation(frozenset(parties), first, max(received), size), message, head)


def _earliest_delivery(headers: Headers, journaled: int) -> int:
    """An old Date alone may be a wrong clock's. With a server's stamp as old, the mail was put in the journal later."""
    written, waited_from = parse_date(headers.get("date")), journaled - _LONGEST_DELAY
    if written is not None and written > waited_from:
        return min(written, journaled)
    stamps = (one for one in map(parse_date, headers.each("received")) if one is not None)
    return next((one for one in stamps if one <= waited_from), journaled)


def recipients(envelope: dict[str, Any]) -> list[str]:
    """A list's address, or one that forwards, is not among them: whoever has it need not have got the message."""
    return [one["address"] for one in envelope["recipients"]]


def _parties(envelope: dict[str, Any], message: Part) -> Iterator[str | None]:
    if envelope["kind"] == "report":
        # A report quotes the subject, so a line break in one could add a reader to each reply and forward.
        subject = header_text(message.header("subject")).lower()
        quoted = next((value for name, value in envelope["fields"] if name.lower() == "subject"), "")
        spilled = "" if quoted.lower().split() == subject.split() else subject
        named = (envelope["sender"], envelope["on_behalf_of"], *recipients(envelope))
        yield from (one for one in named if one and one.lower() not in spilled)
        return
    yield from recipients(envelope)
    if "smtp" in envelope or "return-path" in message.headers:
        path = message.headers.get("return-path").decode(errors="replace")
        given = [envelope["smtp"]["mail_from"]] if "smtp" in envelope else addresses(path)[:1]
        # Not From alone, which anyone can write; nor MAIL FROM alone, where a server sends all copies as postmaster.
        yield from authors(message.headers).intersection(map(str.lower, given))
    else:
        yield envelope["sender"]
