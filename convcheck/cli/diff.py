"""`convcheck diff`."""

import math
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

import convcheck
from convcheck import outputs
from convcheck.cli import report_files, terminal
from convcheck.cli.options import (
    Also,
    Bgr,
    Data,
    InputShapes,
    MaxSamples,
    Mean,
    Output,
    Std,
    Weights,
)
from convcheck.errors import ConvcheckError
from convcheck.input_shapes import parse_options
from convcheck.isolation import progress
from convcheck.isolation.children import apart
from convcheck.reports import diff as diff_report
from convcheck.reports import diff_gate
from convcheck.results import DiffResult


class DiffFormat(StrEnum):
    """A value of `diff --format`."""

    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


class Layout(StrEnum):
    """A value of `--layout`."""

    SAME = "same"
    TO_LAST = "nchw-to-nhwc"
    TO_FIRST = "nhwc-to-nchw"


def _refuse_nan(value: float) -> float:
    """NaN compares false with both ends of a range, so `min` and `max` let it through."""
    if math.isnan(value):
        raise BadParameter("nan is not a number.")
    return value


def diff(
    source: Annotated[
        Path,
        Argument(
            help="ONNX, Caffe, TFLite, Keras, a frozen graph, a SavedModel or a .pt2.",
            readable=False,
        ),
    ],
    converted: Annotated[
        Path,
        Argument(
            help="The port, in any of the same formats, or a dump of its tensors.", readable=False
        ),
    ],
    weights: Weights = None,
    input_shapes: InputShapes = None,
    data: Data = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    max_samples: MaxSamples = None,
    converted_data: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]PATH", help="The same samples, as the port expects them."),
    ] = None,
    converted_mean: Annotated[
        str | None, Option(metavar="R,G,B", help="The port's --mean, if it has another.")
    ] = None,
    converted_std: Annotated[
        str | None, Option(metavar="R,G,B", help="The port's --std, if it has another.")
    ] = None,
    converted_bgr: Annotated[
        bool | None,
        Option("--converted-bgr/--converted-rgb", help="The port's order, if it has another."),
    ] = None,
    layout: Annotated[
        Layout | None, Option(help="How the source's inputs become the port's.")
    ] = None,
    pair: Annotated[
        list[str] | None,
        Option(metavar="SOURCE=CONVERTED", help="Pair two inputs or outputs; repeatable."),
    ] = None,
    skip_outputs: Annotated[
        list[str] | None,
        Option("--skip-output", metavar="NAME", help="Do not compare this output; repeatable."),
    ] = None,
    tolerance: Annotated[
        float | None, Option(min=0, help="The relative error that counts as noise.")
    ] = None,
    min_cosine: Annotated[
        float,
        Option(
            min=-1,
            max=1,
            callback=_refuse_nan,
            help="With --data, fail an output whose cosine similarity is below this.",
        ),
    ] = 0.8,
    precision: Annotated[
        str | None,
        Option(metavar="KIND", help="A dump's: fp32, tf32, fp16, bf16 or int8. Default: inferred."),
    ] = None,
    signature: Annotated[
        str | None, Option(metavar="NAME", help="Compare only this signature of a model.")
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For a run of a model with a loop.  [default: by its size]"),
    ] = None,
    format: Annotated[DiffFormat, Option(help="The report's format.")] = DiffFormat.TEXT,
    output: Output = None,
    also: Also = None,
) -> None:
    """Name every layer at which a port drifts from its source, and prove why."""
    files = report_files.asked_for(also, format, output, list(DiffFormat))
    folders = [*(data or ()), *(converted_data or ()), str(converted)]
    report_files.protect(files, [source, converted, weights], folders)
    try:
        with terminal.progress(1) as listener:
            call = partial(
                _diff,
                source,
                converted,
                weights=weights,
                input_shapes=parse_options(input_shapes or ()),
                data=data or (),
                layout=layout.value if layout else None,
                pairs=_parse_pairs(pair or []),
                skip_outputs=skip_outputs or (),
                tolerance=tolerance,
                min_cosine=min_cosine,
                precision=precision,
                signature=signature,
                mean=mean,
                std=std,
                bgr=bgr,
                max_samples=max_samples,
                converted_data=converted_data or (),
                converted_mean=converted_mean,
                converted_std=converted_std,
                converted_bgr=converted_bgr,
                timeout=timeout,
            )
            result = apart(call, listener._replace(starting=lambda _: None))
    except ConvcheckError as error:
        failure = diff_gate.NotCompared(str(source), str(converted), str(error))
        for file in (file for file in files if file.format in diff_gate.FORMATS):
            outputs.write_text(file.path, diff_gate.render(failure, file.format))
        if format in diff_gate.FORMATS and not output:
            terminal.show(diff_gate.render(failure, format))
        raise
    for file in files:
        outputs.write_text(file.path, str(diff_report.render(result, file.format)))
    terminal.show(diff_report.summary(result) if output else diff_report.render(result, format))
    raise typer.Exit(0 if result.equal else 1)


def _diff(source: Path, converted: Path, **options: Any) -> DiffResult:
    """The child's part."""
    result: DiffResult = convcheck.diff(source, converted, progress=progress.samples, **options)
    return result


def _parse_pairs(options: list[str]) -> dict[str, str]:
    """The port's name for each of the source's, from the SOURCE=CONVERTED of `--pair`."""
    pairs = {}
    for option in options:
        source, _, converted = option.partition("=")
        pairs[source] = converted
    return pairs
