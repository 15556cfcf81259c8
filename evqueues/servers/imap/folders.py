"""The personal folders of one IMAP mailbox: their names, and opening them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from evqueues.servers.imap.connection import Connection, Dropped, Refused
from evqueues.servers.imap.syntax import lines, string, values
from evqueues.servers.imap.wire import Command, Reply
from evqueues.servers.names import (
    INBOX,
    SLASH,
    Use,
    decode_name,
    distinct_names,
    encode_name,
    with_uses,
    without_dots,
    without_reserved,
)
from evqueues.servers.protocol import Folder, ServerError

_LISTED = re.compile(rb'\(([^)]*)\) +(?:"\\?(.)"|NIL) +(?:"((?:[^"\\]|\\.)*)"|(.+))', re.IGNORECASE)
_STATUS = re.compile(rb'(?:"((?:[^"\\]|\\.)*)"|(.+?)) +\(([^()]*)\) *')
_REAL_FOLDER = re.compile(rb'X-MAILBOX (?:"((?:[^"\\]|\\.)*)"|([^ )]+))', re.IGNORECASE)
_MOST_DROPS = 3
_TO_FULL_WIDTH = 0xFEE0
_NO_MAIL = {b"\\noselect", b"\\nonexistent"}
_VIRTUAL = {b"\\all", b"\\flagged", b"\\important"}
_USES: dict[bytes, Use] = {b"\\trash": "trash", b"\\junk": "junk", b"\\drafts": "drafts"}
_SERVER_FAULT = re.compile(r"\[(SERVERBUG|UNAVAILABLE|NOPERM|INUSE|CORRUPTION|LIMIT)\]", re.IGNORECASE)


class NoFolder(Refused):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no folder {name}")


@dataclass(frozen=True, slots=True)
class Listed:
    spelling: bytes
    delimiter: bytes
    flags: frozenset[bytes]

    @property
    def holds_mail(self) -> bool:
        return not self.flags & _NO_MAIL


@dataclass(frozen=True, slots=True)
class Namespaces:
    prefix: bytes
    delimiter: bytes
    personal: dict[bytes, bool]
    """Every namespace's prefix, and whether it is the user's own."""

    def is_personal(self, folder: Listed) -> bool:
        path = folder.spelling + folder.delimiter
        prefixes = [prefix for prefix in self.personal if path.startswith(prefix)]
        return not prefixes or self.personal[max(prefixes, key=len)]


class Folders:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._spellings: dict[str, bytes] | None = None
        self._selectable: set[bytes] = set()
        self._virtual: dict[bytes, bool] = {}
        self._tells_folders = not connection.has(b"X-GM-EXT-1")
        self._drops = 0
        self._opened: Reply | None = None
        self._stayed = False
        self.changing: set[str] = set()
        """The folders that are opened for writing even to be read, which spares opening them twice."""

    def refresh(self) -> list[Folder]:
        listed = list_folders(self._connection, b'"*"')
        self._selectable = {folder.spelling for folder in listed if folder.holds_mail}
        own = [folder for folder in listed if self._namespaces.is_personal(folder)]
        names = {f.spelling: self._name(f) for f in own if not f.flags & (_NO_MAIL | _VIRTUAL)}
        names = {spelling: name for spelling, name in names.items() if spelling.upper() != b"INBOX"}
        names[b"INBOX"] = INBOX
        self._spellings = distinct_names(names, {name: self._encode(name) for name in names.values()})
        declared = {self._name(f): use for f in own for flag, use in _USES.items() if flag in f.flags}
        return with_uses(self._spellings, declared)

    def flags(self) -> dict[str, frozenset[bytes]]:
        """Every listed folder, virtual ones too, with its flags in lower case."""
        return {self._name(folder): folder.flags for folder in list_folders(self._connection, b'"*"')}

    def spelling(self, name: str) -> bytes:
        if name == INBOX:
            return b"INBOX"
        if self._spellings is None:
            self.refresh()
        return (self._spellings or {}).get(name) or self._encode(name)

    def ask(self, command: str, name: str, *arguments: bytes) -> Reply | None:
        """Run a command on a folder. None only if a fresh listing shows that there is no such folder."""
        spelling = self.spelling(name)
        try:
            return self._connection.ask(command, string(spelling), *arguments)
        except Refused as error:
            if name == INBOX or _SERVER_FAULT.search(str(error)):
                raise
        if not self.exists(name):
            return None
        return self._connection.ask(command, string(self.spelling(name)), *arguments)

    def open(self, name: str, writable: bool, *parameters: bytes) -> Reply | None:
        """Open it anew, which gives its present counts. That takes a server the longer, the larger the folder.

        None if there is no such folder, or if it only shows the mail of others.
        """
        self._connection.selected = None
        reply = self.ask("SELECT" if writable else "EXAMINE", name, *parameters)
        if reply:
            self._connection.selected = (self.spelling(name), writable)
            try:
                reply = None if name != INBOX and self._is_virtual(self.spelling(name), reply) else reply
            except Dropped:
                # It may be the line, or a server that hangs up over a word it does not know.
                self._drops += 1
                self._tells_folders = self._drops < _MOST_DROPS
                return self.open(name, writable, *parameters)
        self._opened, self._stayed = reply, False
        return reply

    def reopen(self, name: str) -> Reply | None:
        """As `open`, for reading."""
        return self.open(name, name in self.changing)

    def enter(self, name: str, writable: bool) -> Reply | None:
        """As `open`, but a folder that is open already is only brought up to date, and its counts are old."""
        spelling = self.spelling(name)
        if self._opened and self._connection.selected in ((spelling, writable), (spelling, True)):
            with suppress(Dropped):
                if self._is_still(spelling, self._opened.last("UIDVALIDITY")):
                    self._stayed = True
                    return self._opened
        return self.open(name, writable or name in self.changing)

    def is_open(self, name: str) -> bool:
        """STATUS may give old counts for the open folder."""
        return self._connection.selected is not None and self._connection.selected[0] == self.spelling(name)

    def examine_command(self, name: str) -> Command:
        """For a pipeline, after which `note_examined` is due."""
        return b"EXAMINE", string(self.spelling(name))

    def note_examined(self, name: str, opened: bool) -> None:
        self._connection.selected = (self.spelling(name), False) if opened else None
        self._opened, self._stayed = None, False

    def doubt(self) -> bool:
        """Have `enter` open the folder anew if it last stayed, where a server may lack new mail and show old."""
        stayed, self._stayed = self._stayed, False
        if stayed:
            self._opened = None
        return stayed

    def _is_still(self, spelling: bytes, validity: bytes | None) -> bool:
        """Whether the open folder still has this name. Servers hang up if not, refuse, or tell another UIDVALIDITY."""
        replies = self._connection.run_all([[b"NOOP"], [b"STATUS", string(spelling), b"(UIDVALIDITY)"]])
        if not all(reply.ok and not reply.responses.keys() & {"UIDVALIDITY", "CLOSED"} for reply in replies):
            return False
        return statuses(replies).get(spelling, {}).get(b"UIDVALIDITY", b"") == validity

    def has_inbox(self) -> bool:
        spaces = self._namespaces.personal
        return not spaces or any(spaces.values()) or bool(list_folders(self._connection, b"INBOX"))

    def exists(self, name: str) -> bool:
        """By a fresh listing."""
        if name != INBOX:
            self.refresh()
        return name == INBOX or self.spelling(name) in self._selectable

    def need(self, name: str) -> bytes:
        """The spelling of a folder that is not to be made. Some servers would make it for an APPEND."""
        if not self.exists(name):
            raise NoFolder(name)
        return self.spelling(name)

    def delete(self, name: str) -> bool:
        """Delete a folder unless it holds mail or other folders. True if it is gone."""
        if name == INBOX or any(other.name.startswith(f"{name}/") for other in self.refresh()):
            return False
        opened = self.open(name, writable=False)
        if opened is None:
            return not self.exists(name)
        if opened.last("EXISTS") != b"0":
            return False
        # Courier deletes no open folder, and Dovecot hangs up over it.
        self._connection.leave_folder()
        self._connection.run("DELETE", spelling := string(self.spelling(name)))
        with suppress(Refused):
            self._connection.ask("UNSUBSCRIBE", spelling)
        return not self.exists(name)

    def make(self, name: str) -> bytes:
        """The folder's spelling, once it exists."""
        if name != INBOX and self.spelling(name) not in self._selectable:
            try:
                self._create(name, self.spelling(name))
            except Refused:
                # A server may also refuse what separates the levels on its disk, and does not say what that is.
                cautious = self._spelled(without_dots(without_reserved(name)))
                if cautious == self.spelling(name):
                    raise
                self._create(name, cautious)
        return self.spelling(name)

    def _create(self, name: str, spelling: bytes) -> None:
        try:
            self._connection.ask("CREATE", string(spelling))
        except Refused:
            if not self.exists(name):
                raise
        else:
            self._selectable.add(spelling)
            self._spellings = (self._spellings or {}) | {name: spelling}
            # Most clients show only subscribed folders.
            with suppress(Refused):
                self._connection.ask("SUBSCRIBE", string(spelling))

    def _is_virtual(self, spelling: bytes, opened: Reply) -> bool:
        """Dovecot lists a virtual folder like any other, but tells in which one a message really is."""
        if (
            self._tells_folders
            and spelling not in self._virtual
            and opened.last("EXISTS") not in (None, b"0")
        ):
            try:
                replies = lines(self._connection.run("FETCH", b"1,*", b"(X-MAILBOX)").all("FETCH"))
            except Refused as error:
                # Other servers do not know the word. Dovecot refuses only on an error, or over mail that just went.
                if _SERVER_FAULT.search(str(error)) or "[EXPUNGEISSUED]" in str(error):
                    raise
                self._tells_folders = False
                return False
            found = ((_REAL_FOLDER.search(text), literal) for text, literal in replies)
            real = {literal or _unquoted(*match.groups()) for match, literal in found if match}
            # Mail in a folder that is not listed can be reached only here.
            if real and spelling not in real and not real <= self._selectable:
                self.refresh()
            self._virtual[spelling] = bool(real) and spelling not in real and real <= self._selectable
        return self._virtual.get(spelling, False)

    @cached_property
    def _namespaces(self) -> Namespaces:
        foreign: dict[bytes, bool] = {}
        if self._connection.has(b"NAMESPACE"):
            own, *others = values(self._connection.ask("NAMESPACE").all("NAMESPACE")) or (None,)
            foreign = {space[0]: False for spaces in others for space in spaces or ()}
            if own:
                return Namespaces(own[0][0], own[0][1] or b"/", foreign | {space[0]: True for space in own})
        # An administrator of Cyrus has no namespace of their own, and sees everybody's folders.
        root = list_folders(self._connection, b'""')
        return Namespaces(b"", (root and root[0].delimiter) or b"/", foreign)

    def _name(self, folder: Listed) -> str:
        path = folder.spelling.removeprefix(self._namespaces.prefix)
        name = decode_name(path.split(folder.delimiter) if folder.delimiter else [path])
        return name.translate({wide: usual for usual, wide in _wide_form(folder.delimiter).items()})

    def _encode(self, name: str) -> bytes:
        if name == INBOX:
            return b"INBOX"
        delimiter = self._namespaces.delimiter
        name = without_dots(name) if delimiter == b"." else name
        return self._spelled(name, SLASH if delimiter == b"/" else "/")

    def _spelled(self, name: str, slash: str = SLASH) -> bytes:
        spaces = self._namespaces
        levels = name.translate(_wide_form(spaces.delimiter)).split("/")
        encoded = (b"/".join(encode_name(level.replace(SLASH, slash))) for level in levels)
        return spaces.prefix + spaces.delimiter.join(encoded)


