"""Calls to EWS in one mailbox's name, and what their failures mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar
from urllib.parse import quote
from xml.etree.ElementTree import Element, ParseError, tostring

import requests
from requests_ntlm import HttpNtlmAuth

from evqueues.config.ews import EwsConfig
from evqueues.model import ConfigError
from evqueues.remote import http
from evqueues.servers.ews.soap import Answer, M, S, T, element, need, parse, shape
from evqueues.servers.exchange import pauses
from evqueues.servers.protocol import CredentialsRefused, MailboxMissing, ServerDown, ServerError, Throttled
from evqueues.units import HOUR

VERSION = "Exchange2016"
USUAL_PAUSE = 60.0
LONGEST_PAUSE = HOUR

_BUSY = (
    "ErrorServerBusy",
    "ErrorExceededConnectionCount",
    "ErrorExceededFindCountLimit",
    "ErrorInsufficientResources",
)
_PASSING = (
    "ErrorADUnavailable",
    "ErrorConnectionFailed",
    "ErrorMailboxFailover",
    "ErrorMailboxMoveInProgress",
    "ErrorMailboxStoreUnavailable",
)
_OVERTAXED = ("ErrorInternalServerTransientError", "ErrorTimeoutExpired", "ErrorTooManyObjectsOpened")
"""A busy server gives these, and so does one item that is too much for it."""
_MISSING = ("ErrorNonExistentMailbox", "ErrorInvalidSmtpAddress")
_DENIED = ("ErrorImpersonateUserDenied", "ErrorImpersonationDenied")
_MAKES_SOMETHING = (M + "CreateItem", M + "UploadItems", M + "MoveItem")

Subject = TypeVar("Subject")


_LOGIN_PAUSES = 3
"""No more, since an account is locked after a few logins with a password that has been changed."""

Login = tuple[str, str, int]
"""The URL, the user and a hash of the password."""

_refusals: dict[Login, int] = {}
"""For each login that has worked in this process, how often it was refused since."""


class TooLarge(ServerError):
    """The web server turned the request away, so Exchange never saw it."""


class Unanswered(ServerError):
    """A request failed as a whole, and one of its items may be the cause."""


class Client:
    def __init__(self, config: EwsConfig, mailbox: str | None) -> None:
        """Without a mailbox, the calls are the service account's own."""
        self.config = config
        self.mailbox = mailbox
        self.date: str | None = None
        """The Date header of the last answer."""
        try:
            password = config.password()
        except ConfigError as error:
            raise ServerDown(str(error)) from None
        self._login = (config.url, config.user, hash(password))
        self._http = http.configure(requests.Session(), config.ca_file)
        self._http.headers["Content-Type"] = "text/xml; charset=utf-8"
        # NTLM takes an address as a user's name in the empty domain.
        ntlm_user = f"\\{config.user}" if config.user.count("@") == 1 else config.user
        self._http.auth = (
            HttpNtlmAuth(ntlm_user, password) if config.auth == "ntlm" else (config.user, password)
        )
        if mailbox:
            self._http.headers["X-AnchorMailbox"] = quote(mailbox, safe="@+'=&#$!")

    def close(self) -> None:
        self._http.close()

    def one(self, request: Element) -> Answer:
        return self.call(request, 1)[0]

    def each(
        self, subjects: Sequence[Subject], most: int, request: Callable[[Sequence[Subject]], Element]
    ) -> Iterator[tuple[Subject, Answer]]:
        """Ask about `most` at a time, and again about those that Exchange did not get to."""
        for start in range(0, len(subjects), most):
            waiting = subjects[start : start + most]
            while waiting:
                pairs = list(zip(waiting, self.call(request(waiting), len(waiting)), strict=True))
                waiting = [subject for subject, answer in pairs if _stopped(answer)]
                if len(waiting) == len(pairs):
                    pairs[0][1].checked()
                yield from (pair for pair in pairs if not _stopped(pair[1]))

    def read_each(
        self, keys: Sequence[str], most: int, request: Callable[[Sequence[str]], Element]
    ) -> Iterator[tuple[str, Answer]]:
        """Like `each`, for a call that changes nothing. An item that fails its whole request is found out."""
        for start in range(0, len(keys), most):
            some = keys[start : start + most]
            try:
                answers = self._read(some, request)
            except Unanswered as error:
                self._need_mailbox()
                if len(some) > 1:
                    answers = list(self.read_each(some, (len(some) + 1) // 2, request))
                else:
                    answers = [(some[0], Answer(str(error), "", element("none")))]
            yield from answers

    def _read(
        self, keys: Sequence[str], request: Callable[[Sequence[str]], Element]
    ) -> list[tuple[str, Answer]]:
        try:
            answers = list(self.each(keys, len(keys), request))
        except Throttled as pause:
            if [key for key in keys if pauses.note((request, key), throttled=True)]:
                raise Unanswered(f"each try is throttled: {pause}") from None
            raise
        for key in keys:
            pauses.note((request, key), throttled=False)
        return answers

    def _need_mailbox(self) -> None:
        inbox = element(M + "FolderIds", element(T + "DistinguishedFolderId", Id="inbox"))
        self.one(element(M + "GetFolder", shape("FolderShape", ()), inbox)).checked()

    def call(self, request: Element, count: int) -> list[Answer]:
        """One answer for each subject, in order. What concerns the whole mailbox is raised."""
        reply = self._post(request)
        if reply.tag == S + "Fault":
            code = reply.findtext("detail/{*}ResponseCode") or reply.findtext("faultcode", "")
            answers = [Answer(code.rpartition(":")[2], reply.findtext("faultstring", ""), reply)] * count
        else:
            messages = reply.find(M + "ResponseMessages")
            answers = [
                Answer(need(body, M + "ResponseCode").text or "", body.findtext(M + "MessageText", ""), body)
                for body in ([reply] if messages is None else messages)
            ]
        for answer in answers:
            self._raise_for_mailbox(answer)
        if reply.tag == S + "Fault" and count > 1:
            # A fault does not say which of several items it is about.
            raise Unanswered(f"Exchange answered {answers[0]}")
        if len(answers) != count:
            raise Unanswered(f"Exchange gave {len(answers)} answers to {count} questions")
        return answers

    def _raise_for_mailbox(self, answer: Answer) -> None:
        if answer.code in _BUSY:
            hint = answer.body.findtext(".//{*}Value[@Name='BackOffMilliseconds']")
            raise Throttled(f"Exchange asks for a pause ({answer.code})", _pause(hint, 1000))
        if answer.code in _MISSING and self.mailbox:
            raise MailboxMissing(f"Exchange has no mailbox {self.mailbox}")
        if answer.code in _DENIED:
            raise ServerError(
                f"{self.config.user} lacks the ApplicationImpersonation role for {self.mailbox}"
            )
        if answer.code == "ErrorInvalidServerVersion":
            raise ServerDown("evqueues needs Exchange 2016 or later")
        if answer.code in _PASSING:
            answer.checked()
        if answer.code in _OVERTAXED:
            raise Unanswered(f"Exchange answered {answer}")

    def _post(self, request: Element) -> Element:
        header = element(S + "Header", element(T + "RequestServerVersion", Version=VERSION))
        if self.mailbox:
            who = element(T + "ConnectingSID", element(T + "PrimarySmtpAddress", self.mailbox))
            header.append(element(T + "ExchangeImpersonation", who))
        envelope = element(S + "Envelope", header, element(S + "Body", request))
        data = tostring(envelope, "utf-8", xml_declaration=True)
        response = self._send(data, again=request.tag not in _MAKES_SOMETHING)
        self.date = response.headers.get("Date")
        status, url = response.status_code, self.config.url
        if status == 429 or (status == 503 and "Retry-After" in response.headers):
            pause = _pause(response.headers.get("Retry-After"), 1)
            raise Throttled(f"Exchange asks for a pause (HTTP {status})", pause)
        if status == 413:
            raise TooLarge("the request is larger than Exchange takes; lower max_request_size to its limit")
        if status == 401:
            raise _login_refused(self._login)
        # Exchange redirects to a page of its own when it fails.
        error_page = "genericerrorpage" in response.headers.get("Location", "").lower()
        if status in (403, 404) or (300 <= status < 400 and not error_page):
            raise ServerDown(f"{url} answered HTTP {status}; check url, and that EWS is enabled there")
        if status == 200:
            _refusals[self._login] = 0
        try:
            return need(parse(response.content), S + "Body/*")
        except ParseError:
            raise Unanswered(f"{url} answered HTTP {status} with something that is not EWS") from None

    def _send(self, data: bytes, again: bool) -> requests.Response:
        url = self.config.url
        try:
            return self._http.post(url, data=data, timeout=self.config.timeout, allow_redirects=False)
        except requests.ReadTimeout:
            raise Unanswered(f"{url} did not answer within {self.config.timeout} seconds") from None
        except OSError as error:
            if reason := http.connect_error(error):
                raise ServerDown(f"cannot reach {url}: {reason}") from None
            if again:
                return self._send(data, again=False)
            raise Unanswered(f"the connection to {url} broke ({type(error).__name__})") from None
        except Exception as error:
            # The NTLM handshake fails in many ways, and their texts may quote its headers.
            raise ServerError(f"the login at {url} broke off ({type(error).__name__})") from None


def _stopped(answer: Answer) -> bool:
    return answer.code == "ErrorBatchProcessingStopped"


def _pause(hint: str | None, per_second: int) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", hint or ""):
        return USUAL_PAUSE
    return min(max(float(hint or 0) / per_second, 1.0), LONGEST_PAUSE)


def _login_refused(login: Login) -> ServerError:
    """Exchange answers 401 to a wrong password, and also when it throttles."""
    url, user, _ = login
    if login not in _refusals:
        return CredentialsRefused(f"{url} refused the login of {user}; check user, password and auth")
    _refusals[login] += 1
    if _refusals[login] <= _LOGIN_PAUSES:
        return Throttled("Exchange asks for a pause (HTTP 401 after a login that worked)", USUAL_PAUSE)
    causes = "Exchange throttles it, or its password was changed, or it is locked"
    return CredentialsRefused(f"{url} keeps refusing the login of {user}, which worked before: {causes}")
