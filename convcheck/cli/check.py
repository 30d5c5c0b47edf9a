"""`convcheck check`."""

import sys
from difflib import get_close_matches
from pathlib import Path

import click
from click import option

from convcheck import outputs, reports
from convcheck.cli import options, report_files, terminal
from convcheck.cli.options import PATH
from convcheck.gate.checker import CheckOptions
from convcheck.gate.runner import Gate
from convcheck.gate.settings import Ignore, Settings
from convcheck.input_shapes import parse_options
from convcheck.reports import Format, text
from convcheck.reports.destination import protect_data
from convcheck.results.check import Severity
from convcheck.runtimes.workers.pool import interpreters


@click.command(short_help="Find the layers that a framework or a toolchain gets wrong.")
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@options.targets
@option("--static/--confirm", default=None, help="Skip confirmation in onnxruntime.")
@options.input_shapes
@options.data
@options.weights
@options.pythons
@options.timeout
@option(
    "--jobs",
    "-j",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many models or toolchains work at once.  [default: one for each core]",
)
@option(
    "--reproducer", type=PATH, metavar="DIR", help="Write a bug report for each toolchain fault."
)
@options.format_among(*map(str, Format))
@options.report_files
@option(
    "--fail-on",
    type=click.Choice(["error", "warning"]),
    help="The least severity that exits 1.  [default: error]",
)
@option("--exit-zero", is_flag=True, help="Exit 0 even with findings.")
@option(
    "--ignore",
    multiple=True,
    metavar="RULE[:LAYER]",
    help="Pass over a rule's findings. LAYER is a glob; repeatable.",
)
@option("--baseline", type=PATH, metavar="FILE", help="Fail only on findings that are not in it.")
@option("--write-baseline", type=PATH, metavar="FILE", help="Record today's findings.")
@option("--config", type=PATH, metavar="FILE", help="Use this configuration, not the nearest.")
@option("--isolated", is_flag=True, help="Use no configuration file.")
def check(
    paths: tuple[Path, ...],
    targets: tuple[str, ...],
    static: bool | None,
    input_shapes: tuple[str, ...],
    data: tuple[str, ...],
    mean: str | None,
    std: str | None,
    bgr: bool,
    max_samples: int | None,
    weights: Path | None,
    pythons: tuple[str, ...],
    timeout: float | None,
    jobs: int | None,
    reproducer: Path | None,
    format: str,
    output: Path | None,
    also: tuple[str, ...],
    fail_on: Severity | None,
    exit_zero: bool,
    ignore: tuple[str, ...],
    baseline: Path | None,
    write_baseline: Path | None,
    config: Path | None,
    isolated: bool,
) -> None:
    """Find the layers that a framework would compute differently, or a toolchain does.

    Each PATH is an ONNX, Caffe or TFLite model, or a folder of them.
    """
    files = report_files.asked_for(also, format, output, list(Format))
    flags = Settings(
        targets=targets or None,
        static=static,
        fail_on=fail_on,
        baseline=baseline,
        input_shapes=parse_options(input_shapes),
        ignore=tuple(map(Ignore.parse, ignore)),
    )
    formats = {format, *(file.format for file in files)}
    gate = Gate(
        flags=flags,
        config_file=config,
        isolated=isolated,
        options=CheckOptions(
            data=data,
            mean=mean,
            std=std,
            bgr=bgr,
            max_samples=max_samples,
            weights=weights,
            pictures=Format.HTML in formats,
            reproducer=reproducer,
        ),
        write_baseline=write_baseline,
        python=interpreters(pythons),
        timeout=timeout,
        jobs=jobs,
    )
    models = gate.expand(paths)
    report_files.protect(files, [*models, weights, baseline, config], data, write_baseline)
    if write_baseline:
        protect_data(write_baseline, data)

    with gate, terminal.progress(len(models)) as listener:
        run = gate.run(models, listener)

    for model in run.models:
        if model.error is not None:
            terminal.complain(f"{model.path}: {model.error}{_command_hint(model.path)}")
    for file in files:
        outputs.write_text(file.path, reports.render(run, Format(file.format)))
    if output:
        terminal.show(text.summary(run))
    elif format == Format.TEXT:
        terminal.show(text.render(run))
    else:
        terminal.show(reports.render(run, Format(format)))
    sys.exit(0 if exit_zero and run.exit_code == 1 else run.exit_code)


def _command_hint(path: str) -> str:
    """A mistyped command arrives as the path of a model."""
    nearest = get_close_matches(path, ["check", "fix", "diff", "shapes", "targets", "explain"], n=1)
    if nearest and not Path(path).exists():
        return f"; did you mean `convcheck {nearest[0]}`?"
    return ""
