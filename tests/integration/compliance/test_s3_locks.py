"""Object Lock lasts as long as the mail in a file is kept or held, and no longer than it must."""

import json
import random
import time

import pytest

from evqueues.queues import TaskName
from evqueues.services import erasure
from evqueues.services.actor import operator
from evqueues.units import DAY
from evqueues.vault.marker import MARKER
from evqueues.vault.paths import LEDGER, PACKS, TEXTS
from tests.support.buckets import failures
from tests.support.compliance import command, ids
from tests.support.mail import message
from tests.support.s3_faults import DENIED, S3Faults
from tests.support.vault import with_attachment


class Bucket:
    def __init__(self, site, stepper, s3, monkeypatch):
        self.site, self.stepper, self.s3, self.name, self.day = site, stepper, s3, s3.bucket(lock=True), 0
        self._began, self.jump = time.time(), 0
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + (self.day + self.jump) * DAY)
        monkeypatch.setattr(
            time, "clock_gettime", lambda which, real=time.clock_gettime: real(which) + self.day * DAY
        )
        monkeypatch.setattr("evqueues.compliance.extend_locks.FILES_IN_A_TURN", 2)
        periods = {"short": "100d", "middle": "500d", "long": "1000d", "typo": "700y"}
        site.configure(
            s3=s3.settings | {"object_lock": "compliance", "lock_for": "8d"},
            storage={"vault": f"s3://{self.name}", "spool": "spool"},
            retention={name: {"keep_for": period} for name, period in periods.items()},
            policy={"after_archive": "keep", "older_than": "1d"},
        )

    def store(self, user, *mails):
        """One pack, of messages with their ages in days."""
        before = set(self.site.archive.vault.names(PACKS))
        for raw, age in mails:
            user.deliver(raw, age=age)
        self.stepper.run_now()
        [pack] = set(self.site.archive.vault.names(PACKS)) - before
        return pack

    def tick(self, day):
        self.day = day
        self.stepper.send(TaskName.TICK)
        return [step.message for step in self.stepper.drain()]

    def ends(self, name, bucket=None):
        """The day on which a file's lock ends."""
        until = self.s3.client.head_object(Bucket=bucket or self.name, Key=name).get(
            "ObjectLockRetainUntilDate"
        )
        return until and round((until.timestamp() - self._began) / DAY)


@pytest.fixture
def bucket(site, stepper, shared_s3, monkeypatch):
    monkeypatch.setattr(
        "evqueues.services.upkeep.ask_to_compact", lambda *_: None
    )  # It would merge the packs.
    return Bucket(site, stepper, shared_s3, monkeypatch)


@pytest.mark.long
def test_a_pack_is_locked_for_its_longest_retention_in_vault_and_replica(site, bucket, shared_s3):
    replica = shared_s3.bucket(lock=True)
    site.configure(policy={"retention": "long"}, storage={"replica": f"s3://{replica}"})
    pack = bucket.store(site.user(), (message(), 400), (message(), 50))
    assert TaskName.EXTEND_LOCKS in bucket.tick(0)
    assert bucket.ends(pack) == bucket.ends(pack, replica) == 950
    assert TaskName.EXTEND_LOCKS not in bucket.tick(1)

    site.configure(policy={"retention": "short"})
    assert TaskName.EXTEND_LOCKS in bucket.tick(1)
    assert bucket.ends(pack) == 950
    site.configure(policy={"retention": "typo"})
    bucket.tick(1)
    assert bucket.ends(pack) == 1 + 11 * 365
    assert failures(bucket.stepper) == []


@pytest.mark.long
def test_a_clock_that_has_jumped_ahead_locks_nothing_for_longer(site, stepper, bucket):
    pack = bucket.store(site.user(), (message(), 50))
    bucket.tick(0)
    bucket.jump = 1500
    assert TaskName.EXTEND_LOCKS in bucket.tick(5)
    assert [bucket.ends(name) for name in (pack, MARKER)] == [13, 13]
    [cause] = failures(stepper)
    assert "clock" in cause
    bucket.jump = 0
    bucket.tick(10)
    assert (bucket.ends(pack), failures(stepper)) == (18, [])


