"""In a bucket, a removal is done when no version is left."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from evqueues.config.backends import S3Location
from evqueues.model import VaultError
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage.smtp_spool import spool_delivery
from evqueues.units import DAY
from evqueues.vault.paths import PACKS, SPOOL_SMTP
from evqueues.vault.stores.protocol import Locked
from evqueues.vault.stores.s3 import S3Store
from tests.support.buckets import failures, locked_store
from tests.support.compliance import command, ids
from tests.support.mail import message
from tests.support.s3_faults import DENIED, UNAVAILABLE, UNKNOWN, S3Faults
from tests.support.smtp import JOURNAL, configure


@pytest.fixture
def faults(monkeypatch):
    return S3Faults(monkeypatch)


def versions(s3, bucket, name):
    found = s3.client.list_object_versions(Bucket=bucket, Prefix=name)
    return [*found.get("Versions", ()), *found.get("DeleteMarkers", ())]


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize("answer", [DENIED, UNKNOWN, UNAVAILABLE])
@pytest.mark.long
def test_no_answer_about_versioning_is_not_a_no(shared_s3, faults, versioned, answer):
    store = S3Store(S3Location(bucket := shared_s3.bucket(lock=versioned)), shared_s3.service())
    store.create("file", [b"mail"])
    faults.refused["GetBucketVersioning"] = answer
    if answer == UNAVAILABLE:
        with pytest.raises(ConnectionError):
            store.delete("file")
        faults.refused.clear()
    if not versioned:
        faults.refused |= dict.fromkeys(("ListObjectVersions", "DeleteObjectVersion"), DENIED)
    store.delete("file")
    store.delete("file")
    faults.refused.clear()
    assert versions(shared_s3, bucket, "file") == []


@pytest.mark.parametrize("asks", [{}, {"GetBucketVersioning": DENIED}])
@pytest.mark.parametrize("fault", ["DeleteObjectVersion", "ListObjectVersions", "says yes"])
def test_a_version_that_stays_is_an_error_and_stays_in_sight(shared_s3, faults, asks, fault):
    store = S3Store(S3Location(shared_s3.bucket(lock=True)), shared_s3.service())
    store.create("packs/one", [b"mail"])
    faults.refused = asks | {fault: DENIED}
    faults.ignored = {"DeleteObjectVersion"} if fault == "says yes" else set()
    with pytest.raises(OSError, match="version") as raised:
        store.delete("packs/one")
    assert not isinstance(raised.value, Locked)
    assert store.names("packs") == ["packs/one"]


@pytest.mark.parametrize("like_minio", [False, True])
def test_a_lock_is_known_by_the_version_and_not_by_the_status(shared_s3, faults, like_minio):
    faults.like_minio = like_minio
    store = locked_store(shared_s3, shared_s3.bucket(lock=True))
    store.create("packs/one", [b"mail"])
    for one in (store, S3Store(store.location, shared_s3.service())):
        with pytest.raises(Locked, match="is locked until"):
            one.delete("packs/one")
    assert "refused to delete" in store.prove_lock()
    store.discard_unfinished(time.time())


@pytest.mark.parametrize(
    "refused",
    [{"DeleteObjectVersion": UNAVAILABLE}, {"DeleteObjectVersion": DENIED}, {"PutObjectRetention": DENIED}],
)
def test_check_fails_for_a_key_that_cannot_extend_locks_or_delete_versions(shared_s3, faults, refused):
    faults.refused = refused
    with pytest.raises((VaultError, OSError)):
        locked_store(shared_s3, shared_s3.bucket(lock=True)).prove_lock()


def erase_one(site, stepper, s3, **locking):
    """Gives the bucket, and the pack that held the mail."""
    bucket = s3.bucket(lock=True)
    site.configure(s3=s3.settings | locking, storage={"vault": f"s3://{bucket}", "spool": "spool"})
    raws = site.user().deliver(message(), message())
    stepper.run_now()
    stepper.back_up()
    [pack] = site.archive.vault.names(PACKS)
    command("erase", ids(stepper, raws[0])[0], "--reason", "asked for", "--yes")
    return bucket, pack


def test_erased_mail_that_cannot_be_deleted_shows_until_it_is_gone(site, stepper, shared_s3, faults):
    bucket, pack = erase_one(site, stepper, shared_s3)
    faults.refused["DeleteObjectVersion"] = DENIED
    stepper.drain()
    stepper.back_up()
    [cause] = failures(stepper)
    assert pack in cause and "AccessDenied" in cause

    shared_s3.client.delete_object(Bucket=bucket, Key=pack)  # A marker, as the release before left one.
    faults.refused.clear()
    stepper.later()
    stepper.drain()
    assert (failures(stepper), versions(shared_s3, bucket, pack)) == ([], [])


def test_spool_files_under_a_delete_marker_go_unless_they_may_be_the_last_copy(
    site, stepper, shared_s3, monkeypatch
):
    bucket = shared_s3.bucket(lock=True)
    configure(site)
    site.configure(s3=shared_s3.settings, storage={"spool": f"s3://{bucket}"})
    spool, raw = site.archive.spool, message()

    def hide(_store, name):
        shared_s3.client.delete_object(Bucket=bucket, Key=name)

    def deliver(sender):
        return spool_delivery(spool, JOURNAL, {"mail_from": sender, "rcpt_to": [JOURNAL]}, raw)

    def left():
        return [one["Key"] for one in shared_s3.client.list_object_versions(Bucket=bucket)["Versions"]]

    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "delete", hide)
        site.user().deliver(message())
        stepper.run_now()
        deliver("a@example.org")
        ask_for_upkeep(site.archive, at_once=True)
        stepper.drain()
        stepper.back_up()
        ask_for_upkeep(site.archive, at_once=True)
        stepper.drain()
    hide(None, never_stored := deliver("b@example.org"))
    assert (spool.names(SPOOL_SMTP), len(left())) == ([], 3)
    command("compact")
    stepper.drain()
    assert (left(), failures(stepper)) == ([never_stored], [])


def test_erased_mail_under_lock_fails_nothing_shows_and_goes_when_the_lock_ends(
    site, stepper, shared_s3, faults, monkeypatch
):
    faults.like_minio = True
    bucket, pack = erase_one(site, stepper, shared_s3, object_lock="governance", lock_for="1d")
    stepper.drain()
    stepper.back_up()
    assert failures(stepper) == []
    assert "Dropped packs that Object Lock still keeps, with any removed mail in them: 1" in command("status")
    ends = datetime.fromisoformat(stepper.status()["vault"]["locked_until"])
    assert timedelta(hours=23) < ends - datetime.now(UTC) <= timedelta(days=1)

    [version] = versions(shared_s3, bucket, pack)
    # The bucket's clock cannot be moved, so the locked version gives way to one that has no lock.
    key = {"Bucket": bucket, "Key": pack}
    shared_s3.client.put_object(**key, Body=b"the same")
    shared_s3.client.delete_object(**key, VersionId=version["VersionId"], BypassGovernanceRetention=True)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + DAY + 60)
    command("compact")
    stepper.drain()
    assert (versions(shared_s3, bucket, pack), stepper.status()["vault"]["locked_packs"]) == ([], 0)
