"""`evqueues check`: trying the logins and the storage that a config names."""

import math
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from evqueues.archive.handle import Archive, prepare
from evqueues.catalog.provisioning import eligible
from evqueues.config.groups import GroupRule
from evqueues.config.policy import Policy
from evqueues.config.settings import Config
from evqueues.listening import Certificate
from evqueues.model import EvqueuesError, VaultError, catalog_failure
from evqueues.monitoring.unmatched import unmatched_now
from evqueues.pipeline.provision.run import members_now
from evqueues.pipeline.steps.policy import policy_of
from evqueues.servers.connect import connect
from evqueues.servers.protocol import ConvertingSession, Folder, ServerDown, ServerError, Session, Throttled
from evqueues.servers.scratch import is_scratch
from evqueues.services.check.backends import (
    check_backup_evidence,
    check_catalog,
    check_file_modes,
    check_replica_is_apart,
    object_lock_checks,
)
from evqueues.services.check.scratch_folder import patiently
from evqueues.services.check.search import check_cluster
from evqueues.storage.backup.replica import open_replica
from evqueues.vault.stores.protocol import FileStore

READ = 20
"""How many of a server's mailboxes are scanned, besides its journals. All of them would take as long as a run."""
_DESCRIBED = 20


@dataclass(frozen=True)
class Finding:
    what: str
    ok: bool
    detail: str


