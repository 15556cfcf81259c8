"""Compact Vault: condemn packs, write what lives in them into a successor, and have them dropped."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, select

from evqueues.archive.handle import Archive
from evqueues.archive.register_pack import enter_pack, envelope_digest
from evqueues.catalog import packs
from evqueues.catalog.database import Row
from evqueues.catalog.packs import CLAIM_LASTS, is_needed
from evqueues.catalog.settings import MERGE_BEFORE
from evqueues.catalog.tables import copies, files, items, part_claims, parts
from evqueues.jobs.execute import Defer, Job
from evqueues.jobs.reasons import WaitReason
from evqueues.model import VaultError
from evqueues.storage.backup.mark_secured import ask_for_backup_check, promote
from evqueues.storage.dedup import referable
from evqueues.storage.drop_packs import backup_runs, clear_spool, delete_dropped, drop_condemned
from evqueues.storage.hidden_spool import delete_hidden
from evqueues.units import DAY, MB
from evqueues.vault.pack import Contents, Record, encode_parts
from evqueues.vault.paths import new_batch, pack_name

SMALL_BYTES, SMALL_ITEMS = MB, 1000
"""A pack below both is merged with others."""

TURN_BYTES, TURN_ITEMS, TURN_PACKS = 32 * MB, 4000, 500
"""What one turn takes in, and so one successor at most."""

JOINED_SPAN, JOINED_ITEMS = 7 * DAY, 250
"""Packs are joined while their mail was received within this time, or is no more than this.

Each day on which some of a pack's mail expires rewrites all of it, so a large pack of many dates costs without end.
"""


def ask_to_compact(db: Connection, merge_before: float | None = None) -> None:
    """With a time, the small packs that were sealed before it are merged as well."""
    if merge_before:
        MERGE_BEFORE.set(db, merge_before)
    packs.ask_for_compaction(db)


def compact_vault(job: Job) -> None:
    archive = job.archive
    with job.catalog.read() as db:
        if backup_runs(db, job.config):
            raise Defer(WaitReason.BACKUP_MODE)
    archive.require_vault(thorough=True)
    clear_spool(archive)
    with job.write() as db:
        db.execute(part_claims.delete().where(part_claims.c.at < time.time() - CLAIM_LASTS))
        packs.condemn(db, _holds_waste())
        promote(db, job.config)
    damage: list[VaultError] = []
    if _rewrite_some(job, damage) | drop_condemned(job, damage):
        job.requeue()
    if delete_dropped(job):
        job.requeue()
    if job.next_args is None and delete_hidden(archive):
        job.requeue()
    if archive.replica and job.catalog.scalar(select(exists().where(~files.c.replicated))):
        with job.write() as db:
            ask_for_backup_check(db)
    if damage and job.next_args is None:
        raise VaultError(f"{damage[0]}; compaction leaves that pack alone until it is put back from a backup")


def _holds_waste() -> ColumnElement[bool]:
    removed = items.c.removed_at > 0
    empty = (~exists().where(table.c.file_id == files.c.id) for table in (items, copies, parts))
    return and_(*empty) | files.c.id.in_(
        select(items.c.file_id)
        .where(removed)
        .union(
            select(copies.c.file_id).join_from(copies, items).where(removed),
            select(parts.c.file_id).where(~is_needed()),
        )
    )


def _rewrite_some(job: Job, damage: list[VaultError]) -> bool:
    """Write a turn's successors. False if no pack needs one."""
    with job.catalog.read() as db:
        waiting = db.execute(_weighed(packs.is_condemned, files.c.successor.is_(None))).all()
        merge_before = MERGE_BEFORE.get(db)
    groups = _fill(job.archive, _joinable(waiting), damage, at_least=1)
    if not groups and merge_before:
        old = files.alias()
        small = (files.c.size < SMALL_BYTES) & (files.c.sealed_at < merge_before)
        settled = ~packs.is_condemned & ~exists().where(
            old.c.condemned_at > 0, old.c.successor == files.c.name
        )
        few = (
            select(func.count()).where(items.c.file_id == files.c.id).correlate(files).scalar_subquery()
            < SMALL_ITEMS
        )
        found = job.catalog.rows(_weighed(small, few, packs.is_safe_to_merge(job.config), settled))
        groups = _fill(job.archive, _joinable(found), damage, at_least=2)
        with job.write() as db:
            if groups:
                packs.condemn(db, files.c.id.in_([row.id for group in groups for row in group]))
            else:
                MERGE_BEFORE.set(db, None)
    for group in groups:
        _rewrite(job.archive, group)
        job.count(packs_rewritten=len(group))
    return bool(groups)


