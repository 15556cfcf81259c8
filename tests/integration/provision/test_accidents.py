"""Changes that come in an awkward order, and mishaps, remove no mail early and give none to the wrong person."""

import time

import pytest

from evqueues.catalog import tables
from evqueues.catalog.settings import GROUPS_ASKED_AT
from evqueues.pipeline.provision import apply
from evqueues.servers.imap.connection import LoginFailed
from evqueues.servers.imap.server import ImapServer
from evqueues.units import HOUR
from tests.integration.provision.conftest import shortcuts
from tests.support.mail import User, message
from tests.support.people import make_with_validity
from tests.support.recovery import copy_catalog, delete_catalog_and_index, flip
from tests.support.runs import run_and_back_up

pytestmark = pytest.mark.long


def errors(site):
    return "\n".join(row.error or "" for row in site.archive.catalog.rows(tables.work.select()))


def retry_now(site):
    with site.archive.catalog.write() as db:
        db.execute(tables.work.update().values(due_at=0))


@pytest.mark.parametrize("first", ["swap_names", "swap_mailboxes"])
@pytest.mark.parametrize("validities", [(1700000000, 1700000001), (1700000000, 1700000000), (14, 14)])
def test_half_a_swap_puts_nobodys_mail_under_the_others_policy(company, first, validities):
    ann, bob = company.hire("ann", "board", mails=0), company.hire("bob", "staff", mails=0)
    for user, validity, mails in zip((ann, bob), validities, (2, 1), strict=True):
        make_with_validity(user, validity)
        user.deliver(*(message() for _ in range(mails)), age=400 + mails)
    company.archive_all()
    getattr(company, first)(ann, bob)
    company.archive_all()
    boards = ann if first == "swap_names" else bob
    assert (len(boards.raws()), shortcuts(boards)) == (2, 0)
    assert not any(one["policy_known"] for one in company.archives().values())
    assert "since the mailbox looks new" in company.command("sync", "--report")
    getattr(company, "swap_mailboxes" if first == "swap_names" else "swap_names")(ann, bob)
    company.archive_all()
    assert (company.policies(), company.problems()) == ({"bob": "gentle", "ann": "standard"}, "")
    assert (company.archives()["ann"]["items"], shortcuts(bob)) == (1, 0)


def test_a_joiner_with_a_renamed_persons_name_waits_for_the_mail_server(company, site):
    ann = company.hire("ann", "board", mails=2)
    company.archive_all()
    anne = User(site.dovecot, ann.name.replace("ann", "anne"))
    company.slapd.rename(ann.name, anne.name)
    company.slapd.add_person(ann.name, addresses=["new@example.org"], groups=["staff"])
    company.archive_all()
    assert (shortcuts(ann), company.archives()["ann"]["items"]) == (0, 0)
    assert "rename it on the mail server too" in errors(site)
    company.swap_mailboxes(ann, company.user("anne"))
    retry_now(company.site)
    company.archive_all()
    assert {name: one["items"] for name, one in company.archives().items()} == {"ann": 1, "anne": 2}
    assert (shortcuts(ann), shortcuts(anne), company.problems()) == (1, 0, "")


@pytest.mark.parametrize("gone", ["the group", "all groups", "the directory"])
def test_mail_keeps_the_retention_of_a_group_that_leaves_the_config(company, site, stepper, gone):
    ann, bob = company.hire("ann", "board", "staff"), company.hire("bob", "staff")
    company.archive_all()
    by_name = {"groups": None, "policy": "standard", "mailboxes": [ann.name, bob.name]}
    site.configure(server={"groups": {"staff": "standard"}} if gone == "the group" else by_name)
    if gone == "the directory":
        site.configure(directory=None)
    assert "ann" not in company.expiring()
    run_and_back_up(stepper)
    assert (company.expiring(), shortcuts(ann), company.problems()) == (["bob"], 1, "")


def test_a_run_reads_the_directory_where_nothing_does_so_every_hour(company, stepper):
    ann = company.hire("ann", "staff", mails=0)
    run_and_back_up(stepper)
    company.slapd.join("board", ann.name)
    ann.deliver(message())
    bob = company.hire("bob", "staff")
    with company.site.archive.catalog.write() as db:
        GROUPS_ASKED_AT.of("mail").set(db, time.time() - 3 * HOUR)
    run_and_back_up(stepper)
    assert (shortcuts(ann), shortcuts(bob)) == (0, 1)


def test_an_answer_that_shrinks_a_little_at_a_time_comes_into_doubt(company):
    names = [f"user{n}" for n in range(12)]
    for name in names:
        company.slapd.add_person(name)

    def left_after_losing(count):
        for _ in range(count):
            company.slapd.delete(names.pop())
            company.sync()
        return sum(one["state"] == "left" for one in company.people().values())

    company.sync()
    assert (left_after_losing(7), "within a day" in company.problems()) == (5, True)
    company.command("mailbox", "confirm-gone")
    assert (left_after_losing(1), company.problems()) == (8, "")


