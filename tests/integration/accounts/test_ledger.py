"""What the ledger keeps of accounts and logins, and what comes back from it."""

import shutil
import time

import pytest
from alembic import command as alembic
from alembic.config import Config
from sqlalchemy import column, table
from werkzeug.security import generate_password_hash

from evqueues.catalog.database import Catalog
from evqueues.catalog.settings import ACCOUNT_KEYS, VAULT_MARKER
from evqueues.services import accounts, login_trail, tokens
from evqueues.services.actor import operator
from evqueues.services.auth import Denied
from evqueues.units import HOUR
from evqueues.vault.paths import segment_number
from evqueues.vault.segment import read_segment
from tests.support.accounts import Phone, add_account, add_token, bearer, moves_the_clock, trail, with_code
from tests.support.clock import Clock
from tests.support.compliance import command
from tests.support.recovery import copy_catalog, delete_catalog_and_index, flip, upkeep
from tests.support.web import PASSWORD, Visitor


def listed():
    return command("user", "list", "--json"), [
        (one["id"], one["name"]) for one in command("token", "list", "--json")
    ]


def ledger(site):
    vault = site.archive.vault
    return repr([read_segment(vault, segment_number(name)).events for name in vault.names("ledger")])


def logs_in(site, name, password=PASSWORD):
    return Visitor(site).log_in(name, password).status_code == 303


@pytest.mark.parametrize(
    "lost",
    ["catalog", "key file", *(pytest.param(one, marks=pytest.mark.long) for one in ("nothing", "segments"))],
)
def test_everything_comes_back(site, alice, lost):
    phone = Phone(Visitor.account(site, "ann", "auditor", owns=[alice.name]))
    assert with_code(Visitor(site), "ann", phone.recovery[0]) == 303
    add_account(site, "gone")
    token, revoked = add_token(site, "ann"), add_token(site, "gone")
    command("user", "remove", "gone")
    before = listed()
    if lost == "segments":
        flip(max(site.vault.rglob("*.segment")), 20)
        command("repair", "--give-up")
    if lost in ("catalog", "segments"):
        delete_catalog_and_index(site)
    if lost == "key file":
        (site.folder / "data/accounts.key").unlink()
    site.archive.catalog.close()
    told = command("rebuild")
    assert "1 account and 1 token" in told and "is lost" not in told
    assert listed() == before
    assert (bearer(site.archive, token).auditor, bearer(site.archive, revoked)) == (True, 401)
    codes = (phone.recovery[0], phone.recovery[1], phone.code(30))
    assert [with_code(Visitor(site), "ann", code) for code in codes] == [403, 303, 303]


def test_the_vault_alone_has_no_secret_and_rebuild_names_what_is_lost(site):
    phone = Phone(Visitor.account(site, "ann", "auditor"))
    token, key_file = add_token(site, "ann"), site.folder / "data/accounts.key"
    with site.archive.catalog.read() as db:
        [key] = ACCOUNT_KEYS.get(db)
    assert "auditor" in (text := ledger(site))
    assert [one for one in ("scrypt", phone.secret, token, key) if one in text] == []
    assert key_file.stat().st_mode & 0o777 == 0o600
    kept = shutil.move(key_file, site.folder)
    delete_catalog_and_index(site)
    told = command("rebuild")
    assert "the password of ann is lost" in told and "the second factor of ann is lost" in told
    assert (logs_in(site, "ann"), bearer(site.archive, token).auditor) == (False, True)
    accounts.set_password(site.archive, operator(), "ann", "another one")
    assert with_code(Visitor(site), "ann", phone.code(30), "another one") == 401
    shutil.copy(kept, key_file)
    assert with_code(Visitor(site), "ann", phone.code(30), "another one") == 303


