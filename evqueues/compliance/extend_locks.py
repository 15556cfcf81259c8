"""Extend Locks: keeping S3 Object Lock on each file for as long as its mail is kept or held.

A compliance lock cannot be shortened. So where no end is known, it grows by `lock_for` at a time, and stops growing
when the hold is released or the mail is removed.
"""

import hashlib
from math import inf

from sqlalchemy import Connection, exists, func, select

from evqueues.archive.handle import Archive
from evqueues.archive.texts import text_name
from evqueues.catalog import clock, packs, problems, tables, work
from evqueues.catalog.database import Row, batched
from evqueues.catalog.holds import in_force
from evqueues.catalog.settings import OBJECT_LOCK
from evqueues.catalog.tables import files, items, part_uses, parts, texts
from evqueues.compliance.obstacles import holds_on
from evqueues.compliance.retention import Retention, kept_items
from evqueues.config.settings import Config
from evqueues.jobs.execute import Job
from evqueues.jobs.periodic import is_due
from evqueues.queues import TaskName
from evqueues.storage.text_files import IN_THE_VAULT
from evqueues.units import DAY, HOUR, show_duration
from evqueues.vault.marker import MARKER
from evqueues.vault.stores.encrypted import on_disk
from evqueues.vault.stores.protocol import LockingStore

FILES_IN_A_TURN = 50

_FURTHEST = 11 * 365 * DAY
"""A longer retention is locked in steps of this, so that a mistyped one cannot lock a file for centuries."""

_SOON = 30 * DAY
_TOPIC = "object_lock"


def _stores(archive: Archive) -> list[LockingStore]:
    stores = (on_disk(store) for store in (archive.vault, archive.replica) if store)
    return [store for store in stores if isinstance(store, LockingStore)]


def ask_if_due(archive: Archive, now: float) -> None:
    """Often enough that no lock ends between two rounds, and at once when holds or retention change."""
    if not (stores := _stores(archive)):
        with archive.catalog.read() as db:
            outdated = problems.standing(db, _TOPIC)
        if outdated:
            with archive.catalog.write() as db:
                problems.report(db, _TOPIC, [])
        return
    config, every = archive.config, min(7 * DAY, *(store.lock_for / 4 for store in stores))
    assigned = [
        (server.policy, server.mailbox_policies, server.mailbox_retention, server.groups)
        for server in config.servers.values()
    ]
    with archive.catalog.write() as db:
        if db.scalar(select(exists().where(tables.work.c.message == TaskName.EXTEND_LOCKS))):
            return  # The files that this round has passed need the next.
        holds = [hold.id for hold in in_force(db)]
        rules = (holds, list(map(str, stores)), config.retention, config.policies, assigned, config.smtp)
        # A hold on a person grows with each address that they get.
        addresses = holds and db.scalar(select(func.count()).select_from(tables.person_addresses))
        digest = hashlib.sha256(repr((rules, addresses)).encode()).hexdigest()
        at, last = OBJECT_LOCK.get(db) or (0, None)
        if digest != last or is_due(at, now, min(every, HOUR) if problems.standing(db, _TOPIC) else every):
            work.enqueue(db, TaskName.EXTEND_LOCKS, target="vault")
            OBJECT_LOCK.set(db, (now, digest))


def extend_locks(job: Job) -> None:
    """One turn of a round through the vault. The lock of a condemned pack or an erased text is left to run out."""
    archive, after, after_text = job.archive, job.row.args.get("after", 0), job.row.args.get("after_text", "")
    archive.require_vault()
    query = select(files).where(files.c.id > after, ~packs.is_condemned).order_by(files.c.id)
    rows = archive.catalog.rows(query.limit(FILES_IN_A_TURN))
    typed = select(texts.c.ref).where(IN_THE_VAULT, texts.c.ref > after_text).order_by(texts.c.ref)
    with archive.catalog.read() as db:
        refs = db.scalars(typed.limit(FILES_IN_A_TURN - len(rows))).all()
        now = clock.cautious_now(db)
        needs = {row.name: _need(db, job.config, row, now) for row in rows}
    needs |= dict.fromkeys(map(text_name, refs), (0, inf))
    if not after:
        needs[MARKER] = (0, inf)
    failure = job.row.args.get("failure")
    for name, (known_end, last_end) in needs.items():
        for store in _stores(archive):
            at_least = max(min(known_end, now + _FURTHEST / 2), min(last_end, now + store.lock_for / 2))
            until = max(min(known_end, now + _FURTHEST), min(last_end, now + store.lock_for))
            try:
                if until > now:
                    store.extend_lock(name, until, if_before=until if until == known_end else at_least)
            except FileNotFoundError:
                pass  # The replica locks it when it comes, and `verify` names a file that is lost.
            except ConnectionError:
                raise
            except OSError as error:
                failure = failure or str(error)
                job.fail_when_done(error)
    job.count(files=len(rows) + len(refs))
    more = len(rows) + len(refs) == FILES_IN_A_TURN
    if more:
        job.requeue(
            after=rows[-1].id if rows else after, after_text=refs[-1] if refs else after_text, failure=failure
        )
    if failure or not more:
        remedy = "create the bucket with Object Lock, and let the key get and put retention"
        found = (
            [problems.Problem("Object Lock", f"it cannot be extended: {failure}", remedy)] if failure else []
        )
        with job.write() as db:
            problems.report(db, _TOPIC, [*found, *_clock_problems(db, archive)])


def _clock_problems(db: Connection, archive: Archive) -> list[problems.Problem]:
    """If the clock is right after all, locks end too soon."""
    gained, _ = clock.gained(db)
    if not any(gained > max(store.lock_for / 8, HOUR) for store in _stores(archive)):
        return []
    cause = f"the clock has jumped ahead by {show_duration(gained)}, or evqueues was down for that long"
    return [problems.Problem("the end of locks", f"{cause}, so they end that much sooner", clock.REMEDY)]


def _need(db: Connection, config: Config, file: Row, now: float) -> tuple[float, float]:
    """Until when a file can be locked at once, and until when it is needed at all."""
    if file.segment is not None:
        return 0, inf
    sharing = select(part_uses.c.item_id).join(parts, parts.c.sha256 == part_uses.c.sha256)
    ids = {*packs.live_in(db, file.id), *db.scalars(sharing.where(parts.c.file_id == file.id))}
    retention, ends, held = Retention(db, config), [], False
    for some in batched(list(ids)):
        rows = db.execute(kept_items().where(items.c.id.in_(some))).all()
        ends += [term.ends for term in retention.of(rows).values()]
        held = held or bool(holds_on(db, config, rows))
    # Each expiry rewrites the pack, and with a long lock each of those copies would stay to the end.
    settled = min(ends, default=0) > now + _SOON
    known_end = max((end for end in ends if end < inf), default=0) if settled else 0
    return known_end, inf if held else max(ends, default=0)
