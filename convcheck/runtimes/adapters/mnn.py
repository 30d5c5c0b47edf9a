"""MNN's converter and its CPU backend."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TITLE = "MNN"
INSTALL = "pip install mnn"
PRECISION = "float32"


def _libraries() -> tuple[Any, Any]:
    # _tools is the converter itself. Its public wrapper, MNN.tools.mnnconvert, runs pip and
    # uploads the machine's id as soon as it is imported, and has no switch for that.
    import _tools
    import MNN

    return MNN, _tools


def version() -> str:
    return str(_libraries()[0].version())


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    mnn, tools = _libraries()
    tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", "model.mnn"])
    if not Path("model.mnn").exists():
        raise RuntimeError("the converter wrote no model")
    expr, net = mnn.expr, mnn.nn.load_module_from_file("model.mnn", list(inputs), outputs)

    def run(inputs: dict[str, Any]) -> list[Any]:
        xs = [expr.const(x, list(x.shape), expr.NCHW, expr.float) for x in inputs.values()]
        plain = [expr.convert(y, expr.NCHW) for y in net.forward(xs)]
        return [np.array(y.read()) for y in plain]

    return run
