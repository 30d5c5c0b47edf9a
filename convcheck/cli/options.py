"""The options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class PlainFormat(StrEnum):
    """A value of `--format`, for a command that has no other reports."""

    TEXT = "text"
    JSON = "json"


Pythons = Annotated[
    list[str] | None,
    Option(
        "--python",
        metavar="NAME=INTERPRETER",
        help="The Python that has a toolchain, if this one does not; repeatable.",
    ),
]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="When a step counts as hung.  [default: by the model's size]"),
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME",
        help="A framework or a toolchain, as `convcheck targets` lists them; repeatable.",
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
        metavar="[NAME=]PATH",
        help="Run on this .npy, .npz, PNG or JPEG file, or a folder of them; repeatable.",
    ),
]
Mean = Annotated[
    str | None,
    Option(metavar="R,G,B", help="Subtract this from images, whose pixels are 0 to 255."),
]
Std = Annotated[
    str | None,
    Option(metavar="R,G,B", help="Then divide by this. With neither, floats get 0 to 1."),
]
Bgr = Annotated[bool, Option("--bgr", help="Feed images as blue, green, red.")]
MaxSamples = Annotated[
    int | None, Option(min=1, metavar="N", help="Use only the first N samples of --data.")
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="A prototxt's caffemodel, if it has another name.")
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write the report here, and print a summary."),
]
Also = Annotated[
    list[str] | None, Option(metavar="FORMAT=FILE", help="Write one more report; repeatable.")
]
