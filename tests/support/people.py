"""People who come, go and share."""

import shutil

from click.testing import CliRunner

from evqueues.catalog.tables import folders
from evqueues.cli.main import main
from evqueues.services.actor import operator
from evqueues.services.mailbox_list import list_archives
from evqueues.units import MINUTE
from tests.support.runs import forget_catalog
from tests.support.site import eventually

WAITS = "until an administrator has confirmed"


def validity(user):
    with user.client() as imap:
        return imap.folder_status("INBOX")[b"UIDVALIDITY"]


def make_again(user, keep=()):
    """Delete the account and make it anew, with some of its mail."""
    before = validity(user)

    def differs():
        shutil.rmtree(user.dovecot.maildir(user.name))
        return validity(user) != before

    eventually(differs)
    put(user, keep)


def make_with_validity(user, number, folders=()):
    """Make the account anew and empty, with one UIDVALIDITY for its inbox and these folders."""
    inbox = user.dovecot.maildir(user.name)
    shutil.rmtree(inbox, ignore_errors=True)
    for path in (inbox, *(inbox / f".{name}" for name in folders)):
        for part in ("cur", "new", "tmp"):
            (path / part).mkdir(parents=True)
        (path / "dovecot-uidlist").write_text(f"3 V{number} N1\n")
        for one in (path, *path.iterdir()):
            user.dovecot.own(one)
    assert validity(user) == number


def swap_mailboxes(one, other):
    first, second = (user.dovecot.maildir(user.name).parent for user in (one, other))
    aside = first.rename(first.with_suffix(".aside"))
    second.rename(first)
    aside.rename(second)


def put(user, mails):
    with user.client() as imap:
        for mail in mails:
            imap.append(mail.folder, mail.raw, mail.flags, mail.received)


def waits(stepper):
    return "--same-person" in str(stepper.status())


def mailbox(*words, status=0):
    result = CliRunner().invoke(main, ["mailbox", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def who(site):
    keys = ("id", "server", "name", "state", "items", "grants")
    return sorted([one[key] for key in keys] for one in list_archives(site.archive, operator()))


def assert_the_vault_knows(site):
    before = who(site)
    forget_catalog(site)
    assert who(site) == before


def minutes_later(site):
    with site.archive.catalog.write() as db:
        db.execute(folders.update().values(readers_at=folders.c.readers_at - 3 * MINUTE))
