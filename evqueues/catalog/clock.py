"""Noticing that the clock has jumped, by comparing it with the time since boot, which never does."""

import time
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from evqueues.catalog.settings import CLOCK, NEWEST_EVENT
from evqueues.units import DAY, MINUTE

SLACK = MINUTE
"""Less than this is no jump. The clocks of two hosts may differ by a part of it."""

_DOWNTIME = 3 * DAY
"""After a reboot, or on another host, a longer gap cannot be told from a jump."""

REMEDY = "set the clock right; if it is, run `evqueues clock --accept`"


def observe(db: Connection) -> float:
    """Note the time, and give the seconds by which the clock has jumped since the last reading."""
    last, reading = _last_reading(db), _read()
    jump = _jump(last, reading)
    if not last or jump or last["boot"] != reading["boot"] or reading["at"] - last["at"] > SLACK:
        since = reading["at"] if jump or not last else last["since"]
        CLOCK.set(db, reading | {"gained": (last["gained"] if last else 0) + jump, "since": since})
    return jump


def gained(db: Connection) -> tuple[float, float]:
    """How far jumps that nobody has accepted have put the clock ahead, and the time of the last one."""
    last = _last_reading(db)
    return _gained(last, _read()), last["since"] if last else time.time()


def cautious_now(db: Connection) -> float:
    """The time as if the clock had never jumped ahead: for what cannot be undone."""
    reading = _read()
    return float(reading["at"]) - _gained(_last_reading(db), reading)


def no_earlier_than_ledger(db: Connection, at: float) -> float:
    """For a time from which a period counts. A clock that is behind must not make mail older than it is."""
    return max(at, float(NEWEST_EVENT.get(db) or 0))


def note_ledger(db: Connection, newest: float) -> None:
    """Note the time of a sealed event. To a new catalog it is also the last that is known of the clock."""
    NEWEST_EVENT.set(db, no_earlier_than_ledger(db, newest))


def accept(db: Connection) -> None:
    """A person has said that the clock is right."""
    reading = _read()
    CLOCK.set(db, reading | {"gained": 0, "since": reading["at"]})
    NEWEST_EVENT.set(db, reading["at"])


def _last_reading(db: Connection) -> dict[str, Any] | None:
    last: dict[str, Any] | None = CLOCK.get(db)
    if last is None and (newest := NEWEST_EVENT.get(db)):
        return {"at": newest, "boot": None, "gained": 0, "since": newest}
    return last


def _read() -> dict[str, Any]:
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return {"at": time.time(), "boot": _boot(), "uptime": uptime}


def _gained(last: dict[str, Any] | None, reading: dict[str, Any]) -> float:
    return max(0.0, float(last["gained"]) + _jump(last, reading)) if last else 0


def _jump(last: dict[str, Any] | None, reading: dict[str, Any]) -> float:
    if not last:
        return 0
    gap: float = reading["at"] - last["at"]
    if reading["boot"] and reading["boot"] == last["boot"]:
        gap -= reading["uptime"] - last["uptime"]
        return gap if abs(gap) > SLACK else 0
    return 0 if -SLACK <= gap <= _DOWNTIME else gap


@cache
def _boot() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
