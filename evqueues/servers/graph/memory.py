"""What a session has read of a mailbox. One that is cut short leaves it for the process's next sessions.

Without that, a batch that costs more requests than the server grants at a time would never get through.
Nothing in it is trusted: a version counts only once the server has confirmed its change key.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from evqueues.servers.graph.answers import Json
from evqueues.units import HOUR

_MAX_VERSIONS = 2000
_MAX_BYTES = 64 << 20
_MAX_MAILBOXES = 4
_KEPT_SECONDS = 2 * HOUR


@dataclass(slots=True)
class Version:
    item: Json
    whole: bool
    """Whether `item` has the content properties too."""
    mime: bytes | None = None
    stream: bytes | None = None

    @property
    def change_key(self) -> str:
        return str(self.item["changeKey"])

    def note_read(self, read: bool) -> None:
        """Reading a message need not give it a new change key, though its stream changes."""
        if read != self.item["isRead"]:
            self.item["isRead"], self.stream = read, None

    @property
    def size(self) -> int:
        body = self.item["body"]["content"] if self.whole else ""
        return len(body) + len(self.mime or b"") + len(self.stream or b"")


@dataclass(slots=True)
class Round:
    """How far a delta query has got."""

    link: str
    whole: bool
    keys: dict[str, None] = field(default_factory=dict)
    gone: dict[str, None] = field(default_factory=dict)


@dataclass
class Memory:
    versions: dict[str, Version] = field(default_factory=dict)
    rounds: dict[tuple[str, str | None], Round] = field(default_factory=dict)
    wanted_until: float = 0

    def note_cut_short(self) -> None:
        """Other work may open the mailbox before the work that was cut short is tried again."""
        self.wanted_until = time.time() + _KEPT_SECONDS

    def trim(self, keep: Collection[str]) -> None:
        """Forget the oldest versions beyond the limits."""
        size = sum(version.size for version in self.versions.values())
        kept = set(keep)
        for key in [key for key in self.versions if key not in kept]:
            if size <= _MAX_BYTES and len(self.versions) <= _MAX_VERSIONS:
                break
            size -= self.versions.pop(key).size


_left: dict[tuple[str, str], Memory] = {}


def take_over(url: str, user: str) -> Memory:
    return _left.pop((url, user), None) or Memory()


def leave(url: str, user: str, memory: Memory) -> None:
    _left[url, user] = memory
    wanted = [mailbox for mailbox, one in list(_left.items()) if one.wanted_until > time.time()]
    for mailbox in _left.keys() - wanted[-_MAX_MAILBOXES:]:
        _left.pop(mailbox, None)
