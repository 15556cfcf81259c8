"""A very large folder is opened and expunged no more often than a large one."""

from functools import partial
from unittest.mock import Mock

import pytest
from sqlalchemy import func, select

from evqueues.catalog import locations, tables, work
from evqueues.catalog.database import batched
from evqueues.jobs.execute import Defer
from evqueues.pipeline.poison import requeue_expired_leases
from evqueues.pipeline.steps import large_folders
from evqueues.queues import TaskName
from evqueues.servers.imap.connection import Connection
from evqueues.servers.imap.session import ImapSession
from evqueues.services.requests import ask_to_restore
from tests.support.mail import message
from tests.support.stepper import Killed


@pytest.fixture(autouse=True)
def _small_scale(site, monkeypatch):
    site.storage["batch_size"] = 2
    monkeypatch.setattr("evqueues.pipeline.steps.large_folders.LARGE", 4)
    monkeypatch.setattr("evqueues.pipeline.process_mailbox.PASS_LIMIT", 3)
    monkeypatch.setattr("evqueues.pipeline.process_journal.PASS_LIMIT", 3)


def count(steps, message):
    return sum(step.message == message for step in steps)


def secured(site, stepper, user, number):
    """Mail whose Update Shortcut jobs are queued."""
    raws = user.deliver(*(message() for _ in range(number)))
    stepper.run_now()
    stepper.back_up(skip=["mail.A1", "mail.J1"])
    return raws


def assert_all_replaced(site, user, raws):
    assert sorted(site.archive.read(one.item)[1] for one in user.mail()) == sorted(raws)


@pytest.mark.parametrize(("number", "passes"), [(7, 3), (20, 2)])
def test_a_pass_goes_on_for_longer(site, stepper, number, passes):
    site.user().deliver(*(message() for _ in range(number)))
    assert count(stepper.run_now(), TaskName.PROCESS_MAILBOX) == passes
    assert stepper.states() == ["stored"] * number


def test_a_pass_does_not_go_on_while_a_request_waits(site, stepper):
    user = site.user()
    raws = secured(site, stepper, user, 1)
    stepper.drain()
    raws += user.deliver(*(message() for _ in range(12)))
    ask_to_restore(site.archive, [user.shortcuts()[0].item])
    restores = [f"mail.R{number}" for number in range(1, 4)]
    assert count(stepper.run_now(skip=restores), TaskName.PROCESS_MAILBOX) == 5


@pytest.fixture
def commands(monkeypatch):
    heard, run = [], Connection.run
    monkeypatch.setattr(Connection, "run", lambda *args: (heard.append(args[1]), run(*args))[1])
    return heard


def replacing(site):
    """The size of each batch that waits for Update Shortcut, and whether it waits for its turn to grow."""
    theirs = (
        select(tables.work).where(tables.work.c.queue.in_(["mail.A1", "mail.J1"])).order_by(tables.work.c.id)
    )
    with site.archive.catalog.read() as db:
        found = [(row, locations.find(db, locations.owned_by(row.id))) for row in db.execute(theirs).all()]
    assert all(row.label.endswith(f"batch of {len(batch)}") for row, batch in found)
    return [(len(batch), bool(row.lock)) for row, batch in found]


def test_a_pass_marks_much_at_once_and_stores_it_in_packs_of_the_usual_size(site, stepper, commands):
    site.user().deliver(*(message() for _ in range(20)))
    steps = stepper.run_now()
    assert commands.count("UID STORE") == 3
    assert count(steps, TaskName.STORE_ITEM) == 11


def test_a_folder_counts_as_large_before_all_of_it_is_known_and_is_taken_to_its_end(
    site, stepper, monkeypatch
):
    monkeypatch.setattr("evqueues.pipeline.steps.mailbox_pass.BUDGET", 4)
    monkeypatch.setattr("evqueues.pipeline.steps.scan.batched", partial(batched, size=4))
    site.user().deliver(*(message() for _ in range(20)))
    stepper.run_now(skip=["mail.A3"])
    stepper.step()
    stepper.step()
    with site.archive.catalog.read() as db:
        assert (len(locations.find(db)), db.scalar(select(func.max(tables.folders.c.total)))) == (8, 20)
    stepper.drain()
    assert stepper.states() == ["stored"] * 20


