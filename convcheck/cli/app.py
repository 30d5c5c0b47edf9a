"""The program: its commands, `--version`, and what an error does to the exit code."""

from importlib import import_module
from typing import Any

import click

import convcheck
from convcheck.cli import terminal
from convcheck.errors import ConvcheckError, reason

_COMMANDS = ("check", "fix", "diff", "shapes", "targets", "explain")  # each has a module here


class _CheckByDefault(click.Group):
    """Runs `check` when no command is named, and exits 2 when a command cannot do its job."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"convcheck.cli.{cmd_name}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in {*_COMMANDS, *ctx.help_option_names, "--version"}:
            args = ["check", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConvcheckError, OSError) as error:
            terminal.complain(reason(error))
            ctx.exit(2)
        except KeyboardInterrupt:  # click would exit 1, which reads as a finding
            ctx.exit(130)


@click.group(cls=_CheckByDefault, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    convcheck.__version__, message="convcheck %(version)s", help="Print the version."
)
def app() -> None:
    """Catch the silent drift when a CNN moves between frameworks.

    `convcheck PATH...` is short for `convcheck check PATH...`.
    Exit codes: 0 passed, 1 findings or drift, 2 could not do the job.
    """
