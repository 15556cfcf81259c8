"""Mailbox quotas, which Graph gives only in a report on the whole tenant."""

import csv
import io
import time

from evqueues.config.graph import GraphConfig
from evqueues.servers.graph.client import Call, Client
from evqueues.units import HOUR

_KEPT_SECONDS = 6 * HOUR
_reports: dict[tuple[str, str, str], tuple[float, dict[str, int]]] = {}


def limit(client: Client, config: GraphConfig, user: str) -> int | None:
    """The size at which the mailbox stops sending. None without the right to the report, or if it hides names."""
    tenant = (config.url, config.tenant, config.client_id)
    if tenant not in _reports or _reports[tenant][0] < time.time():
        _reports[tenant] = (time.time() + _KEPT_SECONDS, _limits(client))
    return _reports[tenant][1].get(user.lower())


def _limits(client: Client) -> dict[str, int]:
    answer = client.get("/reports/getMailboxUsageDetail(period='D7')")
    if answer.status == 403:
        return {}
    if answer.status == 302:
        answer = client.send_to(Call("GET", answer.headers["location"]))
    answer.need("read the report on mailbox usage")
    rows = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline=""))
    limits = {row["User Principal Name"].lower(): row["Prohibit Send Quota (Byte)"] for row in rows}
    return {user: int(size) for user, size in limits.items() if size.isdecimal()}
