"""`evqueues up` and the temporary stack, as real processes."""

import base64
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import partial
from mailbox import Maildir
from pathlib import Path

import pytest
import requests

from evqueues.broker.publisher import has_workers, open_publisher
from evqueues.catalog.database import Catalog
from evqueues.config.load import load_config
from evqueues.runner import health, logs, stack
from evqueues.runner.ports import accepts
from tests.soak.killing import children
from tests.support import warm
from tests.support.freezing import freeze
from tests.support.mail import message
from tests.support.servers.redis import Redis
from tests.support.site import eventually, free_port

EVQUEUES = [sys.executable, "-m", "evqueues"]
PLAIN = {"redis", "mailbox", "express", "storage", "index", "clock", "beat", "commands", "flower", "web"}
SERVER = '[servers.{}]\nkind = "maildir"\npath = "mail/{{mailbox}}"\npolicy = "all"\n'


def write_config(folder, top="", port=None):
    (folder / "mail").mkdir(exist_ok=True)
    path = folder / "evqueues.toml"
    tables = f"[flower]\nport = {port or free_port()}\n[web]\nport = {free_port()}\n"
    tables += '[policies.all]\nolder_than = "0d"\narchive_unread = true\n'
    path.write_text(f"{top}\n{tables}{SERVER.format('north')}")
    return load_config(path)


def environment(config):
    return os.environ | {"EVQUEUES_CONFIG": str(config.path)}


@contextmanager
def up(config):
    with warm.Popen([*EVQUEUES, "up"], env=environment(config), stdout=subprocess.PIPE, text=True) as p:
        try:
            yield p
        finally:
            p.kill()


