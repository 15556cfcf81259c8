"""One mailbox on an IMAP server. A message's key is "UIDVALIDITY:UID"."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from evqueues.model import Entry
from evqueues.servers import acl
from evqueues.servers.imap.appending import Appender
from evqueues.servers.imap.changing import Changer
from evqueues.servers.imap.connection import Connection, Dropped, repeated
from evqueues.servers.imap.folders import Folders
from evqueues.servers.imap.oddities import has_only_crlf
from evqueues.servers.imap.reading import Reader
from evqueues.servers.imap.surveying import Surveyor
from evqueues.servers.imap.syntax import access_list, as_text, string, values
from evqueues.servers.protocol import (
    Appended,
    Fetched,
    Folder,
    MailboxMissing,
    NewMail,
    Quota,
    Sample,
    Scan,
    ServerDown,
    ServerError,
)


class ImapSession:
    def __init__(self, connection: Connection, owner: str) -> None:
        self._connection = connection
        self._owner = owner
        self._folders = Folders(connection)
        self._reader = Reader(connection, self._folders)
        self._surveyor = Surveyor(connection, self._folders)
        self._appender = Appender(connection, self._folders)
        self._changer = Changer(connection, self._folders, self._reader)

    def need_inbox(self) -> None:
        """Cyrus lets a master user be anybody, and shows one who does not exist only the public folders."""
        if not self._folders.has_inbox():
            raise MailboxMissing(f"{self._connection.where} has no mailbox {self._owner}")

    def folders(self) -> list[Folder]:
        return self._folders.refresh()

    def will_change(self, folder: str) -> None:
        self._folders.changing.add(folder)

    def scan(self, folder: str, cursor: str | None) -> Scan:
        with self._in(folder, ServerDown):
            return repeated(lambda: self._reader.scan(folder, cursor))

    def survey(self, cursors: Mapping[str, str]) -> dict[str, Scan]:
        return self._surveyor.survey(cursors)

    def sample(self, keys: Mapping[str, Sequence[str]], whole: Mapping[str, str]) -> dict[str, Sample]:
        return self._surveyor.sample(keys, whole)

    def identity(self, folder: str) -> str | None:
        with self._in(folder):
            return repeated(lambda: self._reader.validity(folder))

    def has_reached(self, folder: str, entry: Entry, moment: int) -> bool | None:
        with self._in(folder):
            return repeated(lambda: self._reader.is_older(folder, entry.key, moment - entry.received))

    def list_keys(self, folder: str) -> Sequence[str]:
        return self.scan(folder, None).keys

    def describe(self, folder: str, keys: Collection[str]) -> dict[str, Entry]:
        with self._in(folder):
            return repeated(lambda: self._reader.describe(folder, keys))

    def fetch(self, folder: str, keys: Collection[str]) -> Fetched:
        with self._in(folder):
            return repeated(lambda: self._reader.fetch(folder, keys))

    def mark(self, folder: str, keys: Collection[str], pending: bool) -> None:
        with self._in(folder):
            repeated(lambda: self._changer.mark(folder, keys, pending))

    def append(self, folder: str, mails: Sequence[NewMail], *, create: bool = True) -> list[Appended]:
        with self._in(folder):
            return self._appender.append(folder, mails, create)

    def remove(self, folder: str, keys: Collection[str]) -> None:
        with self._in(folder):
            self._changer.remove(folder, keys)

    def remove_folder(self, folder: str) -> bool:
        with self._in(folder):
            return self._folders.delete(folder)

    def undelete(self, folder: str, keys: Collection[str]) -> None:
        with self._in(folder):
            self._changer.undelete(folder, keys)

    def move(self, folder: str, keys: Collection[str], target: str) -> dict[str, str]:
        with self._in(folder):
            return self._changer.move(folder, keys, target)

    def cannot_remove(self) -> str | None:
        return self._changer.cannot_remove()

    def cannot_restore(self, raw: bytes) -> str | None:
        if not raw:
            return "IMAP cannot store an empty message"
        if b"\0" in raw:
            return "it holds a NUL byte, which IMAP cannot carry"
        if not has_only_crlf(raw):
            return "it holds a line end other than CRLF, which the server may change"
        if (limit := self._connection.append_limit) and len(raw) > limit:
            return f"the server takes no message over {limit} bytes"
        return None

    def quota(self) -> Quota | None:
        if not self._connection.has(b"QUOTA"):
            return None
        roots = values(self._connection.ask("GETQUOTAROOT", b"INBOX").all("QUOTA"))
        quotas = [
            Quota(used * 1024, limit * 1024)
            for numbers in roots
            if isinstance(numbers, tuple)
            for resource, used, limit in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=False)
            if as_text(resource).upper() == "STORAGE" and isinstance(used, int) and isinstance(limit, int)
            if limit
        ]
        return min(quotas, key=lambda quota: quota.limit - quota.used, default=None)

    def readers(self, folder: str) -> list[str]:
        with self._in(folder):
            reply = self._folders.ask("GETACL", folder) if self._connection.has(b"ACL") else None
            if reply and self._connection.has(b"ACL2=UNION"):
                return acl.of_courier(self._courier_acl(folder), self._owner)
        # Only Dovecot names its rights in this order.
        read = acl.of_dovecot if self._connection.has(b"RIGHTS=TEXK") else acl.of_cyrus
        return read(access_list(reply.all("ACL") if reply else []), self._owner)

    def _courier_acl(self, folder: str) -> list[tuple[str, str]]:
        """Its GETACL leaves groups out. The name is a pattern here, so other folders may be listed too."""
        spelling = self._folders.spelling(folder)
        listed = values(self._connection.ask("LIST", b"(ACL)", b'""', string(spelling)).all("LIST"))
        return [
            (as_text(who), as_text(rights))
            for name, extras in zip(listed[2::4], listed[3::4], strict=False)
            if as_text(name) == as_text(spelling)
            for label, entries in extras
            if label == b"ACL"
            for who, rights in entries
        ]

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _in(self, folder: str, failure: type[ServerDown] = Dropped) -> Iterator[None]:
        """A server that hangs up over one folder is not down, and its other mailboxes need not rest."""
        try:
            yield
        except failure as error:
            if not self._connection.answers():
                raise
            raise ServerError(f"folder {folder}: {error}") from error
