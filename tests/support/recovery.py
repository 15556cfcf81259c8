"""What the tests of verify, repair and rebuild share: a history, backups of it, and harm to its files."""

import random
import shutil
import sqlite3
from contextlib import closing

from sqlalchemy import select

from evqueues.archive.ledger import seal
from evqueues.catalog.tables import items, removals
from evqueues.compliance.actions import TOPICS
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.storage.keys import verify_copy
from evqueues.vault.keys import add_key
from tests.support.compliance import command, erase, ids
from tests.support.mail import message
from tests.support.runs import forget_catalog
from tests.support.vault import with_attachment

FILE = random.Random(0).randbytes(21_000)


def encrypt(site):
    add_key(site.folder / "key", first=True)
    site.configure(storage={"key_file": "key"})
    verify_copy(site.archive, shutil.copy(site.folder / "key", site.folder / "safe"))


def upkeep(stepper):
    ask_for_upkeep(stepper.site.archive, at_once=True)
    return stepper.drain()


def archive_all(stepper):
    stepper.run_now()
    stepper.back_up()
    upkeep(stepper)


def live_a_week(stepper, user):
    """Mail is archived, moved, restored, held and erased, and the erased mail's pack is dropped."""
    site = stepper.site
    raws = user.deliver(with_attachment(FILE), message(), message(), message("Invoice"), folder="Week")
    archive_all(stepper)
    moved, restored, erased, _ = ids(stepper, *raws)
    user.move(next(mail for mail in user.shortcuts() if mail.item == moved), "Moved")
    runs.synchronize(site.archive, operator(), "mail")
    stepper.restore(restored)
    command("hold", "add", "Ended", "--mailbox", user.name)
    command("hold", "release", "Ended", "--reason", "settled")
    assert erase(site, erased) == {erased: None}
    command("hold", "add", "Tax", "--query", "subject:invoice")
    stepper.drain()
    archive_all(stepper)
    seal(site.archive)


def known(stepper):
    """What must outlast the catalog."""
    archive = stepper.site.archive
    shown = ("id", "mailbox", "mailbox_id", "sha256", "size", "received", "folders")
    tombstones = select(removals, items.c.removed_at).join(items, items.c.id == removals.c.item_id)
    return {
        "items": {item["id"]: {name: item[name] for name in shown} for item in stepper.items()},
        "bytes": {item["id"]: archive.read(item["id"])[1] for item in stepper.items()},
        "holds": command("hold", "list", "--all", "--json"),
        "tombstones": sorted(map(tuple, archive.catalog.rows(tombstones))),
        "audit": [entry for entry in command("audit", "--json") if entry["action"] not in TOPICS["recovery"]],
    }


def content(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def flip(path, at=60):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.write_bytes(data)


def pack_of(site, item_id):
    archive = site.archive
    return site.vault / next(n for n in archive.vault.names("packs") if archive.pack(n).find(item_id))


def copy_catalog(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


def delete_catalog_and_index(site):
    index = site.archive.config.data_dir / "index"
    forget_catalog(site)
    shutil.rmtree(index, ignore_errors=True)


def put_back(copy, place):
    shutil.rmtree(place)
    shutil.copytree(copy, place)
