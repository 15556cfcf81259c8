"""Index Items: one turn of the index worker.

The index is committed before its queue is shortened, so a crash in between only repeats some work.
"""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from sqlalchemy import exists, func, select

from evqueues.archive.archiving_days import note_archiving_days
from evqueues.archive.handle import Archive
from evqueues.catalog.database import Row, batched
from evqueues.catalog.index_queue import dequeue
from evqueues.catalog.locks import INDEXING
from evqueues.catalog.settings import INDEX_REBUILD, INDEX_SUSPECT
from evqueues.catalog.tables import index_queue, items, work
from evqueues.jobs.execute import Defer, Job
from evqueues.jobs.reasons import WaitReason
from evqueues.queues import TaskName
from evqueues.search import generations, shares
from evqueues.search.backends.protocol import IndexUnavailable
from evqueues.search.file_reader import reread_waiting
from evqueues.search.file_texts import FileTexts
from evqueues.search.generations import IndexState
from evqueues.search.outage import is_standing, note_answer
from evqueues.search.parsers import cores
from evqueues.search.turn import TURN_ITEMS, Turn, note_problems, taking_turn, times_received
from evqueues.vault.marker import require_marker

_BATCH = 1000
_LINGER = 1.0
_BRING_MAIL = (TaskName.STORE_ITEM, TaskName.PROCESS_MAILBOX, TaskName.JOURNAL_PROCESS_MAILBOX)


def index_items(job: Job) -> None:
    """Take all that waits, or as much as fits in a turn, and then go on with a rebuild. For a cluster, share it out."""
    # A vault that is not mounted must not get every item listed as unreadable.
    require_marker(job.archive.vault, job.archive.marker)
    if job.row.key is None:
        shares.take_share(job)
        return
    # Every new item passes through the index's queue. A turn or a share notes them too, but only if it gets that far.
    with job.catalog.read() as db:
        by_shares = generations.load(db).is_shared() and not is_standing(db)
    if not by_shares:
        note_archiving_days(job.archive)
    with generations.writing(job.config):
        state = _repaired_state(job)
        searched = state.live
        try:
            state = _share_out(job) if state.is_shared() else _take_turn(job, state)
        except IndexUnavailable:
            before = state.names()
            state = _repaired_state(job, thorough=True)
            if state.names() == before:
                raise
            job.requeue()
        if searched and state.live != searched and state.is_shared():
            raise Defer(WaitReason.OLD_SEARCHES, generations.GRACE)
        generations.discard_others(job.config, state)


def drop_from_index(archive: Archive, item_ids: Sequence[str]) -> None:
    """Take items out of every search at once. An index that cannot be used now learns of it from the queue.

    Call it after they are removed in the catalog, or a rebuild brings them back. Reports of the same journaled
    message that stay must be touched. The words stay in the index's files until Purge Index.
    """
    versions = {}
    with generations.writing(archive.config):
        with archive.catalog.read() as db:
            state, received = generations.load(db), times_received(db, item_ids)
        for name in state.names():
            with suppress(IndexUnavailable):
                if state.is_whole(archive.config, name):
                    with closing(generations.index(archive.config, name).writer()) as writer:
                        for some in batched(item_ids):
                            writer.delete(some)
                        writer.retire(received)
                        writer.commit()
                        versions[name] = writer.version
        with archive.catalog.write() as db:
            note_problems(db, dict.fromkeys(item_ids, ""))
            generations.note_versions(db, versions)


def _repaired_state(job: Job, *, thorough: bool = False) -> IndexState:
    with job.catalog.read() as db:
        state, before = generations.load(db), generations.load(db)
        asked = {one for one in (INDEX_REBUILD, INDEX_SUSPECT) if one.get(db)}
    generations.repair(
        job.archive, state, rebuild=INDEX_REBUILD in asked, thorough=thorough or INDEX_SUSPECT in asked
    )
    if state != before:
        with job.write(INDEXING) as db:
            generations.save(db, state)
            for one in asked:
                one.set(db, None)
    return state


def _share_out(job: Job) -> IndexState:
    """The shares do the work. This ends a build once they have."""
    with job.write(INDEXING) as db:
        state = generations.load(db)
        if built := bool(state.building) and shares.is_built(db, state):
            state.live, state.building = state.building, None
            generations.save(db, state)
        shares.hand_out(db)
        note_answer(db)
    if built:
        with closing(FileTexts(job.config)) as texts:
            texts.store.prune(partial(_not_removed, job.archive))
    return state


def _take_turn(job: Job, state: IndexState) -> IndexState:
    taken = 0
    with taking_turn(job, state.names(), idle_cores=partial(_idle_cores, job)) as turn:
        if turn.files.texts.store.is_empty():
            with job.write(INDEXING) as db:
                reread_waiting(db)
        if not state.live:  # Nothing can be searched until it is built, so a long queue must not hold it up.
            _build(turn, state)
        while not turn.is_over() and (
            rows := _waiting(job, taken, linger=bool(taken and not state.building))
        ):
            turn.take(rows)
            taken = rows[-1].id
        if state.live and state.building and not turn.is_over():
            _build(turn, state)
        turn.commit()
    note_archiving_days(job.archive)
    with job.write(INDEXING) as db:
        dequeue(db, index_queue.c.id <= taken)
        generations.save(db, state)
        turn.finish(db)
        note_answer(db)
        if state.building or db.scalar(select(exists().select_from(index_queue))):
            job.requeue()
    return state


def _idle_cores(job: Job) -> int:
    """As if each running job, this one too, had a core of this host to itself."""
    return cores() - int(job.catalog.scalar(select(func.count()).where(work.c.lease_until.is_not(None))))


def _waiting(job: Job, after: int, *, linger: bool) -> Sequence[Row]:
    """The queue's next rows. Each commit costs a segment and later its merge, so it waits for mail that is near."""
    following = select(index_queue).where(index_queue.c.id > after).order_by(index_queue.c.id).limit(_BATCH)
    coming = exists().where(work.c.message.in_(_BRING_MAIL), work.c.sent_at.is_not(None))
    others_run = exists().where(work.c.lease_until > time.time(), work.c.id != job.row.id)
    patience = time.monotonic() + _LINGER
    while True:
        with job.catalog.read() as db:
            rows = db.execute(following).all()
            if (
                rows
                or not linger
                or time.monotonic() > patience
                or not db.scalar(select(coming & others_run))
            ):
                return rows
        time.sleep(0.025)


def _build(turn: Turn, state: IndexState) -> None:
    """Walk on through the catalog. Behind the cursor, changes reach the new index through the queue."""
    order = (items.c.file_id, items.c.id)
    ahead = select(*order).where(generations.ahead_of(state.cursor)).order_by(*order)
    found = turn.archive.catalog.rows(ahead.limit(TURN_ITEMS))
    for rows in batched(found, _BATCH):
        turn.index([row.id for row in rows], [turn.writers[str(state.building)]])
        if turn.unfinished:
            turn.unfinished.clear()  # The next turn takes this batch again, and passes over what is done.
            return
        state.cursor = (rows[-1].file_id, rows[-1].id)
    if len(found) < TURN_ITEMS:
        turn.files.texts.store.prune(partial(_not_removed, turn.archive))
        state.live, state.building = state.building, None


def _not_removed(archive: Archive, item_ids: Sequence[str]) -> list[str]:
    query = select(items.c.id).where(items.c.id.in_(item_ids), items.c.removed_at.is_(None))
    return [row.id for row in archive.catalog.rows(query)]
