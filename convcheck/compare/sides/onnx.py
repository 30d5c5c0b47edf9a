"""An ONNX model, or a Caffe net through the graph that it is lowered to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from convcheck import limits
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Grid, Recipe, Recording, Role, Step, role_of
from convcheck.geometry import Windows
from convcheck.graph.facts import Array, numpy_type
from convcheck.graph.nodes import Node
from convcheck.graph.shape_rules import SHAPE_KEEPING
from convcheck.layers import Shapes, Sized, Trace
from convcheck.readers.caffe.model import CaffeModel
from convcheck.readers.onnx import running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.runtimes import CannotRun
from convcheck.sizes.choose import choose

# Where an operator's output scale stands among its inputs; the zero point follows it.
_SCALE_AT = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7}
_SCALE_AT |= dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 6)
_SIZE_ONLY = ("Shape", "Size")


class OnnxSide(Side):
    def __init__(self, model: OnnxModel) -> None:
        self.model, self.framework, self.resizable = model, model.native, model.native is not None
        self.inputs, self.precision, self.notes = model.inputs, model.precision, model.notes

    def usual_shapes(self) -> Shapes:
        return choose(self.model, {}, {}).base

    def input_grid(self, name: str) -> Grid | None:
        reached = {name}
        for node in self.model.root.nodes:
            if node.input(0) in reached:
                if node.proto.op_type in ("QuantizeLinear", "DequantizeLinear"):
                    return _grid(self.model, node, 1)
                reached.update(node.outputs if role_of(node.op) is Role.LAYOUT else ())
        return None

    def record(self, feeds: Mapping[str, Array]) -> Recording:
        shapes = {name: array.shape for name, array in feeds.items()}
        model = self.model.at(shapes)
        trace, nodes = (
            model.trace([shapes]),
            [node for node in model.root.nodes if node.op != "Constant"],
        )
        outputs = {value.name for value in model.proto.graph.output}
        read = outputs.union(*(node.reads() for node in nodes))
        wanted = [
            name for node in nodes for name in node.outputs if name in read or name == node.output
        ]
        tensors = _run(model, trace, feeds, wanted)
        layers = {layer.key[1]: layer for layer in model.layers if not layer.scope}
        kernels = {
            layer.key[1]: sized.kernel
            for layer, sized in zip(model.layers, trace.at(), strict=True)
            if not layer.scope
        }
        origins = model.origins if isinstance(model, CaffeModel) else {}
        recording = Recording()
        for name, array in feeds.items():
            recording.add(
                name,
                "Input",
                name,
                array,
                [],
                self.input_grid(name) if array.dtype.kind in "iu" else None,
            )
        for node in nodes:
            reads = sorted(node.reads()) if node.bodies else node.inputs
            if node.op in _SIZE_ONLY or recording.by_tensor.keys().isdisjoint(reads):
                continue
            for name in node.outputs:
                step = recording.add(
                    origins[name].name if name in origins else node.name,
                    node.proto.op_type,
                    name,
                    tensors.get(name),
                    reads,
                )
                if step is None:
                    continue
                if step.stored.dtype.kind in "iu":
                    step.grid = _output_grid(model, node, step)
                windows = None
                if name in layers:
                    windows = layers[name].windows(
                        Sized(np.shape(tensors.get(node.inputs[0], ())), None, kernels[name])
                    )
                if (
                    name == node.output
                    and not node.bodies
                    and (len(node.outputs) == 1 or node.op in SHAPE_KEEPING or windows)
                ):
                    step.make_recipe = partial(_recipe, model, node, recording, tensors, windows)
        recording.outputs = {
            v.name: recording.by_tensor[v.name]
            for v in model.proto.graph.output
            if v.name in recording.by_tensor
        }
        return recording


def _run(
    model: OnnxModel, trace: Trace, feeds: Mapping[str, Array], wanted: list[str]
) -> dict[str, Array]:
    """An ONNX file runs as it is, since what a runtime makes of it is the point."""
    run = partial(running.run, model, trace, feeds, wanted, budget=limits.DIFF_MEMORY)
    try:
        tensors = run(as_stored=model.native is None).tensors
    except CannotRun:
        tensors = run().tensors
    if not tensors.keys() >= set(wanted):
        raise CannotRun(f"its tensors are over the budget of {limits.DIFF_MEMORY / 2**30:g} GiB")
    return tensors


def _recipe(
    model: OnnxModel,
    node: Node,
    recording: Recording,
    tensors: Mapping[str, Array],
    windows: Windows | None,
) -> Recipe | None:
    if model.opsets[""] < 7 and not windows and node.attributes.get("broadcast"):
        return None
    operands: list[Step | Array | None] = []
    for name in node.inputs:
        stored = model.root.stored(name)
        operands.append(
            model.weights.read(stored)
            if stored
            else recording.by_tensor.get(name) or tensors.get(name)
        )
    return Recipe(node.proto, tuple(operands), min(model.opsets[""], 22), windows)


def _grid(model: OnnxModel, node: Node, at: int) -> Grid | None:
    scale, zero = (model.root.stored(node.input(i)) for i in (at, at + 1))
    if (
        scale is None
        or np.prod(scale.dims) != 1
        or (zero and numpy_type(zero.data_type).kind not in "iu")
    ):
        return None
    zero_point = model.weights.read(zero) if zero else np.zeros((), np.uint8)
    return Grid(model.weights.read(scale).item(), zero_point.item(), zero_point.dtype.name)


def _output_grid(model: OnnxModel, node: Node, step: Step) -> Grid | None:
    op = node.proto.op_type
    if op in _SCALE_AT or op.startswith("QLinear"):
        return _grid(model, node, _SCALE_AT.get(op, 3))
    parent = step.parents[0]
    return parent.grid if parent.stored.dtype == step.stored.dtype else None
