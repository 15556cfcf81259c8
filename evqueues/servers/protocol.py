"""What evqueues asks of a mail server. Every implementation passes tests/contracts/server_contract.py.

A folder is named by its path with "/" between levels, whatever the server's own delimiter, and the inbox
is "INBOX". Methods take batches of any length. A key whose message has gone, or whose folder has, is
passed over without an error: it is never applied to another message.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from evqueues.model import Entry, EvqueuesError


class ServerError(EvqueuesError):
    """A mailbox cannot be worked on for now. No other error leaves a server; no text holds a secret."""


class ServerDown(ServerError):
    """The whole server cannot be reached, so all its mailboxes rest."""


class CredentialsRefused(ServerDown):
    """It does not take the one login that opens all its mailboxes."""


class MailboxMissing(ServerError):
    """The server says that there is no such mailbox."""


class NotRemoved(ServerError):
    """Some messages are still there, and as they were. All the others that were named are gone."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(next(iter(errors.values())))
        self.errors = errors
        """The cause, by key."""


class Throttled(ServerError):
    """The server asks for a pause on this mailbox. The work is put off; nobody sleeps."""

    def __init__(self, text: str, seconds: float) -> None:
        super().__init__(text)
        self.seconds = seconds


@dataclass(frozen=True, slots=True)
class Folder:
    name: str
    use: Literal["trash", "junk", "drafts"] | None = None
    """From the server's special-use flags or the usual names. A subfolder has its parent's use."""
    problem: str | None = None
    """Why it is passed over, though it may hold mail. No other call is made for such a folder."""


@dataclass(frozen=True, slots=True)
class Scan:
    keys: Sequence[str]
    """Every message that came since the cursor. Older ones may be among them."""
    cursor: str
    total: int | None
    """How many messages the folder holds, or None if it is known not to have changed since the cursor."""
    gone: Sequence[str] = ()
    """Messages that have left since the cursor, as far as the server reports them."""
    identity: str | None = None
    """Differs for a folder that is recreated under the same name. None if unknown, or if `total` is None."""


@dataclass(frozen=True, slots=True)
class Mail:
    entry: Entry
    raw: bytes
    """Exactly what the server gave."""
    fingerprint: bytes | None = None
    """From a converting server: a SHA-256 of the content, which flags, categories and moves do not change.

    It stands in for the hash of `raw`, which may differ from fetch to fetch.
    """
    must_stay: str | None = None
    """Why it is not to be removed for now, though it can be archived."""


@dataclass(frozen=True, slots=True)
class Fetched:
    """A key that is in neither mapping has gone."""

    mails: dict[str, Mail]
    errors: dict[str, str] = field(default_factory=dict)
    """Why a message that is still there could not be read."""


@dataclass(frozen=True, slots=True)
class NewMail:
    raw: bytes
    received: int
    flags: frozenset[str]
    export: bytes | None = None
    """The message as a converting server exported it. A server of the same kind uses it in place of `raw`."""


@dataclass(frozen=True, slots=True)
class Appended:
    key: str | None = None
    """None if it was refused, and also if the server took it without telling the key."""
    error: str | None = None
    """Why the server refused. A refused message was certainly not written."""
    over_quota: bool = False
    """There is no room, in the quota or on the disk."""
    no_folder: bool = False


@dataclass(frozen=True, slots=True)
class Quota:
    used: int
    limit: int
    """Both in bytes."""


