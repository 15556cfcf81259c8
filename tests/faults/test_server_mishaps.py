"""A server that was put back, lists too little, answers late, or fails in one place."""

import os
import shutil
from datetime import UTC, datetime

import pytest

from evqueues.pipeline.steps.replace import ALTERED
from evqueues.servers.imap.session import ImapSession
from evqueues.servers.maildir.session import MaildirSession
from evqueues.servers.protocol import Appended, NewMail, Scan, ServerDown, ServerError
from evqueues.units import DAY
from tests.support.compliance import command, lose_catalog
from tests.support.disk import read_tree, write_tree
from tests.support.faults import once
from tests.support.mail import days_ago, message
from tests.support.world import World


@pytest.fixture
def user(site, stepper):
    site.configure(storage={"release": "immediately"})
    return site.user()


@pytest.fixture
def maildir(site, stepper, monkeypatch):
    world = World(stepper, monkeypatch, "maildir")
    world.open_mailbox()
    site.configure(storage={"release": "immediately"})
    return world.user


def stored(stepper):
    return sorted(stepper.site.archive.read(item["id"])[1] for item in stepper.items() if item["sha256"])


def failures(stepper):
    return {wait["what"]: wait["cause"] for wait in stepper.status()["waiting"] if wait["failure"]}


def mails(count):
    return [message(f"{number:05}") for number in range(count)]


@pytest.mark.parametrize(
    ("after_archive", "new", "alike"),
    [("keep", 8, False), ("keep", 5, False), ("keep", 8, True), ("shortcut", 8, False), ("delete", 8, False)],
)
def test_uids_that_are_given_out_again_hide_no_mail(site, stepper, user, after_archive, new, alike):
    def deliver(count):
        if not alike:
            return user.deliver(*mails(count))
        raws = [message().ljust(4000, b".") for _ in range(count)]
        with user.client() as imap:
            for raw in raws:
                imap.append("INBOX", raw, ["\\Seen"], date)
        return raws

    site.configure(policy={"after_archive": after_archive})
    home, date = site.dovecot.maildir(user.name), days_ago(400)
    raws = deliver(5)
    tape = read_tree(home, ("dovecot.", "dovecot-uidlist."))
    raws += deliver(5)
    stepper.run_now()
    write_tree(home, tape, site.dovecot.own)
    raws += deliver(new)
    stepper.run_now()
    assert stored(stepper) == sorted(raws)
    left = {"keep": (5 + new, 0), "shortcut": (5 + new, 5 + new), "delete": (0, 0)}[after_archive]
    assert (len(user.mail()), len(user.shortcuts())) == left


def test_old_mail_that_slides_into_the_servers_window_is_found(site, stepper, user, monkeypatch):
    site.configure(policy={"after_archive": "delete"})
    raws, scan = user.deliver(*mails(7)), ImapSession.scan

    def newest_three(session, folder, cursor):
        whole = scan(session, folder, None)
        now = f"{whole.cursor.rpartition(':')[0]}:{min(whole.total, 3)}"
        keys = whole.keys[-3:] if cursor is None else []
        return Scan(keys, now, None if now == cursor else min(whole.total, 3))

    monkeypatch.setattr(ImapSession, "scan", newest_three)
    for _ in range(3):
        stepper.run_now()
    assert (stored(stepper), user.mail()) == (sorted(raws), [])


def test_a_folder_that_is_listed_only_in_part_is_named_until_the_rest_is_found(stepper, user, monkeypatch):
    raws, scan = user.deliver(*mails(5)), ImapSession.scan

    def first_two(*args):
        whole = scan(*args)
        return Scan(whole.keys[:2], whole.cursor, whole.total)

    with monkeypatch.context() as patch:
        patch.setattr(ImapSession, "scan", first_two)
        stepper.run_now()
    assert list(failures(stepper).values()) == ["the server lists only 2 of its 5 messages"]
    stepper.run_now()
    assert (stored(stepper), failures(stepper)) == (sorted(raws), {})


