"""No transaction does work for each mailbox: with twice the mailboxes, the largest one is no larger."""

import re
import time

import pytest
from sqlalchemy import func, select

from evqueues.catalog import locations, mailboxes, problems, tables, work
from evqueues.catalog.settings import REMOVED_AT
from evqueues.catalog.tables import LocationState
from evqueues.jobs.execute import Defer
from evqueues.pipeline.poll_archive_folders import poll_archive_folders
from evqueues.queues import TaskName
from evqueues.services import overview, runs
from evqueues.services.actor import operator
from evqueues.storage.backup.mark_secured import secure
from evqueues.units import DAY
from evqueues.web.api.app import create_api
from tests.support.api import Program
from tests.support.mail import message
from tests.support.transactions import transactions
from tests.support.web import Visitor

AT_ONCE = 5


@pytest.fixture(autouse=True)
def _small_batches(site, stepper, monkeypatch):
    monkeypatch.setattr(mailboxes, "IN_ONE_WRITE", AT_ONCE)
    monkeypatch.setattr(work, "SENT_AT_ONCE", AT_ONCE)
    monkeypatch.setattr("evqueues.monitoring.blockers._APART", AT_ONCE)
    site.damaged = True  # Its items are made up.
    site.configure(catalog_url=None, policy={"exclude_folders": ["Private"]})


def grow(site, size):
    """List so many mailboxes, each with two folders. Gives the rows of all."""
    names = [f"user{number:04}" for number in range(size)]
    site.configure(server={"mailboxes": names})
    with site.archive.catalog.write() as db:
        mailboxes.add_many(db, "mail", [{"name": name} for name in names])
        rows = db.execute(select(tables.mailboxes).where(mailboxes.ordinary("mail"))).all()
        for row in rows:
            for name in ("INBOX", "Private"):
                locations.folder_named(db, row.id, name)
        db.execute(tables.folders.update().values(present=True))
    return rows


def give_each_a_message(site, rows, state, *, removed_at=None, **location):
    with site.archive.catalog.write() as db:
        for table in (tables.locations, tables.items, tables.files):
            db.execute(table.delete())
        facts = {"size": 1, "sha256": b""}
        packs = [{"id": number, "name": f"packs/{number}"} for number in range(1, len(rows) + 1)]
        db.execute(tables.files.insert().values(sealed_at=1, replicated=False, secured_at=1, **facts), packs)
        db.execute(
            tables.items.insert().values(received=1, removed_at=removed_at, **facts),
            [
                {"id": row.id * 2, "mailbox_id": row.id, "file_id": number}
                for number, row in enumerate(rows, 1)
            ],
        )
        inboxes = db.execute(select(tables.folders).where(tables.folders.c.name == "INBOX"))
        db.execute(
            tables.locations.insert().values(key="1", size=1, received=1, since=1, state=state, **location),
            [
                {"mailbox_id": one.mailbox_id, "folder_id": one.id, "item_id": one.mailbox_id * 2}
                for one in inboxes
            ],
        )


def make_all_fail(site, rows):
    give_each_a_message(site, rows, LocationState.FAILED, reason="no room", due_at=time.time() + 60)
    with site.archive.catalog.write() as db:
        db.execute(tables.items.update().values(file_id=None))
        db.execute(tables.mailboxes.update().values(processed_at=time.time() - 30 * DAY))
        for row in rows:
            error = f"{row.name} is refused"
            work.enqueue(db, TaskName.PROCESS_MAILBOX, mailbox=row, target=row.id, error=error, due_at=2e10)
            found = [problems.Problem(f"a folder of {row.name}", "unreadable", "mend it")]
            problems.report(db, "folders", found, server="mail", mailbox_id=row.id)


def queued(site, message):
    return site.archive.catalog.scalar(select(func.count()).where(tables.work.c.message == message))


def tick(stepper):
    stepper.send(TaskName.TICK)


def run_now(site, stepper, rows):
    runs.run_now(site.archive, operator(), "mail")
    return stepper.step, TaskName.PROCESS_MAILBOX


def report(site, stepper, rows):
    runs.ask_for_report(site.archive, operator(), "mail")
    return stepper.step, TaskName.CHECK_MAILBOX


def synchronize(site, stepper, rows):
    def all_turns():
        while queued(site, TaskName.SYNCHRONIZE_SYSTEM):
            stepper.step()

    runs.synchronize(site.archive, operator(), "mail")
    return all_turns, TaskName.SYNCHRONIZE_MAILBOX