class Session(Protocol):
    """One open mailbox. Reading changes nothing in it: no flag, no file name, no \\Recent."""

    def folders(self) -> list[Folder]:
        """The personal folders that can hold mail: none shared or virtual."""

    def scan(self, folder: str, cursor: str | None) -> Scan:
        """What may be new since an earlier scan's cursor. With None or an outdated cursor: everything."""

    def identity(self, folder: str) -> str | None:
        """What a scan gives as the folder's identity, without listing its mail. None if unknown or missing."""

    def list_keys(self, folder: str) -> Sequence[str]:
        """Every message in the folder. It makes no cursor."""

    def describe(self, folder: str, keys: Collection[str]) -> dict[str, Entry]:
        """The present state of those messages that are still there."""

    def fetch(self, folder: str, keys: Collection[str]) -> Fetched:
        """The messages' bytes and present state. One unreadable message does not fail the others."""

    def mark(self, folder: str, keys: Collection[str], pending: bool) -> None:
        """Set or clear the pending mark. Does nothing where the server cannot keep one."""

    def append(self, folder: str, mails: Sequence[NewMail], *, create: bool = True) -> list[Appended]:
        """Add messages durably. One outcome each, in order. A missing folder is made, or else gives `no_folder`."""

    def remove(self, folder: str, keys: Collection[str]) -> None:
        """Delete exactly these messages for good. Returns only if they are gone.

        One that cannot be deleted does not keep the others, and is named by `NotRemoved`.
        """

    def move(self, folder: str, keys: Collection[str], target: str) -> dict[str, str]:
        """Move messages, making the target if need be. Gives the new keys that the server reported."""

    def remove_folder(self, folder: str) -> bool:
        """Delete a folder unless it holds mail or other folders. True if it is gone."""

    def cannot_remove(self) -> str | None:
        """Why single messages cannot safely be deleted on this server, if so."""

    def cannot_restore(self, raw: bytes) -> str | None:
        """Why `append` and then `fetch` might not give these exact bytes back, if so."""

    def quota(self) -> Quota | None:
        """The mailbox's storage quota, if it has one."""

    def readers(self, folder: str) -> list[str]:
        """Who besides the owner has the right to read a folder, in the form that `servers.acl` gives."""

    def close(self) -> None:
        """Let go of the mailbox, expunging nothing. Never raises."""


@dataclass(frozen=True, slots=True)
class Exported:
    """A key that is in neither mapping has gone."""

    streams: dict[str, bytes]
    errors: dict[str, str] = field(default_factory=dict)


@runtime_checkable
class ConvertingSession(Session, Protocol):
    """A mailbox whose server keeps no MIME, but makes it for each fetch.

    Appending an export stream gives a message with the same fingerprint. `cannot_restore` is asked about the
    stream, not the MIME. A shortcut is fetched as the bytes that were appended, for as long as it is unedited.
    """

    def export(self, folder: str, keys: Collection[str]) -> Exported:
        """Each message whole, in the server's own lossless form."""

    def missing_rights(self, changes: bool) -> list[str]:
        """A sentence for each role or permission that reading, or changing mail too, would need and lacks."""


@runtime_checkable
class FlaggingSession(Session, Protocol):
    """A mailbox where `remove` first flags messages as deleted, so that a crash can leave them flagged."""

    def undelete(self, folder: str, keys: Collection[str]) -> None:
        """Take that flag off."""


@dataclass(frozen=True, slots=True)
class Sample:
    """By key. A message that is missing may yet be there."""

    entries: dict[str, Entry]
    raws: dict[str, bytes]


@runtime_checkable
class SelectingSession(Session, Protocol):
    """A mailbox whose folders are opened for reading or for writing, which is slow for a large one."""

    def survey(self, cursors: Mapping[str, str]) -> dict[str, Scan]:
        """As `scan` for many folders at once, without opening them. Keys that name no message may be among the new.

        A folder that this tells nothing about is left out, whatever the cause.
        """

    def sample(self, keys: Mapping[str, Sequence[str]], whole: Mapping[str, str]) -> dict[str, Sample]:
        """Describe some messages of many surveyed folders at once, and fetch the one of each that `whole` names."""

    def will_change(self, folder: str) -> None:
        """Open this folder for writing from now on, even to read it. That may clear \\Recent."""


@runtime_checkable
class ClockedSession(Session, Protocol):
    """A mailbox whose server may report its time, as a second check of a message's age."""

    def has_reached(self, folder: str, entry: Entry, moment: int) -> bool | None:
        """Whether the server's clock is at or past a moment after this message came. None if it does not say."""


class Server(Protocol):
    def mailboxes(self) -> list[str]:
        """The names of the provisioned mailboxes, without the journals."""

    def open(self, mailbox: str) -> Session:
        """Log in to one mailbox."""
