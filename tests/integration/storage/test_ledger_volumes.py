"""The ledger's segments are merged into volumes, and all that holds for a segment holds there too."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import count
from traceback import walk_stack

import pytest

from evqueues.archive.catch_up import last_segment
from evqueues.archive.ledger import seal
from evqueues.catalog.settings import TIDIED_AT
from evqueues.catalog.tables import files
from evqueues.compliance import audit
from evqueues.compliance.trail_check import check_whole
from evqueues.config.load import load_config
from evqueues.model import VaultError
from evqueues.monitoring.troubles import of_vault
from evqueues.recovery.repair.run import repair
from evqueues.recovery.verify import verify
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage.backup import external
from evqueues.storage.keys import list_keys, verify_copy
from evqueues.vault import paths
from evqueues.vault.keys import add_key
from evqueues.vault.paths import segment_name, volume_name
from evqueues.vault.segment import read_segment, segment_hash, stored_segment
from evqueues.vault.stores.folder import FolderStore
from evqueues.vault.volume import encode_volume
from tests.support.compliance import command, entries
from tests.support.crash import Fuse
from tests.support.mail import message
from tests.support.recovery import content, copy_catalog, delete_catalog_and_index, encrypt, flip, put_back
from tests.support.vault import Reader, put, rebuilt

NO_INDEX = ["storage.index"]
TABLE = 8 + 4 * 8 + 32


@pytest.fixture(autouse=True)
def _four_in_a_volume(monkeypatch):
    monkeypatch.setattr(paths, "_SEGMENTS_IN_A_VOLUME", 4)


def write_until(site, number):
    """Each segment has an entry of the trail."""
    archive = site.archive
    while (last := last_segment(archive.catalog)) < number:
        audit.note(archive, f"auditor {last + 1}", "searched", query=f"query {last}")


def tidy(site, stepper):
    with site.archive.catalog.write() as db:
        TIDIED_AT.set(db, None)
    ask_for_upkeep(site.archive, at_once=True)
    stepper.drain(NO_INDEX)


def ledger(root):
    return sorted(path.stem.replace("0" * 8, "").lstrip("0") for path in root.glob("ledger/*/*"))


def trail(archive):
    return sorted((entry["who"], entry["detail"]["query"]) for entry in entries(archive, action="searched"))


def merge(site, stepper, until=9, **storage):
    site.configure(storage={"release": "immediately"} | storage)
    write_until(site, until)
    for _ in range(3 if storage else 1):
        tidy(site, stepper)
    return trail(site.archive)


def assert_sound(archive, expected, head=None):
    findings = verify(archive, head=head)
    assert (findings.damage, findings.lost_segments, trail(archive)) == ([], [], expected)
    assert check_whole(archive).differences == 0


@pytest.mark.parametrize("encrypted", [False, True])
def test_segments_go_only_once_their_volume_is_backed_up(site, stepper, encrypted):
    site.configure()
    if encrypted:
        encrypt(site)
    mail = put(site.archive, message("Invoice"))
    command("hold", "add", "Tax", "--query", "subject:invoice")
    write_until(site, 3)
    head = verify(site.archive).head
    write_until(site, 9)
    expected, loose = trail(site.archive), list("123456789")
    tidy(site, stepper)
    assert ledger(site.vault) == loose

    stepper.back_up(NO_INDEX)
    tidy(site, stepper)
    assert ledger(site.vault) == sorted([*loose, "1-04", "5-08"])
    with site.archive.catalog.read() as db:
        assert list(of_vault(db, site.archive.config)) == [], (
            "the hold is in a backup, though its volume is not"
        )
    running = external.begin(site.archive, hooks=False, pause=False)
    stepper.back_up(NO_INDEX)
    tidy(site, stepper)
    assert len(ledger(site.vault)) == 11
    external.end(site.archive, running.id)
    tidy(site, stepper)
    assert ledger(site.vault) == ["1-04", "5-08", "9"]
    assert len(site.archive.catalog.rows(files.select().where(files.c.segment > 0))) == 3

    reader = Reader(site.vault, site.folder / "key" if encrypted else None)
    assert (reader.mail(), "held" in [event["kind"] for event in reader.events]) == (mail, True)
    assert_sound(site.archive, expected, head)
    assert_sound(new := rebuilt(site), expected, head)
    assert len(new.catalog.rows(files.select().where(files.c.segment > 0))) == 3
    command("rebuild")
    assert [hold["case"] for hold in command("hold", "list", "--json")] == ["Tax"]


def test_the_replica_stays_a_whole_vault(site, stepper):
    replica = site.folder / "replica"
    expected = merge(site, stepper, release="after_backup", replica="replica")
    assert ledger(site.vault) == ledger(replica) == ["1-04", "10", "5-08", "9"]
    assert content(replica) == content(site.vault)
    assert_sound(rebuilt(site, replica), expected)


def test_a_volume_never_hides_another_history_in_a_replica(site, stepper):
    site.configure()
    write_until(site, 2)
    other = rebuilt(site)
    audit.note(other, "somebody else", "searched", query="other")
    theirs = content(other.config.vault_dir / "ledger")
    merge(site, stepper)
    site.configure(storage={"replica": other.config.vault_dir})
    for _ in range(2):
        tidy(site, stepper)
    assert theirs.items() <= content(other.config.vault_dir / "ledger").items()
    assert not (other.config.vault_dir / volume_name(1)).exists()
    assert any("has diverged" in wait["cause"] for wait in stepper.status()["waiting"])


@pytest.mark.parametrize("until", [2, 9])
def test_a_catalog_and_files_that_come_back_from_an_older_backup(site, stepper, until):
    site.configure()
    write_until(site, until)
    catalog = site.archive.config.catalog_path
    copy_catalog(catalog, site.folder / "old.db")
    shutil.copytree(site.vault, site.folder / "old")
    expected = merge(site, stepper)
    copy_catalog(site.folder / "old.db", catalog)
    assert_sound(site.archive, expected)
    shutil.copytree(site.folder / "old", site.vault, dirs_exist_ok=True)
    tidy(site, stepper)
    assert ledger(site.vault) == ["1-04", "5-08", "9"]
    assert_sound(site.archive, expected)


def test_a_vault_that_was_put_back_is_refused_and_gets_the_replicas_volumes(site, stepper):
    merge(site, stepper, 3, replica="replica")
    catalog = site.archive.config.catalog_path
    copy_catalog(catalog, site.folder / "old.db")
    shutil.copytree(site.vault, site.folder / "old")
    expected = merge(site, stepper, replica="replica")
    put_back(site.folder / "old", site.vault)
    copy_catalog(site.folder / "old.db", catalog)
    with pytest.raises(VaultError, match="the replica is ahead"):
        site.archive.require_vault()
    assert repair(site.archive.config, "a test").left.damage == []
    assert_sound(site.archive, expected)


def test_a_writer_that_wakes_after_its_number_was_merged_changes_nothing(site, stepper, monkeypatch):
    site.configure()
    write_until(site, 3)
    audit.note_soon(site.archive, "late", "searched", query="late")
    create = FolderStore.create

    def overtaken(store, name, chunks):
        if name == segment_name(4):
            monkeypatch.setattr(FolderStore, "create", create)
            merge(site, stepper)
        create(store, name, chunks)

    monkeypatch.setattr(FolderStore, "create", overtaken)
    seal(site.archive)
    expected = trail(site.archive)
    assert (expected.count(("late", "late")), verify(site.archive).unknown) == (1, [segment_name(4)])
    assert_sound(site.archive, expected)
    assert_sound(rebuilt(site), expected)


def test_a_damaged_segment_is_not_merged_and_a_damaged_volume_replaces_none(site, stepper):
    site.configure()
    write_until(site, 5)
    stepper.back_up(NO_INDEX)
    flip(site.vault / segment_name(2))
    tidy(site, stepper)
    assert ledger(site.vault) == list("12345")
    flip(site.vault / segment_name(2))
    tidy(site, stepper)
    stepper.back_up(NO_INDEX)
    expected = trail(site.archive)
    flip(site.vault / volume_name(1), TABLE + 20)
    tidy(site, stepper)
    assert len(ledger(site.vault)) == 6
    assert [one.file for one in verify(site.archive).damage] == [volume_name(1)]
    assert repair(site.archive.config, "a test").left.damage == []
    assert_sound(site.archive, expected)


@pytest.mark.parametrize("with_catalog", [True, False])
def test_vault_and_replica_mend_each_others_volumes(site, stepper, with_catalog):
    expected, replica = merge(site, stepper, 13, replica="replica"), site.folder / "replica"
    flip(site.vault / volume_name(1), TABLE + 20)
    flip(replica / volume_name(1), -TABLE - 20)
    (site.vault / volume_name(5)).unlink()
    if with_catalog:
        flip(replica / volume_name(9), 20)
        assert len(verify(site.archive).damage) == 4
    else:
        delete_catalog_and_index(site)
    outcome = repair(load_config(site.path), "a test")
    assert (outcome.left.damage, outcome.obstacles) == ([], [])
    for _ in range(3):
        tidy(site, stepper)
    assert ledger(site.vault) == ledger(replica) == ["1-04", "13", "14", "5-08", "9-12"]
    assert_sound(site.archive, expected)


def rewrite_the_second(site):
    vault = site.archive.vault
    segments = [stored_segment(vault, number) for number in (5, 6, 7, 8)]
    second = read_segment(vault, 6)
    segments[1] = replace(second, events=[second.events[0] | {"at": 0}]).encode()
    (site.vault / volume_name(5)).write_bytes(b"".join(encode_volume(list(map(len, segments)), segments)))


HARMS = {
    "in the first table": (lambda site: flip(site.vault / volume_name(5), 20), []),
    "in a segment": (lambda site: flip(site.vault / volume_name(5), -TABLE - 20), [8]),
    "missing": (lambda site: (site.vault / volume_name(5)).unlink(), [5, 6, 7, 8]),
    "rewritten": (rewrite_the_second, [5, 6]),
}


@pytest.mark.parametrize("harm", HARMS)
def test_without_a_copy_only_what_is_damaged_is_given_up(site, stepper, harm):
    expected, (do_harm, lost) = merge(site, stepper), HARMS[harm]
    do_harm(site)
    assert volume_name(5) in [one.file for one in verify(site.archive).damage]
    assert check_whole(site.archive).differences
    assert bool(repair(site.archive.config, "a test").left.damage) == bool(lost)
    left = repair(site.archive.config, "a test", give_up=True).left
    assert (left.damage, left.lost_segments) == ([], lost)
    tidy(site, stepper)
    assert (site.vault / volume_name(5)).exists()
    assert (verify(new := rebuilt(site)).damage, trail(new)) == ([], expected)


def crashing_everywhere(site, stepper, monkeypatch, flow, inside):
    """At each step inside a function, each time from the same files and catalog. Yields after each crash."""

    def counts(step):
        return "after" in step and any(frame.f_code.co_name == inside for frame, _ in walk_stack(None))

    fuse, catalog, roots = Fuse(monkeypatch), site.archive.config.catalog_path, ("data/vault", "replica")
    copy_catalog(catalog, site.folder / "old.db")
    for root in roots:
        shutil.copytree(site.folder / root, site.folder / "old" / root)
    for at in count():
        if not fuse.kills(flow, at, counts):
            assert at > 10
            return
        yield
        copy_catalog(site.folder / "old.db", catalog)
        for root in roots:
            put_back(site.folder / "old" / root, site.folder / root)
        stepper.redis.flushall()


@pytest.mark.long
def test_a_crash_at_any_step_of_merging_loses_nothing(site, stepper, monkeypatch):
    merge(site, stepper, 2, release="after_backup", replica="replica")
    write_until(site, 5)
    expected, head = trail(site.archive), segment_hash(site.archive.vault, 5).hex()

    def merge_all():
        for _ in range(3):
            tidy(site, stepper)

    for _ in crashing_everywhere(site, stepper, monkeypatch, merge_all, "merge_ledger"):
        assert_sound(site.archive, expected, head)
        assert_sound(rebuilt(site), expected, head)
        assert verify(rebuilt(site, site.folder / "replica")).damage == []
        stepper.later()
        merge_all()
        assert ledger(site.vault) == ledger(site.folder / "replica") == ["1-04", "5"]


@pytest.mark.long
def test_a_crash_at_any_step_of_taking_a_volume_apart_loses_nothing_more(site, stepper, monkeypatch):
    expected, config = merge(site, stepper, 5, replica="replica"), site.archive.config
    for root in (site.vault, site.folder / "replica"):
        flip(root / volume_name(1), -TABLE - 20)
    flow = partial(repair, config, "a test", give_up=True)
    for _ in crashing_everywhere(site, stepper, monkeypatch, flow, "_take_apart"):
        left = flow().left
        assert (left.damage, left.lost_segments, trail(rebuilt(site))) == ([], [4], expected)


@pytest.mark.long
def test_under_object_lock_the_segments_stay_beside_their_volume(site, stepper, shared_s3):
    bucket = shared_s3.bucket(lock=True)
    site.configure(s3=shared_s3.settings | {"object_lock": "compliance", "lock_for": "8d"})
    expected = merge(site, stepper, 5, vault=f"s3://{bucket}", spool="spool")
    assert len(site.archive.vault.names("ledger")) == 6
    assert shared_s3.client.head_object(Bucket=bucket, Key=volume_name(1))["ObjectLockMode"] == "COMPLIANCE"
    assert not any(result.failed() for result in stepper.results)
    assert_sound(site.archive, expected)


def test_a_key_that_only_the_middle_of_a_volume_needs_is_not_listed_as_unused(site, stepper):
    encrypt(site)
    key_file = site.archive.config.storage.key_file
    for number in (2, 3):
        write_until(site, number)
        add_key(key_file, first=False)
    verify_copy(site.archive, shutil.copy(key_file, site.folder / "safe"))
    merge(site, stepper)
    assert not (site.vault / segment_name(3)).exists()
    assert [key["files"] > 0 for key in list_keys(site.archive)] == [True] * 3
