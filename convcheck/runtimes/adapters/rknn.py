"""RKNN-Toolkit2's simulator of an RK3588, with no quantisation."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

TITLE = "RKNN"
INSTALL = 'pip install rknn-toolkit2 "setuptools<81"'  # it imports pkg_resources
PRECISION = "float16"


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rknn.api import RKNN

    return RKNN


def version() -> str:
    _library()(verbose=False).release()  # only an instance imports the rest
    return metadata.version("rknn-toolkit2")


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    model = _library()(verbose=False)
    _call(model.config, target_platform="rk3588")
    _call(model.load_onnx, model=path)
    _call(model.build, do_quantization=False)
    _call(model.init_runtime)
    # It goes by position, yet drops unused inputs, and outputs that are constant or repeated.
    # No public call says which are left.
    tensors, left = model.rknn_base.inputs_meta["attrs"], list(model.rknn_base.ir.outputs)
    fed = sorted((name for name in inputs if name in tensors), key=lambda x: tensors[x]["idx"])
    for name in outputs:
        if name not in left:
            raise RuntimeError(f"the converted model lacks the output '{name}'")

    def run(inputs: dict[str, Any]) -> list[Any]:
        xs = [inputs[name] for name in fed]
        xs = [x.astype(np.float32) if x.dtype == np.float64 else x for x in xs]  # or it refuses
        results = _call(model.inference, inputs=xs, data_format=["nchw"] * len(xs))
        if results is None:
            raise RuntimeError("the simulator gives no outputs")
        return [results[left.index(name)] for name in outputs]

    return run


def _call(step: Any, **arguments: Any) -> Any:
    """A step fails by returning a code, or by raising an error whose text is a traceback."""
    try:
        result = step(**arguments)
    except ValueError as error:
        *frames, words = re.split(r'(?m)^  File ".*?(\w*)\W*?\n(?:    .*\n)*', str(error))
        if frames and not words.startswith("ValueError"):  # a slip, which only its place explains
            words = f"{words.strip()} in {frames[-1]}"
        raise RuntimeError(words.replace("ValueError: ", "", 1)) from error
    if isinstance(result, int) and result:
        raise RuntimeError(f"{step.__name__} failed with {result}")
    return result
