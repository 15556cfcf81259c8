"""What the SMTP listener defers, how that shows, and what its connections can take up."""

import os
import shutil
import smtplib
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from evqueues.config.load import load_config
from evqueues.monitoring.health import examine
from evqueues.services.upkeep import ask_for_upkeep
from evqueues.smtp.intake import Intake, SpoolFull
from evqueues.smtp.listener import OUTSIDERS
from evqueues.storage.smtp_refusals import NAMED, Reason, Refusal, review_refusals
from evqueues.units import DAY, GB, MB
from tests.support.certificates import make_certificates
from tests.support.mail import message
from tests.support.site import eventually
from tests.support.smtp import JOURNAL, bdat, begin, configure, connect, listening, logged, offer, raws

OUTSIDE = {"source_address": ("127.0.0.2", 0)}


def causes(stepper):
    return sorted(wait["cause"] for wait in stepper.status()["waiting"] if wait["failure"])


def test_mail_that_our_config_refuses_is_deferred_shown_and_taken_once_that_is_mended(site, stepper):
    configure(site, allowed_networks=["127.0.0.1"])
    site.configure(storage={"max_message_size": "10KB"})
    site.archive.require_vault()
    mails = [message(), message(), message(size=20_000)]

    def send():
        with connect(site, **OUTSIDE) as new_range, connect(site) as client:
            new_range.mail("spam@example.org")
            assert new_range.rcpt("anybody@example.org")[0] == 450
            new_range.rset()
            return [
                offer(new_range, mails[0]),
                offer(client, mails[1], to="j@example.org"),
                offer(client, mails[2]),
            ]

    with listening(site):
        assert send() == [450, 450, 452]
        eventually(lambda: len(causes(stepper)) == 3)
        network, size, recipient = causes(stepper)
        assert "127.0.0.2 is not in smtp.allowed_networks" in network
        assert "storage.max_message_size" in size
        assert "j@example.org is not in smtp.recipients" in recipient
        assert examine(site.archive.config).readings.progress.problems == 3

        site.settings["smtp"] |= {
            "allowed_networks": ["127.0.0.0/8"],
            "recipients": [JOURNAL, "j@example.org"],
        }
        site.configure(storage={"max_message_size": "1MB"})
        ask_for_upkeep(site.archive, at_once=True)
        assert causes(stepper) == []
        assert send() == [250, 250, 250]
    assert raws(site) == sorted(mails)


def test_a_sender_without_tls_and_a_broken_spool_show_until_mail_is_taken(site, stepper):
    files = make_certificates(site.folder / "tls")
    configure(site, cert_file=files.certificate, key_file=files.key, require_tls=True)
    blocker = site.archive.config.spool_dir / "smtp"
    blocker.parent.mkdir(exist_ok=True)
    blocker.write_text("in the way")
    with listening(site), connect(site) as client:
        assert offer(client, message()) == 451
        client.starttls()
        client.ehlo()
        assert offer(client, message()) == 451
        eventually(lambda: len(causes(stepper)) == 2)
        assert "STARTTLS" in causes(stepper)[0] and "the spool takes no mail" in causes(stepper)[1]
        blocker.unlink()
        begin(client)
        assert bdat(client, message()) == [250]
        eventually(lambda: not causes(stepper))


def test_refusals_are_few_and_lapse_when_the_sender_stops_trying(site, stepper, monkeypatch):
    configure(site)
    archive, now = site.archive, time.time()
    many = [Refusal(Reason.RECIPIENT, f"{number}@example.org") for number in range(50)]
    with archive.catalog.write() as db:
        review_refusals(db, archive.config, [*many, Refusal(Reason.NETWORK, "192.0.2.1")])
    assert len(causes(stepper)) == NAMED + 1
    monkeypatch.setattr(time, "time", lambda: now + DAY + 60)
    with archive.catalog.write() as db:
        review_refusals(db, archive.config)
    assert causes(stepper) == []


def test_by_default_the_spool_grows_until_its_disk_is_nearly_full(site, stepper, monkeypatch):
    configure(site)
    folder = site.archive.config.spool_dir / "smtp"
    folder.mkdir(parents=True)
    with (folder / "sparse.pack").open("wb") as file:
        file.truncate(20 * GB)
    intake, disk = Intake(load_config(site.path), stepper.publisher), shutil.disk_usage(folder)
    for total, free, full in ((500 * GB, 2 * GB, False), (500 * GB, GB // 2, True), (GB, GB // 2, False)):
        disk = disk._replace(total=total, free=free)
        monkeypatch.setattr(shutil, "disk_usage", lambda _, disk=disk: disk)
        assert stepper.status()["smtp_spool_full"] == full
        if full:
            with pytest.raises(SpoolFull, match="nearly full"):
                intake.require_room()
        else:
            intake.require_room()


def test_neither_outsiders_nor_idlers_keep_journal_mail_out(site):
    files = make_certificates(site.folder / "tls")
    configure(
        site,
        allowed_networks=["127.0.0.1"],
        max_connections=2,
        cert_file=files.certificate,
        key_file=files.key,
    )
    with listening(site) as process, ExitStack() as stack:

        def held(**options):
            return stack.enter_context(closing(connect(site, **options)))

        def sockets():
            return sum(
                os.path.realpath(link).count("socket:") for link in Path(f"/proc/{process.pid}/fd").iterdir()
            )

        first, idler = held(), held()
        begin(first)
        before = sockets()
        for number in range(3 * OUTSIDERS):
            outsider = held(**OUTSIDE)
            if number % 2:
                assert outsider.docmd("STARTTLS")[0] == 220  # And no handshake follows.
        eventually(lambda: sockets() <= before + OUTSIDERS)
        assert idler.noop()[0] == 250

        second = held()
        assert idler.file.read() == b""
        begin(second)
        with pytest.raises(smtplib.SMTPConnectError, match="421"):
            connect(site)
        assert bdat(first, b"first") == bdat(second, b"second") == [250]
        first.quit()
        assert offer(held(), message()) == 250
    assert "smtp.max_connections" in logged(site)
    assert "Traceback" not in logged(site)


def test_messages_share_a_limited_memory_and_the_first_always_gets_through(site):
    configure(site, max_memory="1MB")
    large, small = b"x" * (2 * MB), b"y" * (MB // 2) + b"\r\n"
    with listening(site), connect(site) as first, connect(site) as second:
        begin(first)
        assert bdat(first, large, last=False) == [250]
        begin(second)
        assert bdat(second, small) == [452]
        assert offer(second, small) == 452
        assert bdat(first, b"") == [250]
        with closing(connect(site)) as leaving:
            begin(leaving)
            assert bdat(leaving, large, last=False) == [250]
        eventually(lambda: offer(second, small) == 250)
    assert raws(site) == [large, small]
    assert "smtp.max_memory" in logged(site)
