"""`status --check`, which keeps to the Nagios plugin rules: one line, and exit 3 when it cannot tell."""

import sys
from typing import Any, NoReturn

import click

from evqueues.cli.output import say

_EXIT = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
_LIMITS = {
    "queue_age": "Wait on a queue for requests, shortcuts, journals or storage.",
    "bulk_age": "Wait on a queue for passes, moves, synchronizing, upkeep or exports.",
    "clock_age": "Time since beat and the clock worker last ticked.",
    "unsecured_age": "Wait of stored mail for a backup.",
    "journal_lag": "Age of journal mail that is not stored.",
    "index_lag": "Wait of stored mail for the index.",
    "pass_lag": "Time since a scheduled period began that a mailbox has had no good pass since.",
    "disk_used": "Share of a disk that is in use.",
    "failures": "Number of failed messages and failing pieces of work.",
}


class Checkable(click.Command):
    """A command with --check and its limits. With --check, the command's own function does not run."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        about = "Print one line, and exit 0 (OK), 1 (warning), 2 (critical) or 3 (unknown)."
        self.params.append(click.Option(["--check"], is_flag=True, help=about))
        self.params += [
            click.Option([_flag(name)], metavar="WARN,CRIT", help=f"{meaning} Default: health.{name}.")
            for name, meaning in _LIMITS.items()
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        checking = "--check" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if checking:
                _end("unknown", error.format_message())
            raise

    def invoke(self, ctx: click.Context) -> Any:
        given = {name: text for name in _LIMITS if (text := ctx.params.pop(name)) is not None}
        if ctx.params.pop("check"):
            try:
                if ctx.params["as_json"]:
                    raise ValueError("--check prints one line of text; leave out --json")
                _check(given)
            except Exception as error:  # Python's own exit code for a crash would be read as a warning.
                _end("unknown", str(error) or repr(error))
        for name in given:
            raise click.UsageError(f"{_flag(name)} has no use without --check", ctx)
        return super().invoke(ctx)


def _check(given: dict[str, str]) -> NoReturn:
    from pydantic import ValidationError

    from evqueues.config.health import HealthConfig
    from evqueues.config.load import load_config
    from evqueues.monitoring.nagios import report

    try:
        flags = HealthConfig.model_validate(given)
    except ValidationError as failure:
        first = failure.errors()[0]
        raise ValueError(f"{_flag(str(first['loc'][0]))} {first['ctx']['error']}") from None
    config = load_config()
    limits = config.health.model_copy(update={name: getattr(flags, name) for name in given})
    _end(*report(config.model_copy(update={"health": limits})))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _end(verdict: str, words: str, data: str = "") -> NoReturn:
    line = " ".join(words.replace("|", " ").split())  # A bar starts the performance data.
    say(f"EVQUEUES {verdict.upper()} - {line}{' | ' if data else ''}{data}")
    sys.exit(_EXIT[verdict])
