"""The command that puts mail back."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn

import click

from evqueues.cli.common import open_as_operator
from evqueues.cli.output import json_option, print_json, print_table, say
from evqueues.cli.runs import mailbox_option, query_option, server_option, wait_option
from evqueues.model import UsageError
from evqueues.units import show_size

if TYPE_CHECKING:
    from evqueues.services.restore_preview import Preview

_PASSED_OVER = "passed over, as deleted by their owner or imported; --everything puts them back too"


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@mailbox_option
@server_option
@query_option
@click.option("--to", metavar="SERVER/MAILBOX", help="Put copies into this mailbox, and leave the shortcuts.")
@click.option("--into", default="", metavar="FOLDER", help="With --to: put their folders under this one.")
@click.option(
    "--everything", is_flag=True, help="Also what the owner deleted, and imported mail. Ids imply it."
)
@click.option("--dry-run", is_flag=True, help="Only show how much would go back, against each quota.")
@json_option
@wait_option
def restore(
    ids: tuple[str, ...],
    only: tuple[str, ...],
    server: str | None,
    query: str,
    to: str | None,
    into: str,
    everything: bool,
    dry_run: bool,
    as_json: bool,
    wait: bool,
) -> None:
    """Put messages, whole mailboxes or what a query finds back in place of their shortcuts."""
    from evqueues.cli.progress import follow
    from evqueues.services.restore import Request, outcome, preview, restore

    request = Request(ids, server, only, query, to, into, everything)
    if as_json and not dry_run:
        raise UsageError("--json is a form of --dry-run")
    archive, actor = open_as_operator()
    if dry_run:
        previews, unindexed = preview(archive, actor, request)
        _warn_of(unindexed)
        _show(previews, as_json)
    started = restore(archive, actor, request)
    _warn_of(started.unindexed)
    ended = follow(archive, wait)
    result = outcome(archive, actor, started, ended=ended)
    for item_id, cause in result.failures.items():
        say(f"{item_id} is not restored: {cause}", err=True)
    for item_id, words in result.notes.items():
        say(f"{item_id} was {words}", err=True)
    if result.passed_over:
        say(f"{result.passed_over:,} {_PASSED_OVER}", err=True)
    say(f"{result.count:,} restored" if ended else f"{result.count:,} queued; `evqueues wait` waits for it")
    sys.exit(1 if result.failures else 0)


def _warn_of(unindexed: int) -> None:
    if unindexed:
        say(f"{unindexed:,} in scope: not fully indexed, so the query may have missed them", err=True)


def _show(previews: list["Preview"], as_json: bool) -> NoReturn:
    def room(one: "Preview") -> str:
        if one.error or one.quota_used is None or one.quota_limit is None:
            return one.error or "no quota"
        used = f"{show_size(one.quota_used)} of {show_size(one.quota_limit)} used"
        lacking = one.quota_used + one.bytes - one.quota_limit
        return f"{used}; " + ("it fits" if one.fits else f"{show_size(lacking)} too little room")

    if as_json:
        print_json([asdict(one) for one in previews])
    else:
        rows = (
            [f"{p.server}/{p.mailbox}", p.messages, show_size(max(0, p.bytes)), room(p)] for p in previews
        )
        print_table(("MAILBOX", "MESSAGES", "GROWS BY", "QUOTA"), rows)
        if passed_over := sum(one.passed_over for one in previews):
            say(f"{passed_over:,} {_PASSED_OVER}")
        say("These are the mailboxes as of the last run or sync. Nothing was changed.")
    sys.exit(0 if all(one.fits for one in previews) else 1)
