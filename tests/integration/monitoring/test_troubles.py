"""Each kind of trouble is caused, seen in all five places, mended, and seen to be gone."""

import json
import re
import shutil
from contextlib import ExitStack
from html import unescape
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from evqueues.broker import heartbeats
from evqueues.catalog.settings import UPKEEP_AT
from evqueues.catalog.tables import files, index_queue, mailboxes
from evqueues.cli.main import main
from evqueues.monitoring.model import Kind
from evqueues.pipeline.steps.policy import note_round_trip
from evqueues.queues import TaskName
from evqueues.servers.imap.session import ImapSession
from evqueues.servers.protocol import Fetched, ServerError
from evqueues.services import runs
from evqueues.services.actor import operator
from evqueues.units import DAY, GB, HOUR
from evqueues.vault.keys import add_key
from tests.support.alerts import Webhook, alert_to, look_once
from tests.support.clock import Clock
from tests.support.compliance import command, erase
from tests.support.health import ROOMY, backdate, hear, hear_everybody, silence, tick
from tests.support.mail import message
from tests.support.runs import run_and_back_up
from tests.support.site import free_port
from tests.support.web import Visitor

TROUBLES = []
LONG = pytest.mark.long
SUBJECT, FOLDER, CASE = "Zanzibar", "Takeover", "Project Osprey"


def trouble(key, severity, words, *marks):
    """Of a generator that causes it, yields, and mends it."""

    def register(story):
        TROUBLES.append(pytest.param(story, key, severity, words, id=story.__name__, marks=marks))
        return story

    return register


@trouble("process:storage", "critical", "no storage worker runs", LONG)
def a_worker_is_stopped(w):
    heartbeats.Heartbeat(w.stepper.publisher, "storage@here").end()
    yield
    hear(w.site, w.stepper, "storage")


@trouble("process:beat", "critical", "no beat process runs")
def beat_is_stopped(w):
    heartbeats.Heartbeat(w.stepper.publisher, "beat@here").end()
    yield
    hear(w.site, w.stepper, "beat")


@trouble("process:index", "critical", "the index worker index@here has been silent")
def a_worker_freezes_and_starts_under_a_new_name(w):
    silence(w.stepper, "index@here")
    yield
    hear(w.site, w.stepper, "index", "index-2@here")
    assert not w.stepper.redis.hexists(heartbeats.KEY, "index@here")


@trouble("process:index", "warning", "the index worker index@there has been silent", LONG)
def one_of_two_workers_freezes(w):
    hear(w.site, w.stepper, "index", "index@there")
    silence(w.stepper, "index@there")
    yield
    hear(w.site, w.stepper, "index", "index@there")


@trouble("process:mailbox", "critical", "no mailbox worker takes from mail.A1, mail.A3", LONG)
def only_the_express_worker_is_left(w):
    heartbeats.Heartbeat(w.stepper.publisher, "mailbox@here").beat(["mail.A2", "mail.R1"])
    yield
    hear(w.site, w.stepper, "mailbox")


@trouble("broker", "critical", "Redis does not answer", LONG)
def redis_is_down(w):
    url = w.site.settings["broker_url"]
    w.site.configure(broker_url=f"redis://127.0.0.1:{free_port()}/0")
    yield
    w.site.configure(broker_url=url)


@trouble("clock_age", "critical", "the clock has not ticked for", LONG)
def the_clock_worker_does_nothing(w):
    with w.site.archive.catalog.write() as db:
        UPKEEP_AT.set(db, UPKEEP_AT.get(db) - DAY)
    yield
    tick(w.stepper)


@trouble("queue_age", "warning", "on storage.archive", LONG)
def a_queue_is_stuck(w):
    w.site.configure(health=ROOMY | {"queue_age": "0s,1d"})
    w.stepper.run_now(skip=["storage.archive"])
    yield
    w.stepper.drain()


@trouble("bulk_age", "warning", "on mail.A3", LONG)
def a_bulk_queue_is_stuck(w):
    w.site.configure(health=ROOMY | {"bulk_age": "0s,1d"})
    w.stepper.run_now(skip=["mail.A3"])
    yield
    w.stepper.drain()


@trouble(
    "round_trip:mail", "warning", "server mail frees no space until a probe has made the round trip", LONG
)
def the_server_is_unproven(w):
    # Only Exchange and Microsoft 365 need a round trip, so Dovecot is made to count as one of them.
    w.monkeypatch.setattr("evqueues.pipeline.steps.policy._address", lambda *_: "https://mail.example.org")
    yield "--round-trip MAILBOX"
    with w.site.archive.catalog.write() as db:
        note_round_trip(db, w.site.archive.config, "mail")


@trouble("key_copy", "warning", "no second copy of the vault's key has been shown", LONG)
def the_key_has_no_copy(w):
    add_key(w.site.folder / "key", first=True)
    w.site.configure(storage={"key_file": "key"})
    w.stepper.run_now()
    yield "key verify COPY"
    command("key", "verify", shutil.copy(w.site.folder / "key", w.site.folder / "safe"))


