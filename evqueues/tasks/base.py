"""The base of every task: how a message becomes a job, and how a failure reaches Celery."""

import logging
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Task, signals
from celery.exceptions import Ignore
from kombu.exceptions import KombuError
from pydantic import ValidationError, validate_call
from redis import RedisError
from sqlalchemy import bindparam, select
from sqlalchemy.exc import OperationalError

from evqueues.archive.handle import Archive, prepare
from evqueues.broker.endings import announce_ending
from evqueues.broker.publisher import open_publisher
from evqueues.catalog.tables import mailboxes, work
from evqueues.celery import app
from evqueues.collector import tune_gc
from evqueues.config.load import load_config
from evqueues.jobs.execute import Job, dispatch, explain, is_expected, run
from evqueues.logs import log_context
from evqueues.model import EvqueuesError, UsageError
from evqueues.queues import Publisher, TaskName
from evqueues.tasks.server_errors import retry_or_back_off

log = logging.getLogger(__name__)

_ARGUMENT_FOR_FLAG = {"--uid": "uids", "--all": "everything", "--mailbox": "mailboxes"}
"""The services' errors name the command line's flags. The other flags are spelled as the arguments are."""
_SUBJECT = (
    select(work.c.server, mailboxes.c.name)
    .outerjoin_from(work, mailboxes, work.c.mailbox_id == mailboxes.c.id)
    .where(work.c.id == bindparam("row"), work.c.message == bindparam("task"))
)


class JobFailed(EvqueuesError):
    """A server, a disk or the catalog failed a job. The catalog has the cause, and the time of the next try."""


class CatalogFailed(EvqueuesError):
    """The catalog failed a task that is no job, or could not note a job's start or end."""


class JobCrashed(Exception):
    """An unforeseen error failed a job. Its text may quote mail, so only the catalog has that."""


class BaseTask(Task):  # type: ignore[type-arg]
    """An expected failure is one line in the log; any other has its traceback. Celery retries neither."""

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        try:
            return self.execute(*args, **kwargs)
        except (EvqueuesError, JobCrashed) as error:
            # A library's own error and the frames' variables, which Sentry reads, can hold mail or a password.
            traceback.clear_frames(error.__traceback__)
            raise error from None
        except OperationalError as error:
            traceback.clear_frames(error.__traceback__)
            raise CatalogFailed(explain(error)).with_traceback(error.__traceback__) from None

    def execute(self, /, *args: Any, **kwargs: Any) -> object:
        return self.run(*args, **kwargs)

    def on_failure(self, error: Exception, task_id: str, args: object, kwargs: object, einfo: Any) -> None:
        if isinstance(error, EvqueuesError) and not isinstance(error, JobFailed):
            log.warning("%s failed: %s", TaskName(self.name).label, error)
        if not self.send_events and not self.request.is_eager:
            with suppress(KombuError, RedisError, OSError):
                failure = {"exception": repr(error), "traceback": einfo.traceback}
                self.send_event("task-failed", retry=False, name=self.name, **failure)


class JobTask(BaseTask):
    """Its message names a row of work, and its function gets the `Job` that has leased that row.

    A message with plain arguments is a caller's request instead, and goes to `on_request`.
    """

    typing = False
    on_request: Callable[..., str] | None = None

    def execute(self, /, *args: Any, **kwargs: Any) -> str:
        if "work" in kwargs and "attempt" in kwargs:
            return self._run_job(kwargs["work"], kwargs["attempt"])
        return self._run_request(args, kwargs)

    def _run_job(self, work_id: int, attempt: int) -> str:
        archive, publisher = task_context()
        job = None
        # A catalog that was put back or made anew gives numbers again that messages in Redis still name.
        for server, mailbox in archive.catalog.rows(_SUBJECT, {"row": work_id, "task": self.name}):
            log_context.set(
                {
                    "task": self.name,
                    "server": server,
                    "mailbox": mailbox,
                    "batch": work_id,
                    "attempt": attempt,
                }
            )
            job = run(archive, publisher, work_id, attempt, self.run, retry_or_back_off)
        announce_ending(open_publisher(archive.config))
        if job is None:
            if (self.request.delivery_info or {}).get("redelivered"):
                raise Ignore  # It shares its id with the real run, whose failure a success would hide in Flower.
            return "not run: its work waits for a turn, or has ended"
        if job.error:
            raise _failure(job, job.error)
        return job.summary()

    def _run_request(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        if self.on_request is None:
            public = sorted(name for name, task in app.tasks.items() if getattr(task, "on_request", None))
            raise UsageError(f"only evqueues itself sends {self.name}; you can send {', '.join(public)}")
        try:
            return validate_call(config={"strict": True})(self.on_request)(*args, **kwargs)
        except ValidationError as error:
            problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
            raise UsageError(f"wrong arguments for {self.name}: {problems}") from None
        except UsageError as error:
            flags = r"(?<= )--(?:uid|all|mailbox|folder|server|query|to)\b"
            raise UsageError(
                re.sub(flags, lambda m: _ARGUMENT_FOR_FLAG.get(m[0], m[0][2:]), str(error))
            ) from None
        finally:
            dispatch(*task_context())


def _failure(job: Job, error: Exception) -> Exception:
    """The error as events and logs may show it, with the original's traceback."""
    if is_expected(error):
        failure: Exception = JobFailed(explain(error))
    else:
        failure = JobCrashed(f"{type(error).__name__}; `evqueues status` shows its text")
    log.warning(
        "%s for %s failed: %s", TaskName(job.row.message).label, job.row.label or job.row.queue, failure
    )
    return failure.with_traceback(error.__traceback__)


def job_task(
    name: TaskName, on_request: Callable[..., str] | None = None
) -> Callable[[Callable[[Job], None]], Any]:
    """`app.task` for a `JobTask`."""
    return app.task(name=name.value, base=JobTask, on_request=on_request and staticmethod(on_request))


def task_context() -> tuple[Archive, Publisher]:
    """The archive by the config as it is now, and the way to Redis."""
    config = load_config()
    return prepare(config), open_publisher(config)


def _is_unforeseen(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], EvqueuesError))


# A server that is down would fill the log with Celery's tracebacks. `throws` would hide them from Sentry too.
logging.getLogger("celery.app.trace").addFilter(_is_unforeseen)


@signals.worker_init.connect
def _after_the_imports(**_: object) -> None:
    tune_gc()


@signals.task_postrun.connect
def _clear_log_context(**_: object) -> None:
    """Only now, so that Celery's own line about the outcome has the context too."""
    log_context.set({})
