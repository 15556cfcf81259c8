"""The whole config."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, field_validator, model_validator

from evqueues.config.backends import CatalogUrl, Location, S3Config, S3Location, location_conflicts, overlap
from evqueues.config.directory import DirectoryConfig, parse_directory
from evqueues.config.fields import ConfigPath, Interval, Limit, Text, Variable
from evqueues.config.files import FILE_NAME
from evqueues.config.groups import GroupRule, group_conflicts, policies_named
from evqueues.config.health import AlertsConfig, HealthConfig
from evqueues.config.listeners import FlowerConfig, ImapAccessConfig, SmtpConfig, WebConfig, url_has
from evqueues.config.policy import Policy
from evqueues.config.retention import Category, ExpiryConfig, unknown_categories
from evqueues.config.search import SearchConfig
from evqueues.config.section import KeyProblem, Section, Table, subtable, subtables, suggest
from evqueues.config.server import MaildirConfig, ServerConfig, parse_server
from evqueues.model import UsageError
from evqueues.queues import Role
from evqueues.units import DAY, GB, HOUR, MB

_RESERVED = ("storage", "clock", "smtp")
_CONCURRENCY = {Role.MAILBOX: 4, Role.JOURNAL: 2, Role.STORAGE: 2}
_TAKES_NOTHING = Policy(older_than=None)


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("a server's name is part of its queues' names; use only A-Z, a-z, 0-9, _ and -")
    if name.lower() in _RESERVED:
        raise ValueError(f'the name "{name}" is reserved; choose another')
    return name


def _broker_url(url: str) -> str:
    if not (url_has(url, ("redis", "rediss")) or url.startswith("redis+socket:///")):
        raise ValueError(
            'must be a Redis address, such as "redis://localhost:6379/0" or "redis+socket:///PATH"'
        )
    return url


def _read_command(command: tuple[str, ...]) -> tuple[str, ...]:
    if not any("{path}" in word or "{name}" in word for word in command):
        raise ValueError('must hold {path} or {name}, such as ["restic", "dump", "latest", "{path}"]')
    return command


def _never(value: object) -> object:
    return None if value == "never" else value


class StorageConfig(Section):
    release: Literal["after_backup", "immediately"] = "after_backup"
    vault: Location | None = None
    spool: Location | None = None
    replica: Location | None = None
    replica_on_same_device: bool = Field(default=False, strict=True)
    key_file: ConfigPath | None = None
    # Larger batches make shortcuts and journals quicker, but each search hit reads its pack's whole table.
    batch_size: int = Field(default=500, strict=True, ge=1, le=1000)
    spool_limit: Limit = 2 * GB
    journal_spool_limit: Limit | None = None
    max_message_size: Limit = 250 * MB
    backup_read_command: Annotated[tuple[str, ...], AfterValidator(_read_command)] | None = None
    backup_read_timeout: Interval = 10 * 60
    trust_backup: bool = Field(default=False, strict=True)
    backup_sample: int = Field(default=5, strict=True, ge=1)
    backup_mode_limit: Interval = 12 * HOUR
    keep_exports: Interval = 7 * DAY
    verify_every: Annotated[Interval | None, BeforeValidator(_never)] = 30 * DAY

    @property
    def takes_backups_on_trust(self) -> bool:
        return self.trust_backup or self.release == "immediately"


class RetryConfig(Section):
    first_delay: Interval = 30
    max_delay: Interval = HOUR

    @model_validator(mode="after")
    def _delays_grow(self) -> Self:
        if self.first_delay > self.max_delay:
            raise KeyProblem("max_delay", "is shorter than first_delay; raise it, or lower first_delay")
        return self


class WorkerConfig(Section):
    concurrency: Annotated[int, Field(strict=True, ge=1)] | None = None


class OcrConfig(Section):
    languages: list[Annotated[str, Field(pattern=r"^\w[\w/]*$")]] | None = None
    """Tesseract's names for them. Unset means all that are installed, and none turns OCR off."""
    concurrency: Annotated[int, Field(strict=True, ge=1)] = 1
    """How many pages are read at once."""


def _clashing_ports(table: Table) -> Iterator[KeyProblem]:
    always: dict[str, type[Section]] = {"flower": FlowerConfig, "web": WebConfig}
    optional: dict[str, type[Section]] = {"smtp": SmtpConfig, "imap_access": ImapAccessConfig}
    taken: dict[int, str] = {}
    for name, model in (
        always | {name: optional[name] for name in optional if table.get(name) is not None}
    ).items():
        for key in (key for key in ("port", "tls_port") if key in model.model_fields):
            port = subtable(table, name).get(key, model.model_fields[key].default)
            if isinstance(port, int) and taken.setdefault(port, f"{name}.{key}") != f"{name}.{key}":
                yield KeyProblem((name, key), f"{port} is also {taken[port]}; give each a port of its own")


def _participants_without_directory(table: Table) -> Iterator[KeyProblem]:
    if subtable(table, "web").get("journal_access") == "participants" and table.get("directory") is None:
        yield KeyProblem(("web", "journal_access"), "needs a [directory], which says who has which address")


