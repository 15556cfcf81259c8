"""One look for problems, and the alerts that follow. Any process on any host may take one at any time."""

import logging
import socket
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from evqueues.catalog import tallies
from evqueues.catalog.settings import LAST_BACKUP, AlertState, Notice
from evqueues.config.health import AlertsConfig
from evqueues.config.settings import Config
from evqueues.formatting import count, timestamp
from evqueues.model import ConfigError, EvqueuesError, is_lock_timeout
from evqueues.monitoring.alerts import delivery, outbox, stores
from evqueues.monitoring.health import Examination, examine, locked_catalog, unusable_catalog
from evqueues.monitoring.model import Kind, Problem
from evqueues.monitoring.problem import problem
from evqueues.monitoring.readings import BROKER, CATALOG, read_broker, reading_catalog
from evqueues.units import show_size

log = logging.getLogger(__name__)

_UNUSABLE = (EvqueuesError, SQLAlchemyError, OSError)


def look(config: Config, alerts: AlertsConfig, *, outdated: bool = False) -> list[str]:
    """Gives the deliveries that failed. `outdated` says that the config is the last one that could be read."""
    found = examine(config)
    problems = found.health["problems"]
    if outdated:
        summary = f"{config.path} cannot be used, so no work is done"
        problems.insert(
            0, problem(Kind.CONFIG, "critical", summary, "`evqueues check` tells what is wrong in it")
        )
    failures, outage = [], [unusable_catalog("")]
    if CATALOG not in found.readings.silent:
        unknown = [Kind.PROCESS] if BROKER in found.readings.silent else []
        summarize = partial(_post_summary, config, alerts, found)
        try:
            failures, outage = _tell(config, alerts, stores.in_catalog, problems, unknown, summarize), []
        except _UNUSABLE as error:  # It can be read, but not written.
            if is_lock_timeout(getattr(error, "orig", None)):
                outage = [locked_catalog(read_broker(config))]  # Who is silent now, after the wait.
    store = stores.beside_the_catalog(config)
    failures += _tell(config, alerts, store, outage)
    if store is not stores.in_file and not outage:  # The outage may have begun while Redis was down too.
        with suppress(OSError):
            failures += _tell(config, alerts, stores.in_file, [])
    return failures


def _tell(
    config: Config,
    alerts: AlertsConfig,
    store: stores.Store,
    problems: Sequence[Problem],
    unknown: Collection[Kind] = (),
    summarize: Callable[[AlertState], None] = lambda _: None,
) -> list[str]:
    try:
        urls, unreadable = alerts.urls(), None
    except ConfigError as error:
        urls, unreadable = [""], str(error)
    names = [str(number) for number in range(1, len(urls) + 1)]

    def note(state: AlertState) -> bool:
        outbox.notice_changes(state, problems, unknown, time.time(), alerts.delay)
        summarize(state)
        outbox.keep_targets(state, {*names, *(state["targets"] if unreadable else ())})
        return bool(state["outbox"])

    failures = []
    for name, url in zip(names, urls, strict=True) if store(config, note) else ():
        if notices := store(config, partial(outbox.claim, name=name, now=time.time())):
            if failure := unreadable or _deliver(config, int(name), url, notices):
                log.warning("an alert was not delivered: %s", failure)
                failures.append(failure)
            store(config, partial(outbox.settle, name=name, notices=notices, error=failure, now=time.time()))
    return failures


def _deliver(config: Config, number: int, url: str, notices: Sequence[Notice]) -> str | None:
    """All that has happened goes in one message, with the worst in its title."""
    worst = min(notices, key=lambda one: (one["label"] != "CRITICAL", one["label"] != "WARNING"))
    title = worst["summary"] + (f" (and {len(notices) - 1} more)" if notices[1:] else "")
    paragraphs = [f"{one['label']}: {one['summary']}\n{one['body']}" for one in notices]
    try:
        delivery.send(url, worst["label"], title, "\n\n".join([*paragraphs, signature(config)]))
    except delivery.Undelivered as error:
        return f"{delivery.describe(number, url)}: {error}"
    return None


def signature(config: Config) -> str:
    console = f" The console is at {config.web.url.rstrip('/')}/admin" if config.web.url else ""
    return f"Sent by evqueues on {socket.gethostname()}.{console}"


def _post_summary(config: Config, alerts: AlertsConfig, found: Examination, state: AlertState) -> None:
    if not outbox.take_summary(state, alerts.summary_at, time.time()):
        return
    with reading_catalog(config) as db:
        held, backup = db.execute(tallies.all_items()).one(), LAST_BACKUP.get(db)
    problems = found.health["problems"]
    lines = [
        *(f"Still {one['severity']}: {one['summary']}" for one in problems),
        f"The archive holds {count(held.number, 'item')}, {show_size(held.bytes)}.",
        f"Last backup: {timestamp(backup['at']) if backup else 'none'}.",
    ]
    outbox.post(
        state, "DAILY", count(len(problems), "problem") if problems else "all is well", "\n".join(lines)
    )
