"""Removed mail leaves every disk, and what lives is never at risk on the way."""

import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from evqueues.archive.handle import Removed
from evqueues.archive.ledger import seal
from evqueues.catalog.tables import dropped
from evqueues.compliance.removal import erase
from evqueues.recovery.repair.run import repair
from evqueues.recovery.verify import verify
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage import compact_vault, dedup
from evqueues.storage.backup import external
from evqueues.storage.backup.replica import replicate
from evqueues.storage.keys import verify_copy
from evqueues.storage.smtp_spool import spool_delivery
from evqueues.storage.store_item import store
from evqueues.units import DAY
from evqueues.vault.keys import add_key
from evqueues.vault.pack import encode_pack
from evqueues.vault.paths import new_batch, pack_name, segment_number, spool_name
from evqueues.vault.segment import read_segment
from tests.support.crash import Fuse
from tests.support.mail import message
from tests.support.seed import seeded
from tests.support.vault import Reader, put, rebuilt, record_of, with_attachment

SHARED, PRIVATE = (seeded(seed).randbytes(21_000) for seed in (1, 2))
NO_INDEX = ["storage.index"]


def remove(site, mail, *ids):
    assert not any(verdict.obstacle for verdict in erase(site.archive, "a test", ids, "asked for"))
    for one in ids:
        del mail[one]


def compact(site, stepper):
    with site.archive.catalog.write() as db:
        compact_vault.ask_to_compact(db, merge_before=time.time())
    stepper.drain(NO_INDEX)


def packs(root):
    return set(root.rglob("*.pack"))


def assert_holds(archive, mail):
    assert {one: archive.read(one)[1] for one in mail} == mail
    findings = verify(archive)
    assert (findings.damage, findings.items) == ([], len(mail))


