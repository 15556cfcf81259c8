"""Who may do what in the web app."""

import re
from types import SimpleNamespace

import pytest

from evqueues.catalog import tables
from evqueues.catalog.tables import work
from evqueues.services import accounts, mailboxes, runs
from evqueues.services.actor import operator
from evqueues.units import DAY
from tests.support.mail import message
from tests.support.web import Visitor, archive_all, journal_report, rich_message, share, synchronize

UNKNOWN = "0" * 32
SUBJECT = "Zanzibar"
LOGIN = "to the login"

# As a stranger, another user, an auditor, an administrator and the owner.
READING = (LOGIN, 404, 200, 404, 200)
ADMINISTERING = (LOGIN, 403, 403, 200, 403)
ORDERING = (LOGIN, 403, 403, 303, 403)
# The form lacks its fields.
ORDERING_NOTHING = (LOGIN, 403, 403, 400, 403)
ONES_OWN = (LOGIN, 400, 400, 400, 400)
EXPECTED = {
    "GET /": (LOGIN, 303, 303, 303, 303),
    "GET /search": (LOGIN, 200, 200, 403, 200),
    "GET /search/counts": (LOGIN, 200, 200, 200, 200),
    "GET /search/suggestions": (LOGIN, 200, 200, 200, 200),
    "GET /search/people": (LOGIN, 200, 200, 200, 200),
    "POST /download": (LOGIN, 400, 400, 400, 400),
    "GET /i/<item_id>": READING,
    "GET /i/<item_id>/body": READING,
    "GET /i/<item_id>/download": READING,
    "GET /i/<item_id>/parts/<int:number>": READING,
    "GET /i/<item_id>/parts/<int:number>/picture": READING,
    "GET /i/<item_id>/parts/<int:number>/view": READING,
    "GET /i/<item_id>/restore": (LOGIN, 404, 403, 404, 200),
    "POST /i/<item_id>/restore": (LOGIN, 404, 403, 404, 303),
    "GET /restore": (LOGIN, 400, 400, 400, 400),
    "POST /restore": (LOGIN, 400, 400, 400, 400),
    "POST /export": (LOGIN, 403, 200, 403, 403),
    "GET /cases": (LOGIN, 403, 200, 403, 403),
    "POST /cases": (LOGIN, 403, 400, 403, 403),
    "GET /cases/<case_id>": (LOGIN, 404, 404, 404, 404),
    "POST /cases/<case_id>": (LOGIN, 404, 404, 404, 404),
    "GET /cases/<case_id>/people": (LOGIN, 404, 404, 404, 404),
    "GET /cases/<case_id>/review": (LOGIN, 404, 404, 404, 404),
    "POST /cases/<case_id>/review": (LOGIN, 404, 404, 404, 404),
    "GET /cases/<case_id>/export": (LOGIN, 404, 404, 404, 404),
    "POST /cases/<case_id>/export": (LOGIN, 404, 404, 404, 404),
    "GET /between": (LOGIN, 403, 200, 403, 403),
    "GET /holds/new": (LOGIN, 403, 200, 403, 403),
    "POST /holds": (LOGIN, 403, 400, 403, 403),
    "GET /holds/<hold_id>/release": (LOGIN, 403, 404, 403, 403),
    "POST /holds/<hold_id>/release": (LOGIN, 403, 404, 403, 403),
    "GET /exports": (LOGIN, 403, 200, 403, 403),
    "GET /exports/new": (LOGIN, 403, 200, 403, 403),
    "POST /exports": (LOGIN, 403, 303, 403, 403),
    "GET /exports/<export_id>": (LOGIN, 403, 404, 403, 403),
    "GET /exports/<export_id>/download": (LOGIN, 403, 404, 403, 403),
    "POST /exports/<export_id>/delete": (LOGIN, 403, 404, 403, 403),
    "GET /audit": (LOGIN, 403, 200, 403, 403),
    "GET /audit.csv": (LOGIN, 403, 200, 403, 403),
    "GET /subject": (LOGIN, 403, 200, 403, 403),
    "POST /subject": (LOGIN, 403, 400, 403, 403),
    "POST /subject/preview": (LOGIN, 403, 403, 403, 403),
    "POST /subject/erase": (LOGIN, 403, 403, 403, 403),
    "GET /admin": ADMINISTERING,
    "GET /admin/runs": ADMINISTERING,
    "GET /admin/runs/<run_id>": ADMINISTERING,
    "POST /admin/run-now": ORDERING,
    "POST /admin/report": ORDERING,
    "POST /admin/retry": ORDERING,
    "POST /admin/pause": ORDERING,
    "POST /admin/resume": ORDERING,
    "POST /admin/cancel": ORDERING,
    "GET /admin/policies": ADMINISTERING,
    "GET /admin/storage": ADMINISTERING,
    "GET /admin/imports": ADMINISTERING,
    "GET /admin/mailboxes": ADMINISTERING,
    "GET /admin/mailboxes/<mailbox_id>": ADMINISTERING,
    "GET /admin/mailboxes/change": (LOGIN, 403, 403, 400, 403),
    "POST /admin/mailboxes/change": (LOGIN, 403, 403, 400, 403),
    "GET /admin/accounts": ADMINISTERING,
    "GET /admin/accounts/edit": (LOGIN, 403, 403, 404, 403),
    "POST /admin/accounts": ORDERING_NOTHING,
    "POST /admin/accounts/roles": ORDERING_NOTHING,
    "POST /admin/accounts/password": ORDERING_NOTHING,
    "POST /admin/accounts/second-factor": ORDERING_NOTHING,
    "POST /admin/accounts/remove": ORDERING_NOTHING,
    "POST /admin/tokens/revoke": ORDERING_NOTHING,
    "GET /approvals": (LOGIN, 403, 200, 403, 403),
    "POST /approvals": (LOGIN, 403, 400, 403, 403),
    "GET /account": (LOGIN, 200, 200, 200, 200),
    "GET /account/second-factor": (LOGIN, 400, 200, 200, 400),
    "POST /account/password": ONES_OWN,
    "POST /account/second-factor": ONES_OWN,
    "POST /account/second-factor/codes": ONES_OWN,
    "POST /account/second-factor/off": ONES_OWN,
    "POST /account/tokens": ONES_OWN,
    "POST /account/tokens/revoke": ONES_OWN,
    "GET /login/code": (LOGIN,) * 5,
    "POST /login/code": (LOGIN,) * 5,
    "GET /setup": (404,) * 5,
    "POST /setup": (404,) * 5,
    "GET /static/<path:filename>": (200,) * 5,
    "GET /metrics": (200,) * 5,
    "GET /healthz": (200,) * 5,
    "GET /login": (200, 303, 303, 303, 303),
    "POST /login": (403,) * 5,
    "GET /login/oidc": (404,) * 5,
    "GET /login/oidc/callback": (404,) * 5,
    "POST /logout": (LOGIN,) * 5,
}


