"""A toolchain as its vendor would add it: after installing this, there is `--target tract`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

TITLE = "tract"
INSTALL = "pip install tract"
PRECISION = "float32"


def version() -> str:
    import tract  # only in functions: convcheck's own Python need not have it

    return str(tract.version())


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    os.environ["RUST_BACKTRACE"] = "0"  # it would bury the reason for a refusal
    import tract

    model = tract.onnx().load(path).into_model().into_runnable()

    def array(y: Any) -> Any:
        try:
            y.datum_type()
        except tract.TractError:  # it holds sizes in a symbolic type, which numpy lacks
            y = y.convert_to(tract.DatumType.I64)
        return np.array(y.to_numpy())  # a copy: the array borrows the memory of y

    # tract keeps the graph's order of inputs and of outputs, unused ones included.
    return lambda inputs: [array(y) for y in model.run(list(inputs.values()))]