def list_folders(connection: Connection, pattern: bytes) -> list[Listed]:
    listed = []
    for text, literal in lines(connection.ask("LIST", b'""', pattern).all("LIST")):
        if not (match := _LISTED.match(text)):
            raise ServerError(f"the server's folder list is malformed: {text!r}")
        flags, delimiter, quoted, atom = match.groups()
        spelling = literal or _unquoted(quoted, atom)
        listed.append(Listed(spelling, delimiter or b"", frozenset(flags.lower().split())))
    return listed


def statuses(replies: Iterable[Reply]) -> dict[bytes, dict[bytes, bytes]]:
    """The counts that STATUS gave, by the folder's spelling."""
    found = {}
    for text, literal in (line for reply in replies for line in lines(reply.all("STATUS"))):
        if match := _STATUS.fullmatch(text):
            quoted, atom, counts = match.groups()
            spelling = literal or _unquoted(quoted, atom)
            words = counts.upper().split()
            found[b"INBOX" if spelling.upper() == b"INBOX" else spelling] = dict(
                zip(words[::2], words[1::2], strict=False)
            )
    return found


def _wide_form(delimiter: bytes) -> dict[int, int]:
    """What stands for an unusual delimiter, such as a backslash, inside one level's name."""
    return {} if delimiter in (b"", b"/", b".") else {delimiter[0]: delimiter[0] + _TO_FULL_WIDTH}


def _unquoted(quoted: bytes, atom: bytes | None) -> bytes:
    return atom or re.sub(rb"\\(.)", rb"\1", quoted)
