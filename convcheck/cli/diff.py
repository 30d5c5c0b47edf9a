"""`convcheck diff`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
from click import option

import convcheck
from convcheck import outputs
from convcheck.cli import options, report_files, terminal
from convcheck.cli.options import PATH
from convcheck.errors import ConvcheckError, Crashed, Hung
from convcheck.input_shapes import parse_options
from convcheck.isolation import progress
from convcheck.isolation.children import apart, usual_patience
from convcheck.reports import diff as diff_report
from convcheck.reports import diff_gate
from convcheck.results.diff import DiffResult

_FORMATS = ("text", "json", "junit", "github", "markdown", "html")


@click.command(short_help="Name the layers at which a port drifts from its source.")
@click.argument("source", type=PATH)
@click.argument("converted", type=PATH)
@options.weights
@options.input_shapes
@options.data
@option(
    "--converted-data",
    multiple=True,
    metavar="[NAME=]PATH",
    help="The same samples, as the port expects them.",
)
@option("--converted-mean", metavar="R,G,B", help="The port's --mean, if it has another.")
@option("--converted-std", metavar="R,G,B", help="The port's --std, if it has another.")
@option(
    "--converted-bgr/--converted-rgb", default=None, help="The port's order, if it has another."
)
@option(
    "--layout",
    type=click.Choice(["same", "nchw-to-nhwc", "nhwc-to-nchw"]),
    help="How the source's inputs become the port's.",
)
@option(
    "--pair",
    "pairs",
    multiple=True,
    metavar="SOURCE=CONVERTED",
    help="Pair two inputs or outputs; repeatable.",
)
@option(
    "--skip-output",
    "skip_outputs",
    multiple=True,
    metavar="NAME",
    help="Do not compare this output; repeatable.",
)
@option("--tolerance", type=float, help="The relative error of one layer that counts as noise.")
@option(
    "--min-cosine",
    default=0.8,
    show_default=True,
    help="With --data, fail an output whose cosine similarity is below this.",
)
@option(
    "--precision",
    metavar="KIND",
    help="A dump's: fp32, tf32, fp16, bf16 or int8.  [default: inferred]",
)
@option("--signature", metavar="NAME", help="Compare only this signature of a model.")
@options.timeout
@options.format_among(*_FORMATS)
@options.report_files
def diff(
    source: Path,
    converted: Path,
    input_shapes: tuple[str, ...],
    pairs: tuple[str, ...],
    format: str,
    output: Path | None,
    also: tuple[str, ...],
    **as_in_the_api: Any,
) -> None:
    """Name every layer at which a port drifts from its source, and prove why.

    SOURCE is an ONNX, Caffe, TFLite or Keras model, a frozen graph, a SavedModel or a .pt2.
    CONVERTED is its port, in any of those formats, or a dump of the port's tensors.
    """
    files = report_files.asked_for(also, format, output, _FORMATS)
    folders = [*as_in_the_api["data"], *as_in_the_api["converted_data"], str(converted)]
    report_files.protect(files, [source, converted, as_in_the_api["weights"]], folders)
    try:
        parsed = {"input_shapes": parse_options(input_shapes), "pairs": _parse_pairs(pairs)}
        result = _in_a_child(source, converted, **parsed, **as_in_the_api)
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
    sys.exit(0 if result.equal else 1)


def _in_a_child(source: Path, converted: Path, **keywords: Any) -> DiffResult:
    call, patience = (
        partial(_diff, source, converted, **keywords),
        usual_patience(keywords["timeout"]),
    )
    with terminal.progress(1) as listener:
        try:
            return apart(call, patience, listener._replace(starting=lambda _: None))
        except (Crashed, Hung) as error:
            raise ConvcheckError(f"{source} or {converted}: {error}") from None


def _diff(source: Path, converted: Path, **keywords: Any) -> DiffResult:
    """The child's part."""
    result: DiffResult = convcheck.diff(source, converted, progress=progress.samples, **keywords)
    return result


def _parse_pairs(given: tuple[str, ...]) -> dict[str, str]:
    """The port's name for each of the source's, from the SOURCE=CONVERTED of `--pair`."""
    pairs = {}
    for pair in given:
        source, _, converted = pair.partition("=")
        pairs[source] = converted
    return pairs
