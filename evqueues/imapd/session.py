"""One client's conversation: the states of RFC 3501 section 3, and what each command does in them."""

import binascii
import logging
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

from evqueues.archive.handle import Archive
from evqueues.config.listeners import ImapAccessConfig
from evqueues.config.settings import Config
from evqueues.imapd import commands, fetch, names
from evqueues.imapd.commands import (
    Authenticate,
    Bare,
    Command,
    Fetch,
    List,
    Login,
    Search,
    Select,
    Status,
    Store,
)
from evqueues.imapd.connection import Bye, Connection, TooLarge
from evqueues.imapd.search import search
from evqueues.imapd.selection import Selection, unseen
from evqueues.imapd.syntax import Bad, No, text
from evqueues.jobs.execute import explain, is_expected
from evqueues.search.backends.protocol import IndexUnavailable
from evqueues.services import tokens
from evqueues.services.actor import Actor
from evqueues.services.auth import Denied
from evqueues.services.imap.folders import (
    SHARED,
    NoSuchFolder,
    View,
    find_folder,
    list_folders,
    with_inbox_spelled,
)
from evqueues.services.imap.listing import list_messages
from evqueues.services.imap.memory import Crowded, Memory, Room

log = logging.getLogger(__name__)

COMMAND_BYTES, COMMAND_BYTES_BEFORE_LOGIN = 64 * 1024, 4096
"""With its literals."""
LOGIN_SECONDS = 60
FAILED_LOGINS = 3
BAD_COMMANDS = 20
"""In a row."""
POLL_SECONDS = 15.0
"""How often IDLE looks for news."""
_RIGHTS_SECONDS = 1.0
_REST_SECONDS = 2.0
"""After this long without a command, a connection holds nothing of any message."""

_CAPABILITIES = "IMAP4rev1 LITERAL+ SASL-IR ID IDLE NAMESPACE CHILDREN UNSELECT"
_READ_ONLY = "[NOPERM] The archive is read-only"
_LOST_FOLDER = "This folder is no longer available"


class Host(Protocol):
    """What a session needs of the server."""

    memory: Memory

    @property
    def config(self) -> Config: ...

    @property
    def settings(self) -> ImapAccessConfig: ...

    def tls(self) -> ssl.SSLContext | None: ...

    def log_in(self, connection: Connection, name: str, password: str) -> Actor:
        """Raises Denied, or No if there is no room."""


