"""A catalog, a vault or both are put back from last week's backup."""

import shutil

import pytest

from evqueues.recovery.verify import verify
from tests.support.compliance import command, erase, found, ids
from tests.support.mail import message
from tests.support.recovery import (
    archive_all,
    content,
    copy_catalog,
    delete_catalog_and_index,
    known,
    live_a_week,
    put_back,
    upkeep,
)

pytestmark = pytest.mark.parametrize("catalog_url", [None])


class LastWeek:
    """A backup with work under way, and then a week in which one of its messages is erased."""

    def __init__(self, site, stepper, **storage):
        site.configure(storage=storage)
        self.site, self.user = site, site.user()
        raws = self.user.deliver(message(), message())
        archive_all(stepper)
        self.survivor, self.erased = ids(stepper, *raws)
        self.user.deliver(message())
        stepper.run_now(skip=["storage.archive"])
        self.path = site.archive.config.catalog_path
        copy_catalog(self.path, site.folder / "old.db")
        shutil.copytree(site.vault, site.folder / "old")
        erase(site, self.erased)
        live_a_week(stepper, self.user)
        upkeep(stepper)
        self.known, self.mail = known(stepper), self.user.mail()

    def catalog(self):
        copy_catalog(self.site.folder / "old.db", self.path)

    def vault(self):
        put_back(self.site.folder / "old", self.site.vault)


def assert_goes_on(stepper, week):
    stepper.later()
    archive_all(stepper)
    assert (known(stepper), week.user.mail()) == (week.known, week.mail)
    assert (found(stepper.site), stepper.status()["waiting"]) == (week.known["items"].keys(), [])


def test_an_old_catalog_learns_the_weeks_holds_and_removals_before_anything_else(site, stepper):
    week = LastWeek(site, stepper)
    week.catalog()
    assert "was removed" in command("show", week.erased, status=1)
    assert command("hold", "list", "--all", "--json") == week.known["holds"]
    assert_goes_on(stepper, week)


@pytest.mark.parametrize("with_catalog", [pytest.param(False, marks=pytest.mark.long), True])
def test_an_old_vault_stops_everything_until_the_replica_has_made_it_whole(site, stepper, with_catalog):
    week = LastWeek(site, stepper, replica="replica")
    week.vault()
    if with_catalog:
        week.catalog()
    before = content(site.folder / "replica")
    for words in (["verify"], ["backup"], ["erase", week.survivor, "--reason", "r", "--yes"]):
        assert "evqueues repair" in command(*words, status=1)
    stepper.later()
    stepper.run_now()
    assert (week.user.mail(), content(site.folder / "replica")) == (week.mail, before)
    command("repair")
    assert_goes_on(stepper, week)
    assert content(site.vault) == content(site.folder / "replica")


@pytest.mark.long
def test_an_old_vault_with_no_newer_copy_loses_only_the_mail_that_nobody_has(site, stepper):
    week = LastWeek(site, stepper)
    week.vault()
    shortcuts = {mail.item for mail in week.user.shortcuts()} - {week.survivor}
    command("repair", status=1)
    assert set(command("repair", "--give-up", "--json")["left"]["lost"]) == shortcuts
    for name in ("items", "bytes"):
        week.known[name] = {one: it for one, it in week.known[name].items() if one not in shortcuts}
    assert len(week.known["items"]) == 2
    assert_goes_on(stepper, week)
    delete_catalog_and_index(site)
    assert (known(stepper), set(verify(site.archive).lost)) == (week.known, shortcuts)


@pytest.mark.long
def test_a_replica_that_was_away_while_an_old_vault_went_on_is_not_overwritten(site, stepper):
    week = LastWeek(site, stepper, replica="replica")
    replica = site.folder / "replica"
    disk = replica.rename(site.folder / "disk")
    week.vault()
    week.catalog()
    command("hold", "add", "Another history", "--query", "x")
    before = content(disk.rename(replica))
    upkeep(stepper)
    assert "has diverged" in command("repair", status=1)
    assert before.items() <= content(replica).items()
    site.damaged = True
