"""The tables of what listens on a port: Flower, the web pages, SMTP and IMAP."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool, model_validator

from evqueues.config.fields import ConfigPath, Host, Interval, Limit, Port, Text, Variable
from evqueues.config.files import read_password
from evqueues.config.section import KeyProblem, Section, Table, one_of
from evqueues.units import DAY, HOUR, MB, MINUTE

_LOOPBACK = (IPv4Network("127.0.0.0/8"), IPv6Network("::1/128"))


def url_has(url: str, schemes: tuple[str, ...]) -> bool:
    """Whether this is a well-formed URL with a host and one of the schemes."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _web_url(url: str) -> str:
    # It goes into every shortcut, with a path added: no login, query or fragment.
    if not url_has(url, ("http", "https")) or re.search(r'[\s?#@<>"]', url):
        raise ValueError('must be a plain http or https address, such as "https://archive.example.org"')
    return url.rstrip("/")


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("must be an https address, since the client secret is sent there")
    if re.fullmatch(r"/(common|organizations|consumers)(/v2\.0)?", parts.path, re.IGNORECASE):
        raise ValueError(f'must name your tenant, as in "https://{parts.hostname}/TENANT-ID/v2.0"')
    return url


def _proxy(text: str) -> str:
    try:
        return text if text == "*" else str(ip_address(text.strip()))
    except ValueError:
        raise ValueError('must be the IP address of the proxy, or "*" if nothing else can connect') from None


def _day_or_created(value: object) -> date | str:
    text = str(value).strip()
    try:
        return text if text == "created" else date.fromisoformat(text)
    except ValueError:
        raise ValueError('must be a day, such as 2020-01-31, or "created"') from None


def _recipient(address: str) -> str:
    if not re.fullmatch(r"[^\s@<>,;*]+@[^\s@<>,;*]+", address.strip()):
        raise ValueError('must be one mail address, such as "journal@archive.example.org"')
    return address.strip().lower()


def _network(text: object) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(str(text).strip(), strict=False)
    except ValueError:
        raise ValueError('must be an IP address or network, such as "192.0.2.0/24"') from None
    try:
        return ip_network(str(text).strip())
    except ValueError:
        raise ValueError(f'mixes a host and a network; write "{network}", or the address alone') from None


class FlowerConfig(Section):
    hints: ClassVar[Mapping[str, str]] = {
        "password": "keep the password out of the config, with password_file or password_env"
    }

    port: Port = 5555
    address: Host = "127.0.0.1"
    user: Text = "admin"
    password_env: Variable | None = None
    password_file: ConfigPath | None = None
    read_only: bool = True
    """False lets Flower's login send tasks through its API, and control workers."""

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        return one_of(table, "password_env", "password_file", required=False)

    def password(self) -> str | None:
        """The configured password, or None if there is none."""
        return read_password(self.password_env, self.password_file)


WebUrl = Annotated[Text, AfterValidator(_web_url)]


class OidcConfig(Section):
    hints: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("client_secret", "password"),
        "keep the client secret out of the config, with password_file or password_env",
    )

    issuer: Annotated[WebUrl, AfterValidator(_issuer)]
    client_id: Text
    password_env: Variable | None = None
    password_file: ConfigPath | None = None
    claim: Text = "email"
    domain: Host | None = None
    label: Text = "single sign-on"

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        return one_of(table, "password_env", "password_file")

    def password(self) -> str:
        """The client secret."""
        return read_password(self.password_env, self.password_file) or ""


class WebConfig(Section):
    address: Host = "127.0.0.1"
    port: Port = 8025
    url: WebUrl | None = None
    trusted_proxy: Annotated[Text, AfterValidator(_proxy)] | None = None
    flower_url: WebUrl | None = None
    mail_login: StrictBool = True
    directory_login: StrictBool = True
    journal_access: Literal["auditors", "participants"] = "auditors"
    journal_addresses_since: Annotated[date | Literal["created"], BeforeValidator(_day_or_created)] | None = (
        None
    )
    session_lifetime: Interval = 12 * HOUR
    shared_rights_lapse: Interval = 3 * DAY
    oidc: OidcConfig | None = None

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        if table.get("oidc") is not None and table.get("url") is None:
            yield KeyProblem("url", "missing, and [web.oidc] needs it to send people back here")

    def urls(self) -> list[str]:
        """The public address first, if there is one, and then the one that the app itself listens on."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.address, self.address)
        direct = f"http://{f'[{host}]' if ':' in host else host}:{self.port}{urlsplit(self.url or '').path}"
        return list(dict.fromkeys((self.url or direct, direct)))


class SmtpConfig(Section):
    address: Host = "127.0.0.1"
    port: Port = 2525
    recipients: Annotated[
        tuple[Annotated[Text, AfterValidator(_recipient)], ...],
        AfterValidator(lambda addresses: tuple(dict.fromkeys(addresses))),
    ]
    allowed_networks: tuple[Annotated[IPv4Network | IPv6Network, PlainValidator(_network)], ...] = _LOOPBACK
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    require_tls: StrictBool = False
    hostname: Host | None = None
    max_connections: Annotated[int, Field(strict=True, ge=1)] = 100
    max_memory: Limit = 512 * MB
    retention: Text | None = None

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        for key in ("recipients", "allowed_networks"):
            if table.get(key) in ([], ()):
                yield KeyProblem(key, "is empty, so all mail would be refused; list at least one")
        yield from _certificate_problems(table, "require_tls" if table.get("require_tls") is True else None)


def _certificate_problems(table: Table, needed_by: str | None) -> Iterator[KeyProblem]:
    missing = [key for key in ("cert_file", "key_file") if table.get(key) is None]
    if len(missing) == 1:
        yield KeyProblem(missing[0], "missing; set both cert_file and key_file, or neither")
    elif missing and needed_by:
        yield KeyProblem(needed_by, "needs a certificate; set cert_file and key_file")


class ImapAccessConfig(Section):
    address: Host = "127.0.0.1"
    port: Port = 1143
    tls_port: Port | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    max_connections: Annotated[int, Field(strict=True, ge=1)] = 500
    max_connections_per_user: Annotated[int, Field(strict=True, ge=1)] = 30
    idle_timeout: Interval = 31 * MINUTE
    """RFC 2177 has clients renew IDLE every 29 minutes, and some take 30."""

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        return _certificate_problems(table, None if table.get("tls_port") is None else "tls_port")

    @model_validator(mode="after")
    def _passwords_are_protected(self) -> Self:
        try:
            local = ip_address(self.address).is_loopback
        except ValueError:
            local = self.address == "localhost"
        if not local and not self.cert_file:
            fix = "set cert_file and key_file"
            raise KeyProblem("address", f"is not loopback, where a password is taken only over TLS; {fix}")
        return self
