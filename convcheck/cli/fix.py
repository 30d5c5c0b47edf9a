"""`convcheck fix`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import convcheck
from convcheck.cli import terminal
from convcheck.cli.options import InputShapes, Pythons, Timeout, Weights
from convcheck.errors import ConvcheckError, about
from convcheck.input_shapes import parse_options
from convcheck.isolation.children import apart
from convcheck.reports import fix as fix_report
from convcheck.results import FixResult
from convcheck.runtimes.workers.pool import Workers, interpreters


def fix(
    model: Annotated[
        Path, Argument(help="An ONNX model, or a prototxt with weights.", readable=False)
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.onnx", help="Where to write it.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target", metavar="NAME", help="Whom it is for; repeatable.  [default: tensorflow]"
        ),
    ] = None,
    weights: Weights = None,
    input_shapes: InputShapes = None,
    data: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]PATH", help="An input to run toolchains on, if seeded will not do."),
    ] = None,
    pythons: Pythons = None,
    timeout: Timeout = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the edits, and write nothing.")
    ] = False,
) -> None:
    """Write a model that computes the same, in a form that every target gets right."""
    if output is None and not dry_run:
        raise ConvcheckError("fix needs -o OUT.onnx, or --dry-run")
    call = partial(
        _fix,
        interpreters(pythons),
        timeout,
        targets or (),
        model,
        output=output,
        weights=weights,
        input_shapes=parse_options(input_shapes or ()),
        dry_run=dry_run,
        data=data or (),
    )
    with terminal.progress(1) as listener, about(model):
        result = apart(call, listener._replace(starting=lambda _: listener.starting(model)))
    terminal.show(fix_report.render(result))
    raise typer.Exit(0 if result.passed else 1)


def _fix(
    python: Mapping[str, str],
    timeout: float | None,
    targets: Sequence[str],
    model: Path,
    **options: Any,
) -> FixResult:
    """The child's part."""
    with Workers(python, timeout) as workers:
        result: FixResult = convcheck.fix(model, target=targets, workers=workers, **options)
    return result
