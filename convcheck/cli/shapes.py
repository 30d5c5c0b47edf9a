"""`convcheck shapes`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from convcheck import reports
from convcheck.checking import targets as known
from convcheck.cli import options, terminal
from convcheck.errors import ConvcheckError, about
from convcheck.frameworks import BUILT_IN
from convcheck.gate import checker
from convcheck.gate.checker import CheckOptions
from convcheck.gate.runner import Gate
from convcheck.gate.settings import Settings
from convcheck.input_shapes import parse_options
from convcheck.isolation.children import apart, usual_patience
from convcheck.reports import Format
from convcheck.reports import shapes as shapes_report
from convcheck.results.check import ModelResult, Run


@click.command(short_help="Show every layer's size in each framework.")
@click.argument("model", type=options.PATH)
@options.targets
@options.input_shapes
@options.weights
@options.format_among("text", "json")
def shapes(
    model: Path,
    targets: tuple[str, ...],
    input_shapes: tuple[str, ...],
    weights: Path | None,
    format: str,
) -> None:
    """Show every layer's size as written and in each framework."""
    for toolchain in known.Targets.from_names(targets).toolchains:
        raise ConvcheckError(
            f"shapes is arithmetic, and {toolchain.name} is a toolchain; use check"
        )
    flags = Settings(
        targets=tuple(targets or BUILT_IN),
        static=True,
        input_shapes=parse_options(input_shapes),
    )
    settings = Gate(flags=flags).settings(model)
    with about(model):
        call = partial(_with_every_size, model, settings, CheckOptions(weights=weights))
        result = apart(call, usual_patience(None))
    result = replace(settings, ignore=()).applied_to(result)
    if format == "text":
        terminal.show(shapes_report.render(result))
    else:
        terminal.show(reports.render(Run(models=(result,)), Format.JSON))


def _with_every_size(model: Path, settings: Settings, given: CheckOptions) -> ModelResult:
    """Static, unless only a run can show some layer's size."""
    result = checker.check(model, settings, given)
    if any(layer.output_shape is None or None in layer.output_shape for layer in result.layers):
        return checker.check(model, replace(settings, static=False), given)
    return result
