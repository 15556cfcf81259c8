"""How much is stored and how much that saves on the mail servers, now and over time."""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, Integer, cast, func, select

from evqueues.catalog import locks, tallies
from evqueues.catalog.database import Row, insert_new
from evqueues.catalog.locations import RELEASED
from evqueues.catalog.locks import Last
from evqueues.catalog.tables import LocationState, growth, intake
from evqueues.units import DAY, HOUR, MINUTE

_KEPT_FOR = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 3660 * DAY}


@dataclass(frozen=True)
class Sizes:
    mail_bytes: int
    vault_bytes: int
    saved: int


def saved(tallied: Collection[Row]) -> int:
    """By rows of `tallies.locations`: the originals that were released, less the shortcuts that are still there."""
    released = sum(row.bytes for row in tallied if row.reason == RELEASED)
    return int(released - sum(row.bytes for row in tallied if row.state == LocationState.SHORTCUT))


def current(db: Connection) -> Sizes:
    mail, vault = (db.execute(query).one().bytes for query in (tallies.all_items(), tallies.all_files()))
    return Sizes(mail, vault, saved(db.execute(tallies.all_locations()).all()))


def note_stored(db: Connection, items: int) -> None:
    locks.before_commit(db, (Last.INTAKE,), _add_to_intake, items)


def _add_to_intake(db: Connection, *items: int) -> None:
    minute = time.time() // MINUTE * MINUTE
    more = intake.update().where(intake.c.minute == minute).values(items=intake.c["items"] + sum(items))
    while not db.execute(more).rowcount:
        db.execute(insert_new(intake).values(minute=minute, items=0))


def stored(db: Connection, start: int, step: int, steps: int) -> list[int]:
    """The new items in each step."""
    slot = cast(func.floor((intake.c.minute - start) / step), Integer).label("slot")
    query = select(slot, func.sum(intake.c["items"])).where(intake.c.minute >= start).group_by("slot")
    known = dict(db.execute(query).all())
    return [int(known.get(number, 0)) for number in range(steps)]


def note(db: Connection, now: float) -> None:
    sizes = current(db)
    if sizes == _before(db, MINUTE, now):
        return
    db.execute(intake.delete().where(intake.c.minute < now - 31 * DAY))
    for step, kept_for in _KEPT_FOR.items():
        start, these = int(now) // step * step, growth.c.step == step
        # The last of the old ones stays, since it tells how things stood until the next.
        last_old = select(func.max(growth.c.start)).where(these, growth.c.start < now - kept_for)
        surplus = (growth.c.start == start) | (growth.c.start < (db.scalar(last_old) or 0))
        db.execute(growth.delete().where(these, surplus))
        db.execute(growth.insert().values(step=step, start=start, **asdict(sizes)))


def series(db: Connection, start: int, step: int, steps: int) -> list[Sizes]:
    """At the end of each step, of which the last is the present one. Zeros where nothing was noted yet."""
    noted = select(growth).where(growth.c.step == step, growth.c.start >= start)
    known = {row.start: Sizes(row.mail_bytes, row.vault_bytes, row.saved) for row in db.execute(noted)}
    last = _before(db, step, start) or Sizes(0, 0, 0)
    return [*(last := known.get(start + number * step, last) for number in range(steps - 1)), current(db)]


def _before(db: Connection, step: int, moment: float) -> Sizes | None:
    query = select(*growth.c["mail_bytes", "vault_bytes", "saved"]).order_by(growth.c.start.desc()).limit(1)
    row = db.execute(query.where(growth.c.step == step, growth.c.start < moment)).first()
    return Sizes(*row) if row else None


def first_noted(db: Connection) -> int | None:
    """The start of the first day of which anything is known."""
    first: int | None = db.scalar(select(func.min(growth.c.start)).where(growth.c.step == DAY))
    return first