def copy_catalog(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


def test_nothing_of_a_removed_message_is_left_in_vault_spool_or_replica(site, stepper):
    key_file, replica, spool = site.folder / "key", site.folder / "replica", site.folder / "data" / "spool"
    add_key(key_file, first=True)
    site.configure(storage={"replica": replica, "key_file": key_file})
    doomed = with_attachment(SHARED, PRIVATE, name="the-secret")
    mail = put(site.archive, doomed, message()) | put(site.archive, with_attachment(SHARED), box="bob")
    site.archive.spool.create(spool_name(new_batch()), encode_pack([(record_of(doomed), doomed)]))
    for sender in ("one-secret@example.org", "two-secret@example.org"):
        spool_delivery(site.archive.spool, "journal", {"mail_from": sender, "rcpt_to": ["journal"]}, doomed)
        ask_for_upkeep(site.archive, at_once=True)
        stepper.drain(NO_INDEX)
    [journaled] = (item["id"] for item in stepper.items(mailbox="journal"))
    assert all(Reader(root, key_file).has(b"-secret") for root in (site.vault, replica, spool))

    mail[journaled] = doomed
    remove(site, mail, record_of(doomed).id, journaled)
    with pytest.raises(Removed, match="was removed"):
        site.archive.read(journaled)
    put(site.archive, doomed)
    spool_delivery(site.archive.spool, "journal", {"mail_from": "", "rcpt_to": ["journal"]}, doomed)
    verify_copy(site.archive, shutil.copy(key_file, site.folder / "safe"))
    ask_for_upkeep(site.archive, at_once=True)
    stepper.drain(NO_INDEX)
    assert packs(spool) == set()
    for root in (site.vault, replica):
        reader = Reader(root, key_file)
        assert reader.mail() == mail
        assert not (reader.has(b"-secret") or reader.has(PRIVATE) or reader.has(journaled.encode()))
        assert list(reader.parts.values()).count(SHARED) == 1
    assert stepper.status()["waiting"] == []
    archive = rebuilt(site, replica)
    put(archive, doomed)
    assert_holds(archive, mail)


def test_a_pack_stays_until_its_successor_is_backed_up_and_no_backup_runs(site, stepper):
    mail = put(site.archive, with_attachment(SHARED), message(), message())
    stepper.back_up(NO_INDEX)
    [old] = packs(site.vault)
    remove(site, mail, next(iter(mail)))
    stepper.drain(NO_INDEX)
    assert len(packs(site.vault)) == 2
    assert "compacted, but kept" in stepper.status()["waiting"][0]["cause"]
    mail |= put(site.archive, with_attachment(SHARED))  # It must not lean on the condemned pack.
    running = external.begin(site.archive, hooks=False, pause=False)
    stepper.back_up(NO_INDEX)
    assert old.exists()
    external.end(site.archive, running.id)
    stepper.drain(NO_INDEX)
    assert (old.exists(), len(packs(site.vault))) == (False, 2)
    assert_holds(site.archive, mail)


def test_a_part_stays_for_a_pack_that_is_being_written(site, stepper, monkeypatch):
    site.configure(storage={"release": "immediately"})
    mail, encode = put(site.archive, with_attachment(SHARED)), dedup.encode_parts

    def compact_first(*args):
        remove(site, mail, *mail)
        stepper.drain(NO_INDEX)
        return encode(*args)

    monkeypatch.setattr(dedup, "encode_parts", compact_first)
    assert_holds(site.archive, put(site.archive, with_attachment(SHARED)))


def test_small_packs_are_merged_in_turns_once_a_backup_takes_them(site, stepper, monkeypatch):
    monkeypatch.setattr(compact_vault, "TURN_PACKS", 3)
    mail = {one: raw for _ in range(6) for one, raw in put(site.archive, message()).items()}
    compact(site, stepper)
    assert len(packs(site.vault)) == 6
    name = str(min(packs(site.vault)).relative_to(site.vault))
    stepper.back_up(NO_INDEX)
    ask_for_upkeep(site.archive, at_once=True)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    ask_for_upkeep(site.archive)
    stepper.drain(NO_INDEX)
    stale = site.archive
    [one] = stale.pack(name).by_id
    stepper.back_up(NO_INDEX)
    assert (len(packs(site.vault)), stale.read(one, name)[1]) == (2, mail[one])
    assert_holds(site.archive, mail)


@pytest.mark.parametrize("victim", ["old", "new"])
def test_a_damaged_pack_stops_its_own_compaction_only(site, stepper, victim):
    mail = put(site.archive, message(), message())
    [old] = packs(site.vault)
    others = put(site.archive, message())
    [other] = packs(site.vault) - {old}
    remove(site, mail, next(iter(mail)))
    if victim == "new":
        stepper.drain(NO_INDEX)
    [pack] = packs(site.vault) - {old, other} or [old]
    good = pack.read_bytes()
    pack.write_bytes(good[:40] + b"xx" + good[42:])
    remove(site, others, *others)
    stepper.back_up(NO_INDEX)
    assert (old.exists(), other.exists()) == (True, False)
    assert any(pack.name in wait["cause"] and wait["failure"] for wait in stepper.status()["waiting"])
    pack.write_bytes(good)
    stepper.later()
    stepper.drain(NO_INDEX)
    stepper.back_up(NO_INDEX)
    assert not old.exists()
    assert_holds(site.archive, mail)


def test_an_old_catalog_follows_several_compactions_and_an_old_pack_goes_again(site, stepper):
    site.configure(storage={"release": "immediately"})
    mail = put(site.archive, with_attachment(SHARED), message(), message())
    mail |= put(site.archive, with_attachment(SHARED), box="bob")
    first = {path: path.read_bytes() for path in packs(site.vault)}
    seal(site.archive)
    copy_catalog(site.archive.config.catalog_path, site.folder / "old.db")
    for _ in range(2):
        remove(site, mail, next(iter(mail)))
        compact(site, stepper)
    copy_catalog(site.folder / "old.db", site.archive.config.catalog_path)
    assert_holds(site.archive, mail)
    for path, content in first.items():
        path.write_bytes(content)
    assert_holds(rebuilt(site), mail)
    compact(site, stepper)
    assert not packs(site.vault) & first.keys()
    assert_holds(site.archive, mail)


@pytest.mark.long
def test_a_worker_killed_at_any_step_of_compaction_loses_nothing(site, stepper, monkeypatch):
    replica, data = site.folder / "replica", site.folder / "data"
    site.configure(storage={"replica": replica})
    doomed = with_attachment(SHARED, PRIVATE)
    mail = put(site.archive, doomed, message()) | put(site.archive, with_attachment(SHARED), box="bob")
    ask_for_upkeep(site.archive, at_once=True)
    stepper.drain(NO_INDEX)
    remove(site, mail, record_of(doomed).id)
    replicate(site.archive, site.archive.replica)
    copy_catalog(data / "catalog.db", site.folder / "start.db")
    starts = {
        root: shutil.copytree(root, site.folder / f"start-{root.name}") for root in (site.vault, replica)
    }
    fuse, states = Fuse(monkeypatch), set()
    for at in count():
        killed = fuse.kills(lambda: stepper.drain(NO_INDEX), at)
        for root in starts:
            if (
                state := (root, *(len(list(root.glob(p))) for p in ("packs/*/*/*", "ledger/*/*")))
            ) not in states:
                states.add(state)
                assert_holds(rebuilt(site, root), mail)
        assert {one: site.archive.read(one)[1] for one in mail} == mail, fuse.passed
        stepper.redis.flushall()
        stepper.later()
        ask_for_upkeep(site.archive, at_once=True)
        stepper.drain(NO_INDEX)
        for root, start in starts.items():
            reader = Reader(root)
            assert (reader.mail(), reader.has(PRIVATE), len(reader.tables)) == (mail, False, 2), fuse.passed
            shutil.rmtree(root)
            shutil.copytree(start, root)
        copy_catalog(site.folder / "start.db", data / "catalog.db")
        stepper.redis.flushall()
        if not killed:
            assert at > 20
            return


@pytest.mark.parametrize("seed", range(2))
def test_no_order_of_storing_removing_compacting_and_backing_up_loses_mail(site, stepper, seed):
    chance, mail, tape = seeded(seed), {}, site.folder / "tape"
    files = [chance.randbytes(20_000) for _ in range(4)]
    for _ in range(30):
        match chance.choice(["store", "store", "remove", "remove", "step", "step", "merge", "backup"]):
            case "store":
                raws = [with_attachment(*chance.sample(files, chance.randrange(3))) for _ in range(2)]
                mail |= put(site.archive, *raws)
            case "remove" if mail:
                remove(site, mail, chance.choice(list(mail)))
            case "step":
                stepper.step(NO_INDEX)
            case "merge":
                compact(site, stepper)
                assert_holds(rebuilt(site), mail)
            case "backup":
                begun = external.begin(site.archive, hooks=True)
                shutil.rmtree(tape, ignore_errors=True)
                assert Reader(shutil.copytree(site.vault, tape)).mail() == mail
                external.commit(site.archive, begun, "a test")
        archive = site.archive
        assert {one: archive.read(one)[1] for one in mail} == mail
    stepper.drain(NO_INDEX)
    stepper.back_up(NO_INDEX)
    reader = Reader(site.vault)
    assert {item["id"] for table in reader.tables for item in table["items"]} == mail.keys()
    assert reader.parts.keys() == {
        step["part"]
        for table in reader.tables
        for item in table["items"]
        for step in table["recipes"].get(item["sha256"], [{"part": item["sha256"]}])
    }
    assert_holds(rebuilt(site), mail)


@pytest.fixture
def forgotten(site, stepper, monkeypatch):
    """The live mail, of a pack that was dropped long ago. `old` has the packs from before."""
    site.configure(storage={"replica": "replica"})
    mail = put(site.archive, message("secret"), message())
    seal(site.archive)
    shutil.copytree(site.vault / "packs", site.folder / "old")
    remove(site, mail, next(iter(mail)))
    compact(site, stepper)
    assert len(site.archive.catalog.rows(dropped.select())) == 1
    monkeypatch.setattr("evqueues.archive.strangers._REMEMBERED", -DAY)
    compact(site, stepper)
    assert site.archive.catalog.rows(dropped.select()) == []
    return mail


@pytest.mark.parametrize("root", ["data/vault", "replica"])
def test_a_dropped_pack_that_only_the_ledger_remembers_is_deleted_again(site, stepper, forgotten, root):
    [before] = packs(site.folder / root)
    shutil.copytree(site.folder / "old", site.folder / root / "packs", dirs_exist_ok=True)
    assert verify(site.archive).unknown == []
    compact(site, stepper)
    assert (packs(site.folder / root), site.archive.catalog.rows(dropped.select())) == ({before}, [])
    assert_holds(site.archive, forgotten)


def test_an_unknown_pack_as_old_as_a_forgotten_one_is_adopted(site, stepper, forgotten):
    record = record_of(raw := message())
    site.archive.vault.create(pack_name(new_batch(10**9)), encode_pack([(record, raw)]))
    compact(site, stepper)
    assert_holds(site.archive, forgotten | {record.id: raw})


def test_the_loss_of_the_only_record_of_a_drop_is_repaired(site, stepper, forgotten):
    vault = site.archive.vault
    [name] = (
        name
        for name in vault.names("ledger")
        if "'dropped'" in repr(read_segment(vault, segment_number(name)))
    )
    for root in (site.vault, site.folder / "replica"):
        (root / name).unlink()
    left = repair(site.archive.config, "a test", give_up=True).left
    assert (left.damage, left.lost) == ([], [])
    assert_holds(rebuilt(site), forgotten)


def test_packs_are_joined_only_where_expiry_would_not_rewrite_them_again_and_again(
    site, stepper, monkeypatch
):
    monkeypatch.setattr(compact_vault, "JOINED_ITEMS", 4)
    site.configure(storage={"release": "immediately"})
    for days in ((0, 1), (300, 301), (0, 100, 200), (2, 3), (1, 101, 201), (4, 5), (50, 150), (60, 160)):
        mails = [(replace(record_of(raw := message()), received=10**9 + day * DAY), raw) for day in days]
        store(site.archive, new_batch(), mails)
    compact(site, stepper)
    held = [
        sorted((one["received"] - 10**9) // DAY for one in table["items"])
        for table in Reader(site.vault).tables
    ]
    assert sorted(held) == [[0, 1, 2, 3, 4, 5], [0, 100, 200], [1, 101, 201], [50, 60, 150, 160], [300, 301]]
