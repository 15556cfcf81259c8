"""The demo's steps. Each runs the command that an administrator would type, then checks the Maildirs."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email import message_from_bytes
from email.policy import default
from hashlib import sha256
from textwrap import fill, indent
from typing import Any

from evqueues.config.settings import Config
from evqueues.demo.company import JOURNAL, OLDER_THAN_DAYS, ROLES, SERVER, mail_of
from evqueues.model import EvqueuesError, State
from evqueues.queues import TaskName, route
from evqueues.units import show_size


def _on(message: TaskName) -> str:
    return f"{message.label} ({route(message, SERVER)})"


def _expect(holds: object, fault: str) -> None:
    if not holds:
        raise EvqueuesError(f"the demo went wrong: {fault}")


def _size(mails: Sequence[bytes]) -> str:
    return show_size(sum(map(len, mails)))


@dataclass
class Tour:
    config: Config
    command: Callable[[Sequence[str]], str]
    """Runs an evqueues command and gives its output. Raises if it fails."""
    echo: Callable[[str], None]

    def __post_init__(self) -> None:
        self._originals = mail_of(self.config, *ROLES)
        self._reports = mail_of(self.config, JOURNAL)
        self._steps = 0

    def introduce(self) -> None:
        self.echo(f"A made-up company's mail is in {self.config.path.parent}")
        self._say(
            f"The Maildirs of {', '.join(ROLES)} hold {len(self._originals)} messages ({_size(self._originals)}), "
            f"and the journal holds {len(self._reports)} reports. The policy archives read mail that is over "
            f"{OLDER_THAN_DAYS} days old, and replaces the larger messages with shortcuts."
        )
        self._step("Start", "Redis, the workers, beat, Flower and the web app start, as with `evqueues up`.")

    def take(self) -> str:
        """Go through the steps, and give the id of an item that is still a shortcut."""
        self._report()
        self._run_now()
        self._back_up()
        item, other, *_ = self._shortcuts()
        self._show_shortcut(item)
        self._search()
        self._restore(item)
        self._step("Verify", "Every file in the vault is read and held against its checksums.")
        self._run("verify")
        return str(other["id"])

    def _report(self) -> None:
        self._step(
            "Report",
            f"{_on(TaskName.CHECK_SYSTEM)} sends a {_on(TaskName.CHECK_MAILBOX)} for each mailbox, which tells "
            "what a run would do.",
        )
        self._run("run-now", SERVER, "--report")
        _expect(not self._items(ROLES), "the report archived mail")

    def _run_now(self) -> None:
        self._step(
            "Run Now",
            f"{_on(TaskName.PROCESS_SYSTEM)} sends a {_on(TaskName.PROCESS_MAILBOX)} for each mailbox. That marks "
            f"old mail pending and hands it to {_on(TaskName.STORE_ITEM)}, which writes it to the vault and "
            f"reads it back. The journal has its own {_on(TaskName.JOURNAL_PROCESS_MAILBOX)}, which beat also "
            "sends every minute.",
        )
        self._run("run-now", SERVER, "--wait")
        _expect(len(self._items([JOURNAL])) == len(self._reports), "the journal's reports are not all stored")

        self._step("Wait for a backup", "Nothing is replaced or deleted until the vault is backed up.")
        stored = [item for item in self._items([*ROLES, JOURNAL]) if item["state"] == State.STORED]
        _expect(stored, "nothing waits for a backup")
        self._run("why", stored[0]["id"])
        mail, reports = mail_of(self.config, *ROLES), mail_of(self.config, JOURNAL)
        _expect((mail, reports) == (self._originals, self._reports), "mail was changed before the backup")
        self._say(f"Checked: all {len(mail)} messages and {len(reports)} reports are there, byte for byte.")

    def _back_up(self) -> None:
        self._step(
            "Back up",
            "Any backup command will do. When it has exited 0 and a sample has been read back out of the backup, "
            f"{_on(TaskName.UPDATE_SHORTCUT)} replaces the originals, and {_on(TaskName.POST_PROCESS)} empties "
            "the journal.",
        )
        self._run(
            "backup",
            "--wait",
            "--",
            "cp",
            "-R",
            str(self.config.vault_dir),
            str(self.config.path.parent / "backup"),
        )
        items, mail = self._items(ROLES), mail_of(self.config, *ROLES)
        _expect({item["state"] for item in items} == {State.ARCHIVED}, "not every item is archived")
        _expect(len(mail) == len(self._originals), "the mailboxes hold another number of messages")
        _expect(not mail_of(self.config, JOURNAL), "the journal is not empty")
        replaced = {sha256(raw).hexdigest() for raw in set(self._originals) - set(mail)}
        _expect(replaced == {item["sha256"] for item in self._shortcuts()}, "the wrong mail was replaced")
        self._say(
            f"Checked: {len(replaced)} messages are now shortcuts, and the mailboxes went from "
            f"{_size(self._originals)} to {_size(mail)}. The other {len(items) - len(replaced)} archived messages "
            "stay in place, as small mail, drafts and signed mail do. The journal is empty."
        )

    def _show_shortcut(self, item: dict[str, Any]) -> None:
        raw = self._shortcut_of(item)
        _expect(raw, f"{item['mailbox']} has no shortcut for {item['id']}")
        self._step(
            "A shortcut",
            f"In {item['mailbox']}/{item['folders'][0]}, these {_size([raw])} stand for {show_size(item['size'])}.",
        )
        shortcut = message_from_bytes(raw, policy=default)
        heads = "".join(f"{name}: {shortcut[name]}\n" for name in ("From", "To", "Date", "Subject"))
        body = shortcut.get_body(("plain",))
        self._quote(f"{heads}\n{body.get_content() if body else ''}")

    def _search(self) -> None:
        self._step("Search", f"{_on(TaskName.INDEX_ITEMS)} has indexed all that is stored, attachments too.")
        query = "mailbox:support courier"
        self._run("search", query, "--limit", "3")
        _expect(
            json.loads(self.command(["search", query, "--limit", "1000", "--json"])),
            "the search found nothing",
        )

    def _restore(self, item: dict[str, Any]) -> None:
        self._step("Restore", f"{_on(TaskName.RESTORE_ITEM)} puts the message back and removes its shortcut.")
        before = mail_of(self.config, item["mailbox"])
        self._run("restore", "--wait", item["id"])
        back = [raw for raw in mail_of(self.config, item["mailbox"]) if raw not in before]
        original = [raw for raw in self._originals if sha256(raw).hexdigest() == item["sha256"]]
        _expect(back and back == original, "the restored message is not the original")
        _expect(not self._shortcut_of(item), "the shortcut is still there")
        self._say(f"Checked: its {len(back[0]):,} bytes are the original's, and the shortcut is gone.")

    def _items(self, mailboxes: Sequence[str]) -> list[dict[str, Any]]:
        return [
            item for item in json.loads(self.command(["items", "--json"])) if item["mailbox"] in mailboxes
        ]

    def _shortcuts(self) -> list[dict[str, Any]]:
        found = [item for item in self._items(ROLES) if item["shortcut"]]
        _expect(len(found) > 1, "the originals did not become shortcuts")
        return found

    def _shortcut_of(self, item: dict[str, Any]) -> bytes:
        mail = mail_of(self.config, item["mailbox"])
        return next((raw for raw in mail if message_from_bytes(raw)["X-Evqueues-Item"] == item["id"]), b"")

    def _step(self, title: str, text: str) -> None:
        self._steps += 1
        self.echo(f"\n{self._steps}. {title}")
        self._say(text)

    def _say(self, text: str) -> None:
        self.echo(indent(fill(text, 76, break_on_hyphens=False), "   "))

    def _run(self, *words: str) -> None:
        self.echo(f"   $ evqueues {shlex.join(words)}")
        self._quote(self.command(words))

    def _quote(self, text: str) -> None:
        self.echo("\n".join(f"   | {line}".rstrip() for line in text.splitlines()))
