"""An ONNX model, or a Caffe net through the graph that it is lowered to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from convcheck import limits
from convcheck.compare.sides import quantised
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Grid, Recipe, Recording, Role, Step, role_of
from convcheck.geometry import Windows
from convcheck.graph.facts import Array, size_in_bytes
from convcheck.graph.nodes import Node
from convcheck.layers import Shapes, Trace
from convcheck.readers.caffe.model import CaffeModel
from convcheck.readers.model import Observation
from convcheck.readers.onnx import running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.runtimes import CannotRun
from convcheck.sizes.choose import choose

_SIZE_ONLY = ("Shape", "Size")


class OnnxSide(Side):
    def __init__(self, model: OnnxModel) -> None:
        self.model, self.framework, self.resizable = model, model.native, model.native is not None
        self.inputs, self.precision, self.notes = model.inputs, model.precision, model.notes
        self.whole = not (isinstance(model, CaffeModel) and model.cut)
        if not self.whole:
            run = model.root.producers
            self.not_run = [layer.name for layer in model.layers if layer.key[1] not in run]

    def usual_shapes(self) -> Shapes:
        return choose(self.model, {}, {}).base

    def unrounded(self, tensor: str) -> bool:
        return super().unrounded(tensor) or tensor not in self.model.rounded

    def input_grid(self, name: str) -> Grid | None:
        reached = {name}
        for node in self.model.root.nodes:
            if node.input(0) in reached:
                if node.proto.op_type in quantised.RECODERS:
                    return quantised.grid_at(self.model, node, 1)
                reached.update(node.outputs if role_of(node.op) is Role.LAYOUT else ())
        return None

    def record(self, feeds: Mapping[str, Array]) -> Recording:
        shapes = {name: array.shape for name, array in feeds.items()}
        model = self.model.at(shapes)
        trace, recording = model.trace([shapes]), Recording()
        outputs = [value.name for value in model.proto.graph.output]
        tensors = _run(model, trace, feeds, outputs)
        for name, array in feeds.items():
            grid = self.input_grid(name) if array.dtype.kind in "iu" else None
            recording.add(name, "Input", name, array, [], grid)
        layers = {
            layer.key: (layer, sized) for layer, sized in zip(model.layers, trace.at(), strict=True)
        }
        for node in model.root.nodes:
            reads = sorted(node.reads()) if node.bodies else node.inputs
            if node.op in _SIZE_ONLY or recording.by_tensor.keys().isdisjoint(reads):
                continue
            windows = None
            if found := layers.get(("", node.output)):
                windows = found[0].windows(
                    found[1]._replace(input=np.shape(tensors.get(node.inputs[0], ())))
                )
            for name in node.outputs:
                value, source = tensors.get(name), recording.by_tensor.get(node.input(0))
                grid = quantised.output_grid(model, node, source, value)
                step = recording.add(
                    model.layer_name(node), node.proto.op_type, name, value, reads, grid
                )
                if step and name == node.output and not node.bodies and node.op != "Split":
                    step.make_recipe = partial(_recipe, model, node, recording, tensors, windows)
        recording.outputs = {
            name: recording.by_tensor[name] for name in outputs if name in recording.by_tensor
        }
        return recording


def _run(
    model: OnnxModel, trace: Trace, feeds: Mapping[str, Array], outputs: list[str]
) -> dict[str, Array]:
    """An ONNX file runs as it is, since what a runtime makes of it is the point."""
    nodes = [node for node in model.root.nodes if node.op != "Constant"]
    read = set(outputs).union(*(node.reads() for node in nodes))
    wanted = [
        name for node in nodes for name in node.outputs if name in read or name == node.output
    ]
    kept = sum(size_in_bytes(trace.tensors["", name][0]) for name in wanted)
    if kept > limits.DIFF_MEMORY:
        raise CannotRun(f"its tensors are over the budget of {limits.DIFF_MEMORY / 2**30:g} GiB")
    run = partial(running.run, model, trace, feeds, wanted, budget=limits.DIFF_MEMORY)
    try:
        tensors = Observation.joined(run(as_stored=model.native is None)).tensors
    except CannotRun:
        tensors = Observation.joined(run()).tensors
    if not tensors.keys() >= set(wanted):
        raise CannotRun(f"its tensors are over the budget of {limits.DIFF_MEMORY / 2**30:g} GiB")
    return {**feeds, **tensors}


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
    proto, real = quantised.in_float(node, operands)
    last = bool(node.attributes.get("channels_last"))
    return Recipe(proto, tuple(real), min(model.opsets[""], 22), windows, last)
