"""Packs that a store has and the catalog has not entered.

The catalog forgets a dropped pack a week after deleting it. If an older backup brings it back, the ledger is asked.
"""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Connection, func, select

from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Catalog, batched, insert_new
from evqueues.catalog.events import PackDropped
from evqueues.catalog.settings import FORGOTTEN_DROPS
from evqueues.catalog.tables import dropped, files
from evqueues.model import VaultError
from evqueues.units import DAY
from evqueues.vault.paths import numbers_in
from evqueues.vault.segment import read_segment
from evqueues.vault.stores.protocol import FileStore, is_no_damage

_REMEMBERED = 7 * DAY
"""An export tells by these rows which packs hold older mail than they seem to."""


class Strangers(NamedTuple):
    dropped: list[str]
    unknown: list[str]


def strangers_among(catalog: Catalog, vault: FileStore, names: Sequence[str]) -> Strangers:
    strangers = [name for name in _not_in(catalog, files.c.name, names) if name.endswith(".pack")]
    unknown = set(_not_in(catalog, dropped.c.name, strangers))
    with catalog.read() as db:
        forgotten = FORGOTTEN_DROPS.get(db) or ""
    if old := {name for name in unknown if name <= forgotten}:
        unknown -= _recall(catalog, vault, old)
    return Strangers([name for name in strangers if name not in unknown], sorted(unknown))


def _not_in(catalog: Catalog, column: Column[str], names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for some in batched(names):
        with catalog.read() as db:
            known = set(db.scalars(select(column).where(one_of(column, some))))
        found += (name for name in some if name not in known)
    return found


def _recall(catalog: Catalog, vault: FileStore, names: set[str]) -> set[str]:
    """Enter again those that the ledger names as dropped. One that only a damaged segment names is kept."""
    rows = {}
    for file in catalog.rows(select(files.c.id, files.c.name).where(files.c.segment > 0)):
        for number in numbers_in(file.name):
            try:
                events = read_segment(vault, number).events
            except VaultError as error:
                if is_no_damage(error):
                    raise
                continue
            for event in events:
                if event["kind"] == PackDropped.kind and (name := event["data"]["name"]) in names:
                    known = {"successor": event["data"].get("successor"), "segment_id": file.id}
                    rows[name] = {"name": name, "at": event["at"], "deleted": True, **known}
    if rows:
        with catalog.write() as db:
            db.execute(insert_new(dropped), list(rows.values()))
    return set(rows)


def forget_drops(db: Connection, still_there: Iterable[str]) -> None:
    old = dropped.c.deleted & (dropped.c.at < time.time() - _REMEMBERED)
    old &= ~one_of(dropped.c.name, still_there)
    if greatest := db.scalar(select(func.max(dropped.c.name)).where(old)):
        FORGOTTEN_DROPS.set(db, max(greatest, FORGOTTEN_DROPS.get(db) or ""))
        db.execute(dropped.delete().where(old))
