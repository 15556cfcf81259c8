"""Beat's tick: what the time of day asks of each server. A tick that comes twice does no harm."""

from evqueues.archive.handle import Archive
from evqueues.catalog import mailboxes, runs, work
from evqueues.jobs.periodic import is_due
from evqueues.model import Origin
from evqueues.pipeline.poll_archive_folders import poll_archive_folders
from evqueues.pipeline.synchronize_system import ask_to_synchronize
from evqueues.queues import TaskName
from evqueues.units import DAY


def enqueue_scheduled_work(archive: Archive, now: float) -> None:
    config, polled_at = archive.config, {}
    with archive.catalog.write() as db:
        for name, server in config.servers.items():
            row = mailboxes.server_row(db, name)
            period = server.period_start(now)
            if period is not None and period != (row.period if row else None):
                run = runs.begin(db, name, runs.RunKind.SCHEDULE)
                work.enqueue(
                    db, TaskName.PROCESS_SYSTEM, server=name, origin=Origin.SCHEDULE, target=name, run=run
                )
                mailboxes.change_server(db, name, period=period)
            if _elapsed(row.synchronized_at if row else None, now, DAY):
                ask_to_synchronize(db, config, name, Origin.SCHEDULE)
            polled_at[name] = row.polled_at if row else None
    for name, server in config.servers.items():
        poll_archive_folders(
            archive, name, now, is_due=_elapsed(polled_at[name], now, server.archive_folder_poll)
        )


def _elapsed(last: float | None, now: float, interval: int) -> bool:
    """A time up to a second ahead is another clock worker's, and no sign that the clock was put back."""
    return is_due(last, now + 1, interval + 1)
