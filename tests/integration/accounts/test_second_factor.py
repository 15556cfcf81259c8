import time

import pytest

from evqueues.services import tokens
from evqueues.services.auth import Denied
from evqueues.units import MINUTE
from tests.support.accounts import Phone, add_token, moves_the_clock, recovery_codes, trail, with_code
from tests.support.company import is_in
from tests.support.compliance import command
from tests.support.web import PASSWORD, Visitor

pytestmark = moves_the_clock


@pytest.fixture
def wait(monkeypatch):
    """The clock stands, except for the seconds that the test waits."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[-1])
    return lambda seconds: now.append(now[-1] + seconds)


@pytest.fixture
def ann(site, wait):
    visitor = Visitor.account(site, "ann", "auditor")
    wait(1)
    return visitor


def test_it_needs_the_password_and_a_right_code_and_ends_other_logins(site, ann, wait):
    other = Visitor(site).logged_in("ann", PASSWORD)
    assert "<svg" in ann.get("/account/second-factor").text
    for present, told in (("wrong", "password is wrong"), (PASSWORD, "code is wrong")):
        page = ann.post("/account/second-factor", present=present, secret="A" * 32, code="no").text
        assert told in page and "A" * 32 in page
    wait(1)
    Phone(ann)
    assert (is_in(ann), is_in(other)) == (True, False)
    assert ann.post("/account/second-factor/off", present="wrong").status_code == 400
    ann.post("/account/second-factor/off", present=PASSWORD)
    assert is_in(other.logged_in("ann", PASSWORD))
    assert [one["action"] for one in trail("totp_enabled", "totp_disabled")] == [
        "totp_enabled",
        "totp_disabled",
    ]


def test_a_password_alone_opens_nothing_and_no_code_counts_twice(site, ann, wait):
    phone, visitor = Phone(ann), Visitor(site)
    assert visitor.post("/login/code", code=phone.code(30)).location.startswith("/login?")
    assert with_code(visitor, "ann", phone.first) == 403
    assert with_code(visitor, "ann", phone.code(90)) == 403
    assert visitor.get("/audit").status_code == 303
    wait(30)
    assert with_code(visitor, "ann", " ".join(phone.code())) == 303
    assert visitor.get("/audit").status_code == 200
    assert with_code(Visitor(site), "ann", phone.code()) == 403

    with pytest.raises(Denied, match="Use a token"):
        tokens.log_in(site.archive, "ann", PASSWORD, "", via="imap")
    assert tokens.log_in(site.archive, "ann", add_token(site, "ann"), "", via="imap").auditor


def test_guesses_are_braked_and_the_password_is_not_good_for_long(site, ann, wait):
    phone, visitor = Phone(ann), Visitor(site)
    assert [with_code(visitor, "ann", "x") for _ in range(5)] == [403] * 5
    assert with_code(visitor, "ann", phone.code(30)) == 429
    wait(6 * MINUTE)
    assert visitor.post("/login/code", code=phone.code()).status_code == 401
    assert with_code(visitor, "ann", phone.code()) == 303


def test_the_ways_back_from_a_lost_phone(site, ann, wait):
    old = Phone(ann).recovery
    assert [with_code(Visitor(site), "ann", old[0].upper()) for _ in range(2)] == [303, 403]
    assert "Recovery codes left: 9" in ann.get("/account").text
    new = recovery_codes(ann.post("/account/second-factor/codes", present=PASSWORD))
    assert [with_code(Visitor(site), "ann", code) for code in (old[1], new[0])] == [403, 303]
    wait(1)
    command("user", "reset-second-factor", "ann")
    assert not is_in(ann)
    assert is_in(ann.logged_in("ann", PASSWORD))
