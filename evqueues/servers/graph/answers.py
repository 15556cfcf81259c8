"""What Graph answers, and what its errors mean."""

import math
from dataclasses import dataclass
from typing import Any

from evqueues.servers.protocol import Appended, ServerError, Throttled
from evqueues.units import HOUR

Json = dict[str, Any]

_USUAL_PAUSE = 30
_BUSY = {"ErrorServerBusy", "ApplicationThrottled", "ErrorMailboxMoveInProgress"}
_NO_ITEM = {"ErrorItemNotFound", "ErrorFolderNotFound", "ErrorSyncFolderNotFound"}
_NO_MAILBOX = {
    "MailboxNotEnabledForRESTAPI",
    "ErrorInvalidUser",
    "ErrorNonExistentMailbox",
    "ResourceNotFound",
    "Request_ResourceNotFound",
}


def pause(retry_after: str | None) -> float:
    try:
        seconds = float(retry_after or "")
    except ValueError:
        return _USUAL_PAUSE
    return min(max(seconds, 0), HOUR) if math.isfinite(seconds) else _USUAL_PAUSE


@dataclass(frozen=True, slots=True)
class Answer:
    """To one request, or to one member of a batch."""

    status: int
    """0 if no answer came."""
    headers: dict[str, str]
    """With names in lower case."""
    body: Json
    content: bytes = b""
    code: str = ""
    message: str = ""
    """The error's code and text, with no secret in them."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def reason(self) -> str:
        status = f"HTTP {self.status}" if self.status else ""
        return " ".join(f"{status} {self.code} {self.message}".split())[:400]

    @property
    def throttled(self) -> bool:
        # A 503 that names no pause can be a timeout on one message, which waiting never cures.
        asks_to_wait = self.status == 503 and "retry-after" in self.headers
        return asks_to_wait or self.status in (429, 509) or self.code in _BUSY

    @property
    def gone(self) -> bool:
        """The item or folder certainly does not exist. A 404 alone may be about the mailbox, or from a proxy."""
        return (self.status == 404 and self.code in _NO_ITEM) or self.code == "ErrorInvalidIdMalformed"

    @property
    def no_mailbox(self) -> bool:
        return self.status == 404 and self.code in _NO_MAILBOX

    @property
    def over_quota(self) -> bool:
        return self.status == 507 or self.code == "ErrorQuotaExceeded"

    def error(self, doing: str) -> ServerError:
        if self.throttled:
            return Throttled(f"Graph asks for a pause: {self.reason}", pause(self.headers.get("retry-after")))
        hint = (
            "; `evqueues check` names missing permissions"
            if self.status == 403 and not self.over_quota
            else ""
        )
        return ServerError(f"cannot {doing}: {self.reason}{hint}")

    def need(self, doing: str) -> Json:
        if not self.ok:
            raise self.error(doing)
        return self.body


def refusal(answer: Answer) -> Appended:
    """Raises after a fault of the server's own, when nobody knows whether the message was written."""
    if answer.throttled or (answer.status >= 500 and not answer.over_quota):
        raise answer.error("add a message")
    return Appended(error=answer.reason, over_quota=answer.over_quota, no_folder=answer.gone)
