"""When a figure counts as a problem, and where problems are told."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import time
from functools import partial
from typing import Annotated, ClassVar, NamedTuple

from pydantic import PlainValidator

from evqueues.config.fields import ConfigPath, Variable
from evqueues.config.files import read_text
from evqueues.config.section import KeyProblem, Section, Table, one_of
from evqueues.config.units import Seconds, parse_duration
from evqueues.model import ConfigError
from evqueues.units import DAY, HOUR, MINUTE


class Threshold(NamedTuple):
    warning: float
    critical: float


def _threshold(parse: Callable[[str], float], example: str, text: object) -> Threshold:
    advice = f'takes a warning limit and a critical one no lower, such as "{example}"'
    try:
        warning, critical = map(parse, text.split(",") if isinstance(text, str) else ())
    except ValueError:
        raise ValueError(advice) from None
    if not 0 <= warning <= critical:
        raise ValueError(advice)
    return Threshold(warning, critical)


def _percent(text: str) -> float:
    if not re.fullmatch(r"\s*(100|[0-9]{1,2}(\.[0-9]+)?) ?%\s*", text):
        raise ValueError
    return float(text.partition("%")[0]) / 100


Ages = Annotated[Threshold, PlainValidator(partial(_threshold, parse_duration, "15m,1h"))]
Counts = Annotated[Threshold, PlainValidator(partial(_threshold, int, "0,100"))]
Shares = Annotated[Threshold, PlainValidator(partial(_threshold, _percent, "90%,97%"))]


class HealthConfig(Section):
    queue_age: Ages = Threshold(15 * MINUTE, HOUR)
    bulk_age: Ages = Threshold(12 * HOUR, 2 * DAY)
    clock_age: Ages = Threshold(2 * MINUTE, 10 * MINUTE)
    unsecured_age: Ages = Threshold(36 * HOUR, 3 * DAY)
    journal_lag: Ages = Threshold(15 * MINUTE, HOUR)
    index_lag: Ages = Threshold(HOUR, 6 * HOUR)
    pass_lag: Ages = Threshold(2 * DAY, 7 * DAY)
    failures: Counts = Threshold(0, 100)
    disk_used: Shares = Threshold(0.9, 0.97)


def _time_of_day(value: object) -> time:
    if isinstance(value, time):
        return value
    if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", str(value).strip())):
        raise ValueError('must be a time of day, such as "07:00"')
    return time(int(match[1]), int(match[2]))


class AlertsConfig(Section):
    hints: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("url", "urls"), "they hold secrets, so keep them out of the config, with urls_file or urls_env"
    )

    urls_env: Variable | None = None
    urls_file: ConfigPath | None = None
    delay: Seconds = MINUTE
    """How long a problem must last, or be gone, before that is told."""
    summary_at: Annotated[time, PlainValidator(_time_of_day)] | None = None

    @classmethod
    def conflicts(cls, table: Table) -> Iterator[KeyProblem]:
        yield from one_of(table, "urls_env", "urls_file")

    @property
    def interval(self) -> float:
        """Seconds between two looks for problems."""
        return min(max(self.delay / 4, 0.5), 15)

    def urls(self) -> list[str]:
        """One a line in the file, and parted by white space in the variable."""
        if self.urls_file:
            lines = (line.strip() for line in read_text(self.urls_file).split("\n"))
            found, where = [line for line in lines if line and not line.startswith("#")], str(self.urls_file)
        else:
            found, where = os.environ.get(self.urls_env or "", "").split(), f"the variable {self.urls_env}"
        if not found:
            raise ConfigError(f"{where} holds no URL for alerts")
        return found
