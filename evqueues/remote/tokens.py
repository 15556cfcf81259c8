"""Getting OAuth access tokens. A process caches each until it nearly expires."""

import re
import time
from base64 import urlsafe_b64encode
from collections.abc import Hashable
from typing import Any
from urllib.parse import urlsplit

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import AssertionSession, OAuth2Session
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from joserfc.jwk import RSAKey
from requests.utils import get_environ_proxies

from evqueues.config.directory import EntraConfig
from evqueues.config.files import read_text
from evqueues.config.graph import GraphConfig
from evqueues.config.server import ImapConfig
from evqueues.model import ConfigError
from evqueues.remote import http
from evqueues.units import HOUR

_MARGIN = 300
_NO_TENANT = re.compile(r"invalid_tenant|AADSTS900023?\b|HTTP 404$")
_tokens: dict[Hashable, tuple[str, float]] = {}


class NoToken(Exception):
    """No token can be had. The text holds no secret."""


class Refused(NoToken):
    """The token service answered with no token."""


class TooMany(NoToken):
    """The token service asks for a pause."""

    def __init__(self, text: str, seconds: float) -> None:
        super().__init__(text)
        self.seconds = seconds


def graph_token(config: GraphConfig | EntraConfig, *, renew: bool = False) -> str:
    try:
        secret = config.secret()
        pem = read_text(config.certificate_file) if config.certificate_file else ""
    except ConfigError as error:
        raise NoToken(f"{'certificate_file: ' if config.certificate_file else ''}{error}") from None
    authority = f"{config.authority}/{config.tenant}"
    key = (authority, config.url, config.client_id, secret, pem, config.ca_file)
    if not renew and (token := cached(key)):
        return token
    session = client(config.client_id, secret) if secret else _client_with_certificate(config.client_id, pem)
    url = f"{authority}/oauth2/v2.0/token"
    try:
        return fetch(key, config, session, url, secret, scope=f"{config.url}/.default")
    except Refused as reason:
        if _NO_TENANT.search(str(reason)):
            raise NoToken(f"{authority} is no tenant's sign-in address; check tenant and authority") from None
        raise Refused(f"{authority} gave no token to the application {config.client_id}: {reason}") from None


def cached(key: Hashable) -> str | None:
    token, good_until = _tokens.get(key, (None, 0))
    return token if time.time() < good_until else None


def client(client_id: str | None, secret: str | None) -> OAuth2Session:
    return OAuth2Session(client_id, secret, "client_secret_post")


def _client_with_certificate(client_id: str, pem: str) -> OAuth2Session:
    try:
        key = private_key(pem)
        thumbprint = x509.load_pem_x509_certificate(pem.encode()).fingerprint(hashes.SHA1())
    except (ValueError, TypeError):
        fix = "must hold the certificate and its private key, in PEM and without a passphrase"
        raise NoToken(f"certificate_file {fix}") from None
    method = PrivateKeyJWT(headers={"x5t": urlsafe_b64encode(thumbprint).decode()}, expires_in=600)
    return OAuth2Session(client_id, key, method, access_token_params={"client_id": client_id})


def private_key(pem: str) -> RSAKey:
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, RSAPrivateKey):
        raise ValueError
    return RSAKey.import_key(key)


def fetch(
    key: Hashable,
    config: GraphConfig | EntraConfig | ImapConfig,
    session: OAuth2Session | AssertionSession,
    url: str,
    secret: str | None = None,
    **form: str | None,
) -> str:
    """Ask for a token, and cache it under `key`."""
    _tokens.pop(key, None)
    http.configure(session, config.ca_file)
    session.default_timeout, session.proxies = config.timeout, get_environ_proxies(url)
    session.hooks["response"].append(_check_status)
    grant = "refresh_token" if "refresh_token" in form else "client_credentials"
    try:
        with session:
            if isinstance(session, AssertionSession):
                answer = session.refresh_token()
            else:
                answer = session.fetch_token(url, grant_type=grant, **form)
    except AuthlibBaseError as error:
        reason = ": ".join(str(part) for part in (error.error, error.description) if part)
        raise Refused(" ".join(http.redact(reason, secret, form.get("refresh_token")).split())) from None
    except requests.HTTPError as error:
        raise Refused(f"HTTP {getattr(error.response, 'status_code', 0)}") from None
    except OSError as error:
        cause = http.connect_error(error) or type(error).__name__
        raise NoToken(f"cannot get a token from {urlsplit(url).netloc}: {cause}") from None
    except (ValueError, TypeError):
        answer = {}
    token, lifetime = answer.get("access_token"), str(answer.get("expires_in"))
    if not isinstance(token, str) or not re.fullmatch("[!-~]+", token):
        raise Refused("its answer holds none")
    if lifetime.isdecimal():
        _tokens[key] = (token, time.time() + int(lifetime) - _MARGIN)
    return token


def _check_status(response: requests.Response, **_: Any) -> None:
    """Runs before a redirect is followed, which would take the secret along."""
    host, status = urlsplit(response.url).netloc, response.status_code
    if status == 429 or status >= 500 or response.is_redirect:
        response.close()
        if status == 429:
            pause = response.headers.get("Retry-After", "")
            raise TooMany(
                f"{host} gives no more tokens for now", min(int(pause), HOUR) if pause.isdecimal() else 60
            )
        raise NoToken(f"cannot get a token from {host}: HTTP {status}")
