"""An archive to which no mail comes stays as large as it is, however long it runs."""

import json

from sqlalchemy import func, select

from evqueues.catalog import runs, tables
from evqueues.queues import TaskName
from evqueues.units import DAY, HOUR
from tests.support.clock import Clock
from tests.support.mail import message

# Past every period for which something is kept, and through each thing that is done daily, weekly or monthly.
STEPS = (40 * DAY, DAY, HOUR)


def sizes(site, stepper):
    with site.archive.catalog.read() as db:
        rows = {
            name: db.scalar(select(func.count()).select_from(one))
            for name, one in tables.metadata.tables.items()
        }
        values = db.execute(select(tables.settings)).all()
    files = {
        str(path.relative_to(site.folder)) for path in site.folder.rglob("*") if "index" not in path.parts
    }
    return {
        "settings": {name: json.dumps(value).count(",") for name, value in values},
        "rows": rows,
        "files": {name for name in files if not name.endswith(("-wal", "-shm"))},
        "files of the index": sum(1 for _ in (site.folder / "data" / "index").rglob("*")),
        "redis": {key: len(stepper.redis.dump(key)) for key in stepper.redis.scan_iter()},
    }


def test_nothing_grows_with_idle_time(site, stepper, monkeypatch):
    def idle():
        done = set()
        for step in STEPS:
            clock.runs(step)
            stepper.send(TaskName.TICK)
            stepper.send(TaskName.POLL_JOURNALS)
            done |= {one.message for one in stepper.drain()}
        return done

    monkeypatch.setattr(runs, "KEPT", 2)
    clock = Clock(monkeypatch)
    site.configure(
        server={"schedule": ["daily 22:00-06:00", "daily 06:00-22:00"]},
        policy={"archive_folder": "Archive", "retention": "long"},
        storage={"replica": "replica", "verify_every": "1d"},
        smtp={"recipients": ["journal@example.org"]},
        retention={"long": {"keep_for": "30y"}},
        expiry={"every": "1d"},
    )
    site.user().deliver(message())
    site.user(journal=True).deliver(message())
    stepper.run_now()
    for _ in range(2):  # Until the mail's packs are merged, and the old ones forgotten.
        idle()
    assert stepper.states() == ["archived"] * 2
    before = sizes(site, stepper)
    assert idle() >= {
        TaskName.PROCESS_MAILBOX,
        TaskName.PROCESS_ITEM,
        TaskName.JOURNAL_PROCESS_MAILBOX,
        TaskName.SYNCHRONIZE_MAILBOX,
        TaskName.TIDY_VAULT,
        TaskName.CHECK_BACKUP,
        TaskName.EXPIRE_ITEMS,
        TaskName.COMPACT_VAULT,
        TaskName.VERIFY_VAULT,
    }
    for kind, found in sizes(site, stepper).items():
        assert found == before[kind], kind
