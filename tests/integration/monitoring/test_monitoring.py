"""/metrics, /healthz, `status --check` and JSON logs."""

import io
import json
import logging
import re
import subprocess

import pytest
from click.testing import CliRunner

from evqueues import logs
from evqueues.catalog.tables import files, index_queue, mailboxes
from evqueues.cli.main import main
from evqueues.jobs.execute import dispatch
from evqueues.monitoring import census
from evqueues.queues import TaskName
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.units import DAY
from tests.support.compose import ROOT, tool
from tests.support.health import ROOMY, backdate, hear_everybody, tick
from tests.support.mail import message
from tests.support.servers.postgres import Postgres
from tests.support.site import free_port
from tests.support.web import Visitor


def scrape(visitor):
    response = visitor.get("/metrics")
    assert response.status_code == 200
    return {key: float(value) for key, value in re.findall(r"^evqueues_(\S+) (\S+)$", response.text, re.M)}


def health(visitor):
    response = visitor.get("/healthz")
    return response.status_code, response.json


def check(*words):
    result = CliRunner().invoke(main, ["status", "--check", *words])
    [line] = result.output.splitlines()
    assert line.startswith(f"EVQUEUES {('OK', 'WARNING', 'CRITICAL', 'UNKNOWN')[result.exit_code]} - ")
    return result.exit_code, line


@pytest.fixture(autouse=True)
def _otherwise_well(site, stepper, monkeypatch):
    site.configure(server={"schedule": []}, health=ROOMY)
    hear_everybody(site, stepper, monkeypatch)


