"""Taking mail out of the archive: straight to files, or as a job for the workers."""

import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evqueues.cli.common import Command, open_as_operator
from evqueues.cli.output import json_option, print_json, print_table, say
from evqueues.cli.runs import mailbox_option, query_option, server_option
from evqueues.formatting import count
from evqueues.model import EvqueuesError, UsageError
from evqueues.units import show_size

if TYPE_CHECKING:
    from evqueues.archive.handle import Archive
    from evqueues.services.actor import Actor
    from evqueues.services.exports import ExportInfo, ExportRequest


format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["eml", "mbox", "pdf"], case_sensitive=False),
    default="eml",
    show_default=True,
)
load_file_option = click.option(
    "--load-file", is_flag=True, help="Add a Concordance DAT for review tools, with natives and text."
)
prefix_option = click.option(
    "--prefix", default="EVQ", show_default=True, help="Of the load file's control numbers."
)


def _choice_of_mail(command: Command) -> Command:
    everything = click.option("--all", "everything", is_flag=True, help="The whole archive.")
    return mailbox_option(server_option(query_option(everything(load_file_option(prefix_option(command))))))


def _request(
    archive: "Archive",
    only: tuple[str, ...],
    server: str | None,
    query: str,
    everything: bool,
    **options: Any,
) -> "ExportRequest":
    from evqueues.services.exports import ExportRequest
    from evqueues.transfer.selection import named_archives

    if everything == bool(only or server or query.strip()):
        raise UsageError("say what to export with --mailbox, --server and --query, or else with --all")
    if (ids := named_archives(archive, server, only)) is not None and not ids:
        raise UsageError(f"nothing of {server} is archived yet")
    return ExportRequest(query, sorted(ids or ()), **options)


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@_choice_of_mail
@click.option(
    "--format",
    "form",
    type=click.Choice(["eml", "mbox", "maildir", "pdf", "zip"], case_sensitive=False),
    help="Default: mbox if TARGET ends so, or else eml. With zip, or a TARGET that ends in .zip, it is one file.",
)
@json_option
def export(target: Path, form: str | None, as_json: bool, **choice: Any) -> None:
    """Write mailboxes, or what a query finds, to a new folder or zip file, with a manifest."""
    from evqueues.cli.progress import progress_bar
    from evqueues.services.transfer import export_files

    archive, actor = open_as_operator()
    form = form or {".zip": "zip", ".mbox": "mbox"}.get(target.suffix.lower(), "eml")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar("messages") as show:
        written = export_files(archive, actor, _request(archive, format=form, **choice), target, show)
    for one in written.problems:
        say(f"{one.item_id}: {one.problem or 'expired or erased'}", err=True)
    summary = written.summary
    for line in (*summary.lacks, *summary.notes):
        say(line, err=True)
    if as_json:
        print_json(written.head)
    else:
        say(f"{summary.counts.exported:,} exported to {target}, {summary.counts.unreadable:,} unreadable")
    sys.exit(1 if summary.counts.unreadable else 0)


@click.group()
def exports() -> None:
    """Exports that the workers write and keep for a while, as the web app has them."""


@exports.command()
@_choice_of_mail
@format_option
@click.option("--name", default="", help="To know it by.")
@click.option("--wait", is_flag=True, help="Return only when it is written.")
@json_option
def start(form: str, wait: bool, as_json: bool, **choice: Any) -> None:
    """Fix a set of mail, and have the workers export it."""
    from evqueues.services.exports import start_export

    archive, actor = open_as_operator()
    info = start_export(archive, actor, _request(archive, format=form, **choice))
    print_export(see_through(archive, actor, info, wait=wait), as_json)


@exports.command("list")
@json_option
def list_(as_json: bool) -> None:
    """The exports that are being written or kept."""
    from evqueues.services.exports import list_exports

    found = list_exports(*open_as_operator(), limit=None)
    if as_json:
        print_json([asdict(one) for one in found])
    elif found:
        rows = (
            (one.id, one.name, one.who, one.asked_at, one.format, one.messages, _state(one)) for one in found
        )
        print_table(("ID", "Name", "By", "Started", "Format", "Messages", "State"), rows)
    else:
        say("there are no exports")


@exports.command()
@click.argument("export_id", metavar="ID")
@json_option
def show(export_id: str, as_json: bool) -> None:
    """How far an export is, and what it lacks."""
    from evqueues.services.exports import get_export

    print_export(get_export(*open_as_operator(), export_id), as_json)


@exports.command()
@click.argument("export_id", metavar="ID")
@click.argument("target", type=click.Path(path_type=Path))
def download(export_id: str, target: Path) -> None:
    """Save an export as a new zip file, and first wait until it is written."""
    from evqueues.services.exports import get_export

    archive, actor = open_as_operator()
    print_export(see_through(archive, actor, get_export(archive, actor, export_id), target), False)
    say(f"saved as {target}")


@exports.command()
@click.argument("export_id", metavar="ID")
def delete(export_id: str) -> None:
    """Delete an export, or end one that is being written."""
    from evqueues.services.exports import delete_export

    delete_export(*open_as_operator(), export_id)
    say(f"export {export_id} is deleted")


def see_through(
    archive: "Archive", actor: "Actor", info: "ExportInfo", target: Path | None = None, *, wait: bool = False
) -> "ExportInfo":
    """Leave it to the running workers, unless there are none, or it is waited for, or it is to be saved."""
    from evqueues.broker.publisher import open_publisher
    from evqueues.cli.progress import check_workers, progress_bar
    from evqueues.jobs.execute import dispatch
    from evqueues.runner.waiting import has_standing_workers, workers
    from evqueues.services.exports import get_export
    from evqueues.services.transfer import require_zip_target, save_export

    if target:
        require_zip_target(target)
    if info.state != "done":
        check_workers(archive, "the export")
        if not (wait or target) and has_standing_workers(archive):
            dispatch(archive, open_publisher(archive.config))
            return info
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with workers(archive) as keep_going, progress_bar("messages") as show_progress:
            earlier_error = info.error
            while (info := get_export(archive, actor, info.id)).state != "done":
                if info.error and not earlier_error:
                    raise EvqueuesError(
                        f"export {info.id} is delayed, and is tried again later: {info.error}"
                    )
                show_progress(info.done, info.total)
                keep_going(archive)
                time.sleep(0.2)
    if target:
        save_export(archive, actor, info.id, target)
    return info


def _state(info: "ExportInfo") -> str:
    if info.state == "done":
        return "done" if info.complete else "done, not complete"
    return f"{info.state}, {100 * info.done // max(info.total, 1)}%"


def print_export(info: "ExportInfo", as_json: bool) -> None:
    if as_json:
        print_json(asdict(info))
        return
    say(f"export {info.id}: {count(info.messages, 'message')} as {info.format}; {_state(info)}")
    for line in filter(None, (info.error, *info.lacks, *info.notes)):
        say(f"  {line}")
    for one in info.problems:
        say(f"  {one.item}: {one.problem}")
    if info.size is not None:
        say(
            f"  {show_size(info.size)}, kept until {info.expires_at}: `evqueues exports download {info.id} FILE.zip`"
        )
