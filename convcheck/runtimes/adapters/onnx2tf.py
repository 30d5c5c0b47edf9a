"""onnx2tf's float32 TFLite model, run in LiteRT."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TITLE = "onnx2tf"
INSTALL = "pip install onnx2tf"
PRECISION = "float32"
MOVES_CHANNELS = True


def _libraries() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter

    return onnx2tf, Interpreter


def version() -> str:
    return str(_libraries()[0].__version__)


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    onnx2tf, interpreter = _libraries()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    onnx2tf.convert(path, output_folder_path="out", verbosity="warn")
    lite = interpreter("out/model_float32.tflite")
    lite.allocate_tensors()

    def run(inputs: dict[str, Any]) -> list[Any]:
        for slot, x in zip(lite.get_input_details(), inputs.values()):
            last = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if x.ndim > 2 else x
            lite.set_tensor(slot["index"], last if tuple(slot["shape"]) == last.shape else x)
        lite.invoke()
        return [lite.get_tensor(slot["index"]) for slot in lite.get_output_details()]

    return run
