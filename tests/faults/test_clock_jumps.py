"""A clock that jumps holds up no work, and neither replaces nor expires mail."""

import pytest

from evqueues.archive.ledger import seal
from evqueues.model import SEEN
from evqueues.queues import TaskName
from evqueues.services import mailboxes, runs
from evqueues.services.actor import operator
from evqueues.units import DAY, HOUR, MINUTE
from tests.support.compliance import CATEGORIES, command, due, lose_catalog
from tests.support.faults import Poison, Unattended
from tests.support.mail import days_ago, message
from tests.support.site import free_port
from tests.support.stepper import Killed

YEAR = 366 * DAY


@pytest.fixture
def left_alone(site, stepper, monkeypatch):
    site.configure(storage={"release": "immediately"})
    made = Unattended(stepper, monkeypatch)
    made.after(0)
    return made


@pytest.mark.parametrize("swept_meanwhile", [True, False])
@pytest.mark.parametrize("held_by", ["a lease", "a retry delay", "a server's rest", "an emptied Redis"])
def test_no_wait_outlasts_a_clock_that_was_a_year_ahead(
    site, stepper, monkeypatch, left_alone, held_by, swept_meanwhile
):
    user = site.user()
    user.deliver(message("poison"))
    left_alone.clock.jumps(YEAR)
    if swept_meanwhile:
        left_alone.after(0)
    runs.run_now(site.archive, operator(), "mail")
    if held_by == "a lease":
        Poison(monkeypatch, "store", deaths=1)
        with pytest.raises(Killed):
            stepper.drain()
    elif held_by == "a retry delay":
        Poison(monkeypatch, "store", OSError("no good"), deaths=1)
        stepper.drain()
    elif held_by == "a server's rest":
        site.configure(server={"port": free_port()})
        stepper.drain()
        site.configure(server={"port": site.dovecot.port})
    else:
        stepper.drain(skip=["storage.archive"])
        stepper.redis.flushall()
    assert not user.shortcuts()

    left_alone.clock.jumps(-YEAR)
    for _ in range(2):
        left_alone.after(MINUTE)
    assert (len(user.shortcuts()), left_alone.failures()) == (1, [])


def test_mail_that_was_passed_over_in_the_wrong_year_is_looked_at_again(site, stepper, left_alone):
    user = site.user()
    user.deliver(message(), flags=())
    left_alone.clock.jumps(YEAR)
    left_alone.after(0)
    stepper.run_now()
    left_alone.clock.jumps(-YEAR)
    left_alone.after(0)
    user.flag(user.mail()[0], SEEN)
    stepper.run_now()
    assert len(user.shortcuts()) == 1


def test_a_steady_clock_ends_no_delay_early(site, stepper, monkeypatch, left_alone):
    site.configure(retry={"first_delay": "1h", "max_delay": "1h"})
    site.user().deliver(message("poison"))
    Poison(monkeypatch, "store", OSError("no good"), deaths=1)
    stepper.run_now()
    assert left_alone.after(0) == left_alone.after(HOUR / 2) == []
    left_alone.after(HOUR / 2)
    assert stepper.states() == ["archived"]


@pytest.fixture
def left_after_a_tick(site, stepper, left_alone):
    """Of one message that has 66 days to live."""
    site.configure(retention=CATEGORIES, policy={"retention": "year"}, expiry={"every": "1d"})
    site.user().deliver(message(), age=300)
    stepper.run_now()

    def left():
        stepper.send(TaskName.TICK)
        stepper.drain()
        return len(stepper.items())

    return left


@pytest.mark.parametrize("reboot", [False, True])
def test_a_jump_ahead_expires_nothing_until_a_person_agrees(stepper, left_alone, left_after_a_tick, reboot):
    if reboot:
        left_alone.clock.reboot()
    left_alone.clock.jumps(YEAR)
    assert left_after_a_tick() == 1
    left_alone.clock.runs(2 * DAY)
    assert left_after_a_tick() == 1
    [wait] = stepper.status()["waiting"]
    assert "the clock has jumped ahead" in wait["cause"]
    assert "evqueues clock --accept" in command("expire", "--yes")
    assert "has jumped ahead by 366d" in command("clock")
    assert len(stepper.items()) == 1
    command("clock", "--accept")
    assert "removed 1 item" in command("expire", "--yes")
    assert "clock" not in str(stepper.status()["waiting"])


