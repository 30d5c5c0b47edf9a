"""onnx2tf's float32 TFLite model, run in LiteRT."""

from __future__ import annotations

import os
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TITLE = "onnx2tf"
INSTALL = 'pip install "onnx2tf>=2.6"'  # it needs Python 3.12
PRECISION = "float32"
MOVES_CHANNELS = True


def _libraries() -> tuple[Any, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # It starts onnxsim from PATH, and without that carries on to a different model.
    scripts, searched = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    if searched.split(os.pathsep)[0] != scripts:
        os.environ["PATH"] = scripts + os.pathsep + searched
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter

    return onnx2tf, Interpreter


def version() -> str:
    found = str(_libraries()[0].__version__)
    if [int(part) for part in found.split(".")[:2]] < [2, 6]:  # older ones may download images
        raise ImportError(f"{found} is too old; 2.6 needs Python 3.12")
    if not shutil.which("onnxsim"):
        raise ImportError("No program named 'onnxsim'")
    return found


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    onnx2tf, interpreter = _libraries()
    # It moves the second axis of most inputs to the end, and only the new shape says of which.
    # Where that would be the same shape, it is asked to leave the input as it is.
    kept = [_renamed(name) for name, x in inputs.items() if x.ndim > 2 and len({*x.shape[1:]}) == 1]
    try:
        onnx2tf.convert(
            path,
            output_folder_path="converted",
            keep_shape_absolutely_input_names=kept or None,
            verbosity="error",
        )
    except RuntimeError as error:  # its own text may say only that something failed
        raise RuntimeError(f"{error} {error.__cause__ or ''}") from error
    lite = interpreter(f"converted/{Path(path).stem}_float32.tflite")
    lite.allocate_tensors()
    slots = _by_name(lite.get_input_details(), list(inputs))
    results = _by_name(lite.get_output_details(), outputs)
    for name in outputs:
        if name not in results:
            raise RuntimeError(f"the converted model lacks the output '{name}'")

    def run(inputs: dict[str, Any]) -> list[Any]:
        for name, slot in slots.items():
            x = inputs[name]
            if x.ndim > 2 and x.shape != tuple(slot["shape"]):
                x = np.moveaxis(x, 1, -1)
            x = np.asarray(x, slot["dtype"], order="C")
            lite.set_tensor(slot["index"], x if x.ndim else x.reshape(slot["shape"]))
        lite.reset_all_variables()  # a recurrent layer would go on from the last run
        lite.invoke()
        return [taken(name) for name in outputs]

    def taken(name: str) -> Any:
        try:
            return lite.get_tensor(results[name]["index"])
        except ValueError as error:  # whose text blames the caller
            raise RuntimeError(f"the converted model does not compute '{name}'") from error

    return run


def _renamed(name: str) -> str:
    return name.replace(":", "__")


def _by_name(slots: list[Any], names: list[str]) -> dict[str, Any]:
    """The converted model's inputs or outputs, by their names in the ONNX model."""
    original = {_renamed(name): name for name in names}
    if len(original) < len(set(names)):
        raise RuntimeError("it writes ':' as '__', which gives two tensors the same name")
    for slot in slots:
        if slot["name"] not in original:
            raise RuntimeError(f"the converted model has an unknown tensor, '{slot['name']}'")
    return {original[slot["name"]]: slot for slot in slots}
