"""The console's pages, as an administrator uses them."""

import re
import time

import pytest

from evqueues.archive.ledger import seal
from evqueues.catalog import growth, mailboxes, tables
from evqueues.model import UsageError
from evqueues.monitoring import dashboard
from evqueues.services import mailbox_changes, transfer
from evqueues.services.actor import Actor, Right, operator
from evqueues.services.mailbox_figures import list_mailboxes
from evqueues.services.storage_figures import storage_figures
from evqueues.transfer.importer.mapping import Assignment
from evqueues.units import DAY
from tests.support.compliance import command
from tests.support.mail import message
from tests.support.runs import forget_catalog, run_and_back_up, sync
from tests.support.site import free_port
from tests.support.web import Visitor, archive_all


def words(response):
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def archives(site, **more):
    return list_mailboxes(site.archive, operator(), **more)


def archive_of(site, user):
    return archives(site, search=user.name)[0]


@pytest.fixture
def admin(site, stepper):
    return Visitor.account(site, "operations", "administrator")


def test_run_now_on_a_paused_server_says_that_it_waits(site, stepper, admin):
    site.user().deliver(message())
    admin.post("/admin/pause", server="mail")
    admin.post("/admin/run-now", server="mail")
    assert "Run Now cannot go ahead yet: mail is paused" in words(admin.get("/admin"))
    stepper.drain()
    assert stepper.items() == []
    admin.post("/admin/resume", server="mail")
    stepper.drain()
    assert re.search("Run Now mail done 1 item", words(admin.get("/admin/runs")))
    entries = command("audit", "--json")
    assert {"paused", "run_started", "resumed"} <= {
        one["action"] for one in entries if one["who"] == "operations"
    }


def test_what_could_read_nothing_gives_its_cause_and_no_count(site, stepper, admin):
    site.user().deliver(message())
    site.configure(server={"port": free_port()})
    report = admin.post("/admin/report", server="mail").location
    admin.post("/admin/run-now", server="mail")
    stepper.drain()
    assert re.search("failed .* refused.* cannot say what a run would take", words(admin.get(report)))
    for path in (report, "/admin/runs"):
        assert "0 items" not in words(admin.get(path))


def test_space_saved_is_what_the_server_no_longer_holds(site, stepper):
    def saved():
        figure = storage_figures(site.archive, operator()).days[-1].saved
        assert archive_of(site, user).saved == figure
        return figure

    user = site.user()
    raws = user.deliver(message(size=50_000), message(size=20_000), message(size=30_000))
    total = sum(map(len, raws))
    ids = archive_all(site, stepper)
    assert saved() == total - sum(map(len, user.raws())) > 90_000
    stepper.restore(ids[raws[0]])
    assert saved() == total - sum(map(len, user.raws())) < 50_000
    with user.client() as imap:
        imap.select_folder("INBOX")
        imap.delete_messages(imap.search(["HEADER", "X-Evqueues-Item", ids[raws[1]]]))
        imap.expunge()
    site.configure(policy={"remove_shortcuts_after": "0d"})
    run_and_back_up(stepper)
    assert (user.raws(), saved()) == ([raws[0]], total - len(raws[0]))
    seal(site.archive)
    forget_catalog(site)
    assert saved() == total - len(raws[0])


def test_throughput_counts_an_item_when_it_is_first_stored_and_compaction_does_not_move_it(site, stepper):
    user = site.user()
    user.deliver(message(), message())
    archive_all(site, stepper)
    with site.archive.catalog.write() as db:
        db.execute(tables.intake.update().values(minute=tables.intake.c.minute - 3 * DAY))
    before = site.archive.vault.names("packs")
    command("erase", stepper.items()[0]["id"], "--reason", "asked for", "--yes")
    stepper.drain()
    assert set(site.archive.vault.names("packs")) - set(before)
    with site.archive.catalog.read() as db:
        stored = dashboard.history(db, DAY, 30).stored
    assert (sum(stored[:-2]), sum(stored[-2:])) == (2, 0)


def test_growth_is_noted_by_day(site, stepper):
    user, sizes, now = site.user(), [], time.time()
    for days_ago in (3, 1):
        user.deliver(message(size=50_000))
        stepper.run_now()
        with site.archive.catalog.write() as db:
            growth.note(db, now - days_ago * DAY)
            sizes.append(growth.current(db).mail_bytes)
    days = [day.mail_bytes for day in storage_figures(site.archive, operator()).days]
    assert list(dict.fromkeys(days)) == [0, *sizes]
    assert days.count(sizes[0]) == 2


def test_a_mailbox_shows_its_policy_the_reason_and_what_was_left(site, stepper, admin):
    ann, bob = site.user(stem="ann"), site.user(stem="bob")
    ann.deliver(message("Zanzibar"))
    ann.deliver(message("Zanzibar"), message("Zanzibar"), age=1)
    policies = {
        "standard": site.policy,
        "board": {"older_than": "7d", "folders": {"Sent": {"older_than": "400d"}}},
    }
    site.configure(policies=policies, server={"mailbox_policies": {"ann*": "board"}})
    stepper.run_now()
    page = words(admin.get("/admin/mailboxes"))
    assert re.search(
        rf"{ann} mail board &#34;ann\*&#34; in mailbox_policies .* 2 skipped : too young 1 ", page
    )
    assert re.search(rf"{bob} mail standard the server&#39;s policy", page)
    assert bob.name not in admin.get("/admin/mailboxes", q="ANN-").text
    own = words(admin.get(f"/admin/mailboxes/{archive_of(site, ann).id}"))
    assert "Not archived: too young 2" in own
    assert "Zanzibar" not in page + own
    assert re.search(
        "Policy board .* older than 7 days .* In the folder Sent Takes mail older than 400 days",
        words(admin.get("/admin/policies")),
    )
    for path, status in (("/admin/mailboxes/none", 404), ("/admin/mailboxes?only=x", 400)):
        assert admin.client.get(path).status_code == status


