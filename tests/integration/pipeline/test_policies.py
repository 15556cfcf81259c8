"""Every key of a policy, on a real mailbox."""

from email import message_from_bytes

import pytest

from evqueues.catalog.tables import locations
from evqueues.model import SEEN
from evqueues.units import DAY
from tests.support.mail import message
from tests.support.policies import MAIL, USUAL, fill
from tests.support.runs import run_and_back_up


def subjects(raws):
    return {message_from_bytes(raw)["Subject"] for raw in raws}


def outcome(site, stepper, user):
    """The subjects that are in the vault, those that are shortcuts, and those that have left the mailbox."""
    archive = site.archive
    stored = subjects(archive.read(item["id"])[1] for item in stepper.items(mailbox=user.name))
    mail = user.mail()
    assert not any(one.pending for one in mail)
    return stored, subjects(m.raw for m in mail if m.item), set(MAIL) - subjects(m.raw for m in mail)


@pytest.mark.parametrize(
    ("policy", "stored", "kept", "deleted"),
    [
        (
            {
                "older_than": "0d",
                "archive_unread": True,
                "archive_flagged": False,
                "archive_trash": True,
                "exclude_folders": ["projects"],
            },
            {"old", "small", "young", "large", "unread", "trash"},
            {"small"},
            set(),
        ),
        (
            {"older_than": "never", "large_items": {"larger_than": "20KB", "older_than": "5d"}},
            {"large"},
            set(),
            set(),
        ),
        (
            {
                "archive_junk": True,
                "keep_smaller_than": "1KB",
                "folders": {
                    "Projects": {"after_archive": "delete"},
                    "Projects/Legal": {"after_archive": "keep"},
                },
            },
            USUAL | {"junk"},
            {"small", "legal"},
            {"project"},
        ),
    ],
)
def test_a_policy_takes_what_it_says(site, stepper, policy, stored, kept, deleted):
    site.policy.update(policy)
    user = site.user()
    fill(user)
    run_and_back_up(stepper)
    assert outcome(site, stepper, user) == (stored, stored - kept - deleted, deleted)
    assert len([item["reason"] for item in stepper.items("skipped") if item["reason"]]) == len(MAIL) - len(
        stored
    )


def test_a_mailbox_or_a_pattern_has_its_own_policy(site, stepper):
    exact, alike = site.user(), site.user()
    site.settings["policies"] |= {"copy": {"older_than": "30d"}, "purge": {"after_archive": "delete"}}
    site.configure(server={"mailbox_policies": {"user-*": "purge", exact.name: "copy"}})
    [raw] = exact.deliver(message())
    alike.deliver(message())
    run_and_back_up(stepper)
    assert (exact.raws(), alike.raws(), stepper.states()) == ([raw], [], ["archived"] * 2)


def test_mail_is_judged_again_when_it_or_the_policy_changes(site, stepper):
    site.policy["after_archive"] = "keep"
    user = site.user()
    fill(user)
    stepper.run_now()
    assert outcome(site, stepper, user) == (USUAL, set(), set())
    [unread] = [mail for mail in user.mail() if SEEN not in mail.flags]
    user.flag(unread, SEEN)
    stepper.run_now()
    assert outcome(site, stepper, user) == (USUAL | {"unread"}, set(), set())
    site.configure(policy={"after_archive": "shortcut", "older_than": "5d"})
    run_and_back_up(stepper)
    taken = USUAL | {"unread", "young", "large"}
    assert outcome(site, stepper, user) == (taken, taken - {"small"}, set())


@pytest.mark.parametrize("edit", [{"after_archive": "keep"}, {"exclude_folders": ["INBOX"]}])
def test_a_policy_that_is_changed_and_changed_back_between_two_runs(site, stepper, edit):
    user = site.user()
    user.deliver(message())
    stepper.run_now()
    before = {"exclude_folders": []} | site.policy
    site.configure(policy=edit)
    stepper.back_up()
    assert [(mail.item, mail.pending) for mail in user.mail()] == [(None, False)]
    site.configure(policy=before)
    run_and_back_up(stepper)
    assert len(user.mail()) == len(user.shortcuts()) == 1


def test_old_shortcuts_are_removed_and_their_items_stay(site, stepper):
    site.policy |= {"remove_shortcuts_after": "90d", "folders": {"Keep": {"remove_shortcuts_after": "never"}}}
    user = site.user()
    [raw] = user.deliver(message())
    user.deliver(message(), folder="Keep")
    run_and_back_up(stepper)
    for days, left in ((89, ["INBOX", "Keep"]), (2, ["Keep"])):
        with site.archive.catalog.write() as db:
            db.execute(locations.update().values(since=locations.c.since - days * DAY))
        stepper.run_now()
        assert [mail.folder for mail in user.shortcuts()] == left
    stepper.restore(*(item["id"] for item in stepper.items() if not item["shortcut"]))
    assert user.raws("INBOX") == [raw]
