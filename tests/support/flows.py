"""The kinds of work that a crash may cut short. Each brings a world to its start and says how it must end."""

import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from evqueues.catalog.tables import envelopes
from evqueues.pipeline.refresh_shortcuts import ask_to_refresh
from evqueues.queues import TaskName
from evqueues.recovery.verify import verify
from evqueues.servers.imap.server import ImapSession
from evqueues.servers.protocol import Appended
from evqueues.services.actor import operator
from evqueues.services.mailboxes import confirm
from evqueues.smtp.intake import Intake
from evqueues.storage.backup import external
from evqueues.storage.compact_vault import ask_to_compact
from evqueues.storage.smtp_queue import ask_to_store_smtp
from evqueues.units import MINUTE
from evqueues.vault.triggers import TXT_TRIGGER
from tests.support.compliance import CATEGORIES, erase, ids
from tests.support.mail import message
from tests.support.site import free_port
from tests.support.vault import with_attachment
from tests.support.world import whole_in

ATTACHMENT = random.Random(1).randbytes(21_000)
TWIN, FILED, RECENT = message("Twin"), with_attachment(ATTACHMENT), with_attachment(ATTACHMENT)
PLACES = [("INBOX", TWIN), ("INBOX", TWIN), ("Filed", FILED)]
JOURNAL = "journal@archive.example.org"


def standing(form, places=PLACES):
    return Counter((folder, form, raw) for folder, raw in places)


@dataclass(frozen=True)
class Flow:
    act: Callable[[], object]
    server: Counter
    """What must stand on the server in the end."""
    vault: set = field(default_factory=lambda: {TWIN, FILED})
    meanwhile: Callable[[], object] = lambda: None
    """What others do between the crash and the restart."""
    check: Callable[[], None] = lambda: None

    def restart_and_check(self, world):
        world.check_nothing_is_lost()
        world.ahead += MINUTE
        self.meanwhile()
        world.let_time_pass()
        world.check_nothing_is_lost()
        found, archive = world.on_the_server(), world.site.archive
        assert not found - self.server, f"doubled or left: {[one[:2] for one in found - self.server]}"
        assert not self.server - found, f"missing: {[one[:2] for one in self.server - found]}"
        items = [(item["state"], archive.read(item["id"])[1]) for item in world.stepper.items()]
        assert sorted(items) == sorted(("archived", raw) for raw in self.vault), "the items differ"
        assert whole_in(world.site.vault) == self.vault, "the vault holds other mail"
        assert not archive.replica or whole_in(world.replica) == self.vault, "the replica holds other mail"
        assert verify(archive).damage == []
        self.check()


def _with_mail(world, journal=False):
    world.open_mailbox(journal)
    world.tick()
    world.drain()
    world.deliver(TWIN, TWIN)
    world.deliver(FILED, folder="Filed")


def _with_replica(world):
    world.site.configure(storage={"replica": world.replica})


def archive(world):
    _with_mail(world)
    world.ask_to_archive()
    return Flow(world.drain, standing("shortcut"))


def backup_by_command(world):
    flow = archive(world)
    flow.act()
    return replace(flow, act=world.back_up)


def backup_by_trigger(world):
    def act():
        begun = external.begin(world.site.archive, hooks=True)
        world.tape = frozenset(whole_in(world.site.vault))
        world.site.archive.vault.create(TXT_TRIGGER, [])
        external.apply_triggers(world.site.archive)
        external.end(world.site.archive, begun.id)

    def let_backup_mode_lapse():
        world.ahead += world.site.archive.config.storage.backup_mode_limit

    return replace(backup_by_command(world), act=act, meanwhile=let_backup_mode_lapse)


def backup_by_replica(world):
    flow = backup_by_command(world)
    _with_replica(world)
    world.ahead += MINUTE
    world.tick()
    return replace(flow, act=lambda: world.drain("mail.A1"))


def shortcut(world):
    flow = backup_by_command(world)
    flow.act()
    return replace(flow, act=world.drain)


def shortcut_without_appenduid(world):
    append = ImapSession.append
    world.monkeypatch.setattr(
        ImapSession, "append", lambda *args, **how: [Appended() for _ in append(*args, **how)]
    )
    return shortcut(world)


def shortcut_over_quota(world):
    append = ImapSession.append

    def refuse_beside_originals(session, folder, mails, **how):
        there = session.describe(folder, session.scan(folder, None).keys)
        if any(entry.size >= len(TWIN) for entry in there.values()):
            return [Appended(error="over quota", over_quota=True)] * len(mails)
        return append(session, folder, mails, **how)

    world.monkeypatch.setattr(ImapSession, "append", refuse_beside_originals)
    return shortcut(world)


