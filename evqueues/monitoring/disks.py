"""How full the disks are that this host keeps the archive on."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evqueues.config.settings import Config
from evqueues.monitoring.model import DiskStatus, Kind, Problem
from evqueues.monitoring.problem import problem, severity_of
from evqueues.units import MB, show_size


def disks(config: Config) -> list[DiskStatus]:
    """Each disk once, by the first thing that it holds."""
    places = {
        "data": config.data_dir,
        "vault": config.vault_dir,
        "spool": config.spool_dir,
        "replica": config.storage.replica,
    }
    found: dict[int, DiskStatus] = {}
    for holds, place in places.items():
        if isinstance(place, Path):
            with suppress(OSError):  # The work that needs a missing folder reports it.
                usage = shutil.disk_usage(place)
                if usage.total:  # Some network file systems tell no size.
                    disk = DiskStatus(holds=holds, path=str(place), free=usage.free, used=usage.used)
                    found.setdefault(place.stat().st_dev, disk)
    return list(found.values())


def is_full(disk: DiskStatus) -> bool:
    return bool(disk["free"] < MB)


def disk_problems(config: Config, measured: list[DiskStatus]) -> Iterator[Problem]:
    for disk in measured:
        share = disk["used"] / max(1, disk["used"] + disk["free"])  # As df counts, without root's reserve.
        if severity := "critical" if is_full(disk) else severity_of(share, config.health.disk_used):
            summary = f"the disk of {disk['path']} is {share:.0%} full, with {show_size(disk['free'])} left"
            yield problem(Kind.DISK, severity, summary, "make room, or enlarge it", subject=disk["holds"])
