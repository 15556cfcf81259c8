"""Exchange on premises, through EWS."""

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import field_validator

from evqueues.config.any_server import AnyServer
from evqueues.config.fields import ConfigPath, Interval, Limit, ServiceUrl, Text, Variable
from evqueues.config.files import read_password
from evqueues.config.section import KeyProblem, Table, one_of
from evqueues.units import MB


class EwsConfig(AnyServer):
    hints: ClassVar[Mapping[str, str]] = {
        "password": "keep the password out of the config, with password_file or password_env",
        "username": 'did you mean "user"?',
        "master_user": 'write "user": it opens every mailbox by impersonation',
        "host": 'write url = "https://mail.example.org/EWS/Exchange.asmx"',
    }

    kind: Literal["ews"] = "ews"
    url: ServiceUrl
    user: Text
    password_env: Variable | None = None
    password_file: ConfigPath | None = None
    auth: Literal["ntlm", "basic"] = "ntlm"
    ca_file: ConfigPath | None = None
    timeout: Interval = 120
    max_upload_size: Limit = 35 * MB
    max_request_size: Limit = 64 * MB

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        yield from super().conflicts(table)
        yield from one_of(table, "password_env", "password_file")

    @classmethod
    def check_name(cls, name: str) -> str:
        name = super().check_name(name)
        if not re.fullmatch(r"[^\s@<>,;]+@[^\s@<>,;]+", name):
            raise ValueError(f'"{name}" is no mail address; name a mailbox as in "alice@example.org"')
        return name

    @field_validator("url")
    @classmethod
    def _usual_path(cls, url: str) -> str:
        return url if urlsplit(url).path else f"{url}/EWS/Exchange.asmx"

    def password(self) -> str:
        return read_password(self.password_env, self.password_file) or ""
