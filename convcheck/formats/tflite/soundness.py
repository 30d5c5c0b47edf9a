"""What LiteRT's verifier lets through, and LiteRT or the code here would then crash on."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.tflite import flatbuffer, window_ops
from convcheck.formats.tflite.flatbuffer import PADS, Operator, Subgraph, Tensor


def require_a_graph(path: Path) -> None:
    """LiteRT crashes as it opens a file with no list of them. Other damage is for it to name."""
    with suppress(IndexError, TypeError, struct.error):
        if flatbuffer.root(path).SubgraphsIsNone():
            raise ConvcheckError("a damaged TFLite model: it has no graph")


def require_sound(graph: Subgraph) -> None:
    if fault := next(_faults(graph), None):
        raise ConvcheckError(f"a damaged TFLite model: {fault}")


def _faults(graph: Subgraph) -> Iterator[str]:
    """Each check may rely on those before it."""
    tensors = graph.tensors
    if not all(0 <= at < len(tensors) for at in graph.inputs + graph.outputs):
        yield "an input or output is a tensor that it does not have"
    for operator in graph.operators:
        if not all(-1 <= at < len(tensors) for at in operator.inputs + operator.outputs):
            yield f"its {operator.op} refers to a tensor that it does not have"
    for tensor in tensors:
        yield from (f"tensor '{tensor.name}' has {x}" for x in _in_tensor(tensor))
    yield from _in_flow(graph)
    for operator in graph.operators:
        yield from (f"its {operator.op} has {x}" for x in _in_operator(graph, operator))


def _in_flow(graph: Subgraph) -> Iterator[str]:
    """LiteRT shares memory between tensors by when each is written, and maps the constants."""
    used: set[int] = set()
    for reads, writes in [((), graph.inputs), *((x.inputs, x.outputs) for x in graph.operators)]:
        used.update(reads)
        for at in (at for at in writes if at >= 0):
            if graph.tensors[at].constant:
                yield f"constant '{graph.tensors[at].name}' is written to"
            if at in used:
                yield f"tensor '{graph.tensors[at].name}' is written twice, or after it is read"
        used.update(writes)


def _in_tensor(tensor: Tensor) -> Iterator[str]:
    shape, scale = tensor.shape, tensor.scale
    if max(len(shape), len(tensor.signature)) > limits.RANK or min(shape, default=0) < -1:
        yield f"the shape {list(shape[: limits.RANK + 1])}"
    if scale is None or tensor.zero_point is None:
        return
    if tensor.grid and not (np.isfinite(scale) & (scale >= 0)).all():
        yield "a scale that is negative or not finite"
    channels = shape[min(tensor.axis, len(shape) - 1)] if shape and tensor.axis >= 0 else 1
    if tensor.axis < 0 or not {scale.size, tensor.zero_point.size} <= {1, channels}:
        yield "scales that do not fit its shape"


def _in_operator(graph: Subgraph, operator: Operator) -> Iterator[str]:
    window = window_ops.WINDOW_OPS.get(operator.op)
    if window:
        operands = [window.data] if window.kind.pools else [0, 1, window.data]
    else:
        operands = [0, 1] if operator.op in PADS else []
    if operands and min(operator.outputs, default=-1) < 0:
        yield "no output"
    if any(at >= len(operator.inputs) or operator.inputs[at] < 0 for at in operands):
        yield "too few inputs"
    if window:
        rank = len(window.order) or 4
        weights = () if window.kind.pools else operator.inputs[1:2]
        for at in (operator.inputs[window.data], *weights, operator.outputs[0]):
            tensor = graph.tensors[at]
            # A size that only a run decides may be stored with no axes.
            if len(tensor.shape) not in (0, rank):
                yield f"{len(tensor.shape)} axes in '{tensor.name}', and not {rank}"
