"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
