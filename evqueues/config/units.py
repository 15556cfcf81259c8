"""Durations, sizes and shares as people write them."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated

from pydantic import BeforeValidator, ValidationInfo

from evqueues.units import DAY, GB, HOUR, KB, MB, MINUTE, TB, YEAR

_TIME_UNITS = {
    spelling: seconds
    for word, seconds in {
        "second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY, "year": YEAR,
    }.items()
    for spelling in (word[0], word, word + "s")
} | {"sec": 1, "min": MINUTE}  # fmt: skip
_SIZE_UNITS = {"b": 1} | {
    letter + ending: size
    for letter, size in {"k": KB, "m": MB, "g": GB, "t": TB}.items()
    for ending in ("", "b", "ib")
}
# Three decimals are refused because "1.000" is a thousand in much of the world.
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,2})?)\s*([a-z%]+)")


def _amount(value: object, units: Mapping[str, int]) -> Fraction | None:
    match = _AMOUNT.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    return Fraction(match[1]) * units[match[2]] if match and match[2] in units else None


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def parse_duration(value: object) -> int:
    if _is_number(value):
        raise ValueError(f'a number needs a unit and quotes, such as "{value}d" or "{value}s"')
    # Taking "6M" for six minutes would archive half a year too much.
    if isinstance(value, str) and value.strip().endswith("M"):
        raise ValueError(f'"{value}" could be months or minutes; write days ("180d") or minutes ("6m")')
    seconds = _amount(value, _TIME_UNITS)
    if seconds is None:
        raise ValueError('not a duration; write a number and s, m (minutes), h, d, w or y, such as "180d"')
    if seconds > 1000 * YEAR:
        raise ValueError('too long; write at most "1000y"')
    return round(seconds)


def parse_size(value: object) -> int:
    if _is_number(value):
        raise ValueError(f'a number needs a unit and quotes, such as "{value}KB" or "{value}MB"')
    size = _amount(value, _SIZE_UNITS)
    if size is None:
        raise ValueError('not a size; write a number and B, KB, MB, GB or TB, such as "8KB"')
    if size > 1024 * TB:
        raise ValueError('too large; write at most "1024TB"')
    return round(size)


def parse_share(value: object) -> float:
    percent = _amount(value, {"%": 1})
    if percent is None or not 0 < percent < 100:
        raise ValueError('not a share; write a percentage above 0 and below 100 in quotes, such as "20%"')
    return float(percent / 100)


def _from_code(value: object, info: ValidationInfo) -> bool:
    """In code a plain number is in the type's own unit. In a file nobody can tell what was meant."""
    return info.context is None and _is_number(value)


def _seconds(value: object, info: ValidationInfo) -> object:
    return value if _from_code(value, info) else parse_duration(value)


def _seconds_or_never(value: object, info: ValidationInfo) -> object:
    return None if value is None or str(value).strip().lower() == "never" else _seconds(value, info)


def _bytes(value: object, info: ValidationInfo) -> object:
    return value if _from_code(value, info) else parse_size(value)


def _share(value: object, info: ValidationInfo) -> object:
    return value if _from_code(value, info) else parse_share(value)


Seconds = Annotated[int, BeforeValidator(_seconds)]
SecondsOrNever = Annotated[int | None, BeforeValidator(_seconds_or_never)]
Bytes = Annotated[int, BeforeValidator(_bytes)]
Share = Annotated[float, BeforeValidator(_share)]