def poll_journals(site, stepper, rows):
    site.configure(server={"journal_mailboxes": [f"journal-{row.name}" for row in rows]})
    return lambda: stepper.send(TaskName.POLL_JOURNALS), TaskName.JOURNAL_PROCESS_MAILBOX


def retries_fall_due(site, stepper, rows):
    give_each_a_message(site, rows, LocationState.FAILED, due_at=1)
    return lambda: tick(stepper), TaskName.PROCESS_ITEM


def retry(site, stepper, rows):
    give_each_a_message(site, rows, LocationState.FAILED, due_at=time.time() + 60)
    return lambda: runs.retry(site.archive, operator(), "mail"), TaskName.PROCESS_ITEM


def batches_lose_their_work(site, stepper, rows):
    give_each_a_message(site, rows, LocationState.PENDING, work_id=10**9)
    return lambda: tick(stepper), TaskName.PROCESS_ITEM


def the_policy_changes(site, stepper, rows):
    give_each_a_message(site, rows, LocationState.PENDING, marked=True)
    site.configure(policy={"older_than": f"{len(rows)}d"})
    return lambda: tick(stepper), TaskName.UPDATE_SHORTCUT


def a_backup_ends(site, stepper, rows):
    def secure_all():
        with site.archive.catalog.write() as db:
            secure(db, site.archive.config, [], "a test")
        assert stepper.step(skip=["mail.A1"]).message == TaskName.CHECK_BACKUP

    give_each_a_message(site, rows, LocationState.PENDING, marked=True)
    with site.archive.catalog.write() as db:
        db.execute(tables.files.update().values(secured_at=None, secured_by="a test"))
    return secure_all, TaskName.UPDATE_SHORTCUT


def an_expiry_has_died(site, stepper, rows):
    give_each_a_message(site, rows, LocationState.SHORTCUT, removed_at=1)
    with site.archive.catalog.write() as db:
        REMOVED_AT.set(db, 1)
    return lambda: tick(stepper), TaskName.UPDATE_SHORTCUT


def redis_is_emptied(site, stepper, rows):
    def all_come_back():
        tick(stepper)
        assert stepper.redis.llen("mail.A3") == len(rows)

    run_now(site, stepper, rows)[0]()
    stepper.redis.flushall()
    return all_come_back, TaskName.PROCESS_MAILBOX


@pytest.mark.parametrize(
    "occasion",
    [
        run_now,
        report,
        synchronize,
        poll_journals,
        retries_fall_due,
        retry,
        batches_lose_their_work,
        the_policy_changes,
        a_backup_ends,
        an_expiry_has_died,
        redis_is_emptied,
    ],
)
def test_work_for_all_mailboxes_is_queued_a_few_at_a_time(site, stepper, monkeypatch, occasion):
    monkeypatch.setattr("evqueues.pipeline.synchronize_mailbox.synchronize_mailbox", _stay_queued)
    largest = []
    tick(stepper)
    for size in (2 * AT_ONCE, 4 * AT_ONCE):
        rows = grow(site, size)
        with site.archive.catalog.write() as db:
            db.execute(tables.work.delete())
            db.execute(tables.runs.delete())
        stepper.redis.flushall()
        action, message = occasion(site, stepper, rows)
        with transactions() as made:
            action()
        assert queued(site, message) == size
        writes = [one for one in made if one.writes]
        largest.append(
            {
                "statements": max(len(one.statements) for one in made),
                "rows read in a write": max(one.read for one in writes),
                "rows changed": max(one.changed for one in writes),
            }
        )
    assert all(largest[1][figure] < limit + AT_ONCE for figure, limit in largest[0].items()), largest


def _stay_queued(job):
    raise Defer("the test", 600)


def test_no_page_reads_a_row_for_each_mailbox(site, stepper):
    site.configure(server={"schedule": ["daily 00:00-24:00"]})
    visitor = Visitor.account(site, "root", "administrator", "auditor")
    program = Program.of(site, "root")
    pages = [(visitor.get, path) for path in _plain_paths(visitor.client.application) if "login" not in path]
    pages += [(lambda path: program.ask("GET", path), path) for path in _plain_paths(create_api(site.path))]
    pages += [
        (visitor.get, path)
        for path in (
            "/search?q=mailbox:user0007",
            "/search?q=participant:user0007",
            "/admin/mailboxes?q=user0007",
            "/admin/mailboxes?only=failing",
        )
    ]
    pages.append((lambda _: stepper.status(), "status"))
    pages = [(get, path) for get, path in pages if "/audit" not in path]  # These pages fill the trail.
    totals = []
    for size in (110, 150):  # More than any page shows.
        make_all_fail(site, grow(site, size))
        totals.append({})
        for number, (get, path) in enumerate(pages):
            with transactions() as made:
                answer = get(path)
            assert getattr(answer, "status_code", 200) < 500, path
            totals[-1][number, path] = sum(len(one.statements) + one.read for one in made)
    # A page may read the trail's last entries, which these add to.
    assert {
        page: (few, totals[1][page]) for page, few in totals[0].items() if totals[1][page] > few + 20
    } == {}