@pytest.fixture
def office(site, stepper):
    owner, other = site.user(), site.user()
    [secret] = owner.deliver(rich_message(SUBJECT, f"<p>{SUBJECT}</p>", Bcc="hidden@example.org"))
    [plan] = owner.deliver(message("Plan"), folder="Team")
    [theirs] = other.deliver(message())
    ids = archive_all(site, stepper)
    return SimpleNamespace(owner=owner, other=other, secret=ids[secret], plan=ids[plan], theirs=ids[theirs])


def test_every_route_as_everybody(site, stepper, office):
    visitors = (
        Visitor(site),
        Visitor.mail_user(site, office.other),
        Visitor.account(site, "audit", "auditor"),
        Visitor.account(site, "operations", "administrator"),
        Visitor.mail_user(site, office.owner),
    )
    rules = visitors[0].client.application.url_map.iter_rules()
    assert {f"{method} {rule}" for rule in rules for method in rule.methods - {"HEAD", "OPTIONS"}} == set(
        EXPECTED
    )
    run = site.archive.catalog.rows(tables.runs.select())[0].id
    values = {"<int:number>": "1", "<run_id>": run, "<path:filename>": "style.css"}
    values["<mailbox_id>"] = stepper.items()[0]["mailbox_id"]

    def ask(visitor, route, item):
        method, rule = route.split()
        path = re.sub("<.*?>", lambda name: values.get(name[0], item), rule)
        return visitor.get(path) if method == "GET" else visitor.post(path, server="mail")

    for route, outcomes in EXPECTED.items():
        for number, (visitor, expected) in enumerate(zip(visitors, outcomes, strict=True)):
            stepper.drain()
            response = ask(visitor, route, office.secret)
            sent_to_login = response.status_code == 303 and response.location.startswith("/login")
            assert (LOGIN if sent_to_login else response.status_code) == expected, (route, number)
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            if number in (0, 1, 3):
                assert SUBJECT.encode() not in response.data
            if expected == 404 and "<item_id>" in route:
                assert response.data == ask(visitor, route, UNKNOWN).data
            if expected in (LOGIN, 403, 404):
                assert not site.archive.catalog.rows(work.select()), (route, number)


