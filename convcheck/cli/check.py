"""`convcheck check`."""

from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from convcheck import outputs, reports
from convcheck.cli import report_files, terminal
from convcheck.cli.options import (
    Also,
    Bgr,
    Data,
    InputShapes,
    MaxSamples,
    Mean,
    Output,
    Pythons,
    Std,
    Targets,
    Timeout,
    Weights,
)
from convcheck.gate.checker import CheckOptions
from convcheck.gate.runner import Gate
from convcheck.gate.settings import Ignore, Settings
from convcheck.input_shapes import parse_options
from convcheck.reports import Format, text
from convcheck.reports.destination import protect_data
from convcheck.runtimes.workers.pool import interpreters


class Level(StrEnum):
    """A value of `--fail-on`."""

    ERROR = "error"
    WARNING = "warning"


def check(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH", help="ONNX, Caffe or TFLite models, or folders.", readable=False),
    ],
    targets: Targets = None,
    static: Annotated[
        bool | None, Option("--static/--confirm", help="Skip confirmation in onnxruntime.")
    ] = None,
    input_shapes: InputShapes = None,
    data: Data = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    max_samples: MaxSamples = None,
    weights: Weights = None,
    pythons: Pythons = None,
    timeout: Timeout = None,
    jobs: Annotated[
        int | None,
        Option(
            "--jobs",
            "-j",
            min=1,
            metavar="N",
            help="How many models or toolchains work at once.  [default: one for each core]",
        ),
    ] = None,
    reproducer: Annotated[
        Path | None, Option(metavar="DIR", help="Write a bug report for each toolchain fault.")
    ] = None,
    format: Annotated[Format, Option(help="The report's format.")] = Format.TEXT,
    output: Output = None,
    also: Also = None,
    fail_on: Annotated[
        Level | None, Option(help="The least severity that exits 1.  [default: error]")
    ] = None,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit 0 even with findings.")] = False,
    ignore: Annotated[
        list[str] | None, Option(metavar="RULE[:LAYER]", help="LAYER is a glob; repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Fail only on findings that are not in it.")
    ] = None,
    write_baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Record today's findings.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use this configuration, not the nearest.")
    ] = None,
    isolated: Annotated[bool, Option("--isolated", help="Use no configuration file.")] = False,
) -> None:
    """Find the layers that a framework would compute differently, or a toolchain does."""
    files = report_files.asked_for(also, format, output, list(Format))
    flags = Settings(
        targets=tuple(targets) if targets else None,
        static=static,
        fail_on=fail_on.value if fail_on else None,
        baseline=baseline,
        input_shapes=parse_options(input_shapes or ()),
        ignore=tuple(map(Ignore.parse, ignore or ())),
    )
    formats = {format, *(file.format for file in files)}
    gate = Gate(
        flags=flags,
        config_file=config,
        isolated=isolated,
        options=CheckOptions(
            data=data or (),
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
    report_files.protect(files, [*models, weights, baseline, config], data or (), write_baseline)
    if write_baseline:
        protect_data(write_baseline, data or ())

    with gate, terminal.progress(len(models)) as listener:
        run = gate.run(models, listener)

    for model in run.models:
        if model.error is not None:
            terminal.complain(f"{model.path}: {model.error}{_command_hint(model.path)}")
    for file in files:
        outputs.write_text(file.path, reports.render(run, Format(file.format)))
    if output:
        terminal.show(text.summary(run))
    elif format is Format.TEXT:
        terminal.show(text.render(run))
    else:
        terminal.show(reports.render(run, format))
    raise typer.Exit(0 if exit_zero and run.exit_code == 1 else run.exit_code)


def _command_hint(path: str) -> str:
    """A mistyped command arrives as the path of a model."""
    nearest = get_close_matches(path, ["check", "fix", "diff", "shapes", "targets", "explain"], n=1)
    if nearest and not Path(path).exists():
        return f"; did you mean `convcheck {nearest[0]}`?"
    return ""
