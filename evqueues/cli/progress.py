"""What a command does once it has queued work: send it, or see it through with a progress bar."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from evqueues.archive.handle import Archive
from evqueues.broker.publisher import open_publisher
from evqueues.cli.output import say
from evqueues.jobs.execute import dispatch
from evqueues.monitoring.blockers import Blocker
from evqueues.runner.waiting import has_standing_workers, wait_until_idle
from evqueues.services import overview
from evqueues.services.actor import operator
from evqueues.units import show_duration

_ONLY_BACKGROUND = (
    "only OCR or an export is left; after Ctrl-C, `evqueues wait` or `evqueues up` goes on with it"
)
_BACKGROUND_SECONDS = 60.0
"""OCR and exports may take days, and a script's next step, such as the backup, must not wait for that."""


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of what is done and the total. Shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn(description), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def check_workers(archive: Archive, what: str) -> None:
    if archive.config.broker_url:
        publisher = open_publisher(archive.config)
        publisher.ping()
        if not publisher.has_workers():
            say(f"no worker answers at broker_url; {what} waits for one", err=True)


def follow(archive: Archive, wait: bool, timeout: float | None = None, *, to_the_end: bool = False) -> bool:
    """True if the work has been seen through; False if it is left to the running workers."""
    check_workers(archive, "the work")
    if not wait and has_standing_workers(archive):
        dispatch(archive, open_publisher(archive.config))
        return False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bar("messages") as show:
            tick = _meter(archive, show) if sys.stderr.isatty() else lambda: None
            hint = cache(partial(say, _ONLY_BACKGROUND, err=True))
            if not wait_until_idle(
                archive, timeout, tick, hint, float("inf") if to_the_end else _BACKGROUND_SECONDS
            ):
                say(
                    "OCR or an export is not finished; `evqueues wait` or `evqueues up` goes on with it",
                    err=True,
                )
    except KeyboardInterrupt:
        say(err=True)
        say(
            "the work stays queued: `evqueues wait` finishes it, `evqueues cancel SERVER` ends a run",
            err=True,
        )
        raise
    return True


def _meter(archive: Archive, show: Callable[[int, int], None]) -> Callable[[], None]:
    """Progress is the fall in the number of messages that are left."""
    actor = operator()
    done, before, shown_at = 0, 0, 0.0

    def tick() -> None:
        nonlocal done, before, shown_at
        if time.monotonic() - shown_at > 0.3:
            left = overview.messages_left(archive, actor)
            done, before, shown_at = done + max(0, before - left), left, time.monotonic()
            show(done, done + left)

    return tick


def print_wait(what: str, seconds: float, cause: str, remedy: str, *, err: bool = False) -> None:
    say(f"  {what}, for {show_duration(max(0, seconds))}: {cause}", err=err)
    say(f"    -> {remedy}", err=err)


def summarize(archive: Archive, server: str | None = None, only: Sequence[str] = ()) -> list[Blocker]:
    """Print the counts and what still waits, and give the failures that concern these mailboxes."""
    totals, waiting = overview.summary(archive, operator(), only)
    say(", ".join(f"{total:,} {state}" for state, total in totals.items() if total) or "the archive is empty")
    theirs = [wait for wait in waiting if not server or wait.server in (None, server)]
    for wait in theirs:
        print_wait(wait.what, time.time() - wait.since, wait.cause, wait.remedy, err=wait.failure)
    return [wait for wait in theirs if wait.failure]


def conclude(
    archive: Archive,
    wait: bool,
    server: str | None = None,
    only: Sequence[str] = (),
    outcome: Callable[[], list[str]] = list,
) -> None:
    """End a command that has queued work: exit 1 if it was seen through and something failed."""
    if not follow(archive, wait):
        say("queued; `evqueues wait` waits for it, and `evqueues status` shows how far it is")
        return
    failures = summarize(archive, server, only)
    for line in outcome():
        say(line)
    if failures:
        sys.exit(1)
