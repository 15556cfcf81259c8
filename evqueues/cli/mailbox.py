"""`evqueues mailbox`: whose archive is whose."""

import click

from evqueues.cli.common import open_as_operator
from evqueues.cli.output import json_option, print_json, print_table, say
from evqueues.cli.runs import wait_option
from evqueues.units import show_size


@click.group()
def mailbox() -> None:
    """Keep archives with their people.

    A MAILBOX is a name, or an archive's id from `evqueues mailbox list`.
    """


@mailbox.command("list")
@click.argument("server", required=False)
@json_option
def list_mailboxes(server: str | None, as_json: bool) -> None:
    """List the archives, with what the last synchronisation found."""
    from evqueues.services.mailbox_list import list_archives

    found = list_archives(*open_as_operator(), server)
    if as_json:
        print_json(found)
        return
    if not found:
        say("there are no archives yet; `evqueues sync SERVER` finds the mailboxes")
        return
    rows = [
        (
            m["id"],
            f"{m['server']}/{m['name']}",
            m["state"] + (", login waits" if m["login_waits"] else ""),
            "(journal)"
            if m["journal"]
            else (m["policy"] or "-") + ("" if m["policy_known"] else ", only copying"),
            m["items"],
            f"{show_size(m['quota']['used'])} of {show_size(m['quota']['limit'])}" if m["quota"] else "-",
            ", ".join(m["grants"]),
        )
        for m in found
    ]
    print_table(("ID", "MAILBOX", "STATE", "POLICY", "ITEMS", "QUOTA", "GRANTED TO"), rows)


def _relocate(server: str, name: str, new_server: str, new_name: str | None, wait: bool) -> None:
    from evqueues.cli.progress import conclude
    from evqueues.services.mailboxes import relocate

    archive, actor = open_as_operator()
    row, joined = relocate(archive, actor, server, name, new_server, new_name)
    say(
        f"archive {row.id} now belongs to {row.server}/{row.name}"
        + (", with what was archived there since" if joined else "")
    )
    conclude(archive, wait, row.server, [row.name])


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
@click.argument("new_name")
@wait_option
def rename(server: str, name: str, new_name: str, wait: bool) -> None:
    """Keep an archive with a mailbox that has a new name."""
    _relocate(server, name, server, new_name, wait)


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
@click.argument("new_server")
@click.argument("new_name", required=False)
@wait_option
def move(server: str, name: str, new_server: str, new_name: str | None, wait: bool) -> None:
    """Keep an archive with a mailbox that has moved to another server."""
    _relocate(server, name, new_server, new_name, wait)


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
@wait_option
def link(server: str, name: str, wait: bool) -> None:
    """Give a vanished or closed archive back to the mailbox that has its name now."""
    _relocate(server, name, server, None, wait)


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
def close(server: str, name: str) -> None:
    """Keep a leaver's archive as it is. Whoever has the name next gets a new one."""
    from evqueues.services import mailboxes

    row = mailboxes.close(*open_as_operator(), server, name)
    _say_closed(row.id, row.server, row.name, row.state)


def _say_closed(archive_id: str, server: str, name: str, state: str) -> None:
    if state == "closed":
        say(f"archive {archive_id} of {server}/{name} is closed, and keeps its items")
    say(f'whoever has the name "{name}" on {server} from now on has an archive of their own')


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
@click.option("--same-person", is_flag=True, help="They get the earlier archive, with its roles and grants.")
@click.option("--new-person", is_flag=True, help="The earlier archive is closed, and they get none of it.")
def confirm(server: str, name: str, same_person: bool, new_person: bool) -> None:
    """Say whose a mailbox is that looks new, so that its login works again."""
    from evqueues.services import mailboxes

    if same_person == new_person:
        raise click.UsageError("give either --same-person or --new-person")
    row = mailboxes.confirm(*open_as_operator(), server, name, same_person=same_person)
    if same_person:
        say(f"{server}/{row.name} keeps archive {row.id}, and can log in again")
    else:
        _say_closed(row.id, row.server, row.name, row.state)


@mailbox.command("confirm-gone")
@click.argument("server", required=False)
@click.option(
    "--same-people",
    is_flag=True,
    help="The directory has given people new ids: each archive goes to whoever has its name.",
)
def confirm_gone(server: str | None, same_people: bool) -> None:
    """Say that what a server or the directory no longer lists has gone. The archives are kept.

    Without SERVER it confirms the directory's answer for all servers.
    """
    from evqueues.services import mailboxes

    done = mailboxes.confirm_gone(*open_as_operator(), server, same_people=same_people)
    for change, names in done.items():
        kept = ", with the archive kept" if change in ("closed", "vanished") else ""
        say(f"{change}{kept}: {', '.join(names)}")
    if not done:
        say(f"{server} lists all its mailboxes" if server else "the directory's answer counts")


@mailbox.command()
@click.argument("server")
@click.argument("name", metavar="MAILBOX")
@click.argument("reader")
@click.option("--revoke", is_flag=True, help="Take the grant back.")
def grant(server: str, name: str, reader: str, revoke: bool) -> None:
    """Let READER read an archive.

    READER is a name, an archive's id, or person:NAME or group:NAME in the directory.
    """
    from evqueues.services import mailboxes

    row, readers = mailboxes.grant(*open_as_operator(), server, name, reader, revoke=revoke)
    say(f"the archive of {server}/{row.name} is granted to: {', '.join(readers) or 'nobody'}")
