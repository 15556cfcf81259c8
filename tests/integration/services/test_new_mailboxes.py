"""An account that is made again may be somebody else's. One that is only renumbered is not."""

import os
import shutil

import pytest

from evqueues.catalog import tables
from evqueues.catalog.tables import folders
from evqueues.servers.imap.connection import Connection
from evqueues.services import accounts, mailboxes
from evqueues.services.actor import operator
from tests.support.mail import days_ago, message
from tests.support.people import (
    WAITS,
    mailbox,
    make_again,
    make_with_validity,
    minutes_later,
    put,
    waits,
    who,
)
from tests.support.runs import forget_catalog, make_maildir, run_and_back_up, sync
from tests.support.web import PASSWORD, Visitor, archive_all, share


@pytest.fixture
def leaver(site, stepper):
    user = site.user()
    raws = user.deliver(message(), message(), message())
    user.items = set(map(archive_all(site, stepper).get, raws))
    return user


def is_refused(site, name, password=None):
    answer = Visitor(site).log_in(str(name), password or site.dovecot.password)
    return answer.status_code == 403 and WAITS in answer.text


@pytest.mark.parametrize("first", ["the login", "a run", "a login after an upgrade"])
def test_a_new_hire_waits_and_then_gets_nothing_of_the_leavers(site, stepper, leaver, first):
    accounts.add(site.archive, operator(), leaver.name, None, ["auditor"])
    session, local = Visitor.mail_user(site, leaver), Visitor.account(site, "local", owns=[leaver.name])
    mailboxes.grant(site.archive, operator(), "mail", leaver.name, "deputy")
    deputy = Visitor.account(site, "deputy")
    make_again(leaver, keep=leaver.mail()[:1])
    [raw] = leaver.deliver(message(), age=100)
    if "upgrade" in first:
        with site.archive.catalog.write() as db:
            for table in (tables.mailboxes, folders):
                db.execute(table.update().values(identity=None))
    if "login" in first:
        assert is_refused(site, leaver)
    new = archive_all(site, stepper)[raw]
    assert waits(stepper)
    assert is_refused(site, leaver)
    assert is_refused(site, "local", PASSWORD)
    assert all(one.get("/search").location.startswith("/login") for one in (session, local))
    assert deputy.finds() == leaver.items

    assert "is closed" in mailbox("confirm", "mail", leaver, "--new-person")
    assert not waits(stepper)
    newcomer = Visitor.mail_user(site, leaver)
    assert newcomer.finds() == {new}
    assert not any(map(newcomer.reads, leaver.items))
    assert not any(one.reads(new) for one in (session, local, deputy))


def test_the_wait_outlasts_the_catalog_and_the_same_person_gets_everything(site, stepper, leaver):
    make_again(leaver)
    [raw] = leaver.deliver(message(), age=100)
    new = archive_all(site, stepper)[raw]
    forget_catalog(site)
    assert waits(stepper)
    assert is_refused(site, leaver)
    assert "either" in mailbox("confirm", "mail", leaver, status=2)
    mailbox("confirm", "mail", leaver, "--same-person")
    sync(stepper)
    assert not waits(stepper)
    assert Visitor.mail_user(site, leaver).finds() == {new, *leaver.items}
    assert "no login" in mailbox("confirm", "mail", leaver, "--new-person", status=2)
    forget_catalog(site)
    assert not is_refused(site, leaver)


def test_the_dashboard_offers_no_retry_for_a_login_that_waits(site, stepper, leaver):
    make_again(leaver)
    stepper.run_now()
    page = Visitor.account(site, "operations", "administrator").get("/admin").text
    assert ("--same-person" in page, "Retry" in page) == (True, False)


def test_a_new_catalog_still_knows_the_leavers_mailbox(site, stepper, leaver):
    forget_catalog(site)
    make_again(leaver)
    assert is_refused(site, leaver)


def test_confirming_a_shared_folder_does_not_make_the_new_mailbox_known(site, stepper, leaver):
    reader = site.user()
    leaver.deliver(message(), folder="Team")
    share(leaver, "Team", reader)
    archive_all(site, stepper)
    make_again(leaver)
    leaver.deliver(message(), folder="Team", age=100)
    share(leaver, "Team", reader)
    minutes_later(site)
    assert Visitor.mail_user(site, reader).finds() == set()
    assert is_refused(site, leaver)


@pytest.mark.parametrize("listed", ["all the time", "again"])
def test_a_server_that_gives_every_inbox_one_uidvalidity(site, stepper, listed):
    user = site.user()
    make_with_validity(user, 14)
    [raw, _] = user.deliver(message(), message())
    item = archive_all(site, stepper)[raw]
    assert Visitor.mail_user(site, user).reads(item)
    make_with_validity(user, 14)
    if listed == "again":
        for names in ([], [user.name]):
            site.configure(server={"mailboxes": names})
            sync(stepper)
        assert not Visitor.mail_user(site, user).reads(item)
    else:
        assert is_refused(site, user)