def delete(world):
    world.site.policy["after_archive"] = "delete"
    return replace(shortcut(world), server=Counter())


def restore(world, release=shortcut):
    release(world).act()
    world.ask_to_restore()
    return Flow(world.drain, standing("original"))


def restore_deleted(world):
    return restore(world, delete)


def refresh(world):
    flow = shortcut(world)
    flow.act()
    world.site.settings["web"]["url"] = url = "https://new.example.org"
    world.site.configure()
    ask_to_refresh(world.site.archive)

    def check():
        assert all(url.encode() in mail.raw for mail in world.user.mail() if mail.item), "an old link is left"

    return replace(flow, check=check)


def journal(world):
    _with_replica(world)
    _with_mail(world, journal=True)
    world.stepper.send(TaskName.POLL_JOURNALS)
    return Flow(world.drain, Counter())


def journal_failing(world):
    """Its first try finds the spool blocked, so the mail goes by way of Failed to Store."""
    world.spool = world.disk / "spool"  # Beside a vault on S3 too, since it takes a folder to block.
    world.site.configure(storage={"spool": world.spool})
    flow = journal(world)
    world.spool.write_bytes(b"")

    def unblock():
        if world.spool.is_file():
            world.spool.unlink()

    return replace(flow, meanwhile=unblock)


def smtp(world):
    _with_replica(world)
    world.site.configure(smtp={"port": free_port(), "recipients": [JOURNAL]}, servers=None)
    world.tick()
    world.drain()

    def send():
        """A sender that has heard no 250 sends again."""
        intake = Intake(world.site.archive.config, world.stepper.publisher)
        for raw in (TWIN, FILED):
            if raw not in world.owed:
                intake.take("127.0.0.1", "sender@example.org", [JOURNAL], raw)
                world.owed |= {raw}

    def act():
        send()
        with world.site.archive.catalog.write() as db:
            ask_to_store_smtp(db)
        world.drain()

    def check():
        assert len(world.site.archive.catalog.rows(envelopes.select())) == 2, "a delivery is doubled"

    return Flow(act, Counter(), meanwhile=send, check=check)


def _with_recent_mail_too(world):
    """In a pack of its own, which draws on the first for its attachment."""
    _with_replica(world)
    archive(world).act()
    world.deliver(RECENT, age=40)
    world.ask_to_archive()
    world.drain()


def expiry(world):
    world.site.configure(retention=CATEGORIES, policy={"retention": "year"})
    _with_recent_mail_too(world)
    world.site.configure(expiry={"every": "1d"})
    world.owed = frozenset([RECENT])

    def act():
        world.tick()
        world.drain()

    return Flow(act, standing("shortcut", [("INBOX", RECENT)]), {RECENT})


def compaction(world):
    """One pack is rewritten without an erased message, and then merged with another."""
    _with_recent_mail_too(world)
    erase(world.site, *ids(world.stepper, TWIN))
    world.owed -= {TWIN}
    world.drain("storage.upkeep")
    with world.site.archive.catalog.write() as db:
        ask_to_compact(db, merge_before=time.time() + MINUTE)
    return Flow(world.drain, standing("shortcut", [("Filed", FILED), ("INBOX", RECENT)]), {FILED, RECENT})


def then_restore(begin):
    """The restore is done before the interrupted work is taken up again."""

    def flow(world):
        def meanwhile():
            world.ask_to_restore()
            world.tick()
            world.drain("mail.A1", "mail.A3")

        return replace(begin(world), meanwhile=meanwhile, server=standing("original"))

    flow.__name__ = f"{begin.__name__}_then_restore"
    return flow


def then_new_uidvalidity(begin):
    """And a Run Now, which meets the renumbered mail before the interrupted work does."""

    def flow(world):
        def meanwhile():
            world.renumber()
            is_empty = not world.user.mail()
            world.ask_to_archive()
            world.drain()
            if is_empty:  # Nothing tells it from a new person's, and a shortcut shows its message's text.
                world.let_time_pass()
                assert not world.user.mail(), "written into a mailbox that may be somebody else's"
                confirm(world.site.archive, operator(), "mail", world.user.name, same_person=True)

        return replace(begin(world), meanwhile=meanwhile)

    flow.__name__ = f"{begin.__name__}_then_new_uidvalidity"
    return flow
