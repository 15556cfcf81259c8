"""A local account's second factor: codes from an authenticator app (TOTP), and recovery codes for a lost phone."""

import json
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import pyotp
from pyotp.utils import strings_equal
from sqlalchemy import Connection

from evqueues.archive.account_keys import decrypt, encrypt
from evqueues.archive.handle import Archive
from evqueues.catalog import accounts as logins
from evqueues.catalog.accounts import Allowance, Login
from evqueues.catalog.database import Row
from evqueues.catalog.tables import accounts as table
from evqueues.model import UsageError
from evqueues.services import accounts, auth, own_account
from evqueues.services.account_changes import changing
from evqueues.services.actor import Actor
from evqueues.services.auth import Denied
from evqueues.services.login_trail import note_failure
from evqueues.units import HOUR, MINUTE

TIME_FOR_CODE = 5 * MINUTE
"""After the password."""
RECOVERY_CODES = 10
_STEP = 30


@dataclass(frozen=True)
class _Factor:
    secret: str
    recovery: list[str]
    """The digests of the codes that are left."""


@dataclass(frozen=True)
class Offer:
    """What an authenticator app is given."""

    secret: str
    uri: str


def offer(archive: Archive, actor: Actor, secret: str | None = None) -> Offer:
    """A new secret, or the same again after a wrong code. Nothing is stored until a code shows that the app has it."""
    secret = secret if secret and _is_secret(secret) else pyotp.random_base32()
    host = urlsplit(archive.config.web.url or "").hostname
    issuer = f"evqueues at {host.replace(':', '.')}" if host else "evqueues"
    name = actor.name[:100].replace(":", " ")
    return Offer(secret, pyotp.TOTP(secret).provisioning_uri(name=name, issuer_name=issuer))


def _is_secret(text: str) -> bool:
    return re.fullmatch("[A-Z2-7]{32}", text) is not None


def enable(archive: Archive, actor: Actor, password: str, secret: str, code: str) -> tuple[str, list[str]]:
    """Ends the account's logins. Gives the token of a new session, and the recovery codes."""
    own_account.confirm_password(archive, actor, password)
    if not _is_secret(secret) or (step := _step_of(secret, _tidy(code))) is None:
        raise UsageError(
            "the code is wrong; type the one that the app shows now, and see that its clock is right"
        )
    with changing(archive) as db:
        account = own_account.row_of(db, actor)
        if account.second_factor:
            raise UsageError("you have a second factor already; turn it off first")
        codes = _with_new_recovery_codes(db, archive, account, secret, changed_at=time.time())
        _spend(db, account, step)
        actor.audit_in(db, "totp_enabled", account=account.name)
        return own_account.new_session(db, archive, actor), codes


def renew_recovery_codes(archive: Archive, actor: Actor, password: str) -> list[str]:
    own_account.confirm_password(archive, actor, password)
    with changing(archive) as db:
        account = own_account.row_of(db, actor)
        if (factor := _factor_of(db, archive, account)) is None:
            raise UsageError("you have no second factor")
        actor.audit_in(db, "account_changed", account=account.name, change="new recovery codes")
        return _with_new_recovery_codes(db, archive, account, factor.secret)


def _with_new_recovery_codes(
    db: Connection, archive: Archive, account: Row, secret: str, **more: float
) -> list[str]:
    codes = [secrets.token_hex(8) for _ in range(RECOVERY_CODES)]
    _store(db, archive, account, _Factor(secret, list(map(logins.digest, codes))), **more)
    return ["-".join(re.findall("....", code)) for code in codes]


def disable(archive: Archive, actor: Actor, password: str) -> None:
    own_account.confirm_password(archive, actor, password)
    with changing(archive) as db:
        _remove(db, actor, own_account.row_of(db, actor))


def reset(archive: Archive, actor: Actor, name: str) -> None:
    """For somebody who has lost the phone and the recovery codes. It ends their logins, as the phone may have one."""
    accounts.require_administrator(actor)
    with changing(archive) as db:
        account = accounts.existing(db, name)
        accounts.require_resettable(actor, account)
        _remove(db, actor, account, changed_at=time.time())
        logins.clear_failures(db, _allowance(account.name))


def _remove(db: Connection, actor: Actor, account: Row, **more: float) -> None:
    if not account.second_factor:
        raise UsageError(f'"{account.name}" has no second factor')
    logins.change(db, account, second_factor=None, **more)
    actor.audit_in(db, "totp_disabled", account=account.name)


def recovery_codes_left(archive: Archive, actor: Actor) -> int | None:
    """None without a second factor."""
    with archive.catalog.read() as db:
        factor = _factor_of(db, archive, own_account.row_of(db, actor))
    return len(factor.recovery) if factor else None


def by_code(archive: Archive, fields: Mapping[str, Any], code: str, address: str) -> str:
    """The second step, with the fields of the login that NeedsCode gave. Gives the token of a new session."""
    login = Login(**fields)
    if abs(time.time() - login.at) > TIME_FOR_CODE or auth.current_actor(archive, login) is None:
        raise Denied("That took too long. Log in again.", 401)
    attempt = auth.admit(archive, [_allowance(login.name)])
    if attempt.wait:
        raise auth.too_many(attempt.wait)
    with changing(archive) as db:
        account = accounts.existing(db, login.name)
        if (factor := _factor_of(db, archive, account)) is None:
            raise Denied("Your second factor cannot be checked. An administrator has to reset it.", 401)
        if used := _take(db, archive, account, factor, _tidy(code)):
            logins.forgive(db, attempt)
    if not used:
        note_failure(archive, login.name, "wrong code", address, "web")
        raise Denied("The code is wrong, or has been used. Type the next one that your app shows.")
    return auth.begin_session(archive, login, address, f"{login.via}, with {used}")


def _take(db: Connection, archive: Archive, account: Row, factor: _Factor, code: str) -> str | None:
    """Use a code up, and say what it was."""
    if (step := _step_of(factor.secret, code)) and step > (account.code_step or 0):
        _spend(db, account, step)
        return "a code"
    if (digest := logins.digest(code)) in factor.recovery:
        _store(
            db, archive, account, replace(factor, recovery=[one for one in factor.recovery if one != digest])
        )
        return "a recovery code"
    return None


def _step_of(secret: str, code: str) -> int | None:
    """The steps before and after count too, for a slow hand or a phone's clock."""
    now, app = int(time.time() // _STEP), pyotp.TOTP(secret)
    return next(
        (step for step in (now + 1, now, now - 1) if strings_equal(app.generate_otp(step), code)), None
    )


def _spend(db: Connection, account: Row, step: int) -> None:
    db.execute(table.update().where(table.c.name == account.name).values(code_step=step))


def _tidy(code: str) -> str:
    return re.sub(r"[\s-]", "", code).lower()


def _allowance(name: str) -> Allowance:
    """Apart from the password's, so that only somebody who has the password can use it up."""
    return Allowance(f"code {name}", free=5, fades=HOUR)


def _factor_of(db: Connection, archive: Archive, account: Row) -> _Factor | None:
    text = account.second_factor and decrypt(db, archive.config, account.second_factor)
    return _Factor(**json.loads(text)) if text else None


def _store(db: Connection, archive: Archive, account: Row, factor: _Factor, **more: float) -> None:
    logins.change(db, account, second_factor=encrypt(db, archive.config, json.dumps(asdict(factor))), **more)
