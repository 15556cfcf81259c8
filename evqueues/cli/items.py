"""The commands that list and show what is archived."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from evqueues.cli.common import open_as_operator
from evqueues.cli.output import json_option, print_json, print_json_array, print_table, say
from evqueues.model import State, UsageError
from evqueues.units import show_size

if TYPE_CHECKING:
    from evqueues.mime.extract.content import Content
    from evqueues.mime.view import View, ViewPart

_Read = Callable[["ViewPart"], "Content"] | None


@click.command()
@click.option("--server", help="Only this server's.")
@click.option("--mailbox", metavar="M", help="Only this mailbox's, by name or id.")
@click.option(
    "--state",
    type=click.Choice([*map(str, State), "skipped"], case_sensitive=False),
    help='"skipped" lists what was found and left, with the reason.',
)
@json_option
def items(server: str | None, mailbox: str | None, state: str | None, as_json: bool) -> None:
    """List the archive's items."""
    from evqueues.services.mail import list_items

    found = list_items(*open_as_operator(), server=server, mailbox=mailbox, state=state)
    if as_json:
        print_json_array(found)
        return
    rows = (
        (
            i["id"],
            f"{i['server']}/{i['mailbox']}",
            i["state"],
            (i["received"] or "")[:10],
            show_size(i["size"]),
            ", ".join(i["folders"]),
            _note(i),
        )
        for i in found
    )
    print_table(("ID", "MAILBOX", "STATE", "RECEIVED", "SIZE", "FOLDERS", "NOTE"), rows)


def _note(item: dict[str, Any]) -> str:
    if item.get("envelope", {}).get("kind") == "unreadable":
        return "an unreadable journal report"
    return item["reason"] or ("shortcut" if item["shortcut"] else "")


@click.command()
@click.argument("given", metavar="ID")
@click.option("--raw", is_flag=True, help="The message's exact bytes.")
@click.option("--files", is_flag=True, help="Also the text that search finds in its attachments.")
@json_option
def show(given: str, raw: bool, files: bool, as_json: bool) -> None:
    """Show one archived message."""
    from evqueues.mime.view import journaled_view, view
    from evqueues.search.file_reader import reading_files
    from evqueues.services.mail import open_item

    if raw and (as_json or files):
        raise UsageError(f"give --raw or {'--json' if as_json else '--files'}, not both")
    archive, actor = open_as_operator()
    opened = open_item(archive, actor, given, "downloaded" if raw else "read")
    item, content = opened.described, opened.raw
    if raw:
        sys.stdout.buffer.write(content)
        return
    mail = journaled_view(content, with_wrapper=True) if opened.item.journal else view(content)
    with reading_files(archive.config) if files else nullcontext() as read:
        if as_json:
            print_json(item | _as_json(mail, read) | {"flags": opened.flags})
        else:
            _print_mail(item, mail, read)


def _print_mail(item: dict[str, Any], mail: "View", read: _Read) -> None:
    for line in _head(mail):
        say(line)
    say(f"Archived from: {item['server']}/{item['mailbox']}, {', '.join(item['folders'])}")
    if "envelope" in item:
        _print_envelope(item["envelope"], item["reports"])
    if mail.wrapper:
        _print_wrapper(mail.wrapper, read)
    for line in _body(mail, read):
        say(line)


def _as_json(mail: "View", read: _Read) -> dict[str, Any]:
    shown = {
        name: getattr(mail, name) for name in ("subject", "sender", "to", "cc", "date", "text", "protected")
    }
    shown["other_text"] = mail.other_text()
    shown["attachments"] = [
        {"name": part.name, "size": part.size}
        | ({"message": _as_json(part.message, read)} if part.message else _inside(part, read))
        for part in mail.parts
    ]
    shown["invitations"] = _invitations(mail)
    return shown | ({"wrapper": _as_json(mail.wrapper, read)} if mail.wrapper else {})


