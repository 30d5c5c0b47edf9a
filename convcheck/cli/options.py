"""The options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import option

PATH = click.Path(readable=False, path_type=Path)  # our own errors say what is wrong with one

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    """Several as one, in this order in the help."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for each in reversed(options):
            command = each(command)
        return command

    return add


def format_among(*formats: str) -> Decorator:
    return option(
        "--format",
        type=click.Choice(formats),
        default="text",
        show_default=True,
        help="The report's format.",
    )


targets = option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME",
    help="A framework or a toolchain, as `convcheck targets` lists them; repeatable.",
)
input_shapes = option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="NAME=DIMS",
    help="As x=1,3,224,224, or x=1,3,320..640,320..640; repeatable.",
)
weights = option(
    "--weights", type=PATH, metavar="FILE", help="A prototxt's caffemodel, if it has another name."
)
pythons = option(
    "--python",
    "pythons",
    multiple=True,
    metavar="NAME=INTERPRETER",
    help="The Python that has a toolchain, if this one does not; repeatable.",
)
timeout = option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="When a toolchain or a loop counts as hung.  [default: by the model's size]",
)
data = together(
    option(
        "--data",
        multiple=True,
        metavar="[NAME=]PATH",
        help="Run on this .npy, .npz, PNG or JPEG file, or a folder of them; repeatable.",
    ),
    option("--mean", metavar="R,G,B", help="Subtract this from images, whose pixels are 0 to 255."),
    option("--std", metavar="R,G,B", help="Then divide by this. With neither, floats get 0 to 1."),
    option("--bgr", is_flag=True, help="Feed images as blue, green, red."),
    option(
        "--max-samples",
        type=click.IntRange(min=1),
        metavar="N",
        help="Use only the first N samples of --data.",
    ),
)
report_files = together(
    option(
        "--output",
        "-o",
        type=PATH,
        metavar="FILE",
        help="Write the report here, and print a summary.",
    ),
    option(
        "--also", multiple=True, metavar="FORMAT=FILE", help="Write one more report; repeatable."
    ),
)
