"""Opens a file in any of TensorFlow's formats."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from convcheck.runtimes.tensorflow import graph_defs, keras_model, operators
from convcheck.runtimes.tensorflow.library import loader_errors, tf
from convcheck.runtimes.tensorflow.program import Program
from convcheck.runtimes.tensorflow.saved_model import SavedModel


def signatures(path: Path) -> dict[str, Callable[[], Program]]:
    """How to read each of a model's signatures. A format that has none has one, named ""."""
    if path.is_dir() or path.name == "saved_model.pb":
        with loader_errors():
            saved = SavedModel(path if path.is_dir() else path.parent)
        readers = {name: partial(saved.program, name) for name in saved.signatures}
    elif path.suffix.lower() == ".pb":
        readers = {"": partial(_frozen_graph, path)}
    else:
        readers = {"": partial(keras_model.read, path)}
    return {name: loader_errors()(read) for name, read in readers.items()}


def _frozen_graph(path: Path) -> Program:
    stored = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    graph_def = graph_defs.pruned(stored, [node.name for node in stored.node])
    operators.require_pure(graph_defs.operators_in(graph_def))
    names = [node.name for node in graph_def.node if node.op == "Placeholder"]
    return Program(graph_def=graph_def, inputs={name: f"{name}:0" for name in names}, outputs=None)
