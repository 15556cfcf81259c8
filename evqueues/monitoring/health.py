"""The one judgement of health. `status`, its check, the console, the metrics and the alerts all show this."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from evqueues.catalog.settings import ALERTS
from evqueues.config.settings import Config
from evqueues.formatting import timestamp
from evqueues.model import CATALOG_LOCKED
from evqueues.monitoring import locks, troubles
from evqueues.monitoring.blockers import Blocker, backup_remedy, blockers
from evqueues.monitoring.disks import disk_problems, disks
from evqueues.monitoring.logins import Refusal, refusing_servers
from evqueues.monitoring.model import AlertsStatus, Health, Kind, Problem
from evqueues.monitoring.problem import problem, severity_of
from evqueues.monitoring.readings import (
    BROKER,
    CATALOG,
    Readings,
    pace,
    read_broker,
    read_catalog,
    reading_catalog,
)
from evqueues.monitoring.roles import is_unattended, role_problems, roles
from evqueues.units import show_duration


class Figure(NamedTuple):
    """Seconds that are held against the limit of the same name in `[health]`."""

    kind: Kind
    value: float
    words: str
    remedy: str
    subject: str = ""


@dataclass
class Examination:
    health: Health
    readings: Readings
    blockers: list[Blocker] = field(default_factory=list)
    """Those that may be part of a problem."""
    refusing: dict[str, Refusal] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)


def examine(config: Config) -> Examination:
    """It only reads, and a catalog or a Redis that does not answer is one more problem."""
    unattended, readings, measured = is_unattended(config), read_broker(config), disks(config)
    health = Health(
        verdict="ok",
        problems=list(disk_problems(config, measured)),
        roles=roles(config, readings.processes, unattended=unattended),
        disks=measured,
        alerts=AlertsStatus(configured=bool(config.alerts), last_sent=None),
    )
    found, problems = Examination(health, readings), health["problems"]
    with readings.asking(CATALOG), reading_catalog(config) as db:
        _examine_catalog(db, config, found, unattended)
    if cause := readings.silent.get(CATALOG):
        problems.append(unusable_catalog(cause))
    if unattended:
        problems += _of_processes(config, readings)
    found.figures = list(_figures(config, readings, unattended))
    for one in found.figures:
        if severity := severity_of(one.value, getattr(config.health, one.kind)):
            problems.append(problem(one.kind, severity, one.words, one.remedy, subject=one.subject))
    # Causes come before their effects in `Kind`.
    problems.sort(key=lambda one: (one["severity"] != "critical", list(Kind).index(one["kind"]), one["key"]))
    health["verdict"] = problems[0]["severity"] if problems else "ok"
    return found


def unusable_catalog(cause: str) -> Problem:
    remedy = "start its database, or make room on its disk; nothing is archived until then"
    return problem(Kind.CATALOG, "critical", "the catalog cannot be used", remedy, details=[cause])


def locked_catalog(readings: Readings) -> Problem:
    """A process that freezes within a write keeps SQLite's lock, so the alert about it cannot be noted there."""
    silent = ", ".join(one.name for one in readings.processes or () if one.is_silent)
    restart = f"restart what is silent ({silent}), or " if silent else ""
    return unusable_catalog("") | {
        "remedy": f"{CATALOG_LOCKED}; {restart}end the program that is writing to it"
    }


def _examine_catalog(db: Connection, config: Config, found: Examination, unattended: bool) -> None:
    found.refusing = refusing_servers(db, config)
    found.blockers = blockers(db, config, found.refusing, found.health["disks"])
    read_catalog(db, config, found.readings)
    found.health["problems"] += [
        *troubles.of_servers(db, config, found.refusing),
        *troubles.of_blockers(config, found.blockers),
        *(troubles.of_schedules(db, config) if unattended else ()),
        *troubles.of_restores(db),
        *troubles.of_vault(db, config),
        *troubles.of_alerts(db, config),
    ]
    if state := ALERTS.get(db):
        found.health["alerts"]["last_sent"] = timestamp(state["sent_at"])


def _of_processes(config: Config, readings: Readings) -> Iterator[Problem]:
    if not (config.broker_url or locks.up_is_running(config)):
        summary = "`evqueues up` is not running, so nothing is scheduled, polled or retried"
        yield problem(
            Kind.STOPPED, "critical", summary, "start it; to work by `run-now` alone, remove the schedule"
        )
    elif readings.processes is None:
        remedy = "start Redis; the work waits in the catalog until then"
        yield problem(
            Kind.BROKER, "critical", "Redis does not answer", remedy, details=[readings.silent[BROKER]]
        )
    else:
        yield from role_problems(config, readings.processes)


def _figures(config: Config, readings: Readings, unattended: bool) -> Iterator[Figure]:
    """Where nothing runs by itself, only a backup can be late."""
    for kind, its_pace in ((Kind.QUEUE_AGE, "prompt"), (Kind.BULK_AGE, "bulk")) if unattended else ():
        if ages := [(q.oldest_age, name) for name, q in readings.queues.items() if pace(name) == its_pace]:
            age, name = max(ages)
            remedy = "start or add workers of the role that `evqueues topology` names"
            yield Figure(kind, age, f"a message has waited {show_duration(age)} on {name}", remedy)
    if not (now := readings.progress):
        return
    words = f"mail has waited {show_duration(now.unsecured_age)} for a backup"
    yield Figure(Kind.UNSECURED_AGE, now.unsecured_age, words, backup_remedy(config))
    if not unattended:
        return
    ticked = "never ticked" if math.isinf(now.clock_age) else f"not ticked for {show_duration(now.clock_age)}"
    remedy = "see that beat and the clock worker run, and the clock worker's log"
    yield Figure(Kind.CLOCK_AGE, now.clock_age, f"the clock has {ticked}", remedy)
    for server, lag in now.journal_lag.items():
        words = f"the journal of {server} is {show_duration(lag)} behind"
        yield Figure(Kind.JOURNAL_LAG, lag, words, "mend what fails, or add journal workers", server)
    words = f"the index is {show_duration(now.index_lag)} behind"
    yield Figure(Kind.INDEX_LAG, now.index_lag, words, "see the index worker's log")
