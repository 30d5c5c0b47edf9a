"""Runs one layer by itself, with whichever windows are asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

from onnx import AttributeProto, ModelProto, NodeProto, helper

from convcheck import limits
from convcheck.confirm.inputs import seeded
from convcheck.geometry import Framework, Kind, Windows
from convcheck.graph.facts import UNKNOWN, Array, as_type, of_array, size_in_bytes
from convcheck.graph.memory import working_bytes
from convcheck.graph.nodes import Node
from convcheck.graph.window_ops import PLAIN_OPS, channels_of
from convcheck.layers import Fact, known
from convcheck.readers.model import Operation
from convcheck.rewrite import Builder, write_layer
from convcheck.runtimes import CannotRun
from convcheck.runtimes.onnxruntime import Session

_CHANNELS = 4
_MOST_PRODUCTS = 2**32


def anonymous(operation: Operation) -> NodeProto:
    """The node under names that all layers share, so that like layers share a session."""
    node = operation.node
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operation.operands)]
    return NodeProto(
        op_type=node.proto.op_type,
        domain=node.domain,
        input=names,
        output=["out"],
        attribute=node.proto.attribute,
    )


def as_model(
    nodes: Sequence[NodeProto], inputs: Iterable[tuple[str, Fact]], opset: int
) -> ModelProto:
    graph = helper.make_graph(
        nodes, "layer", [helper.make_value_info(n, as_type(f)) for n, f in inputs], []
    )
    graph.output.add(name="out")
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return ModelProto(ir_version=10, graph=graph, opset_import=opsets)


def _session(
    node: bytes,
    types: tuple[tuple[str, Fact], ...],
    opset: int,
    cases: tuple[Windows, ...],
    target: Framework | None,
    small: bool,
) -> Session:
    nodes = [NodeProto.FromString(node)]
    if cases:
        opset = max(opset, 19 if cases[0].dilated else 11)
        nodes = write_layer(Builder(opset), Node(nodes[0]), types[0][1].dtype, cases, target)
    return Session(as_model(nodes, types, max(opset, 7)), small=small)


# Only small layers share a session. One that outlives large tensors keeps the heap from shrinking.
_shared_session = lru_cache(maxsize=32)(_session)


def feeds(operation: Operation) -> dict[str, Array]:
    return {f"in{i}": x for i, x in enumerate(operation.operands) if x is not None}


def run(operation: Operation, *cases: Windows | None, target: Framework | None = None) -> Array:
    """With no windows, the node runs just as it is. Several are one layer at several sizes."""
    fed = feeds(operation)
    types = tuple((name, Fact(helper.np_dtype_to_tensor_dtype(x.dtype))) for name, x in fed.items())
    small = all(x.size < 2**16 for x in fed.values())
    node = anonymous(operation).SerializeToString()
    make = _shared_session if small else _session
    session = make(node, types, operation.opset, tuple(filter(None, cases)), target, small)
    result: Array = session.run(fed)["out"]
    return result


def bytes_to_compare(operation: Operation, windows: Windows) -> int:
    """The memory that running a layer two ways takes, beside its operands."""
    operands = tuple(UNKNOWN if x is None else of_array(x) for x in operation.operands)
    taken, given = channels_of(operation.node, operands)
    planes = prod(known(operands[0].shape) or ()) // max(prod(windows.sizes), 1)
    output = Fact(shape=(1, planes * (given or 1) // (taken or 1), *windows.outputs))
    working = working_bytes(operation.node, operands, output, rewritten=True)
    return 2 * size_in_bytes(output) + working


def shrunk(layer: Windows, like: Windows | None = None) -> Windows:
    """The same borders around a smaller middle, if the layer is too large to seed whole."""
    like = like or layer
    cells = limits.LAYER_CELLS / _CHANNELS
    if layer.kind is Kind.DECONV:  # its working space grows with how much its windows overlap
        cells /= max(1, prod(layer.kernel.size) / prod(layer.kernel.stride) / _CHANNELS)
    side = int(cells ** (1 / len(layer.axes)))
    if max(prod(like.sizes), prod(like.outputs)) <= side ** len(layer.axes):
        return layer
    axes = []
    for axis, model in zip(layer.axes, like.axes, strict=True):
        if layer.kind is Kind.DECONV:
            steps = max(0, model.size - max(side // model.stride, model.extent))
            axes.append(
                axis._replace(size=axis.size - steps, output=axis.output - steps * axis.stride)
            )
        else:
            steps = max(0, (model.size - max(side // 2, 3 * model.extent)) // model.stride)
            axes.append(
                axis._replace(size=axis.size - steps * axis.stride, output=axis.output - steps)
            )
    return layer._replace(axes=tuple(axes))


def stand_in(
    layer: Windows, attributes: Sequence[AttributeProto] = (), opset: int = 13
) -> Operation:
    """A float layer of the same kind on a few seeded channels."""
    cells = _CHANNELS * max(prod(layer.sizes), prod(layer.outputs), prod(layer.kernel.size))
    work = cells * prod(layer.kernel.size) * _CHANNELS // prod(layer.kernel.stride)
    if cells > 4 * limits.LAYER_CELLS or work > _MOST_PRODUCTS:
        raise CannotRun("even one such layer is over the budget")
    operands: list[Array | None] = [seeded((1, _CHANNELS, *layer.sizes), "float32")]
    if not layer.kind.pools:
        operands.append(seeded((_CHANNELS, _CHANNELS, *layer.kernel.size), "float32", 1))
    node = NodeProto(op_type=PLAIN_OPS[layer.kind], attribute=attributes)
    operation = Operation(Node(node), operands, opset)
    if bytes_to_compare(operation, layer) > limits.TENSOR_MEMORY // 2:
        raise CannotRun("even one such layer is over the budget")
    return operation
