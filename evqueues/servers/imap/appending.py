"""Adding messages: many to a command where the server can, and one by one where it refuses."""

import re
from collections.abc import Iterator, Sequence

from evqueues.servers.imap.connection import Connection, Refused, RefusedUnread
from evqueues.servers.imap.folders import Folders, NoFolder
from evqueues.servers.imap.syntax import MAX_ARGUMENTS, Literal, date_time, expand, flag_list, string
from evqueues.servers.protocol import Appended, NewMail

_MAX_BATCH_BYTES = 16 << 20
_DATE_AND_LENGTH = 45
_DOVECOT = b"SNIPPET=FUZZY"
"""A capability of its own. It limits lines and not commands, and each command costs it more in a larger folder."""
_OVER_QUOTA = re.compile(
    r"over.?quota|quota.*exceeded|exceeded.*quota|not enough disk|no space left", re.IGNORECASE
)
# All that Dovecot, Cyrus and Courier say of a full disk. They say the same of a folder that they may not write to.
_NOT_WRITTEN = re.compile(r"\[SERVERBUG\]|System I/O error|out of disk space", re.IGNORECASE)


class Appender:
    def __init__(self, connection: Connection, folders: Folders) -> None:
        self._connection = connection
        self._folders = folders

    def append(self, folder: str, mails: Sequence[NewMail], create: bool) -> list[Appended]:
        if not mails:
            return []
        try:
            spelling = self._folders.make(folder) if create else self._folders.need(folder)
            if self._connection.selected == (spelling, False):
                # Some servers refuse to add to a folder that is open read-only, or drop the flags.
                self._folders.open(folder, writable=True)
        except Refused as error:
            return [_refusal(error)] * len(mails)

        # An empty literal would call off the whole command.
        outcomes = {n: Appended(error="the message is empty") for n, mail in enumerate(mails) if not mail.raw}
        if self._connection.has(b"MULTIAPPEND"):
            for batch in _batches(mails, MAX_ARGUMENTS * (5 if self._connection.has(_DOVECOT) else 1)):
                try:
                    outcomes.update(
                        zip(batch, self._send(folder, [mails[n] for n in batch], create), strict=True)
                    )
                except Refused as error:
                    if len(batch) == 1 and not _NOT_WRITTEN.search(str(error)):
                        outcomes[batch[0]] = _refusal(error)
                    break

        # Smallest first: that fits the most under a quota, and after one refusal no other can fit.
        for_all = None
        for n in sorted(set(range(len(mails))) - outcomes.keys(), key=lambda n: (len(mails[n].raw), n)):
            outcomes[n] = for_all or self._send_one(folder, mails[n], create)
            if outcomes[n].over_quota or outcomes[n].no_folder:
                for_all = outcomes[n]
        return [outcomes[n] for n in range(len(mails))]

    def _send_one(self, folder: str, mail: NewMail, create: bool) -> Appended:
        try:
            return self._send(folder, [mail], create)[0]
        except Refused as error:
            if not _NOT_WRITTEN.search(str(error)):
                return _refusal(error)
        # On a full disk a server can begin the file, and fails each time when it comes to the bytes.
        try:
            return self._send(folder, [mail], create, ask_first=True)[0]
        except Refused as error:
            if _NOT_WRITTEN.search(str(error)) and not isinstance(error, RefusedUnread):
                return Appended(error=f"{error} (its disk seems to be full)", over_quota=True)
            return _refusal(error)

    def _send(
        self, folder: str, mails: Sequence[NewMail], create: bool, ask_first: bool = False
    ) -> list[Appended]:
        arguments = [
            argument
            for mail in mails
            for argument in (flag_list(mail.flags), date_time(mail.received), Literal(mail.raw, ask_first))
        ]
        try:
            reply = self._connection.run("APPEND", string(self._folders.spelling(folder)), *arguments)
        except Refused as error:
            # Not every server has a code for a missing folder.
            if _OVER_QUOTA.search(str(error)) or self._folders.exists(folder):
                raise
            if not create:
                raise NoFolder(folder) from error
            reply = self._connection.run("APPEND", string(self._folders.make(folder)), *arguments)
        validity, _, uid_set = (reply.last("APPENDUID") or b"").partition(b" ")
        uids = expand(uid_set, len(mails))
        if len(uids) != len(mails) or not validity.isdigit():
            return [Appended()] * len(mails)
        return [Appended(f"{int(validity)}:{uid}") for uid in uids]


def _batches(mails: Sequence[NewMail], most_text: int) -> Iterator[list[int]]:
    batch: list[int] = []
    text = content = 0
    for n, mail in enumerate(mails):
        if mail.raw:
            batch.append(n)
            text += len(flag_list(mail.flags)) + _DATE_AND_LENGTH
            content += len(mail.raw)
        if text > most_text or content > _MAX_BATCH_BYTES:
            yield batch
            batch, text, content = [], 0, 0
    if batch:
        yield batch


def _refusal(error: Refused) -> Appended:
    if isinstance(error, NoFolder):
        return Appended(error=str(error), no_folder=True)
    return Appended(error=str(error), over_quota=bool(_OVER_QUOTA.search(str(error))))
