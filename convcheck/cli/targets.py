"""`convcheck targets`."""

import click

from convcheck import frameworks
from convcheck.cli import options, terminal
from convcheck.errors import ConvcheckError, NotInstalled
from convcheck.reports import json
from convcheck.reports import targets as targets_report
from convcheck.results.check import TargetStatus
from convcheck.runtimes import toolchains
from convcheck.runtimes.workers.pool import Workers, interpreters


@click.command(short_help="List the frameworks, and the toolchains that are installed.")
@options.pythons
@options.format_among("text", "json")
def targets(pythons: tuple[str, ...], format: str) -> None:
    """List every framework and toolchain, and the version that is installed."""
    found = [TargetStatus(name, "framework") for name in frameworks.names()]
    with Workers(interpreters(pythons)) as workers, terminal.progress(1) as progress:

        def status(name: str) -> TargetStatus:
            progress.doing(name)
            return _status(workers, name)

        found += workers.map(status, [x for x in toolchains.names() if x not in frameworks.names()])
    is_text = format == "text"
    terminal.show(targets_report.render(found) if is_text else json.render_targets(found))


def _status(workers: Workers, name: str) -> TargetStatus:
    """Only an import shows that a toolchain works."""
    python = None
    try:
        toolchain = toolchains.toolchain(name)
        python = workers.interpreter(toolchain)
        return TargetStatus(name, "toolchain", workers.version(toolchain), python)
    except ConvcheckError as error:
        if isinstance(error, NotInstalled) and error.install:
            return TargetStatus(name, "toolchain", python=python, install=error.install)
        return TargetStatus(name, "toolchain", python=python, problem=str(error))
