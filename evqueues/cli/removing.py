"""What `expire` and `erase` show and ask alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from evqueues.cli.output import print_table, say
from evqueues.formatting import count
from evqueues.units import show_size

if TYPE_CHECKING:
    from evqueues.archive.handle import Archive
    from evqueues.compliance.removal import Candidate

yes_option = click.option("--yes", is_flag=True, help="Remove without asking.")
wait_option = click.option("--wait", is_flag=True, help="Return only when the workers have done their part.")


def print_candidates(candidates: Sequence["Candidate"], head: str) -> None:
    """What would go and what stays. `head` is the title of the reasons."""
    groups = defaultdict(list)
    for item in candidates:
        groups[item.place, item.reason, item.stays or ""].append(item)
    rows = []
    for (mailbox, reason, stays), theirs in sorted(groups.items()):
        days = sorted((item.received or "")[:10] for item in theirs)
        size = show_size(sum(item.size for item in theirs))
        rows.append((mailbox, reason, len(theirs), size, days[0], days[-1], stays and f"stays: {stays}"))
    print_table(("MAILBOX", head, "ITEMS", "SIZE", "OLDEST", "NEWEST", "NOTE"), rows)


def outcomes(candidates: Sequence["Candidate"], done: bool) -> list[dict[str, Any]]:
    return [asdict(item) | {"removed": done and not item.stays} for item in candidates]


def follow(archive: "Archive", candidates: Sequence["Candidate"], wait: bool, as_json: bool) -> None:
    from evqueues.cli import progress

    if as_json:
        progress.follow(archive, wait)
    else:
        say(f"removed {count(sum(not one.stays for one in candidates), 'item')}")
        progress.conclude(archive, wait)