@pytest.mark.parametrize("catalog_url", [None])
@pytest.mark.parametrize("first", ["token", "password", "session", "connection", "rebuild"])
def test_a_catalog_from_a_backup_revives_nothing(site, first):
    for name in ("ann", "gone"):
        add_account(site, name, "auditor")
    token, archive, visitor = add_token(site, "ann"), site.archive, Visitor(site)
    if first == "session":
        assert visitor.logged_in("gone", PASSWORD).get("/audit").status_code == 200
    connected = tokens.authenticate(archive, token, "127.0.0.1", via="imap")
    copy_catalog(archive.config.catalog_path, site.folder / "old.db")
    for words in ("user remove gone", "token revoke script", "user roles ann user"):
        command(*words.split())
    before = listed()
    copy_catalog(site.folder / "old.db", archive.config.catalog_path)
    if first == "token":
        assert bearer(archive, token) == 401
    elif first == "password":
        assert visitor.log_in("gone", PASSWORD).status_code == 403
    elif first == "session":
        assert visitor.get("/audit").location.startswith("/login")
    elif first == "connection":
        with pytest.raises(Denied):
            tokens.renew(archive, connected)
    else:
        archive.catalog.close()
        command("rebuild")
    assert listed() == before


@pytest.mark.parametrize("catalog_url", [None])
@pytest.mark.parametrize("first", ["user list", "rebuild"])
def test_the_accounts_of_the_first_release_reach_the_ledger_once(site, first):
    archive, old = site.archive, Catalog(site.folder / "old.db")
    rows = table("accounts", *map(column, ("name", "password_hash", "roles", "mailbox_ids", "changed_at")))
    with old.write() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "evqueues.catalog:migrations")
        alembic.upgrade(config, "0001")
        VAULT_MARKER.set(db, vars(archive.marker))
        for name in ("ann", "gone"):
            db.execute(
                rows.insert().values(
                    (name, generate_password_hash(PASSWORD, "scrypt:1024:8:1"), '["auditor"]', "[]", 0)
                )
            )
    old.close()

    def upgrade():
        archive.catalog.close()
        copy_catalog(old.place, archive.config.catalog_path)
        command(*first.split())

    upgrade()
    command("user", "remove", "gone")
    upgrade()
    delete_catalog_and_index(site)
    assert [(one["name"], one["roles"]) for one in listed()[0]] == [("ann", ["auditor"])]
    assert logs_in(site, "ann") and "scrypt" not in ledger(site)


def test_logins_and_changes_are_in_the_trail_and_a_password_in_the_name_field_is_not(site, alice):
    visitor = Visitor(site, "192.0.2.7")
    add_account(site, "ann")
    for name, password in (("ANN", "wrong"), (alice.name, "wrong"), ("hunter2!", "ann"), ("ann", PASSWORD)):
        visitor.log_in(name, password)
    visitor.post("/logout")
    command("user", "roles", "ann", "auditor")
    accounts.set_password(site.archive, operator(), "ann", "another one")
    command("user", "remove", "ann")
    logins = trail("login_failed", "logged_in", "logged_out")
    assert [(one["action"], one["who"]) for one in logins] == [
        *(("login_failed", who) for who in ("ann", alice.name, "(unknown)")),
        ("logged_in", "ann"),
        ("logged_out", "ann"),
    ]
    assert {one["detail"]["address"] for one in logins[:-1]} == {"192.0.2.7"}
    changes = ["account_added", "roles_changed", "password_changed", "account_removed"]
    assert [(one["action"], one["detail"]["account"]) for one in trail(*changes)] == [
        (one, "ann") for one in changes
    ]
    assert "hunter2" not in str(command("audit", "--json")) + ledger(site)


@moves_the_clock
def test_a_flood_of_failures_makes_few_entries_and_is_counted(site, stepper, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    clock, visitor = Clock(monkeypatch), Visitor(site)
    add_account(site, "ann")
    for name in (*map(str, range(login_trail.FAILURES_AN_HOUR + 4)), "ann", "ann"):
        visitor.log_in(name, "wrong")
    assert len(trail("login_failed")) == login_trail.FAILURES_AN_HOUR
    clock.runs(HOUR)
    upkeep(stepper)
    [summary] = [one["detail"] for one in trail("login_failed")[login_trail.FAILURES_AN_HOUR :]]
    assert (summary["count"], summary["names"]) == (6, ["(unknown) (4)", "ann (2)"])
