"""A site with one mailbox, a clock that can be put forward, and the checks that its mail is safe."""

import os
import secrets
import time
from collections import Counter
from contextlib import suppress

from sqlalchemy import select

from evqueues.catalog import locations, tables
from evqueues.catalog.packs import is_condemned
from evqueues.catalog.tables import LocationState, dropped, files, work
from evqueues.model import DELETED, SEEN
from evqueues.queues import TaskName
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.services.requests import ask_to_restore
from evqueues.storage.backup import external
from evqueues.units import HOUR
from evqueues.vault.paths import SPOOL_BATCHES, SPOOL_SMTP
from tests.support.mail import Seen, days_ago
from tests.support.snapshots import BucketFolder
from tests.support.vault import Reader

INDEX = "storage.index"
"""Left out: the index is derived, and nothing is released or removed on its word here."""


class MaildirUser:
    """As much of `User` as can be done with the files alone."""

    def __init__(self, root):
        self.root, self.name = root, root.name
        self._make("INBOX")

    def _make(self, folder):
        path = self.root if folder == "INBOX" else self.root / f".{folder}"
        for part in ("cur", "new", "tmp"):
            (path / part).mkdir(parents=True, exist_ok=True)
        return path

    def deliver(self, *raws, folder="INBOX", age=400):
        for number, raw in enumerate(raws):
            path = self._make(folder) / "cur" / f"{secrets.token_hex(4)}:2,S"
            path.write_bytes(raw)
            os.utime(path, (days_ago(age).timestamp() - number,) * 2)

    def mail(self):
        seen = []
        for path in self.root.glob("**/cur/*"):
            folder = "INBOX" if path.parents[1] == self.root else path.parents[1].name[1:]
            flags = frozenset([SEEN] if "S" in path.name.partition(":2,")[2] else [])
            seen.append(Seen(folder, path.name, path.read_bytes(), flags, path.stat().st_mtime))
        return seen


class _Salvager(Reader):
    def __init__(self, root):
        self.root, self.parts, self.tables = root, {}, []
        for path in root.rglob("*.pack"):
            with suppress(AssertionError):  # It is torn.
                self.read_pack(path.read_bytes())


def whole_in(root):
    """The messages that a vault, a spool or a part of one gives back by itself."""
    reader, found = _Salvager(root), set()
    for table in reader.tables:
        for item in table["items"]:
            with suppress(KeyError):  # A part is in a pack that is not here.
                recipe = table["recipes"].get(item["sha256"], [{"part": item["sha256"]}])
                found.add(b"".join(map(reader.step, recipe)))
    return found


class World:
    def __init__(self, stepper, monkeypatch, kind="imap", s3=None):
        self.stepper, self.site, self.monkeypatch, self.kind = stepper, stepper.site, monkeypatch, kind
        self.disk = self.site.folder / "disk"
        """Holds the vault, the spool, the replica and the Maildirs."""
        self.disk.mkdir()
        self.bucket = s3 and BucketFolder(s3, s3.bucket())
        """Holds the first three instead, if there is one."""
        root = self.bucket or self.disk
        self.site.vault, self.spool, self.replica = (root / one for one in ("vault", "spool", "replica"))
        self.site.configure(storage={"vault": self.site.vault, "spool": self.spool}, s3=s3 and s3.settings)
        self.user = None
        self.owed = frozenset()
        """The messages that must not be lost."""
        self.tape = frozenset()
        """The messages in the last backup that succeeded."""
        self.ahead, now = 0, time.time
        monkeypatch.setattr(time, "time", lambda: now() + self.ahead)
        if self.site.settings.get("catalog_url"):
            monkeypatch.setattr("evqueues.catalog.postgres._skew", lambda _: 0)  # Its clock goes forward too.

    def open_mailbox(self, journal=False):
        if self.kind == "imap":
            self.user = self.site.user(journal)
            return
        self.user = MaildirUser(self.disk / "mail" / "ann")
        self.site.server.clear()
        names = {"journal_mailboxes" if journal else "mailboxes": ["ann"]}
        path = self.disk / "mail" / "{mailbox}"
        self.site.configure(server={"kind": "maildir", "path": path, "policy": "standard"} | names)

    def deliver(self, *raws, **where):
        self.user.deliver(*raws, **where)
        self.owed |= set(raws)

    def renumber(self):
        """Give every folder a new UIDVALIDITY, as a server does that has lost its indexes."""
        root = self.site.dovecot.maildir(self.user.name)
        for pattern in ("dovecot.index*", "dovecot-uidlist", "dovecot.list*"):
            for path in list(root.rglob(pattern)):
                path.unlink(missing_ok=True)

    def drain(self, *skip):
        return self.stepper.drain([INDEX, *skip])

    def tick(self):
        self.stepper.send(TaskName.TICK)

    def ask_to_archive(self):
        runs.run_now(self.site.archive, operator(), "mail", [self.user.name])

    def ask_to_restore(self):
        ask_to_restore(self.site.archive, [item["id"] for item in self.stepper.items()])

    def back_up(self):
        """What `evqueues backup -- COMMAND` does. A replica fills itself."""
        if not (archive := self.site.archive).replica:
            begun = external.begin(archive, hooks=False)
            self.tape = frozenset(whole_in(self.site.vault))
            external.commit(archive, begun, "a test")

    def let_time_pass(self):
        """Hours go by with nothing but beat's ticks and the backups, until no work is left."""
        for _ in range(5):
            self.ahead += 2 * HOUR
            self.tick()
            self.drain()
            self.back_up()
            self.drain()
            if not (left := self.unfinished()):
                return
        raise AssertionError(f"stuck: {left}")

    def unfinished(self):
        archive, open_states = (
            self.site.archive,
            (*locations.UNDER_WAY, LocationState.FAILED, LocationState.MOVED),
        )
        queries = (
            select(work.c.message, work.c.error, work.c.waits_for).where(work.c.queue != INDEX),
            select(tables.locations.c.state, tables.locations.c.reason).where(
                tables.locations.c.state.in_(open_states)
            ),
            select(files.c.name).where(is_condemned),
            select(dropped.c.name).where(~dropped.c.deleted),
        )
        rows = [tuple(row) for query in queries for row in archive.catalog.rows(query)]
        return rows + archive.spool.names(SPOOL_BATCHES) + archive.spool.names(SPOOL_SMTP)

    def check_nothing_is_lost(self):
        """Holds at every moment, and asks neither the catalog nor any code of the product."""
        originals = (
            {mail.raw for mail in self.user.mail() if DELETED not in mail.flags} if self.user else set()
        )
        originals |= set() if self.user else whole_in(self.spool)
        if released := self.owed - originals:
            assert not released - self.tape - whole_in(self.replica), "lost: neither in place nor backed up"
            assert not released - whole_in(self.site.vault), "lost: neither in place nor in the vault"

    def on_the_server(self):
        """Counts each (folder, "original" or "shortcut", the original's bytes)."""
        archive, seen = self.site.archive, self.user.mail() if self.user else []
        assert not any(mail.pending or DELETED in mail.flags for mail in seen), "stuck: a mark is left"
        return Counter(
            (one.folder, "shortcut", archive.read(one.item)[1])
            if one.item
            else (one.folder, "original", one.raw)
            for one in seen
        )
