"""Files that a file manager, a filer or a sync tool has left among those of evqueues."""

import os
import shutil

from sqlalchemy import select

from evqueues.catalog.tables import files
from evqueues.services.upkeep import ask_for_upkeep
from tests.support import smtp
from tests.support.compliance import command
from tests.support.mail import message
from tests.support.runs import run_and_back_up

STRAYS = [".DS_Store", "._20260101T000000-0123456789abcdef.pack", os.fsdecode(b"caf\xe9.pack")]


def litter(root):
    for folder in [path for path in root.rglob("*") if path.is_dir()]:
        for pack in list(folder.glob("*.pack")):
            (folder / ".snapshot").mkdir(exist_ok=True)
            shutil.copy(pack, folder / ".snapshot")
        for name in STRAYS:
            (folder / name).write_bytes(b"\0\5\26\7")


def test_they_are_neither_damage_nor_mail_and_hold_nothing_up(site, stepper):
    site.configure(storage={"replica": "replica"})
    smtp.configure(site)
    user = site.user()

    def archive_two():
        user.deliver(message())
        smtp.spool(site, message())
        ask_for_upkeep(site.archive, at_once=True)
        run_and_back_up(stepper)

    archive_two()
    for root in (site.vault, site.folder / "replica", site.archive.config.spool_dir):
        litter(root)
    archive_two()
    assert "no damage" in command("repair")
    assert stepper.states() == ["archived"] * 4
    assert "have failed" not in command("status")
    found = command("verify", "--json")
    assert (found["damage"], found["unknown"]) == ([], [])
    assert [name for (name,) in site.archive.catalog.rows(select(files.c.name)) if ".snapshot" in name] == []
