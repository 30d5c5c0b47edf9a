"""`convcheck fix`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import convcheck
from convcheck.cli import terminal
from convcheck.cli.options import InputShapes, Weights
from convcheck.errors import ConvcheckError, about
from convcheck.input_shapes import parse_options
from convcheck.reports import fix as fix_report


def fix(
    model: Annotated[
        Path, Argument(help="An ONNX model, or a prototxt with weights.", readable=False)
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.onnx", help="Where to write it.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="Whom it is for.  [default: tensorflow]"),
    ] = None,
    weights: Weights = None,
    input_shapes: InputShapes = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the edits, and write nothing.")
    ] = False,
) -> None:
    """Write a model that computes the same, in a form that the target cannot misread."""
    target, *others = targets or ["tensorflow"]
    if others:
        raise ConvcheckError("fix takes one --target")
    if output is None and not dry_run:
        raise ConvcheckError("fix needs -o OUT.onnx, or --dry-run")
    shapes = parse_options(input_shapes or ())
    with about(model):
        result = convcheck.fix(
            model, output, target=target, weights=weights, input_shapes=shapes, dry_run=dry_run
        )
    terminal.show(fix_report.render(result))
    raise typer.Exit(1 if result.unfixed else 0)
