"""Tokens, and the logins of programs."""

import re
import time

import pytest
from click.testing import CliRunner

from evqueues.cli.main import main
from evqueues.model import UsageError
from evqueues.services import accounts, tokens
from evqueues.services.actor import Forbidden, Right, operator
from evqueues.services.auth import Denied
from evqueues.units import DAY, HOUR
from tests.integration.web.test_web_login import provider  # noqa: F401
from tests.support.accounts import add_account, add_token, bearer, moves_the_clock, trail
from tests.support.clock import Clock
from tests.support.company import company  # noqa: F401
from tests.support.compliance import command
from tests.support.people import mailbox
from tests.support.recovery import content
from tests.support.web import PASSWORD, Visitor

# ruff: noqa: F811


def made_on_the_web(visitor, **form):
    return re.search(r"evq_\w+", visitor.post("/account/tokens", **{"name": "mine"} | form).text)[0]


def test_a_token_from_the_command_line_to_its_end(site):
    add_account(site, "Ann", "auditor")
    [token] = CliRunner().invoke(main, ["token", "add", "HR script", "--user", "ANN"]).stdout.splitlines()
    archive = site.archive
    actor = bearer(archive, token)
    assert (actor.name, actor.via, actor.rights, actor.read_only) == ("ann", "api", {Right.AUDITOR}, False)
    command("user", "roles", "ann", "administrator")
    assert bearer(archive, token).rights == {Right.ADMINISTRATOR}
    [listed] = command("token", "list", "--json")
    assert (listed["name"], listed["user"], listed["state"]) == ("HR script", "ann", "active")
    assert listed["last_used"] and listed["id"] in command("token", "list")
    assert not any(token[4:].encode() in data for data in content(archive.config.data_dir).values())

    command("token", "revoke", "hr script")
    assert (bearer(archive, token), command("token", "list", "--json")) == (401, [])
    with pytest.raises(Denied):
        tokens.renew(archive, actor)
    assert [entry["detail"]["name"] for entry in trail("token_added", "token_revoked")] == ["HR script"] * 2


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("add script --user ann", "already"),
        ("add other --user nobody", "no account"),
        ("add other --user ann --expires never", "not a duration"),
        ("add other --user ann --expires 0d", "at least a second"),
        (f"add {'x' * 101} --user ann", "100 characters"),
        ("revoke other", "no token"),
        ("revoke script", "give the id"),
    ],
)
def test_a_wrong_request_is_explained(site, words, told):
    for name in ("ann", "bob"):
        add_account(site, name)
        add_token(site, name)
    assert told in command("token", *words.split(), status=2)
    assert len(command("token", "list", "--json")) == 2


@moves_the_clock
def test_it_expires_and_its_use_seldom_writes(site, monkeypatch):
    add_account(site, "ann")
    clock, token, archive = Clock(monkeypatch), add_token(site, "ann"), site.archive
    bearer(archive, token)
    commits = archive.catalog.commits
    assert [bearer(archive, token).name for _ in range(5)] == ["ann"] * 5
    assert archive.catalog.commits == commits
    clock.runs(90 * DAY - HOUR)
    assert bearer(archive, token).name == "ann"
    clock.runs(HOUR)
    assert bearer(archive, token) == 401
    assert command("token", "list", "--json")[0]["state"] == "expired"


def test_it_outlasts_a_new_password_and_does_not_pass_to_a_namesake(site):
    add_account(site, "ann")
    token = add_token(site, "ann")
    accounts.set_password(site.archive, operator(), "ann", "another one")
    assert bearer(site.archive, token).name == "ann"
    command("user", "remove", "ann")
    add_account(site, "ann", "auditor")
    assert bearer(site.archive, token) == 401


@moves_the_clock
def test_wrong_tokens_are_braked_and_lock_nobody_out(site, monkeypatch):
    add_account(site, "ann")
    token, archive = add_token(site, "ann"), site.archive
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    wrong = ["", "evq_", token[:-1], token.upper(), "\udce4", "evq_" + "0" * 64] * 5
    assert [bearer(archive, one, "127.0.0.1") for one in (*wrong, "x")] == [401] * 30 + [429]
    assert bearer(archive, token, "127.0.0.1").name == "ann"
    assert bearer(archive, "x", "192.0.2.9") == 401


