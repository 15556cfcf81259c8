"""What a busy journal costs as its history grows: python -m tests.benchmarks.journal [year | spool | maildir]

The real jobs run in this process, on a clock that is put forward. Times are CPU seconds. The index is left out: see
tests/benchmarks/index.py for its cost.
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from evqueues.archive.catch_up import last_segment
from evqueues.archive.handle import Archive, prepare
from evqueues.archive.ledger import seal
from evqueues.catalog import tables
from evqueues.config.load import load_config
from evqueues.jobs.execute import dispatch, run
from evqueues.pipeline.process_journal import poll_journals, process_journal
from evqueues.pipeline.update_shortcut import update_shortcut
from evqueues.queues import TaskName
from evqueues.recovery.verify import verify
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage.backup import external
from evqueues.storage.check_backup import check_backup
from evqueues.storage.compact_vault import compact_vault
from evqueues.storage.smtp_queue import announce, ask_once_gathered
from evqueues.storage.smtp_spool import spool_delivery
from evqueues.storage.store_item import store_item
from evqueues.storage.store_smtp import store_smtp
from evqueues.storage.tidy_vault import tidy_vault
from evqueues.units import HOUR
from evqueues.vault import paths
from evqueues.vault.paths import LEDGER, PACKS, SPOOL_SMTP
from tests.benchmarks.mail import Writer
from tests.support.clock import Clock
from tests.support.maildirs import make_maildir
from tests.support.smtp import JOURNAL, SENDER

JOBS = {
    TaskName.JOURNAL_PROCESS_MAILBOX: process_journal,
    TaskName.POST_PROCESS: update_shortcut,
    TaskName.STORE_ITEM: store_item,
    TaskName.STORE_SMTP: store_smtp,
    TaskName.CHECK_BACKUP: check_backup,
    TaskName.COMPACT_VAULT: compact_vault,
    TaskName.TIDY_VAULT: tidy_vault,
}
PATCH = pytest.MonkeyPatch()
TARGET = 1.5


def fake_clock():
    """The names of files follow it too."""
    gmtime = time.gmtime
    PATCH.setattr(time, "gmtime", lambda at=None: gmtime(time.time() if at is None else at))
    return Clock(PATCH)


class Site:
    def __init__(self, folder, config):
        (path := folder / "evqueues.toml").write_text(config)
        self.config = load_config(path)
        self.catalog = prepare(self.config).catalog

    @property
    def archive(self):
        return Archive(self.config, self.catalog)

    def drain(self):
        sent = deque()
        publisher = SimpleNamespace(send=sent.append)
        dispatch(self.archive, publisher)
        while sent:
            if (ref := sent.popleft()).message in JOBS:
                job = run(self.archive, publisher, ref.work, ref.attempt, JOBS[ref.message])
                if job and job.error:
                    raise job.error

    def files(self):
        vault = self.archive.vault
        return len(vault.names(PACKS)), len(vault.names(LEDGER))

    def count(self, table):
        return self.catalog.scalar(select(func.count()).select_from(table))


@contextmanager
def installed(config):
    with tempfile.TemporaryDirectory() as scratch:
        yield Site(Path(scratch), config)


def cpu_of(work):
    began = time.process_time()
    work()
    return time.process_time() - began


MAILDIR = """
storage.release = "immediately"
servers.local = { kind = "maildir", path = "{mailbox}", journal_mailboxes = ["journal"] }
"""


def maildir(options):
    costs = []
    for number in (2000, options.backlog):
        with installed(MAILDIR) as site:
            inbox = make_maildir(site.config.path.parent / "journal") / "new"
            for n, raw in enumerate(Writer().plain(number)):
                (inbox / f"{1_700_000_000 + n}.M{n}P1.example").write_bytes(raw)
            poll_journals(site.archive)
            costs.append(cpu_of(site.drain) / number)
            assert (site.count(tables.items), list(inbox.iterdir())) == (number, [])
        print(f"a Maildir journal with a backlog of {number:,}: {1000 * costs[-1]:.2f} ms for each message")
    return costs[1] / costs[0]


SMTP = f"""
smtp.recipients = ["{JOURNAL}"]
storage.trust_backup = true
"""


def deliver(site, raws):
    """As the listener does, but for the disk's sync, which costs no CPU worth the wait."""
    root, envelope = site.config.spool_dir, {"mail_from": SENDER, "rcpt_to": [JOURNAL]}
    (root / SPOOL_SMTP).mkdir(parents=True, exist_ok=True)
    unsynced = SimpleNamespace(create=lambda name, chunks: (root / name).write_bytes(b"".join(chunks)))
    names = [spool_delivery(unsynced, JOURNAL, envelope, raw) for raw in raws]
    with site.catalog.write() as db:
        announce(db, names)
        ask_once_gathered(db, site.config)


