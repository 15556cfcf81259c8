"""A folder of `evqueues check`'s own in somebody's mailbox: putting probes there, and clearing it away."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import ParamSpec, TypeVar

from evqueues.model import EvqueuesError
from evqueues.servers.protocol import Mail, NewMail, Server, ServerError, Session, Throttled
from evqueues.servers.scratch import new_scratch_name, scratch_age
from evqueues.services.check.probes import Probe, is_probe
from evqueues.units import HOUR

P = ParamSpec("P")
T = TypeVar("T")

_PAUSES, _LONGEST_PAUSE = 5, 120
_ABANDONED = HOUR


class Mismatch(EvqueuesError):
    """The server said yes, and did something else. The text is ours alone, with no name in it."""


class Refused(ServerError):
    """The server would not take a probe."""


def patiently(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """A command has no queue to go back to, so it sits out throttling."""
    for _ in range(_PAUSES):
        try:
            return call(*args, **kwargs)
        except Throttled as pause:
            if pause.seconds > _LONGEST_PAUSE:
                raise
            time.sleep(pause.seconds)
    return call(*args, **kwargs)


class ScratchFolder:
    """The first probe makes it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.name = new_scratch_name()
        self.keys: set[str] = set()
        # Not now, which is the date that a server would give by itself.
        self.received = int(time.time()) - 120

    def add(self, probe: Probe, export: bytes | None = None) -> str:
        before = set(self.keys)
        new = NewMail(probe.raw, self.received, probe.flags, export)
        [outcome] = patiently(self.session.append, self.name, [new])
        if outcome.error:
            raise Refused(f"the server refused the probe: {outcome.error}")
        added = {outcome.key} if outcome.key else set(patiently(self.session.list_keys, self.name)) - before
        if len(added) != 1:
            raise Mismatch("the probe cannot be found after it was added")
        self.keys |= added
        return added.pop()

    def fetch(self, key: str) -> Mail:
        fetched = patiently(self.session.fetch, self.name, [key])
        if key in fetched.errors:
            raise ServerError(f"the probe cannot be read: {fetched.errors[key]}")
        if key not in fetched.mails:
            raise Mismatch("the probe has gone")
        return fetched.mails[key]

    def remove(self, key: str) -> None:
        patiently(self.session.remove, self.name, [key])
        if patiently(self.session.describe, self.name, [key]):
            raise Mismatch("the probe is still there after it was deleted")


def clean_up(server: Server, mailbox: str, *folders: ScratchFolder) -> None:
    """Remove these, and any that a killed check left. It logs in anew, since a failure may have cost the line."""
    known, cause = {folder.name: folder.keys for folder in folders}, "it cannot be removed"
    left = list(known)
    for _ in range(2):
        try:
            with closing(patiently(server.open, mailbox)) as session:
                for folder in patiently(session.folders):
                    if folder.name in known:
                        _clear(session, folder.name, known[folder.name])
                    elif (scratch_age(folder.name) or 0) > _ABANDONED:
                        with suppress(ServerError):
                            _clear(session, folder.name, set())
                left = [folder.name for folder in patiently(session.folders) if folder.name in known]
        except ServerError as error:
            cause = str(error)
        if not left:
            return
    raise ServerError(f"the folder {' and '.join(left)} may be left in {mailbox}; delete it by hand: {cause}")


def _clear(session: Session, folder: str, known: set[str]) -> None:
    """A probe whose reply was lost has no known key. Other mail that somebody put there stays, with the folder."""
    unknown = patiently(session.fetch, folder, set(patiently(session.list_keys, folder)) - known).mails
    patiently(session.remove, folder, [*known, *(key for key, mail in unknown.items() if is_probe(mail.raw))])
    patiently(session.remove_folder, folder)
