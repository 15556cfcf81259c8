"""`check --conformance`: the server contract on a real mailbox, and a report that can be sent to strangers."""

import json
import platform
import re
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from evqueues.archive.handle import Archive
from evqueues.model import EvqueuesError
from evqueues.servers.connect import connect
from evqueues.servers.protocol import ConvertingSession, ServerError, Session
from evqueues.services.check import probes
from evqueues.services.check.round_trip import LeftInPlace, RoundTrip
from evqueues.services.check.scratch_folder import Mismatch, Refused, ScratchFolder, clean_up, patiently
from evqueues.services.check.setup import changes_mail, fetch_one, scan_twice
from evqueues.units import MB, show_size

LARGE, IN_ONE_REQUEST = 6 * MB, 5 * MB // 2
"""Sizes of attachments. Graph may take the larger only as an export stream, which evqueues cannot make up."""

_CODES = re.compile(
    r"\bHTTP [1-5][0-9]{2}\b|\bError(?:[A-Z][a-z]+)+\b|\bAADSTS[0-9]+\b|\[Errno [0-9]+\]"
    r"|\[(?:AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|CANNOT|CORRUPTION|INUSE|LIMIT|NONEXISTENT|NOPERM"
    r"|OVERQUOTA|SERVERBUG|TOOBIG|TRYCREATE|UNAVAILABLE)\]"
)
"""All that the report takes from an error's text, which may name anything."""

