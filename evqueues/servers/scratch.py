"""The names of the folders that `evqueues check` makes for its probe messages."""

import re
import secrets
import time

from evqueues.units import DAY

_NAME = re.compile(r"evqueues-check-([0-9]{10})-[0-9a-f]{6}")
_LASTS = DAY


def new_scratch_name() -> str:
    return f"evqueues-check-{int(time.time()):010}-{secrets.token_hex(3)}"


def scratch_age(folder: str) -> float | None:
    """In seconds, or None for any other folder."""
    named = _NAME.fullmatch(folder)
    return abs(time.time() - int(named[1])) if named else None


def is_scratch(folder: str) -> bool:
    """Whether runs leave it alone. They do for a day only, so that such a name hides nobody's mail."""
    age = scratch_age(folder)
    return age is not None and age < _LASTS
