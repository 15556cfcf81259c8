"""The directory's groups choose mailboxes and policies, and archives follow their people."""

import time

import pytest

from evqueues.catalog import mailboxes, tables
from evqueues.model import ConfigError, UsageError
from evqueues.queues import TaskName
from evqueues.recovery.rebuild import rebuild
from evqueues.services import runs, upkeep
from evqueues.services.actor import operator
from evqueues.units import HOUR
from tests.integration.provision.conftest import shortcuts
from tests.support.mail import message
from tests.support.people import make_again
from tests.support.runs import forget_catalog, run_and_back_up, use_maildir


def test_the_first_group_wins_and_a_first_run_reads_the_directory(company, stepper):
    ann, bob = company.hire("ann", "staff", "board"), company.hire("bob", "sales")
    company.hire("eve")
    run_and_back_up(stepper)
    assert company.policies() == {"ann": "gentle", "bob": "standard"}
    assert (shortcuts(ann), shortcuts(bob), company.expiring(), company.problems()) == (0, 1, ["bob"], "")
    ledger = company.ledger()
    company.sync()
    assert company.ledger() == ledger


@pytest.mark.long
def test_names_in_the_config_add_to_groups_and_overrule_them(company, site):
    ann, bob, cay, dan = (company.hire(name, "staff") for name in ("ann", "bob", "cay", "dan"))
    site.configure(
        server={
            "policy": "gentle",
            "mailboxes": [company.user("info").name],
            "mailbox_policies": {ann.name: "gentle"},
            "exclude": [bob.name],
            "disabled": [cay.name],
            "groups": {"staff": {"policy": "standard", "retention": "decade"}},
        }
    )
    report = {one["mailbox"].partition("-")[0]: one for one in company.report()["mailboxes"]}
    assert {name: one["why"] for name, one in report.items()} == {
        "ann": 'in "staff"; `mailbox_policies` gives the policy',
        "cay": "`disabled` names it",
        "dan": 'in "staff"',
        "info": "listed by name; the server's `policy`",
    }
    company.archive_all()
    assert company.policies() == {"ann": "gentle", "dan": "standard", "info": "gentle"}
    assert (list(company.archives("disabled")), shortcuts(dan), company.expiring()) == (["cay"], 1, [])
    assert "matches no" not in str(company.stepper.status())


def test_the_report_tells_what_a_synchronisation_then_does(company):
    ann, bob, cay = (company.hire(name, "sales") for name in ("ann", "bob", "cay"))
    company.sync()
    company.slapd.join("board", ann.name)
    company.slapd.delete(bob.name)
    company.slapd.rename(cay.name, company.user("kay").name)
    company.hire("dan", "sales")
    before = company.archives(), company.people(), company.ledger()
    report = company.report()
    assert [(one["change"], one["policy"], one["former_policy"]) for one in report["mailboxes"]] == [
        ("regrouped", "gentle", "standard"),
        ("closed", "standard", None),
        ("new", "standard", None),
        ("renamed", "standard", None),
    ]
    assert report["people"] == {"joined": 1, "left": 1, "disabled": 0, "changed": 2}
    assert f'in "staff" through "{company.slapd.dn("sales")}"' in company.command("sync", "--report")
    assert (company.archives(), company.people(), company.ledger()) == before
    company.sync()
    assert company.policies() == {"ann": "gentle", "dan": "standard", "kay": "standard"}
    assert [one["change"] for one in company.report()["mailboxes"]] == [None] * 3


@pytest.mark.long
def test_a_rename_keeps_the_archive_and_the_old_name_gets_a_new_one(company):
    ann = company.hire("ann", "staff", mails=2)
    company.archive_all()
    was, anne = company.archives()["ann"], company.user("anne")
    company.swap_mailboxes(ann, anne)
    company.slapd.rename(ann.name, anne.name)
    company.slapd.add_person(ann.name, addresses=["new@example.org"], groups=["staff"])
    company.archive_all()
    now = company.archives()
    assert (now["anne"]["id"], now["anne"]["items"], now["ann"]["items"]) == (was["id"], 2, 1)
    company.stepper.restore(*(one["id"] for one in company.stepper.items(mailbox=anne.name)))
    assert (shortcuts(anne), len(anne.raws())) == (0, 2)