@pytest.mark.parametrize("fault", ["a symlinked cur", "a symlinked folder", "scan", "describe", "fetch"])
def test_a_folder_that_fails_is_named_and_stops_no_other(site, stepper, maildir, monkeypatch, fault):
    folders = {name: mails(2) for name in ("INBOX", "Bad", "Work")}
    for name, raws in folders.items():
        maildir.deliver(*raws, folder=name)
    link, aside = maildir.root / (".Bad/cur" if "cur" in fault else ".Bad"), site.folder / "aside"
    with monkeypatch.context() as patch:
        if "symlink" in fault:
            link.rename(aside)
            link.symlink_to(aside)
        else:
            sound = getattr(MaildirSession, fault)

            def failing(session, folder, *args):
                if folder == "Bad":
                    raise ServerError("Input/output error")
                return sound(session, folder, *args)

            patch.setattr(MaildirSession, fault, failing)
        stepper.run_now()
    assert stored(stepper) == sorted(folders["INBOX"] + folders["Work"])
    assert 'folder "Bad" of mail/ann' in failures(stepper)
    assert "some folders cannot be read" in command("status", "--check", status=2)
    if "symlink" in fault:
        link.unlink()
        aside.rename(link)
    stepper.run_now()
    assert ([bool(mail.item) for mail in maildir.mail()], failures(stepper)) == ([True] * 6, {})


def test_a_rewritten_file_is_archived_again(site, stepper, maildir):
    site.configure(policy={"after_archive": "keep"})
    maildir.deliver(first := message())
    stepper.run_now()
    [path] = maildir.root.glob("cur/*")
    before = path.stat()
    path.write_bytes(second := message(size=5000))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    stepper.run_now()
    assert stored(stepper) == sorted([first, second])


def test_a_shortcut_whose_file_got_a_new_date_is_restored_with_the_old(stepper, maildir):
    maildir.deliver(raw := message())
    [original] = maildir.mail()
    stepper.run_now()
    [path] = maildir.root.glob("cur/*")
    os.utime(path, (original.received + 300 * DAY,) * 2)
    stepper.run_now()
    stepper.restore(stepper.items()[0]["id"])
    assert [(mail.raw, mail.received) for mail in maildir.mail()] == [(raw, int(original.received))]


@pytest.mark.parametrize(
    ("after_archive", "call"), [("shortcut", "append"), ("shortcut", "remove"), ("delete", "remove")]
)
def test_a_folder_that_is_renamed_during_the_replacement_is_followed(
    site, stepper, user, monkeypatch, after_archive, call
):
    site.configure(policy={"after_archive": after_archive})
    raws = user.deliver(*mails(3), folder="Work")
    stepper.run_now(skip=["mail.A1"])

    def rename():
        with user.client() as imap:
            imap.rename_folder("Work", "Done")

    once(monkeypatch, ImapSession, call, before=rename)
    stepper.drain()
    shortcuts = [("Done", True)] * 3 if after_archive == "shortcut" else []
    assert [(mail.folder, bool(mail.item)) for mail in user.mail()] == shortcuts
    stepper.restore(*(item["id"] for item in stepper.items()))
    with user.client() as imap:
        assert (user.raws("Done"), imap.folder_exists("Work")) == (sorted(raws), False)


@pytest.mark.parametrize("arrives", ["during the next try", "after it"])
@pytest.mark.parametrize("room", [True, False])
def test_an_append_that_arrives_after_the_timeout_doubles_nothing(
    site, stepper, user, monkeypatch, arrives, room
):
    raws, append, held = user.deliver(*mails(3)), ImapSession.append, []

    def arrive():
        with user.client() as imap:
            for mail in held:
                imap.append("INBOX", mail.raw, mail.flags, datetime.fromtimestamp(mail.received, UTC))

    def slow(session, folder, new, **how):
        if not room and raws[0] in user.raws():
            return [Appended(error="over quota", over_quota=True)] * len(new)
        if not held:
            held.extend(new)
            raise ServerDown("timed out")
        if arrives == "during the next try":
            arrive()
        return append(session, folder, new, **how)

    monkeypatch.setattr(ImapSession, "append", slow)
    stepper.run_now()
    stepper.later()
    stepper.drain()
    if arrives == "after it":
        arrive()
    assert len(user.shortcuts()) == 6
    stepper.run_now()
    assert sorted(mail.item for mail in user.mail()) == sorted(item["id"] for item in stepper.items())


