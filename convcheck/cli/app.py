"""The program: its commands, `--version`, and what an error does to the exit code."""

from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

import convcheck
from convcheck.cli import terminal
from convcheck.cli.check import check
from convcheck.cli.diff import diff
from convcheck.cli.explain import explain
from convcheck.cli.fix import fix
from convcheck.cli.shapes import shapes
from convcheck.cli.targets import targets
from convcheck.errors import ConvcheckError, reason


class _CheckByDefault(TyperGroup):
    """Runs `check` when no command is named, and exits 2 when a command cannot do its job."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in {*self.commands, *ctx.help_option_names, "--version"}:
            args = ["check", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (ConvcheckError, OSError) as error:
            terminal.complain(reason(error))
            raise typer.Exit(2) from None


app = typer.Typer(
    cls=_CheckByDefault,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        terminal.show(f"convcheck {convcheck.__version__}\n")
        raise typer.Exit


@app.callback()
def _convcheck(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Catch the silent drift when a CNN moves between frameworks.

    `convcheck PATH...` is short for `convcheck check PATH...`.
    Exit codes: 0 passed, 1 findings or drift, 2 could not do the job.
    """


for command in (check, fix, diff, shapes, targets, explain):
    app.command()(command)
