"""Retention categories and expiry."""

import pytest

from evqueues.compliance.obstacles import MAYBE_MOVED
from evqueues.config.load import parse_config
from evqueues.model import ConfigError
from evqueues.monitoring.why import why
from evqueues.queues import TaskName
from evqueues.services import mailboxes
from evqueues.services.actor import operator
from evqueues.units import DAY
from tests.support.compliance import CATEGORIES, command, due, expire, found, ids, lose_catalog
from tests.support.mail import days_ago, message


@pytest.fixture
def user(site, stepper):
    site.configure(retention=CATEGORIES, policy={"retention": "year"}, storage={"release": "immediately"})
    return site.user()


def test_expire_shows_first_and_then_removes_from_search_lists_and_mailbox(site, stepper, user):
    raws = user.deliver(message()) + user.deliver(message(), age=300)
    stepper.run_now()
    old, young = ids(stepper, *raws)
    assert "nothing was removed; --yes removes 1 item" in command("expire")
    assert [(i["id"], i["reason"], i["removed"]) for i in command("expire", "--json")] == [
        (old, "year", False)
    ]
    assert found(site) == {old, young}
    user.move(next(mail for mail in user.mail() if mail.item == old), "Elsewhere")

    assert "removed 1 item" in command("expire", "--yes")
    assert found(site) == {item["id"] for item in stepper.items()} == {young}
    assert stepper.status()["counts"]["archived"] == 1
    assert "was removed" in command("show", old, status=1)
    stepper.drain()
    assert [mail.item for mail in user.mail()] == [young]
    assert 'expired under the category "year"' in command("why", old)
    assert why(site.archive, young)["kept_until"][:10] == days_ago(300 - 366).isoformat()[:10]


def test_mail_is_kept_forever_until_a_category_is_given_and_expires_by_schedule_only_if_asked(site, stepper):
    site.configure(retention=CATEGORIES)
    site.user().deliver(message(), age=5000)
    stepper.run_now()
    assert due(site, 100_000) == {}
    site.configure(policy={"retention": "decade"})
    for every, left in ((None, 1), ("1d", 0)):
        site.configure(expiry={"every": every})
        stepper.send(TaskName.TICK)
        stepper.drain()
        assert len(stepper.items()) == left
    assert [(e["who"], e["action"]) for e in command("audit", "--json")] == [
        ("the schedule", "expired"),
        *[("the config file", "retention_changed")] * 2,
    ]


def test_the_longest_of_all_its_folders_counts_also_for_a_new_catalog(site, stepper, user):
    rules = {"Legal": {"retention": "decade"}, "Legal/Old": {"older_than": "60d"}}
    site.configure(policy={"folders": rules, "after_archive": "keep"})
    twin = user.deliver(message(), folder="Legal", age=500)
    raws = user.deliver(message(), folder="Legal.Old") + user.deliver(message(), *twin, message())
    stepper.run_now(skip=["storage.archive"])
    stepper.drain()
    moved_out, moved_in, _, plain = ids(stepper, *raws)
    for mail in user.mail():
        if mail.folder == "Legal":
            user.delete(mail)
        elif mail.raw in raws[:2]:
            user.move(mail, "INBOX" if mail.raw == raws[0] else "Legal")
    stepper.run_now(skip=["mail.A6"])
    assert due(site)[moved_in] == MAYBE_MOVED
    stepper.drain()
    assert due(site) == {plain: None}
    lose_catalog(stepper)
    assert due(site) == {plain: None}
    assert moved_out in due(site, 3300)


@pytest.mark.parametrize("change", ["renamed", "closed", "unlisted", "server gone", "category gone"])
def test_nothing_that_happens_to_a_mailbox_shortens_its_retention(site, stepper, user, change):
    site.configure(server={"mailbox_retention": {user.name: "decade"}})
    user.deliver(message())
    stepper.run_now()
    [kept] = [item["id"] for item in stepper.items()]
    site.server["mailboxes"].remove(user.name)
    site.configure(server={"mailbox_retention": {}})
    if change == "renamed":
        successor = site.user()
        mailboxes.relocate(site.archive, operator(), "mail", user.name, "mail", successor.name)
        stepper.run_now()
    elif change == "closed":
        mailboxes.close(site.archive, operator(), "mail", user.name)
    elif change == "server gone":
        site.configure(servers={})
    elif change == "category gone":
        site.configure(retention={"year": CATEGORIES["year"]})
    for _ in range(2):
        assert due(site, 3000) == {}
        assert due(site, 3300) == ({} if change == "category gone" else {kept: None})
        lose_catalog(stepper)


def test_an_implausible_date_counts_from_the_day_of_archiving(site, stepper, user, monkeypatch):
    site.configure(policy={"older_than": "0d"})
    user.deliver(message(), age=days_ago(0).timestamp() // DAY - 1)
    user.deliver(message(), age=-3000)
    stepper.run_now()
    assert (expire(site), due(site, 365), len(due(site, 367))) == (set(), {}, 2)
    later = days_ago(-200).timestamp()
    lose_catalog(stepper)
    with monkeypatch.context() as then:
        then.setattr("time.time", lambda: later)
        site.archive.require_vault()
    assert (due(site, 365), len(due(site, 367))) == ({}, 2)


def test_the_command_sees_a_removal_through_with_workers_of_its_own(site):
    site.configure(retention=CATEGORIES, policy={"retention": "year"}, storage={"replica": "replica"})
    user = site.user()
    user.deliver(message())
    site.run("run-now", "mail")
    assert len(user.shortcuts()) == 1
    assert "removed 1 item" in site.run("expire", "--yes").stdout
    assert user.mail() == list(site.folder.rglob("*.pack")) == []


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('[retention.a]\nkeep_for = "6m"', "m means minutes"),
        ("[retention.a]\nkeep_for = 7", "needs a unit"),
        ("[retention.a]", "retention.a.keep_for"),
        ('[retention.forever]\nkeep_for = "1y"', "built in"),
        ('[retention.legal]\nkeep_for = "1y"\n[policies.p.folders.X]\nretention = "legl"', 'mean "legal"'),
        ('[smtp]\nrecipients = ["j@example.org"]\nretention = "7y"', r"no \[retention.7y\]"),
    ],
)
def test_a_doubtful_category_is_refused(tmp_path, text, told):
    with pytest.raises(ConfigError, match=told):
        parse_config(text, tmp_path / "evqueues.toml")


@pytest.mark.parametrize(("given", "days"), [("7y", 2557), ("4 years", 1461), ("30 days", 30)])
def test_years_never_end_before_the_anniversary(tmp_path, given, days):
    config = parse_config(f'[retention.a]\nkeep_for = "{given}"', tmp_path / "evqueues.toml")
    assert config.retention["a"].keep_for == days * DAY
