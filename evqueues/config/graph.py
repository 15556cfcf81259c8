"""Exchange Online, through Microsoft Graph."""

from collections.abc import Iterator
from typing import Literal

from evqueues.config.any_server import AnyServer
from evqueues.config.fields import ConfigPath, Interval, Limit
from evqueues.config.oauth import GraphApplication
from evqueues.config.section import KeyProblem, Table
from evqueues.units import MB


class GraphConfig(GraphApplication, AnyServer):
    kind: Literal["graph"] = "graph"
    ca_file: ConfigPath | None = None
    timeout: Interval = 120
    max_upload_size: Limit = 35 * MB

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        yield from super().conflicts(table)
        if table.get("journal_mailboxes"):
            fix = "Exchange Online cannot hold a journal mailbox; send its journal reports to [smtp]"
            yield KeyProblem("journal_mailboxes", fix)
