"""Report mode's output."""

import sys
from collections.abc import Sequence

from evqueues.archive.handle import Archive
from evqueues.cli.output import print_csv, print_json, print_table, say
from evqueues.cli.progress import follow
from evqueues.services.actor import Actor
from evqueues.services.overview import final_report
from evqueues.services.runs import ask_for_report
from evqueues.units import show_size


def run_report(archive: Archive, actor: Actor, server: str, only: Sequence[str], form: str) -> None:
    run = ask_for_report(archive, actor, server, only)
    follow(archive, wait=True)
    report = final_report(archive, actor, server, run)
    found, notes = report.mailboxes, report.unmatched
    lines = []
    for one in found:
        if one["error"]:
            lines.append((one["mailbox"], "error", 0, 0, one["error"]))
        if not one["error"] or one["mailbox"] in report.scanned:
            lines.append((one["mailbox"], "take", one["items"], one["bytes"], ""))
            lines += [
                (one["mailbox"], "leave", left["items"], left["bytes"], left["reason"])
                for left in one["left"]
            ]
    if form == "json":
        print_json(report.as_json())
    elif form == "csv":
        print_csv(
            ("mailbox", "action", "items", "bytes", "reason"),
            lines + [("", "unmatched", 0, 0, note) for note in notes],
        )
    else:
        print_table(
            ("MAILBOX", "A RUN WOULD", "ITEMS", "SIZE", "REASON"),
            [(*line[:3], show_size(line[3]), line[4]) for line in lines],
        )
        total = show_size(sum(one["bytes"] for one in found))
        count = sum(one["items"] for one in found)
        say()
        for note in notes:
            say(note)
        taken = f"would take {count:,} {'item' if count == 1 else 'items'}, {total}"
        if not any(one["error"] for one in found):
            say(f"A run {taken}. Nothing was changed.")
        elif report.scanned:
            say(f"The report is incomplete. Of what could be read, a run {taken}. Nothing was changed.")
        else:
            say("Nothing could be read, so the report cannot say what a run would take.")
    sys.exit(1 if any(one["error"] for one in found) else 0)
