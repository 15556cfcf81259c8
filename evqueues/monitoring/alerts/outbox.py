"""What has been noticed, and what each URL has yet to be told. Each function changes the state that it is given."""

from collections.abc import Collection, Sequence
from datetime import datetime, time, timedelta

from evqueues.catalog.settings import AlertState, AlertTarget, Notice, Noticed
from evqueues.monitoring.alerts.delivery import TIMEOUT
from evqueues.monitoring.model import Kind, Problem
from evqueues.units import MINUTE, show_duration

_KEPT = 200
_LONGEST_RETRY = 5 * MINUTE
_LEASE = 2 * TIMEOUT


def new_state() -> AlertState:
    return AlertState(problems={}, outbox=[], targets={}, numbered=0, summary_day="", sent_at=None)


def post(state: AlertState, label: str, summary: str, body: str) -> None:
    state["numbered"] += 1
    notice = Notice(number=state["numbered"], label=label, summary=summary, body=body)
    state["outbox"] = [*state["outbox"], notice][-_KEPT:]


def notice_changes(
    state: AlertState, problems: Sequence[Problem], unknown: Collection[Kind], now: float, delay: float
) -> None:
    """A problem ends when no host has seen it for `delay`, so one that only some hosts see does not come and go.

    The kinds that are `unknown` could not be looked at, and do not end.
    """
    known = state["problems"]
    for one in problems:
        entry = known.setdefault(one["key"], Noticed(first=now, last=now, summary=one["summary"], told=False))
        entry["last"] = now
        if not entry["told"] and abs(now - entry["first"]) >= delay:
            entry["told"], entry["summary"] = True, one["summary"]
            post(state, one["severity"].upper(), one["summary"], f"What to do: {one['remedy']}")
    for key in sorted(known.keys() - {one["key"] for one in problems}):
        entry = known[key]
        if key.partition(":")[0] not in unknown and abs(now - entry["last"]) >= delay:
            del known[key]
            if entry["told"]:
                lasted = show_duration(max(0, entry["last"] - entry["first"]))
                post(state, "ENDED", entry["summary"], f"It is over, after {lasted}.")


def take_summary(state: AlertState, at: time | None, now: float) -> bool:
    """Whether today's summary is due. Another host may be in a time zone where it is tomorrow."""
    local = datetime.fromtimestamp(now).astimezone()
    today, tomorrow = (str(local.date() + timedelta(days)) for days in (0, 1))
    if at is None or local.time() < at or state["summary_day"] in (today, tomorrow):
        return False
    state["summary_day"] = today
    return True


def keep_targets(state: AlertState, names: Collection[str]) -> None:
    """Forget the URLs that have left the config, and the notices that all others have got."""
    fresh = AlertTarget(told=0, next_try=0, error=None, error_since=None)
    state["targets"] = {name: state["targets"].get(name, fresh.copy()) for name in names}
    told = min(target["told"] for target in state["targets"].values())
    state["outbox"] = [notice for notice in state["outbox"] if notice["number"] > told]


def claim(state: AlertState, name: str, now: float) -> list[Notice]:
    """The notices to send now. Nobody else gets them until `settle`, or until their sender must be dead."""
    target = state["targets"].get(name)
    # A next try beyond the longest delay was set before the clock was put back.
    if target is None or now < target["next_try"] <= now + 2 * _LONGEST_RETRY:
        return []
    if notices := [notice for notice in state["outbox"] if notice["number"] > target["told"]]:
        target["next_try"] = now + _LEASE
    return notices


def settle(state: AlertState, name: str, notices: Sequence[Notice], error: str | None, now: float) -> None:
    """Each delay is as long as the failure has lasted."""
    if (target := state["targets"].get(name)) is None:
        return
    if error:
        since = target["error_since"] or now
        target.update(
            {"error": error, "error_since": since, "next_try": now + min(now - since, _LONGEST_RETRY)}
        )
    else:
        target.update({"told": notices[-1]["number"], "error": None, "error_since": None, "next_try": 0})
        state["sent_at"] = now
