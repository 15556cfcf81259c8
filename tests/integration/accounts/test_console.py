"""Accounts in the console, which gives an administrator no way to mail."""

import re
from dataclasses import replace

import pytest

from evqueues.catalog import cases
from evqueues.units import DAY
from tests.integration.accounts.test_tokens import made_on_the_web
from tests.support.accounts import Phone, add_account, add_token, bearer, moves_the_clock, trail
from tests.support.clock import Clock
from tests.support.company import is_in
from tests.support.compliance import command
from tests.support.people import mailbox
from tests.support.web import PASSWORD, Visitor

FIRST, OWN = "first password", "their own one"


@pytest.fixture
def ops(site):
    return Visitor.account(site, "ops", "administrator")


def roles():
    return {one["name"]: one["roles"] for one in command("user", "list", "--json")}


def approve(auditor, name):
    version = {one["name"]: one["version"] for one in command("user", "list", "--json")}[name]
    return auditor.post("/approvals", account=name, version=version).status_code


@pytest.mark.parametrize("way", ["auditor", "mailbox", "grant", "reset"])
def test_a_password_that_an_administrator_chose_opens_no_mail_until_it_is_approved(site, alice, ops, way):
    auditor = Visitor.account(site, "audit", "auditor")
    if way == "grant":
        mailbox("grant", "mail", alice, "new")
    if way == "reset":
        add_account(site, "new", "auditor")
        ops.post("/admin/accounts/password", account="new", password=FIRST)
    else:
        more = {"auditor": {"role": "auditor"}, "mailbox": {"mailbox": alice.name}}.get(way, {})
        ops.post("/admin/accounts", name="new", password=FIRST, **more)
    new = Visitor(site).logged_in("new", FIRST)
    token = made_on_the_web(new)
    assert (new.reads(alice.item), bearer(site.archive, token).reads_mail) == (False, False)
    assert (new.get("/search").location, approve(auditor, "new")) == ("/account", 400)
    new.post("/account/password", present=FIRST, password=OWN)
    assert not new.reads(alice.item)
    assert [approve(one, "new") for one in (ops, new)] == [403, 403]
    assert auditor.post("/approvals", account="new", version="older").status_code == 400
    assert "Approvals" in auditor.get("/account").text
    assert approve(auditor, "new") == 303
    assert (new.reads(alice.item), bearer(site.archive, token)) == (True, 401)
    assert "Approvals" not in auditor.get("/account").text


def test_an_auditors_role_from_an_administrator_waits_too(site, alice, ops):
    owner = Visitor.mail_user(site, alice)
    ops.post("/admin/accounts/roles", account="ops", role=["administrator", "auditor"])
    ops.post("/admin/accounts", name=alice.name, login="external", role="auditor")
    assert (ops.reads(alice.item), owner.reads(alice.item), owner.get("/audit").status_code) == (
        False,
        True,
        403,
    )
    command("user", "approve", alice.name)
    assert (ops.reads(alice.item), owner.get("/audit").status_code) == (False, 200)
    assert [one["who"] for one in trail("roles_changed", "account_added")][1:] == ["ops", "ops"]


def test_what_is_refused_changes_nothing(site, ops):
    add_account(site, "wipe", "auditor", "eraser")
    before = command("user", "list", "--json")
    for path, form, told in (
        ("", {"name": "OPS", "password": FIRST}, "already"),
        ("", {"name": "new", "password": "short"}, "8 to 500"),
        ("", {"name": "new", "password": FIRST, "again": OWN}, "differ"),
        ("", {"name": "new", "password": FIRST, "role": "operator"}, "no role"),
        ("", {"name": "new", "password": FIRST, "role": ["auditor", "eraser"]}, "command line"),
        ("/password", {"account": "wipe", "password": FIRST}, "command line"),
        ("/password", {"account": "ops", "password": FIRST}, "your own page"),
        ("/roles", {"account": "ops"}, "one is left"),
        ("/remove", {"account": "ops"}, "one is left"),
        ("/remove", {"account": "nobody"}, "no account"),
    ):
        page = ops.post(f"/admin/accounts{path}", **form)
        assert (page.status_code, told in page.text) == (400, True), form
    assert command("user", "list", "--json") == before


def test_an_administrator_takes_rights_away_at_once_and_nobody_else_can(site, ops):
    ann = Visitor.account(site, "<b>ann</b>", "auditor")
    Phone(ann)
    token, account = add_token(site, "<b>ann</b>"), {"account": "<b>ann</b>"}
    acts = [
        ("/admin/tokens/revoke", {"id": bearer(site.archive, token).token}),
        *((f"/admin/accounts/{act}", account) for act in ("roles", "second-factor", "remove")),
    ]
    assert (
        {ann.post(path, **form).status_code for path, form in acts}
        == {ann.get("/admin/accounts").status_code}
        == {403}
    )
    for page in (ops.get("/admin/accounts"), ops.get("/admin/accounts/edit", **account)):
        assert "&lt;b&gt;ann" in page.text and "<b>ann" not in page.text
    assert [ops.post(path, **form).status_code for path, form in acts] == [303] * 4
    assert (roles(), bearer(site.archive, token), is_in(ann)) == ({"ops": ["administrator"]}, 401, False)


def test_changing_ones_password_takes_the_present_one_and_ends_other_logins(site, ops):
    other = Visitor(site).logged_in("ops", PASSWORD)
    assert ops.post("/account/password", present="wrong", password=OWN).status_code == 400
    ops.post("/account/password", present=PASSWORD, password=OWN)
    assert (is_in(ops), is_in(other)) == (True, False)
    assert [other.log_in("ops", one).status_code for one in (PASSWORD, OWN)] == [403, 303]


def setup_key():
    return re.match(r"https://archive\.example\.org/setup\?key=(\S+)", command("user", "setup-link"))[1]


@moves_the_clock
def test_the_link_makes_one_administrator_once(site, monkeypatch):
    clock, visitor = Clock(monkeypatch), Visitor(site)
    assert "setup-link" in visitor.get("/login", next="/admin").text
    stale = setup_key()
    clock.runs(DAY)
    key, spare = setup_key(), setup_key()

    def use(key, name, password=PASSWORD):
        return visitor.post("/setup", key=key, name=name, password=password).status_code

    assert [visitor.get("/setup", key=one).status_code for one in (key, key, stale, "")] == [
        200,
        200,
        404,
        404,
    ]
    assert [use("", "eve"), use(stale, "eve"), use(key, "ops", "short"), use(key, "Ops")] == [
        404,
        404,
        400,
        303,
    ]
    assert visitor.get("/admin/accounts").status_code == 200
    assert "an administrator already" in command("user", "setup-link", status=2)
    assert "setup-link" not in Visitor(site).get("/login", next="/admin").text
    assert roles() == {"ops": ["administrator"]}
    command("user", "remove", "ops")
    assert [use(key, "eve"), use(spare, "eve")] == [404, 404]


def test_the_link_gives_no_name_that_is_a_case_s_member(site):
    with site.archive.catalog.write() as db:  # As for somebody whom only an identity provider knows.
        cases.put(db, replace(cases.blank("1", "Smith", "ann", 0), members=["counsel"]))
    refused = Visitor(site).post("/setup", key=setup_key(), name="Counsel", password=PASSWORD)
    assert (refused.status_code, "choose another" in refused.text, roles()) == (400, True, {})