def test_once_the_clock_is_set_right_mail_expires_on_its_day(stepper, left_alone, left_after_a_tick):
    for jump in (YEAR, -YEAR):
        left_alone.clock.jumps(jump)
        assert left_after_a_tick() == 1
    assert stepper.status()["waiting"] == []
    left_alone.clock.runs(64 * DAY)
    assert left_after_a_tick() == 1
    left_alone.clock.runs(3 * DAY)
    assert left_after_a_tick() == 0


@pytest.mark.parametrize("witness", ["the time since boot", "the ledger", "the mail server"])
def test_a_clock_that_is_ahead_replaces_no_young_mail(site, stepper, left_alone, witness):
    user = site.user()
    user.deliver(message(), age=5000)
    stepper.run_now()
    young = user.deliver(message(), age=1)
    user.deliver(message(), age=4000)
    if witness == "the ledger":
        lose_catalog(stepper)
    (left_alone.clock.runs if witness == "the mail server" else left_alone.clock.jumps)(4 * YEAR)
    stepper.run_now()
    assert [(mail.raw, mail.pending) for mail in user.mail() if not mail.item] == [(young[0], False)]
    now = stepper.status()
    [reason] = now["left_in_place"] | now["skipped"]
    assert ("the mail server's clock" if witness == "the mail server" else "evqueues clock") in reason


def test_a_jump_delays_no_copying_and_no_longer_counts_once_accepted(site, stepper, left_alone):
    left_alone.clock.jumps(-4 * YEAR)
    command("clock", "--accept")
    left_alone.clock.jumps(4 * YEAR)
    site.configure(policy={"folders": {"Kept": {"after_archive": "keep"}}})
    user = site.user()
    user.deliver(message())
    user.deliver(message(), folder="Kept")
    stepper.run_now()
    assert ([item["folders"] for item in stepper.items()], user.shortcuts()) == ([["Kept"]], [])
    assert "the clock has jumped ahead" in command("status", "--check", status=2)
    command("clock", "--accept")
    stepper.run_now()
    assert len(user.shortcuts()) == 1


@pytest.mark.parametrize("slow", ["from the start", "for a while", "unnoticed"])
def test_mail_that_was_archived_by_a_slow_clock_is_kept_for_its_whole_period(site, stepper, left_alone, slow):
    site.configure(retention=CATEGORIES, policy={"retention": "year", "older_than": "0d"})
    user = site.user()
    user.deliver(message(), age=1)
    if slow != "unnoticed":
        user.deliver(message(), age=days_ago(0).timestamp() // DAY - 1)
    if slow == "for a while":
        runs.synchronize(site.archive, operator(), "mail")
        stepper.drain()
        seal(site.archive)
    move = left_alone.clock.runs if slow == "unnoticed" else left_alone.clock.jumps
    move(-4 * YEAR)
    if slow == "from the start":
        command("clock", "--accept")
    left_alone.after(0)
    stepper.run_now()
    move(4 * YEAR)
    assert "nothing has expired" in command("expire", "--yes")
    command("clock", "--accept")
    for _ in range(2):
        assert (due(site, 363), len(due(site, 368))) == ({}, len(user.mail()))
        lose_catalog(stepper)


def test_a_rename_by_a_slow_clock_shortens_no_retention(site, stepper, left_alone):
    user, successor = site.user(), site.user()
    site.configure(
        retention=CATEGORIES,
        policy={"retention": "year"},
        server={"mailbox_retention": {user.name: "decade"}},
    )
    user.deliver(message())
    stepper.run_now()
    seal(site.archive)
    site.configure(server={"mailboxes": [successor.name], "mailbox_retention": {}})
    left_alone.clock.jumps(-4 * YEAR)
    mailboxes.relocate(site.archive, operator(), "mail", user.name, "mail", successor.name)
    left_alone.clock.jumps(4 * YEAR)
    for _ in range(2):
        assert (due(site, 3000), len(due(site, 3300))) == ({}, 1)
        lose_catalog(stepper)


@pytest.fixture
def catalog_url():
    """On PostgreSQL, a host whose clock differs from the database's changes nothing."""
