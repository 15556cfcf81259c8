"""The commands that tell what is going on."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from evqueues.cli.common import open_as_operator
from evqueues.cli.output import json_option, print_json, print_table, say
from evqueues.cli.status_check import Checkable
from evqueues.model import UsageError
from evqueues.units import show_duration, show_size

if TYPE_CHECKING:
    from evqueues.monitoring.model import Health, IndexStatus, Status, Wait


@click.command(cls=Checkable)
@json_option
def status(as_json: bool) -> None:
    """What is wrong and what would mend it, each role, and counts by state."""
    from evqueues.services.overview import status_of

    found = status_of(*open_as_operator())
    if as_json:
        print_json(found)
        return
    _print_problems(found)
    say()
    print_table([state.upper() for state in found["counts"]], [list(found["counts"].values())])
    if waits := [wait for wait in found["waiting"] if not wait["problem"]]:
        say()
        say("Waiting")
        _print_waits(waits)
    for title, reasons in (
        ("Not archived", found["skipped"]),
        ("Archived and left in place", found["left_in_place"]),
    ):
        if reasons:
            say()
            say(title)
        for reason, total in reasons.items():
            say(f"  {total:,}: {reason}")
    _print_servers(found)
    _print_index(found["index"])
    _print_vault(found)
    if found["work"]:
        say(f"Work that is queued or running: {found['work']:,}")
    _print_machinery(found["health"])


def _print_waits(waits: list["Wait"]) -> None:
    from evqueues.cli.progress import print_wait

    for wait in waits:
        print_wait(wait["what"], wait["seconds"], wait["cause"], wait["remedy"])


def _print_problems(found: "Status") -> None:
    if not found["health"]["problems"]:
        say("OK: nothing is late or failing")
    for problem in found["health"]["problems"]:
        say(f"{problem['severity'].upper()}: {problem['summary']}")
        for line in problem["details"]:
            say(f"  {line}")
        if waits := [wait for wait in found["waiting"] if wait["problem"] == problem["key"]]:
            _print_waits(waits)
        else:
            say(f"    -> {problem['remedy']}")


def _print_machinery(health: "Health") -> None:
    for disk in health["disks"]:
        say(f"Free on the disk of {disk['path']}: {show_size(disk['free'])}.")
    alerts = health["alerts"]
    sent = f"the last went out {alerts['last_sent']}" if alerts["last_sent"] else "none has gone out yet"
    say(f"Alerts: {sent if alerts['configured'] else 'off; [alerts] in the config turns them on'}.")
    say()
    if all(role["state"] == "idle" for role in health["roles"]):
        say("`evqueues up` is not running, so nothing is scheduled, polled or retried by itself.")
        return
    rows = [
        (
            role["name"],
            role["state"],
            ", ".join(p["name"] + " (silent)" * p["silent"] for p in role["processes"]),
        )
        for role in health["roles"]
    ]
    print_table(("ROLE", "STATE", "PROCESSES"), rows)


def _print_servers(found: "Status") -> None:
    say()
    rows = []
    for s in found["servers"]:
        schedule = "in a period" if s["in_period"] else s["next_period"] or "none"
        rows.append(
            (
                s["name"],
                "paused" if s["paused"] else "down" if s["error"] else "ok",
                s["mailboxes"],
                s["last_pass"] or "never",
                schedule,
            )
        )
    print_table(("SERVER", "STATE", "MAILBOXES", "LAST PASS", "NEXT PERIOD"), rows)
    if found["journals"]:
        say()
        print_table(
            ("JOURNAL", "BACKLOG", "OLDEST", "FAILED", "UNREADABLE REPORTS"),
            [
                (
                    f"{j['server']}/{j['mailbox']}",
                    j["backlog"],
                    j["oldest"] or "-",
                    j["failed"],
                    j["unreadable_reports"],
                )
                for j in found["journals"]
            ],
        )
    if found["smtp_spool"]:
        say(f"Mail from SMTP in the spool: {found['smtp_spool']:,}")
    if found["smtp_spool_full"]:
        say("The spool is full, so SMTP senders are told to try later. A backup empties it.")


def _print_index(index: "IndexStatus") -> None:
    left = f", {index['left_to_rebuild']:,} to go" if index["state"] != "ready" else ""
    say()
    say(f"Index: {index['state']}{left}. Items that wait for it: {index['waiting']:,}.")
    if index["unindexed"]:
        say(f"Not fully indexed: {index['unindexed']:,}. `evqueues search is:unindexed` finds them all.")
    for cause, total in index["causes"].items():
        say(f"  {total:,}: {cause}")
    for item in index["examples"]:
        say(f"  {item['id']}  {'; '.join(item['problems'])}")


def _print_vault(found: "Status") -> None:
    vault, backup = found["vault"], found["vault"]["last_backup"]
    say()
    say(
        f"Vault: {show_size(vault['mail_bytes'])} of mail in {show_size(vault['bytes'])}. "
        f"Shortcuts: {found['shortcuts']:,}."
    )
    last = f"{backup['at']}, by {backup['by']}" if backup else "none"
    say(
        f"Last backup: {last}. Files that are not backed up: {vault['unsecured_files']:,} of {vault['files']:,}."
    )
    say(f"Every file has been verified since: {vault['verified'] or 'not yet'}.")
    if vault["locked_packs"]:
        ends = f" The last lock ends {vault['locked_until']}." if vault["locked_until"] else ""
        kept = "Dropped packs that Object Lock still keeps, with any removed mail in them"
        say(f"{kept}: {vault['locked_packs']:,}.{ends}")
    if damage := vault["damage"]:
        unreadable = sum(one["unreadable"] for one in damage)
        say(f"DAMAGE: {len(damage):,}, with {unreadable:,} items that cannot be read. Run `evqueues repair`.")
    for one in damage[:10]:
        say(f"  found {one['since']}: {one['problem']}")


@click.command()
def alerts() -> None:
    """Look for problems once, and send the alerts that are due. Running processes do this by themselves."""
    from evqueues.config.load import load_config
    from evqueues.monitoring.alerts.look import look

    config = load_config()
    if config.alerts is None:
        raise UsageError(f'{config.path} has no [alerts]; add it, with urls_file = "alerts.urls"')
    sys.exit(1 if look(config, config.alerts) else 0)


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """Each queue's length, and the age of its oldest message."""
    from evqueues.runner.waiting import has_standing_workers
    from evqueues.services.overview import queue_states

    archive, actor = open_as_operator()
    found = queue_states(archive, actor, live=has_standing_workers(archive))
    if as_json:
        print_json(list(map(asdict, found)))
        return
    rows = [
        (
            q.name,
            q.length,
            show_duration(q.oldest_age) if q.oldest_age else "-",
            q.delayed,
            "" if q.open else "resting",
        )
        for q in found
    ]
    print_table(("QUEUE", "LENGTH", "OLDEST", "DELAYED", ""), rows)


@click.command()
@click.argument("given", metavar="ID")
@json_option
def why(given: str, as_json: bool) -> None:
    """One item's story, and what it waits for."""
    from evqueues.services.overview import story_of

    found = story_of(*open_as_operator(), given)
    if as_json:
        print_json(found)
        return
    say(
        f"{found['id']} of {found['server']}/{found['mailbox']}, received {found['received']}, "
        f"is {found['state'] or 'not stored'}"
    )
    if found.get("server_id"):
        say(f"Its id on the server is {found['server_id']}")
    for step in found["story"]:
        say(f"  {step['at']}  {step['what']}")
    for wait in found["waiting"]:
        say(f"Waiting in {wait['folder']} since {wait['since']}: {wait['cause']}")
        say(f"  -> {wait['remedy']}")
    if not found["waiting"]:
        say("It waits for nothing.")