def _weighed(*which: ColumnElement[bool]) -> Select[Any]:
    """Packs with the number of the live items that are read from them, and the first and last of their dates."""
    dates = (
        func.coalesce(end(items.c.received), 0).label(name)
        for end, name in ((func.min, "first"), (func.max, "last"))
    )
    query = select(files.c.id, files.c.name, files.c.size, func.count(items.c.id).label("weight"), *dates)
    theirs = files.outerjoin(items, (items.c.file_id == files.c.id) & packs.is_live)
    return query.select_from(theirs).where(packs.is_pack, *which).group_by(files.c.id)


def _joinable(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """The packs in groups, each of which may become one."""
    group: list[Row] = []
    size = weight = first = last = 0
    for row in sorted(rows, key=lambda row: (row.last - row.first > JOINED_SPAN, row.first, row.id)):
        size, weight, first, last = (
            size + row.size,
            weight + row.weight,
            min(first, row.first),
            max(last, row.last),
        )
        is_full = size > TURN_BYTES or weight > TURN_ITEMS or len(group) == TURN_PACKS
        if not group or is_full or (weight > JOINED_ITEMS and last - first > JOINED_SPAN):
            if group:
                yield group
            group, size, weight, first, last = [], row.size, row.weight, row.first, row.last
        group.append(row)
    if group:
        yield group


def _fill(
    archive: Archive, groups: Iterable[list[Row]], damage: list[VaultError], at_least: int
) -> list[list[Row]]:
    """As many groups as fit in a turn, of the packs in which something lives and all of it can be read."""
    filled: list[list[Row]] = []
    taken: list[Row] = []
    for group in (group for group in groups if len(group) >= at_least):
        rows = [*taken, *group]
        size, weight = sum(row.size for row in rows), sum(row.weight for row in rows)
        if taken and (size > TURN_BYTES or weight > TURN_ITEMS or len(rows) > TURN_PACKS):
            break
        sound = [row for row in sorted(group, key=lambda row: row.id) if _is_to_be_kept(archive, row, damage)]
        if len(sound) >= at_least:
            filled.append(sound)
            taken += sound
    return filled


def _is_to_be_kept(archive: Archive, row: Row, damage: list[VaultError]) -> bool:
    with archive.catalog.read() as db:
        live, needed = packs.live_in(db, row.id), packs.needed_in(db, row.id)
    if not (live or needed):
        return False
    try:
        pack = archive.pack(row.name)
        pack.check(live)
        for digest in needed:
            pack.part(digest)
    except VaultError as error:
        damage.append(error)
        return False
    return True


def _rewrite(archive: Archive, group: Sequence[Row]) -> None:
    contents = Contents(replaces=[row.name for row in group])
    name = pack_name(new_batch())
    archive.vault.create(name, encode_parts(contents, _what_lives(archive, group, contents)))
    enter_pack(archive.catalog, archive.vault, name)


def _what_lives(archive: Archive, group: Sequence[Row], contents: Contents) -> Iterator[tuple[str, bytes]]:
    """The parts to keep. Their records and recipes go into `contents`."""
    records: dict[tuple[str, str, str], tuple[bool, Record]] = {}
    for row in group:
        pack = archive.pack(row.name)
        with archive.catalog.read() as db:
            held = packs.held_in(row.id).add_columns(items.c.file_id).where(packs.is_live)
            homes = {item.id: item.file_id for item in db.execute(held)}
            needed = packs.needed_in(db, row.id)
        for record in (record for record in pack.records if record.id in homes):
            delivery = (record.id, record.form, envelope_digest(record.envelope))
            at_home = homes[record.id] == row.id
            if delivery not in records or at_home:
                records[delivery] = (at_home, record)
            if record.sha256 in pack.recipes:
                contents.recipes[record.sha256] = pack.recipes[record.sha256]
            for step in pack.recipe(record):
                if not step.get("shared"):
                    yield step["part"], pack.part(step["part"])
        elsewhere = referable(archive, needed)
        for digest in needed:
            if digest not in elsewhere:
                contents.shared.add(digest)
                yield digest, pack.part(digest)
    # Of an item's records the first counts, so that is the one that it has been read by.
    contents.records = [record for _, record in sorted(records.values(), key=lambda one: not one[0])]
