"""Recognize Text: one turn of OCR. It never writes to the index, but keeps the text and has the items read again."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial

from evqueues.catalog.index_queue import Reread, touch
from evqueues.jobs.execute import Job
from evqueues.mime.extract.content import Gatherer, Risky
from evqueues.mime.extract.ocr import Recognized, installed_languages, recognize
from evqueues.mime.extract.readers.reading import UNKNOWN_PICTURE, Reading
from evqueues.mime.extract.sandbox import Page, Unreadable
from evqueues.model import EvqueuesError
from evqueues.search.documents import describe, read_stored
from evqueues.search.entries import entry_for
from evqueues.search.file_reader import FileReader, reread_waiting
from evqueues.search.file_texts import file_key
from evqueues.vault.marker import require_marker

TURN_SECONDS = 15.0
MAX_PAGES = 1000
"""Of one picture file, such as a fax."""


def recognize_text(job: Job) -> None:
    require_marker(job.archive.vault, job.archive.marker)
    with closing(FileReader(job.config)) as reader:
        if not (languages := reader.languages):
            return
        if missing := set(languages.split("+")) - set(installed_languages()):
            raise EvqueuesError(f"Tesseract lacks {', '.join(sorted(missing))}, which [ocr] languages names")
        store = reader.texts.store
        with closing(_Turn(job, reader)) as turn:
            item_id: str | None = ""
            while not turn.is_over() and (item_id := store.next_for_ocr(languages, item_id or "")):
                turn.take(item_id)
            turn.keep_results(running=0)
        # An item that is removed, or lost from the vault, must not be tried for ever.
        store.end_wait(turn.taken, languages, recognized=False)
        done = store.recognized_items(languages)
        are_lost = store.is_empty()
        with job.write() as db:
            touch(db, done, Reread.OCR)
            if are_lost:
                reread_waiting(db)
        store.end_wait(done, languages, recognized=True)
        if store.any_waits():
            job.requeue()


class _Turn:
    def __init__(self, job: Job, reader: FileReader) -> None:
        self.taken: list[str] = []
        """The items that were looked through to their end."""
        self._job = job
        self._reader = reader
        self._deadline = time.monotonic() + TURN_SECONDS
        self._at_once = job.config.ocr.concurrency
        self._pool = ThreadPoolExecutor(self._at_once)
        self._pages: dict[str, list[Future[Recognized]]] = defaultdict(list)
        self._ends: dict[str, str] = {}
        """The pictures of which all pages are handed out, each with what went wrong."""
        self._cut_short = False

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def is_over(self) -> bool:
        return bool(self._ends or self.taken) and time.monotonic() > self._deadline

    def take(self, item_id: str) -> None:
        with self._job.catalog.read() as db:
            described = describe(db, [item_id])
        for one in described:
            entry_for(
                partial(read_stored, self._job.archive), lambda: Gatherer(self._file, seconds=math.inf), one
            )
        if not self._cut_short:
            self.taken.append(item_id)

    def keep_results(self, *, running: int) -> None:
        """Wait until no more than so many pages are in hand, and keep the text of the pictures that are whole."""
        while len(busy := [f for pages in self._pages.values() for f in pages if not f.done()]) > running:
            wait(busy, return_when=FIRST_COMPLETED)
        for key, pages in list(self._pages.items()):
            if key in self._ends and all(page.done() for page in pages):
                found = [page.result() for page in self._pages.pop(key)]
                problem = self._ends[key] or next((one.problem for one in found if one.problem), "")
                whole = Recognized("\n".join(one.text for one in found).strip(), problem)
                self._reader.texts.put_recognized(key, whole, self._reader.languages)
                self._job.count(pictures=1, pages=len(found))

    def _file(self, into: Gatherer, file: Risky) -> None:
        texts, sandbox = self._reader.texts, self._reader.sandbox
        reading = texts.get(file_key(file), Reading) or sandbox.read(into, file) or Reading()
        wanted = [
            key
            for key in reading.pictures
            if key not in self._ends and not texts.is_recognized(key, self._reader.languages)
        ]
        if wanted and self.is_over():
            self._cut_short = True
        elif wanted:
            try:
                with closing(sandbox.pages(file, wanted)) as pages:
                    self._hand_out(pages)
            except Unreadable as error:
                for key in wanted:
                    self._end(key, str(error))

    def _hand_out(self, pages: Iterator[Page]) -> None:
        for page in pages:
            if not page.pgm:
                self._end(page.digest, UNKNOWN_PICTURE if page.damaged else "")
                if self.is_over():
                    self._cut_short = True
                    return
            elif page.digest in self._ends or len(self._pages[page.digest]) == MAX_PAGES:
                self._end(page.digest, "too many pages")
            else:
                self.keep_results(running=self._at_once - 1)
                self._pages[page.digest].append(
                    self._pool.submit(recognize, page.pgm, self._reader.languages)
                )

    def _end(self, key: str, problem: str) -> None:
        if key not in self._ends:
            self._ends[key] = problem
            self._pages.setdefault(key, [])