class Session:
    def __init__(self, host: Host, connection: Connection) -> None:
        self._host, self._connection = host, connection
        self._login_deadline = time.monotonic() + LOGIN_SECONDS
        self._actor: Actor | None = None
        self._archive: Archive | None = None
        self._selection: Selection | None = None
        self._tag = b"*"
        self._failed_logins = self._bad_commands = 0
        self._renewed_at = 0.0
        self._open = True

    def run(self, *, tls: bool) -> None:
        """Until the connection ends. Raises OSError if it breaks."""
        if tls and (context := self._host.tls()):
            self._connection.start_tls(context, self._login_deadline)
        self._say(b"*", "OK", f"[CAPABILITY {self._capabilities()}] evqueues archive ready")
        try:
            while self._open:
                self._next_command()
        except Bye as bye:
            self._say(b"*", "BYE", str(bye))
        finally:
            self._let_go_of_mail()
        self._connection.flush()

    def _say(self, tag: bytes, status: str, words: str) -> None:
        self._connection.write(b"%b %b %b\r\n" % (tag, status.encode(), text(words)))

    def _deadline(self) -> float:
        return time.monotonic() + self._host.settings.idle_timeout if self._actor else self._login_deadline

    def _rest(self) -> None:
        self._archive = None
        self._let_go_of_mail()

    def _let_go_of_mail(self) -> None:
        if self._selection:
            self._selection.reader.rest()

    def _next_command(self) -> None:
        connection, deadline = self._connection, self._deadline()
        if time.monotonic() > deadline:
            raise Bye("The login took too long")
        if self._actor and not connection.has_input(_REST_SECONDS):
            self._rest()
        room = COMMAND_BYTES if self._actor else COMMAND_BYTES_BEFORE_LOGIN
        try:
            # A mail program sends a copy of what it has sent, and must hear why that is refused.
            droppable = self._host.config.storage.max_message_size if self._actor else 0
            data, whole = connection.command(room, deadline, droppable=droppable), True
        except TooLarge as cut:
            data, whole = cut.start, False
        self._tag = commands.tag_of(data)
        with self._answering():
            if not whole and not (self._actor and data.upper().split()[1:2] == [b"APPEND"]):
                raise Bad(f"[TOOBIG] A command may have {room} bytes")
            if words := self._carry_out(commands.parse(data)):
                self._say(self._tag, "OK", words)
            self._bad_commands = 0

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """Only the log has the cause of the archive's trouble, which may name files, hosts and mailboxes."""
        try:
            yield
        except Bad as error:
            self._say(self._tag, "BAD", str(error))
            self._bad_commands += 1
            if self._bad_commands >= BAD_COMMANDS:
                raise Bye("Too many commands that are not understood") from None
        except No as error:
            self._say(self._tag, "NO", str(error))
        except NoSuchFolder:
            self._say(self._tag, "NO", "[NONEXISTENT] There is no such folder")
        except Crowded as crowded:
            log.warning(
                "a message of %d bytes is not sent, as other large ones fill the memory", crowded.size
            )
            self._say(
                self._tag, "NO", "[UNAVAILABLE] Too many large messages are being sent; try again later"
            )
        except IndexUnavailable as error:
            log.warning("%s", error)
            self._say(self._tag, "NO", "[UNAVAILABLE] The archive's index is not ready; try again later")
        except Bye:
            raise
        except Exception as error:
            if self._connection.broken:
                raise
            log.error("%s", explain(error), exc_info=not is_expected(error))
            self._say(self._tag, "NO", "[UNAVAILABLE] The archive is not available just now; try again later")

    def _carry_out(self, command: Command) -> str | None:
        """The words of its OK, unless that has been said."""
        if not isinstance(command, Fetch):
            self._let_go_of_mail()
        match command:
            case Bare("CAPABILITY"):
                self._connection.write(f"* CAPABILITY {self._capabilities()}\r\n".encode())
            case Bare("ID"):
                self._connection.write(b'* ID ("name" "evqueues")\r\n')
            case Bare("LOGOUT"):
                self._say(b"*", "BYE", "Logging out")
                self._open = False
            case _ if self._actor:
                return self._after_login(command)
            case Bare("NOOP"):
                pass
            case Bare("STARTTLS"):
                self._start_tls()
                return None
            case Login() | Authenticate():
                return self._log_in(command)
            case _:
                raise Bad("Log in first")
        return "Done"

    def _takes_passwords(self) -> bool:
        return self._connection.encrypted or self._connection.peer.is_loopback

    def _capabilities(self) -> str:
        if self._actor:
            return _CAPABILITIES
        offered = " STARTTLS" if self._host.tls() and not self._connection.encrypted else ""
        return f"{_CAPABILITIES}{offered} {'AUTH=PLAIN' if self._takes_passwords() else 'LOGINDISABLED'}"

    def _start_tls(self) -> None:
        if self._connection.encrypted or not (context := self._host.tls()):
            raise Bad("TLS is on already" if self._connection.encrypted else "This server has no certificate")
        self._say(self._tag, "OK", "Begin TLS")
        self._connection.start_tls(context, self._login_deadline)

    def _log_in(self, command: Login | Authenticate) -> str:
        if not self._takes_passwords():
            raise No("[PRIVACYREQUIRED] A password is taken only over TLS")
        given = (command.name, command.password) if isinstance(command, Login) else self._plain(command)
        try:
            self._actor = self._host.log_in(self._connection, *map(_typed, given))
        except Denied as denied:
            self._failed_logins += 1
            # On AUTHENTICATIONFAILED, a client forgets its password and asks for another.
            code = "UNAVAILABLE" if denied.status in (429, 503) else "AUTHENTICATIONFAILED"
            if self._failed_logins < FAILED_LOGINS:
                raise No(f"[{code}] {denied}") from None
            self._say(self._tag, "NO", f"[{code}] {denied}")
            raise Bye("Too many failed logins") from None
        return f"[CAPABILITY {self._capabilities()}] Logged in"

    def _plain(self, command: Authenticate) -> tuple[bytes, bytes]:
        """RFC 4616, with RFC 4959's initial response."""
        if command.mechanism != "PLAIN":
            raise No("The only mechanism is PLAIN")
        if (response := command.response) is None:
            self._connection.write(b"+ \r\n")
            response = self._connection.line(COMMAND_BYTES_BEFORE_LOGIN, self._login_deadline)
        try:
            acting_for, name, password = binascii.a2b_base64(response, strict_mode=True).split(b"\0")
        except ValueError:
            raise Bad(
                "Cancelled" if response == b"*" else "Expected a name and a password in base64"
            ) from None
        if acting_for not in (b"", name):
            raise No("[AUTHORIZATIONFAILED] Nobody may log in as somebody else")
        return name, password

    def _renew(self, *, listing_folders: bool = False) -> tuple[Archive, Actor]:
        """With the config and the rights of this moment. The mail server is asked only where shared folders matter."""
        assert self._actor
        config, folder = self._host.config, self._selection and self._selection.folder
        if self._archive is None or self._archive.config is not config:
            self._archive = Archive(config)
        confirming = listing_folders or bool(folder and folder.view is View.SHARED)
        try:
            self._actor = tokens.renew(self._archive, self._actor, reading_mail=confirming)
            if folder:
                folder.require_right(self._actor)
        except Denied as denied:
            raise Bye(str(denied)) from None
        except NoSuchFolder:
            raise Bye(_LOST_FOLDER) from None
        self._renewed_at = time.monotonic()
        return self._archive, self._actor

    def _asker(self) -> tuple[Archive, Actor]:
        """Within a command, which has begun with `_renew`."""
        if self._archive and self._actor and time.monotonic() - self._renewed_at < _RIGHTS_SECONDS:
            return self._archive, self._actor
        return self._renew()

    def _after_login(self, command: Command) -> str | None:
        write = self._connection.write
        match command:
            case Select():
                self._selection = None
                archive, actor = self._renew(listing_folders=command.path.startswith(SHARED))
                folder, room = find_folder(archive, actor, command.path), Room(self._host.memory, actor.name)
                self._selection = Selection(archive, actor, folder, room)
                write(*self._selection.opening())
                return "[READ-ONLY] Opened"
            case Status():
                write(self._status(command))
            case List(pattern="", subscribed=False):
                write(b'* LIST (\\Noselect) "/" ""\r\n')
            case List():
                pattern = with_inbox_spelled(command.reference + command.pattern)
                archive, actor = self._renew(listing_folders=True)
                folders = list_folders(
                    archive, actor, names.fixed_start(pattern), subscribed=command.subscribed
                )
                for line in names.listed(folders, pattern, subscribed=command.subscribed):
                    write(line)
            case Bare("NAMESPACE"):
                write(b'* NAMESPACE (("" "/")) (("%b/" "/")) NIL\r\n' % SHARED.encode())
            case Bare("SUBSCRIBE"):
                pass  # Mail programs do this unasked, and would show a refusal.
            case Bare("NOOP"):
                self._poll()
            case Bare("IDLE"):
                self._idle()
            case commands.Change():
                raise No(_READ_ONLY)
            case Login() | Authenticate() | Bare("STARTTLS"):
                raise Bad("You are logged in already")
            case _ if self._selection:
                return self._in_folder(command, self._selection)
            case _:
                raise Bad("Select a folder first")
        return "Done"

    def _status(self, command: Status) -> bytes:
        archive, actor = self._renew(listing_folders=command.path.startswith(SHARED))
        listing = list_messages(archive, actor, find_folder(archive, actor, command.path))
        figures = (len(listing.uids), 0, listing.next_uid, listing.validity, len(unseen(listing)))
        told = dict(zip(commands.STATUS_ITEMS, figures, strict=True))
        asked = " ".join(f"{item} {told[item]}" for item in command.items)
        return b"* STATUS %b (%b)\r\n" % (names.encoded(command.path), asked.encode())

    def _refresh(self, *, thorough: bool) -> None:
        archive, actor = self._renew()
        try:
            if self._selection:
                self._selection.refresh(archive, actor, thorough=thorough)
        except NoSuchFolder:
            raise Bye(_LOST_FOLDER) from None

    def _poll(self) -> None:
        self._refresh(thorough=True)
        if self._selection:
            self._connection.write(*self._selection.news())

    def _idle(self) -> None:
        """RFC 2177. Trouble that passes must not end it, since the client is not listening for an answer."""
        connection, deadline = self._connection, self._deadline()
        connection.write(b"+ Idling\r\n")
        while True:
            try:
                self._poll()
            except Exception as error:
                if isinstance(error, Bye) or connection.broken:
                    raise
                log.info("an idle client gets no news: %s", explain(error))
            self._rest()
            if connection.has_input(POLL_SECONDS) or time.monotonic() > deadline:
                break
        if connection.line(COMMAND_BYTES, deadline).strip().upper() != b"DONE":
            raise Bad("Expected DONE")

    def _in_folder(self, command: Command, selection: Selection) -> str | None:
        if not isinstance(command, Fetch | Search | Store):
            if command in (Bare("CLOSE"), Bare("UNSELECT")):
                self._selection = None
            else:  # CHECK, or EXPUNGE, for which no message is ever marked.
                self._poll()
            return "Done"
        self._refresh(thorough=False)
        words = "Done"
        if isinstance(command, Search):
            found = search(selection, self._asker, command.key, command.typed)
            numbers = (selection.listing.uids[at] if command.by_uid else at + 1 for at in found)
            self._connection.write(b"* SEARCH", b"".join(b" %d" % one for one in numbers), b"\r\n")
        elif isinstance(command, Fetch):
            words = self._fetch(command, selection)
        elif command.deletes:
            raise No(_READ_ONLY)
        else:
            # RFC 3501 section 7.1 lets a server ignore a flag that is not among the PERMANENTFLAGS.
            items = ("UID", "FLAGS") if command.by_uid else ("FLAGS",)
            words = "Ignored, as the archive is read-only"
            if not command.silent:
                self._fetch(Fetch(command.ranges, command.by_uid, items), selection)
        if command.by_uid:  # The others count on the numbers staying as they are.
            self._connection.write(*selection.news())
        return words

    def _fetch(self, command: Fetch, selection: Selection) -> str:
        write, listing = self._connection.write, selection.listing
        positions = selection.positions(command.ranges, by_uid=command.by_uid)
        if not fetch.needs_mail(command.items):
            there = [at for at in positions if at not in selection.gone] if selection.gone else positions
            for lines in fetch.listed(listing, command.items, there):
                write(lines)
            return _outcome(len(positions) - len(there), [])
        asked = [positions, *self._alike_ahead(command, selection, fetch.BATCH - len(positions))]
        answers = fetch.read(selection, self._asker, command.items, [at for some in asked for at in some])
        words, deadline = "", self._deadline()
        for number, some in enumerate(asked):
            if number:
                self._say(self._tag, "OK", words)
                self._tag = commands.tag_of(self._connection.line(COMMAND_BYTES, deadline))
            gone, damaged = 0, []
            for at, answer in islice(answers, len(some)):
                if answer:
                    write(*answer)
                elif answer is None:
                    damaged.append(listing.uids[at])
                else:
                    gone += 1
                del answer
            words = _outcome(gone, damaged)
        return words

    def _alike_ahead(self, first: Fetch, selection: Selection, room: int) -> Iterator[list[int]]:
        """What the FETCH commands ask for that wait behind this one. Read together, they share one audit entry."""
        for line in self._connection.lines_ahead():
            try:
                command = commands.parse(line)
                if not isinstance(command, Fetch) or (command.by_uid, command.items) != (
                    first.by_uid,
                    first.items,
                ):
                    return
                positions = selection.positions(command.ranges, by_uid=command.by_uid)
            except (Bad, No):
                return
            if (room := room - len(positions)) < 0:
                return
            yield positions


def _outcome(gone: int, damaged: list[int]) -> str:
    if damaged:
        raise No(f"[CORRUPTION] {len(damaged)} of the messages cannot be read, such as UID {damaged[0]}")
    return "[EXPUNGEISSUED] Some of the messages have left the folder" if gone else "Done"


def _typed(value: bytes) -> str:
    """Older clients send Latin-1."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
