"""What is no alarm, and causes that have gone."""

import re
import time

import pytest
from sqlalchemy import Engine, event

from evqueues.catalog import item_states
from evqueues.catalog.tables import items, mailboxes, work
from evqueues.monitoring import locks
from evqueues.queues import TaskName
from evqueues.servers.imap.connection import Connection, LoginFailed
from evqueues.servers.protocol import Throttled
from evqueues.services.actor import operator
from evqueues.services.overview import dashboard_of
from evqueues.units import DAY
from tests.support.compliance import command
from tests.support.health import ROOMY, backdate, hear_everybody, tick
from tests.support.mail import message
from tests.support.site import free_port


def problems(stepper):
    return [one["key"] for one in stepper.status()["health"]["problems"]]


@pytest.fixture
def well(site, stepper, monkeypatch):
    site.user()
    site.configure(server={"schedule": []}, health=ROOMY)
    hear_everybody(site, stepper, monkeypatch)
    tick(stepper)


def refuse(monkeypatch, error, *names):
    log_in = Connection._log_in

    def refusing(connection, password):
        if not names or connection.mailbox in names:
            connection._hang_up()
            raise error
        return log_in(connection, password)

    monkeypatch.setattr(Connection, "_log_in", refusing)


def test_working_by_run_now_alone_is_no_alarm_until_up_has_run_with_a_schedule(site, stepper):
    site.user().deliver(message())
    stepper.run_now()
    site.configure(broker_url=None, health=ROOMY, server={"schedule": ["daily 00:00-24:00"]})
    backdate(site, mailboxes.c.processed_at, 30 * DAY)
    assert command("status", "--check").startswith("EVQUEUES OK")
    assert {role["state"] for role in stepper.status()["health"]["roles"]} == {"idle"}

    site.archive.config.run_dir.mkdir(exist_ok=True)
    (site.archive.config.run_dir / locks.UP_LOCK).touch()
    assert "CRITICAL - `evqueues up` is not running" in command("status", "--check", status=2)
    site.configure(server={"schedule": None})
    assert problems(stepper) == []


def test_a_weekly_schedule_and_a_disabled_mailbox_are_not_late(site, stepper, well):
    stepper.run_now()
    site.configure(server={"schedule": ["Sat 00:00-24:00"]}, health=ROOMY | {"pass_lag": "7d,30d"})
    backdate(site, mailboxes.c.processed_at, 6 * DAY)
    assert problems(stepper) == []
    backdate(site, mailboxes.c.processed_at, 9 * DAY)
    assert problems(stepper) == ["pass_lag:mail"]
    site.configure(server={"disabled": site.server["mailboxes"]})
    assert problems(stepper) == []


def test_an_outage_is_not_shown_once_the_server_answers_with_a_refusal(site, stepper, well, monkeypatch):
    site.user()
    site.configure(server={"port": free_port()})
    stepper.run_now()
    stepper.run_now()
    outage = stepper.status()["servers"][0]["error"]
    assert problems(stepper) == ["server_down:mail"]
    site.configure(server={"port": site.dovecot.port})
    refuse(monkeypatch, LoginFailed("a wrong password"))
    stepper.run_now(only=site.server["mailboxes"][:1])
    assert problems(stepper) == ["login:mail"]
    assert outage not in str(stepper.status())


def test_a_mistyped_mailbox_is_not_taken_for_a_wrong_password(site, stepper, well, monkeypatch):
    site.configure(server={"mailboxes": [*site.server["mailboxes"], "mistyped"]})
    refuse(monkeypatch, LoginFailed("a wrong password, or no such mailbox"), "mistyped")
    stepper.run_now()
    assert problems(stepper) == ["failures:mailbox.process_mailbox"]
    assert "correct the mailbox's name, or mend the password" in stepper.status()["waiting"][0]["remedy"]


def test_throttling_replaces_an_earlier_cause_and_outlasts_the_journals_poll(
    site, stepper, well, monkeypatch
):
    def poll():
        stepper.send(TaskName.POLL_JOURNALS)
        return [step.message for step in stepper.drain()]

    site.user(journal=True)
    poll()
    refuse(monkeypatch, LoginFailed("a wrong password"))
    poll()
    assert problems(stepper) == ["login:mail"]
    refuse(monkeypatch, Throttled("too many commands", 3600))
    assert poll() == [TaskName.JOURNAL_PROCESS_MAILBOX]
    assert (poll(), problems(stepper)) == ([], [])
    [row] = site.archive.catalog.rows(work.select().where(work.c.queue == "mail.J3"))
    assert row.due_at > time.time() + 3000


def test_a_restore_that_stays_failed_lapses_after_a_week(site, stepper, well):
    site.user().deliver(message())
    stepper.run_now()
    with site.archive.catalog.write() as db:
        item_states.fail_restore(db, stepper.items()[0]["id"], "its mailbox is closed")
    assert problems(stepper) == ["restore"]
    backdate(site, items.c.restore_failed_at, 8 * DAY)
    assert problems(stepper) == []


def test_no_figure_walks_through_items_or_locations(site, stepper):
    """SQLite plans by the statistics of a large catalog, which `migrate` gives it."""
    steps = set()

    def explain(_connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT") and not statement.startswith("SELECT EXISTS"):
            steps.update(
                row[3] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            )

    site.configure(catalog_url=None, server={"schedule": ["daily 22:00-06:00"]})
    site.user().deliver(message())
    site.user(journal=True).deliver(message())
    stepper.send(TaskName.POLL_JOURNALS)
    stepper.run_now(skip=["storage.index"])
    archive = site.archive
    event.listen(Engine, "before_cursor_execute", explain)
    try:
        dashboard_of(archive, operator(), DAY, 30)
    finally:
        event.remove(Engine, "before_cursor_execute", explain)
    assert any(step.startswith("SEARCH items") for step in steps)
    assert [
        step
        for step in steps
        if re.search(
            r"SCAN (items|locations)\b|ANY\(|mailbox_id_received|items USING PRIMARY KEY \(id>", step
        )
    ] == []
