"""Reads a SavedModel as TensorFlow Serving does: by its graph, restore step and initialiser.

tf.saved_model.load would run parts of the file before they could be checked.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from convcheck.errors import ConvcheckError
from convcheck.runtimes.tensorflow import graph_defs, operators
from convcheck.runtimes.tensorflow.library import saved_model_pb2
from convcheck.runtimes.tensorflow.program import Program

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")  # by priority
_READS_A_CHECKPOINT = ("RestoreV2", "Restore", "RestoreSlice")


class SavedModel:
    """The graph that a SavedModel serves."""

    def __init__(self, folder: Path) -> None:
        content = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        if not content.meta_graphs:
            raise ConvcheckError("the SavedModel has no graph")
        self._meta_graph = min(content.meta_graphs, key=_distance_from_serving)
        self._checkpoint = folder.resolve() / "variables" / "variables"
        names = self._meta_graph.signature_def
        self.signatures = sorted(name for name in names if not name.startswith("__saved_model_"))
        if not self.signatures:
            raise ConvcheckError("the SavedModel has no signature to call")

    def program(self, name: str) -> Program:
        whole, signature = self._meta_graph.graph_def, self._meta_graph.signature_def[name]
        inputs, outputs = _tensors(signature.inputs), _tensors(signature.outputs)
        placeholders = [
            graph_defs.placeholder(graph_defs.node_name(x.name), x.dtype, x.tensor_shape)
            for x in signature.inputs.values()
        ]
        ends, initialisers = [*inputs.values(), *outputs.values()], self._initialisers()
        computing = graph_defs.pruned(whole, [*ends, *initialisers], placeholders)
        operators.require_pure(graph_defs.operators_in(computing))
        saver = self._meta_graph.saver_def
        if not saver.restore_op_name:
            return Program(graph_def=computing, inputs=inputs, outputs=outputs, setup=initialisers)
        setup = [graph_defs.node_name(saver.restore_op_name), *initialisers]
        restoring = graph_defs.pruned(
            whole, [*ends, *setup, saver.filename_tensor_name], placeholders
        )
        operators.require_pure(graph_defs.operators_in(restoring), also=_READS_A_CHECKPOINT)
        return Program(
            graph_def=restoring,
            inputs=inputs,
            outputs=outputs,
            setup=setup,
            setup_feeds={saver.filename_tensor_name: str(self._checkpoint)},
        )

    def _initialisers(self) -> list[str]:
        signatures, collections = self._meta_graph.signature_def, self._meta_graph.collection_def
        if _INIT_SIGNATURE in signatures:
            names = [x.name for x in signatures[_INIT_SIGNATURE].outputs.values()]
        else:
            found = (collections[k].node_list.value for k in _INIT_COLLECTIONS if k in collections)
            names = list(next(found, ()))
        return list(map(graph_defs.node_name, names))


def _distance_from_serving(meta_graph: Any) -> tuple[bool, int]:
    """Least for the graph that is tagged "serve" and no more, as opposed to "serve, tpu"."""
    tags = meta_graph.meta_info_def.tags
    return "serve" not in tags, len(tags)


def _tensors(described: Any) -> dict[str, str]:
    for key, tensor in described.items():
        if not tensor.name:
            raise ConvcheckError(f"'{key}' is sparse or ragged; only dense tensors are compared")
    return {key: described[key].name for key in sorted(described)}