@pytest.mark.parametrize("first", ["both", "swap_names", "swap_mailboxes"])
@pytest.mark.long
def test_two_who_swap_names_keep_their_archives_whoever_learns_first(company, first):
    ann, bob = company.hire("ann", "board", mails=2), company.hire("bob", "board", mails=3)
    company.archive_all()
    was = company.archives()
    for swap in sorted(("swap_names", "swap_mailboxes"), key=lambda one: one != first):
        getattr(company, swap)(ann, bob)
        if swap == first:
            company.archive_all()
            assert all(one["login_waits"] for one in company.archives().values())
    company.archive_all()
    now = company.archives()
    assert [(now[name]["id"], now[name]["person"], now[name]["login_waits"]) for name in ("bob", "ann")] == [
        (was[name]["id"], was[name]["person"], False) for name in ("ann", "bob")
    ]
    theirs = [{one["sha256"] for one in company.stepper.items(mailbox=was[name]["id"])} for name in was]
    assert list(map(len, theirs)) == [2, 3]
    assert not any(one["person"] for one in company.archives("vanished").values())


def test_a_leavers_archive_is_closed_with_its_retention_and_not_the_next_persons(company):
    ann = company.hire("ann", "board")
    company.hire("bob", "staff")
    company.archive_all()
    company.slapd.delete(ann.name)
    company.slapd.add_person(ann.name, groups=["staff"])
    company.sync()
    closed, new = company.archives("closed")["ann"], company.archives()["ann"]
    assert (closed["items"], new["items"], company.problems()) == (1, 0, "")
    company.site.configure(server={"groups": {"staff": "standard"}})
    company.sync()
    assert company.expiring() == ["bob"]


@pytest.mark.long
def test_a_person_who_comes_back_has_their_archive_again(company):
    ann = company.hire("ann", "staff")
    company.hire("bob", "staff")
    company.archive_all()
    was = company.archives()["ann"]["id"]
    company.site.configure(directory=company.slapd.settings(people_filter="(uid=bob*)"))
    company.sync()
    assert company.archives("closed")["ann"]["id"] == was
    company.turn_on()
    company.archive_all()
    assert (company.archives()["ann"]["id"], company.archives()["ann"]["items"], shortcuts(ann)) == (
        was,
        1,
        1,
    )


@pytest.mark.long
def test_leaving_a_group_shortens_no_retention_and_ends_replacing(company, stepper):
    ann, bob = company.hire("ann", "board", "staff"), company.hire("bob", "staff")
    company.hire("cay", "board", "staff")
    stepper.run_now()
    company.slapd.leave("board", ann.name)
    company.slapd.leave("staff", bob.name)
    company.sync()
    stepper.back_up()
    assert (company.policies()["ann"], list(company.archives("excluded"))) == ("standard", ["bob"])
    assert (shortcuts(bob), company.expiring()) == (0, ["bob"])
    with pytest.raises(UsageError, match="--report"):
        stepper.run_now(only=[bob.name])


@pytest.mark.long
def test_a_disabled_account_is_archived_while_its_mailbox_exists(company, site, stepper):
    use_maildir(site)
    site.configure()
    ann = company.hire("ann", "staff")
    company.slapd.disable(ann.name)
    company.archive_all()
    assert (shortcuts(ann), company.people()["ann"]["state"]) == (1, "disabled")
    company.delete_mailbox(ann)
    company.archive_all()
    assert site.archive.catalog.rows(tables.work.select()) == []


def test_earlier_archives_are_adopted_only_with_their_mailboxes(company, site):
    ann, bob, old = company.hire("ann", "board"), company.hire("bob", "board"), company.user("old")
    by_name = {"groups": None, "policy": "gentle", "mailboxes": [ann.name, bob.name, old.name]}
    site.configure(server=by_name, directory=None)
    company.archive_all()
    was = company.archives()
    make_again(bob)
    company.turn_on()
    assert company.expiring() == []
    company.sync()
    now, gone = company.archives(), company.archives("vanished")
    assert (now["ann"]["id"], now["ann"]["person"]) == (was["ann"]["id"], company.slapd.id(ann.name))
    assert {name: (one["id"], one["person"]) for name, one in gone.items()} == {
        name: (was[name]["id"], None) for name in ("bob", "old")
    }
    assert now["bob"]["login_waits"]
    assert not any(row.adopting for row in site.archive.catalog.rows(tables.mailboxes.select()))


