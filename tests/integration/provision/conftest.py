import json
import secrets
import shutil

import pytest
from click.testing import CliRunner

from evqueues.archive.ledger import seal
from evqueues.catalog import people, problems
from evqueues.cli.main import main
from evqueues.services.actor import operator
from evqueues.services.compliance import plan_expiry
from evqueues.services.mailbox_list import list_archives
from tests.support.mail import User, message
from tests.support.people import swap_mailboxes
from tests.support.runs import run_and_back_up, sync
from tests.support.servers.slapd import Slapd


class Company:
    """The board's mail is left alone and kept ten years. The staff's becomes shortcuts, and is kept one."""

    def __init__(self, site, stepper, slapd):
        self.site, self.stepper, self.slapd = site, stepper, slapd
        self._suffix = secrets.token_hex(4)
        for group in ("board", "sales"):
            slapd.add_group(group)
        slapd.add_group("staff", "sales")
        site.settings["policies"]["gentle"] = {"older_than": "30d", "retention": "decade"}
        site.policy["retention"] = "year"
        site.settings["retention"] = {"decade": {"keep_for": "10y"}, "year": {"keep_for": "1y"}}

    def turn_on(self):
        groups = {self.slapd.dn("board"): "gentle", "staff": "standard"}
        server = {"groups": groups, "policy": None, "mailboxes": []}
        self.site.configure(server=server, directory=self.slapd.settings())

    def user(self, stem, mails=1):
        user = User(self.site.dovecot, f"{stem}-{self._suffix}")
        self.site.dovecot.add_user(user.name)
        user.deliver(*(message() for _ in range(mails)))
        return user

    def hire(self, stem, *groups, mails=1):
        user = self.user(stem, mails)
        self.slapd.add_person(user.name, groups=groups)
        return user

    def home(self, user):
        return self.site.dovecot.maildir(user.name).parent

    def swap_mailboxes(self, one, other):
        swap_mailboxes(one, other)

    def swap_names(self, one, other):
        self.slapd.rename(one.name, "aside")
        self.slapd.rename(other.name, one.name)
        self.slapd.rename("aside", other.name)

    def delete_mailbox(self, user):
        shutil.rmtree(self.home(user))

    def sync(self):
        return sync(self.stepper)

    def archive_all(self):
        self.sync()
        run_and_back_up(self.stepper)

    def archives(self, state="active"):
        listed = list_archives(self.site.archive, operator())
        return {one["name"].partition("-")[0]: one for one in listed if one["state"] == state}

    def policies(self):
        return {name: one["policy"] for name, one in self.archives().items()}

    def expiring(self):
        found = plan_expiry(self.site.archive, operator()).candidates
        return sorted({one.mailbox.partition("-")[0] for one in found})

    def problems(self):
        archive = self.site.archive
        return "\n".join(
            f"{row.what}: {row.cause}" for row in archive.catalog.rows(problems.current(archive.config))
        )

    def people(self):
        with self.site.archive.catalog.read() as db:
            return {one["login"].partition("-")[0]: one for one in people.all_people(db).values()}

    def ledger(self):
        seal(self.site.archive)
        return sorted(path.name for path in self.site.vault.rglob("*") if path.is_file())

    def command(self, *words, status=0):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def report(self, status=0):
        return json.loads(self.command("sync", "mail", "--report", "--json", status=status))


@pytest.fixture
def company(site, stepper):
    with Slapd() as slapd:
        made = Company(site, stepper, slapd)
        made.turn_on()
        yield made


def shortcuts(user):
    return sum(b"X-Evqueues-Item" in raw for raw in user.raws())
