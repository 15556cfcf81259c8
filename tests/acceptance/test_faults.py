"""Faults in the middle of a run of the real processes. Nobody helps: no Run Now, retry or sweep comes after one."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from random import Random

import pytest
import redis

from evqueues.broker.location import socket_path
from evqueues.catalog.settings import CLOCK
from evqueues.monitoring.status import status
from evqueues.units import DAY
from tests.soak.__main__ import soak
from tests.soak.killing import Stack
from tests.soak.run import Soak
from tests.support import sabotage
from tests.support.line import Line
from tests.support.mail import message
from tests.support.site import eventually


def test_killed_workers_and_an_emptied_redis_lose_nothing_and_leave_nothing_pending(site):
    users = [site.user() for _ in range(3)]
    mail = {user.name: sorted(user.deliver(*(message() for _ in range(200)))) for user in users}
    site.configure(storage={"batch_size": 4, "replica": site.folder / "replica"})

    def under_way(figure):
        found = status(site.archive)
        return figure(found) and found["shortcuts"] < 600

    with site.up(), redis.Redis(unix_socket_path=str(socket_path(site.archive.config.run_dir))) as broker:
        site.start("run-now", "mail").wait()
        eventually(lambda: under_way(lambda found: found["vault"]["files"] > 2))
        site.kill("storage")
        broker.flushall()
        eventually(lambda: under_way(lambda found: found["shortcuts"]))
        site.kill("mailbox")
        broker.flushall()
        site.run("wait", "--timeout", 200)

    archive = site.archive
    assert status(archive)["counts"] == {
        "pending": 0,
        "stored": 0,
        "secured": 0,
        "archived": 600,
        "failed": 0,
    }
    for user in users:
        now = user.mail()
        assert not any(one.pending for one in now)
        assert sorted(archive.read(one.item)[1] for one in now) == mail[user.name]


@pytest.fixture
def sabotaged(site, monkeypatch):
    """The folder whose files tell `sabotage` what to do."""
    folder = site.folder / "sabotage"
    folder.mkdir()
    shutil.copy(sabotage.__file__, folder / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder


@contextmanager
def under_load(site):
    """`up` with mail on its way. Afterwards the soak's judge must find all of it done."""
    site.storage["batch_size"] = 20
    run = Soak(site, seed=1, mailboxes=2)
    with Stack(site, Random(1)) as stack:
        for wave in range(3):
            run.send_wave(wave, 200)
        eventually(lambda: status(run.archive)["vault"]["files"])
        assert status(run.archive)["shortcuts"] < 350
        yield run, stack
        run.let_finish()
    assert run.verdict().counts() == {"lost": 0, "doubled": 0, "stuck": 0}


def failures(site):
    return [wait for wait in status(site.archive)["waiting"] if wait["failure"]]


@pytest.mark.long
@pytest.mark.parametrize("subject", ["kill", "hang"])
def test_a_message_that_ends_its_worker_is_parked_and_its_batch_goes_on(site, sabotaged, subject):
    (sabotaged / "poison").touch()
    user, bad = site.user(), message(subject)
    user.deliver(message(), bad, message())
    site.configure(storage={"release": "immediately"}, server={"timeout": "5s"})
    with site.up():
        site.run("run-now", "mail")
        eventually(lambda: "parked" in str(failures(site)), 300)
        eventually(lambda: [(m.raw, m.pending) for m in user.mail() if not m.item] == [(bad, False)])
    [item] = site.json("items", "--state", "failed")
    assert item["id"] in site.run("status").stdout
    assert len(user.shortcuts()) == 2
    (sabotaged / "poison").unlink()
    site.run("retry", "--wait")
    assert len(user.shortcuts()) == 3


@pytest.fixture
def small_disk(site):
    data = site.folder / "data"
    data.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", data]).returncode:
        pytest.skip("only root can mount a small disk")
    yield data
    subprocess.run(["umount", "--lazy", data], check=True)


@pytest.mark.long
def test_a_full_disk_is_named_and_work_goes_on_once_there_is_room(small_disk, site):
    ballast = small_disk / "ballast"
    with under_load(site) as (_, stack):
        os.kill(stack.pid("storage"), signal.SIGKILL)  # So that it has to start on a full disk.
        for _ in range(200):  # For longer than a lease, and taking whatever comes free.
            with pytest.raises(OSError, match="No space left"), ballast.open("ab") as file:
                while True:
                    file.write(bytes(4096))
            time.sleep(0.1)
        assert f"the disk of {small_disk} is full" in str(failures(site))
        ballast.unlink()


@pytest.mark.long
def test_a_mail_server_that_hangs_and_flaps(site):
    random = Random(1)
    with Line(site.dovecot.port) as line:
        site.server.update(port=line.port, timeout="5s")
        with under_load(site):
            line.fault = lambda piece: "hang"
            eventually(lambda: "server mail" in [wait["what"] for wait in failures(site)])
            line.fault, hangs = lambda piece: "cut" if random.random() < 0.03 else None, line.faults
            eventually(lambda: line.faults > hangs + 10, 180)
            line.fault = lambda piece: None


@pytest.mark.long
def test_a_redis_that_flaps_and_stalls(site):
    with under_load(site) as (run, stack):
        for wave in range(3, 6):
            os.kill(eventually(lambda: stack.pid("redis")), signal.SIGKILL)
            run.send_wave(wave, 50)
            time.sleep(2)
        os.kill(stalled := eventually(lambda: stack.pid("redis")), signal.SIGSTOP)
        run.send_wave(6, 50)
        time.sleep(12)  # Longer than any client waits for an answer.
        os.kill(stalled, signal.SIGCONT)


@pytest.mark.long
@pytest.mark.parametrize("name", ["redis", "storage"])
def test_up_replaces_a_process_that_hangs(site, name):
    with under_load(site) as (run, stack):
        os.kill(hung := stack.pid(name), signal.SIGSTOP)
        run.send_wave(3, 50)
        eventually(lambda: stack.pid(name) not in (None, hung), 180)
    log = (site.folder / "up.log").read_text().splitlines()
    assert [line for line in log if "hangs" in line] == [f"{name} hangs, and is killed"]


@pytest.mark.long
def test_a_clock_that_jumps_ahead_and_back(site, sabotaged):
    def jump(seconds):
        (sabotaged / "draft").write_text(str(seconds))
        (sabotaged / "draft").replace(sabotaged / "jump")

    def noticed():
        with run.archive.catalog.read() as db:
            return CLOCK.get(db)["gained"] > DAY

    jump(0)
    with under_load(site) as (run, stack):
        jump(20 * DAY)
        run.send_wave(3, 200)
        eventually(noticed)
        run.send_wave(4, 200)
        assert stack.kill("pool process")
        jump(0)
        eventually(lambda: not noticed())


@pytest.mark.long
def test_a_small_soak(site, capsys):
    assert soak(site, messages=600, kills=5, seed=2)
    assert capsys.readouterr().out.endswith("0 lost, 0 doubled, 0 stuck\n")
