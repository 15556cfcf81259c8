"""The `evqueues` command. Each command imports what it needs when it runs, so that --help is quick."""

import os
import sys
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Any

import click

from evqueues.cli.output import plain
from evqueues.collector import tune_gc
from evqueues.model import EvqueuesError, UsageError, catalog_failure

_COMMANDS = {
    "init": ["init"],
    "check": ["check", "verify"],
    "processes": ["up", "worker", "beat", "flower", "smtp", "imapd", "topology"],
    "runs": ["run-now", "archive", "sync", "retry", "pause", "resume", "cancel", "wait"],
    "restore": ["restore"],
    "backup": ["backup"],
    "status": ["status", "alerts", "queues", "why"],
    "items": ["items", "show"],
    "search": ["search"],
    "reindex": ["reindex"],
    "web": ["web", "shortcuts"],
    "users": ["user"],
    "tokens": ["token"],
    "mailbox": ["mailbox"],
    "exports": ["export", "exports"],
    "transfer": ["import"],
    "compliance": ["expire", "clock"],
    "erase": ["erase"],
    "audit": ["audit"],
    "holds": ["hold"],
    "cases": ["case", "between"],
    "vault": ["key", "compact"],
    "recovery": ["repair", "rebuild", "move-catalog"],
    "demo": ["demo"],
}
_MODULES = {name: module for module, names in _COMMANDS.items() for name in names}


def _use_config(_context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    if path:
        # The processes that a command starts need it too.
        os.environ["EVQUEUES_CONFIG"] = str(path.absolute())


def _with_config_option(command: click.Command) -> click.Command:
    command.params.append(
        click.Option(
            ["--config"],
            type=click.Path(path_type=Path),
            callback=_use_config,
            expose_value=False,
            help="The config file. Default: $EVQUEUES_CONFIG, or evqueues.toml here.",
        )
    )
    for subcommand in getattr(command, "commands", {}).values():
        _with_config_option(subcommand)
    return command


class _Main(click.Group):
    """A command's module is imported when it is named. A context's `obj` lists the only commands that may be."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        tune_gc()  # Before the imports, which would set it off hundreds of times.
        return super().__call__(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(ctx.obj or _MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = self.list_commands(ctx)
        for name in {cmd_name} if cmd_name in known else known:  # click suggests from those that are added.
            if name not in self.commands:
                module = import_module(f"evqueues.cli.{_MODULES[name]}")
                command = getattr(module, name.replace("-", "_") + "_" * iskeyword(name))
                self.add_command(_with_config_option(command), name)
        return self.commands[cmd_name] if cmd_name in known else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except Exception as error:
            cause = getattr(error, "orig", None)
            if not (cause or isinstance(error, EvqueuesError | OSError)):
                raise
            lines = (catalog_failure(cause) if cause else str(error)).splitlines()
            if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                lines.append("stop every process of evqueues, and run `evqueues rebuild`")
            click.echo("evqueues: " + "\n".join(map(plain, lines)), err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="evqueues")
def main() -> None:
    """An email archiver that touches an original only once its copy is backed up."""


_with_config_option(main)
