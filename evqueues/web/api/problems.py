"""Every error as an RFC 9457 problem document."""

from functools import partial
from http import HTTPStatus

from flask import Flask, Response
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from evqueues.archive.handle import Removed
from evqueues.model import ConfigError, NotFound, UsageError
from evqueues.services.access import NoSuchItem, NotOwner
from evqueues.services.actor import Forbidden
from evqueues.services.auth import Denied
from evqueues.services.exports import NoLongerReadable, NotReady
from evqueues.services.review import ListChanged
from evqueues.web.api.models import Output
from evqueues.web.context import cause_to_show

MEDIA_TYPE = "application/problem+json"

_STATUS: dict[type[Exception], int] = {
    UsageError: 400,
    Forbidden: 403,
    NoLongerReadable: 403,
    NotFound: 404,
    NotReady: 409,
    ListChanged: 409,
    Removed: 410,
}


class ProblemDocument(Output):
    type: str = "about:blank"
    title: str
    """The status in words."""
    status: int
    detail: str
    """The cause, for a person."""


def problem(status: int, detail: str) -> Response:
    document = ProblemDocument(
        title=HTTPStatus(status).phrase, status=status, detail=detail.encode(errors="replace").decode()
    )
    response = Response(document.model_dump_json(), status, mimetype=MEDIA_TYPE)
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def invalid(error: ValidationError) -> Response:
    faults = error.errors()[:10]
    if faults[0]["type"] == "model_type" and not faults[0]["loc"]:
        return problem(400, "the body must be a JSON object, sent with Content-Type: application/json")
    return problem(
        400, "; ".join(f"{'.'.join(map(str, one['loc'])) or 'body'}: {one['msg']}" for one in faults)
    )


def install(app: Flask) -> None:
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(Denied, _denied)
    for kind, status in _STATUS.items():
        app.register_error_handler(kind, partial(_as_it_says, status))
    app.register_error_handler(NotOwner, lambda _: problem(403, "only the owner of its mailbox may do this"))
    app.register_error_handler(
        NoSuchItem, lambda _: problem(404, "there is no such item, or it is not yours")
    )
    app.register_error_handler(ConfigError, _unavailable)
    app.register_error_handler(Exception, _unavailable)


def _as_it_says(status: int, error: Exception) -> Response:
    return problem(status, str(error))


def _denied(error: Denied) -> Response:
    response = problem(error.status, str(error))
    response.retry_after = error.retry_after
    return response


def _refused(error: HTTPException) -> Response:
    response = problem(error.code or 500, error.description or "")
    response.headers.update(one for one in error.get_headers() if one[0] != "Content-Type")
    return response


def _unavailable(error: Exception) -> Response:
    return problem(
        503, cause_to_show(error) or "the archive is not available just now; its log has the cause"
    )