@pytest.mark.parametrize("journal", [False, pytest.param(True, marks=pytest.mark.long)])
def test_much_is_replaced_at_once(site, stepper, commands, journal):
    user = site.user(journal=journal)
    raws = secured(site, stepper, user, 20)
    assert [size for size, _ in replacing(site)] == [10, 10]
    commands.clear()
    stepper.step()
    assert stepper.states().count("archived") == 10
    assert [commands.count(name) for name in ("EXAMINE", "SELECT", "UID EXPUNGE")] == [0, 2, 1]
    stepper.drain()
    assert stepper.states() == ["archived"] * 20
    assert_all_replaced(site, user, [] if journal else raws)


def test_a_batch_grows_while_it_waits_and_not_once_it_runs_or_has_failed(site, stepper):
    site.configure(storage={"release": "immediately"})
    user, skip = site.user(), ["mail.A1"]

    def sizes_after(number, **change):
        if change:
            with site.archive.catalog.write() as db:
                db.execute(
                    tables.work.update().where(tables.work.c.lock.startswith("replace")).values(change)
                )
        raws.extend(user.deliver(*(message() for _ in range(number))))
        stepper.run_now(skip=skip)
        return replacing(site)

    raws = []
    assert sizes_after(13) == [(6, False), (6, False), (1, True)]
    assert sizes_after(1)[2:] == [(2, True)]
    assert sizes_after(1, lease_until=2e10)[2:] == [(2, True), (1, True)]
    assert sizes_after(1, lease_until=None, failures=1)[2:] == [(2, True), (1, True), (1, True)]
    stepper.drain()
    assert_all_replaced(site, user, raws)


def test_what_has_failed_or_was_put_off_stays_apart_from_new_mail(site, stepper, monkeypatch):
    site.configure(storage={"release": "immediately"})
    user = site.user()
    user.deliver(*(message() for _ in range(8)))
    stepper.run_now(skip=["mail.A1", "storage.archive"])
    with site.archive.catalog.write() as db:
        db.execute(tables.locations.update().where(tables.locations.c.id < 3).values(failures=1))
    stepper.drain(skip=["mail.A1"])
    assert replacing(site) == [(2, False), (4, False), (2, True)]

    monkeypatch.setattr(
        "evqueues.pipeline.update_shortcut.wait_for_earlier_intents", Mock(side_effect=Defer(None))
    )
    stepper.drain()
    user.deliver(message())
    stepper.run_now(skip=["mail.A1"])
    assert replacing(site)[2:] == [(2, True), (1, True)]


def test_a_longer_pass_ends_when_a_request_comes(site, stepper, monkeypatch):
    site.user().deliver(*(message() for _ in range(20)))
    monkeypatch.setattr(large_folders, "request_waits", Mock(side_effect=[False, True]))
    stepper.run_now(skip=["mail.A3"])
    stepper.step()
    stepper.step()
    assert stepper.states().count("pending") == 10


@pytest.mark.long
def test_a_worker_that_dies_with_a_large_batch_loses_none(site, stepper, monkeypatch):
    user = site.user()
    raws = secured(site, stepper, user, 12)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(ImapSession, "remove", Mock(side_effect=Killed))
        stepper.step()
    stepper.later()
    stepper.drain()
    assert_all_replaced(site, user, raws)


@pytest.mark.long
def test_the_pieces_of_a_deadly_batch_are_not_joined_again(site, stepper):
    user = site.user()
    secured(site, stepper, user, 12)
    archive, theirs = site.archive, tables.work.c.message == TaskName.UPDATE_SHORTCUT
    with archive.catalog.write() as db:
        db.execute(tables.work.update().where(theirs).values(lease_until=1, args={work.DEATHS: 2}))
        requeue_expired_leases(db, archive.config)
    queued = len(archive.catalog.rows(select(tables.work).where(theirs)))
    seen = set()
    while stepper.step():
        seen.add(stepper.states().count("archived"))
    assert queued >= 12
    assert seen >= set(range(1, 13))