def _inside(part: "ViewPart", read: _Read) -> dict[str, Any]:
    from evqueues.mime.text import clean

    if not read:
        return {}
    found = read(part)
    return {"text": clean("\n".join([*found.names[1:], *found.texts])).strip(), "problems": found.problems}


def _file_lines(part: "ViewPart", read: _Read) -> Iterator[str]:
    if inside := _inside(part, read):
        yield from ("", f"Text of {part.name}:")
        yield from (f"  {line}" for line in inside["text"].splitlines() if line.strip())
        yield from (f"Not read: {problem}" for problem in inside["problems"])


def _head(mail: "View") -> list[str]:
    heads = {"From": mail.sender, "To": mail.to, "Cc": mail.cc, "Date": mail.date, "Subject": mail.subject}
    return [f"{name}: {value}" for name, value in heads.items() if value]


def _body(mail: "View", read: _Read) -> Iterator[str]:
    yield from (f"Attachment: {part.name} ({show_size(part.size)})" for part in mail.parts)
    yield from ("", *mail.text.splitlines())
    if other := mail.other_text():
        yield from ("", "Only in another version of the text:", *(f"  {line}" for line in other.splitlines()))
    for number, event in enumerate(_invitations(mail)):
        if number or mail.text:
            yield ""
        yield f"{event.pop('kind')}: {event.pop('title')}"
        for name, value in event.items():
            if text := ", ".join(value) if isinstance(value, list) else value:
                yield from (f"  {line}" for line in f"{name.title()}: {text}".splitlines())
    for part in mail.parts:
        if part.message:
            yield from ("", f"Attached message: {part.name}")
            yield from (f"  {line}".rstrip() for line in (*_head(part.message), *_body(part.message, read)))
        else:
            yield from _file_lines(part, read)


def _invitations(mail: "View") -> list[dict[str, Any]]:
    if not mail.calendars:
        return []
    from evqueues.mime.calendar import Person, events

    def named(person: Person) -> str:
        name = (
            f"{person.name} <{person.address}>"
            if person.name and person.address
            else person.name or person.address
        )
        return f"{name} ({person.answer})" if person.answer else name

    return [
        {
            "kind": event.kind,
            "title": event.title,
            "when": event.when(),
            "repeats": event.repeats,
            "where": event.location,
            "organizer": named(event.organizer) if event.organizer else "",
            "attendees": [named(person) for person in event.attendees],
            "description": event.description,
            "comment": event.comment,
        }
        for event in events(*mail.calendars)
    ]


def _print_wrapper(wrapper: "View", read: _Read) -> None:
    """Anyone can write a report, so what it says and holds itself is not left out."""
    heads = {"from": wrapper.sender, "to": wrapper.to, "cc": wrapper.cc, "subject": wrapper.subject}
    for name, value in heads.items():
        if value:
            say(f"Report {name}: {value}")
    for part in wrapper.parts:
        say(f"Report attachment: {part.name} ({show_size(part.size)})")
        for line in filter(None, _file_lines(part, read)):
            say(line)
    for line in filter(None, f"{wrapper.text}\n{wrapper.other_text()}".splitlines()):
        say(f"Report text: {line}")


def _print_envelope(envelope: dict[str, Any], reports: list[str]) -> None:
    if envelope["problem"]:
        say(f"Unreadable journal report: {envelope['problem']}")
    if envelope["kind"] != "plain":
        say(f"Journal reports: {', '.join(reports)}")
        say(
            f"Envelope sender: {envelope['sender']}"
            + (f", on behalf of {envelope['on_behalf_of']}" if envelope["on_behalf_of"] else "")
        )
        for to in envelope["recipients"]:
            how = "".join(f", {way} from {to[way]}" for way in ("expanded", "forwarded") if to[way])
            say(f"Envelope {to['field']}: {to['address']}{how}")
    for delivery in envelope["deliveries"]:
        say(f"Delivered by SMTP: from <{delivery['mail_from']}> to {', '.join(delivery['rcpt_to'])}")
