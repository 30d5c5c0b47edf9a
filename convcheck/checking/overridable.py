"""Finds the initializers that a caller may override, and whose values decide a layer's size.

Old exporters list every weight as an input, so such a value is taken as stored, and a note says so.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from convcheck.formats.model import Model
from convcheck.layers import Shapes
from convcheck.onnx_graph import facts
from convcheck.onnx_graph.graph import OnnxGraph

_FIRST_IR_VERSION = 4  # before it, every initializer had to be an input, and was still a constant
_MOST_NAMED = 3  # each costs several traces


def notes(model: Model, shapes: Shapes) -> list[str]:
    """One note that names them, or none."""
    if model.graph is None or model.graph.source.ir_version < _FIRST_IR_VERSION:
        return []
    found = list(islice(_deciding(model.graph, shapes), _MOST_NAMED + 1))
    if not found:
        return []
    names = ", ".join(f"'{name}'" for name in found[:_MOST_NAMED])
    if len(found) > _MOST_NAMED:
        names += " and others"
    return [
        f"Sizes depend on {names}, which the model stores but also lists among its inputs."
        " This result holds only if callers do not feed other values there."
    ]


def _deciding(graph: OnnxGraph, shapes: Shapes) -> Iterator[str]:
    """Those without whose values some layer or Pad has no known size, found by halving."""
    stored = graph.root.constants
    listed = (value.name for value in graph.proto.graph.input if value.name in stored)
    candidates = [name for name in listed if facts.of_tensor(stored[name]).value is not None]
    if not candidates:
        return
    pads = [key for key, (_, node) in graph.nodes.items() if node.op == "Pad"]

    def sizes(hidden: Sequence[str]) -> object:
        trace = graph.trace_without_values(shapes, hidden)
        return trace.at(), [trace.tensors[key][0].shape for key in pads if key in trace.tensors]

    as_stored, pending = sizes(()), [candidates]
    while pending:
        names = pending.pop()
        if sizes(names) == as_stored:
            continue
        if len(names) == 1:
            yield names[0]
        else:
            pending += [names[len(names) // 2 :], names[: len(names) // 2]]
