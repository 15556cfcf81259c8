"""Journal mail that the SMTP listener has deferred. It stands as a problem while its sender can still be helped."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address

from sqlalchemy import Connection

from evqueues.catalog import problems
from evqueues.catalog.settings import SMTP_REFUSALS
from evqueues.config.settings import Config
from evqueues.units import DAY, show_size

NAMED = 10
"""How many refusals of one kind are kept, so that no sender can fill the catalog."""

_TOPIC = "smtp_refusals"
_STANDS = DAY
"""After the last try. A sender that still has the mail comes back sooner."""


class Reason(StrEnum):
    NETWORK = "network"
    RECIPIENT = "recipient"
    TLS = "tls"
    SIZE = "size"
    SPOOL = "spool"
    BUSY = "busy"


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: Reason
    subject: str
    """The sender's IP address, the recipient, the message's size in bytes, or else the cause in words."""

    def problem(self) -> problems.Problem:
        what, subject = "journal mail by SMTP", self.subject
        match self.reason:
            case Reason.NETWORK:
                what, cause = f"{what} from {subject}", f"{subject} is not in smtp.allowed_networks"
                remedy = "if that is a mail server of yours or your provider's, add its range"
            case Reason.RECIPIENT:
                what, cause = f"{what} for {subject}", f"{subject} is not in smtp.recipients"
                remedy = "add it, or correct the journal address at the mail server"
            case Reason.TLS:
                what, cause = f"{what} from {subject}", "smtp.require_tls is set, and it did not use STARTTLS"
                remedy = "turn on TLS at the sender"
            case Reason.SIZE:
                cause = f"a message of {show_size(int(subject))} is larger than storage.max_message_size"
                remedy = "raise that limit"
            case Reason.SPOOL:
                cause, remedy = subject, "mend the spool, or make room; a backup empties it"
            case Reason.BUSY:
                cause, remedy = subject, "raise that limit if this lasts"
        return problems.Problem(what, f"deferred: {cause}", f"{remedy}. The sender tries again for some days")

    def is_fixed(self, config: Config) -> bool:
        if not (smtp := config.smtp):
            return True
        match self.reason:
            case Reason.NETWORK:
                return is_allowed(self.subject, smtp.allowed_networks)
            case Reason.RECIPIENT:
                return self.subject in smtp.recipients
            case Reason.TLS:
                return not smtp.require_tls
            case Reason.SIZE:
                return int(self.subject) <= config.storage.max_message_size
        return False

    def is_ended_by(self, senders: set[str]) -> bool:
        """Whether it is over, now that mail from these IP addresses has been taken."""
        if self.reason == Reason.TLS:
            return self.subject in senders
        return bool(senders) and self.reason in (Reason.SPOOL, Reason.BUSY)


def is_allowed(peer: str, networks: Sequence[IPv4Network | IPv6Network]) -> bool:
    """An IPv4 address is the same whether or not the socket, or the config, writes it as IPv6."""
    address = ip_address(peer)
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is None:
            return any(address in network for network in networks)
        address = address.ipv4_mapped
    mapped = IPv6Address(f"::ffff:{address}")
    # A wider IPv6 network, such as ::/0, covers the mapped addresses without meaning them.
    return any(address in network or (mapped in network and network.prefixlen >= 96) for network in networks)


def review_refusals(
    db: Connection, config: Config, new: Iterable[Refusal] = (), taken_from: Iterable[str] = ()
) -> None:
    """Drop the refusals that are over, and add those that came after the mail that was taken."""
    now, before, senders = time.time(), SMTP_REFUSALS.get(db) or [], set(taken_from)
    known = {Refusal(Reason(reason), subject): at for reason, subject, at in before}
    known = {one: at for one, at in known.items() if now - at < _STANDS and not one.is_ended_by(senders)}
    known |= dict.fromkeys(new, now)
    latest = [one for one in sorted(known, key=lambda one: -known[one]) if not one.is_fixed(config)]
    kept = [one for reason in Reason for one in [one for one in latest if one.reason == reason][:NAMED]]
    if (after := [[one.reason.value, one.subject, known[one]] for one in kept]) != before:
        SMTP_REFUSALS.set(db, after or None)
        problems.report(db, _TOPIC, (one.problem() for one in kept))
