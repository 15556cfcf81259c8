"""Heartbeats and alerts of real processes, started one by one as systemd and Compose do."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests

from evqueues.monitoring.status import status
from tests.soak.killing import children
from tests.support.alerts import Webhook, alert_to
from tests.support.freezing import freeze
from tests.support.health import ROOMY
from tests.support.servers.redis import Redis
from tests.support.site import eventually


@pytest.fixture
def redis(site):
    with Redis() as redis:
        site.user()
        site.configure(broker_url=redis.url, server={"schedule": []}, health=ROOMY)
        yield redis


@contextmanager
def running(site, *words):
    with site.start(*words, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def roles(site):
    return {role["name"]: role["state"] for role in status(site.archive)["health"]["roles"]}


@pytest.mark.long
def test_the_last_worker_tells_that_the_others_and_then_redis_are_gone(site, redis):
    with Webhook() as hook, running(site, "worker", "clock"):
        eventually(lambda: roles(site)["clock"] == "running")
        alert_to(site, hook.url)
        eventually(lambda: "CRITICAL: no beat process runs" in hook.told())
        redis.stop()
        eventually(lambda: "CRITICAL: Redis does not answer" in hook.told())
    assert len(hook.told()) == len(set(hook.told()))
    assert "CRITICAL: no clock worker runs" not in hook.told()


@pytest.mark.parametrize("trusted_proxy", [None, pytest.param("127.0.0.1", marks=pytest.mark.long)])
def test_the_metrics_do_not_answer_through_a_proxy(site, redis, trusted_proxy):
    def get(path, headers=None):
        with suppress(requests.ConnectionError), requests.Session() as http:
            http.trust_env = False
            return http.get(
                f"http://127.0.0.1:{site.settings['web']['port']}{path}", headers=headers
            ).status_code

    site.configure(web=site.settings["web"] | {"trusted_proxy": trusted_proxy})
    as_documented = {
        "Host": "archive.example.org",
        "X-Forwarded-For": "192.0.2.7",
        "X-Forwarded-Proto": "https",
    }
    with running(site, "web"):
        assert eventually(lambda: get("/metrics")) == 200
        assert (get("/metrics", as_documented), get("/healthz", as_documented)) == (403, 200)


@pytest.mark.long
def test_a_frozen_worker_a_stopped_beat_and_a_broken_config_are_told_once_each(site, redis):
    def told(words):
        return eventually(lambda: [line for line in hook.told() if words in line], 120)

    with Webhook() as hook, ExitStack() as stack:
        roles_here = ("mailbox", "storage", "index", "clock")
        workers = {role: stack.enter_context(running(site, "worker", role)) for role in roles_here}
        beat = stack.enter_context(running(site, "beat"))
        stack.enter_context(running(site, "web"))
        eventually(lambda: status(site.archive)["health"]["verdict"] == "ok", 120)
        redis.restart()
        eventually(lambda: set(roles(site).values()) == {"running"}, 120)
        alert_to(site, hook.url, delay="2s")

        freeze(site.archive.catalog, [workers["storage"].pid, *children(workers["storage"].pid)])
        told("CRITICAL: the storage worker")
        assert roles(site)["storage"] == "silent"
        os.killpg(workers["storage"].pid, signal.SIGCONT)
        told("ENDED: the storage worker")

        for process, words in ((workers["index"], "no index worker runs"), (beat, "no beat process runs")):
            process.terminate()
            told(f"CRITICAL: {words}")

        site.path.write_text("not TOML")
        told("CRITICAL: /")
        site.configure()
        told("ENDED: /")
    assert len(hook.told()) == len(set(hook.told()))


@pytest.mark.long
def test_up_shows_each_role_and_is_missed_once_it_is_stopped(site):
    site.user(journal=True)
    site.configure(server={"schedule": []}, health=ROOMY)
    with site.up():
        assert set(roles(site).values()) == {"running"}
        eventually(lambda: status(site.archive)["health"]["verdict"] == "ok")
    assert "`evqueues up` is not running" in site.run("status", "--check", status=2).stdout


@pytest.mark.long
def test_a_worker_whose_pool_is_frozen_is_silent(site, redis):
    with Webhook() as hook, running(site, "worker", "storage") as worker:
        eventually(lambda: roles(site)["storage"] == "running")
        freeze(site.archive.catalog, eventually(lambda: children(worker.pid)))
        alert_to(site, hook.url)
        eventually(lambda: any("CRITICAL: the storage worker" in line for line in hook.told()), 120)
        assert roles(site)["storage"] == "silent"
        os.killpg(worker.pid, signal.SIGCONT)
        eventually(lambda: roles(site)["storage"] == "running")
