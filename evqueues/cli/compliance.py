"""`evqueues expire` and `clock`."""

import sys

import click

from evqueues.cli.common import open_as_operator
from evqueues.cli.output import json_option, print_json_array, say
from evqueues.cli.removing import follow, outcomes, print_candidates, wait_option, yes_option
from evqueues.formatting import count, timestamp
from evqueues.model import UsageError
from evqueues.units import show_duration


@click.command()
@yes_option
@click.option("--dry-run", is_flag=True, help="Only show, and do not ask.")
@wait_option
@json_option
def expire(yes: bool, dry_run: bool, wait: bool, as_json: bool) -> None:
    """Show the mail whose retention has ended, and remove it if you agree."""
    from evqueues.services import compliance

    if yes and dry_run:
        raise UsageError("give --yes or --dry-run, not both")
    archive, actor = open_as_operator()
    plan = compliance.plan_expiry(archive, actor)
    if plan.warning:
        say(plan.warning, err=True)
    if not plan.candidates and not as_json:
        say("nothing has expired" if archive.config.retention else "no [retention.NAME]: all is kept forever")
    going = sum(not one.stays for one in plan.candidates)
    agreed = yes and going > 0
    if plan.candidates and not as_json:
        print_candidates(plan.candidates, "CATEGORY")
        if going and not yes:
            if not dry_run and sys.stdin.isatty():
                agreed = click.confirm(f"Remove {count(going, 'item')} for good?")
            else:
                say(f"nothing was removed; --yes removes {count(going, 'item')} for good")
    candidates = compliance.expire(archive, actor, plan) if agreed else plan.candidates
    if as_json:
        print_json_array(outcomes(candidates, agreed))
    if agreed:
        follow(archive, candidates, wait, as_json)


@click.command()
@click.option("--accept", is_flag=True, help="The clock is right: let the age of mail go by it.")
def clock(accept: bool) -> None:
    """Show the time that decides when mail is replaced and expires."""
    from evqueues.services.compliance import read_clock

    found = read_clock(*open_as_operator(), accept=accept)
    now, ahead = found.now, found.ahead
    say(f"this host's clock says {timestamp(now)}")
    if ahead:
        say(f"it has jumped ahead by {show_duration(ahead)}, or evqueues was down for that long")
        say(f"mail is replaced and expires as if it were {timestamp(now - ahead)}; {found.remedy}")
    else:
        say("mail is replaced and expires by it")
