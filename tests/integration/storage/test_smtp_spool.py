"""Mail from SMTP on its way from the spool to the vault."""

import shutil
import time
from types import SimpleNamespace

import pytest

from evqueues.queues import TaskName
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage import smtp_queue, store_smtp
from evqueues.storage.backup import external
from evqueues.storage.backup.mark_secured import ask_for_backup_check
from evqueues.vault.paths import SPOOL_SMTP
from tests.support.journals import archived, block_vault, command, report
from tests.support.mail import message
from tests.support.smtp import JOURNAL, LEGAL, SENDER, configure, raws, spool
from tests.support.stepper import Killed, Step

STORE = Step("storage.archive", TaskName.STORE_SMTP)


@pytest.fixture(autouse=True)
def _listener_configured(site, stepper):
    configure(site)


def upkeep(site, stepper):
    """What the clock asks for, which finds the mail that no listener announced."""
    ask_for_upkeep(site.archive, at_once=True)
    return stepper.drain()


def test_an_entry_leaves_the_spool_only_once_it_is_secured(site, stepper):
    first, second = message(), message()
    spool(site, first)
    assert STORE in upkeep(site, stepper)
    assert STORE not in upkeep(site, stepper)
    assert archived(site) == raws(site) == [first]
    assert [wait["what"] for wait in stepper.status()["waiting"]] == ["1 SMTP spool file"]

    begun = external.begin(site.archive, hooks=True)
    spool(site, second)
    upkeep(site, stepper)
    assert archived(site) == [first], "backup mode keeps the vault still"
    external.commit(site.archive, begun, "a test")
    upkeep(site, stepper)
    assert archived(site) == sorted([first, second])
    assert raws(site) == [second]
    assert (stepper.status()["smtp_spool"], stepper.status()["smtp_spool_full"]) == (1, False)
    site.configure(storage={"journal_spool_limit": "100B"})
    assert stepper.status()["smtp_spool_full"]


@pytest.mark.parametrize(("release", "state"), [("after_backup", "stored"), ("immediately", "archived")])
def test_it_is_called_archived_only_once_it_is_backed_up(site, stepper, release, state):
    site.configure(storage={"release": release})
    spool(site, message())
    upkeep(site, stepper)
    [item] = stepper.items(state)
    assert {name: n for name, n in stepper.status()["counts"].items() if n} == {state: 1}
    assert "\n\nIndex: " in command("status")
    assert ("not yet backed up" in command("why", item["id"])) == (state == "stored")
    stepper.back_up()
    assert (stepper.states(), stepper.status()["counts"]["archived"]) == (["archived"], 1)
    assert "It waits for nothing" in command("why", item["id"])


def announced(site, raw):
    """As the listener does it. Gives the seconds for which the mail is left to gather."""
    name, archive = spool(site, raw).name, site.archive
    with archive.catalog.write() as db:
        smtp_queue.announce(db, [f"{SPOOL_SMTP}/{name}"])
        return smtp_queue.ask_once_gathered(db, archive.config)


