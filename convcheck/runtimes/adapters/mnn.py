"""MNN's converter and its CPU backend."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TITLE = "MNN"
INSTALL = "pip install mnn"
PRECISION = "float32"
DYNAMIC = True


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
    expr, converted = mnn.expr, Path(path).with_suffix(".mnn")
    tools.mnnconvert(
        ["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", str(converted)]
    )
    if not converted.exists():  # it prints its reason, and raises nothing
        raise RuntimeError("the converter wrote no model")
    try:
        net = mnn.nn.load_module_from_file(
            str(converted), list(inputs), outputs, precision_mode=expr.PrecisionMode.High
        )
    except SystemError as error:  # whose text is about Python's C interface
        raise RuntimeError("it cannot load the converted model") from error
    info = net.get_info()
    slots = {name: info["inputs"][at] for at, name in enumerate(info["inputNames"])}
    # The converter narrows types: int64 and bool become int32, and every float becomes float32.
    types = {expr.float: np.float32, expr.int: np.int32, expr.uint8: np.uint8}

    def given(x: Any, slot: Any) -> Any:
        kind = slot.dtype if slot.dtype in types else expr.int  # const() takes no int8
        y = expr.const(np.asarray(x, types[kind], order="C"), list(x.shape), expr.NCHW, kind)
        return y if kind == slot.dtype else expr.cast(y, slot.dtype)

    def taken(y: Any) -> Any:
        if y.data_format == expr.NC4HW4:  # channels packed in fours
            y = expr.convert(y, expr.NCHW)
        return np.array(y.read())  # a copy: read() borrows the memory of y

    def run(inputs: dict[str, Any]) -> list[Any]:
        results = net.forward([given(inputs[name], slot) for name, slot in slots.items()])
        if not results:
            raise RuntimeError("the converted model does not run")
        return [taken(y) for y in results]

    return run
