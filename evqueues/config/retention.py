"""Retention categories, and when expiry runs by itself."""

import re
from collections.abc import Iterator
from math import ceil
from typing import Annotated

from pydantic import BeforeValidator, ValidationInfo

from evqueues.config.fields import Interval
from evqueues.config.section import KeyProblem, Section, Table, subtable, subtables, suggest
from evqueues.config.units import parse_duration
from evqueues.units import DAY

FOREVER = "forever"
"""The category that needs no table."""


def _period(value: object, info: ValidationInfo) -> object:
    if value is None or str(value).strip().lower() == FOREVER:
        return None
    if info.context is None and isinstance(value, int):
        return value
    seconds = parse_duration(value)
    if seconds < DAY:
        raise ValueError(
            f'"{value}" is less than a day, and m means minutes; write days ("180d"), years ("7y") or "forever"'
        )
    # Seven years must not end before the seventh anniversary, however many leap days they hold.
    in_years = re.search(r"[0-9\s]y", str(value), re.IGNORECASE)
    return seconds + (ceil(seconds / (4 * 365 * DAY)) * DAY if in_years else 0)


class Category(Section):
    keep_for: Annotated[int | None, BeforeValidator(_period)]
    """None is forever."""


class ExpiryConfig(Section):
    every: Interval | None = None


def unknown_categories(table: Table) -> Iterator[KeyProblem]:
    known = list(subtable(table, "retention"))
    if FOREVER in known:
        yield KeyProblem(("retention", FOREVER), f'"{FOREVER}" is built in; choose another name')
    used: dict[tuple[str, ...], object] = {("smtp", "retention"): subtable(table, "smtp").get("retention")}
    for name, policy in subtables(table, "policies").items():
        used["policies", name, "retention"] = policy.get("retention")
        for folder, rule in subtables(policy, "folders").items():
            used["policies", name, "folders", folder, "retention"] = rule.get("retention")
    for name, server in subtables(table, "servers").items():
        for mailbox, given in subtable(server, "mailbox_retention").items():
            used["servers", name, "mailbox_retention", mailbox] = given
        for group, rule in subtables(server, "groups").items():
            used["servers", name, "groups", group, "retention"] = rule.get("retention")
    for key, category in used.items():
        if isinstance(category, str) and category not in (*known, FOREVER):
            fix = suggest(category, known) if known else 'name a table that has a period, as keep_for = "7y"'
            yield KeyProblem(key, f"there is no [retention.{category}]; {fix}")