@trouble("clock_jump", "warning", "the clock has jumped ahead", LONG)
def the_clock_jumps(w):
    clock = Clock(w.monkeypatch)
    tick(w.stepper)
    clock.jumps(2 * HOUR)
    tick(w.stepper)
    yield
    command("clock", "--accept")


@trouble("pattern", "warning", "a pattern in the config seems to be mistyped", LONG)
def a_pattern_is_mistyped(w):
    w.site.configure(policy={"exclude_folders": [FOLDER[:-1]]})
    w.stepper.run_now()
    yield
    w.site.configure(policy={"exclude_folders": [FOLDER]})


@trouble("server_down:mail", "critical", "server mail is down", LONG)
def the_server_is_down(w):
    w.site.configure(server={"port": free_port()})
    w.stepper.run_now()
    yield
    w.site.configure(server={"port": w.site.dovecot.port})
    w.stepper.run_now()


@trouble("login:mail", "critical", "server mail refuses every login")
def the_password_is_changed(w):
    (w.site.folder / "password").write_text("outdated")
    w.stepper.run_now()
    yield f"the password of {w.site.dovecot.master} in the file {w.site.folder / 'password'}"
    (w.site.folder / "password").write_text(w.site.dovecot.master_password)
    command("retry")
    w.stepper.drain()


@trouble("paused:mail", "warning", "server mail is paused", LONG)
def the_server_is_paused(w):
    command("pause", "mail")
    yield
    command("resume", "mail")


@trouble("no_schedule:mail", "warning", "server mail has no schedule")
def the_schedule_is_left_out(w):
    w.site.configure(server={"schedule": None})
    yield
    w.site.configure(server={"schedule": ["daily 22:00-06:00"]})


@trouble("pass_lag:mail", "warning", "mailboxes of mail with no good pass for up to 5d: 1")
def passes_are_missed(w):
    run_and_back_up(w.stepper)
    w.site.configure(server={"schedule": ["daily 22:00-06:00"]})
    backdate(w.site, mailboxes.c.processed_at, 5 * DAY)
    yield
    w.stepper.run_now()


@trouble("journal_lag:mail", "critical", "the journal of mail is 1d behind", LONG)
def the_journal_is_not_polled(w):
    w.site.user(journal=True)
    w.stepper.send(TaskName.POLL_JOURNALS)
    w.stepper.drain()
    backdate(w.site, mailboxes.c.processed_at, DAY)
    yield
    w.stepper.send(TaskName.POLL_JOURNALS)
    w.stepper.drain()


@trouble("index_lag", "critical", "the index is 1d behind", LONG)
def nothing_is_indexed(w):
    w.stepper.run_now(skip=["storage.index"])
    backdate(w.site, index_queue.c.at, DAY)
    yield
    w.stepper.drain()


@trouble("unsecured_age", "warning", "mail has waited 2d for a backup", LONG)
def the_backup_does_not_come(w):
    w.stepper.run_now()
    backdate(w.site, files.c.sealed_at, 2 * DAY)
    yield
    w.stepper.back_up()


@trouble("reported:backup", "warning", "the last backup failed")
def the_backup_command_fails(w):
    command("backup", "--", "false", status=1)
    yield
    w.stepper.back_up()


@trouble("reported:backup", "warning", "the last backup failed", LONG)
def the_backup_job_aborts(w):
    command("backup", "begin")
    command("backup", "abort")
    yield
    w.stepper.back_up()


@trouble("unsecured_decision:hold", "warning", "a hold is in no backup yet")
def a_hold_is_placed(w):
    run_and_back_up(w.stepper)
    command("hold", "add", CASE, "--mailbox", w.user.name)
    yield
    w.stepper.back_up()


@trouble("unsecured_decision:erasure", "warning", "an erasure is in no backup yet")
def mail_is_erased(w):
    run_and_back_up(w.stepper)
    erase(w.site, w.stepper.items()[0]["id"])
    yield
    w.stepper.back_up()


@trouble("restore", "warning", "the restore of 1 message has failed")
def a_restore_fails(w):
    run_and_back_up(w.stepper)
    [item] = w.stepper.items()
    with w.monkeypatch.context() as patch:
        patch.setattr(
            ImapSession, "fetch", lambda _, __, keys: Fetched({}, dict.fromkeys(keys, "Input/output error"))
        )
        w.stepper.restore(item["id"])
        for _ in range(4):
            w.stepper.later()
            w.stepper.drain()
    yield
    w.stepper.restore(item["id"])


def _input_output_error(_session, folder, _keys):
    raise ServerError(f"{folder}: Input/output error")


@trouble("reported:folders", "warning", "some folders cannot be read", LONG)
def a_folder_cannot_be_read(w):
    w.user.deliver(message(SUBJECT), folder=FOLDER)  # What a run knows already, it may not ask about.
    with w.monkeypatch.context() as patch:
        patch.setattr(ImapSession, "describe", _input_output_error)
        w.stepper.run_now()
    yield
    w.stepper.run_now()


