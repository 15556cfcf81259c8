"""The Flask app, and what happens before and after every view."""

from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from flask import Flask, current_app, g, make_response, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from evqueues.archive.for_request import RequestArchive
from evqueues.archive.handle import Removed, prepare
from evqueues.config.load import load_config
from evqueues.model import EvqueuesError
from evqueues.services import auth
from evqueues.services.access import NoSuchItem
from evqueues.services.actor import Forbidden
from evqueues.web import filters, forms
from evqueues.web.context import archive, unavailable
from evqueues.web.headers import protect
from evqueues.web.views import (
    account,
    accounts,
    admin,
    audit,
    cases,
    exports,
    health,
    holds,
    login,
    message,
    restore,
    review,
    search,
    subject,
)

API_PATH = "/api/v1"

_EXPLANATIONS = {
    404: "There is no such page or message, or it is not yours to read.",
    500: "Something went wrong here. The cause is in the web app's log.",
}
_WITHOUT_SHARED_FOLDERS = {
    None,
    *(one.pages.name for one in (login, account, accounts, admin, audit, exports, cases, holds, review)),
}


class _Sessions(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """Behind HTTPS always, except for somebody who comes straight to the loopback port."""
        url = (archive().config.web.url if "archive" in g else None) or ""
        local = urlsplit(f"//{request.host}").hostname in ("localhost", "127.0.0.1", "::1")
        return request.is_secure or (url.startswith("https:") and not local)


def create_app(config_path: Path) -> Flask:
    app = Flask(__name__)
    app.config.update(
        EVQUEUES_CONFIG=config_path,
        SECRET_KEY=auth.cookie_secret(prepare(load_config(config_path))),
        SESSION_COOKIE_NAME="evqueues",
        SESSION_COOKIE_SAMESITE="Lax",  # Strict would leave the cookie behind when a shortcut's link is followed.
    )
    app.session_interface = _Sessions()
    filters.install(app)
    app.before_request(_admit)
    app.after_request(protect)
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(NoSuchItem, lambda _: _error_page(404, "Not Found", _EXPLANATIONS[404]))
    app.register_error_handler(Removed, lambda error: (render_template("removed.html", removed=error), 410))
    app.register_error_handler(
        Forbidden, lambda error: _error_page(403, "Forbidden", f"This page is for {error.right}s.")
    )
    app.register_error_handler(Exception, unavailable)
    for module in (
        login,
        cases,
        holds,
        review,
        account,
        accounts,
        search,
        restore,
        message,
        exports,
        audit,
        subject,
        admin,
        health,
    ):
        app.register_blueprint(module.pages)
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {API_PATH: _api(config_path)})  # type: ignore[method-assign]
    return app


def _api(config_path: Path) -> WSGIApplication:
    """Made at its first request, so that a site with no scripts spends no time or memory on it."""

    @cache
    def made() -> Flask:
        from evqueues.web.api.app import create_api

        return create_api(config_path)

    return lambda environ, start_response: made()(environ, start_response)


def _admit() -> ResponseReturnValue | None:
    """Every page but the login's needs a login, and every form must be ours."""
    g.actor = None
    if request.endpoint == "static" or request.blueprint == health.pages.name:
        return None
    try:
        g.archive = RequestArchive(load_config(current_app.config["EVQUEUES_CONFIG"]))
        g.actor = auth.authenticate(
            archive(),
            session.get("login", ""),
            reading_mail=request.blueprint not in _WITHOUT_SHARED_FOLDERS,
            item_id=(request.view_args or {}).get("item_id"),
        )
    except EvqueuesError as error:
        return unavailable(error)  # A page's own handler would show it to somebody who is not logged in.
    if request.endpoint is None:
        return None
    reading = request.method in ("GET", "HEAD")
    if g.actor is None and request.endpoint == "login.logout":
        return redirect(url_for("login.form"), 303)
    if g.actor is None and request.blueprint != login.pages.name:
        if reading:
            return redirect(url_for("login.form", next=request.full_path.rstrip("?")), 303)
        page = forms.page_of_form().removeprefix(request.script_root)
        unsent = "restore" if request.blueprint == restore.pages.name else "form"
        return redirect(url_for("login.form", next=page, unsent=unsent), 303)
    if not (reading or forms.is_ours()):
        # Not the login form: its new cookie would end the login of somebody whom another site has sent here.
        text = "It came from another site or from a page that is out of date, so nothing was done."
        back = forms.page_of_form()
        return render_template("error.html", title="Send the form again", text=text, back=back), 400
    return None


def _refused(error: HTTPException) -> ResponseReturnValue:
    status = error.code or 500
    response = make_response(
        _error_page(status, error.name, _EXPLANATIONS.get(status, error.description or ""))
    )
    response.headers.update(error.get_headers())
    return response


def _error_page(status: int, title: str, text: str) -> ResponseReturnValue:
    return render_template("error.html", title=title, text=text), status
