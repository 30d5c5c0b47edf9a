"""The commands and their options."""

from dataclasses import replace
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import convcheck
from convcheck import outputs, reports
from convcheck.cli import terminal
from convcheck.errors import ConvcheckError, about, reason, unknown
from convcheck.frameworks import BUILT_IN
from convcheck.gate.config import Ignore, Settings
from convcheck.gate.runner import Gate
from convcheck.input_shapes import parse_options
from convcheck.reports import Format, explanations, text
from convcheck.reports import diff as diff_reports
from convcheck.reports.destination import protect_report
from convcheck.results import Run
from convcheck.rules import CAUSES_AND_RULES


class _CheckByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in {*self.commands, *ctx.help_option_names, "--version"}:
            args = ["check", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (ConvcheckError, OSError) as error:
            terminal.complain(reason(error))
            raise typer.Exit(2) from None


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class PlainFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class DiffFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


class Layout(StrEnum):
    SAME = "same"
    TO_LAST = "nchw-to-nhwc"
    TO_FIRST = "nhwc-to-nchw"


app = typer.Typer(
    cls=_CheckByDefault,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME",
        help="caffe, tensorflow, pytorch or a plugin's name; repeatable.",
    ),
]
InputShapes = Annotated[
    list[str] | None,
    Option(
        "--input-shape",
        metavar="NAME=DIMS",
        help="As x=1,3,224,224, or x=1,3,320..640,320..640; repeatable.",
    ),
]
Data = Annotated[
    list[str] | None,
    Option(
        "--data",
        metavar="FILE",
        help="A .npy or .npz file to run on instead of seeded input; repeatable.",
    ),
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="A prototxt's caffemodel, if it has another name.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write the report here, and print a summary."),
]


def _version(asked: bool) -> None:
    if asked:
        terminal.show(f"convcheck {convcheck.__version__}\n")
        raise typer.Exit


@app.callback()
def _convcheck(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Catch the silent drift when a CNN moves between frameworks.

    `convcheck PATH...` is short for `convcheck check PATH...`.
    Exit codes: 0 passed, 1 findings or drift, 2 could not do the job.
    """


@app.command()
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
    weights: Weights = None,
    format: Annotated[Format, Option(help="The report's format.")] = Format.TEXT,
    output: Output = None,
    also: Annotated[
        list[str] | None, Option(metavar="FORMAT=FILE", help="Write one more report; repeatable.")
    ] = None,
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
    """Find the layers that another framework would compute differently."""
    written = [*map(_extra_report, also or ()), *([(format, output)] if output else [])]
    flags = Settings(
        tuple(targets) if targets else None,
        static,
        fail_on.value if fail_on else None,
        baseline,
        parse_options(input_shapes or ()),
        tuple(map(Ignore.parse, ignore or ())),
    )
    pictures = Format.HTML in (format, *dict(written))
    gate = Gate(
        flags,
        config,
        isolated,
        {"data": data or (), "weights": weights, "pictures": pictures},
        write_baseline,
    )
    models = gate.expand(paths)
    places = [file.resolve() for file in (*(file for _, file in written), write_baseline) if file]
    if len(set(places)) < len(places):
        raise ConvcheckError("two outputs name the same file")
    for _, file in written:
        protect_report(file, [*models, *(data or ()), weights, baseline, write_baseline, config])
    with terminal.progress(len(models)) as starting:
        run = gate.run(models, starting)
    for model in run.models:
        if model.error is not None:
            terminal.complain(f"{model.path}: {model.error}{_command_hint(model.path)}")
    for each, file in written:
        outputs.write_text(file, reports.render(run, each))
    if output:
        terminal.show(text.summary(run))
    else:
        terminal.show(text.render(run) if format is Format.TEXT else reports.render(run, format))
    raise typer.Exit(0 if exit_zero and run.exit_code == 1 else run.exit_code)


def _extra_report(option: str) -> tuple[Format, Path]:
    name, _, file = option.partition("=")
    if not file:
        raise ConvcheckError(f"--also takes FORMAT=FILE, not '{option}'")
    if name not in list(Format):
        raise unknown("format", name, list(Format))
    return Format(name), Path(file)


def _command_hint(path: str) -> str:
    """A mistyped command arrives as the path of a model."""
    nearest = get_close_matches(path, ["check", "fix", "diff", "shapes", "explain"], n=1)
    return (
        f"; did you mean `convcheck {nearest[0]}`?" if nearest and not Path(path).exists() else ""
    )


@app.command()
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
    terminal.show(text.fix(result))
    raise typer.Exit(int(bool(result.unfixed)))


@app.command()
def diff(
    source: Annotated[
        Path,
        Argument(
            help="ONNX, Caffe, TFLite, Keras, a frozen graph or a SavedModel.", readable=False
        ),
    ],
    converted: Annotated[
        Path, Argument(help="The port, in any of the same formats.", readable=False)
    ],
    weights: Weights = None,
    input_shapes: InputShapes = None,
    data: Data = None,
    layout: Annotated[
        Layout | None, Option(help="How the source's inputs become the port's.")
    ] = None,
    pair: Annotated[
        list[str] | None,
        Option(metavar="SOURCE=CONVERTED", help="Pair two inputs or outputs; repeatable."),
    ] = None,
    tolerance: Annotated[
        float | None, Option(min=0, help="The relative error that counts as noise.")
    ] = None,
    signature: Annotated[
        str | None, Option(metavar="NAME", help="Compare only this signature of a model.")
    ] = None,
    format: Annotated[DiffFormat, Option(help="The report's format.")] = DiffFormat.TEXT,
    output: Output = None,
) -> None:
    """Name the first layer at which a port drifts from its source, and prove why."""
    if output:
        protect_report(output, [source, converted, weights, *(data or ())])
    result = convcheck.diff(
        source,
        converted,
        weights=weights,
        input_shapes=parse_options(input_shapes or ()),
        data=data or (),
        layout=layout.value if layout else None,
        pairs=dict(option.partition("=")[::2] for option in pair or ()),
        tolerance=tolerance,
        signature=signature,
    )
    report = diff_reports.render(result, format)
    if output:
        outputs.write_text(output, str(report))
    terminal.show(diff_reports.summary(result) if output else report)
    raise typer.Exit(int(not result.equal))


@app.command()
def shapes(
    model: Annotated[Path, Argument(readable=False)],
    targets: Targets = None,
    input_shapes: InputShapes = None,
    weights: Weights = None,
    format: Annotated[PlainFormat, Option(help="The report's format.")] = PlainFormat.TEXT,
) -> None:
    """Show every layer's size as written and in each framework."""
    flags = Settings(
        tuple(targets or BUILT_IN), True, input_shapes=parse_options(input_shapes or ())
    )
    gate = Gate(flags, options={"weights": weights})
    settings = replace(gate.settings(model), ignore=())
    with about(model):
        result = gate.check(model, settings)
        if any(layer.output_shape is None or None in layer.output_shape for layer in result.layers):
            result = gate.check(model, replace(settings, static=False))  # a run may show the rest
    terminal.show(
        text.shapes(result)
        if format is PlainFormat.TEXT
        else reports.render(Run((result,)), Format.JSON)
    )


@app.command()
def explain(rule: Annotated[str | None, Argument(help="Leave it out for a list.")] = None) -> None:
    """Explain a rule of `check`, or a cause that `diff` can name."""
    if rule is not None and rule not in CAUSES_AND_RULES:
        raise unknown("rule", rule, CAUSES_AND_RULES)
    terminal.show(explanations.explain(CAUSES_AND_RULES[rule]) if rule else explanations.index())
