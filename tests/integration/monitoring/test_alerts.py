"""Alerts, to a webhook and a mail server on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from evqueues.broker import heartbeats
from evqueues.catalog.settings import ALERTS
from evqueues.monitoring.alerts import stores
from evqueues.units import DAY, HOUR, MINUTE
from tests.support.alerts import TOKEN, Webhook, alert_to, look_once, mail_server
from tests.support.clock import Clock
from tests.support.compliance import command
from tests.support.freezing import locked
from tests.support.health import ROOMY, hear_everybody, silence, tick
from tests.support.servers.postgres import Postgres
from tests.support.site import free_port

PAUSED, RESUMED = "WARNING: server mail is paused", "ENDED: server mail is paused"


@pytest.fixture
def hook(site, stepper, monkeypatch):
    site.user()
    site.configure(server={"schedule": []}, health=ROOMY | {"clock_age": "1y,1y"})
    hear_everybody(site, stepper, monkeypatch)
    tick(stepper)
    with Webhook() as hook:
        alert_to(site, hook.url)
        yield hook


def test_a_mail_tells_the_trouble_and_check_sends_a_test(site, hook):
    with mail_server() as (url, got):
        (site.folder / "alerts.urls").write_bytes(
            f"\ufeff# The postmaster\r\n\r\n {url} \r\n{hook.url}".encode()
        )
        assert "ok      alerts to URL 1 (mailto): a test message was accepted" in command("check")
        command("pause", "mail")
        command("alerts")
    subjects = ["evqueues TEST: alerts reach you here", f"evqueues {PAUSED}"]
    assert [mail["Subject"] for mail in got] == [post["title"] for post in hook.posts] == subjects
    assert "What to do: `evqueues resume mail`" in got[1].get_body(["plain"]).get_content()


def test_a_blip_is_not_told_and_a_short_gap_does_not_end_a_problem(site, hook, monkeypatch):
    alert_to(site, hook.url, delay="1h")
    clock = Clock(monkeypatch)
    for order, minutes, told in [
        ("pause", 0, []),
        ("resume", 70, []),
        ("pause", 10, []),
        (None, 70, [PAUSED]),
        ("resume", 10, [PAUSED]),
        ("pause", 10, [PAUSED]),
        ("resume", 70, [PAUSED, RESUMED]),
    ]:
        clock.runs(minutes * MINUTE)
        if order:
            command(order, "mail")
        look_once(site)
        assert hook.told() == told


def test_many_who_look_at_once_send_once(site, hook):
    command("pause", "mail")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(look_once, [site] * 6)) == [[]] * 6
    assert hook.told() == [PAUSED]


def test_what_was_missed_is_delivered_later_and_then_forgotten(site, stepper, hook, monkeypatch, caplog):
    clock, hook.status = Clock(monkeypatch), 503
    command("pause", "mail")
    said = command("alerts", status=1) + command("check", status=1) + command("status")
    assert "alerts are not delivered: URL 1 (json): Failed to send" in said
    assert TOKEN not in said + caplog.text + (site.folder / "evqueues.toml").read_text()
    command("resume", "mail")
    look_once(site)
    hook.status = 200
    for _ in range(3):
        clock.runs(6 * MINUTE)
        look_once(site)
    assert [line for line in hook.told() if "paused" in line] == [PAUSED, RESUMED]
    with site.archive.catalog.read() as db:
        state = ALERTS.get(db)
    assert (state["outbox"], state["problems"], stepper.status()["health"]["verdict"]) == ([], {}, "ok")


@pytest.mark.parametrize(
    ("text", "said"), [(f"nonsense://{TOKEN}", "no URL that Apprise takes"), ("# none yet", "holds no URL")]
)
def test_a_wrong_url_is_shown_and_its_alerts_wait_for_the_mend(site, hook, monkeypatch, caplog, text, said):
    clock = Clock(monkeypatch)
    alert_to(site, text)
    command("pause", "mail")
    look_once(site)
    for output in (command("check", status=1), command("status")):
        assert (said in output, TOKEN in output + caplog.text) == (True, False)
    alert_to(site, hook.url)
    clock.runs(6 * MINUTE)
    look_once(site)
    assert hook.told()[0] == PAUSED


def test_a_url_in_the_config_is_refused_and_not_repeated(site, hook):
    site.configure(alerts={"urls": [hook.url]})
    said = command("status", "--check", status=3)
    assert ("keep them out of the config" in said, TOKEN in said) == (True, False)
    site.configure(alerts=None)


def test_the_summary_comes_once_a_day_from_its_time_on(site, hook, monkeypatch):
    alert_to(site, hook.url, summary_at="07:00")
    clock = Clock(monkeypatch)
    clock.runs(datetime.now().astimezone().replace(hour=4, minute=0).timestamp() + DAY - time.time())
    for hours, summaries in [(0, 0), (5, 1), (5, 1), (14, 1), (5, 2)]:
        clock.runs(hours * HOUR)
        look_once(site)
        assert hook.told() == ["DAILY: all is well"] * summaries


def test_a_dead_worker_is_not_called_well_because_redis_died_too(site, stepper, hook):
    heartbeats.Heartbeat(stepper.publisher, "index@here").end()
    look_once(site)
    site.configure(broker_url=f"redis://127.0.0.1:{free_port()}/0")
    look_once(site)
    assert hook.told() == ["CRITICAL: no index worker runs", "CRITICAL: Redis does not answer"]


@pytest.mark.parametrize("on_postgres", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_locked_catalog_is_told_with_the_process_that_may_hold_it(
    database, site, stepper, hook, monkeypatch, frozen, on_postgres
):
    if on_postgres:
        site.configure(catalog_url=database, data_dir="other")
        tick(stepper)
    command("pause", "mail")
    store = stores.in_catalog

    def waiting(*args):
        if frozen:
            silence(
                stepper, "storage@here"
            )  # It takes less time to be missed than the look waits for the lock.
        return store(*args)

    monkeypatch.setattr(stores, "in_catalog", waiting)
    with locked(site.archive.catalog, monkeypatch):
        look_once(site)
        assert "another process holds its write lock" in command("resume", "mail", status=1)
    assert hook.told() == ["CRITICAL: the catalog cannot be used"]
    remedy = frozen * "restart what is silent (storage@here), or " + "end the program that is writing to it"
    assert f"What to do: another process holds its write lock; {remedy}" in hook.posts[0]["message"]
    look_once(site)
    assert hook.told("ENDED") == ["ENDED: the catalog cannot be used"]


@pytest.mark.long
@pytest.mark.parametrize("redis_too", [False, True])
def test_a_catalog_that_is_down_is_told_once_and_ends_no_other_problem(site, stepper, hook, redis_too):
    with Postgres() as postgres, postgres.database() as url:
        site.configure(catalog_url=url, data_dir="other")
        site.damaged, broker = True, site.settings["broker_url"]  # Its database goes before the site does.
        tick(stepper)
        command("pause", "mail")
        look_once(site)
        postgres.stop()
        try:
            site.configure(broker_url=f"redis://127.0.0.1:{free_port()}/0" if redis_too else broker)
            look_once(site)
            site.configure(data_dir="other" if redis_too else "another host")
            look_once(site)
        finally:
            postgres.start()
        site.configure(broker_url=broker, data_dir="other")
        look_once(site)
    assert hook.told() == [
        PAUSED,
        "CRITICAL: the catalog cannot be used",
        "ENDED: the catalog cannot be used",
    ]