def test_the_list_is_paged_and_a_search_goes_along(site, stepper, admin):
    names = [f"Émile{number:03}" for number in range(120)]
    with site.archive.catalog.write() as db:
        mailboxes.add_many(db, "mail", [{"name": name} for name in (*names, "zoe")])
    found, address = [], "/admin/mailboxes?q=émile"
    while address:
        page = admin.client.get(address).text
        found += re.findall(r"<b><bdi>(.*?)<", page)
        address = (link := re.search(r'rel="next" href="(.*?)"', page)) and link[1].replace("&amp;", "&")
    assert found == names


def test_many_are_closed_linked_and_granted_and_twice_does_no_harm(site, stepper, admin):
    ann, bob, eva = site.user(), site.user(), site.user()
    [raw] = ann.deliver(message())
    item = archive_all(site, stepper)[raw]
    ids = [archive_of(site, user).id for user in (ann, bob)]

    def change(action, **more):
        for _ in range(2):
            assert admin.post("/admin/mailboxes/change", action=action, id=ids, **more).status_code == 303
        return [(one.state, len(one.grants)) for one in archives(site) if one.id in ids]

    assert "Close: 2 archives" in admin.get("/admin/mailboxes/change", action="close", id=ids).text
    assert change("close") == [("closed", 0)] * 2
    assert change("link") == [("active", 0)] * 2
    assert change("grant", reader=eva.name) == [("active", 1)] * 2
    reader = Visitor.mail_user(site, eva)
    assert (reader.reads(item), archive_of(site, ann).grants) == (True, [eva.name])
    assert change("revoke", reader=eva.name) == [("active", 0)] * 2
    assert not reader.reads(item)


@pytest.mark.parametrize(("person", "items"), [("same", 1), ("new", 0)])
def test_a_login_that_waits_is_confirmed(site, stepper, admin, person, items):
    user = site.user()
    user.deliver(message())
    archive_all(site, stepper)
    with site.archive.catalog.write() as db:
        mailboxes.update_identity(db, archive_of(site, user).id, state="vanished")
        new = mailboxes.update_identity(
            db, mailboxes.provision(db, "mail", user.name).id, unconfirmed=True
        ).id
    assert [one.id for one in archives(site, only="login-waits")] == [new]
    themselves = Actor(user.name, "web", frozenset([Right.ADMINISTRATOR]))
    with pytest.raises(UsageError, match="nobody gives themselves"):
        mailbox_changes.confirm_mailbox(site.archive, themselves, new, same_person=True)
    for _ in range(2):
        assert (
            admin.post("/admin/mailboxes/change", action="confirm", id=new, person=person).status_code == 303
        )
    assert [(one.items, one.login_waits) for one in archives(site, only="open")] == [(items, False)]


def test_an_administrator_gives_no_archive_to_themselves_or_to_an_account(site, stepper):
    ann, own = site.user(), site.user()
    [raw] = ann.deliver(message())
    own.deliver(message())
    item = archive_all(site, stepper)[raw]
    admin = Visitor.account(site, "operations", "administrator", owns=[own.name])
    theirs, mine = archive_of(site, ann).id, archive_of(site, own).id
    for reader in (own.name, own.name.upper(), f"person:{own}", mine, "operations", "puppet", "", "a\0"):
        assert (
            admin.post("/admin/mailboxes/change", action="grant", id=theirs, reader=reader).status_code == 400
        )
    admin.post("/admin/accounts", name="puppet", password="a password", role="administrator")
    puppet = Visitor(site).logged_in("puppet", "a password")
    refused = puppet.post("/admin/mailboxes/change", action="grant", id=theirs, reader=own.name)
    assert (refused.status_code, "changed and approved" in refused.text) == (400, True)
    assert (archive_of(site, ann).grants, admin.reads(item)) == ([], False)

    # The name of a leaver's mailbox has become the administrator's.
    admin.post("/admin/mailboxes/change", action="close", id=theirs)
    sync(stepper)
    successor = Visitor.account(site, "successor", "administrator", owns=[ann.name])
    refused = successor.post("/admin/mailboxes/change", action="link", id=theirs)
    assert (refused.status_code, "nobody gives themselves" in refused.text) == (400, True)
    assert puppet.post("/admin/mailboxes/change", action="link", id=theirs).status_code == 400
    assert not successor.reads(item)


def test_an_import_shows_its_failures_by_cause_and_no_file_s_name(site, stepper, admin):
    source = site.folder / "source"
    source.mkdir()
    (source / "one.eml").write_bytes(message())
    (source / "Zanzibar.eml").write_bytes(b"")

    def bring_in(keep_going):
        assignments = [Assignment(source, "mail", "leaver")]
        options = {"named": [source], "former": True, "report": lambda _: None}
        transfer.import_mail(site.archive, operator(), assignments, keep_going=keep_going, **options)

    def interrupt(*_):
        assert "running" in words(admin.get("/admin/imports"))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bring_in(interrupt)
    bring_in(lambda _tally, pause, _: pause and stepper.step())
    page = words(admin.get("/admin/imports"))
    assert re.search(
        r"leaver failed .* 2 found: 1 archived .* it is empty mail/leaver 1 .* interrupted", page
    )
    assert "Zanzibar" not in page