@trouble("failures:mailbox.process_mailbox", "warning", "jobs of Process Mailbox that have failed: 1")
def a_job_crashes_quoting_mail(w):
    def crash(_job):
        raise ValueError(f"cannot parse {SUBJECT}")

    with w.monkeypatch.context() as patch:
        patch.setattr("evqueues.pipeline.process_mailbox.process_mailbox", crash)
        w.stepper.run_now()
    yield
    runs.retry(w.site.archive, operator(), None)
    w.stepper.drain()


@trouble("damage", "critical", "damaged files: 1", LONG)
def a_pack_is_damaged(w):
    run_and_back_up(w.stepper)
    [pack] = w.site.vault.rglob("*.pack")
    whole = pack.read_bytes()
    pack.chmod(0o600)
    pack.write_bytes(whole[:-1])
    command("verify", status=1)
    yield
    pack.write_bytes(whole)
    command("verify")


@trouble("disk:data", "warning", "is 95% full, with 5GB left")
def the_disk_fills(w):
    w.site.configure(health={})
    usage = SimpleNamespace(total=100 * GB, used=95 * GB, free=5 * GB)
    w.monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    yield
    usage.used, usage.free = 50 * GB, 50 * GB


@trouble("alerts:2", "warning", "alerts are not delivered: URL 2 (json)", LONG)
def a_webhook_fails(w):
    second = w.stack.enter_context(Webhook())
    alert_to(w.site, w.hook.url, second.url)
    second.status = 500
    command("pause", "mail")
    look_once(w.site)
    command("resume", "mail")
    look_once(w.site)
    w.hook.posts[:] = [{"message": line} for line in w.hook.told() if "paused" not in line]
    yield
    second.status = 200
    w.monkeypatch.setattr("evqueues.monitoring.alerts.outbox._LONGEST_RETRY", 0)
    look_once(w.site)


@pytest.fixture
def world(site, stepper, monkeypatch):
    user = site.user()
    user.deliver(message(SUBJECT), folder=FOLDER)
    site.configure(server={"schedule": []}, health=ROOMY)
    hear_everybody(site, stepper, monkeypatch)
    tick(stepper)
    with ExitStack() as stack:
        hook = stack.enter_context(Webhook())
        alert_to(site, hook.url)
        yield SimpleNamespace(
            site=site, stepper=stepper, monkeypatch=monkeypatch, user=user, stack=stack, hook=hook
        )


def five_places(w, visitor):
    look_once(w.site)
    look_once(w.site)
    checked = CliRunner().invoke(main, ["status", "--check"])
    metrics = visitor.get("/metrics").text
    labels = re.findall(r'^evqueues_problem{kind="(.*)",severity="(.*)",subject="(.*)"} 1', metrics, re.M)
    return SimpleNamespace(
        problems={one["key"]: one["severity"] for one in command("status", "--json")["health"]["problems"]},
        status=command("status"),
        check=checked.output,
        exit_code=checked.exit_code,
        console=unescape(visitor.get("/admin").text),
        metrics={f"{kind}:{subject}".rstrip(":"): severity for kind, severity, subject in labels},
        level=float(re.search(r"^evqueues_health (.*)", metrics, re.M)[1]),
    )


@pytest.mark.parametrize(("story", "key", "severity", "words"), TROUBLES)
@pytest.mark.long
def test_a_trouble_shows_in_all_five_places_until_it_is_mended(world, story, key, severity, words):
    visitor = Visitor.account(world.site, "operations", "administrator")
    steps = story(world)
    remedy = next(steps) or ""
    seen = five_places(world, visitor)
    assert seen.problems == seen.metrics == {key: severity}
    assert seen.exit_code == seen.level == (1 if severity == "warning" else 2)
    [alert] = world.hook.told()
    assert alert.startswith(severity.upper())
    for text in (seen.status, seen.check, seen.console, alert):
        assert words.lower() in text.lower()
    sent = json.dumps(world.hook.posts)
    assert all(remedy in text for text in (seen.status, seen.console, sent))
    assert not re.search(f"{SUBJECT}|{FOLDER}|{CASE}|{world.user}|[0-9a-f]{{16}}", sent)
    assert SUBJECT not in seen.console

    next(steps, None)
    seen = five_places(world, visitor)
    assert seen.problems == seen.metrics == {}
    assert seen.exit_code == seen.level == 0
    assert all("othing is late or failing" in text for text in (seen.status, seen.check, seen.console))
    assert world.hook.told() == [alert, alert.replace(severity.upper(), "ENDED", 1)]


def test_the_manual_has_each_kind_of_problem(request):
    page = (request.config.rootpath / "docs" / "monitoring.md").read_text()
    assert [kind for kind in Kind if f"`{kind}`" not in page] == []
