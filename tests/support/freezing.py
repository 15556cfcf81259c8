"""Frozen processes that write to a catalog."""

import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.site import eventually


def freeze(catalog, pids):
    """Stop them between two writes. One that is stopped within a write would hold up every other writer."""
    with catalog.write():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        eventually(lambda: not any(map(_runs, pids)))


@contextmanager
def locked(catalog, monkeypatch):
    """As if one had frozen within a write. The others give up at once."""
    with monkeypatch.context() as patch:
        patch.setattr("evqueues.catalog.database.LOCK_WAIT", 0.05)
        catalog.close()
        with catalog.write():
            yield
    catalog.close()


def _runs(pid):
    """Its threads stop one by one, some time after the signal."""
    with suppress(OSError):
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(stat.read_text().rpartition(")")[2].split()[0] in "RS" for stat in threads)
    return False
