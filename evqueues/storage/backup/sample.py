"""Reading a sample of the vault's files back out of a backup, with `storage.backup_read_command`."""

import hashlib
import os
import random
import re
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from sqlalchemy import select

from evqueues.archive.handle import Archive
from evqueues.archive.texts import read_text, refs_named, text_name
from evqueues.catalog.database import Row, batched
from evqueues.catalog.tables import texts
from evqueues.config.settings import Config
from evqueues.model import EvqueuesError
from evqueues.storage.text_files import IN_THE_VAULT
from evqueues.units import show_duration
from evqueues.vault.marker import MARKER
from evqueues.vault.paths import measure, probe

_KEY = "storage.backup_read_command"
_CHUNK = 1024 * 1024


@dataclass(frozen=True, slots=True)
class _Output:
    sha256: bytes
    failure: str | None


def read_back(archive: Archive, rows: Sequence[Row]) -> None:
    """Raise unless the marker and a sample of these files come out of the backup as they are in the vault."""
    config = archive.config
    sample = {row.name: (row.size, row.sha256) for row in choose(rows, config.storage.backup_sample)}
    sample |= {name: measure(archive.vault, name) for name in _choose_texts(archive, rows)}
    for name, (size, sha256) in (sample | {MARKER: measure(archive.vault, MARKER)}).items():
        output = _read(config, name, size)
        if output.failure or output.sha256 != sha256:
            outcome = output.failure or "gave other bytes than the vault's"
            raise EvqueuesError(f"{_KEY}, asked for {name}, {outcome}")
        _refuse_hard_link(config, name)
    refuse_reading_the_vault(archive)


def choose(rows: Sequence[Row], number: int) -> list[Row]:
    """Some at random, and those that a backup lacks which is stale, cut short, or limited by age or size."""
    chosen = []
    for suffix in (".pack", ".segment", ".volume"):
        if kind := [row for row in rows if row.name.endswith(suffix)]:
            by_age = sorted(kind, key=lambda row: row.id)
            chosen += [by_age[-1], by_age[0], max(kind, key=lambda row: row.size)]
    others = [row for row in rows if row not in chosen]
    return chosen + random.sample(others, min(len(others), number))


def _choose_texts(archive: Archive, rows: Sequence[Row]) -> list[str]:
    """Of the typed texts that these segments name: the newest, and some at random."""
    ledger = sorted((row.segment, row.name) for row in rows if row.segment)
    named = {ref: number for number, name in ledger for ref in refs_named(archive.vault, name)}
    kept = [
        row.ref
        for some in batched(list(named))
        for row in archive.catalog.rows(select(texts.c.ref).where(IN_THE_VAULT, texts.c.ref.in_(some)))
    ]
    kept.sort(key=named.__getitem__)
    older = kept[:-1]
    chosen = kept[-1:] + random.sample(older, min(len(older), archive.config.storage.backup_sample))
    for ref in chosen:
        if not read_text(archive.vault, ref):
            raise EvqueuesError(
                f"{archive.vault}/{text_name(ref)} is missing or damaged; run `evqueues repair`"
            )
    return list(map(text_name, chosen))


def refuse_reading_the_vault(archive: Archive) -> None:
    """No backup can hold a file that was written this moment."""
    with probe(archive.vault) as (name, content):
        if _read(archive.config, name, len(content)).sha256 == hashlib.sha256(content).digest():
            raise EvqueuesError(f"{_KEY} reads the vault itself; it must read the backup")


def _refuse_hard_link(config: Config, name: str) -> None:
    if isinstance(vault := config.vault_dir, Path):
        for word in _command(config, name):
            with suppress(OSError):
                if (config.path.parent / word).samefile(vault / name) and word != str(vault / name):
                    raise EvqueuesError(f"{_KEY} reads the vault itself: {word} is a link to its file")


def _command(config: Config, name: str) -> list[str]:
    values = {"{path}": str(config.vault_dir / name), "{name}": name}
    words = config.storage.backup_read_command or ()
    return [re.sub(r"\{path\}|\{name\}", lambda found: values[found[0]], word) for word in words]


def _read(config: Config, name: str, size: int) -> _Output:
    """Run the command for one file. It is ended, with its children, if it gives too much or takes too long."""
    limit, late, digest = config.storage.backup_read_timeout, threading.Event(), hashlib.sha256()
    with TemporaryFile() as errors:
        try:
            reader = subprocess.Popen(
                _command(config, name),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=config.path.parent,
                start_new_session=True,
            )
        except OSError as error:
            raise EvqueuesError(f"cannot run {_KEY}: {error}") from error

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)

        def time_out() -> None:
            late.set()
            stop()

        timer = threading.Timer(limit, time_out)
        with reader:
            assert reader.stdout
            timer.start()
            try:
                while size >= 0 and (chunk := reader.stdout.read(min(size + 1, _CHUNK))):
                    digest.update(chunk)
                    size -= len(chunk)
                code = reader.wait() if size >= 0 else 0
            finally:
                timer.cancel()
                if reader.returncode is None:
                    stop()
        if late.is_set():
            raise EvqueuesError(
                f"{_KEY}, asked for {name}, did not end in {show_duration(limit)} (storage.backup_read_timeout)"
            )
        errors.seek(0)
        said = " ".join(errors.read(500).decode(errors="replace").split())
    return _Output(digest.digest(), f"exited {code}{f': {said}' if said else ''}" if code else None)
