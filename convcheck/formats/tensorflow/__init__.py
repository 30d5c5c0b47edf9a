"""Keras files, frozen graphs and SavedModels. Code stored in them is refused."""

from __future__ import annotations

from pathlib import Path

from convcheck.formats import ReadOptions
from convcheck.formats.tensorflow import keras_model
from convcheck.formats.tensorflow.model import TensorFlowModel
from convcheck.formats.tensorflow.saved_model import SavedModel
from convcheck.runtimes.tensorflow import graph_defs, operators
from convcheck.runtimes.tensorflow.library import loader_errors, tf
from convcheck.runtimes.tensorflow.program import Program


def read(path: Path, options: ReadOptions) -> TensorFlowModel:
    with loader_errors():
        if path.is_dir() or path.name == "saved_model.pb":
            saved = _saved_model(path)
            program = saved.program(options.signature or next(iter(saved.signatures)))
        elif path.suffix.lower() == ".pb":
            program = _frozen_graph(path)
        else:
            program = keras_model.read(path)
    return TensorFlowModel(program, options.fed)


def signatures(path: Path) -> list[str]:
    """Those of a SavedModel."""
    with loader_errors():
        return list(_saved_model(path).signatures)


def _saved_model(path: Path) -> SavedModel:
    return SavedModel(path if path.is_dir() else path.parent)


def _frozen_graph(path: Path) -> Program:
    stored = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    graph_def = graph_defs.pruned(stored, [node.name for node in stored.node])
    operators.require_pure(graph_defs.operators_in(graph_def))
    names = [node.name for node in graph_def.node if node.op == "Placeholder"]
    return Program(graph_def=graph_def, inputs={name: f"{name}:0" for name in names}, outputs=None)
