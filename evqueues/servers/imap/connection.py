"""One IMAP connection: TLS, login, and commands whose bytes go out unchanged."""

import re
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from evqueues.config.oauth import OAuth2Config
from evqueues.config.server import ImapConfig
from evqueues.model import ConfigError
from evqueues.servers.imap.syntax import Literal, string, uid_sets
from evqueues.servers.imap.wire import Command, Garbled, HungUp, Reply, Wire
from evqueues.servers.protocol import MailboxMissing, ServerDown, ServerError, Throttled
from evqueues.units import HOUR

_T = TypeVar("_T")

_MOST_AHEAD = 32 * 1024
"""Bytes of commands that are sent before any answer is read. TCP's buffers hold them, so neither side blocks."""

_TRUST_SECONDS = 300

_BACK_OFF = re.compile(r"Suggested Backoff Time: (\d{1,9}) milliseconds")
_PAUSES = {"exceeded command or bandwidth limits": HOUR, "Too many simultaneous connections": 60}


class Refused(ServerError):
    """The server answered NO or BAD."""


class RefusedUnread(Refused):
    """It did so before it took the command's content."""


class LoginFailed(ServerError):
    """The server said no to a login."""


class NoSuchLogin(LoginFailed, MailboxMissing):
    """The master user's password was right, but not the mailbox that it named."""


class LoginRefused(LoginFailed):
    """The server did not take a user's own password."""


class Dropped(ServerDown):
    """The server hung up, as Dovecot does over one unreadable message."""


