"""A journal's backlog costs the same for each message, however long it is."""

from contextlib import closing

from evqueues.catalog.tables import locations
from evqueues.model import SEEN
from evqueues.pipeline import process_journal
from evqueues.queues import TaskName
from evqueues.servers.maildir import listing
from evqueues.servers.maildir.messages import Messages
from evqueues.units import MINUTE
from tests.support.clock import Clock
from tests.support.mail import message
from tests.support.maildirs import maildir_server, make_maildir


def count_listings(monkeypatch):
    """A folder of any size counts as a large one."""
    listings, list_again = [], Messages._list
    monkeypatch.setattr(listing, "_LARGE", 1)
    monkeypatch.setattr(listing, "_LISTED_IN_A_SECOND", 1e-6)
    monkeypatch.setattr(
        Messages, "_list", lambda *args, **how: (listings.append(1), list_again(*args, **how))[1]
    )
    return listings


def backlog(site, stepper, monkeypatch, number):
    monkeypatch.setattr(process_journal, "PASS_LIMIT", 2)
    inbox = make_maildir(site.folder / "journal") / "new"
    for n in range(number):
        (inbox / f"{n:02}.example").write_bytes(message())
    local = {"kind": "maildir", "path": "{mailbox}", "journal_mailboxes": ["journal"]}
    site.configure(servers={"local": local}, storage={"release": "immediately"})
    process_journal.poll_journals(site.archive)
    return inbox


def test_a_maildir_is_not_listed_for_each_batch(site, stepper, monkeypatch):
    listings, inbox = count_listings(monkeypatch), backlog(site, stepper, monkeypatch, 13)
    done = [step.message for step in stepper.drain()]
    assert (done.count(TaskName.POST_PROCESS), list(inbox.iterdir())) == (7, [])
    assert len(listings) <= 3


def test_it_is_listed_every_minute_for_status(site, stepper, monkeypatch):
    clock, inbox = Clock(monkeypatch), backlog(site, stepper, monkeypatch, 10)

    def known_after_a_pass():
        assert stepper.step(skip=["storage.archive"]).message == TaskName.JOURNAL_PROCESS_MAILBOX
        return len(site.archive.catalog.rows(locations.select()))

    assert known_after_a_pass() == 10
    (inbox / "late.example").write_bytes(message())
    assert known_after_a_pass() == 10
    clock.runs(60 * MINUTE)
    assert known_after_a_pass() == 11


def test_a_kept_listing_is_only_a_guess(tmp_path, monkeypatch):
    count_listings(monkeypatch)
    root = make_maildir(tmp_path / "ann")
    for name in ("read", "gone", "stays"):
        (root / "new" / name).write_bytes(message())
    server = maildir_server(tmp_path / "{mailbox}")
    with closing(server.open("ann")) as session:
        session.list_keys("INBOX")
    (root / "new" / "read").rename(root / "cur" / "read:2,S")
    (root / "new" / "gone").rename(root / "new" / "new")
    with closing(server.open("ann")) as session:
        found = session.describe("INBOX", ["read", "gone", "stays", "new"])
    assert {key: set(entry.flags) for key, entry in found.items()} == {
        "read": {SEEN},
        "stays": set(),
        "new": set(),
    }
