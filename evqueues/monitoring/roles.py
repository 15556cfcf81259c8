"""The processes that the config calls for, held against those that are heard."""

import time
from collections.abc import Iterator, Sequence

from evqueues import queues
from evqueues.broker.heartbeats import Process
from evqueues.config.settings import Config
from evqueues.monitoring import locks
from evqueues.monitoring.model import Kind, Problem, ProcessStatus, RoleStatus, Severity
from evqueues.monitoring.problem import problem
from evqueues.queues import Role
from evqueues.units import show_duration

_NAMED = 5


def is_unattended(config: Config) -> bool:
    """Whether work should go on by itself.

    `init` writes a schedule for everybody, so one counts only where `up` has ever run.
    """
    if config.broker_url or config.smtp or config.imap_access or locks.up_is_running(config):
        return True
    timed = any(server.schedule or server.journal_mailboxes for server in config.servers.values())
    return timed and locks.up_has_run(config)


def _needed(config: Config) -> dict[str, set[str]]:
    """What each role must serve."""
    journaled = [name for name, server in config.servers.items() if server.journal_mailboxes]
    workers = {
        role.value: set(queues.names(journaled if role is Role.JOURNAL else config.servers, role))
        for role in Role
    }
    others = [
        name for name, on in (("beat", True), ("smtp", config.smtp), ("imapd", config.imap_access)) if on
    ]
    return {name: wanted for name, wanted in workers.items() if wanted} | {name: {name} for name in others}


def _theirs(wanted: set[str], heard: Sequence[Process]) -> tuple[list[Process], set[str]]:
    """A role's processes, and what none that lives serves."""
    theirs = [one for one in heard if one.serves & wanted]
    return theirs, wanted.difference(*(one.serves for one in theirs if not one.is_silent))


def roles(config: Config, heard: Sequence[Process] | None, *, unattended: bool) -> list[RoleStatus]:
    """`heard` is None while Redis does not answer."""
    found = []
    for name, wanted in _needed(config).items():
        theirs, unserved = _theirs(wanted, heard or ())
        listed = [
            ProcessStatus(name=p.name, silent=p.is_silent, heard_seconds_ago=int(p.age)) for p in theirs
        ]
        role = RoleStatus(name=name, state="running", processes=listed)
        if unserved and not unattended:
            role["state"] = "idle"
        elif heard is None:
            role["state"] = "unknown" if config.broker_url or locks.up_is_running(config) else "missing"
        elif any(one.is_silent for one in theirs):
            role["state"] = "silent"
        elif unserved:
            role["state"] = "missing"
        found.append(role)
    return found


def role_problems(config: Config, heard: Sequence[Process]) -> Iterator[Problem]:
    for name, wanted in _needed(config).items():
        theirs, unserved = _theirs(wanted, heard)
        is_worker = name in set(Role)
        what, command = (f"{name} worker", f"worker {name}") if is_worker else (f"{name} process", name)
        severity: Severity = "critical" if unserved else "warning"
        if silent := [one for one in theirs if one.is_silent]:
            age = min(one.age for one in silent)
            summary = f"the {what} {silent[0].name} has been silent for {show_duration(age)}"
            remedy = "it is frozen, dead or cut off from Redis; see its log, and restart it"
            yield problem(Kind.PROCESS, severity, summary, remedy, subject=name, since=time.time() - age)
        elif unserved:
            some = ", ".join(sorted(unserved)[:_NAMED])
            summary = f"no {what} runs" if unserved == wanted else f"no {what} takes from {some}"
            remedy = f"start `evqueues {command}`, or its service or container; its log tells why it ended"
            yield problem(Kind.PROCESS, severity, summary, remedy, subject=name)