def _plain_paths(app):
    return sorted(
        rule.rule for rule in app.url_map.iter_rules() if "GET" in rule.methods and not rule.arguments
    )


def test_status_names_the_oldest_failures_and_sums_up_the_rest(site, stepper):
    make_all_fail(site, grow(site, 3 * AT_ONCE))
    status = stepper.status()
    summed = sorted((one["what"], one["cause"]) for one in status["waiting"] if not one["mailbox"])
    assert summed == [
        ("10 messages of 10 more mailboxes of mail", "no room"),
        ("10 more problems of this kind", "unreadable"),
        ("Process Mailbox for 10 more mailboxes of mail (10)", summed[2][1]),
    ]
    assert summed[2][1].startswith("one of 10 causes: user00")
    assert len(status["waiting"]) == 3 * (AT_ONCE + 1)
    assert {"jobs of Process Mailbox that have failed: 15", "messages that have failed: 15"} <= {
        one["summary"] for one in status["health"]["problems"]
    }
    # A command for one mailbox reports that one's failures, however new, and no other's.
    _, waits = overview.summary(site.archive, operator(), ["user0014"])
    assert [one.mailbox for one in waits] == ["user0014"] * 3


def test_archive_folders_are_polled_a_few_at_a_time_and_only_as_fast_as_the_workers_go(site, stepper):
    def poll(is_due=False):
        with transactions() as made:
            poll_archive_folders(site.archive, "mail", time.time(), is_due=is_due)
        assert max(one.read for one in made) <= 2 * AT_ONCE
        return sorted(row.label[-2:] for row in site.archive.catalog.rows(select(tables.work)))

    def workers_finish():
        with site.archive.catalog.write() as db:
            db.execute(tables.work.delete())

    site.policy["archive_folder"] = "Archive"
    site.server["exclude"] = [f"user000{number}" for number in range(2, 9)]
    grow(site, 3 * AT_ONCE)
    assert poll() == []
    assert poll(is_due=True) == poll(is_due=True) == ["00", "01", "09", "10", "11"]
    workers_finish()
    assert poll() == ["12", "13", "14"]
    workers_finish()
    assert poll() == []
    assert poll(is_due=True)[0] == "00"
    with site.archive.catalog.write() as db:  # Mailboxes that fail hold up no other.
        db.execute(tables.work.update().values(error="refused", due_at=time.time() + 60))
    assert poll()[-1] == "14"


def test_a_report_that_is_interrupted_checks_each_mailbox_once(site, stepper, monkeypatch):
    def full_disk(db, message, **columns):
        if columns.get("label") == "mail/user0007":
            raise OSError("the disk is full")
        return enqueue(db, message, **columns)

    grow(site, 2 * AT_ONCE)
    enqueue = work.enqueue
    runs.ask_for_report(site.archive, operator(), "mail")
    with monkeypatch.context() as patch:
        patch.setattr(work, "enqueue", full_disk)
        stepper.step()
    assert queued(site, TaskName.CHECK_MAILBOX) == AT_ONCE
    stepper.redis.flushall()
    stepper.later()
    assert stepper.step().message == TaskName.CHECK_SYSTEM
    assert queued(site, TaskName.CHECK_MAILBOX) == 2 * AT_ONCE


def test_archiving_one_mailbox_goes_through_no_others(site, stepper):
    site.user().deliver(message())
    runs.run_now(site.archive, operator(), "mail")
    stepper.step()
    with transactions() as made:
        stepper.drain(skip=["storage.index", "storage.upkeep"])
        stepper.back_up(skip=["storage.index", "storage.upkeep"])
    assert stepper.states() == ["archived"]
    queries = {
        text for one in made for text in one.statements if text.startswith(("SELECT", "UPDATE", "DELETE"))
    }
    with site.archive.catalog.read() as db:
        steps = {
            (row[3], text) for text in queries for row in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}")
        }
    assert any(step.startswith("SEARCH mailboxes") for step, _ in steps)
    wide = re.compile(r"SCAN (mailboxes|items|folders|work)\b|ix_mailboxes_server_name \(server=\?\)")
    assert [text for step, text in steps if wide.search(step)] == []
