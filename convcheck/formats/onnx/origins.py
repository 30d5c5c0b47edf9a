"""Says how each tensor of an ONNX graph's run came about."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convcheck.formats.onnx import number_types
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.running.quantisation import Grid
from convcheck.running.recording import Origin, Recording, as_numbers, is_numbers

_SIZE_ONLY = ("Shape", "Size")  # their outputs do not depend on their input's values


def add_all(graph: OnnxGraph, recording: Recording, layer_name: Callable[[Node], str]) -> None:
    """For the inputs, and every tensor of the main graph that is made from them."""
    grids = number_types.stated_grids(graph)
    for name, x in recording.feeds.items():
        grid = number_types.input_grid(graph, name) if x.dtype.kind in "iu" else None
        recording.add(name, x, Origin(layer=name, op="Input", grid=grid))
    # A tensor that cannot be measured, such as a sequence, counts as part of each that reads it.
    skipped: dict[str, Origin] = {}
    for node in graph.root.nodes:
        reads = sorted(node.reads()) if node.bodies else node.inputs
        inner = [skipped[name] for name in reads if name in skipped]
        if node.op in _SIZE_ONLY or (not inner and recording.origins.keys().isdisjoint(reads)):
            continue
        origin = Origin(
            layer=layer_name(node),
            op="+".join([*(each.op for each in inner[:1]), node.proto.op_type]),
            reads=(*reads, *(name for each in inner for name in each.reads)),
            quantises=number_types.quantises(node) or any(each.quantises for each in inner),
        )
        # The scale and zero point that DynamicQuantizeLinear works out are its codes' grid.
        for name in node.outputs[:1] if node.op == "DynamicQuantizeLinear" else node.outputs:
            value = recording.tensors.get(name)
            grid = _grid(node, value, grids.get(name), recording)
            if name in recording.output_tensors and value is not None:
                value = as_numbers(value)
            elif not is_numbers(value) or (node.op == "QuantizeLinear" and not grid):
                skipped[name] = origin
                recording.tensors.pop(name, None)
                continue
            if node.op in ("ConvInteger", "MatMulInteger"):  # sums of codes, which stand for reals
                value, grid = np.asarray(value, np.float32), None
            recording.add(name, value, origin._replace(grid=grid))


def _grid(node: Node, output: object, stated: Grid | None, recording: Recording) -> Grid | None:
    """The grid of a node's output: worked out in the run, stated, or kept as through a MaxPool."""
    dtype = getattr(output, "dtype", np.dtype("f"))
    if dtype.kind not in "iu":
        return None
    if node.op == "DynamicQuantizeLinear":
        step, zero = (recording.tensors.get(name) for name in node.outputs[1:])
        return None if step is None else Grid(step.item(), int(zero or 0), dtype.name)
    arriving = recording.origins.get(node.input(0))
    grid = stated or (arriving.grid if arriving else None)
    return grid._replace(dtype=dtype.name) if grid and (stated or grid.dtype == dtype) else None
