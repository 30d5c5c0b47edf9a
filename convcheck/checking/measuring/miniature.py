"""A part with nothing of the user's left in it: no names, no weights and no data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import lcm

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from convcheck.checking.measuring import reference
from convcheck.checking.measuring.parts import Part, rename
from convcheck.errors import ConvcheckError
from convcheck.onnx_graph.facts import Array, as_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import graphs_in
from convcheck.onnx_graph.weights import Weights
from convcheck.running.inputs import seeded

# Their constants say what the node does, and were not learned.
_TAKE_SETTINGS = set(
    "Resize Upsample Pad Clip Pow Range Dropout ConstantOfShape NonMaxSuppression OneHot".split()
)
_MOST_SETTINGS = 64  # cells of an integer constant; a larger one is a table
_FEW = 8  # channels, or cells along an axis, that are not worth shrinking


def miniatures(part: Part) -> Iterator[Part]:
    """Those that onnxruntime runs, the smallest first. The last has the part's own sizes."""
    shapes = [part.values[name].shape for name in part.inputs]
    channels = _fewer_channels(part, shapes)
    sizes = _smaller_sizes(part, shapes)
    ways = [(channels, sizes), ({}, sizes), (channels, {}), ({}, {})]
    for at, way in enumerate(ways):
        if way not in ways[:at]:
            try:
                yield _seeded_copy(part, *way)
            except ConvcheckError:  # its sizes are tied together in ways that were not kept
                continue


def _fewer_channels(part: Part, shapes: list[tuple[int, ...]]) -> dict[int, int]:
    """A small number for each large count of channels. Those that differ still do."""
    weights = (tuple(x.dims[:2]) for x in part.proto.graph.initializer if len(x.dims) > 1)
    counts = {n for shape in (*(shape[1:2] for shape in shapes), *weights) for n in shape}
    large = sorted(count for count in counts if count > _FEW)
    return {count: min(count, _FEW + 4 * at) for at, count in enumerate(large)}


def _smaller_sizes(part: Part, shapes: list[tuple[int, ...]]) -> dict[int, int]:
    """For each large spatial size, a small one that falls the same way on every stride."""
    kernels = [sized.kernel for sized in part.trace.at()]
    period, least = 1, _FEW + 1
    for kernel in filter(None, kernels):
        period *= lcm(*kernel.stride)
        least = max(least, period + 2 * max(map(kernel.extent, range(len(kernel.size)))))
    period = lcm(period, 2)  # as a Resize may halve it
    large = (size for shape in shapes for size in shape[2:] if size > least)
    return {size: least + (size - least) % period for size in large}


def _seeded_copy(part: Part, channels: Mapping[int, int], sizes: Mapping[int, int]) -> Part:
    proto = ModelProto()
    proto.CopyFrom(part.proto)
    root = part.weights.embedded(proto).graph
    nodes = [node for graph in graphs_in(root) for node in graph.node]
    settings = {x for node in nodes if node.op_type in _TAKE_SETTINGS for x in node.input[1:]}
    stored = [(tensor.name, tensor) for graph in graphs_in(root) for tensor in graph.initializer]
    for node in nodes:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            if attribute.name == "group":
                attribute.i = channels.get(attribute.i, attribute.i)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                attribute.t.ClearField("name")
                stored.append((node.output[0], attribute.t))
            elif node.op_type == "Constant" and node.output[0] not in settings:
                attribute.floats[:] = seeded((len(attribute.floats),), "float32").tolist()
    for seed, (name, tensor) in enumerate(stored, 1):
        if name not in settings and _is_learned(tensor):
            shape = [channels.get(n, n) if axis < 2 else n for axis, n in enumerate(tensor.dims)]
            values = _like(numpy_helper.to_array(tensor), tuple(shape), seed)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    feeds = {}
    for seed, name in enumerate(part.inputs, len(stored) + 1):
        x = part.values[name]
        shape = [
            (sizes if at > 1 else channels if at else {}).get(n, n) for at, n in enumerate(x.shape)
        ]
        feeds[name] = _like(x, tuple(shape), seed)
    for graph in graphs_in(root):
        graph.ClearField("value_info")
        graph.ClearField("doc_string")
        graph.name = "reproducer"
    names = rename(root, "")
    return _described(proto, {names[name]: x for name, x in feeds.items()})


def _is_learned(tensor: TensorProto) -> bool:
    is_whole = tensor.data_type in (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
    return not is_whole or bool(np.prod(tensor.dims) > _MOST_SETTINGS)


def _like(own: Array, shape: tuple[int, ...], seed: int) -> Array:
    """Seeded values that suit the same node: a variance stays positive, and an index in range."""
    if own.dtype.kind in "iub" and own.size:
        drawn = np.random.default_rng(seed).integers(own.min(), own.max(), shape, endpoint=True)
        return np.asarray(drawn, own.dtype)
    drawn = seeded(shape, "float32", seed)
    return np.asarray(np.abs(drawn) + 0.1 if (own > 0).all() else drawn).astype(own.dtype)


def _described(proto: ModelProto, feeds: Mapping[str, Array]) -> Part:
    """With the reference's outputs, and the shapes of this run. Open sizes stay open."""
    graph = proto.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    values = reference.run(OnnxGraph(proto, Weights()), feeds)
    for value in (*graph.input, *graph.output):
        value.ClearField("doc_string")
        shape = stored[value.name].dims if value.name in stored else values[value.name].shape
        dims = value.type.tensor_type.shape.dim
        if len(dims) != len(shape):
            value.type.CopyFrom(as_type(values.facts[value.name]))
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=False)):
            if dim.HasField("dim_param"):
                dim.dim_param = f"{value.name}_{axis}"
            else:
                dim.dim_value = size
    return Part(proto, Weights(), values)
