"""Loads a .keras or .h5 file in safe mode, and traces it into a graph."""

from __future__ import annotations

import json
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from convcheck import archives
from convcheck.errors import ConvcheckError
from convcheck.formats.tensorflow import keras_config
from convcheck.runtimes.tensorflow import graph_defs, operators
from convcheck.runtimes.tensorflow.library import convert_to_constants, h5py, keras, tf
from convcheck.runtimes.tensorflow.program import Program

_OLDEST_SAFE_KERAS = (3, 11, 3)  # before it, a file could get code past safe mode
_MOST_LAYERS_DEEP = 10_000


def read(path: Path) -> Program:
    _require_suitable_keras()
    model, config = _load_zip(path) if zipfile.is_zipfile(path) else _load_h5(path)
    traced = _traced(model)
    operators.require_pure(graph_defs.operators_in(traced.graph.as_graph_def()))
    frozen = convert_to_constants.convert_variables_to_constants_v2(
        traced, lower_control_flow=False, aggressive_inlining=True
    )
    inputs = {x.op.name: x.name for x in frozen.inputs}
    outputs = {y.name.removesuffix(":0"): y.name for y in frozen.outputs}
    return Program(
        graph_def=graph_defs.pruned(
            frozen.graph.as_graph_def(), [*inputs.values(), *outputs.values()]
        ),
        inputs=inputs,
        outputs=outputs,
        layer_names=keras_config.layer_names(config),
    )


def _require_suitable_keras() -> None:
    if tuple(map(int, re.findall(r"\d+", keras.__version__)[:3])) < _OLDEST_SAFE_KERAS:
        oldest = ".".join(map(str, _OLDEST_SAFE_KERAS))
        raise ConvcheckError(
            f"Keras {keras.__version__} can run code from a file even in safe mode:"
            f" pip install 'keras>={oldest}'"
        )
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ConvcheckError(
            f"Keras was already imported with the {backend} backend; set KERAS_BACKEND=tensorflow"
            " before importing it, or run convcheck in a process of its own"
        )


def _load_zip(path: Path) -> tuple[Any, object]:
    with archives.opened(path) as archive:
        config = json.loads(archives.member(archive, "config.json"))
    keras_config.refuse_stored_code(config)
    return _load(path), config


def _load_h5(path: Path) -> tuple[Any, object]:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ConvcheckError("it holds weights only, and no model")
        config = json.loads(file.attrs["model_config"])
        version = file.attrs.get("keras_version", "")
    keras_config.refuse_stored_code(config)
    written_by = version.decode() if isinstance(version, bytes) else str(version)
    config = keras_config.for_keras_3(config, written_by)
    # Keras takes the configuration only from the file that holds the weights.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
        return _load(copy), config


def _load(path: Path) -> Any:
    """Keras walks a model by recursion, with a frame for each layer on its longest path."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(usual + _MOST_LAYERS_DEEP)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    finally:
        sys.setrecursionlimit(usual)


def _traced(model: Any) -> Any:
    """The model's inference, as a function of its flattened inputs."""
    specs = [tf.TensorSpec(x.shape, x.dtype, re.sub(r"[^\w.-]", "_", x.name)) for x in model.inputs]

    def call(*inputs: Any) -> Any:
        if len(inputs) == 1:
            return model(inputs[0], training=False)
        return model(keras.tree.pack_sequence_as(model.input, list(inputs)), training=False)

    return tf.function(call, autograph=False).get_concrete_function(*specs)
