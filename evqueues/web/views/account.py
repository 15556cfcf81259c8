"""A person's own page: their password, second factor and tokens."""

from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from evqueues.model import ConfigError, UsageError
from evqueues.services import own_account, second_factor, tokens
from evqueues.services.auth import Denied
from evqueues.units import DAY
from evqueues.web.context import actor, archive, unavailable
from evqueues.web.views.login import new_password

pages = Blueprint("account", __name__, url_prefix="/account")

LIFETIMES = {7: "a week", 30: "30 days", 90: "90 days", 365: "a year"}


@pages.get("")
def own(**shown_once: Any) -> str:
    account = own_account.show(archive(), actor())
    return render_template(
        "account.html",
        account=account,
        codes_left=second_factor.recovery_codes_left(archive(), actor()) if account else None,
        tokens=tokens.listing(archive(), actor(), own=True),
        lifetimes=LIFETIMES,
        usual_days=tokens.DEFAULT_LIFETIME // DAY,
        **shown_once,
    )


@pages.post("/password")
def change_password() -> ResponseReturnValue:
    session["login"] = own_account.change_password(
        archive(), actor(), request.form["present"], new_password()
    )
    return _done("Your password is changed, and your other logins have ended.")


@pages.get("/second-factor")
def offer_second_factor(problem: str | None = None) -> ResponseReturnValue:
    if second_factor.recovery_codes_left(archive(), actor()) is not None:
        return redirect(url_for(".own"), 303)
    offer = second_factor.offer(archive(), actor(), request.form.get("secret"))
    import segno  # Slow to import, and seldom needed.

    picture = segno.make_qr(offer.uri).svg_inline(omitsize=True, light="#fff", svgclass=None, lineclass=None)
    return render_template(
        "account_second_factor.html", secret=offer.secret, picture=picture, problem=problem
    )


@pages.post("/second-factor")
def enable_second_factor() -> ResponseReturnValue:
    password, secret, code = (request.form[field] for field in ("present", "secret", "code"))
    try:
        session["login"], codes = second_factor.enable(archive(), actor(), password, secret, code)
    except (UsageError, Denied) as error:
        page = offer_second_factor(str(error))
        return (page, 400) if isinstance(page, str) else page
    return render_template("account_recovery_codes.html", codes=codes)


@pages.post("/second-factor/codes")
def renew_recovery_codes() -> ResponseReturnValue:
    codes = second_factor.renew_recovery_codes(archive(), actor(), request.form["present"])
    return render_template("account_recovery_codes.html", codes=codes)


@pages.post("/second-factor/off")
def disable_second_factor() -> ResponseReturnValue:
    second_factor.disable(archive(), actor(), request.form["present"])
    return _done("Your second factor is off.")


@pages.post("/tokens")
def add_token() -> ResponseReturnValue:
    days = request.form.get("days", tokens.DEFAULT_LIFETIME // DAY, type=int)
    read_only = request.form.get("rights") != "full"
    token = tokens.add(archive(), actor(), request.form["name"], read_only=read_only, lifetime=days * DAY)
    return own(new_token=token)  # A redirect would have to carry it in the cookie.


@pages.post("/tokens/revoke")
def revoke_token() -> ResponseReturnValue:
    return _done(f'The token "{tokens.revoke(archive(), actor(), request.form["id"]).name}" is revoked.')


@pages.errorhandler(UsageError)
@pages.errorhandler(Denied)
def refused(error: UsageError | Denied) -> ResponseReturnValue:
    if isinstance(error, ConfigError):
        return unavailable(error)
    return own(problem=str(error)), error.status if isinstance(error, Denied) else 400


def _done(text: str) -> ResponseReturnValue:
    flash(text)
    return redirect(url_for(".own"), 303)
