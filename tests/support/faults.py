"""What the stepped tests of faults share."""

from contextlib import suppress
from importlib import import_module

from evqueues.pipeline.sweeper import sweep
from evqueues.units import HOUR
from tests.support.clock import Clock
from tests.support.stepper import Killed

STEPS = {
    "fetch": ("evqueues.pipeline.steps.spool", "identify"),
    "store": ("evqueues.storage.store_item", "write_pack"),
    "release": ("evqueues.pipeline.update_shortcut", "_verdict"),
    "index": ("evqueues.search.entries", "_read"),
}


class Poison:
    """Ends a step whenever it is handed a message with this subject, as long as there are deaths left."""

    def __init__(self, monkeypatch, step, error=Killed, deaths=1000):
        module, name = STEPS[step]
        sound, self.left = getattr(import_module(module), name), deaths

        def deadly(*args):
            if self.left and "Subject: poison" in repr(args):
                self.left -= 1
                raise error
            return sound(*args)

        monkeypatch.setattr(f"{module}.{name}", deadly)


class Unattended:
    """An installation that is left to itself, while its leases and delays run out by the clock."""

    def __init__(self, stepper, monkeypatch):
        self.stepper = stepper
        self.clock = Clock(monkeypatch)

    def after(self, seconds):
        """Sweep once, and give the messages that ran."""
        self.clock.runs(seconds)
        sweep(self.stepper.site.archive, self.stepper.publisher)
        return self.stepper.drain()

    def go_on(self, rounds=40):
        """Until a round neither kills a worker nor finds anything to do."""
        for _ in range(rounds):
            with suppress(Killed):
                if not self.after(2 * HOUR):
                    return

    def failures(self):
        return [wait for wait in self.stepper.status()["waiting"] if wait["failure"]]


def once(monkeypatch, owner, name, *, before=lambda: None, after=lambda: None):
    """Let something happen around the next call of a method."""
    method = getattr(owner, name)

    def wrapped(*args, **options):
        monkeypatch.setattr(owner, name, method)
        before()
        result = method(*args, **options)
        after()
        return result

    monkeypatch.setattr(owner, name, wrapped)