def test_no_token_makes_a_token_and_a_read_only_one_changes_nothing(site):
    add_account(site, "ops", "administrator")
    archive = site.archive
    full, narrow = (bearer(archive, add_token(site, "ops", str(one), read_only=one)) for one in (False, True))
    for act in (
        lambda: tokens.add(archive, full, "more"),
        lambda: tokens.add(archive, full, "more", "ops"),
        lambda: tokens.revoke(archive, narrow, full.token),
        lambda: accounts.add(archive, narrow, "new", PASSWORD),
    ):
        with pytest.raises(Forbidden):
            act()
    assert tokens.revoke(archive, full, narrow.token).name == "True"


def test_a_mailbox_owner_has_tokens_by_either_way_and_only_their_own(site, alice):
    visitor, stranger = Visitor.mail_user(site, alice), Visitor.account(site, "bob")
    own, given, archive = made_on_the_web(visitor), add_token(site, f"mail/{alice}"), site.archive
    actors = [bearer(archive, one) for one in (own, given)]
    assert [(len(one.own), one.read_only) for one in actors] == [(1, True), (1, False)]
    assert own not in (page := visitor.get("/account").text)
    assert all(one.token in page and one.token not in stranger.get("/account").text for one in actors)
    assert stranger.post("/account/tokens/revoke", id=actors[0].token).status_code == 400
    assert visitor.post("/account/tokens", name="long", days=366).status_code == 400
    visitor.post("/account/tokens/revoke", id=actors[1].token)
    assert (bearer(archive, own).name, bearer(archive, given)) == (alice.name, 401)
    mailbox("close", "mail", alice)
    assert (bearer(archive, own), command("token", "list", "--json")[0]["state"]) == (401, "blocked")


def test_a_token_follows_the_directory(site, company):
    company.hire("ann")
    company.slapd.join("audit", "ann")
    company.sync()
    made = [add_token(site, "ann"), made_on_the_web(company.visitor("ann"))]
    assert [bearer(site.archive, one).auditor for one in made] == [True, True]
    company.slapd.leave("audit", "ann")
    company.sync()
    assert [bearer(site.archive, one).auditor for one in made] == [False, False]
    company.slapd.disable("ann")
    company.sync()
    assert [bearer(site.archive, one) for one in made] == [401, 401]
    with pytest.raises(UsageError, match="cannot log in"):
        add_token(site, "ann", "another")


def test_somebody_whom_only_the_provider_knows_gets_one_after_signing_in(site, provider):
    accounts.add(site.archive, operator(), "counsel", None, ["auditor"])
    with pytest.raises(UsageError, match="not signed in yet"):
        add_token(site, "counsel")
    provider.log_in(Visitor(site), email="counsel@example.org")
    token = add_token(site, "counsel")
    assert bearer(site.archive, token).auditor
    command("user", "remove", "counsel")
    assert bearer(site.archive, token) == 401


@moves_the_clock
def test_a_program_logs_in_by_password_or_token_and_is_checked_again(site, alice, monkeypatch):
    add_account(site, "ann", "auditor")
    clock, token, archive = Clock(monkeypatch), add_token(site, alice), site.archive

    def log_in(name, password):
        return tokens.log_in(archive, str(name), password, "192.0.2.1", via="imap")

    by_token, by_mail = log_in(f"{alice}@example.org", token), log_in(alice, site.dovecot.password)
    assert by_token.own == by_mail.own != set()
    with pytest.raises(Denied, match="not this user's"):
        log_in("ann", token)
    *_, local = [log_in("ann", PASSWORD) for _ in range(3)]
    assert [(one["who"], one["detail"]["by"], one["detail"]["via"]) for one in trail("logged_in")] == [
        (alice.name, "token", "imap"),
        (alice.name, "mail", "imap"),
        ("ann", "local", "imap"),
    ]
    command("user", "roles", "ann", "user")
    assert (local.auditor, tokens.renew(archive, local).auditor) == (True, False)
    clock.runs(archive.config.web.session_lifetime)
    assert tokens.renew(archive, by_token).via == "imap"
    with pytest.raises(Denied):
        tokens.renew(archive, by_mail)