def test_a_long_spool_is_listed_only_now_and_then(site, stepper, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(smtp_queue, "time", SimpleNamespace(time=lambda: now[0]))
    monkeypatch.setattr(smtp_queue, "_SHORT_SPOOL", 2)
    site.configure(storage={"batch_size": 1})
    mails = [message() for _ in range(3)]
    for raw in mails:
        spool(site, raw)
    assert upkeep(site, stepper).count(STORE) == 3

    spool(site, unannounced := message())
    announced(site, raw := message())
    stepper.drain()
    assert archived(site) == sorted([*mails, raw])
    now[0] += 1
    with site.archive.catalog.write() as db:
        ask_for_backup_check(db)
    stepper.drain()
    assert unannounced in archived(site)

    spool(site, awaited := message())
    upkeep(site, stepper)
    assert awaited in archived(site), "`wait` always lists it"


@pytest.mark.parametrize("listing", [1, 2])
def test_an_entry_that_comes_unannounced_during_a_listing_is_found_by_the_next(site, monkeypatch, listing):
    monkeypatch.setattr(smtp_queue, "_SHORT_SPOOL", 1)
    monkeypatch.setattr(smtp_queue, "_LISTED_IN_A_SECOND", 0.001)
    spool(site, message())
    archive, listings = site.archive, []
    names = archive.spool.names

    def overtaken(folder):
        listings.append(names(folder))
        if len(listings) == listing:
            spool(site, message())
            with archive.catalog.write() as db:
                smtp_queue.hurry(db)
        return listings[-1]

    monkeypatch.setattr(archive.spool, "names", overtaken)
    for _ in range(2):
        smtp_queue.find_unannounced(archive)
    assert smtp_queue.spool_length(archive) == 2


def test_a_long_spool_is_listed_once_for_each_hurry(site, monkeypatch):
    monkeypatch.setattr(smtp_queue, "_SHORT_SPOOL", 1)
    monkeypatch.setattr(smtp_queue, "_LISTED_IN_A_SECOND", 0.001)
    spool(site, message())
    archive, listed = site.archive, []
    smtp_queue.find_unannounced(archive)
    names = archive.spool.names
    monkeypatch.setattr(archive.spool, "names", lambda folder: listed.append(folder) or names(folder))
    with archive.catalog.write() as db:
        smtp_queue.hurry(db)
    for _ in range(2):
        smtp_queue.find_unannounced(archive)
    assert listed == [SPOOL_SMTP]


def test_a_trickle_gathers_for_as_long_as_it_has_lasted_up_to_a_minute(site, stepper, monkeypatch):
    now = [1e9]
    monkeypatch.setattr(smtp_queue, "time", SimpleNamespace(time=lambda: now[0]))
    site.configure(storage={"batch_size": 4})

    def at(second):
        now[0] = 1e9 + second
        left = announced(site, message())
        assert (STORE in stepper.drain()) == (left is None)
        return left

    assert [at(second) for second in (0, 10, 15, 20, 100, 101, 159)] == [None, None, 5, None, None, 59, 1]
    assert [at(second) for second in (160, 161, 162, 163, 164)] == [None, 59, 58, 57, None], "a full batch"
    assert [at(second) for second in (300, 301, 301.5)] == [None, None, 0.5], "after a pause"
    upkeep(site, stepper)
    assert len(archived(site)) == 15, "`wait` leaves nothing to gather"


def test_an_entry_that_is_announced_after_it_has_left_is_forgotten(site, stepper):
    with site.archive.catalog.write() as db:
        smtp_queue.announce(db, [f"{SPOOL_SMTP}/gone.pack"])
    assert STORE in upkeep(site, stepper)
    assert STORE not in upkeep(site, stepper)
    assert stepper.status()["waiting"] == []


def test_retry_wakes_storage_where_there_is_no_server(site, stepper):
    site.configure(servers=None)
    site.archive.require_vault()
    (site.vault / "packs").write_text("in the way")
    spool(site, raw := message())
    upkeep(site, stepper)
    (site.vault / "packs").unlink()
    runs.retry(site.archive, operator(), None)
    stepper.drain()
    assert archived(site) == [raw]


@pytest.mark.parametrize("storage", [{"release": "immediately"}, {"replica": "replica"}])
def test_with_a_replica_or_no_wait_for_a_backup_it_leaves_at_once(site, stepper, storage):
    (site.folder / "replica").mkdir()
    site.configure(storage=storage | {"batch_size": 2})
    mails = sorted(message() for _ in range(5))
    for raw in mails:
        spool(site, raw)
    assert upkeep(site, stepper).count(STORE) == 3
    assert archived(site) == mails
    assert raws(site) == []


def test_each_distinct_envelope_is_kept_once_and_each_address_has_its_journal(site, stepper):
    raw = message()
    for _ in range(2):
        spool(site, raw)
        spool(site, raw)
        upkeep(site, stepper)
    assert archived(site) == [raw]
    spool(site, raw, sender="")
    spool(site, raw, journal=LEGAL)
    upkeep(site, stepper)
    items = stepper.items()
    assert [(item["server"], item["mailbox"]) for item in items] == [("smtp", JOURNAL), ("smtp", LEGAL)]
    assert [line for line in command("show", items[0]["id"]).splitlines() if "SMTP" in line] == [
        f"Delivered by SMTP: from <> to {JOURNAL}",
        f"Delivered by SMTP: from <{SENDER}> to {JOURNAL}",
    ]
    stepper.back_up()
    upkeep(site, stepper)
    assert raws(site) == []

    shutil.copytree(site.vault, site.folder / "elsewhere" / "vault")
    site.configure(data_dir="elsewhere")
    assert [item["envelope"] for item in stepper.items()] == [item["envelope"] for item in items]


def test_reports_by_smtp_are_read_and_joined(site, stepper):
    for line in (b"To: a@example.org", b"Bcc: b@example.org"):
        spool(site, report(b"Sender: sender@example.org\r\n" + line), sender="")
    upkeep(site, stepper)
    [item] = stepper.items()
    assert sorted(to["address"] for to in item["envelope"]["recipients"]) == [
        "a@example.org",
        "b@example.org",
    ]
    assert item["envelope"]["deliveries"] == [{"mail_from": "", "rcpt_to": [JOURNAL]}]


@pytest.mark.parametrize("by", ["itself", "retry"])
def test_an_unwritable_vault_leaves_it_in_the_spool_for_a_retry(site, stepper, by):
    raw, mend = message(), block_vault(site)
    spool(site, raw)
    upkeep(site, stepper)
    assert raws(site) == [raw]
    assert "Store SMTP Mail" in [wait["what"] for wait in stepper.status()["waiting"] if wait["failure"]]
    mend()
    runs.retry(site.archive, operator(), None) if by == "retry" else stepper.later()
    stepper.drain()
    assert archived(site) == [raw]


def test_a_worker_that_dies_after_storing_doubles_nothing(site, stepper, monkeypatch):
    raw, store = message(), store_smtp.store
    spool(site, raw)

    def store_and_die(*given):
        store(*given)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(store_smtp, "store", store_and_die)
        upkeep(site, stepper)
    stepper.later()
    stepper.drain()
    stepper.back_up()
    upkeep(site, stepper)
    assert archived(site) == [raw]
    assert raws(site) == []


def test_a_damaged_entry_is_listed_holds_up_no_other_and_is_stored_once_put_back(site, stepper):
    damaged, sound = message(), message()
    file = spool(site, damaged)
    content = file.read_bytes()
    file.write_bytes(content[:-1])
    spool(site, sound)
    upkeep(site, stepper)
    stepper.back_up()
    upkeep(site, stepper)
    assert archived(site) == [sound]
    [wait] = stepper.status()["waiting"]
    assert wait["failure"] and file.name in wait["cause"]

    file.write_bytes(content)
    upkeep(site, stepper)
    assert archived(site) == sorted([damaged, sound])
    assert not any(wait["failure"] for wait in stepper.status()["waiting"])


def test_a_damaged_pack_keeps_its_entries_and_no_others(site, stepper):
    kept = spool(site, message())
    upkeep(site, stepper)
    [pack] = site.vault.rglob("*.pack")
    spool(site, message())
    upkeep(site, stepper)
    stepper.back_up()
    content = pack.read_bytes()
    pack.write_bytes(content[:20] + bytes(20) + content[40:])
    upkeep(site, stepper)
    assert site.archive.spool.names(SPOOL_SMTP) == [f"{SPOOL_SMTP}/{kept.name}"]
    assert any(pack.name in wait["cause"] for wait in stepper.status()["waiting"])

    pack.write_bytes(content)
    upkeep(site, stepper)
    assert raws(site) == []