Outcome = Literal["ok", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Step:
    what: str
    outcome: Outcome
    detail: str
    """For the administrator's eyes."""
    reported: str
    """For anybody's."""


class _Untried(EvqueuesError):
    """The mailbox does not allow for a step. The text is ours alone."""


class Conformance:
    def __init__(self, archive: Archive, server: str, mailbox: str, show: Callable[[Step], None]) -> None:
        self._archive, self._name, self._mailbox, self._show = archive, server, mailbox, show
        self._settings = archive.config.server(server)
        self._server = connect(server, self._settings)
        self.steps: list[Step] = []

    def run(self) -> None:
        if self._try("log in", self._log_in):
            with closing(self._session):
                if self._try("list folders", self._list_folders) and self._try("rights", self._rights):
                    self._write() if self._writable else self._read()

    @property
    def passed(self) -> bool:
        return all(step.outcome != "failed" for step in self.steps)

    def report(self) -> dict[str, Any]:
        return {
            "evqueues": version("evqueues"),
            "python": platform.python_version(),
            "date": time.strftime("%Y-%m-%d", time.gmtime()),
            "kind": self._settings.kind,
            "ok": self.passed,
            "steps": [{"what": s.what, "outcome": s.outcome, "detail": s.reported} for s in self.steps],
        }

    def save(self) -> Path:
        folder = self._archive.config.log_dir
        folder.mkdir(mode=0o750, exist_ok=True)
        path = folder / f"conformance-{self._name}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}.json"
        path.write_text(json.dumps(self.report(), indent=2) + "\n")
        return path

    def _note(self, what: str, outcome: Outcome, reported: str, detail: str | None = None) -> None:
        self.steps.append(Step(what, outcome, detail or reported, reported))
        self._show(self.steps[-1])

    def _try(self, what: str, step: Callable[[], str | None]) -> bool:
        try:
            self._note(what, "ok", step() or "")
        except _Untried as reason:
            self._note(what, "skipped", str(reason))
        except LeftInPlace as reason:
            words = "a run would leave it in place"
            self._note(what, "skipped", words, f"{words}: {reason}")
        except Exception as error:  # A real server's surprise is what the report is for.
            expected = isinstance(error, EvqueuesError | OSError)
            self._note(what, "failed", _without_names(error), str(error) if expected else repr(error))
        return self.steps[-1].outcome == "ok"

    def _log_in(self) -> None:
        self._session: Session = patiently(self._server.open, self._mailbox)

    def _list_folders(self) -> None:
        self._folders = patiently(self._session.folders)
        if "INBOX" not in [folder.name for folder in self._folders]:
            raise Mismatch("there is no inbox")

    def _rights(self) -> None:
        """Nothing is written where it could not be deleted again."""
        session = self._session
        converting = session if isinstance(session, ConvertingSession) else None
        lacking = patiently(converting.missing_rights, True) if converting else []
        self._obstacle = "; ".join(lacking) or session.cannot_remove()
        self._writable = not self._obstacle
        if self._obstacle and changes_mail(self._archive.config, self._name, self._mailbox, self._folders):
            raise ServerError(self._obstacle)

    def _read(self) -> None:
        keys: list[str] = []
        largest = self._archive.config.storage.max_message_size
        if self._try("scan and delta in the inbox", lambda: keys.extend(scan_twice(self._session, "INBOX"))):

            def fetch() -> None:
                if not fetch_one(self._session, "INBOX", keys, largest=largest, export=False):
                    raise _Untried("the inbox has no message to fetch; send it one, and run this again")

            self._try("fetch from the inbox", fetch)
        words = "this mailbox can only be read"
        self._note("mark, shortcut, restore and delete", "skipped", words, f"{words}: {self._obstacle}")

    def _write(self) -> None:
        folder, other = ScratchFolder(self._session), ScratchFolder(self._session)
        try:
            if not self._try("add and delete", lambda: folder.remove(folder.add(probes.with_file()))):
                return
            self._try("scan", lambda: _scan(folder))
            self._try("delta", lambda: _delta(folder))
            self._try("move", lambda: _move(folder, other))
            self._round_trip("an ordinary message", folder, probes.with_file())
            self._round_trip("a signed message", folder, probes.signed())
            self._round_trip("an invitation", folder, probes.invitation())
            if self._try("room for a large message", self._room):
                self._large(folder)
        finally:
            self._try("clean up", lambda: clean_up(self._server, self._mailbox, folder, other))

    def _room(self) -> None:
        """A probe must not make the mailbox refuse real mail."""
        quota = patiently(self._session.quota)
        if quota and quota.limit - quota.used < 4 * LARGE:
            raise _Untried(f"the mailbox has less than {show_size(4 * LARGE)} free; use another")

    def _large(self, folder: ScratchFolder) -> None:
        probe, size = probes.with_file(LARGE), LARGE
        if self._settings.kind == "graph":
            try:
                folder.remove(folder.add(probe))
            except Refused:
                probe, size = probes.with_file(IN_ONE_REQUEST), IN_ONE_REQUEST
            except ServerError:
                pass  # The first step meets it again, and names it.
        self._round_trip(f"a large message ({show_size(size)})", folder, probe)

    def _round_trip(self, what: str, folder: ScratchFolder, probe: probes.Probe) -> None:
        for name, step in RoundTrip(self._archive, folder, probe).steps().items():
            if not self._try(f"{what}: {name}", step):
                return


def _scan(folder: ScratchFolder) -> None:
    session = folder.session
    keys = {folder.add(probes.with_file()) for _ in range(2)}
    if folder.name not in [listed.name for listed in patiently(session.folders)]:
        raise Mismatch("a new folder is not listed")
    scan = patiently(session.scan, folder.name, None)
    if not set(scan.keys) == set(patiently(session.list_keys, folder.name)) == keys or scan.total != len(
        keys
    ):
        raise Mismatch("a scan does not give exactly the messages in the folder")


def _delta(folder: ScratchFolder) -> None:
    session = folder.session
    first = patiently(session.scan, folder.name, None)
    key = folder.add(probes.with_file())
    second = patiently(session.scan, folder.name, first.cursor)
    if key not in second.keys:
        raise Mismatch("a scan from a cursor misses a new message")
    folder.remove(key)
    third = patiently(session.scan, folder.name, second.cursor)
    if third.total != first.total and key not in third.gone:
        raise Mismatch("a scan from a cursor does not show that a message has gone")
    if patiently(session.fetch, folder.name, [key]).mails:
        raise Mismatch("a deleted message can still be fetched")
    if set(patiently(session.list_keys, folder.name)) != set(first.keys):
        raise Mismatch("deleting one message changed others")


def _move(folder: ScratchFolder, target: ScratchFolder) -> None:
    session = folder.session
    before = folder.fetch(key := folder.add(probes.with_file()))
    target.keys.update(patiently(session.move, folder.name, [key], target.name).values())
    arrived = [target.fetch(new) for new in patiently(session.list_keys, target.name)]
    if [mail.fingerprint or mail.raw for mail in arrived] != [before.fingerprint or before.raw]:
        raise Mismatch("a moved message did not arrive as it was")
    if patiently(session.describe, folder.name, [key]):
        raise Mismatch("a moved message is still in its old folder")


def _without_names(error: Exception) -> str:
    """Our own words, or else the kind of error, the server's codes, and where in evqueues it arose."""
    if isinstance(error, Mismatch):
        return str(error)
    frames = [
        f"{frame.f_globals['__name__']}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("evqueues.")
    ]
    return " ".join([type(error).__name__, *dict.fromkeys(_CODES.findall(str(error))), "at", frames[-1]])
