"""What the index costs to build, to search and to take mail out of: python -m tests.benchmarks.index [--opensearch]

The messages go straight into packs, each of which spans ten years, as after the first run on old mailboxes. All else
is done by the real jobs, in this process. Times are CPU seconds, those of OpenSearch included.
"""

import argparse
import hashlib
import statistics
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from sqlalchemy import select

from evqueues.archive.handle import prepare
from evqueues.archive.register_pack import enter_pack
from evqueues.catalog import mailboxes
from evqueues.catalog.tables import index_queue, items, work
from evqueues.compliance import removal
from evqueues.config.load import load_config
from evqueues.jobs.execute import dispatch, run
from evqueues.model import item_id
from evqueues.queues import TaskName
from evqueues.search import generations
from evqueues.search.index_items import index_items
from evqueues.search.purge_index import purge_index
from evqueues.search.searcher import Scope, search
from evqueues.storage.check_backup import check_backup
from evqueues.storage.compact_vault import compact_vault
from evqueues.storage.tidy_vault import tidy_vault
from evqueues.units import DAY
from evqueues.vault.pack import Owner, Record, encode_pack
from evqueues.vault.paths import new_batch, pack_name
from tests.benchmarks.mail import Writer
from tests.benchmarks.search import FOLDERS, MAILBOXES, TEN_YEARS, YEAR_2015, queries
from tests.support import corpus
from tests.support.servers.opensearch import OpenSearch

JOBS = {
    TaskName.INDEX_ITEMS: ("index", index_items),
    TaskName.PURGE_INDEX: ("index", purge_index),
    TaskName.COMPACT_VAULT: ("vault", compact_vault),
    TaskName.CHECK_BACKUP: ("vault", check_backup),
    TaskName.TIDY_VAULT: ("catalog", tidy_vault),
}
CONFIG = """
smtp.recipients = ["journal@example.org"]
storage.release = "immediately"
ocr.languages = []
"""
TARGET = 0.1
"""Of a new index, for all that erasing one message costs."""


def fill(archive, language, mails):
    for number, batch in enumerate(iter(lambda: list(islice(mails, archive.config.storage.batch_size)), [])):
        with archive.catalog.write() as db:
            box = mailboxes.provision(db, "mail", f"user{number % MAILBOXES}")
        owner, folder, records = (
            Owner(box.id, box.server, box.name, False),
            FOLDERS[number % len(FOLDERS)],
            [],
        )
        for raw in batch:
            digest, received = hashlib.sha256(raw).digest(), YEAR_2015 + language.random.randrange(TEN_YEARS)
            records.append(
                (Record(item_id(box.id, digest), digest.hex(), len(raw), owner, folder, received, []), raw)
            )
        archive.vault.create(name := pack_name(new_batch()), encode_pack(records))
        enter_pack(archive.catalog, archive.vault, name)
    with archive.catalog.write() as db:
        db.execute(index_queue.delete())