@pytest.mark.long
def test_listed_mailboxes_are_tied_to_their_people_without_groups(company, site):
    ann, anne = company.hire("ann"), company.user("anne")
    site.configure(server={"groups": None, "policy": "gentle", "mailboxes": [ann.name]})
    company.archive_all()
    was = company.archives()["ann"]["id"]
    company.swap_mailboxes(ann, anne)
    company.slapd.rename(ann.name, anne.name)
    site.configure(server={"mailboxes": [anne.name]})
    company.sync()
    assert {name: one["id"] for name, one in company.archives().items()} == {"anne": was}


@pytest.mark.long
def test_people_and_addresses_survive_a_rebuild_and_nothing_is_removed_until_the_next_reading(company, site):
    ann = company.hire("ann", "staff")
    company.archive_all()
    company.slapd.set_addresses(ann.name, "a@example.org")
    company.sync()
    people, archives = company.people(), company.archives()
    first, second = sorted(people["ann"]["addresses"], key=lambda span: span["since"])
    assert first["absent_at"] is None is second["until"]
    assert first["seen_at"] == second["absent_at"] < first["until"] == second["since"]
    company.ledger()
    forget_catalog(site)
    rebuild(site.archive.config)
    assert (company.people(), company.archives()["ann"]["person"]) == (people, archives["ann"]["person"])
    assert company.expiring() == []
    company.sync()
    assert company.expiring() == ["ann"]


@pytest.mark.long
def test_the_hourly_reading_opens_only_new_mailboxes_and_all_come_a_few_at_a_time(
    company, stepper, monkeypatch
):
    monkeypatch.setattr(mailboxes, "IN_ONE_WRITE", 2)
    for name in ("ann", "bob", "cay", "dan", "eve"):
        company.hire(name, "staff")

    def opened(steps):
        return sum(step.message == TaskName.SYNCHRONIZE_MAILBOX for step in steps)

    runs.synchronize(company.site.archive, operator(), None)
    stepper.step()
    assert len(company.site.archive.catalog.rows(tables.work.select())) == 3
    assert opened(stepper.drain()) == 5
    company.hire("fay", "staff")
    with company.site.archive.catalog.write() as db:
        assert upkeep.DIRECTORY.ask_if_due(db, company.site.archive, time.time())
        assert not upkeep.DIRECTORY.ask_if_due(db, company.site.archive, time.time() + HOUR / 2)
    assert opened(stepper.drain()) == 1


@pytest.mark.long
def test_the_archive_folder_is_polled_by_the_groups_policy(company, site, stepper):
    ann = company.hire("ann", "staff")
    site.configure(policy={"archive_folder": "Archive me"})
    ann.deliver(message(), folder="Archive me", age=0)
    company.sync()
    stepper.send(TaskName.TICK)
    stepper.drain()
    assert [one["folders"] for one in stepper.items() if one["id"]] == [["Archive me"]]


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.long
def test_the_directory_is_read_where_nobody_has_a_mailbox(company, site, stepper, journal):
    company.hire("ann")
    site.server["groups"] = None
    site.user(journal=True) if journal else site.configure(servers={})
    runs.synchronize(site.archive, operator(), None)
    stepper.drain()
    assert list(company.people()) == ["ann"]


@pytest.mark.parametrize(
    ("tables", "error"),
    [
        ({"directory": None}, "needs a directory"),
        ({"web": None}, "web.url"),
        ({"server": {"groups": {"staff": "standrad"}}}, 'did you mean "standard"'),
        (
            {"server": {"groups": {"staff": {"policy": "gentle", "retention": "decde"}}}},
            'did you mean "decade"',
        ),
        ({"server": {"groups": {"staff": True}}}, "must be a policy's name"),
        ({"server": {"mailboxes": ["info"]}}, "policy: missing"),
    ],
)
def test_a_config_with_groups_is_checked(company, site, tables, error):
    site.configure(**tables)
    with pytest.raises(ConfigError, match=error):
        _ = site.archive


@pytest.mark.long
def test_report_mode_takes_each_groups_policy_and_does_not_synchronise(company, site):
    company.hire("ann", "board")
    company.hire("bob", "staff")

    def report():
        run = runs.ask_for_report(site.archive, operator(), "mail")
        company.stepper.drain()
        rows = site.archive.catalog.rows(tables.reports.select().where(tables.reports.c.run == run))
        return {row.mailbox.partition("-")[0]: row.report for row in rows}

    assert ("first run `evqueues sync mail`" in report()[""]["error"], company.archives()) == (True, {})
    company.sync()
    site.settings["policies"]["gentle"]["older_than"] = "never"
    site.configure()
    assert {name: one["items"] for name, one in report().items()} == {"ann": 0, "bob": 1}