def tick(site):
    ask_for_upkeep(site.archive)
    site.drain()


def spool(options):
    costs, writer, clock = [], Writer(), fake_clock()

    def trickle():
        for raw in writer.plain(600):
            clock.runs(1)
            deliver(site, [raw])
            tick(site)

    for waiting in (250, options.waiting):
        with installed(SMTP) as site:
            deliver(site, writer.plain(waiting))
            tick(site)
            clock.runs(HOUR / 2)
            tick(site)
            before = site.files()
            costs.append(cpu_of(trickle))
            packs, segments = (now - then for now, then in zip(site.files(), before, strict=True))
        print(
            f"600 messages at one a second, with {waiting:,} in the spool until the backup: "
            f"{costs[-1]:.2f} s, {packs} packs, {segments} segments"
        )
    return costs[1] / costs[0]


def year(options):
    """A journal at a message a second has 1,440 packs a day. This one has few, and its volumes are smaller to match."""
    writer, clock, costs = Writer(), fake_clock(), []
    PATCH.setattr(paths, "_SEGMENTS_IN_A_VOLUME", 50)
    per_message = (tables.items, tables.envelopes, tables.locations, tables.index_queue)
    others = set(tables.metadata.tables.values()) - {*per_message, tables.files, tables.dropped}

    def night():
        """The backup, and then the compaction and merging that it lets go on."""
        external.commit(archive := site.archive, external.begin(archive, hooks=True), "the benchmark")
        backed_up = time.process_time()
        clock.runs(HOUR)
        tick(site)
        return backed_up

    print(f"{'':15}{'written':>18}{'files':>15}{'rows':>24}{'a night, ms':>16}{'a night,':>10}")
    print(
        "month  messages   packs  segments   packs ledger   files dropped  others  backup  upkeep   peak KB"
    )
    with installed(SMTP) as site:
        for month in range(1, 13):
            spent = []
            for day in range(30):
                for _ in range(options.packs_a_day):
                    clock.runs(23 * HOUR / options.packs_a_day + 1)
                    deliver(site, writer.plain(5))
                    site.drain()
                    seal(site.archive)
                if day == 29:
                    tracemalloc.start()
                began, backed_up = time.process_time(), night()
                spent.append((backed_up - began, time.process_time() - backed_up))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            costs.append([1000 * statistics.median(part) for part in zip(*spent[:-1], strict=True)])
            (packs, ledger), segments = site.files(), last_segment(site.catalog)
            written = site.catalog.scalar(select(func.max(tables.files.c.id))) - segments - segments // 50
            print(
                f"{month:5}{site.count(tables.items):10,}{written:8,}{segments:10,}{packs:8,}{ledger:7,}"
                f"{site.count(tables.files):8,}{site.count(tables.dropped):8,}{sum(map(site.count, others)):8,}"
                f"{costs[-1][0]:8.0f}{costs[-1][1]:8.0f}{peak / 1000:10,.0f}",
                flush=True,
            )
        findings = verify(site.archive)
        assert (findings.damage, findings.items) == ([], 12 * 30 * options.packs_a_day * 5)
    return sum(costs[-1]) / sum(costs[1])


PARTS = {"year": year, "spool": spool, "maildir": maildir}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, default="year")
    parser.add_argument("--packs-a-day", type=int, default=3, help="in the year, of five messages each")
    parser.add_argument("--waiting", type=int, default=50_000, help="entries in the long spool")
    parser.add_argument("--backlog", type=int, default=60_000, help="messages in the large Maildir")
    options = parser.parse_args()
    growth = PARTS[options.part](options)
    print(f"the cost has grown to {growth:.2f} times; the target is under {TARGET}")
    return int(growth >= TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