def test_no_route_tells_a_stranger_what_is_wrong_with_the_config(site, stepper):
    visitor = Visitor(site)
    site.configure(server={"hots": "typo"})
    for route in EXPECTED:
        method, rule = route.split()
        response = visitor.client.open(re.sub("<.*?>", "1", rule), method=method)
        assert response.status_code == (404 if "static" in rule else 503), route
        assert not re.search("hots|evqueues.toml", response.text), route
    del site.server["hots"]
    site.configure()


def test_a_form_without_its_token_does_nothing(site, office):
    visitor = Visitor.account(site, "both", "administrator", owns=[office.owner.name])
    foreign = re.search(r'name="csrf" value="([^"]+)"', Visitor(site).get("/login").text)[1]
    for path in (route.split()[1] for route in EXPECTED if route.startswith("POST")):
        for token in ({}, {"csrf": foreign}, {"csrf": "é"}):
            sent = visitor.client.post(
                path.replace("<item_id>", office.secret), data={"server": "mail"} | token
            )
            assert sent.status_code == 400
    assert not site.archive.catalog.rows(work.select())
    assert visitor.reads(office.secret)


def test_search_and_browsing_stay_in_ones_own_archive(site, office):
    owner, other = Visitor.mail_user(site, office.owner), Visitor.mail_user(site, office.other)
    box = re.search(r"mailbox=(\w+)", owner.get("/search").text)[1]
    assert owner.finds() == {office.secret, office.plan}
    assert owner.finds(mailbox=box, folder="Team") == {office.plan}
    assert other.finds() == {office.theirs}
    assert other.finds(SUBJECT) == other.finds(f"mailbox:{office.owner}") == other.finds(mailbox=box) == set()
    page = other.get("/search", mailbox=box).text
    assert "Team" not in page
    assert office.owner.name not in page


def test_a_shared_folder_is_read_while_synchronisation_confirms_it(site, stepper, office):
    other = Visitor.mail_user(site, office.other)
    share(office.owner, "Team", office.other)
    assert not other.reads(office.plan)
    synchronize(site, stepper)
    assert other.finds() == {office.theirs, office.plan}
    assert (other.reads(office.plan), other.reads(office.secret)) == (True, False)
    assert other.post(f"/i/{office.plan}/restore").status_code == 403

    with site.archive.catalog.write() as db:
        earlier = {name: tables.mailboxes.c[name] - 4 * DAY for name in ("since", "synchronized_at")}
        db.execute(tables.mailboxes.update().values(earlier))
    assert (other.reads(office.plan), other.finds()) == (False, {office.theirs})
    synchronize(site, stepper)
    assert other.reads(office.plan)

    share(office.owner, "Team", office.other, "l")
    synchronize(site, stepper)
    assert not other.reads(office.plan)


def test_mail_that_leaves_a_shared_folder_is_private_before_the_index_knows(site, stepper, office):
    share(office.owner, "Team", office.other)
    office.owner.move(office.owner.shortcuts("Team")[0], "Private", keep=True)
    synchronize(site, stepper)
    other = Visitor.mail_user(site, office.other)
    assert other.reads(office.plan)
    assert "Private" not in other.get(f"/i/{office.plan}").text + other.get("/search").text
    office.owner.delete(office.owner.shortcuts("Team")[0])
    runs.synchronize(site.archive, operator(), "mail")
    stepper.drain(skip=["storage.index"])
    assert (other.reads(office.plan), other.finds()) == (False, {office.theirs})


