"""What monitoring and the work under the write lock cost on a large catalog."""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sqlalchemy import select, text

from evqueues.archive.handle import prepare
from evqueues.catalog import tables, tallies, work
from evqueues.config.load import parse_config
from evqueues.jobs.execute import run
from evqueues.jobs.reasons import WaitReason
from evqueues.monitoring.census import Census
from evqueues.monitoring.health import examine
from evqueues.monitoring.metrics import exposition
from evqueues.pipeline.sweeper import recover
from evqueues.queues import TaskName
from evqueues.services import overview
from evqueues.services.actor import operator
from evqueues.units import DAY
from tests.support.servers.postgres import Postgres
from tests.support.servers.redis import Redis

CONFIG = """
broker_url = "{broker}"
policies.p = {{ older_than = "1d", exclude_folders = ["F1"] }}

[servers.m]
kind = "maildir"
path = "m/{{mailbox}}"
journal_mailboxes = ["0"]
policy = "p"
schedule = ["daily 22:00-06:00"]
"""

MAILBOXES = 10_000
CHUNK = 500_000

# Each mailbox has ten folders and a queued pass, and a pack has 250 items. One item in 200 waits in the journal for a
# backup, one in 100 is not fully indexed, and the rest have shortcuts.
WAITS = "i % 200 = 0"
OWNER = f"CASE WHEN {WAITS} THEN 0 ELSE 1 + i / :each % {MAILBOXES - 1} END"
ID = "CAST(1000000000000000000 + i AS TEXT) || '0000000000000'"
SMALL = {
    """INSERT INTO mailboxes (id, server, name, journal, state, since, processed_at)
    SELECT i, 'm', i, i = 0, 'active', :now, :now FROM numbers""": lambda _: MAILBOXES,
    """INSERT INTO folders (id, mailbox_id, name, present)
    SELECT i, i / 10, 'F' || (i % 10), true FROM numbers""": lambda _: 10 * MAILBOXES,
    """INSERT INTO files (id, name, size, sha256, sealed_at, replicated, secured_at)
    SELECT i, i, 1, :sha, :now - i * 60, false, CASE WHEN i >= :waiting THEN 1 END FROM numbers""": lambda items: (
        items // 250 + items // 50_000 + 2
    ),
    """INSERT INTO work (message, queue, origin, server, mailbox_id, label, args, spooled, asked_at, due_at, sent_at,
      attempt, again, failures)
    SELECT 'mailbox.process_mailbox', 'm.A5', 'schedule', 'm', i, i, '{}', 0, 1, 1, 1, 1, false, 0
    FROM numbers WHERE i > 0""": lambda _: MAILBOXES,
}
LARGE = [
    f"""INSERT INTO items (id, mailbox_id, sha256, size, received, file_id)
    SELECT {ID}, {OWNER}, :sha, 1, 1, CASE WHEN {WAITS} THEN i / 50000 ELSE :waiting + i / 250 END FROM numbers""",
    f"""INSERT INTO locations (mailbox_id, folder_id, key, size, received, item_id, state, since, marked, failures)
    SELECT {OWNER}, 10 * {OWNER}, i, 1, 1, {ID}, CASE WHEN {WAITS} THEN 'pending' ELSE 'shortcut' END, 1, false, 0
    FROM numbers""",
]
UNINDEXED = (
    f"INSERT INTO unindexed SELECT {ID}, i || '.pdf: encrypted', 'encrypted' FROM numbers WHERE i % 100 = 1"
)


