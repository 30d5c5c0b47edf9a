"""A model to hand to a toolchain, with what it is fed and what it must give."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from onnx import GraphProto, ModelProto

from convcheck.layers import Trace
from convcheck.onnx_graph import saving
from convcheck.onnx_graph.facts import Array, of_type, size_in_bytes, stored_bytes
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import graphs_in, tensors_in
from convcheck.onnx_graph.weights import Weights


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a model's nodes, or all of them."""

    proto: ModelProto
    weights: Weights
    values: Mapping[str, Array]  # the reference's, of its inputs and outputs among others
    is_whole: bool = False  # so its outputs are the user's, and not tensors from inside
    file: Path | None = None  # if this very file is the part

    @cached_property
    def inputs(self) -> list[str]:
        stored = {tensor.name for tensor in self.proto.graph.initializer}
        return [value.name for value in self.proto.graph.input if value.name not in stored]

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @cached_property
    def graph(self) -> OnnxGraph:
        return OnnxGraph(self.proto, self.weights)

    @cached_property
    def trace(self) -> Trace:
        return self.graph.trace([{name: self.values[name].shape for name in self.inputs}])

    @cached_property
    def size(self) -> int:
        """Of its weights, inputs and outputs, in bytes."""
        ends = (*self.proto.graph.input, *self.proto.graph.output)
        tensors = sum(size_in_bytes(of_type(value.type)) for value in ends)
        return tensors + sum(map(stored_bytes, tensors_in(self.proto)))

    def with_weights_inline(self) -> Part:
        return replace(self, weights=replace(self.weights, inline=True))

    def save(self, path: Path) -> None:
        if self.file:
            shutil.copyfile(self.file, path)
        else:
            saving.save(self.proto, self.weights, path, f"{path.name}.data")


def empty_like(model: ModelProto) -> ModelProto:
    """With no graph. The producer is kept, since some toolchains read a model by who wrote it."""
    return ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        functions=model.functions,
        graph=GraphProto(name="part"),
    )


def side_by_side(parts: Sequence[Part]) -> Part:
    """One model that holds them all, unconnected, with their inputs and outputs in that order."""
    if len(parts) == 1:
        return parts[0]
    together, values = empty_like(parts[0].proto), dict[str, Array]()
    for at, part in enumerate(parts):
        copy = ModelProto()
        copy.CopyFrom(part.proto)
        names = rename(part.weights.embedded(copy).graph, f"p{at}_")
        values |= {names[name]: part.values[name] for name in (*part.inputs, *part.outputs)}
        together.graph.MergeFrom(copy.graph)
    # Old files list their weights as inputs too, and pnnx takes the first ones for the real inputs.
    together.graph.input.sort(key=lambda value: value.name not in values)
    return Part(together, Weights(), values)


def rename(root: GraphProto, prefix: str) -> dict[str, str]:
    """Number every tensor and node. Gives each tensor's new name."""
    names = {"": ""}

    def new(name: str) -> str:
        return names.setdefault(name, f"{prefix}t{len(names)}")

    for depth, graph in enumerate(graphs_in(root)):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = new(value.name)
        for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer)):
            tensor.name = new(tensor.name)
        for at, node in enumerate(graph.node):
            node.name = f"{prefix}n{depth}_{at}"
            node.input[:] = map(new, [*node.input])
            node.output[:] = map(new, [*node.output])
    return names