def attempt(what: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding(what, True, trial())
    except (EvqueuesError, OSError) as error:
        return Finding(what, False, str(error))
    except DBAPIError as error:
        return Finding(what, False, " ".join(catalog_failure(error.orig).split()))


def check_storage(config: Config) -> Iterator[Finding]:
    if config.catalog_url:
        yield attempt("catalog", lambda: check_catalog(config))
    yield attempt("vault", lambda: _vault(prepare(config)))
    yield attempt("spool", lambda: _write_and_read(Archive(config).spool))
    if config.storage.replica:
        yield attempt("replica", lambda: _replica(prepare(config)))
    if config.search.url:
        yield attempt("search", lambda: check_cluster(prepare(config)))
    yield attempt("backup", lambda: check_backup_evidence(prepare(config)))
    yield attempt("file modes", lambda: check_file_modes(config))
    for what, trial in object_lock_checks(config):
        yield attempt(what, trial)
    for name, listener in {"smtp": config.smtp, "imap_access": config.imap_access}.items():
        if listener and listener.cert_file:
            load = partial(_certificate, name, listener.cert_file, listener.key_file)
            yield attempt(f"{name}.cert_file {listener.cert_file}", load)


def _certificate(section: str, cert_file: Path, key_file: Path | None) -> str:
    Certificate(section, cert_file, key_file)
    return "loaded with its key"


def _vault(archive: Archive) -> str:
    archive.require_vault()
    return _write_and_read(archive.vault)


def _replica(archive: Archive) -> str:
    assert archive.replica
    open_replica(archive, archive.replica)
    return _write_and_read(archive.replica) + check_replica_is_apart(archive.config)


def _write_and_read(store: FileStore) -> str:
    name, content = f"tmp/check-{secrets.token_hex(8)}", secrets.token_bytes(64)
    store.create(name, [content])
    try:
        if store.read(name) != content:
            raise VaultError(f"{store} did not give back what was written")
        with suppress(FileExistsError):
            store.create(name, [content])
            raise VaultError(f"{store} lets a file be overwritten; it must support If-None-Match on writes")
    finally:
        store.delete(name)
    return f"{store} can be written and read"


def check_servers(config: Config) -> Iterator[Finding]:
    seen: dict[tuple[str, str], list[str]] = {}
    for name in config.servers:
        yield from check_server(config, name, seen)
    for miss in unmatched_now(config, seen):
        yield Finding(miss.what, not miss.failure, f"{miss.cause} ({miss.remedy})")


def check_server(
    config: Config, name: str, seen: dict[tuple[str, str], list[str]] | None = None, only: str | None = None
) -> Iterator[Finding]:
    """Open each mailbox, and read some. `seen` is given the folders of each."""
    settings = config.servers[name]
    try:
        server = connect(name, settings)
        rules = members_now(config, name)
        listed = [n for n in dict.fromkeys([*patiently(server.mailboxes), *rules]) if eligible(settings, n)]
        names = [n for n in (*listed, *settings.journal_mailboxes) if only in (None, n)]
        if not names:
            raise EvqueuesError(
                f'it archives no mailbox "{only}"' if only else "it has no mailbox to archive"
            )
        read = {*listed[:: math.ceil(len(listed) / READ) or 1], *settings.journal_mailboxes, only}
        for mailbox in names:
            try:
                with closing(patiently(server.open, mailbox)) as session:
                    folders = patiently(session.folders)
                    if seen is not None:
                        seen[name, mailbox] = [folder.name for folder in folders]
                    policy = _policy(config, name, mailbox, rules)
                    yield from _check_mailbox(
                        config, name, mailbox, policy, session, folders, mailbox in read
                    )
            except ServerDown:
                raise
            except EvqueuesError as error:
                yield Finding(f"{name}/{mailbox}", False, str(error))
    except EvqueuesError as error:
        yield Finding(f"server {name}", False, str(error))


def _policy(config: Config, server: str, mailbox: str, rules: Mapping[str, GroupRule]) -> Policy:
    journal = mailbox in config.servers[server].journal_mailboxes
    return policy_of(config, server, mailbox, journal, rules.get(mailbox))


def changes_mail(config: Config, server: str, mailbox: str, folders: list[Folder]) -> bool:
    return _changes(_policy(config, server, mailbox, members_now(config, server)), folders)


def _changes(policy: Policy, folders: list[Folder]) -> bool:
    return any(policy.rule_for(folder.name).after_archive != "keep" for folder in folders)


def _check_mailbox(
    config: Config,
    server: str,
    mailbox: str,
    policy: Policy,
    session: Session,
    folders: list[Folder],
    read: bool,
) -> Iterator[Finding]:
    changes = _changes(policy, folders)
    lacking = patiently(session.missing_rights, changes) if isinstance(session, ConvertingSession) else []
    if problem := "; ".join(lacking) or (session.cannot_remove() if changes else None):
        raise EvqueuesError(problem)
    fetched, troubles = 0, []
    for folder in folders:
        problem, wanted = folder.problem, not policy.excludes(folder.name)
        try:
            if read and wanted and not problem and not is_scratch(folder.name):
                keys, largest = scan_twice(session, folder.name), config.storage.max_message_size
                export = policy.rule_for(folder.name).after_archive != "keep"
                fetched += fetch_one(session, folder.name, keys, largest=largest, export=export)
        except (ServerDown, Throttled):
            raise
        except ServerError as error:
            problem = str(error)
        if problem:
            what = f'{server}/{mailbox}, folder "{folder.name}"'
            troubles.append(Finding(what, not wanted, problem if wanted else f"excluded; {problem}"))
    done = f"messages fetched: {fetched}" if read else "not scanned"
    yield Finding(f"{server}/{mailbox}", True, f"opened, folders: {len(folders)}, {done}")
    yield from troubles


def scan_twice(session: Session, folder: str) -> list[str]:
    """From the start, as a first run does, and from its cursor, as the next does. Gives the keys."""
    first = patiently(session.scan, folder, None)
    patiently(session.scan, folder, first.cursor)
    return list(first.keys)


def fetch_one(session: Session, folder: str, keys: list[str], *, largest: int, export: bool) -> bool:
    """Describe the newest messages and fetch the smallest. False if none is of a kind that a run would fetch."""
    described = patiently(session.describe, folder, keys[-_DESCRIBED:]).values() if keys else ()
    entries = [entry for entry in described if not entry.untouchable and entry.size <= largest]
    if not entries:
        return False
    wanted = [min(entries, key=lambda entry: entry.size).key]
    fetched = patiently(session.fetch, folder, wanted)
    errors = fetched.errors
    if export and fetched.mails and isinstance(session, ConvertingSession):
        errors = patiently(session.export, folder, wanted).errors
    for cause in errors.values():
        raise ServerError(f"a message cannot be read: {cause}")
    return bool(fetched.mails)
