"""TensorFlow, for Keras files, frozen graphs and SavedModels. Code stored in them is refused."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convcheck.errors import ConvcheckError, missing_extra
from convcheck.runtimes import CannotRun, first_line

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # with it, an empty output holds garbage
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
try:
    import h5py
    import keras
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
except ImportError:
    raise missing_extra("Keras files, frozen graphs and SavedModels", "tensorflow") from None

_CODE_LAYERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
_REACHES_OUTSIDE = re.compile(
    "PyFunc|File|Print|Debug|Dataset|Reader|Rpc|Collective|Send|Recv|Summary|LoadAndRemap|Immutable|Abort|Save|Restore|Checkpoint"
)
_CHECKPOINT_OPS = {"SaveV2", "RestoreV2", "MergeV2Checkpoints", "ShardedFilename"}


class FrozenGraph:
    """Any of the three formats, with its variables as constants and every tensor in reach."""

    def __init__(self, path: Path) -> None:
        self.layer_names: set[str] = set()  # of a Keras model
        try:
            if path.is_dir() or path.name == "saved_model.pb":
                graph_def, ends = _frozen(self._saved_model(path if path.is_dir() else path.parent))
            elif path.suffix.lower() == ".pb":
                graph_def, ends = tf.compat.v1.GraphDef.FromString(path.read_bytes()), None
            else:
                graph_def, ends = _frozen(self._keras(path))
            _refuse_outside_ops(graph_def)
            with tf.Graph().as_default() as graph:
                tf.graph_util.import_graph_def(graph_def, name="")
        except ConvcheckError:
            raise
        except Exception as error:  # each format's loader has exceptions of its own
            raise ConvcheckError(f"TensorFlow cannot load it: {first_line(error)}") from None
        self.graph, self.operations = graph, graph.get_operations()
        self.inputs = [op.outputs[0] for op in self.operations if op.type == "Placeholder"]
        unread = (
            op.outputs[0]
            for op in self.operations
            if op.outputs and not any(y.consumers() for y in op.outputs)
        )
        self.outputs = (
            list(map(graph.get_tensor_by_name, ends))
            if ends
            else [y for y in unread if y.op.inputs]
        )

    def _saved_model(self, folder: Path) -> Any:
        # Loading runs the model's initialisers, so its operators are looked at first.
        for meta_graph in SavedModel.FromString(
            (folder / "saved_model.pb").read_bytes()
        ).meta_graphs:
            _refuse_outside_ops(meta_graph.graph_def, _CHECKPOINT_OPS)
        self._owner = tf.saved_model.load(str(folder))  # its variables live only as long as it does
        signatures = self._owner.signatures
        if not signatures:
            raise ConvcheckError("the SavedModel has no signature to call")
        return signatures.get("serving_default") or next(iter(signatures.values()))

    def _keras(self, path: Path) -> Any:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                config = json.loads(archive.read("config.json"))
        else:
            with h5py.File(path, "r") as file:
                if "model_config" not in file.attrs:
                    raise ConvcheckError("it holds weights only, and no model")
                config = json.loads(file.attrs["model_config"])
        for entry in _entries(config):
            if entry["class_name"] in _CODE_LAYERS:
                raise ConvcheckError(
                    "it has a Lambda layer or other stored code, which convcheck never runs"
                )
            if isinstance(entry.get("config"), dict):
                self.layer_names.add(str(entry["config"].get("name")))
        model = self._owner = keras.saving.load_model(path, compile=False, safe_mode=True)
        specs = [
            tf.TensorSpec(x.shape, x.dtype, re.sub(r"[^\w.-]", "_", x.name)) for x in model.inputs
        ]

        def call(*inputs: Any) -> Any:
            return model(
                keras.tree.pack_sequence_as(
                    getattr(model, "input", inputs[0]) if inputs[1:] else 0, list(inputs)
                ),
                training=False,
            )

        return tf.function(call, autograph=False).get_concrete_function(*specs)

    def run(self, tensors: Sequence[Any], feeds: Mapping[str, Any]) -> list[Any]:
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        try:
            with tf.compat.v1.Session(graph=self.graph, config=config) as session:
                return list(session.run(list(tensors), dict(feeds)))
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise CannotRun(f"TensorFlow refuses it: {first_line(error)}") from None


def _frozen(function: Any) -> tuple[Any, list[str]]:
    frozen = convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    return frozen.graph.as_graph_def(), [output.name for output in frozen.outputs]


def _entries(config: object) -> Iterator[dict[str, Any]]:
    """Every object that a Keras configuration would have built."""
    if isinstance(config, dict) and isinstance(config.get("class_name"), str):
        yield config
    if isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _entries(item)


def _refuse_outside_ops(graph_def: Any, allowed: Iterable[str] = ()) -> None:
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    for op in sorted({node.op for body in bodies for node in body}.difference(allowed)):
        if _REACHES_OUTSIDE.search(op):
            raise ConvcheckError(
                f"its {op} operator could run code or touch files, so it is not run"
            )
