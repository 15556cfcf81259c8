"""How values are written on a page."""

import re
import time
from contextlib import suppress
from datetime import datetime
from email.utils import getaddresses
from zoneinfo import ZoneInfo

from flask import Flask, request
from markupsafe import Markup

from evqueues.formatting import timestamp
from evqueues.search.query import zone_named
from evqueues.units import show_duration, show_size
from evqueues.web.context import csrf_token


def install(app: Flask) -> None:
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(csrf_field=csrf_field, zone=zone)
    app.jinja_env.filters.update(
        when=when,
        code=code,
        size=size,
        names=names,
        folder=lambda name: "Inbox" if name == "INBOX" else name,
        duration=show_duration,
        ago=lambda seconds: show_duration(time.time() - seconds),
        number="{:,}".format,
    )


def csrf_field() -> Markup:
    return Markup('<input type="hidden" name="csrf" value="{}">').format(csrf_token())


def names(header: str) -> str:
    """The people of an address header as a mail program lists them: by name, or else by address."""
    shown = header[:300]
    return ", ".join(filter(None, (name or address for name, address in getaddresses([shown])))) or shown


def size(number: float) -> str:
    return re.sub(r"(?=[KMGT]?B)", "\N{NO-BREAK SPACE}", show_size(number), count=1)


def zone() -> ZoneInfo:
    """In which dates are shown and days are searched. The page's script puts the browser's in a cookie."""
    return zone_named(request.cookies.get("evqueues_zone", "UTC")) or ZoneInfo("UTC")


def when(moment: float | str | None, form: str = "full") -> Markup:
    """The page's script writes it anew in the reader's language."""
    iso = moment if isinstance(moment, str) else timestamp(moment)
    if iso is None:
        return Markup("")
    local = datetime.fromisoformat(iso)
    with suppress(OverflowError):
        local = local.astimezone(zone())
    text = local.date().isoformat() if form == "date" else f"{local.date()} {local:%H:%M %Z}"
    return Markup('<time datetime="{}" data-form="{}">{}</time>').format(iso, form, text)


def code(text: str) -> Markup:
    """Text that has `commands` in it."""
    pieces = text.split("`")
    return Markup("").join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(pieces))
