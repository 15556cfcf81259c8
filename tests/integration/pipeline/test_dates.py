"""Mail with no usable date, and copies of one message that came at different times."""

import os

import pytest

from evqueues.model import FLAGGED, SEEN
from evqueues.pipeline.steps.policy import UNDATED
from evqueues.units import DAY
from tests.support.clock import Clock
from tests.support.compliance import CATEGORIES, due, erase, expire, lose_catalog
from tests.support.imports import bring_in, found
from tests.support.mail import days_ago, message
from tests.support.world import World


@pytest.fixture
def user(site, stepper):
    site.configure(retention=CATEGORIES, policy={"retention": "year"}, storage={"release": "immediately"})
    return site.user()


@pytest.mark.parametrize(
    "rule",
    [
        {"older_than": "30d"},
        {"older_than": "never", "quota": {"keep_free": "99%", "never_younger_than": "30d"}},
    ],
)
@pytest.mark.parametrize("date", [0, 315_532_800])
@pytest.mark.parametrize("catalog_url", [None], ids=["sqlite"])
def test_undated_mail_is_as_old_as_it_has_been_known(site, stepper, monkeypatch, rule, date):
    world, clock = World(stepper, monkeypatch, "maildir"), Clock(monkeypatch)
    world.open_mailbox()
    site.configure(policy=rule | {"after_archive": "delete"}, storage={"release": "immediately"})
    world.deliver(message())
    (world.user.root / "maildirsize").write_text("10000S\n9000 1\n")
    [path] = world.user.root.glob("cur/*")
    os.utime(path, (date, date))
    for days in (0, 29):
        clock.runs(days * DAY)
        stepper.run_now()
        assert (path.exists(), stepper.items()) == (True, [])
    assert "quota" in rule or stepper.status()["skipped"] == {UNDATED: 1}
    clock.runs(2 * DAY)
    stepper.run_now()
    assert (path.exists(), stepper.states()) == (False, ["archived"])


def test_a_date_that_imap_cannot_read_is_not_old(site, stepper, user, monkeypatch):
    raws = user.deliver(message(), age=1)
    monkeypatch.setattr("evqueues.servers.imap.syntax._seconds", lambda _: 0)
    stepper.run_now()
    assert (user.raws(), stepper.status()["skipped"]) == (raws, {UNDATED: 1})


@pytest.mark.parametrize("comes", ["at once", "at once to one folder", "later", "by import"])
@pytest.mark.parametrize("after_archive", ["keep", "delete"])
def test_an_item_is_kept_as_long_as_its_latest_copy(site, stepper, user, comes, after_archive):
    site.configure(policy={"after_archive": after_archive})
    [raw] = user.deliver(message(), age=2000)
    if not comes.startswith("at once"):
        stepper.run_now()
    if comes == "by import":
        bring_in(stepper, user, [found(raw, received=int(days_ago(40).timestamp()))])
    else:
        user.deliver(raw, age=40, folder="INBOX" if "one folder" in comes else "Work")
    stepper.run_now(skip=["storage.archive"])
    stepper.drain()
    for _ in range(2):
        assert (due(site, 325), len(due(site, 327))) == ({}, 1)
        lose_catalog(stepper)


@pytest.mark.parametrize("end", ["expired", "erased"])
def test_a_later_copy_of_expired_mail_is_archived_anew_and_of_erased_mail_is_not(site, stepper, user, end):
    [raw] = user.deliver(message(), age=2000)
    stepper.run_now()
    [first] = stepper.items()
    assert expire(site) if end == "expired" else erase(site, first["id"])
    stepper.drain()
    user.deliver(raw, age=2001, folder="Earlier")
    user.deliver(raw, age=40, folder="Later")
    for _ in range(2):
        stepper.run_now()
        again = [(item["folders"], site.archive.read(item["id"])[1]) for item in stepper.items()]
        assert again == ([(["Later"], raw)] if end == "expired" else [])
        assert (user.raws("Earlier"), due(site)) == ([raw], {})
        lose_catalog(stepper)


@pytest.mark.parametrize("catalog", ["kept", "lost"])
@pytest.mark.parametrize("after_archive", ["shortcut", "delete"])
def test_each_copy_is_restored_with_its_own_date_and_flags(site, stepper, user, after_archive, catalog):
    site.configure(policy={"after_archive": after_archive})
    [raw] = user.deliver(message(), age=2000)
    user.deliver(raw, age=100, flags=(SEEN, "$Label1"))
    user.deliver(raw, age=40, folder="Work", flags=(SEEN, FLAGGED))

    def looks():
        return sorted((mail.folder, mail.received, mail.flags, mail.raw) for mail in user.mail())

    before = looks()
    stepper.run_now()
    assert raw not in user.raws()
    if catalog == "lost":
        lose_catalog(stepper)
    stepper.restore(*(item["id"] for item in stepper.items()))
    assert looks() == before
