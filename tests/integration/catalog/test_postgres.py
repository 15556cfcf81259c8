"""What only PostgreSQL has: a move from SQLite, restarts and another clock. `--postgres` runs the other flows."""

import time

import pytest
from sqlalchemy import JSON, make_url, null, select
from sqlalchemy.exc import OperationalError, PendingRollbackError

from evqueues.catalog import tables, work
from evqueues.catalog.database import Catalog
from evqueues.catalog.migrate import migrate
from evqueues.catalog.tables import folders, locations, mailboxes, metadata, servers
from evqueues.catalog.to_postgres import move
from evqueues.config.load import load_config
from evqueues.model import EvqueuesError
from evqueues.pipeline.sweeper import recover
from evqueues.queues import TaskName
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.services.check.setup import check_storage
from evqueues.units import DAY
from tests.integration.broker import test_routes
from tests.integration.pipeline import test_journal, test_quota
from tests.integration.services import test_people
from tests.support.clock import Clock
from tests.support.compliance import command
from tests.support.mail import message
from tests.support.runs import run_and_back_up
from tests.support.site import eventually


@pytest.fixture
def catalog_url(database):
    return database


@pytest.fixture
def journal(site, stepper):
    return site.user(journal=True)


@pytest.fixture
def user(site, stepper):
    made = site.user()
    [made.original] = made.deliver(message())
    run_and_back_up(stepper)
    return made


test_archiving_and_restoring = test_routes.test_run_now_goes_through_a3_storage_archive_a1_and_r1
test_journal_reports = test_journal.test_the_reports_of_one_message_show_as_one_with_all_recipients
test_journal_status = test_journal.test_status_has_the_backlog_its_oldest_and_its_failures
test_a_quota = test_quota.test_what_frees_nothing_or_may_not_be_taken_is_passed_over
test_a_mailbox_that_moves = test_people.test_an_archive_follows_a_mailbox_to_another_server


def test_undated_mail_counts_from_no_later_than_the_day_that_a_jump_is_accepted(site, stepper, monkeypatch):
    clock, found_at = Clock(monkeypatch), select(locations.c.found_at)
    monkeypatch.setattr("evqueues.servers.imap.syntax._seconds", lambda _: 0)
    site.user().deliver(message())
    stepper.run_now()
    command("clock", "--accept")
    with site.archive.catalog.write() as db:
        db.execute(locations.update().values(found_at=locations.c.found_at - 15 * DAY))
    first = site.archive.catalog.scalar(found_at)
    for days in (10, 15):
        clock.runs(-10 * DAY)  # So the time of day is as it was, and still agrees with the database's.
        clock.jumps(10 * DAY)
        command("clock", "--accept")
        assert round((site.archive.catalog.scalar(found_at) - first) / DAY) == days


def everything(catalog):
    return {
        table.name: catalog.rows(select(table, *(c.is_(None) for c in table.c)).order_by(*table.primary_key))
        for table in metadata.sorted_tables
    }


def test_a_catalog_moves_with_its_work_in_progress(site, stepper, database):
    site.configure(catalog_url=None)
    owner = site.user()
    raws = owner.deliver(message(), message())
    stepper.run_now()
    stepper.back_up(skip=["mail.A1"])
    with site.archive.catalog.write() as db:
        db.execute(mailboxes.update().values(grants=JSON.NULL))
        db.execute(folders.update().values(readers=null()))
        last_id = work.enqueue(db, TaskName.TIDY_VAULT)
        db.execute(tables.work.delete().where(tables.work.c.id == last_id))
    before, old = everything(site.archive.catalog), site.archive.config.catalog_path
    assert before["work"]

    site.configure(catalog_url=database)
    with pytest.raises(EvqueuesError, match="move-catalog"):
        stepper.drain()
    said = site.run("move-catalog").stdout
    assert f"moved {sum(map(len, before.values()))} rows" in said
    assert make_url(database).password not in said
    assert everything(site.archive.catalog) == before
    assert not old.exists()
    with site.archive.catalog.write() as db:
        assert work.enqueue(db, TaskName.TIDY_VAULT) == last_id + 1
    stepper.drain()
    assert sorted(site.archive.read(mail.item)[1] for mail in owner.mail()) == sorted(raws)

    with pytest.raises(EvqueuesError, match="holds a catalog already"):
        move(old.with_name("catalog.db.moved"), site.archive.catalog)