class Connection:
    """Logs in when made, and again at the next command after the line was lost.

    With a `password` it logs in as the mailbox's own user, and not as the config's.
    """

    def __init__(self, config: ImapConfig, mailbox: str, password: str | None = None) -> None:
        self._own_password = password
        self._config = config
        self.mailbox = mailbox
        self._wire: Wire | None = None
        self.capabilities: frozenset[bytes] = frozenset()
        self.append_limit: int | None = None
        self.message_limit: int | None = None
        """The most messages that the server handles in one command (RFC 9738)."""
        self.selected: tuple[bytes, bool] | None = None
        """The open folder, and whether it is writable."""
        self.where = f"{config.host}:{config.port}"
        self.exchange = False
        """Whether the server is Microsoft Exchange, which keeps no MIME but makes it for each fetch."""
        self._open()

    def has(self, capability: bytes) -> bool:
        return capability in self.capabilities

    def run(self, command: str, *arguments: bytes) -> Reply:
        (reply,) = self._exchange([(command.encode(), *arguments)])
        if reply.ok:
            return reply
        raise (RefusedUnread if reply.unread else Refused)(f"the server refused {command}: {reply.text}")

    def run_all(self, commands: Sequence[Command]) -> list[Reply]:
        """Pipeline commands that change nothing. A refusal is a reply like any other."""
        replies, start, size = [], 0, 0
        for number, command in enumerate(commands, 1):
            size += sum(map(len, command)) + 16
            if size > _MOST_AHEAD or number == len(commands):
                replies += self._exchange(commands[start:number])
                start, size = number, 0
        return replies

    def ask(self, command: str, *arguments: bytes) -> Reply:
        """Run a command that is safe to repeat and needs no open folder. An idle line may have been cut."""
        return repeated(lambda: self.run(command, *arguments))

    def for_uids(self, command: str, uids: Collection[int], *arguments: bytes) -> list[Reply]:
        """Run a command for these messages, in as many pieces as the server needs."""
        return [self.run(command, uid_set, *arguments) for uid_set in uid_sets(uids, self.message_limit)]

    def leave_folder(self) -> None:
        """Leave a folder that was opened read-only, so that CLOSE expunges nothing."""
        if self.selected and not self.selected[1]:
            self.selected = None
            self.run("CLOSE")

    def answers(self) -> bool:
        """Whether the server is there, if need be after a new login."""
        try:
            self.ask("NOOP")
        except ServerDown:
            return False
        return True

    def close(self) -> None:
        if self._wire is not None:
            with suppress(OSError):
                self._wire.socket.settimeout(2)
                self._wire.exchange([[b"LOGOUT"]])
            self._hang_up()

    def _open(self) -> Wire:
        config = self._config
        try:
            password = config.password() if self._own_password is None else self._own_password
        except ConfigError as error:
            raise ServerError(str(error)) from error
        context = self._tls_context()
        try:
            with self._watched():
                wire = self._wire = Wire(config.host, config.port, config.timeout)
                if context and config.security == "tls":
                    wire.start_tls(context)
                greeting = wire.greeting()
                self.exchange = "Microsoft Exchange" in greeting.text
                if context and config.security == "starttls":
                    if not (reply := wire.exchange([[b"STARTTLS"]])[0]).ok:
                        raise Garbled(f"it refused STARTTLS: {reply.text}")
                    wire.start_tls(context)
                    greeting = Reply({})
                self._note_capabilities(greeting)
                self._note_capabilities(
                    self._log_in_by_token(config.oauth2) if config.oauth2 else self._log_in(password)
                )
        except ServerError:
            self._hang_up()
            raise
        self.append_limit = self._limit(b"APPENDLIMIT=")
        self.message_limit = self.message_limit or self._limit(b"MESSAGELIMIT=") or self._limit(b"SAVELIMIT=")
        return wire

    def _note_capabilities(self, reply: Reply) -> None:
        """Most servers tell them unasked, in the greeting and after the login."""
        listed = reply.last("CAPABILITY") or self._exchange([[b"CAPABILITY"]])[0].last("CAPABILITY")
        if not listed:
            raise Garbled("it does not tell its capabilities")
        self.capabilities = frozenset(listed.upper().split())

    def _limit(self, prefix: bytes) -> int | None:
        limits = (word.removeprefix(prefix) for word in self.capabilities if word.startswith(prefix))
        return next(map(int, filter(bytes.isdigit, limits)), None)

    def _tls_context(self) -> ssl.SSLContext | None:
        if self._config.security == "none":
            return None
        file = self._config.ca_file
        try:
            return _trusting(file, file.stat().st_mtime_ns if file else 0, time.monotonic() // _TRUST_SECONDS)
        except OSError as error:
            raise ServerDown(f"cannot use ca_file {self._config.ca_file}: {error}") from error

    def _log_in_by_token(self, oauth: OAuth2Config) -> Reply:
        """A cached token may have been revoked, so a new one is tried too."""
        host, user = self._config.host, self._config.user or self.mailbox
        if not self.has(b"AUTH=XOAUTH2"):
            raise ServerError(f"{host} does not offer XOAUTH2; remove oauth2, and give a password")
        from evqueues.servers.oauth import ImapTokens  # Authlib is slow to import.

        def offer(token: str) -> Reply:
            return self._authenticate(b"XOAUTH2", f"user={user}\1auth=Bearer {token}\1\1", token)

        tokens = ImapTokens(self._config, oauth, user)
        cached = tokens.cached()
        if (cached and (reply := offer(cached)).ok) or (reply := offer(tokens.new())).ok:
            return reply
        raise_if_throttled(host, reply.text)
        raise LoginFailed(f"{host} refused the token for {user}: {reply.text}")

    def _log_in(self, password: str) -> Reply:
        host, own = self._config.host, self._own_password is not None
        master = None if own else self._config.impersonator
        user = self.mailbox if own else self._config.login_for(self.mailbox)
        if self.has(b"LOGINDISABLED") and self._config.security == "none":
            raise ServerError(f'{host} takes no login without TLS; set security = "starttls"')
        if master or self.has(b"AUTH=PLAIN"):
            response = f"{self.mailbox if master else ''}\0{user}\0{password}"
            reply = self._authenticate(b"PLAIN", response, password, at_once=self.has(b"SASL-IR"))
        else:
            command = [b"LOGIN", string(user.encode()), string(password.encode())]
            reply = _keeping_secret(lambda: self._line().exchange([command])[0], password)
        if reply.ok:
            return reply
        raise_if_throttled(host, reply.text)
        if master and "[AUTHORIZATIONFAILED]" in reply.text:
            raise NoSuchLogin(f"{host} has no mailbox {self.mailbox} that {master} may open: {reply.text}")
        # Some servers give a master user the same answer for a wrong password and an unknown mailbox.
        whose = f"{user} to {self.mailbox} (a wrong password, or no such mailbox)" if master else user
        if not own and not master and self._config.master_user:
            whose += " (a wrong password, or no such login)"
        raise (LoginRefused if own else LoginFailed)(f"{host} refused the login of {whose}: {reply.text}")

    def _authenticate(self, mechanism: bytes, response: str, secret: str, at_once: bool = False) -> Reply:
        encoded = b64encode(response.encode())
        return _keeping_secret(
            lambda: self._line().authenticate(mechanism, encoded, at_once), encoded.decode(), secret
        )

    def _line(self) -> Wire:
        return self._wire or self._open()

    def _exchange(self, commands: Sequence[Command]) -> list[Reply]:
        wire = self._line()
        with self._watched():
            replies = wire.exchange(commands, self.has(b"LITERAL+"))
        for command, reply in zip(commands, replies, strict=True):
            if (limit := (reply.last("MESSAGELIMIT") or b"").partition(b" ")[0]).isdigit():
                self.message_limit = int(limit)
            if reply.status == b"BAD" and any(isinstance(word, Literal) for word in command):
                # The server may have lost track of where the command ends.
                self._hang_up()
            if not reply.ok:
                raise_if_throttled(self._config.host, reply.text)
        return replies

    @contextmanager
    def _watched(self) -> Iterator[None]:
        where = self.where
        try:
            yield
        except ServerError:
            raise
        except (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError) as error:
            self._hang_up()
            raise_if_throttled(self._config.host, str(error))
            raise Dropped(f"{where} closed the connection: {error}") from error
        except ssl.SSLError as error:
            self._hang_up()
            raise ServerDown(f"TLS with {where} failed: {error}") from error
        except (OSError, UnicodeError) as error:
            self._hang_up()
            raise ServerDown(f"cannot talk to {where}: {error}") from error
        except BaseException:
            # Half a command may have been sent.
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        wire, self._wire, self.selected = self._wire, None, None
        if wire is not None:
            wire.close()


@lru_cache(maxsize=8)
def _trusting(ca_file: Path | None, _changed: int, _period: float) -> ssl.SSLContext:
    """Reading the system's authorities takes longer than fetching a batch."""
    return ssl.create_default_context(cafile=ca_file)


def _keeping_secret(log_in: Callable[[], Reply], *secrets: str) -> Reply:
    """A server that cannot parse a line may quote it."""

    def hide(text: str) -> str:
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text

    try:
        reply = log_in()
    except HungUp as error:
        raise HungUp(hide(str(error))) from None
    return Reply(reply.responses, reply.status, hide(reply.text))


def repeated(call: Callable[[], _T]) -> _T:
    """For what is safe to repeat: a hang-up counts only if it happens again on a new line."""
    try:
        return call()
    except Dropped:
        return call()


def raise_if_throttled(host: str, said: str) -> None:
    back_off = _BACK_OFF.search(said)
    seconds = (
        int(back_off[1]) / 1000
        if back_off
        else next((s for words, s in _PAUSES.items() if words in said), None)
    )
    if seconds is not None:
        raise Throttled(f"{host} asks for a pause: {said}", seconds) from None