def test_a_shared_attachment_is_locked_for_all_who_have_it(site, bucket):
    brief, lasting, file = site.user(), site.user(), random.Random(0).randbytes(100_000)
    site.configure(server={"mailbox_retention": {brief.name: "middle", lasting.name: "long"}})
    holder = bucket.store(brief, (with_attachment(file), 50))
    bucket.store(lasting, (with_attachment(file), 50))
    bucket.tick(0)
    assert bucket.ends(holder) == 950


@pytest.mark.long
def test_what_is_kept_forever_is_locked_step_by_step_until_it_is_erased(site, stepper, bucket):
    erased = message()
    pack = bucket.store(site.user(), (erased, 50), (message(), 50))
    bucket.tick(0)
    files = [pack, MARKER, site.archive.vault.names(LEDGER)[0]]
    assert [bucket.ends(name) for name in files] == [8] * 3
    bucket.tick(5)
    assert [bucket.ends(name) for name in files] == [13] * 3
    command("erase", ids(stepper, erased)[0], "--reason", "asked for", "--yes")
    bucket.tick(10)
    [successor] = set(site.archive.vault.names(PACKS)) - {pack}
    assert [bucket.ends(name) for name in (*files, successor)] == [13, 18, 18, 18]


@pytest.mark.long
def test_a_hold_keeps_the_lock_going_from_when_it_is_placed_until_it_is_released(site, bucket):
    held, free = site.user(), site.user()
    site.configure(policy={"retention": "short"})
    packs = [bucket.store(user, (message(), 400)) for user in (held, free)]
    bucket.tick(5)
    assert [bucket.ends(pack) for pack in packs] == [8, 8]
    command("hold", "add", "Case", "--mailbox", held.name)
    bucket.tick(5)
    assert [bucket.ends(pack) for pack in packs] == [13, 8]
    command("hold", "release", "Case")
    bucket.tick(10)
    assert bucket.ends(packs[0]) == 13


@pytest.mark.long
def test_a_pack_that_expiry_is_about_to_rewrite_gets_no_long_lock(site, bucket):
    site.configure(policy={"retention": "middle"})
    pack = bucket.store(site.user(), (message(), 490), (message(), 50))
    bucket.tick(5)
    assert bucket.ends(pack) == 13


@pytest.mark.long
def test_files_from_before_the_lock_was_turned_on_get_one(site, bucket, shared_s3):
    locking = site.settings["s3"]
    site.configure(s3=shared_s3.settings)
    pack = bucket.store(site.user(), (message(), 50))
    assert TaskName.EXTEND_LOCKS not in bucket.tick(0)
    assert bucket.ends(pack) is None
    site.configure(s3=locking)
    bucket.tick(0)
    assert bucket.ends(pack) == 8


@pytest.mark.parametrize("how", ["refused", pytest.param("ignored", marks=pytest.mark.long)])
def test_a_lock_that_is_not_extended_stands_as_a_problem(site, stepper, bucket, monkeypatch, how):
    site.configure(policy={"retention": "long"})
    pack, faults = bucket.store(site.user(), (message(), 50)), S3Faults(monkeypatch)
    getattr(faults, how).update({"PutObjectRetention": DENIED})
    bucket.tick(0)
    [cause] = failures(stepper)
    assert pack in cause
    getattr(faults, how).clear()
    bucket.tick(0.1)
    assert (bucket.ends(pack), failures(stepper)) == (950, [])


@pytest.mark.long
def test_typed_text_is_locked_like_the_ledger_until_it_is_erased(site, stepper, bucket):
    bucket.store(site.user(), (message(), 50))
    bucket.tick(0)
    command("hold", "add", "Deal", "--query", "subject:merger")
    request = erasure.Request("asked", query="from:jane@example.net")
    erasure.erase(site.archive, operator(), erasure.plan(site.archive, operator(), request))
    vault = site.archive.vault
    names = {json.loads(vault.read(name))["text"]: name for name in vault.names(TEXTS)}
    bucket.tick(5)
    ends = {text: bucket.ends(name) for text, name in names.items()}
    assert (ends.pop(request.query), set(ends.values()), "subject:merger" in ends) == (8, {13}, True)
    assert ("jane" in command("audit", "--csv"), failures(stepper)) == (False, [])
