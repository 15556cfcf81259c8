"""The SMTP listener: whose mail it takes, and what it answers.

A sender never retries after a 5xx, and any refusal may be a mistake in our config. So mail is only ever deferred.
"""

import asyncio
import errno
import logging
import signal
from collections.abc import Callable

from aiosmtpd.smtp import SMTP, Envelope, Session

from evqueues.config.listeners import SmtpConfig
from evqueues.jobs.execute import explain, is_expected
from evqueues.listening import Certificate, bind
from evqueues.smtp.intake import Intake, SpoolFull
from evqueues.smtp.limits import Incoming, Memory, Pool
from evqueues.smtp.session import SmtpSession
from evqueues.storage.smtp_refusals import Reason, Refusal, is_allowed

log = logging.getLogger(__name__)

OUTSIDERS = 20
"""Connections from outside smtp.allowed_networks. They are let in only to learn whether they bring journal mail."""

_NOT_TAKEN = "450 4.7.1 Mail from you to that address is not taken now"
"""The same for a wrong network and a wrong address, so that an outsider cannot find the journal's by trying."""


class Listener:
    def __init__(self, settings: SmtpConfig, intake: Intake) -> None:
        self._first_settings = settings
        self._intake = intake
        self._certificate = Certificate("smtp", settings.cert_file, settings.key_file)
        self._allowed, self._outsiders, self._memory = Pool(), Pool(), Memory()

    @property
    def _settings(self) -> SmtpConfig:
        return self._intake.config.smtp or self._first_settings

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Until SIGTERM or SIGINT. A message that has had no reply by then is sent again by its sender."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        first = self._first_settings
        server = await loop.create_server(self._session, sock=bind("smtp", first.address, first.port))
        self._intake.start()
        on_ready()
        await stop.wait()
        server.close()

    def _session(self) -> SmtpSession:
        settings = self._settings
        tls = self._certificate.context(settings.cert_file, settings.key_file)
        return SmtpSession(self, hostname=settings.hostname, tls=tls)

    def admit(self, connection: SmtpSession) -> bool:
        settings = self._settings
        if not is_allowed(connection.peer, settings.allowed_networks):
            return self._outsiders.enter(connection, OUTSIDERS)
        if self._allowed.enter(connection, settings.max_connections):
            return True
        self._defer(Reason.BUSY, "all of smtp.max_connections are in use")
        return False

    def release(self, connection: SmtpSession) -> None:
        self._allowed.leave(connection)
        self._outsiders.leave(connection)

    def new_message(self) -> Incoming:
        largest = self._intake.config.storage.max_message_size
        return Incoming(self._memory, max_memory=self._settings.max_memory, max_size=largest)

    def _defer(self, reason: Reason, subject: str) -> None:
        refusal = Refusal(reason, subject)
        log.warning("%s", refusal.problem().cause)
        self._intake.note(refusal)

    async def handle_EHLO(
        self, _server: SMTP, session: Session, _envelope: Envelope, name: str, replies: list[str]
    ) -> list[str]:
        """A sender that saw AUTH might use it, and one that saw a size limit would bounce larger mail itself."""
        session.host_name = name
        greeting, *offers = (reply for reply in replies if not reply.startswith("250-AUTH"))
        return [greeting, "250-SIZE", "250-CHUNKING", *offers]

    async def handle_MAIL(
        self, server: SmtpSession, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        settings = self._settings
        if settings.require_tls and not session.ssl:
            if is_allowed(server.peer, settings.allowed_networks):
                self._defer(Reason.TLS, server.peer)
            return "451 4.7.0 Must issue a STARTTLS command first"
        envelope.mail_from, envelope.mail_options = address, options
        return "250 2.1.0 OK"

    async def handle_RCPT(
        self, server: SmtpSession, _session: Session, envelope: Envelope, address: str, _options: list[str]
    ) -> str:
        settings, address = self._settings, address.lower()
        allowed, known = is_allowed(server.peer, settings.allowed_networks), address in settings.recipients
        if not (allowed and known):
            if allowed:
                self._defer(Reason.RECIPIENT, "".join(filter(str.isprintable, address[:320])))
            elif known:
                self._defer(Reason.NETWORK, server.peer)
            else:  # Every open port gets these. They are no journal mail, and no problem.
                log.warning("deferred mail from the outsider %s for the unknown %r", server.peer, address)
            return _NOT_TAKEN
        for option in envelope.mail_options:
            if (size := int(option.removeprefix("SIZE="))) > self._intake.config.storage.max_message_size:
                return self._too_large(size)
        server.journaling = True
        try:
            await asyncio.to_thread(self._intake.require_room)
        except Exception as error:
            return await self._cannot_spool(error)
        if address not in envelope.rcpt_tos:
            envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def deliver(self, peer: str, envelope: Envelope, message: Incoming) -> str:
        if message.too_large:
            return self._too_large(message.size)
        if (raw := message.content()) is None:
            self._defer(Reason.BUSY, "the messages that are arriving take all of smtp.max_memory")
            return "452 4.3.1 Too much mail is arriving; try again later"
        sender = "" if envelope.mail_from == "<>" else str(envelope.mail_from)
        try:
            await asyncio.to_thread(self._intake.take, peer, sender, envelope.rcpt_tos, raw)
        except Exception as error:
            return await self._cannot_spool(error)
        return "250 2.0.0 Spooled"

    def _too_large(self, size: int) -> str:
        self._defer(Reason.SIZE, str(size))
        return "452 4.3.4 The message is too large for now; try again later"

    async def _cannot_spool(self, error: Exception) -> str:
        # Without the file's name, which differs each time.
        cause = getattr(error, "strerror", None) or explain(error)
        self._intake.note(Refusal(Reason.SPOOL, f"the spool takes no mail: {cause}"))
        return await self.handle_exception(error)

    async def handle_exception(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error  # As of a TLS handshake.
        expected = is_expected(cause)
        log.warning("the sender must try again: %s", explain(cause), exc_info=None if expected else error)
        if isinstance(error, SpoolFull) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return "452 4.3.1 The spool is full; try again later"
        return "451 4.3.0 Mail cannot be spooled now; try again later"