def test_the_figures_follow_mail_from_its_queue_to_its_backup(site, stepper):
    user = site.user()
    user.deliver(message("Zanzibar"), message())
    visitor = Visitor(site)
    assert health(visitor) == (200, {"catalog": "ok", "broker": "ok"})
    assert "the clock has never ticked" in check()[1]
    tick(stepper)
    assert check()[0] == 0

    stepper.run_now(skip=["storage.archive"])
    now, queue = scrape(visitor), '{pace="prompt",queue="storage.archive"}'
    assert (now[f"queue_length{queue}"], now['items{state="pending"}']) == (1, 2)
    assert now[f"queue_oldest_age_seconds{queue}"] > 0 == now["oldest_unsecured_age_seconds"]
    assert check("--queue-age", "0s,1h")[0] == 1
    assert re.search("CRITICAL - a message has waited .* on storage.archive", check("--queue-age=0s,0s")[1])

    stepper.drain(skip=["storage.index"])
    backdate(site, files.c.sealed_at, 2 * DAY)
    backdate(site, index_queue.c.at, DAY)
    now = scrape(visitor)
    assert (now[f"queue_length{queue}"], now['items{state="stored"}']) == (0, 2)
    assert (now["oldest_unsecured_age_seconds"] // DAY, now["index_lag_seconds"] // DAY) == (2, 1)
    assert "CRITICAL - the index is 1d behind, mail has waited 2d for a backup | queue_age=" in check()[1]
    assert check("--index-lag", "2d,3d")[0] == 1
    assert not re.search(f"Zanzibar|{user}", visitor.get("/metrics").text)

    stepper.back_up()
    now = scrape(visitor)
    assert (now['items{state="archived"}'], now["oldest_unsecured_age_seconds"]) == (2, 0)
    assert check()[0] == 0


def test_journal_lag_counts_unstored_mail_and_a_journal_that_is_not_scanned(site, stepper):
    journal = site.user(journal=True)
    journal.deliver(message(), age=3)
    visitor, lag = Visitor(site), 'journal_lag_seconds{server="mail"}'
    stepper.send(TaskName.POLL_JOURNALS)
    stepper.drain(skip=["storage.archive"])
    assert scrape(visitor)[lag] // DAY == 3
    tick(stepper)
    assert scrape(visitor)[lag] // DAY == 0
    backdate(site, mailboxes.c.processed_at, DAY)
    assert "CRITICAL - the journal of mail is 1d behind |" in check()[1]
    assert journal.name not in visitor.get("/metrics").text
    site.server["journal_mailboxes"].clear()
    site.user(journal=True)
    assert scrape(visitor)[lag] == 0


def test_a_server_that_is_down_shows_in_the_figures_and_in_the_json_log(site, stepper, monkeypatch, caplog):
    user, visitor = site.user(), Visitor(site)
    tick(stepper)
    site.configure(server={"port": free_port()})
    monkeypatch.setenv("EVQUEUES_LOG_FORMAT", "JSON")
    caplog.set_level(logging.INFO, "evqueues")
    logger, handler = logging.getLogger("evqueues"), logging.StreamHandler(io.StringIO())
    monkeypatch.setattr(logger, "handlers", [handler])
    logs.format_as_asked(logger)
    stepper.run_now()
    logger.info("between\ntasks")
    *lines, last = map(json.loads, handler.stream.getvalue().splitlines())
    [failed] = [line for line in lines if line["level"] == "warning"]
    assert (failed["server"], failed["mailbox"], failed["attempt"]) == ("mail", user.name, 1)
    assert (last["event"], "batch" in last, "batch" in failed) == ("between\ntasks", False, True)
    now = scrape(visitor)
    assert (now['server_down{server="mail"}'], now["failing_work"]) == (1, 1)
    assert "CRITICAL - server mail is down |" in check()[1]


def test_without_redis_the_catalog_tells_the_queues(site, stepper):
    site.user()
    site.configure(broker_url=f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    visitor = Visitor(site)
    runs.run_now(site.archive, operator(), "mail", ())
    assert health(visitor) == (503, {"catalog": "ok", "broker": "down"})
    now = scrape(visitor)
    assert (now['up{part="broker"}'], now['queue_length{pace="bulk",queue="mail.A3"}']) == (0, 1)
    code, line = check()
    assert (code, "cannot reach Redis" in line, "hunter2" in line) == (2, True, False)


def test_without_the_catalog_its_figures_are_absent_and_come_back(site, stepper):
    with Postgres() as postgres, postgres.database() as url:
        site.settings["catalog_url"] = url
        site.user()
        visitor = Visitor.account(site, "operations", "administrator")
        runs.run_now(site.archive, operator(), "mail", ())
        dispatch(site.archive, stepper.publisher)
        postgres.stop()
        assert health(visitor) == (503, {"catalog": "down", "broker": "ok"})
        now = scrape(visitor)
        assert (now['up{part="catalog"}'], now['queue_length{pace="bulk",queue="mail.A3"}']) == (0, 1)
        assert all(name.startswith(("up{", "queue_", "health", "problem{", "role_", "disk_")) for name in now)
        code, line = check()
        assert (code, "the catalog cannot be used" in line, postgres.password in line) == (2, True, False)
        postgres.start()
        assert scrape(visitor)['items{state="archived"}'] == 0
        site.damaged = True  # Its database goes before the site does.


def test_a_check_makes_no_catalog_and_a_wrong_config_is_unknown(site, stepper):
    site.configure(catalog_url=None)
    assert "CRITICAL - the catalog cannot be used: there is no catalog" in check()[1]
    assert not (site.folder / "data").exists()
    visitor = Visitor(site)
    site.path.write_text("one = 1\ntwo = 2\n")
    assert check()[0] == 3
    assert (health(visitor), visitor.get("/metrics").status_code) == ((503, {"config": "invalid"}), 503)
    site.configure()


@pytest.mark.parametrize(
    "word", ["--index-lag=5m", "--index-lag=2h,1h", "--queue-age=5,10", "--failures=-1,2", "--json", "--nope"]
)
def test_bad_usage_is_unknown_and_never_critical(stepper, word):
    code, line = check(word)
    assert (code, word.partition("=")[0] in line) == (3, True)


def test_a_slow_count_of_items_is_kept(site, stepper, monkeypatch):
    site.user().deliver(message())
    monkeypatch.setattr(census, "CHEAP", 0)
    monkeypatch.setattr(census, "_REST", 10**9)
    visitor = Visitor(site)
    first = scrape(visitor)
    stepper.run_now()
    second = scrape(visitor)
    assert (second['items{state="stored"}'], scrape(Visitor(site))['items{state="stored"}']) == (0, 1)
    assert second["items_counted_age_seconds"] > first["items_counted_age_seconds"]
    assert second["oldest_unsecured_age_seconds"] > 0


def test_promtool_accepts_the_metrics_and_the_rules_and_docs_name_them(site, stepper):
    site.user(journal=True)
    text = Visitor(site).get("/metrics").text
    linted = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stderr

    def named(text):
        return set(re.findall(r"evqueues_\w+", text))

    assert named((ROOT / "workers" / "alerts.yml").read_text()) <= named(text)
    assert named((ROOT / "docs" / "monitoring.md").read_text()) == named(text)