def failing_up(config, **variables):
    result = subprocess.run(
        [*EVQUEUES, "up"], env=environment(config) | variables, capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return " ".join(result.stderr.split())


def pids(config):
    found = {}
    for path in config.run_dir.glob("*.pid"):
        with suppress(FileNotFoundError, ValueError):
            found[path.stem] = int(path.read_text())
    return found


def survivors(config):
    """Every child, and every process of a pool, has run_dir as its current folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (link / "cwd").readlink() == config.run_dir.resolve():
                found.append(int(link.name))
    return found


def flower(config, path, password=None, method="GET"):
    token = base64.b64encode(f"admin:{password}".encode()).decode()
    with closing(http.client.HTTPConnection("127.0.0.1", config.flower.port, timeout=30)) as connection:
        connection.request(method, path, headers={"Authorization": f"Basic {token}"} if password else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def queues_in_flower(config, password):
    _, body = flower(config, "/api/queues/length", password)
    return {queue["name"] for queue in json.loads(body)["active_queues"]}


def test_up_runs_everything_restarts_what_dies_and_leaves_nothing(tmp_path, cold):
    config = write_config(tmp_path, f'data_dir = "{"long " * 25}50%41 #é"')
    with up(config) as process:
        ready = process.stdout.readline()
        password_file = config.data_dir / "flower-password"
        password = password_file.read_text().strip()
        assert ready.startswith(f"ready: Flower is at http://127.0.0.1:{config.flower.port} ")
        assert str(password_file) in ready
        web = f"http://127.0.0.1:{config.web.port}"
        assert process.stdout.readline() == f"The console is at {web}/admin\n"
        link = process.stdout.readline().split()[-1]
        assert link.startswith(f"{web}/setup?key=")
        assert "Make the first administrator" in requests.get(link, timeout=60).text
        assert pids(config).keys() == PLAIN
        assert stack.running(config) == "up"
        assert config.catalog_path.exists()
        for private in (password_file, config.run_dir / "redis.sock"):
            assert private.stat().st_mode & 0o777 == 0o600

        socket.create_connection(("127.0.0.1", config.web.port), timeout=30).close()
        assert flower(config, "/")[0] == 401
        assert flower(config, "/", "wrong")[0] == 401
        assert flower(config, "/", password)[0] == 200
        assert flower(config, "/api/task/revoke/none", password, "POST")[0] == 403
        expected = {"north.A1", "north.A5", "north.R1", "storage.archive", "clock"}
        eventually(lambda: queues_in_flower(config, password) >= expected)
        for pid in pids(config).values():
            assert password.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
        for name, title in (("web", "evqueues: web"), ("index", "[celeryd: index@")):
            assert Path(f"/proc/{pids(config)[name]}/cmdline").read_text().startswith(title)

        assert "already running" in failing_up(config)
        with pytest.raises(stack.AlreadyRunning), stack.temporary(config):
            pass

        for name in ("redis", "mailbox"):
            killed = pids(config)[name]
            os.kill(killed, signal.SIGKILL)
            assert process.stdout.readline().startswith(f"{name} was killed by signal 9")
            eventually(lambda name=name, killed=killed: pids(config).get(name, killed) != killed)
        eventually((config.run_dir / "mailbox.ready").exists)
        eventually(lambda: has_workers(config))

        before = pids(config)
        with config.path.open("a") as file:
            file.write(SERVER.format("south") + 'journal_mailboxes = ["journal"]\n')
        eventually(lambda: queues_in_flower(config, password) >= {"south.A1", "south.J3"})
        changed = {name for name, pid in pids(config).items() if before.get(name) != pid}
        assert changed == {"mailbox", "express", "journal"}

        process.terminate()
        assert process.wait(timeout=60) == 0
    open_publisher(config).close()
    eventually(lambda: not survivors(config))
    assert (pids(config), stack.running(config)) == ({}, None)
    assert {path.stem for path in config.log_dir.iterdir()} >= {"redis", "mailbox", "flower"}
    assert not any(password in path.read_text() for path in config.log_dir.iterdir())


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_the_fork_server_holds_nothing_and_is_replaced(tmp_path):
    config = write_config(tmp_path)
    with up(config) as process:
        assert process.stdout.readline().startswith("ready")
        before = pids(config)
        redis = before.pop("redis")
        (server,) = {parent_of(pid) for pid in before.values()}
        assert parent_of(server) == process.pid
        assert len(list(Path(f"/proc/{server}/task").iterdir())) == 1
        held = [str(link.readlink()) for link in Path(f"/proc/{server}/fd").iterdir() if int(link.name) > 2]
        assert len(held) == 2 + len(before)  # The pair that wakes it, and a link for each fork's status.
        assert all(one.startswith("socket:") for one in held)

        os.kill(server, signal.SIGKILL)
        eventually(lambda: all(pids(config).get(name, pid) != pid for name, pid in before.items()))
        eventually(lambda: has_workers(config))
        assert pids(config)["redis"] == redis
        assert set(before.values()).isdisjoint(survivors(config))
    open_publisher(config).close()
    eventually(lambda: not survivors(config))


@contextmanager
def command(config, *words):
    """A Python of its own, which lists its imports on standard error."""
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    options = {"env": environment(config), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-X", "importtime", *EVQUEUES[1:], *words], preexec_fn=heed, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def ending(process):
    """Its status, what it has printed, and whether it has done the work itself."""
    out, err = process.communicate(timeout=120)
    said = [line for line in err.splitlines() if line and not line.startswith("import time")]
    return process.returncode, [*out.splitlines(), *said], "sqlalchemy" in err


def test_up_carries_out_run_now_and_leaves_it_to_the_caller_if_it_cannot(tmp_path):
    config = write_config(tmp_path)
    Maildir(tmp_path / "mail" / "ann").add(message())
    with up(config) as process:
        assert process.stdout.readline().startswith("ready")
        server, worker = pids(config)["commands"], pids(config)["mailbox"]
        assert (config.run_dir / "commands.sock").stat().st_mode & 0o777 == 0o600
        with command(config, "run-now", "nort") as wrong:
            status, said, itself = ending(wrong)
        assert (status, itself) == (2, False)
        assert 'did you mean "north"' in said[0]

        def waits():
            with open_publisher(config).client() as client:
                return client.pubsub_numsub("evqueues:endings")[0][1]

        eventually(lambda: not children(server) and not waits())
        freeze(Catalog(config.catalog_path), [worker, *children(worker)])
        with command(config, "run-now", "north", "--wait") as killed:
            eventually(waits)
            killed.kill()
        eventually(lambda: not children(server) and not waits())

        with command(config, "run-now", "north", "--wait") as interrupted:
            eventually(waits)
            interrupted.send_signal(signal.SIGINT)
            status, said, itself = ending(interrupted)
        assert (status, said[-1], itself) == (1, "Aborted!", False)
        eventually(lambda: not children(server) and not waits())

        with command(config, "run-now", "north", "--wait") as orphaned:
            eventually(waits)
            os.killpg(server, signal.SIGKILL)
            os.killpg(worker, signal.SIGCONT)
            assert ending(orphaned) == (0, ["1 archived"], True)

        eventually(lambda: pids(config).get("commands", server) != server)
        eventually(lambda: accepts(config.run_dir / "commands.sock"))
        with command(config, "wait") as served:
            assert ending(served) == (0, ["1 archived"], False)
    open_publisher(config).close()
    eventually(lambda: not survivors(config))


def test_up_waits_for_a_temporary_stack_and_kill_9_leaves_nothing(tmp_path):
    config = write_config(tmp_path)
    assert stack.running(config) is None
    with stack.temporary(config):
        assert stack.running(config) == "temporary"
        assert pids(config).keys() == {"redis", "mailbox", "storage", "index"}
        process = warm.Popen([*EVQUEUES, "up"], env=environment(config), stdout=subprocess.PIPE, text=True)
        waiting = process.stdout.readline()
    with process:
        try:
            assert waiting.startswith("waiting for")
            assert process.stdout.readline().startswith("ready")
            assert len(survivors(config)) > len(PLAIN)
        finally:
            process.kill()
    eventually(lambda: not survivors(config) and stack.running(config) is None)


def test_up_uses_a_configured_redis_starts_smtp_and_stops_on_hangup(tmp_path):
    with Redis() as redis:
        port = free_port()
        smtp = f'[smtp]\nport = {port}\nrecipients = ["journal@example.org"]'
        config = write_config(tmp_path, f'broker_url = "{redis.url}"\n{smtp}')
        with up(config) as process:
            assert process.stdout.readline().startswith("ready")
            assert pids(config).keys() == PLAIN - {"redis"} | {"smtp"}
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                assert client.recv(3) == b"220"
            process.send_signal(signal.SIGHUP)
            assert process.wait(timeout=60) == 0
        assert redis.client.ping()
    eventually(lambda: not survivors(config))


def test_a_hung_worker_is_replaced_though_the_fork_server_is_stopped_too(tmp_path, monkeypatch):
    config, hung = write_config(tmp_path), []
    monkeypatch.setattr(health, "LOOK_SECONDS", 0)
    monkeypatch.setattr(health.HealthCheck, "hung", lambda *_: [hung.pop()] if hung else [])
    with stack.temporary(config):
        worker = pids(config)["storage"]
        os.kill(parent_of(worker), signal.SIGSTOP)
        hung.append("storage")
        eventually(lambda: pids(config).get("storage", worker) != worker)


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        error = failing_up(write_config(tmp_path, port=port))
    assert f"flower cannot listen on 127.0.0.1:{port}: the port is taken" in error


def test_a_missing_redis_is_named(tmp_path):
    assert "apt-get install redis-server" in failing_up(write_config(tmp_path), PATH=str(tmp_path))
    elsewhere = write_config(tmp_path, f'broker_url = "redis+socket://{tmp_path}/absent.sock"')
    assert "correct broker_url" in failing_up(elsewhere)


def test_a_child_that_cannot_start_is_quoted(tmp_path):
    program = tmp_path / "redis-server"
    program.write_text("#!/bin/sh\necho out of order\nexit 3\n")
    program.chmod(0o755)
    error = failing_up(write_config(tmp_path), PATH=str(tmp_path))
    assert "redis ended with status 3 while starting" in error
    assert error.endswith("out of order")


def test_logs_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 10)
    (tmp_path / "output").write_text("".join(f"line {n}\n" for n in range(7)))
    logs.LogWriter((tmp_path / "output").open("rb"), tmp_path / "child.log").run()
    kept = {path.name: path.read_text() for path in tmp_path.glob("child*")}
    assert kept == {"child.log.1": "line 4\nline 5\n", "child.log": "line 6\n"}