def fill(catalog, items):
    values = {"each": max(1, items // MAILBOXES), "waiting": items // 50_000 + 1, "now": int(time.time())}
    steps = [(insert, 0, rows(items)) for insert, rows in SMALL.items()]
    for low in range(0, items, CHUNK):
        chunk = [*(f"{insert} WHERE NOT {WAITS}" for insert in LARGE), UNINDEXED]
        steps += [(insert, low, min(low + CHUNK, items)) for insert in chunk]
    # What waits is newest, though its ids are all over the index.
    steps += [(f"{insert} WHERE {WAITS}", 0, items) for insert in LARGE]
    for insert, low, high in steps:
        with catalog.write() as db:
            if (
                db.dialect.name == "postgresql"
            ):  # Foreign keys slow the filling, and the tallies must be kept.
                db.exec_driver_sql("SET LOCAL session_replication_role = replica")
                for table in ("files", "items", "locations"):
                    db.exec_driver_sql(f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER tally_{table}_insert")
            numbers = f"SELECT {low} UNION ALL SELECT i + 1 FROM numbers WHERE i < {high - 1}"
            db.execute(
                text(f"WITH RECURSIVE numbers(i) AS ({numbers}) {insert}"), values | {"sha": bytes(32)}
            )
            tallies.fold(db)
    if not isinstance(catalog.place, Path):
        with catalog.unbracketed() as db:
            db.exec_driver_sql("VACUUM ANALYZE")
            # The CPU time of parallel workers could not be counted.
            db.exec_driver_sql(
                f"ALTER DATABASE {catalog.place.database} SET max_parallel_workers_per_gather = 0"
            )
        catalog.close()


def cpu_seconds(catalog):
    """Of this process and its backends in PostgreSQL. On a busy machine this tells more than the time of day."""
    backends = text("SELECT pid FROM pg_stat_activity WHERE application_name = 'evqueues'")
    pids = [] if isinstance(catalog.place, Path) else [row.pid for row in catalog.rows(backends)]
    return time.process_time() + sum(
        int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 for pid in pids
    )


def timed(catalog, what, action, rounds=5):
    times, cpu = [], []
    for number in range(rounds):
        used, began = cpu_seconds(catalog), time.perf_counter()
        action(number)
        times.append(time.perf_counter() - began)
        cpu.append(cpu_seconds(catalog) - used)
    print(
        f"{what}: median {statistics.median(times) * 1000:,.0f} ms, CPU {statistics.median(cpu) * 1000:,.0f} ms, "
        f"load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )


def measure(archive, items):
    config, actor, show = archive.config, operator(), partial(timed, archive.catalog)
    assert not examine(config).readings.silent
    counts = overview.status_of(archive, actor)["counts"]
    assert (counts["stored"], counts["archived"]) == (items // 200, items - items // 200), counts
    some = archive.catalog.rows(select(tables.mailboxes).limit(1000))

    def ask(number):
        with archive.catalog.write() as db:
            for box in some:
                work.enqueue(db, TaskName.PROCESS_MAILBOX, mailbox=box, target=f"{number} {box.id}")

    show("health", lambda _: examine(config))
    show("the metrics", lambda _: exposition(config, Census()))
    show("status", lambda _: overview.status_of(archive, actor))
    show("the dashboard's figures for a month", lambda _: overview.dashboard_of(archive, actor, DAY, 30))
    show("a message that finds nothing to do", lambda n: run(archive, None, n + 1, 1, lambda _: None), 100)
    show("the catalog's part in a sweep", lambda _: recover(archive))
    with archive.catalog.write() as db:
        db.execute(
            tables.work.update().values(
                error=tables.work.c.label, error_since=2e9, waits_for=WaitReason.LOGIN
            )
        )
    show("status while every login is refused", lambda _: overview.status_of(archive, actor))
    show("queueing 1,000 mailboxes", ask, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=10, help="of items")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    options = parser.parse_args()
    with ExitStack() as stack:
        here = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = CONFIG.format(broker=stack.enter_context(Redis()).url)
        if not options.sqlite:
            url = stack.enter_context(stack.enter_context(Postgres()).database())
            settings = f'catalog_url = "{url}"\n{settings}'
        archive = prepare(parse_config(settings, here / "evqueues.toml"))
        fill(archive.catalog, options.millions * 10**6)
        size = (
            archive.config.catalog_path.stat().st_size
            if options.sqlite
            else archive.catalog.scalar(text("SELECT pg_database_size(current_database())"))
        )
        print(f"{size // 10**6:,} MB")
        measure(archive, options.millions * 10**6)


if __name__ == "__main__":
    main()
