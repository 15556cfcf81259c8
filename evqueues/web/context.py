"""What every view has at hand."""

import logging
import re
import secrets
import threading

from flask import g, render_template, request, session
from flask.typing import ResponseReturnValue

from evqueues.archive.handle import Archive
from evqueues.broker.publisher import open_publisher
from evqueues.jobs.execute import dispatch, is_expected
from evqueues.model import catalog_failure
from evqueues.services.actor import Actor

log = logging.getLogger(__name__)

# The process has one connection to Redis, and waitress has several threads.
_publishing = threading.Lock()


def archive() -> Archive:
    found: Archive = g.archive
    return found


def actor() -> Actor:
    found: Actor = g.actor
    return found


def csrf_token() -> str:
    return str(session.setdefault("csrf", secrets.token_urlsafe(24)))


def local_url(path: str | None) -> str | None:
    """None unless it is a path of this app. A browser reads //host and /\\host as another site, and skips tabs."""
    local = re.fullmatch(r"/(?![/\\])[^\x00-\x1f\x7f]*", path or "")
    return request.script_root + local[0] if local else None


def cause_to_show(error: Exception) -> str | None:
    """The log gets it, and otherwise only an administrator: it may name files, hosts and mailboxes."""
    if not is_expected(error):
        raise error  # Flask logs its traceback, and answers 500.
    cause = catalog_failure(error.orig) if hasattr(error, "orig") else str(error)
    log.error("%s", cause)
    return cause if g.actor and g.actor.administrator else None


def unavailable(error: Exception) -> ResponseReturnValue:
    cause = cause_to_show(error) or "The cause is in the web app's log."
    return render_template("error.html", title="The archive is not available just now", text=cause), 503


def send_work() -> None:
    """What Redis cannot take now waits in the catalog, for the sweeper."""
    with _publishing:
        dispatch(archive(), open_publisher(archive().config))