@pytest.mark.parametrize("arrives", ["before the next try", "during it", "after it", "never"])
def test_a_restore_that_arrives_after_the_timeout_doubles_nothing(site, stepper, user, monkeypatch, arrives):
    raws, append, held = user.deliver(*mails(2)), ImapSession.append, []
    user.deliver(raws[0], folder="Work")
    user.move(user.mail("INBOX")[0], "INBOX", keep=True)
    raws.append(raws[0])
    stepper.run_now()
    before = len(user.mail())

    def arrive(moment):
        while arrives == moment and held:
            folder, mail = held.pop()
            with user.client() as imap:
                imap.append(folder, mail.raw, mail.flags, datetime.fromtimestamp(mail.received, UTC))

    def slow(session, folder, new, **how):
        held.extend((folder, mail) for mail in new)
        monkeypatch.setattr(ImapSession, "append", append)
        once(monkeypatch, ImapSession, "append", before=lambda: arrive("during it"))
        raise ServerDown("timed out")

    monkeypatch.setattr(ImapSession, "append", slow)
    stepper.restore(*(item["id"] for item in stepper.items()))
    arrive("before the next try")
    stepper.later()
    stepper.drain()
    arrive("after it")
    stepper.run_now()
    assert len(held) == (3 if arrives == "never" else 0)
    assert (len(user.mail()), user.raws("INBOX"), failures(stepper)) == (before, sorted(raws), {})


def test_a_folder_whose_old_shortcuts_cannot_be_read_stops_no_other(site, stepper, user, monkeypatch):
    for folder in ("Bad", "Work"):
        user.deliver(message(), folder=folder)
        stepper.run_now()
    site.configure(policy={"remove_shortcuts_after": "0d"})
    fetch = ImapSession.fetch

    def failing(session, folder, keys):
        if folder == "Bad":
            raise ServerError("Input/output error")
        return fetch(session, folder, keys)

    monkeypatch.setattr(ImapSession, "fetch", failing)
    stepper.run_now()
    assert [mail.folder for mail in user.mail()] == ["Bad"]
    assert list(failures(stepper).values()) == ["Input/output error"]


def test_a_file_that_cannot_be_unlinked_fails_alone(stepper, maildir, monkeypatch):
    maildir.deliver(*mails(4))
    stuck, unlink = maildir.mail()[1], os.unlink

    def refusing(name, **options):
        if name == stuck.uid:
            raise PermissionError(1, "Operation not permitted", name)
        unlink(name, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refusing)
        for _ in range(2):
            stepper.run_now()
            assert ([mail for mail in maildir.mail() if not mail.item], len(maildir.mail())) == ([stuck], 4)
            assert ["not permitted" in cause for cause in failures(stepper).values()] == [True]
    stepper.run_now()
    assert [bool(mail.item) for mail in maildir.mail()] == [True] * 4


@pytest.mark.parametrize("server", ["alters it", "drops it", "names another message"])
def test_no_original_goes_until_its_shortcut_has_read_back(stepper, user, monkeypatch, server):
    raws, append = user.deliver(message()) + user.deliver(message(), age=1), ImapSession.append

    def untrue(session, folder, new, **how):
        if not new[0].raw.startswith(b"X-Evqueues-Proof"):
            return append(session, folder, new, **how)
        if server == "alters it":
            return append(
                session, folder, [NewMail(m.raw + b"Scanned\r\n", m.received, m.flags) for m in new]
            )
        return [Appended(session.list_keys(folder)[-1] if server == "names another message" else None)]

    monkeypatch.setattr(ImapSession, "append", untrue)
    stepper.run_now()
    assert (user.raws(), any(mail.pending for mail in user.mail())) == (sorted(raws), False)
    if server == "alters it":
        assert stepper.status()["left_in_place"] == {ALTERED: 1}
    else:
        assert list(failures(stepper).values()) == ["its shortcut did not read back"]


@pytest.mark.parametrize("after_archive", ["shortcut", "delete"])
@pytest.mark.parametrize("catalog_url", [None], ids=["sqlite"])
def test_another_installations_shortcuts_are_left_in_place(site, stepper, user, after_archive):
    user.deliver(message())
    stepper.run_now()
    first = user.mail()
    lose_catalog(stepper)
    shutil.rmtree(site.vault)
    site.configure(policy={"after_archive": after_archive, "keep_smaller_than": "0B"})
    stepper.run_now()
    assert user.mail() == first
    assert stepper.status()["left_in_place"] == {"it looks like a shortcut into another archive": 1}


def test_by_default_no_shortcut_is_larger_than_its_original(stepper, user):
    user.deliver(*(message(size=size) for size in range(0, 2000, 200)))
    sizes = {mail.received: len(mail.raw) for mail in user.mail()}
    stepper.run_now()
    assert all(len(mail.raw) < sizes[mail.received] for mail in user.shortcuts())
    assert 0 < len(user.shortcuts()) < len(stepper.items()) == len(sizes)
