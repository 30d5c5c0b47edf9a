"""`convcheck shapes`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convcheck import reports
from convcheck.checking import targets as known
from convcheck.cli import terminal
from convcheck.cli.options import InputShapes, PlainFormat, Targets, Weights
from convcheck.errors import ConvcheckError, about
from convcheck.frameworks import BUILT_IN
from convcheck.gate import checker
from convcheck.gate.checker import CheckOptions
from convcheck.gate.runner import Gate
from convcheck.gate.settings import Settings
from convcheck.input_shapes import parse_options
from convcheck.isolation.children import apart
from convcheck.reports import Format
from convcheck.reports import shapes as shapes_report
from convcheck.results import ModelResult, Run


def shapes(
    model: Annotated[Path, Argument(readable=False)],
    targets: Targets = None,
    input_shapes: InputShapes = None,
    weights: Weights = None,
    format: Annotated[PlainFormat, Option(help="The report's format.")] = PlainFormat.TEXT,
) -> None:
    """Show every layer's size as written and in each framework."""
    for toolchain in known.Targets.from_names(targets or ()).toolchains:
        raise ConvcheckError(
            f"shapes is arithmetic, and {toolchain.name} is a toolchain; use check"
        )
    flags = Settings(
        targets=tuple(targets or BUILT_IN),
        static=True,
        input_shapes=parse_options(input_shapes or ()),
    )
    settings = Gate(flags=flags).settings(model)
    with about(model):
        result = apart(partial(_with_every_size, model, settings, CheckOptions(weights=weights)))
    result = replace(settings, ignore=()).applied_to(result)
    if format is PlainFormat.TEXT:
        terminal.show(shapes_report.render(result))
    else:
        terminal.show(reports.render(Run(models=(result,)), Format.JSON))


def _with_every_size(model: Path, settings: Settings, options: CheckOptions) -> ModelResult:
    """Static, unless only a run can show some layer's size."""
    result = checker.check(model, settings, options)
    if any(layer.output_shape is None or None in layer.output_shape for layer in result.layers):
        return checker.check(model, replace(settings, static=False), options)
    return result
