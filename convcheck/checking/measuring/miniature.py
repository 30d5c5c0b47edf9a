"""A part with nothing of the user's left in it: no names, no weights and no data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import lcm

import numpy as np
from google.protobuf.message import Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    helper,
    numpy_helper,
)

from convcheck.checking.measuring import reference
from convcheck.checking.measuring.parts import Part, empty_like, rename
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
_HOLD_WORDS = ("TfIdfVectorizer", "StringNormalizer")
_MOST_SETTINGS = 64  # cells of a constant; a larger one is a table
_CONSTANT_TYPES = {"value_float": "f4", "value_floats": "f4", "value_ints": "i8"}
_REMARKS = set(
    "doc_string metadata_props denotation value_info quantization_annotation"
    " device_configurations".split()
)
_FEW = 8  # channels, or cells along an axis, that are not worth shrinking


def miniatures(part: Part) -> Iterator[Part]:
    """Those that onnxruntime runs, the smallest first. The last has the part's own sizes."""
    if any(map(_holds_what_cannot_be_seeded, _messages(part.graph.proto.graph))):
        return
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


def _messages(message: Message) -> Iterator[Message]:
    """It, and all that it holds."""
    yield message
    for field, held in message.ListFields():
        if field.message_type:
            for each in [held] if isinstance(held, Message) else held:
                yield from _messages(each)


def _holds_what_cannot_be_seeded(message: Message) -> bool:
    """A vocabulary, or the attributes in which a classical model keeps all that it learned."""
    if isinstance(message, NodeProto):
        words = any(each.name.startswith("value_string") for each in message.attribute)
        return words or message.domain == "ai.onnx.ml" or message.op_type in _HOLD_WORDS
    return isinstance(message, TensorProto) and message.data_type == TensorProto.STRING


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
    proto = _bare_copy(part)
    root = proto.graph
    nodes = [node for graph in graphs_in(root) for node in graph.node]
    settings = {x for node in nodes if node.op_type in _TAKE_SETTINGS for x in node.input[1:]}
    codes = {x for node in nodes if node.op_type.startswith(("Q", "Dequant")) for x in node.input}
    stored = _constants(root)
    for attribute in (each for node in nodes for each in node.attribute if each.name == "group"):
        attribute.i = channels.get(attribute.i, attribute.i)
    for seed, (name, tensor) in enumerate(stored, 1):
        is_whole = tensor.data_type in (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
        may_be_setting = name in settings or (is_whole and name not in codes)
        if not may_be_setting or np.prod(tensor.dims) > _MOST_SETTINGS:
            shape = [channels.get(n, n) if axis < 2 else n for axis, n in enumerate(tensor.dims)]
            values = _like(numpy_helper.to_array(tensor), tuple(shape), seed)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for sparse in [each for each in _messages(root) if isinstance(each, SparseTensorProto)]:
        own = numpy_helper.to_array(sparse.values)
        values = _like(own, own.shape, seed=0)
        sparse.values.CopyFrom(numpy_helper.from_array(values, sparse.values.name))
        sparse.indices.CopyFrom(numpy_helper.from_array(np.arange(own.size, dtype=np.int64)))
    feeds = {}
    for seed, name in enumerate(part.inputs, len(stored) + 1):
        x = part.values[name]
        shape = [
            (sizes if at > 1 else channels if at else {}).get(n, n) for at, n in enumerate(x.shape)
        ]
        feeds[name] = _like(x, tuple(shape), seed)
    names = rename(root, "")
    return _described(proto, {names[name]: x for name, x in feeds.items()})


def _bare_copy(part: Part) -> ModelProto:
    """With its functions inlined, and no text but operators' settings and tensors' names."""
    inlined = part.graph.proto
    proto = empty_like(inlined)
    proto.ClearField("functions")
    proto.graph.CopyFrom(inlined.graph)
    domains = {"", "ai.onnx"}
    for message in [*_messages(part.weights.embedded(proto).graph)]:
        for field in _REMARKS.intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(field)
        if isinstance(message, GraphProto):
            message.name = "reproducer"
        elif isinstance(message, TensorShapeProto.Dimension) and message.HasField("dim_param"):
            message.dim_param = ""
        elif isinstance(message, NodeProto):
            domains.add(message.domain)
            for attribute in message.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")
                if attribute.HasField("sparse_tensor"):
                    attribute.sparse_tensor.values.ClearField("name")
    proto.ClearField("opset_import")
    proto.opset_import.extend(each for each in inlined.opset_import if each.domain in domains)
    return proto


def _constants(root: GraphProto) -> list[tuple[str, TensorProto]]:
    """The dense ones, by name. A Constant that lists its numbers gets a tensor instead."""
    found = []
    for graph in graphs_in(root):
        found += [(tensor.name, tensor) for tensor in graph.initializer]
        for node in (node for node in graph.node if node.op_type == "Constant"):
            for attribute in node.attribute:
                if dtype := _CONSTANT_TYPES.get(attribute.name):
                    values = np.array(helper.get_attribute_value(attribute), dtype)
                    tensor = numpy_helper.from_array(values)
                    attribute.CopyFrom(helper.make_attribute("value", tensor))
                if attribute.HasField("t"):
                    found.append((node.output[0], attribute.t))
    return found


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