@pytest.mark.long
def test_an_empty_database_is_filled_from_the_vault(site, stepper, shared_postgres):
    owner = site.user()
    raws = owner.deliver(message(), folder="Old")
    stepper.run_now()
    stepper.back_up()
    [before] = stepper.items()
    with shared_postgres.database() as empty:
        site.configure(catalog_url=empty)
        stepper.run_now()
        assert [(item["id"], item["folders"]) for item in stepper.items()] == [(before["id"], ["Old"])]
        stepper.restore(before["id"])
        assert owner.raws() == raws
    site.configure(catalog_url=None)


def test_a_catalog_in_use_or_with_unknown_tables_is_not_moved(tmp_path, database):
    old, new = Catalog(tmp_path / "catalog.db"), Catalog(make_url(database))
    migrate(old)
    with old.write() as db:
        work.enqueue(db, TaskName.TIDY_VAULT, lease_until=time.time() + 600)
    with pytest.raises(EvqueuesError, match="workers still use"):
        move(old.place, new)
    with old.write() as db:
        db.exec_driver_sql("CREATE TABLE extra (a)")
    with pytest.raises(EvqueuesError, match="no table extra"):
        move(old.place, new)
    assert (old.place.exists(), new.rows(select(tables.work))) == (True, [])


def test_a_restart_loses_no_commit_and_needs_no_new_process(shared_postgres, database):
    catalog = Catalog(make_url(database))
    migrate(catalog)
    with catalog.write() as db:
        db.execute(servers.insert().values(name="lone \udce9"))
    shared_postgres.restart()
    assert catalog.scalar(select(servers.c.name)) == "lone \udce9"
    for begin in (catalog.read, catalog.write):
        _cut_off(shared_postgres, catalog)
        with begin() as db:
            assert db.scalar(select(servers.c.name))


def test_a_write_that_is_cut_off_does_not_go_on_outside_its_transaction(shared_postgres, database):
    migrate(catalog := Catalog(make_url(database)))
    with pytest.raises(PendingRollbackError), catalog.write() as db:
        db.execute(servers.insert().values(name="before"))
        _cut_off(shared_postgres, catalog)
        with pytest.raises(OperationalError):
            db.execute(servers.insert().values(name="at"))
        db.execute(servers.insert().values(name="after"))
    assert catalog.rows(select(servers)) == []


def _cut_off(postgres, catalog):
    theirs = f"pg_stat_activity WHERE datname = '{catalog.place.database}'"
    postgres.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM {theirs}")


def test_leases_go_by_the_catalogs_clock_and_a_far_clock_changes_nothing(site, stepper, monkeypatch):
    site.user()
    archive, real = site.archive, time.time
    runs.run_now(archive, operator(), "mail", ())
    monkeypatch.setattr(time, "time", lambda: real() - 10)
    with archive.catalog.write() as db:
        db.execute(tables.work.update().values(due_at=0))
        row = work.take_due(db)[0]
        assert work.claim(db, row.id, row.attempt, archive.config)
    monkeypatch.setattr(time, "time", lambda: real() + 16)
    recover(archive)
    assert (
        archive.catalog.scalar(select(tables.work.c.lease_until).where(tables.work.c.id == row.id))
        > real() + 10
    )
    monkeypatch.setattr(time, "time", lambda: real() + 3600)
    with pytest.raises(EvqueuesError, match=r"clock is 3,600 s ahead of PostgreSQL's"):
        recover(archive)


def test_check_names_a_wrong_password_or_encoding(site, shared_postgres, database, monkeypatch):
    def catalog_finding():
        site.configure()
        return next(check_storage(load_config(site.path)))

    password = shared_postgres.password
    site.settings.update(catalog_url=database.replace(f":{password}", ""), catalog_password_env="CATALOG")
    monkeypatch.setenv("CATALOG", "not this")
    assert "password authentication failed" in catalog_finding().detail
    monkeypatch.setenv("CATALOG", password)
    assert "runs with fsync off" in catalog_finding().detail
    try:
        for statement in ("ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()"):
            shared_postgres.execute(statement)
        eventually(lambda: catalog_finding().ok)
        assert password not in catalog_finding().detail
    finally:
        for statement in ("ALTER SYSTEM RESET fsync", "SELECT pg_reload_conf()"):
            shared_postgres.execute(statement)
    with shared_postgres.database("TEMPLATE template0 LOCALE_PROVIDER libc ENCODING 'LATIN1'") as latin:
        site.settings.update(catalog_url=latin, catalog_password_env=None)
        assert "is in LATIN1" in catalog_finding().detail