def test_a_restore_never_goes_to_the_new_hire(site, stepper, leaver):
    make_again(leaver)
    stepper.restore(*leaver.items)
    assert leaver.mail() == []
    assert waits(stepper)


@pytest.mark.parametrize("after_archive", ["shortcut", "keep", "delete"])
def test_a_migrated_mailbox_is_not_new(site, stepper, after_archive):
    site.configure(policy={"after_archive": after_archive})
    user = site.user()
    [raw] = user.deliver(message())
    user.deliver(message(), age=1)
    item = archive_all(site, stepper)[raw]
    before = who(site)
    make_again(user, keep=user.mail())
    assert Visitor.mail_user(site, user).reads(item)
    run_and_back_up(stepper)
    assert (who(site), waits(stepper)) == (before, False)


def test_a_migration_that_a_run_saw_half_done_ends_by_itself(site, stepper, leaver):
    before, mails = who(site), leaver.mail()
    make_again(leaver)
    stepper.run_now()
    assert waits(stepper)
    put(leaver, mails)
    stepper.run_now()
    assert (who(site), waits(stepper)) == (before, False)
    assert [item["shortcut"] for item in stepper.items()] == [True] * 3


def test_a_password_goes_to_one_server(site, stepper, leaver, monkeypatch):
    site.settings["servers"]["other"] = site.server | {"host": "localhost"}
    site.configure()
    sync(stepper, "other")
    asked, connect = [], Connection.__init__

    def noting(self, config, name, password=None, *more):
        asked.extend([config.host] if password else [])
        connect(self, config, name, password, *more)

    monkeypatch.setattr(Connection, "__init__", noting)
    visitor = Visitor(site)
    refusal = visitor.log_in(leaver.name, site.dovecot.password)
    assert (refusal.status_code, "choose yours" in refusal.text, asked) == (403, True, [])
    assert visitor.log_in(leaver.name, site.dovecot.password, server="mail").status_code == 303
    assert (visitor.finds(), asked) == (leaver.items, [site.server["host"]])


def test_a_mail_password_needs_no_password_of_the_workers(site, stepper, leaver):
    (site.folder / "password").unlink()
    assert Visitor.mail_user(site, leaver).finds() == leaver.items
    make_again(leaver)
    assert is_refused(site, leaver)


def test_a_mailbox_that_is_put_back_from_an_older_backup_is_not_new(site, stepper):
    user = site.user()
    user.deliver(*(message() for _ in range(13)))
    archive_all(site, stepper)
    before, backup = who(site), sorted(user.mail(), key=lambda mail: mail.received)[1:]
    user.deliver(*(message() for _ in range(12)), age=1)
    stepper.run_now()
    make_again(user, keep=backup)
    assert not is_refused(site, user)
    stepper.run_now()
    assert (who(site), waits(stepper)) == (before, False)


def test_a_mailbox_that_policy_emptied_is_known_by_what_a_backup_brings_back(site, stepper):
    site.configure(policy={"after_archive": "delete"})
    user = site.user()
    user.deliver(message(), message())
    backup = user.mail()
    archive_all(site, stepper)
    before = who(site)
    make_again(user, keep=backup)
    run_and_back_up(stepper)
    assert (who(site), waits(stepper), len(stepper.items())) == (before, False, 2)


def test_a_maildir_that_is_copied_without_its_dates_is_not_new(site, stepper, tree):
    site.configure(policy={"after_archive": "delete"})
    run_and_back_up(stepper)
    site.configure(policy={"older_than": "30d"})
    for number in range(2):
        path = tree / "ann" / "cur" / f"{number}.young.host:2,S"
        path.write_bytes(message())
        os.utime(path, (days_ago(2).timestamp(),) * 2)
    stepper.run_now()
    before = who(site)
    (tree / "ann").rename(site.folder / "old disk")
    shutil.copytree(site.folder / "old disk", tree / "ann", copy_function=shutil.copyfile)
    stepper.run_now()
    assert (who(site), waits(stepper)) == (before, False)


@pytest.mark.parametrize("when", ["at first", "later", "after an upgrade"])
@pytest.mark.parametrize("broken", ["", ".Broken"])
def test_a_folder_that_cannot_be_read_stops_no_other(site, stepper, tree, broken, when):
    root = tree / "ann"
    make_maildir(root / ".Broken")
    os.utime(root / ".Broken" / "cur" / "1.one.host:2,S", (days_ago(9).timestamp(),) * 2)
    if when != "at first":
        stepper.run_now()
    if "upgrade" in when:
        with site.archive.catalog.write() as db:
            for table in (tables.mailboxes, folders):
                db.execute(table.update().values(identity=None))
    (root / broken / "cur").rename(site.folder / "elsewhere")
    (root / broken / "cur").symlink_to(site.folder / "elsewhere")
    make_maildir(root / ".Sound")
    stepper.run_now()
    assert ["Sound"] in [item["folders"] for item in stepper.items(mailbox="ann")]
    assert not waits(stepper)
