"""Processes that parse beside the index worker change nothing but its speed."""

import os
import signal
from contextlib import closing

import pytest

from evqueues.mime.extract.content import Gatherer
from evqueues.model import VaultError
from evqueues.search import index_items, parsers, turn
from evqueues.search.entries import Described, StoredItem, entry_for
from evqueues.search.searcher import Scope, search
from tests.benchmarks.html_mail import html_mail
from tests.support.documents import mail, pdf
from tests.support.site import eventually


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """The parsers, which start for any mail and are ready when they are first asked."""
    made = []

    class Ready(parsers._Parser):
        def __init__(self):
            super().__init__()
            made.append(self)
            eventually(lambda: not list(self.answers(wait=False)) and self.has_room())

    monkeypatch.setattr(parsers, "_WORTH_A_START", 1)
    monkeypatch.setattr(parsers, "_Parser", Ready)
    return made


class Batch:
    def __init__(self, raws, journal=False):
        self.raws = {f"{number:032x}": raw for number, raw in enumerate(raws)}
        rows = (
            StoredItem(one, "box", b"", len(raw or ""), 0, 1, "pack", "mail", "ann", journal)
            for one, raw in self.raws.items()
        )
        self.described = [Described([row.id], row, [], ["Entw\udcfcrfe"], False, []) for row in rows]

    def read(self, item):
        if self.raws[item.id] is None:
            raise VaultError("its pack is damaged")
        return self.raws[item.id]

    def parsed(self, cores=2, withheld=lambda _: False):
        """What the parsers have made of each, in the batch's order."""
        with closing(parsers.Parsers(lambda: cores, self.read)) as beside:
            found = sorted(beside.each(self.described, withheld), key=lambda pair: pair[0].ids)
        assert [one for one, _ in found] == self.described
        return [parsed for _, parsed in found]


@pytest.mark.parametrize("journal", [False, True])
def test_they_make_the_entries_that_the_worker_would(journal, started):
    batch = Batch(html_mail(60), journal)
    theirs = [(one, parsed) for one, parsed in zip(batch.described, batch.parsed(), strict=True) if parsed]
    assert len(theirs) >= 15
    for one, parsed in theirs:
        assert parsed == entry_for(batch.read, lambda: Gatherer(None), one)
    assert [parser._process.returncode for parser in started] == [-signal.SIGKILL] * 2


def test_files_and_what_is_large_lost_or_withheld_are_left_to_the_worker():
    with_file = mail("b", files=[("a.pdf", pdf("A file"))])
    batch = Batch([mail("a"), with_file, None, mail("d"), mail("e"), mail("f", "word\n" * 30_000)])
    parsed = batch.parsed(withheld=lambda one: one is batch.described[3])
    assert [one and one[0].texts["subject"] for one in parsed] == [["a"], None, None, None, ["e"], None]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_one_that_dies_or_falls_silent_gives_its_mail_back(blow, started, monkeypatch):
    monkeypatch.setattr(parsers, "_PATIENCE", 0.2)
    batch, blows = Batch(html_mail(40)), [blow]

    def strike(_):
        if blows:
            os.kill(started[0]._process.pid, blows.pop())

    assert batch.parsed(cores=1, withheld=strike) == [None] * 40


def test_none_starts_without_an_idle_core_or_for_little_mail(started, monkeypatch):
    assert Batch(html_mail(5)).parsed(cores=0) == [None] * 5
    monkeypatch.setattr(parsers, "_WORTH_A_START", 10**6)
    assert Batch(html_mail(5)).parsed() == [None] * 5
    assert not started


def test_all_mail_is_found_whoever_parsed_it(site, stepper, monkeypatch):
    monkeypatch.setattr(index_items, "cores", lambda: 2)
    own = []
    monkeypatch.setattr(turn, "entry_for", lambda *args: (own.append(args), entry_for(*args))[1])
    site.user().deliver(
        *(mail(f"n{n}", "heron") for n in range(9)), mail("f", files=[("a.pdf", pdf("heron"))])
    )
    stepper.run_now()
    assert search(site.archive, "heron", Scope(everything=True), limit=1).total == 10
    assert len(own) == 1
