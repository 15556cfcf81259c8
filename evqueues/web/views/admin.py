"""The administrator's pages. They show no mail."""

from functools import partial

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from evqueues.broker.flower import flower_url, password_source
from evqueues.formatting import count
from evqueues.model import EvqueuesError, NotFound
from evqueues.services import overview, runs
from evqueues.services.actor import Right
from evqueues.services.import_list import list_imports
from evqueues.services.policy_list import settings_in_force
from evqueues.services.run_list import RunState, list_runs, run_lines, show_run
from evqueues.services.storage_figures import storage_figures
from evqueues.units import DAY, HOUR, MINUTE
from evqueues.web.context import actor, archive, local_url, send_work, unavailable
from evqueues.web.views import admin_mailboxes
from evqueues.web.views.charts import chart
from evqueues.web.views.paging import page_of

pages = Blueprint("admin", __name__, url_prefix="/admin")
pages.get("/mailboxes")(admin_mailboxes.mailboxes)
pages.get("/mailboxes/<mailbox_id>")(admin_mailboxes.mailbox)
pages.get("/mailboxes/change")(admin_mailboxes.change_form)
pages.post("/mailboxes/change")(admin_mailboxes.change)

SPANS = {"hour": (MINUTE, 60, "minute"), "day": (HOUR, 24, "hour"), "month": (DAY, 30, "day")}


@pages.before_request
def require_administrator() -> None:
    actor().require(Right.ADMINISTRATOR)  # Before any complaint about a form.


@pages.get("")
def dashboard() -> str:
    config, span = archive().config, request.args.get("span", "hour")
    if span not in SPANS:
        abort(400, f"The span must be one of: {', '.join(SPANS)}.")
    step, steps, unit = SPANS[span]
    found = overview.dashboard_of(archive(), actor(), step, steps)
    return render_template(
        "dashboard.html",
        **vars(found),
        spans=SPANS,
        span=span,
        unit=unit,
        throughput=chart(found.history.stored),
        saved=chart(found.history.saved, in_bytes=True),
        flower=config.web.flower_url or flower_url(config),
        flower_user=config.flower.user,
        flower_password=password_source(config),
    )


@pages.get("/runs")
def all_runs() -> str:
    return render_template(
        "runs.html", page=page_of(partial(list_runs, archive(), actor()), lambda one: one.id)
    )


@pages.get("/runs/<run_id>")
def run(run_id: str) -> str:
    found, failing = show_run(archive(), actor(), run_id), "failing" in request.args
    lines = partial(run_lines, archive(), actor(), run_id, failing=failing)
    return render_template(
        "run.html", run=found, failing=failing, page=page_of(lines, lambda one: one.mailbox)
    )


@pages.get("/policies")
def policies() -> str:
    return render_template("policies.html", found=settings_in_force(archive(), actor()))


@pages.get("/storage")
def storage() -> str:
    found = storage_figures(archive(), actor())
    vault = chart([day.vault_bytes for day in found.days], in_bytes=True)
    saved = chart([day.saved for day in found.days], in_bytes=True)
    return render_template("storage.html", found=found, vault=vault, saved=saved)


@pages.get("/imports")
def imports() -> str:
    listing = partial(list_imports, archive(), actor())
    return render_template("imports.html", page=page_of(listing, lambda one: one.id))


@pages.post("/run-now")
def run_now() -> ResponseReturnValue:
    server = request.form["server"]
    asked = show_run(archive(), actor(), runs.run_now(archive(), actor(), server, _only()))
    if asked.state == RunState.WAITING:
        return _done(f"Run Now cannot go ahead yet: {asked.cause}. It stays queued.", "warn")
    return _done(f"Run Now is {'under way' if asked.began else 'queued'} on {server}.")


@pages.post("/pause")
def pause() -> ResponseReturnValue:
    runs.pause(archive(), actor(), server := request.form["server"])
    return _done(f"{server} is paused, after the batches in hand. Restores still run.")


@pages.post("/resume")
def resume() -> ResponseReturnValue:
    runs.resume(archive(), actor(), server := request.form["server"])
    return _done(f"{server} is no longer paused.")


@pages.post("/cancel")
def cancel() -> ResponseReturnValue:
    messages = runs.cancel(archive(), actor(), server := request.form["server"])
    return _done(f"The runs on {server} are cancelled. No longer pending: {count(messages, 'message')}.")


@pages.post("/report")
def report() -> ResponseReturnValue:
    run_id = runs.ask_for_report(archive(), actor(), request.form["server"], _only())
    send_work()
    return redirect(url_for(".run", run_id=run_id), 303)


@pages.post("/retry")
def retry() -> ResponseReturnValue:
    messages = runs.retry(archive(), actor(), request.form.get("server") or None, _only())
    return _done(f"Trying {count(messages, 'message') if messages else 'the failed work'} again.")


@pages.errorhandler(EvqueuesError)
def refused(error: EvqueuesError) -> ResponseReturnValue:
    if not actor().administrator:
        return unavailable(error)
    if isinstance(error, NotFound):
        return render_template("error.html", title="Not Found", text=str(error)), 404
    return render_template("error.html", title="That did not work", text=str(error)), 400


def _only() -> list[str]:
    return [name] if (name := request.form.get("mailbox", "").strip()) else []


def _done(text: str, kind: str = "message") -> ResponseReturnValue:
    send_work()
    flash(text, kind)
    return redirect(local_url(request.form.get("back")) or url_for(".dashboard"), 303)
