"""One turn of an index worker: brings items' entries up to date, until its time is over."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from sqlalchemy import Connection, select

from evqueues.catalog.arrays import one_of
from evqueues.catalog.database import Row, batched
from evqueues.catalog.index_queue import Reread, ask_for_ocr, touch
from evqueues.catalog.locks import INDEXING
from evqueues.catalog.tables import items, unindexed
from evqueues.jobs.execute import Job
from evqueues.search import generations
from evqueues.search.backends.protocol import Entry, IndexWriter
from evqueues.search.documents import describe, in_reading_order, read_stored
from evqueues.search.entries import Described, Parsed, entry_for
from evqueues.search.file_reader import FileReader
from evqueues.search.parsers import Parsers
from evqueues.search.poison import CAUSE, PARKED, CrashMarker, is_parked

TURN_SECONDS = 10.0
TURN_ITEMS = 50_000


@contextmanager
def taking_turn(
    job: Job, names: Sequence[str], marker_name: str = "in-hand", *, idle_cores: Callable[[], int] = lambda: 0
) -> Iterator["Turn"]:
    """A turn with a writer for each of these generations. Idle cores may parse for it."""
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(closing(generations.index(job.config, name).writer())) for name in names
        }
        marker = stack.enter_context(closing(CrashMarker(generations.index_dir(job.config) / marker_name)))
        if culprit := marker.culprit():
            with job.write(INDEXING) as db:
                note_problems(db, {culprit: PARKED})
            marker.clear()
        files = stack.enter_context(closing(FileReader(job.config)))
        beside = stack.enter_context(closing(Parsers(idle_cores, partial(read_stored, job.archive))))
        yield Turn(job, files, marker, writers, beside)


class Turn:
    def __init__(
        self,
        job: Job,
        files: FileReader,
        marker: CrashMarker,
        writers: Mapping[str, IndexWriter],
        parsers: Parsers,
    ) -> None:
        self.job = job
        self.archive = job.archive
        self.files = files
        self.writers = writers
        self.unfinished: list[str] = []
        self._marker = marker
        self._parsers = parsers
        self._deadline = time.monotonic() + TURN_SECONDS
        self._problems: dict[str, str] = {}
        self._reread: set[str] = set()
        """The items to read whatever their stamp, until that is done."""
        self._retries = self._needs_ocr = False
        self._written: dict[tuple[IndexWriter, str], int] = {}
        self._never_current: set[str] = set()
        """The items that every look at the index would write again: those that are gone, or cannot be read."""

    def is_over(self) -> bool:
        return bool(self._problems) and (
            time.monotonic() > self._deadline or len(self._problems) > TURN_ITEMS
        )

    def take(self, queued: Sequence[Row]) -> None:
        self._reread.update(row.item_id for row in queued if row.reread)
        if any(row.reread == Reread.RETRY for row in queued):
            self._retries = True
            for store in self.files.texts.stores:
                store.forget_failures()
        self.index([row.item_id for row in queued], list(self.writers.values()))

    def index(self, item_ids: Sequence[str], writers: Sequence[IndexWriter]) -> None:
        """Bring the items' entries up to date, reading only those whose stamp differs."""
        for writer in writers:
            writer.begin()
        with self.archive.catalog.read() as db:
            described = describe(db, item_ids)
            every = [item_id for one in described for item_id in one.ids]
            gone = sorted(set(item_ids) - set(every))
            gone_at = times_received(db, gone)
            firsts = one_of(unindexed.c.item_id, [one.ids[0] for one in described])
            parked = set(db.scalars(select(unindexed.c.item_id).where(firsts, is_parked)))
        stale, had = {}, {writer: writer.stamps([*every, *gone]) for writer in writers}
        for writer in writers:
            stale[writer] = {
                one.ids[0]
                for one in described
                if (stamp := self._written.get((writer, one.ids[0]), had[writer].get(one.ids[0]))) is None
                or stamp != one.stamp
                or not self._reread.isdisjoint(one.ids)
            }
            writer.delete(gone)
            writer.retire(gone_at)
        self._problems |= dict.fromkeys(gone, "")
        self._never_current.update(gone)
        wanted = set().union(*stale.values())
        unread = in_reading_order(self.archive, [one for one in described if one.ids[0] in wanted])
        for one, parsed in self._parsers.each(unread, lambda one: one.ids[0] in parked or self.is_over()):
            if not parsed and self.is_over():
                self.unfinished += one.ids
                continue
            entry = self._note(one, parsed or self._parse(one, one.ids[0] in parked))
            for writer in writers:
                if entry.ids[0] in stale[writer]:
                    # Each deletion is a query on every segment, so new mail goes without.
                    if any(one in had[writer] or (writer, one) in self._written for one in entry.ids):
                        writer.delete(entry.ids)
                    if one.later_rows:
                        writer.retire({row.id: row.received for row in one.later_rows})
                    writer.add(entry)
                    self._written[writer, entry.ids[0]] = entry.stamp

    def commit(self) -> None:
        """Once the index has an entry, its item is not read again. So all else that is known of it is saved first."""
        self.files.texts.store.save()
        self._needs_ocr = bool(self.files.texts.store.any_waits() and self.files.languages)
        with self.job.write(INDEXING) as db:
            note_problems(db, self._problems)
        for writer in self.writers.values():
            writer.commit()
        if (
            doubtful := {one for writer in self.writers.values() for one in writer.replaced}
            - self._never_current
        ):
            with self.archive.catalog.write() as db:  # Even if the job has gone to another worker.
                touch(db, doubtful)

    def finish(self, db: Connection) -> None:
        """In the transaction that takes the turn's rows off the queue."""
        touch(db, set(self.unfinished) - self._reread)
        touch(db, self._reread.intersection(self.unfinished), Reread.OCR)
        if self._needs_ocr:
            ask_for_ocr(db, urgent=self._retries)
        generations.note_versions(db, {name: writer.version for name, writer in self.writers.items()})
        self.job.count(indexed=len(self._problems), incomplete=sum(map(bool, self._problems.values())))

    def _parse(self, one: Described, parked: bool) -> Parsed:
        self._marker.mark(one.ids[0])
        try:
            parsed = entry_for(
                partial(read_stored, self.archive), self.files.gatherer, one, CAUSE if parked else ""
            )
        except Exception:
            self._marker.clear()
            raise
        self._marker.clear()
        self.files.note_uses(one.ids[0])
        return parsed

    def _note(self, one: Described, parsed: Parsed) -> Entry:
        entry, problems = parsed
        self._reread.difference_update(one.ids)
        self._problems |= dict.fromkeys(one.ids, "") | {one.ids[0]: "\n".join(problems)}
        if not entry.stamp:
            self._never_current.update(one.ids)
        return entry


def times_received(db: Connection, item_ids: Sequence[str]) -> dict[str, int]:
    known = select(items.c.id, items.c.received)
    return {
        row.id: row.received
        for some in batched(item_ids)
        for row in db.execute(known.where(items.c.id.in_(some)))
    }


def note_problems(db: Connection, problems: Mapping[str, str]) -> None:
    for some in batched(list(problems)):
        db.execute(unindexed.delete().where(one_of(unindexed.c.item_id, some)))
        known = db.scalars(select(items.c.id).where(items.c.id.in_([one for one in some if problems[one]])))
        if rows := [{"item_id": one, "reason": problems[one]} for one in known]:
            db.execute(unindexed.insert(), rows)
