"""`convcheck fix`."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click import option

import convcheck
from convcheck.cli import options, terminal
from convcheck.cli.options import PATH
from convcheck.errors import ConvcheckError, about
from convcheck.input_shapes import parse_options
from convcheck.isolation.children import apart, usual_patience
from convcheck.reports import fix as fix_report
from convcheck.results.fix import FixResult
from convcheck.runtimes.workers.pool import Workers, interpreters


@click.command(short_help="Rewrite those layers into a form that is read right.")
@click.argument("model", type=PATH)
@option("--output", "-o", type=PATH, metavar="OUT.onnx", help="Where to write it.")
@option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME",
    help="The framework or toolchain that it is for; repeatable.  [default: tensorflow]",
)
@options.weights
@options.input_shapes
@options.data
@options.pythons
@options.timeout
@option("--dry-run", is_flag=True, help="List the edits, and write nothing.")
def fix(
    model: Path,
    output: Path | None,
    targets: tuple[str, ...],
    weights: Path | None,
    input_shapes: tuple[str, ...],
    pythons: tuple[str, ...],
    timeout: float | None,
    dry_run: bool,
    **data_options: Any,
) -> None:
    """Write a model that computes the same, in a form that every target gets right.

    MODEL is an ONNX model, or a prototxt with its weights.
    """
    if output is None and not dry_run:
        raise ConvcheckError("fix needs -o OUT.onnx, or --dry-run")
    call = partial(
        _fix,
        interpreters(pythons),
        timeout,
        targets,
        model,
        output=output,
        weights=weights,
        input_shapes=parse_options(input_shapes),
        dry_run=dry_run,
        **data_options,
    )
    with terminal.progress(1) as listener, about(model):
        by_name = listener._replace(starting=lambda _: listener.starting(model))
        result = apart(call, usual_patience(timeout), by_name)
    terminal.show(fix_report.render(result))
    sys.exit(0 if result.passed else 1)


def _fix(
    python: Mapping[str, str],
    timeout: float | None,
    targets: Sequence[str],
    model: Path,
    **keywords: Any,
) -> FixResult:
    """The child's part."""
    with Workers(python, timeout) as workers:
        result: FixResult = convcheck.fix(model, target=targets, workers=workers, **keywords)
    return result