def test_new_members_do_not_end_the_doubt_about_a_group(company):
    board = [company.hire(name, "board", "staff", mails=0).name for name in ("ann", "bob", "cay", "dan")]
    for name in ("eve", "fay"):
        company.slapd.add_person(name, groups=["sales"])
    company.sync()
    company.slapd.leave("board", *board[:2])
    company.slapd.join("board", "eve")
    for _ in range(2):
        company.sync()
        assert (company.policies()["ann"], "lacks 2 of its members" in company.problems()) == ("gentle", True)


def test_archives_are_tied_to_the_new_ids_of_a_directory_that_was_made_anew(company):
    ann, bob, cay = (company.hire(name, "board") for name in ("ann", "bob", "cay"))
    company.archive_all()
    was = company.archives()
    for user in (ann, bob, cay):
        company.slapd.delete(user.name)
    ids = {"ann": company.slapd.add_person(ann.name, groups=["board"])}
    ids["bob"] = company.slapd.add_person(bob.name, groups=["staff"])
    company.sync()
    assert "no SERVER" in company.command("mailbox", "confirm-gone", "mail", "--same-people", status=2)
    assert "adopted: " in company.command("mailbox", "confirm-gone", "--same-people")
    company.archive_all()
    assert {name: (one["id"], one["person"]) for name, one in company.archives().items()} == {
        name: (was[name]["id"], key) for name, key in ids.items()
    }
    assert (list(company.archives("closed")), company.expiring(), company.problems()) == (["cay"], [], "")


@pytest.mark.parametrize("opened_since", [True, False])
def test_a_refused_login_means_no_mailbox_only_if_being_disabled_is_not_why(
    company, site, monkeypatch, opened_since
):
    def refuse(*_):
        raise LoginFailed("authentication failed")

    ann = company.hire("ann", "staff")
    company.sync()
    company.slapd.disable(ann.name)
    if opened_since:
        company.sync()
    monkeypatch.setattr(ImapServer, "open", refuse)
    company.sync()
    assert bool(errors(site)) != opened_since


@pytest.mark.parametrize("step", range(4))
def test_a_synchronisation_that_dies_between_its_writes_is_finished_by_the_next(company, monkeypatch, step):
    ann, bob, cay = (company.hire(name, "board", "staff") for name in ("ann", "bob", "cay"))
    company.archive_all()
    was, kay = company.archives(), company.user("kay")
    company.slapd.delete(ann.name)
    company.slapd.leave("board", bob.name)
    company.swap_mailboxes(cay, kay)
    company.slapd.rename(cay.name, kay.name)
    company.hire("dan", "staff")
    steps, real = iter(range(9)), apply._apply

    def dying(*args):
        if next(steps) == step:
            raise OSError("the power has failed")
        real(*args)

    monkeypatch.setattr(apply, "_apply", dying)
    company.sync()
    assert ("power" in errors(company.site), company.expiring()) == (True, [])
    retry_now(company.site)
    company.archive_all()
    assert company.policies() == {"bob": "standard", "kay": "gentle", "dan": "standard"}
    assert (company.archives()["kay"]["id"], company.expiring()) == (was["cay"]["id"], ["dan"])


@pytest.mark.parametrize("catalog_url", [None])
@pytest.mark.parametrize("mishap", ["old catalog", "lost ledger", "move to PostgreSQL"])
def test_people_and_former_retention_outlast_the_catalog(company, site, tmp_path, request, mishap):
    ann, bob = company.hire("ann", "board", "staff"), company.hire("bob", "staff")
    company.hire("cay", "board")
    company.archive_all()
    company.ledger()
    path = site.archive.config.catalog_path
    copy_catalog(path, tmp_path / "old.db")
    company.slapd.leave("board", ann.name)
    company.slapd.delete(bob.name)
    company.sync()
    company.ledger()
    before = company.people(), company.policies(), list(company.archives("closed"))

    def check():
        company.stepper.drain()
        assert (company.people(), company.policies(), list(company.archives("closed"))) == before
        company.sync()
        assert (company.expiring(), company.problems()) == (["bob"], "")

    if mishap == "move to PostgreSQL":
        with request.getfixturevalue("shared_postgres").database() as url:
            site.configure(catalog_url=url)
            company.command("move-catalog")
            check()
            site.damaged = True  # The database ends before the closing `verify`.
        return
    if mishap == "lost ledger":
        for segment in site.vault.rglob("*.segment"):
            flip(segment, 20)
        company.command("repair", "--give-up")
    delete_catalog_and_index(site)
    if mishap == "old catalog":
        copy_catalog(tmp_path / "old.db", path)
    company.command("rebuild")
    check()
