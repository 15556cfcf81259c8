"""Exchange gives every inbox one UIDVALIDITY, and Dovecot those that are made in the same second."""

import pytest

from tests.support.mail import message
from tests.support.people import mailbox, make_with_validity, swap_mailboxes, waits, who
from tests.support.runs import run_and_back_up
from tests.support.web import Visitor, archive_all


@pytest.fixture(params=[1700000000, pytest.param(14, marks=pytest.mark.long)])
def pair(site, request):
    users = site.user(), site.user()
    for user in users:
        make_with_validity(user, request.param, ["Sent"])
    return users


def deliver(user, number, age):
    return user.deliver(*(message() for _ in range(number)), age=age)


def items_of(site, state):
    return sorted(items for _, _, _, its_state, items, _ in who(site) if its_state == state)


@pytest.mark.parametrize(
    ("after_archive", "numbers"),
    [
        pytest.param("keep", (2, 2), id="the same UIDs"),
        pytest.param("shortcut", (1, 3), id="no UID in common"),
        pytest.param("keep", (0, 3), id="one is empty"),
    ],
)
@pytest.mark.parametrize("first", [0, 1])
def test_swapped_mailboxes_get_nothing_of_each_other(site, stepper, pair, after_archive, numbers, first):
    site.configure(policy={"after_archive": after_archive})
    raws = [
        deliver(user, number, 400 + n) for n, (user, number) in enumerate(zip(pair, numbers, strict=True))
    ]
    item = archive_all(site, stepper)[raws[1][0]]
    before = who(site)
    swap_mailboxes(*pair)
    stepper.run_now(only=[pair[first].name])
    run_and_back_up(stepper)
    assert items_of(site, "vanished") == [number for number in numbers if number]
    visitor = Visitor(site)
    visitor.log_in(pair[1].name, site.dovecot.password)
    assert waits(stepper) and not visitor.reads(item)

    swap_mailboxes(*pair)
    run_and_back_up(stepper)
    assert Visitor.mail_user(site, pair[1]).reads(item)
    assert [one for one in before if one[4] and one not in who(site)] == []


@pytest.mark.parametrize("after_archive", ["keep", "delete"])
def test_an_emptied_inbox_and_mail_to_everybody_make_no_mailbox_look_new(site, stepper, pair, after_archive):
    site.configure(policy={"after_archive": after_archive})
    for n, user in enumerate(pair):
        deliver(user, 2 + n, 400 + n)
    archive_all(site, stepper)
    for mail in pair[0].mail():
        pair[0].delete(mail)
    [raw] = deliver(pair[1], 1, 1)
    stepper.run_now()
    [mail] = [one for one in pair[1].mail() if one.raw == raw]
    with pair[0].client() as imap:
        imap.append("INBOX", raw, mail.flags, mail.received)
    run_and_back_up(stepper)
    assert (waits(stepper), items_of(site, "active")) == (False, [2, 3])


def test_a_closed_archive_gets_nothing_of_a_mailbox_with_its_name_and_uidvalidity(site, stepper):
    user = site.user()
    make_with_validity(user, 1700000000)
    [raw] = deliver(user, 1, 400)
    item = archive_all(site, stepper)[raw]
    mailbox("close", "mail", user.name)
    make_with_validity(user, 1700000000)
    deliver(user, 2, 500)
    run_and_back_up(stepper)
    assert (items_of(site, "closed"), items_of(site, "active")) == ([1], [2])
    assert not Visitor.mail_user(site, user).reads(item)
