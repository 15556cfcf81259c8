"""What Celery is told about a job: its result, or its failure."""

import logging
import traceback

import pytest
from celery import signals
from celery.app.trace import build_tracer
from sqlalchemy import select

from evqueues.catalog import tables
from evqueues.celery import app
from evqueues.jobs.reasons import WaitReason
from evqueues.model import ConfigError
from evqueues.queues import TaskName
from evqueues.servers.protocol import Throttled
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.storage.backup import external
from evqueues.tasks.base import BaseTask, CatalogFailed, JobCrashed, JobFailed
from tests.support.freezing import locked
from tests.support.mail import message
from tests.support.stepper import Killed

SECRET = "Quarterly secret"


@pytest.fixture
def failures(site):
    """What `task_failure` got, and the errors that the catalog had committed by then."""
    seen = []

    def note(sender, exception, einfo, **_):
        frames = [frame for frame, _ in traceback.walk_tb(exception.__traceback__)]
        variables = [frame.f_locals for frame in frames if "/evqueues/pipeline/" in frame.f_code.co_filename]
        rows = site.archive.catalog.rows(select(tables.work.c.error).where(tables.work.c.error.is_not(None)))
        no_variables = not any(variables)
        seen.append((sender.name, exception, einfo.traceback, [row.error for row in rows], no_variables))

    signals.task_failure.connect(note)
    yield seen
    signals.task_failure.disconnect(note)


def results(stepper, name):
    return [result.result for result in stepper.results if result.name == name]


def break_pass(monkeypatch, error):
    def broken(*_, **__):
        raise error

    monkeypatch.setattr("evqueues.pipeline.process_mailbox.take_due", broken)


def test_every_task_is_a_named_function_with_a_docstring_on_the_base(stepper):
    tasks = [app.tasks[name] for name in TaskName]
    assert len({(task.__module__, task.__name__) for task in tasks}) == len(TaskName)
    assert all(task.run.__doc__ and isinstance(task, BaseTask) for task in tasks)


def test_a_job_says_what_it_did(site, stepper):
    user = site.user()
    user.deliver(message(), message())
    user.deliver(message(), flags=())
    stepper.run_now()
    assert set(results(stepper, TaskName.PROCESS_MAILBOX)[0].split(", ")) == {"archived 2", "skipped 1"}
    assert results(stepper, TaskName.STORE_ITEM) == ["stored 2"]
    stepper.back_up()
    assert results(stepper, TaskName.UPDATE_SHORTCUT) == ["replaced 2"]


def test_a_refused_login_fails_after_its_commit_with_one_line_in_the_log(site, stepper, failures, caplog):
    site.user()
    (site.folder / "password").write_text("hunter2")
    with caplog.at_level(logging.INFO):
        stepper.run_now()
    [(name, error, trace, committed, no_variables)] = failures
    assert (name, type(error), committed) == (TaskName.PROCESS_MAILBOX, JobFailed, [str(error)])
    assert "in open_mailbox" in trace and no_variables
    assert "hunter2" not in trace + caplog.text
    assert [record.exc_info for record in caplog.records if record.levelno > logging.INFO] == [None]


def test_an_unforeseen_error_has_its_traceback_but_not_its_text(site, stepper, failures, caplog, monkeypatch):
    site.user()
    break_pass(monkeypatch, ValueError(SECRET))
    stepper.run_now()
    [(_, error, trace, committed, _)] = failures
    assert isinstance(error, JobCrashed) and "ValueError" in str(error)
    assert "in broken" in trace and "in broken" in caplog.text
    assert SECRET not in repr(error) + trace + caplog.text
    assert committed == [f"ValueError: {SECRET}"]
    assert SECRET in str(stepper.status()["waiting"])


def test_store_item_fails_its_items_and_then_itself(site, stepper, failures):
    site.user().deliver(message())
    site.archive.require_vault()
    (site.vault / "packs").write_text("in the way")
    stepper.run_now()
    [(name, error, trace, committed, _)] = failures
    assert (name, type(error), committed) == (TaskName.STORE_ITEM, JobFailed, [])
    assert "in write_pack" in trace
    assert stepper.states() == ["failed"]
    (site.vault / "packs").unlink()


def test_work_that_is_put_off_is_no_failure(site, stepper, failures, monkeypatch):
    site.user().deliver(message())
    external.begin(site.archive, hooks=True)
    stepper.run_now()
    assert results(stepper, TaskName.PROCESS_MAILBOX)[-1].endswith(f"waiting for {WaitReason.BACKUP_MODE}")
    break_pass(monkeypatch, Throttled("slow down", 60))
    stepper.later()
    stepper.drain()
    assert results(stepper, TaskName.PROCESS_MAILBOX)[-1] == f"put off: waiting for {WaitReason.THROTTLING}"
    assert failures == []


def test_a_redelivery_that_meets_the_lease_reports_no_success(site, stepper, monkeypatch):
    site.user()
    break_pass(monkeypatch, Killed())
    with pytest.raises(Killed):
        stepper.run_now()
    [row] = site.archive.catalog.rows(select(tables.work).where(tables.work.c.lease_until.is_not(None)))
    request = {"id": "again", "delivery_info": {"redelivered": True}}
    trace = build_tracer(row.message, app.tasks[row.message], eager=True, app=app)
    assert trace("again", (), {"work": row.id, "attempt": row.attempt}, request).info.state == "IGNORED"


def test_a_tick_that_fails_says_why_in_one_line(site, stepper, caplog):
    site.configure(data_dirr="x")
    with pytest.raises(ConfigError):
        stepper.send(TaskName.TICK)
    [record] = [record for record in caplog.records if record.levelno > logging.INFO]
    assert "Tick failed" in record.message and "data_dirr" in record.message and not record.exc_info
    site.configure(data_dirr=None)


def test_the_stored_wait_reasons_keep_their_spelling():
    assert set(WaitReason) == {
        "the end of backup mode",
        "room in the spool",
        "a second copy of the key",
        "the end of the server's throttling",
        "a connection under the server's max_connections",
        "the index worker on the host that has the index",
        "the merge of the index's files",
        "the searches that still read the old index",
        "the search cluster",
        "the next try after an unforeseen error",
        "the next try after a refused login",
    }


@pytest.mark.parametrize("is_job", [False, True])
def test_a_locked_catalog_fails_a_task_with_one_line(site, stepper, caplog, monkeypatch, is_job):
    site.user()
    runs.run_now(site.archive, operator(), "mail", ())
    [row] = site.archive.catalog.rows(select(tables.work))
    name = TaskName(row.message) if is_job else TaskName.TICK
    arguments = {"work": row.id, "attempt": row.attempt} if is_job else {}
    with locked(site.archive.catalog, monkeypatch), pytest.raises(CatalogFailed) as failure:
        stepper.apply(name, **arguments)
    cause = "the catalog cannot be used: another process holds its write lock"
    assert str(failure.value) == cause
    logged = [(one.message, one.exc_info) for one in caplog.records if one.levelno > logging.INFO]
    assert logged == [(f"{name.label} failed: {cause}", None)]
