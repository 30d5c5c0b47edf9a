"""RKNN-Toolkit2's simulator of an RK3588, with no quantisation."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

TITLE = "RKNN"
INSTALL = "pip install rknn-toolkit2"
PRECISION = "float16"


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rknn.api import RKNN

    return RKNN


def version() -> str:
    _library()
    return metadata.version("rknn-toolkit2")


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    model = _library()(verbose=False)
    model.config(target_platform="rk3588")
    if model.load_onnx(path) or model.build(do_quantization=False) or model.init_runtime():
        raise RuntimeError("it cannot convert the model")
    return lambda inputs: model.inference(list(inputs.values()), data_format=["nchw"] * len(inputs))