def test_a_grant_opens_an_archive_for_reading_only(site, office):
    other, local = Visitor.mail_user(site, office.other), Visitor.account(site, "Counsel")
    for visitor, name in ((other, office.other.name), (local, "Counsel")):
        mailboxes.grant(site.archive, operator(), "mail", office.owner.name, name)
        assert visitor.finds(SUBJECT) == {office.secret}
        assert visitor.post(f"/i/{office.secret}/restore").status_code == 403
        mailboxes.grant(site.archive, operator(), "mail", office.owner.name, name, revoke=True)
        assert not visitor.reads(office.secret)


def test_a_returning_name_inherits_nothing(site, stepper, office):
    name = office.other.name
    share(office.owner, "Team", name)
    synchronize(site, stepper)
    mailboxes.grant(site.archive, operator(), "mail", office.owner.name, name)
    accounts.add(site.archive, operator(), name, None, ["administrator"])
    leaver, local = Visitor.mail_user(site, name), Visitor.account(site, "local", owns=[name])
    assert leaver.reads(office.secret)
    assert leaver.get("/admin").status_code == 200

    mailboxes.close(site.archive, operator(), "mail", name)
    [raw] = office.other.deliver(message())
    stepper.run_now()
    [new] = [item for item in stepper.items("stored") if site.archive.read(item["id"])[1] == raw]
    newcomer = Visitor.mail_user(site, name)
    assert newcomer.reads(new["id"])
    assert not any(map(newcomer.reads, (office.theirs, office.secret, office.plan)))
    assert newcomer.get("/admin").status_code == 403
    assert leaver.get(f"/i/{new['id']}").location.startswith("/login")
    assert not local.reads(new["id"])

    mailboxes.grant(site.archive, operator(), "mail", office.owner.name, new["mailbox_id"])
    assert newcomer.reads(office.secret)


def test_a_grant_follows_a_renamed_reader_and_not_the_name(site, stepper, office):
    name, successor = office.other.name, site.user().name
    mailboxes.grant(site.archive, operator(), "mail", office.owner.name, name)
    mailboxes.relocate(site.archive, operator(), "mail", name, "mail", successor)
    synchronize(site, stepper)
    assert Visitor.mail_user(site, successor).reads(office.secret)
    assert not Visitor.mail_user(site, name).reads(office.secret)


def test_a_mailbox_does_not_get_the_roles_of_a_local_account_with_its_name(site, office):
    local = Visitor.account(site, office.other.name, "auditor", "administrator")
    namesake = Visitor.mail_user(site, office.other)
    assert (local.reads(office.secret), namesake.reads(office.secret)) == (True, False)
    assert namesake.get("/admin").status_code == 403


def test_only_an_auditor_sees_envelopes_and_bcc(site, stepper, office):
    journal = site.user(journal=True)
    envelope = "Sender: sender@example.org\r\nTo: user@example.org\r\nBcc: blind@example.org\r\n"
    [report] = journal.deliver(journal_report(message("Journaled"), envelope))
    item = archive_all(site, stepper)[report]
    mailboxes.grant(site.archive, operator(), "mail", journal.name, office.owner.name)
    auditor, owner = Visitor.account(site, "audit", "auditor"), Visitor.mail_user(site, office.owner)
    assert auditor.finds("bcc:blind@example.org") == {item}
    page = auditor.get(f"/i/{item}").text
    assert "blind@example.org" in page
    assert "Journaled" in page
    assert auditor.get(f"/i/{item}/download").data == report
    assert "hidden@example.org" in auditor.get(f"/i/{office.secret}").text

    assert not owner.reads(item)
    assert "hidden@example.org" not in owner.get(f"/i/{office.secret}").text
    assert owner.finds("bcc:hidden") == owner.finds("participant:hidden") == owner.finds("hidden") == set()
    assert Visitor(site).log_in(journal.name, site.dovecot.password).status_code == 403