def _shortcuts_without_link(table: Table) -> Iterator[KeyProblem]:
    if "url" in subtable(table, "web") or isinstance(table.get("web"), WebConfig):
        return
    servers = subtables(table, "servers").values()
    used = [name for s in servers for name in (s.get("policy"), *subtable(s, "mailbox_policies").values())]
    used += [name for server in servers for name in policies_named(server)]
    for name, policy in subtables(table, "policies").items():
        rules = (policy, *subtables(policy, "folders").values())
        if name in used and any(rule.get("after_archive") == "shortcut" for rule in rules):
            fix = 'add url = "https://archive.example.org" under [web]'
            yield KeyProblem(
                ("web", "url"), f'missing, and the shortcuts of policy "{name}" link to it; {fix}'
            )
            return


class Config(Section):
    data_dir: ConfigPath = Field(default=Path("data"), validate_default=True)
    broker_url: Annotated[Text, AfterValidator(_broker_url)] | None = Field(default=None, repr=False)
    broker_password_env: Variable | None = None
    broker_password_file: ConfigPath | None = None
    broker_ca_file: ConfigPath | None = None
    catalog_url: CatalogUrl | None = Field(default=None, repr=False)
    catalog_password_env: Variable | None = None
    catalog_password_file: ConfigPath | None = None
    s3: S3Config = Field(default_factory=S3Config)
    directory: Annotated[DirectoryConfig, PlainValidator(parse_directory)] | None = None
    servers: dict[
        Annotated[str, AfterValidator(_server_name)], Annotated[ServerConfig, PlainValidator(parse_server)]
    ] = Field(default_factory=dict)
    policies: dict[Text, Policy] = Field(default_factory=dict)
    retention: dict[Text, Category] = Field(default_factory=dict)
    expiry: ExpiryConfig = Field(default_factory=ExpiryConfig)
    storage: StorageConfig = Field(default_factory=StorageConfig)
    retry: RetryConfig = Field(default_factory=RetryConfig)
    search: SearchConfig = Field(default_factory=SearchConfig)
    ocr: OcrConfig = Field(default_factory=OcrConfig)
    workers: dict[Role, WorkerConfig] = Field(default_factory=dict)
    flower: FlowerConfig = Field(default_factory=FlowerConfig)
    web: WebConfig = Field(default_factory=WebConfig)
    smtp: SmtpConfig | None = None
    imap_access: ImapAccessConfig | None = None
    health: HealthConfig = Field(default_factory=HealthConfig)
    alerts: AlertsConfig | None = None

    _path: Path

    def model_post_init(self, context: Any) -> None:
        self._path = context.path if context else Path(FILE_NAME).absolute()

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        yield from _clashing_ports(table)
        yield from _shortcuts_without_link(table)
        yield from _participants_without_directory(table)
        yield from unknown_categories(table)
        yield from group_conflicts(table)
        yield from location_conflicts(table)

    @field_validator("servers")
    @classmethod
    def _name_single_maildirs(cls, servers: dict[str, ServerConfig]) -> dict[str, ServerConfig]:
        return {name: s.named(name) if isinstance(s, MaildirConfig) else s for name, s in servers.items()}

    @model_validator(mode="after")
    def _stores_are_apart(self) -> Self:
        replica, spool, vault = self.storage.replica, self.storage.spool, self.vault_dir
        elsewhere = self.s3.replica and self.s3.replica.endpoint != self.s3.endpoint
        if replica and not elsewhere and overlap(replica, vault):
            fix = "use a folder on another disk, or another bucket"
            raise KeyProblem(("storage", "replica"), f"is in or around the vault, {vault}; {fix}")
        if spool and spool in (vault, replica):
            raise KeyProblem(("storage", "spool"), "is the vault or its replica; give it a place of its own")
        return self

    @property
    def path(self) -> Path:
        """The file that this was read from."""
        return self._path

    @property
    def vault_dir(self) -> Path | S3Location:
        return self.storage.vault or self.data_dir / "vault"

    @property
    def spool_dir(self) -> Path | S3Location:
        vault = self.vault_dir
        return self.storage.spool or (vault if isinstance(vault, S3Location) else self.data_dir) / "spool"

    @property
    def catalog_path(self) -> Path:
        return self.data_dir / "catalog.db"

    @property
    def run_dir(self) -> Path:
        return self.data_dir / "run"

    @property
    def log_dir(self) -> Path:
        return self.data_dir / "logs"

    def server(self, name: str) -> ServerConfig:
        """The server that a person named, or a UsageError that says which there are."""
        if name not in self.servers:
            fix = suggest(name, self.servers) if self.servers else f"add [servers.{name}]"
            raise UsageError(f'{self.path} has no server "{name}"; {fix}')
        return self.servers[name]

    def policy_for(self, server: str, mailbox: str, given: GroupRule | None = None) -> Policy:
        """The mailbox's policy, `given` its owner's group. Where there is none, one that takes and changes nothing."""
        name = self.server(server).policy_name(mailbox, given)
        return _TAKES_NOTHING if name is None else self.policies[name]

    def concurrency(self, role: Role) -> int:
        worker = self.workers.get(role)
        return (worker and worker.concurrency) or _CONCURRENCY.get(role, 1)