class Bench:
    def __init__(self, archive, node):
        self.archive, self.node, self.spent = archive, node, Counter()

    @contextmanager
    def timing(self, part):
        began, theirs = time.process_time(), self.node.cpu_seconds() if self.node else 0
        yield
        self.spent[part] += time.process_time() - began
        self.spent["OpenSearch"] += self.node.cpu_seconds() - theirs if self.node else 0

    def drain(self):
        """Gives what was spent since the last call."""
        sent = deque()
        publisher = SimpleNamespace(send=sent.append)
        while self.archive.catalog.scalar(select(work.c.id).where(work.c.message.in_(JOBS)).limit(1)):
            with self.timing("index"):
                dispatch(self.archive, publisher)
                time.sleep(0 if sent else 1)
            while sent:
                if (ref := sent.popleft()).message in JOBS:
                    part, handler = JOBS[ref.message]
                    with self.timing(part):
                        job = run(self.archive, publisher, ref.work, ref.attempt, handler)
                    if job.error:
                        raise job.error
        spent, self.spent = self.spent, Counter()
        return spent

    def remove(self, action, chosen):
        """The removal's own cost counts as the index's, from which it drops the entries."""
        rows = self.archive.catalog.rows(chosen.where(items.c.removed_at.is_(None)))
        with self.timing("index"):
            removal.remove(
                self.archive, "benchmark", action, lambda _: [removal.Verdict(row, "-", None) for row in rows]
            )
            removal.follow_up(self.archive)
        return len(rows), self.drain()

    def size(self):
        if self.node:
            return self.node.call("GET", "/evqueues-*/_stats/store")["_all"]["primaries"]["store"][
                "size_in_bytes"
            ]
        return sum(file.stat().st_size for file in generations.index_dir(self.archive.config).glob("*/*"))

    def time_searches(self, language):
        """The first page with its snippets, after a round to warm up."""
        row = self.archive.catalog.rows(select(items).where(items.c.removed_at.is_(None)).limit(1))[0]
        for who, scope in (
            ("an auditor", Scope(everything=True)),
            ("an owner", Scope(mailboxes=frozenset({row.mailbox_id}))),
        ):
            language.random.seed(2)
            asked, spent = [query for _ in range(8) for query in queries(language, row.id).values()], []
            for query in asked * 2:
                began = time.perf_counter()
                search(self.archive, query, scope, limit=25)
                spent.append(1000 * (time.perf_counter() - began))
            warm = spent[len(asked) :]
            middle, high = statistics.median(warm), statistics.quantiles(warm, n=20)[-1]
            print(f"searches of {who}: median {middle:.0f} ms, 95th percentile {high:.0f} ms, by the clock")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--days", type=int, default=5, help="of expiry, one after another")
    parser.add_argument("--opensearch", action="store_true", help="on one node, with a heap of 1 GB")
    parser.add_argument(
        "--ham", action="store_true", help="the public samples' real mail, in place of generated mail"
    )
    options, language = parser.parse_args(), Writer()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        node = stack.enter_context(OpenSearch(java=["-Xms1g", "-Xmx1g"])) if options.opensearch else None
        path = Path(scratch) / "evqueues.toml"
        path.write_text(CONFIG + (f'[search]\nurl = "{node.url}"' if node else ""))
        bench = Bench(archive := prepare(load_config(path)), node)
        fill(archive, language, iter(corpus.ham()) if options.ham else language.plain(options.messages))
        if node:
            node.wait()
        with archive.catalog.write() as db:
            generations.ask_to_rebuild(db)
        built, total = bench.drain(), search(archive, "", Scope(everything=True)).total
        whole = built["index"] + built["OpenSearch"]
        print(
            f"a new index of {total:,}: {whole:.1f} s; for each message {1e6 * built['index'] / total:.0f} µs here, "
            f"{1e6 * built['OpenSearch'] / total:.0f} µs in OpenSearch, and {bench.size() / total:,.0f} bytes"
        )
        bench.time_searches(language)
        print(f"{'':16}messages   index  of a new one   vault  catalog")

        def report(label, count, spent):
            index = spent["index"] + spent["OpenSearch"]
            print(
                f"{label:16}{count:8}{index:8.2f}{index / whole:14.1%}{spent['vault']:8.2f}{spent['catalog']:9.2f}"
            )
            return spent.total() / whole

        first = select(items).order_by(items.c.file_id).limit(1)  # It is in the oldest and largest segment.
        share = report("erase", *bench.remove("erased", first))
        for day in range(1, options.days + 1):
            report(
                f"expiry, day {day}",
                *bench.remove("expired", select(items).where(items.c.received < YEAR_2015 + day * DAY)),
            )
        bench.time_searches(language)
        print(f"erasing one message, all told: {share:.1%} of a new index; the target is under {TARGET:.0%}")
        return int(share >= TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
