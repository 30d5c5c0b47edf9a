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

_RECURRENT = {"LSTM", "GRU", "RNN"}
_ANY_LAYOUT = {"Cast", "Identity", "Shape", "Size"}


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
    if [int(part) for part in found.split(".")[:2]] < [2, 6]:  # see _stays_as_it_is
        raise ImportError(f"{found} is too old; 2.6 needs Python 3.12")
    if not shutil.which("onnxsim"):
        raise ImportError("No program named 'onnxsim'")
    return found


def load(
    path: str, inputs: dict[str, Any], outputs: list[str]
) -> Callable[[dict[str, Any]], list[Any]]:
    onnx2tf, interpreter = _libraries()
    try:
        onnx2tf.convert(path, output_folder_path="converted", verbosity="error")
    except RuntimeError as error:  # its own text may say only that something failed
        raise RuntimeError(f"{error} {error.__cause__ or ''}") from error
    lite = interpreter(f"converted/{Path(path).stem}_float32.tflite")
    lite.allocate_tensors()
    slots = _by_name(lite.get_input_details(), list(inputs))
    results = _by_name(lite.get_output_details(), outputs)
    for name in outputs:
        if name not in results:
            raise RuntimeError(f"the converted model lacks the output '{name}'")
    moved = {name for name, slot in slots.items() if _is_moved(path, slot, inputs[name].shape)}

    def run(inputs: dict[str, Any]) -> list[Any]:
        for name, slot in slots.items():
            x = np.moveaxis(inputs[name], 1, -1) if name in moved else inputs[name]
            x = np.asarray(x, slot["dtype"], order="C")
            lite.set_tensor(slot["index"], x if x.ndim else x.reshape(slot["shape"]))
        lite.invoke()
        return [lite.get_tensor(results[name]["index"]) for name in outputs]

    return run


def _by_name(slots: list[Any], names: list[str]) -> dict[str, Any]:
    """The converted model's inputs or outputs, by their names in the ONNX model."""
    original = {name.replace(":", "__"): name for name in names}
    if len(original) < len(set(names)):
        raise RuntimeError("it writes ':' as '__', which gives two tensors the same name")
    for slot in slots:
        if slot["name"] not in original:
            raise RuntimeError(f"the converted model has an unknown tensor, '{slot['name']}'")
    return {original[slot["name"]]: slot for slot in slots}


def _is_moved(path: str, slot: Any, shape: tuple[int, ...]) -> bool:
    """Whether the converted model takes this input with its second axis last."""
    if not 3 <= len(shape) <= 5:
        return False
    if len(set(shape[1:])) > 1:
        return tuple(slot["shape"]) != shape
    return not _stays_as_it_is(path, slot["name"])


def _stays_as_it_is(path: str, name: str) -> bool:
    """onnx2tf's own rule: it moves the axis whatever that means, but for a recurrent layer."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph  # by now, the simplified one
    readers = {
        node.op_type for node in graph.node if name in [x.replace(":", "__") for x in node.input]
    }
    return bool(readers & _RECURRENT) and readers <= _RECURRENT | _ANY_LAYOUT
